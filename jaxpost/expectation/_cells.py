"""Any function of one problem, over a batch, with derivatives in both modes and bounded memory."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxpost._arrays import Array, broadcasting, is_traced, namespace
from jaxpost._leaves import broadcast_batch_shapes
from jaxpost.expectation._derivative import Derivative, N
from jaxpost.expectation._loops import empty, folding_vmap, on_host, write_rows
from jaxpost.expectation._methods import each_cell
from jaxpost.expectation._problem import Batch
from jaxpost.expectation._tiles import Method, block_size, run
from jaxpost.numerics import MAX_DERIVATIVE_ORDER

Values: TypeAlias = Callable[[Batch, Derivative], Array]
"""Gives the batch's shape, then n, then any axes of one value, then an axis for each derivative."""

_CELLS_PER_CALL = 32


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 2))
def differentiable(values: Values, batch: Batch, derivative: Derivative) -> Array:
    return folding_vmap(values, batch, derivative)


@functools.partial(differentiable.defjvp, symbolic_zeros=True)
def _(
    values: Values, derivative: Derivative, primals: tuple[Batch], tangents: tuple[Any]
) -> tuple[Array, Array]:
    # Each cell's own gradient is a value like any other, so JAX never differentiates the loops
    # over blocks. That keeps memory bounded and gives reverse mode, to every order.
    (batch,), (change,) = primals, tangents
    if derivative.order == MAX_DERIVATIVE_ORDER:
        raise ValueError(f"there are derivatives up to order {MAX_DERIVATIVE_ORDER} only")
    steps = {**dict(enumerate(change.leaves)), N: change.n}
    steps = {i: step for i, step in steps.items() if not isinstance(step, SymbolicZero)}
    further = derivative._replace(leaves=(*derivative.leaves, tuple(steps)))
    ranks = tuple(batch.rank + (i == N) for i in steps)
    return _value_and_change(differentiable(values, batch, further), [*steps.values()], ranks)


@functools.partial(jax.jit, static_argnums=2)
@broadcasting
def _value_and_change(
    slopes: Array, steps: list[Array], ranks: tuple[int, ...]
) -> tuple[Array, Array]:
    """From slopes that end with the value, and steps that have these numbers of batch axes."""
    rows = []
    for step, rank in zip(steps, ranks, strict=True):
        between = (1,) * (slopes.ndim - 1 - rank)
        rows.append(step.reshape(*step.shape[:rank], *between, math.prod(step.shape[rank:])))
    shape = np.broadcast_shapes(*(row.shape[:-1] for row in rows))
    rows = [jnp.broadcast_to(row, (*shape, row.shape[-1])) for row in [*rows, jnp.zeros(1)]]
    # The value is dropped after the product, so that reverse mode need not copy the slopes.
    return slopes[..., -1], (slopes * jnp.concatenate(rows, axis=-1))[..., :-1].sum(axis=-1)


def _tile(
    cases: Any, n: Array, formula: Callable[[Any, int], Array], derivative: Derivative
) -> Array:
    def tile(cases: Any, n: Array) -> Array:
        return each_cell(cases, n, lambda case, _: formula(case, derivative.order))

    return derivative.of(tile, cases, n)


@dataclasses.dataclass(frozen=True)
class Cellwise:
    """A costly function of one case, and of the order of the derivatives that must be right.

    It is called on a module whose leaves broadcast, compiles once for each kind, and uses every
    core. Concrete input gives NumPy arrays.
    """

    formula: Callable[[Any, int], Array]
    value_shape: tuple[int, ...] = ()

    def __call__(self, cases: Any) -> Array:
        shape = broadcast_batch_shapes(cases) + self.value_shape
        batch = Batch.of(cases, np.zeros(1))
        if is_traced(batch):
            return differentiable(_Values(self), batch, Derivative()).reshape(shape)
        return on_host(_Values(self), batch, Derivative()).reshape(shape)


@dataclasses.dataclass(frozen=True)
class _Values:
    of: Cellwise

    def __call__(self, batch: Batch, derivative: Derivative) -> Array:
        shape = 1, *self.of.value_shape, *derivative.shape(batch)
        method = Method(_tile, 1, 1, _CELLS_PER_CALL, (self.of.formula, derivative), shape[1:])

        def block(rows: Array, _: Array) -> Array:
            return run(method, batch.take(rows))

        out = empty(namespace(batch), (batch.size, *shape))
        return write_rows(block, None, block_size(batch, method), out).reshape(batch.shape + shape)
