"""A recurrence in n, run once for a whole batch and read at the n that are wanted."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import (
    Array,
    ArrayLike,
    Batch,
    Derivative,
    Map,
    Method,
    as_result,
    as_sizes,
    bound,
    enforce,
    namespace,
    require_x64,
    whole,
    without_slope,
)

MAX_DEGREE = 10**8
"""The steps cannot be shared among cores, and this many take seconds."""

# Shapes up to this length are rounded up to a power of two, so that few of them are compiled.
_MOST_PADDED = 1024


class Recurrence(NamedTuple):
    """Elementwise functions, each of which takes the parameters last."""

    start: Callable[..., Any]
    """The state at n = 0."""
    advance: Callable[..., Any]
    """From the state at n, and n, to the state at n + 1."""
    read: Callable[..., Array]
    """From the state at n, and n, to the result."""


def _run(recurrence: Recurrence, n: Array, *parameters: Array) -> Array:
    """The results at a row of n in any order, along a last axis."""

    def reach(carried: tuple[Any, Array], stop: Array) -> tuple[tuple[Any, Array], Array]:
        state = lax.fori_loop(
            carried[1], stop, lambda k, s: recurrence.advance(s, 1.0 * k, *parameters), carried[0]
        )
        return (state, stop), recurrence.read(state, 1.0 * stop, *parameters)

    stops, order = lax.sort_key_val(n.astype(int), jnp.arange(n.size))
    _, values = lax.scan(reach, (recurrence.start(*parameters), jnp.array(0)), stops)
    return jnp.zeros_like(values).at[order].set(values).T


def _tile(problems: Any, n: Array, recurrence: Recurrence, derivative: Derivative) -> Array:
    def values(problems: Any, n: Array) -> Array:
        if len(n) == 1:  # One loop serves all the problems.
            return _run(recurrence, n[0], *jax.tree.leaves(problems))
        return jax.vmap(lambda *x: _run(recurrence, *x))(n, *jax.tree.leaves(problems))

    return derivative.of(values, problems, n)


def _methods(batch: Batch, derivative: Derivative, recurrence: Recurrence) -> list[Method]:
    width, strips = (
        min(1 << (x - 1).bit_length(), _MOST_PADDED) for x in (batch.length, batch.size)
    )
    shape, shares_n = (max(width, batch.length), strips, 1), batch.n.size == batch.length
    compute = bound(_tile, recurrence=recurrence, derivative=derivative)
    return [Method("recurrence in n", compute, *shape, shares_n=shares_n, is_tuned=True)]


def evaluate(recurrence: Recurrence, parameters: Any, n: ArrayLike, least: int) -> jax.Array:
    """The results from n = `least` on, for a module of parameters that has `requirements`."""
    require_x64()
    sizes = without_slope("n", as_sizes(n))
    valid = enforce([whole("n", sizes, least, MAX_DEGREE)])
    quantity = Map(bound(_methods, recurrence=recurrence), (), type(parameters).requirements)
    return as_result(quantity(parameters, namespace(sizes).where(valid, sizes, 0.0), valid))
