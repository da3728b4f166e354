"""Legendre polynomials and Turán's inequality: section 6.2.

The determinant Pₙ² − Pₙ₋₁Pₙ₊₁ is never formed by subtraction, which at n = 10⁶ would lose twelve
digits. It equals (1 − x²) / (n(n + 1)) · Σ_{j ≤ n} (1/j) Σ_{k < j} (2k + 1) Pₖ², whose terms are
positive. In each function the shape of n follows that of the other arguments.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    as_sizes,
    enforce,
    namespace,
    nan_where_invalid,
    whole,
)
from jaxpost.theory._recurrence import MAX_DEGREE, Recurrence, evaluate


class _State(NamedTuple):
    """Pₙ(|x|) and its companions, each over its power of the growth per step."""

    value: Array
    partner: Array
    """Pₙ − Pₙ₋₁, which keeps its digits near x = 1; but for |x| < 1/2 it is Pₙ₋₁."""
    squares: Array
    total: Array


def _start(x: Array, *_: Array) -> _State:
    zero = jnp.zeros_like(x)
    return _State(zero + 1, zero, zero, zero)


def _rise(state: _State, n: Array, unit: Array, excess: Array) -> Array:
    """Pₙ₊₁ − Pₙ by Reinsch's form of the recurrence, at x = 1 + excess / unit."""
    return (n * unit * state.partner + (2 * n + 1) * excess * state.value) / (n + 1)


def _size(x: Array) -> Array:
    return jnp.where(x < 0, -x, x)


def _shrink(x: Array) -> Array:
    """One over the growth of Pₙ(x) per step. Any number near that would do."""
    x = jnp.maximum(jnp.abs(lax.stop_gradient(x)), 1.0)
    return 1 / (x + jnp.sqrt(x - 1) * jnp.sqrt(x + 1))


def _advance(state: _State, n: Array, x: Array) -> _State:
    size, shrink = _size(x), _shrink(x)
    rise, is_central = _rise(state, n, shrink, (size - 1) * shrink), size < 0.5
    central = ((2 * n + 1) * size * state.value - n * state.partner) / (n + 1)
    squares = state.squares * shrink * shrink + (2 * n + 1) * state.value**2
    return _State(
        jnp.where(is_central, central, shrink * state.value + rise),
        jnp.where(is_central, state.value, rise),
        squares,
        state.total * shrink * shrink + squares / (n + 1),
    )


def _log_legendre(state: _State, n: Array, x: Array) -> Array:
    return jnp.log(jnp.abs(state.value)) - n * jnp.log(_shrink(x))


def _excess(state: _State, n: Array, x: Array) -> Array:
    size, shrink = _size(x), _shrink(x)
    outside = ((size - 1) * shrink) * ((size + 1) * shrink)
    return outside * state.total / (n * (n + 1)) / state.value / state.value


def _of_x(read: Recurrence, x: ArrayLike, n: ArrayLike, least: int) -> jax.Array:
    x = as_real("x", x)
    return evaluate(read, [x], [Requirement("x", x, abs(x) < 1e300, "be within ±1e300")], n, least)


def log_legendre(x: ArrayLike, n: ArrayLike) -> jax.Array:
    """log |Pₙ(x)|, for n up to 10⁸."""
    return _of_x(Recurrence(_start, _advance, _log_legendre), x, n, 0)


def turan_excess(x: ArrayLike, n: ArrayLike) -> jax.Array:
    """Rₙ(x) − 1, which is negative for |x| < 1 by (24), and positive for |x| > 1 by (25).

    It keeps its relative accuracy where it is of the order of 1/n². At a zero of Pₙ it is −∞.
    """
    return _of_x(Recurrence(_start, _advance, _excess), x, n, 1)


def turan_ratio(x: ArrayLike, n: ArrayLike) -> jax.Array:
    """Rₙ(x) = Pₙ₋₁(x) Pₙ₊₁(x) / Pₙ(x)². By Theorem 13, 1 < Rₙ ≤ aₙ for |x| > 1 and n ≥ 2.

    Examples
    --------
    >>> print(f"{turan_ratio(3**0.5, 2):.12f} {turan_bound(2):.12f}")
    1.125000000000 1.125000000000
    """
    return 1 + turan_excess(x, n)


def turan_bound(n: ArrayLike) -> jax.Array:
    """aₙ = (n + 1)² / (n(n + 2)), which is 1 + 1 / (n(n + 2))."""
    n = as_sizes(n)
    valid = enforce([whole("n", n, 1, MAX_DEGREE)])
    return nan_where_invalid(1 + 1 / (n * (n + 2)), valid)


def _root_sum(y: Array, z: Array) -> Array:
    return lax.stop_gradient(jnp.sqrt(y) + jnp.sqrt(z))


def _advance_sum(state: _State, n: Array, y: Array, z: Array) -> _State:
    """Here the state is (y − z)ⁿ Pₙ((y + z) / (y − z)), which is smooth at y = z."""
    scale = _root_sum(y, z)
    more, less = jnp.where(y < z, z, y), jnp.where(y < z, y, z)
    unit = (more - less) / scale / scale
    rise = _rise(state, n, unit, 2 * (less / scale / scale))
    return state._replace(value=unit * state.value + rise, partner=rise)


def _log_sum(state: _State, n: Array, y: Array, z: Array) -> Array:
    return jnp.log((n + 1) * state.value) + 2 * n * jnp.log(_root_sum(y, z))


def log_binomial_squares(y: ArrayLike, z: ArrayLike, n: ArrayLike) -> jax.Array:
    """The log of Sₙ(y, z) = (n + 1) Σₖ C(n, k)² yᵏ zⁿ⁻ᵏ, which by Corollary 15 is concave in n.

    With a uniform prior and coin tosses, ψ(n) = Sₙ(θ0·θ1, (1 − θ0)(1 − θ1)).
    """
    y, z = as_real("y", y), as_real("z", z)
    requirements = [
        Requirement(name, x, (x >= 0) & (x < np.inf), "be finite and not negative")
        for name, x in (("y", y), ("z", z))
    ]
    larger = namespace(y, z).maximum(y, z)
    requirements.append(Requirement("the larger of y and z", larger, larger > 0, "be positive"))
    return evaluate(Recurrence(_start, _advance_sum, _log_sum), [y, z], requirements, n, 0)
