"""A recurrence in n, run once for a whole batch and read at the n that are wanted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_sizes,
    broadcasting,
    enforce,
    namespace,
    nan_where_invalid,
    per_problem,
    require_x64,
    whole,
    without_slope,
)

MAX_DEGREE = 10**8


class Recurrence(NamedTuple):
    """Elementwise functions, each of which takes the parameters last."""

    start: Callable[..., Any]
    """The state at n = 0."""
    advance: Callable[..., Any]
    """From the state at n, and n, to the state at n + 1."""
    read: Callable[..., Array]
    """From the state at n, and n, to the result."""


def _run(recurrence: Recurrence, n: Array, *parameters: Array) -> Array:
    def reach(carried: tuple[Any, Array], stop: Array) -> tuple[tuple[Any, Array], Array]:
        state = lax.fori_loop(
            carried[1], stop, lambda k, s: recurrence.advance(s, 1.0 * k, *parameters), carried[0]
        )
        return (state, stop), recurrence.read(state, 1.0 * stop, *parameters)

    stops, order = lax.sort_key_val(n.ravel().astype(int), jnp.arange(n.size))
    _, values = lax.scan(reach, (recurrence.start(*parameters), jnp.array(0)), stops)
    values = jnp.zeros_like(values).at[order].set(values)
    return jnp.moveaxis(values, 0, -1).reshape(parameters[0].shape + n.shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _derivative(
    recurrence: Recurrence, axes: tuple[int, ...], n: Array, *parameters: Array
) -> Array:
    """Differentiated in forward mode along each of the parameters `axes`, element by element."""
    if not axes:
        return _run(recurrence, n, *parameters)

    def moved(x: Array) -> Array:
        changed = *parameters[: axes[0]], x, *parameters[axes[0] + 1 :]
        return _derivative.fun(recurrence, axes[1:], n, *changed)

    return jax.jvp(moved, (parameters[axes[0]],), (jnp.ones_like(parameters[0]),))[1]


@functools.partial(_derivative.defjvp, symbolic_zeros=True)
def _(
    recurrence: Recurrence, axes: tuple[int, ...], primals: tuple[Array, ...], tangents: Any
) -> tuple[Array, Array]:
    # Reverse mode would have to store every step, and cannot follow a loop of traced length.
    value = _derivative(recurrence, axes, *primals)
    changes = (
        _derivative(recurrence, (*axes, i), *primals) * per_problem(step, primals[0])
        for i, step in enumerate(tangents[1:])
        if not isinstance(step, SymbolicZero)
    )
    return value, sum(changes, jnp.zeros_like(value))


@functools.partial(jax.jit, static_argnums=0)
@broadcasting
def _compiled(recurrence: Recurrence, n: Array, *parameters: Array) -> Array:
    return _derivative(recurrence, (), n, *jnp.broadcast_arrays(*parameters))


@broadcasting
def evaluate(
    recurrence: Recurrence,
    parameters: Sequence[Array],
    requirements: Sequence[Requirement],
    n: ArrayLike,
    least: int,
) -> jax.Array:
    """The results, with the parameters' shape and then that of n."""
    require_x64()
    n = without_slope("n", as_sizes(n))
    valid_n = enforce([whole("n", n, least, MAX_DEGREE)])
    values = _compiled(recurrence, namespace(n).where(valid_n, n, 0.0), *parameters)
    return nan_where_invalid(values, per_problem(enforce(requirements), n) & valid_n)
