"""The incomplete Beta and Gamma functions, as continued fractions for Mills's ratio.

Each is written in the distance from the mean, so that nothing cancels when the shapes are large.
The forms are those of DiDonato and Morris (1992), ACM Transactions on Mathematical Software 18.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array

# At the mean, a shape of a million takes about this many terms. Quadrature is then as quick.
_MOST_TERMS = 600
_TOLERANCE = 1e-18  # Below the rounding, because the derivatives converge a few terms later.


def _reciprocal_fraction(first: Array, terms: Callable[[Array], tuple[Array, ...]]) -> Array:
    """1 / (first + α₁ / (β₁ + α₂ / (β₂ + …))) by Steed's method, or NaN if it does not converge.

    `terms(m)` gives α, a bound on |α|, and β. A whole shape makes one α vanish and so ends the
    fraction, but not its derivative in that shape. So the bound says when to stop.
    """

    def add_term(state: tuple[Array, ...]) -> tuple[Array, ...]:
        m, total, step, size, last = state
        numerator, most, denominator = terms(m)
        quotient = 1 / (denominator + numerator * last)
        step, size = -step * numerator * quotient * last, size * abs(most * quotient * last)
        return m + 1, total + step, step, lax.stop_gradient(size), quotient

    def is_open(state: tuple[Array, ...]) -> Array:
        return (state[3] > _TOLERANCE).any() & (state[0] < _MOST_TERMS)

    start = 1.0, 1 / first, 1 / first, jnp.ones_like(first), 1 / first
    _, total, _, size, _ = lax.while_loop(is_open, add_term, start)
    return jnp.where(size <= _TOLERANCE, total, jnp.nan)


def lower_tail_fraction(a: Array, bx: Array, x: Array, excess: Array) -> Array:
    """I_x(a, b) over x^a (1 − x)^b / B(a, b), given b·x and `excess` = a − (a + b)·x.

    With x = 0 it is the limit of a large b: P(a, z) over z^a e^(−z) / Γ(a), at z = `bx`.
    """

    def terms(m: Array) -> tuple[Array, ...]:
        width, rest = a + (2 * m - 1), bx - m * x
        common = m * (a + (m - 1)) * ((a + (m - 1)) * x + bx) / width / width
        denominator = m + m * rest / width + (a + m) * (excess + 1 + m * (2 - x)) / (width + 2)
        return common * rest, common * jnp.maximum(abs(rest), x / 2), denominator

    a, bx, x, excess = jnp.broadcast_arrays(a, bx, x, excess)
    return _reciprocal_fraction(a * (excess + 1) / (a + 1), terms)


def upper_tail_fraction(a: Array, excess: Array) -> Array:
    """Q(a, z) over z^a e^(−z) / Γ(a), given `excess` = a − z: Legendre's fraction."""

    def terms(m: Array) -> tuple[Array, ...]:
        return m * (a - m), m * jnp.maximum(abs(a - m), 0.5), 2 * m + 1 - excess

    a, excess = jnp.broadcast_arrays(a, excess)
    return _reciprocal_fraction(1 - excess, terms)
