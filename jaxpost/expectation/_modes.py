"""The modes of ψ."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array, ArrayLike, as_real, broadcasting, is_traced
from jaxpost._leaves import broadcast_batch_shapes
from jaxpost._validation import enforce, whole
from jaxpost.expectation._loops import folding_vmap, on_host
from jaxpost.expectation._problem import Batch, Problem
from jaxpost.expectation._psi import refuse_failures
from jaxpost.expectation._turns import examine
from jaxpost.families import AbstractModel
from jaxpost.priors import AbstractPrior

MAX_N_MAX = 10**7


class Modes(eqx.Module):
    """The turning points of ψ(0), …, ψ(n_max). Each field starts with the batch's shape."""

    count: Array
    """The number of modes, or −1 where not `valid`."""
    undecided: Array
    """The number of steps whose sign could not be settled, or −1 where not `valid`."""
    is_maximum: Array
    """Over n = 0 … n_max: whether a rise ends here, and the next settled step falls."""
    is_minimum: Array
    """Over n = 0 … n_max: whether a fall ends here, and the next settled step rises."""
    valid: Array
    """False where traced input was bad."""


@broadcasting
def modes(
    family: AbstractModel, prior: AbstractPrior, theta0: ArrayLike, theta1: ArrayLike, n_max: int
) -> Modes:
    """The n with 1 ≤ n < n_max and ψ(n − 1) < ψ(n) > ψ(n + 1), such that rounding adds none.

    A step counts as a rise or a fall only if it exceeds its error bound. A rise, then undecided or
    level steps, then a fall is one mode, placed at the end of the rise.

    Parameters
    ----------
    family, prior, theta0, theta1
        As for `log_psi`.
    n_max
        The last n examined, at most 10⁷. It fixes a shape, so under `jit` it is static.

    Examples
    --------
    Figure 2 of Hart and Rinott:

    >>> from jaxpost import families, priors
    >>> prior = priors.Discrete(atoms=[0.2, 0.5, 0.85], weights=[2000, 1, 1000])
    >>> found = modes(families.Bernoulli(), prior, 0.2, 0.5, n_max=200)
    >>> found.is_maximum.nonzero()[0].tolist()
    [2, 4, 6, 11, 13, 15, 17, 19]
    """
    problem = Problem.of(family, prior, theta0, theta1)
    last = as_n_max(n_max, problem.largest_n)
    shape = broadcast_batch_shapes(problem)
    valid = enforce(problem.requirements())
    batch = Batch.of(problem, np.arange(last + 1))

    def reshape(x: Array) -> Array:
        return x.reshape(shape + x.shape[batch.rank :])

    if not is_traced(batch):
        found = jax.tree.map(reshape, on_host(_modes, batch))
        refuse_failures(problem, ~found.valid)
        return jax.device_put(found)
    found = jax.tree.map(reshape, folding_vmap(_modes, jax.tree.map(lax.stop_gradient, batch)))
    valid = found.valid & valid
    return Modes(
        jnp.where(valid, found.count, -1),
        jnp.where(valid, found.undecided, -1),
        found.is_maximum & valid[..., None],
        found.is_minimum & valid[..., None],
        valid,
    )


def as_n_max(n_max: ArrayLike, largest_n: int = MAX_N_MAX) -> Array:
    last = as_real("n_max", n_max)
    if is_traced(last) or last.ndim:
        raise ValueError("n_max must be one concrete number, because it fixes the result's shape")
    enforce([whole("n_max", last, 0, min(largest_n, MAX_N_MAX))])
    return last


def _modes(batch: Batch) -> Modes:
    found = examine(batch, tuple(field.name for field in dataclasses.fields(Modes)))
    return jax.tree.map(lambda x: x.reshape(batch.shape + x.shape[1:]), Modes(**found))
