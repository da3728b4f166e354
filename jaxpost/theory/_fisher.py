"""Fisher information, as the expected squared score."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    Array,
    ArrayLike,
    Batch,
    Derivative,
    Map,
    Method,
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
    AbstractJumping,
    AbstractLocation,
    AbstractModel,
    AbstractSummable,
    Location,
    as_model,
    surveyed,
)
from jaxpost.numerics import slope
from jaxpost.theory._error_integrals import error_information

_INTEGRALS_AT_ONCE = 16  # They share the cost of a loop's steps, but all wait for the slowest.


class _Point(eqx.Module):
    family: AbstractModel
    theta: Array = theta_field()


def information_matrix(family: AbstractSummable, theta: Array) -> Array:
    """For one family and one θ, over its free coordinates."""
    score = jax.jacfwd(family.log_likelihood, argnums=1)
    return family.mean_square(lambda x: score(theta, jnp.zeros(family.dimension), x), theta)


def _of_summable(point: _Point) -> Array:
    assert isinstance(point.family, AbstractSummable)
    matrix = information_matrix(point.family, point.theta)
    return matrix if point.family.event_rank else matrix[0, 0]


def _squared_speed(point: _Point) -> Array:
    assert isinstance(point.family, AbstractLocation)
    return slope(point.family.location, point.theta) ** 2


def _methods(batch: Batch, derivative: Derivative) -> list[Method]:
    strips = min(1 << (batch.size - 1).bit_length(), _INTEGRALS_AT_ONCE)
    return [Method.of_formula("adaptive integral", error_information, derivative, strips)]


def raw_information(family: AbstractModel, theta: Array) -> Array:
    """For valid input: ∞ where there is no information, and NaN where a formula fails."""
    if isinstance(family, AbstractLocation):  # The integral is the same for every θ.
        return Map(_methods)(family) * elementwise(_squared_speed, _Point(family, theta))
    return elementwise(_of_summable, _Point(family, theta))


@broadcasting
def fisher_information(family: AbstractModel, theta: ArrayLike) -> jax.Array:
    """I(θ) = E_θ[(∂ log p_θ(x) / ∂θ)²] for one observation, with the score by autodiff.

    Parameters
    ----------
    family
        The law of one observation given θ.
    theta
        A parameter inside the family's range.

    Returns
    -------
    An array with the broadcast shape of the family and θ. For a vector θ, two more axes hold a
    matrix over its free coordinates.

    Raises
    ------
    ValueError
        Where there is none: at an end of the range, or if the density has a jump, a pole or a zero
        or cusp that is too sharp. Traced input gives NaN there.

    Examples
    --------
    >>> from jaxpost import families
    >>> print(f"{fisher_information(families.Binomial(10), 0.2):.6g}")
    62.5
    """
    require_x64()
    if isinstance(family, AbstractJumping):
        raise ValueError(
            f"{type(family).__name__} data have no Fisher information: the density has a jump"
        )
    kind = "Location" if isinstance(family, Location) else type(family).__name__
    name = f"the Fisher information of {kind} data"
    point = with_real_leaves(_Point(surveyed(as_model(family)), as_real("theta", theta)))
    family, at, rank = point.family, point.theta, family.event_rank
    inner = family.space.interior
    demand = f"be within {inner}, since there is no Fisher information at an end of the range"
    inside = Requirement("theta", at, inner.contains(at), demand, rank)
    valid = enforce([*family.requirements(), *family.fit("theta", at), inside])

    values = raw_information(family, at)
    demand = "be finite, which a jump, a pole, or a zero or cusp that is too sharp rules out"
    known = (
        "come from a density that is integrable and not NaN"
        if isinstance(family, AbstractLocation)
        else "come from formulas that are valid at theta, and neither vanish nor cancel there"
    )
    valid &= enforce(
        [
            Requirement(name, values, abs(values) != np.inf, demand, 2 * rank),
            Requirement(name, values, values == values, known, 2 * rank),
        ]
    )
    return nan_where_invalid(values, valid, 2 * rank)
