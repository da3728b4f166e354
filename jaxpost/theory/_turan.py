"""Legendre polynomials and Turán's inequality: section 6.2.

The determinant Pₙ² − Pₙ₋₁Pₙ₊₁ is never formed by subtraction, which at n = 10⁶ would lose twelve
digits. It equals (1 − x²) / (n(n + 1)) · Σ_{j ≤ n} (1/j) Σ_{k < j} (2k + 1) Pₖ², whose terms are
positive. In each function the shape of n follows that of the other arguments.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    AbstractParameters,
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


class _Argument(AbstractParameters):
    x: Array

    def requirements(self) -> Iterator[Requirement]:
        yield Requirement("x", self.x, abs(self.x) < 1e300, "be within ±1e300")


class _Bases(AbstractParameters):
    y: Array
    z: Array

    def requirements(self) -> Iterator[Requirement]:
        for name, x in ("y", self.y), ("z", self.z):
            yield Requirement(name, x, (x >= 0) & (x < np.inf), "be finite and not negative")
        larger = namespace(self).maximum(self.y, self.z)
        yield Requirement("the larger of y and z", larger, larger > 0, "be positive")


class _State(NamedTuple):
    """Pₙ(|x|) and its companions, each divided by its growth over n steps, to stay in range."""

    value: Array
    partner: Array
    """Pₙ − Pₙ₋₁, which keeps its digits near x = 1; but for |x| < 1/2 it is Pₙ₋₁."""
    squares: Array
    """The inner sum in the determinant."""
    total: Array
    """The outer sum."""


def _start(x: Array, *_: Array) -> _State:
    zero = jnp.zeros_like(x)
    return _State(zero + 1, zero, zero, zero)


def _rise(state: _State, n: Array, unit: Array, excess: Array) -> Array:
    """Pₙ₊₁ − Pₙ by Reinsch's form of the recurrence, at x = 1 + excess / unit."""
    return (n * unit * state.partner + (2 * n + 1) * excess * state.value) / (n + 1)


def _size(x: Array) -> Array:
    """|x|, with the derivatives of x itself at 0."""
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


def log_legendre(x: ArrayLike, n: ArrayLike) -> jax.Array:
    """log |Pₙ(x)|, for the Legendre polynomial Pₙ.

    Parameters
    ----------
    x
        Real numbers.
    n
        Whole numbers from 0 to 10⁸.

    Returns
    -------
    An array with the shape of `x`, followed by that of `n`.

    Examples
    --------
    >>> print(f"{np.exp(log_legendre(3, 2)):.4f}")
    13.0000
    """
    return evaluate(Recurrence(_start, _advance, _log_legendre), _Argument(as_real("x", x)), n, 0)


def turan_excess(x: ArrayLike, n: ArrayLike) -> jax.Array:
    """Rₙ(x) − 1, which is negative for |x| < 1 by (24), and positive for |x| > 1 by (25).

    It keeps its relative accuracy where it is of the order of 1/n². At a zero of Pₙ it is −∞.

    Parameters
    ----------
    x
        Real numbers.
    n
        Whole numbers from 1 to 10⁸.

    Returns
    -------
    An array with the shape of `x`, followed by that of `n`.

    Examples
    --------
    >>> print(f"{turan_excess(3**0.5, 2):.4f}")
    0.1250
    """
    return evaluate(Recurrence(_start, _advance, _excess), _Argument(as_real("x", x)), n, 1)


def turan_ratio(x: ArrayLike, n: ArrayLike) -> jax.Array:
    """Rₙ(x) = Pₙ₋₁(x) Pₙ₊₁(x) / Pₙ(x)². By Theorem 13, 1 < Rₙ ≤ aₙ for |x| > 1 and n ≥ 2.

    Parameters
    ----------
    x
        Real numbers.
    n
        Whole numbers from 1 to 10⁸.

    Returns
    -------
    An array with the shape of `x`, followed by that of `n`.

    Examples
    --------
    >>> print(f"{turan_ratio(3**0.5, 2):.12f} {turan_bound(2):.12f}")
    1.125000000000 1.125000000000
    """
    return 1 + turan_excess(x, n)


def turan_bound(n: ArrayLike) -> jax.Array:
    """aₙ = (n + 1)² / (n(n + 2)), the bound of Theorem 13 on `turan_ratio`.

    Parameters
    ----------
    n
        Whole numbers from 1 to 10⁸.

    Returns
    -------
    An array with the shape of `n`.

    Examples
    --------
    >>> float(turan_bound(2))
    1.125
    """
    sizes = as_sizes(n)
    valid = enforce([whole("n", sizes, 1, MAX_DEGREE)])
    return nan_where_invalid(1 + 1 / (sizes * (sizes + 2)), valid)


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

    Parameters
    ----------
    y, z
        Numbers that are not negative, and not both 0. They broadcast.
    n
        Whole numbers from 0 to 10⁸.

    Returns
    -------
    An array with the shape of `y` and `z`, followed by that of `n`.

    Examples
    --------
    >>> print(f"{np.exp(log_binomial_squares(1, 1, 2)):.4f}")
    18.0000
    """
    bases = _Bases(as_real("y", y), as_real("z", z))
    return evaluate(Recurrence(_start, _advance_sum, _log_sum), bases, n, 0)
