"""Fisher information, as the expected squared score."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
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
    AbstractJumping,
    AbstractLocation,
    AbstractModel,
    AbstractSummable,
    Location,
    as_model,
    surveyed,
)
from jaxpost.numerics import reversible, slope
from jaxpost.theory._error_integrals import error_information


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


def _of_location(point: _Point) -> Array:
    assert isinstance(point.family, AbstractLocation)
    return (
        reversible(error_information, point.family) * slope(point.family.location, point.theta) ** 2
    )


def raw_information(family: AbstractModel, theta: Array) -> Array:
    """For valid input: ∞ where there is no information, and NaN where a formula fails."""
    formula = _of_location if isinstance(family, AbstractLocation) else _of_summable
    return elementwise(formula, _Point(family, theta))


@broadcasting
def fisher_information(family: AbstractModel, theta: ArrayLike) -> jax.Array:
    """I(θ) = E_θ[(∂ log p_θ(x) / ∂θ)²] for one observation, with the score by autodiff.

    For a vector θ it is a matrix on the last two axes, over the free coordinates.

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
    family, theta, rank = point.family, point.theta, family.event_rank
    inner = family.space.interior
    demand = f"be within {inner}, since there is no Fisher information at an end of the range"
    inside = Requirement("theta", theta, inner.contains(theta), demand, rank)
    valid = enforce([*family.requirements(), *family.fit("theta", theta), inside])

    values = raw_information(family, theta)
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
