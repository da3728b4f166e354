"""The ratio of Bessel functions behind Theorem 17. The shape of n follows that of θ."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp

from jaxpost.engine import (
    AbstractParameters,
    Array,
    ArrayLike,
    Requirement,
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


class _Argument(AbstractParameters):
    theta: Array

    def requirements(self) -> Iterator[Requirement]:
        yield positive("theta", self.theta)


def _advance(ratio: Array, n: Array, theta: Array) -> Array:
    """Equation (35). Each step shrinks an earlier error."""
    return theta / (2 * n + 1 + theta * ratio)


_RATIO = Recurrence(jnp.ones_like, _advance, lambda ratio, *_: ratio)


def bessel_ratio(theta: ArrayLike, n: ArrayLike) -> jax.Array:
    """ρₙ = K_{n − 1/2}(θ) / K_{n + 1/2}(θ), also where the Bessel function K itself overflows.

    Parameters
    ----------
    theta
        Positive numbers.
    n
        Whole numbers from 0 to 10⁸.

    Returns
    -------
    An array with the shape of `theta`, followed by that of `n`.

    Examples
    --------
    >>> print(f"{bessel_ratio(2, 1):.4f}")
    0.6667
    """
    return evaluate(_RATIO, _Argument(as_real("theta", theta)), n, 0)


@broadcasting
def bessel_ratio_bounds(theta: ArrayLike, n: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """The two sides of (40): θ / (n + 1/2 + √((n − 3/2)² + θ²)) < ρₙ ≤ θ.

    Parameters
    ----------
    theta, n
        As for `bessel_ratio`, with n from 1 on.

    Returns
    -------
    The lower and the upper bound. Each has the shape of `theta`, followed by that of `n`.

    Examples
    --------
    >>> low, high = bessel_ratio_bounds(2, 3)
    >>> print(f"{low:.4f} < {bessel_ratio(2, 3):.4f} <= {high:.4f}")
    0.3333 < 0.3377 <= 2.0000
    """
    x, sizes = as_real("theta", theta), as_sizes(n)
    valid = per_problem(enforce([positive("theta", x)]), sizes)
    valid = valid & enforce([whole("n", sizes, 1, MAX_DEGREE)])
    xp, x = namespace(x, sizes), per_problem(x, sizes)
    low, high = xp.broadcast_arrays(x / (sizes + 0.5 + xp.hypot(sizes - 1.5, x)), x)
    return nan_where_invalid(low, valid), nan_where_invalid(high, valid)
