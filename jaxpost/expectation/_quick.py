"""Whole curves by the fastest method alone, for the inner loop of an optimiser."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, Batch, unfused
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._choice import tiled_methods
from jaxpost.expectation.methods._request import Request

type MethodName = Literal["short Bernoulli", "ratio recurrence", "adaptive sum"]


def quick_log_psi(problems: Problem, length: int, last: Array, name: MethodName) -> Array:
    """log ψ at n = 0 … length − 1 for a tile of problems, differentiable in forward mode.

    No fallback compiles, so a cell is NaN if the method declines it. So is each cell past n =
    `last`, which costs nothing. The method is `name`, or the next one that suits the problems.
    """
    batch = Batch.stacked(problems, length)
    methods = tiled_methods(
        batch if name == "short Bernoulli" else batch.replace(size_bound=np.inf), Request()
    )
    method = methods[-1 if name == "adaptive sum" else 0]
    width = method.width

    def fill(run: Array, out: Array) -> Array:
        n = jnp.minimum(run * width + jnp.arange(float(width)), last)
        n = jnp.broadcast_to(n, (batch.size, width))
        inputs = method.prepare(problems, n) if method.prepare else problems
        values = unfused(run * width <= last, method.compute, n.shape, inputs, n)
        return lax.dynamic_update_slice_in_dim(out, values, run * width, 1)

    out = jnp.zeros((batch.size, -(-length // width) * width))
    out = fill(0, out) if length <= width else lax.fori_loop(0, last // width + 1, fill, out)
    return jnp.where(np.arange(length) <= last, out[:, :length], jnp.nan)
