"""The map over a batch: checks, the cascade of methods, derivatives in both modes, and `vmap`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jaxpost.engine._arrays import Array, broadcasting, is_traced
from jaxpost.engine._batch import Batch, Requirements
from jaxpost.engine._cascade import cascade
from jaxpost.engine._derivatives import MAX_DERIVATIVE_ORDER, Derivative, N
from jaxpost.engine._drivers import as_result, run
from jaxpost.engine._methods import BatchMethod, Method, bound
from jaxpost.engine._parameters import broadcast_batch_shapes


@dataclasses.dataclass(frozen=True)
class Map:
    """A quantity that is computed for every cell of a batch, by the first method that can."""

    methods: Callable[[Batch, Derivative], Sequence[Method | BatchMethod]]
    """Those that suit a batch, fastest first. It may read the batch's shapes, but not its values.
    Each gives a value's own axes, and then one more for each order of the derivative."""
    value_shape: tuple[int, ...] = ()
    requirements: Requirements | None = None
    """Of the problems. A concrete one that fails them raises, and a traced one gives NaN."""
    finish: Callable[[Array], Array] | None = None
    """An elementwise function of values that are not differentiated."""

    @broadcasting
    def __call__(self, problems: Any, n: Array = None, wanted: Array = None) -> Array:
        """The values, with the shape of the problems, then that of n, then `value_shape`.

        They are NaN where every method declines, and in the cells that are not `wanted`. Concrete
        input on a CPU gives a NumPy array.
        """
        n = np.zeros(()) if n is None else n
        batch = Batch.of(problems, n, self.requirements, wanted)
        values = (_differentiable if is_traced(batch) else _values)(self, batch, Derivative())
        shape = broadcast_batch_shapes(problems)
        if wanted is not None:
            shape = np.broadcast_shapes(shape, wanted.shape[: max(wanted.ndim - n.ndim, 0)])
        return values.reshape(shape + n.shape + self.value_shape)


def cellwise(
    formula: Callable[[Any, int], Array], value_shape: tuple[int, ...] = (), name: str = ""
) -> Map:
    """The map that has one method: a costly formula, as `Method.of_formula` takes it."""
    name = name or formula.__name__.strip("_").replace("_", " ")
    return Map(bound(_one_method, name=name, formula=formula), value_shape)


def _one_method(
    _: Batch, derivative: Derivative, name: str, formula: Callable[[Any, int], Array]
) -> list[Method]:
    return [Method.of_formula(name, formula, derivative)]


def _job(batch: Batch, out: Array, quantity: Map, derivative: Derivative) -> Array:
    finish = derivative.with_finite_slopes if derivative.order else quantity.finish
    return cascade(quantity.methods(batch, derivative), batch, out, finish)


def _values(quantity: Map, batch: Batch, derivative: Derivative) -> Array:
    shape = batch.length, *quantity.value_shape, *derivative.shape(batch)
    is_closed_form = is_traced(batch) and all(
        isinstance(method, Method) and method.is_closed_form
        for method in quantity.methods(batch, derivative)
    )
    job = bound(_job, quantity=quantity, derivative=derivative)
    return run(job, batch, jax.ShapeDtypeStruct(shape, np.float64), is_closed_form)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 2))
@broadcasting
def _differentiable(quantity: Map, batch: Batch, derivative: Derivative) -> Array:
    return as_result(_values(quantity, batch, derivative))


@functools.partial(_differentiable.defjvp, symbolic_zeros=True)
def _(
    quantity: Map, derivative: Derivative, primals: tuple[Batch], tangents: tuple[Any]
) -> tuple[Array, Array]:
    # Each cell's own gradient is a value like any other, so JAX never differentiates the loops
    # over blocks. That keeps memory bounded and gives reverse mode, to every order.
    (batch,), (change,) = primals, tangents
    if derivative.order == MAX_DERIVATIVE_ORDER:
        raise ValueError(f"there are derivatives up to order {MAX_DERIVATIVE_ORDER} only")
    steps = {**dict(enumerate(change.leaves)), N: change.n}
    steps = {i: step for i, step in steps.items() if not isinstance(step, SymbolicZero)}
    further = Derivative((*derivative.leaves, tuple(steps)))
    ranks = tuple(batch.rank + (i == N) for i in steps)
    return _value_and_change(_differentiable(quantity, batch, further), [*steps.values()], ranks)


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
