"""The ratio of Bessel functions behind Theorem 17. The shape of n follows that of θ."""

import jax
import jax.numpy as jnp

from jaxpost.engine import (
    Array,
    ArrayLike,
    as_real,
    as_sizes,
    broadcasting,
    enforce,
    namespace,
    nan_where_invalid,
    per_problem,
    positive,
    whole,
)
from jaxpost.theory._recurrence import MAX_DEGREE, Recurrence, evaluate


def _advance(ratio: Array, n: Array, theta: Array) -> Array:
    """Equation (35). Each step shrinks an earlier error."""
    return theta / (2 * n + 1 + theta * ratio)


_RATIO = Recurrence(jnp.ones_like, _advance, lambda ratio, *_: ratio)


def bessel_ratio(theta: ArrayLike, n: ArrayLike) -> jax.Array:
    """ρₙ = K_{n − 1/2}(θ) / K_{n + 1/2}(θ), for θ > 0 and n up to 10⁸, where K itself overflows."""
    theta = as_real("theta", theta)
    return evaluate(_RATIO, [theta], [positive("theta", theta)], n, 0)


@broadcasting
def bessel_ratio_bounds(theta: ArrayLike, n: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The two sides of (40), ηₙ < ρₙ ≤ θ, for n ≥ 1.

    Examples
    --------
    >>> low, high = bessel_ratio_bounds(2, 3)
    >>> print(f"{low:.4f} < {bessel_ratio(2, 3):.4f} <= {high:.4f}")
    0.3333 < 0.3377 <= 2.0000
    """
    theta, n = as_real("theta", theta), as_sizes(n)
    valid = per_problem(enforce([positive("theta", theta)]), n)
    valid = valid & enforce([whole("n", n, 1, MAX_DEGREE)])
    xp, theta = namespace(theta, n), per_problem(theta, n)
    low = theta / (n + 0.5 + xp.hypot(n - 1.5, theta))
    return nan_where_invalid(low, valid), nan_where_invalid(
        xp.broadcast_to(theta, low.shape), valid
    )
