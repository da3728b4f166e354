"""The shape of ψ for normal data with a normal prior: Theorem 16, with n a real number."""

import enum
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost import families, priors
from jaxpost.engine import (
    AbstractPrinted,
    Array,
    ArrayLike,
    as_result,
    broadcasting,
    elementwise,
    enforce,
    namespace,
    nan_where_invalid,
)
from jaxpost.expectation import Problem
from jaxpost.numerics import find_root


class Shape(enum.IntEnum):
    """The three shapes of Theorem 16 (iv), and the one for θ0 = θ1."""

    FALLS = 0
    RISES_FALLS = 1
    FALLS_RISES_FALLS = 2
    RISES = 3

    @classmethod
    def _missing_(cls, value: Any) -> "Shape | None":
        """Results are arrays, which have no hash, and Python finds members only by hash."""
        return next((shape for shape in cls if np.ndim(value) == 0 and value == shape.value), None)


class NormalShape(AbstractPrinted):
    """The result of `normal_shape`. Each field has the batch's shape."""

    inflection: jax.Array
    """n₀: log ψ is convex below it and concave above it. It is 0 if log ψ is concave throughout."""
    minimum: jax.Array
    """The n at which ψ stops falling, or NaN if there is none."""
    maximum: jax.Array
    """The n at which ψ stops rising, or NaN if there is none."""
    shape: jax.Array
    """A `Shape`, or −1 where not `valid`."""
    valid: jax.Array
    """False where traced input was bad."""


def _shape(problem: Problem) -> tuple[Array, Array, Array, Array]:
    """It works in units of the prior's deviation τ, and with t = n·τ² / σ² in place of n."""
    prior = problem.prior
    z0, z1 = ((theta - prior.mu) / prior.sigma for theta in (problem.theta0, problem.theta1))
    # The squares of the mean of the two, and of half their distance.
    middle, half = ((z0 + z1) / 2) ** 2, ((problem.theta1 - problem.theta0) / prior.sigma / 2) ** 2

    def growth(t: Array) -> Array:
        """The slope of log ψ in t. At 0 it is z0·z1, where the second form would cancel."""
        share, spread = t / (1 + t), 1 + 2 * t
        early = z0 * z1 - 4 * middle * (t / spread) * ((1 + t) / spread)
        return share / spread + jnp.where(t < 1, early, middle / spread / spread - half)

    def bend(t: Array) -> Array:
        """−γ / σ², expanded so that its root keeps its digits near 0."""
        return (4 * middle - 1) + (t / (1 + t)) ** 2 * (3 + 4 * t)

    def root(exists: Array, f: Callable[[Array], Array], low: Array, high: Array) -> Array:
        # Where there is none, a stand-in keeps NaN out of the derivatives of the others.
        ends = jnp.where(exists, low, 0.0), jnp.where(exists, high, 2.0)
        return find_root(lambda t: jnp.where(exists, f(t), t - 1), *ends)

    bends = 4 * middle < 1
    inflection = jnp.where(bends, root(bends, bend, 0.0, 1.0), 0.0)
    rises, dips = growth(inflection) > 0, z0 * z1 < 0
    has_minimum, has_maximum = rises & dips, rises & (half > 0)
    minimum = root(has_minimum, growth, 0.0, inflection)
    maximum = root(has_maximum, lambda t: -growth(t), inflection, 1e300)
    shape = jnp.select(
        [half == 0, has_minimum, has_maximum],
        [Shape.RISES.value, Shape.FALLS_RISES_FALLS.value, Shape.RISES_FALLS.value],
        Shape.FALLS.value,
    )
    unit = (problem.family.sigma / prior.sigma) ** 2
    turns = (
        jnp.where(has_minimum, unit * minimum, jnp.nan),
        jnp.where(has_maximum, unit * maximum, jnp.nan),
    )
    return unit * inflection, *turns, shape


@broadcasting
def normal_shape(
    family: families.Normal, prior: priors.Normal, theta0: ArrayLike, theta1: ArrayLike
) -> NormalShape:
    """The inflection of log ψ, the critical points of ψ and its shape, over real n ≥ 0.

    Parameters
    ----------
    family, prior
        `families.Normal` and `priors.Normal`.
    theta0, theta1
        As for `log_psi`.

    Returns
    -------
    A `NormalShape`, whose fields have the broadcast shape of all the parameters.

    Examples
    --------
    Figure 3 of Hart and Rinott:

    >>> found = normal_shape(families.Normal(100), priors.Normal(0, 1), -1 / 3, 1 / 3)
    >>> print(Shape(found.shape).name, f"{found.minimum:.4f} {found.maximum:.4f}")
    FALLS_RISES_FALLS 1771.2434 28228.7566
    """
    problem = Problem.of(family, prior, theta0, theta1)
    if not (isinstance(family, families.Normal) and isinstance(prior, priors.Normal)):
        raise ValueError(
            "Theorem 16 needs families.Normal and priors.Normal, "
            f"but these are {type(family).__name__} and {type(prior).__name__}"
        )
    valid = enforce(problem.requirements())
    *sizes, shape = elementwise(_shape, problem)
    valid = namespace(shape).broadcast_to(valid, shape.shape)
    shape = namespace(shape).where(valid, shape, -1)
    inflection, minimum, maximum = (nan_where_invalid(size, valid) for size in sizes)
    return as_result(NormalShape(inflection, minimum, maximum, shape, valid))
