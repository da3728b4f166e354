"""The normalised geometric average of two members of a family: Propositions 8 and 20."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import (
    AbstractPrinted,
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcasting,
    elementwise,
    enforce,
    nan_where_invalid,
    require_x64,
    theta_field,
    with_real_leaves,
)
from jaxpost.families import (
    AbstractFinite,
    AbstractModel,
    ClosedUnderAverages,
    as_model,
    average_of,
)
from jaxpost.numerics import NEAR, as_root, log1p_gap, maximise, slope

# The grid on which a curved family is searched: shares of its range, and of the way from θ0 to θ1.
_SCAN, _BETWEEN = np.linspace(0, 1, 1025), np.linspace(0, 1, 65)
_PROJECTIONS_AT_ONCE = 128  # Their grids take 1 MB for each outcome.


class GeometricAverage(AbstractPrinted):
    """The result of `geometric_average`. Each field starts with the batch's shape."""

    theta2: jax.Array
    """The member nearest to the average r: the one that minimises KL(r ‖ p_θ2)."""
    log_w: jax.Array
    """The log of w = (∫ √(p_θ0 · p_θ1))²."""
    distance: jax.Array
    """KL(r ‖ p_θ2), which is 0 in an exponential family."""

    @property
    def w(self) -> jax.Array:
        """The factor by which ψ falls with each observation, in the long run."""
        return jnp.exp(self.log_w)


class Pair(eqx.Module):
    """Two members of a family."""

    family: AbstractModel
    theta0: Array = theta_field()
    theta1: Array = theta_field()


def exact_average(pair: Pair) -> GeometricAverage:
    """For one pair in an exponential family."""
    assert isinstance(pair.family, ClosedUnderAverages)
    theta2, log_w = pair.family.geometric_average(pair.theta0, pair.theta1)
    return GeometricAverage(theta2, log_w, jnp.zeros_like(log_w))


def _divergence(r: Array, p: Array) -> Array:
    """KL(r ‖ p) along the last axis, as a sum of terms that are not negative."""
    scale = jnp.where(r > 0, r, 1.0)
    excess = (p - r) / scale
    near = jnp.abs(excess) < NEAR
    gap = jnp.where(near, log1p_gap(excess), excess - jnp.log(jnp.where(r > 0, p, 1.0) / scale))
    return jnp.where(r > 0, r * gap, p).sum(axis=-1)


def _projection(pair: Pair) -> GeometricAverage:
    family, theta0, theta1 = pair.family, pair.theta0, pair.theta1
    assert isinstance(family, AbstractFinite)
    p0, p1 = family.probabilities(theta0), family.probabilities(theta1)
    average, log_w = average_of(p0, p1, p0 - p1)

    def distance(theta: Array) -> Array:
        return _divergence(average, family.probabilities(theta))

    def score(theta: Array) -> Array:
        return slope(distance, theta)

    # The curve may come near the average many times, most likely between θ0 and θ1.
    near = lax.stop_gradient(theta0 + (theta1 - theta0) * _BETWEEN)
    grid = jnp.sort(jnp.append(near, family.space.spread(_SCAN)))
    best = maximise(lambda theta: -distance(theta), grid, (near.min(), near.max()))
    inside = family.space.interior.contains(best)
    theta2 = jnp.where(inside, as_root(lambda x: jnp.where(inside, score(x), x), best), best)
    return GeometricAverage(theta2, log_w, distance(theta2))


@broadcasting
def geometric_average(
    family: AbstractModel, theta0: ArrayLike, theta1: ArrayLike
) -> GeometricAverage:
    """The θ2 and w of (17) and (18), with which ψ_θ0,θ1(n) = π(θ0) / π(θ2) · ψ_θ2,θ2(n) · wⁿ.

    In an exponential family log w keeps its relative accuracy however close θ0 and θ1 are. A
    `Curved` family need not hold the average, and θ2 is then its Kullback–Leibler projection.

    Parameters
    ----------
    family
        An exponential family, or one with a few outcomes and a scalar θ.
    theta0, theta1
        Two parameters under which some observation is possible.

    Returns
    -------
    `.theta2`, `.log_w`, `.w` and `.distance`, each with the broadcast shape of the arguments.

    Examples
    --------
    >>> from jaxpost import families
    >>> average = geometric_average(families.Poisson(), 1, 4)
    >>> float(average.theta2), float(average.log_w)
    (2.0, -1.0)
    """
    require_x64()
    is_exact = isinstance(as_model(family), ClosedUnderAverages)
    if not is_exact and (family.event_rank or not isinstance(family, AbstractFinite)):
        raise ValueError(
            f"family must be an exponential or a Curved one, but it is {type(family).__name__}"
        )
    pair = with_real_leaves(Pair(family, as_real("theta0", theta0), as_real("theta1", theta1)))
    family = pair.family
    fits = *family.fit("theta0", pair.theta0), *family.fit("theta1", pair.theta1)
    valid = enforce([*family.requirements(), *fits])
    if is_exact:
        found = elementwise(exact_average, pair)
    else:
        found = elementwise(_projection, pair, _PROJECTIONS_AT_ONCE)
    demand = "be finite, which needs some observation that both theta0 and theta1 can give"
    valid &= enforce([Requirement("log w", found.log_w, found.log_w > -np.inf, demand)])
    return GeometricAverage(
        nan_where_invalid(found.theta2, valid, family.event_rank),
        nan_where_invalid(found.log_w, valid),
        nan_where_invalid(found.distance, valid),
    )
