"""Roots to the last bit, by bisection over the floats in their order."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array

_SIGN_BIT = -(2**63)


def _flip_negatives(bits: Array) -> Array:
    return jnp.where(bits < 0, _SIGN_BIT - bits, bits)


def rank_of_float(x: Array) -> Array:
    """The integer that counts the floats from 0 to x, with its sign."""
    return _flip_negatives(lax.bitcast_convert_type(x, jnp.int64))


def float_of_rank(rank: Array) -> Array:
    return lax.bitcast_convert_type(_flip_negatives(rank), jnp.float64)


def bisect(is_past: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """The neighbouring floats between which `is_past` turns true. The ends may be infinite."""

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = bracket
        middle = (a >> 1) + (b >> 1) + (a & b & 1)
        past = is_past(float_of_rank(middle))
        return jnp.where(past, a, middle), jnp.where(past, middle, b)

    ends = jnp.broadcast_arrays(jnp.asarray(low, float), jnp.asarray(high, float))
    a, b = lax.fori_loop(0, 64, halve, (rank_of_float(ends[0]), rank_of_float(ends[1])))
    return float_of_rank(a), float_of_rank(b)


def as_root(f: Callable[[Array], Array], root: Array) -> Array:
    """A known root of f, with the derivatives that the implicit function theorem gives it."""
    root = lax.stop_gradient(root)
    return lax.custom_root(f, root, lambda _, x: x, lambda slope, y: y / slope(jnp.ones_like(y)))


def polished(f: Callable[[Array], Array], root: Array, order: int) -> Array:
    """The same up to `order`, for an f whose loops have only forward mode. Each step adds one."""
    root = lax.stop_gradient(root)
    level, steepness = lax.stop_gradient(jax.jvp(f, (root,), (jnp.ones_like(root),)))
    return lax.fori_loop(0, order, lambda _, x: x - (f(x) - level) / steepness, root)


def find_root(f: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Where f, which is negative at `low` and positive at `high`, changes sign."""
    return as_root(f, bisect(lambda x: f(x) >= 0, low, high)[1])
