"""Section 6: the singularities of a density, and the rate that they decide."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import (
    Array,
    ArrayLike,
    Requirement,
    as_real,
    broadcast_batch_shapes,
    compiled,
    eagerly,
    enforce,
    require_concrete,
    require_x64,
    with_real_leaves,
)
from jaxpost.estimators._powers import Side, sides
from jaxpost.families import AbstractJumping, AbstractLocation, AbstractModel, Location
from jaxpost.inference import as_family
from jaxpost.numerics import slope
from jaxpost.theory import fisher_information
from jaxpost.theory._error_integrals import log_error_moment

_SAME_POWER = 1e-9  # Two powers that differ by less than this, and their errors, decide together.


class Singularity(NamedTuple):
    """A point where the density is not smooth, and how it behaves on each `Side` of it."""

    point: float
    left: Side
    right: Side
    speed: float = 1.0
    """How fast the point moves with θ."""

    @property
    def is_jump(self) -> bool:
        """Whether the density has different limits on the two sides."""
        return not math.isclose(self.left.height, self.right.height, rel_tol=1e-11)

    @property
    def beta(self) -> float:
        """The β for which this point adds about h^β to the squared Hellinger distance."""
        least = min(self.left.beta, self.right.beta, 1 if self.is_jump else math.inf)
        return least if self.speed else math.inf

    @property
    def beta_error(self) -> float:
        """A bound on the error of `beta`."""
        least = min(x.beta - x.beta_error for x in (self.left, self.right))
        return self.beta - least if least < self.beta < math.inf else 0.0

    @property
    def kind(self) -> str:
        """One of "pole", "jump", "zero", "cusp", and "mild" if it leaves the rate √n."""
        if self.beta - self.beta_error > 2:
            return "mild"
        if self.beta <= 1:
            return "pole" if self.beta < 1 else "jump"
        return "cusp" if self.left.height else "zero"

    def deciding(self, beta: float) -> list[Side]:
        """Its two sides, with a coefficient of 0 on one that is milder than β."""
        return [
            x if x.beta - x.beta_error < beta + _SAME_POWER else x._replace(coefficient=0.0)
            for x in (self.left, self.right)
        ]


@dataclasses.dataclass(frozen=True)
class Rate:
    """φ(n) is n^exponent, times √(ln n) if `log_factor`."""

    exponent: Any
    """NaN where it is undetermined."""
    log_factor: Any
    error: Any = 0.0
    """A bound on the error of the exponent."""
    deciding: tuple[Singularity, ...] = ()
    """From `rate_of_singularities`: those that decide the limit."""

    @property
    def determined(self) -> Any:
        """Whether φ(n) has this form, as far as floats can show."""
        return self.exponent == self.exponent

    def at(self, n: Any) -> Any:
        """φ(n)."""
        return n**self.exponent * np.log(n) ** (0.5 * self.log_factor)


def checked_point(family: Any, theta: ArrayLike) -> tuple[Any, Array, Array]:
    """The family, a θ inside its range, and the mask where they are valid."""
    require_x64()
    family, at = with_real_leaves(as_family(family)), as_real("theta", theta)
    inner = family.space.interior
    inside = Requirement("theta", at, inner.contains(at), f"be within {inner}")
    return family, at, enforce([*family.requirements(), inside])


def one_point(family: Any, theta: ArrayLike) -> tuple[Any, float]:
    """As `checked_point`, for functions that take no batch and cannot be traced."""
    family, at, _ = checked_point(family, theta)
    message = "this takes one concrete family and one concrete theta, not a batch"
    require_concrete(message, family, at)
    if at.ndim or broadcast_batch_shapes(family):
        raise ValueError(message)
    return family, float(at)


@compiled
def _log_mass(family: Location) -> Array:
    return log_error_moment(family, 0.0)


def log_mass(family: AbstractLocation) -> float:
    """The log of the integral of exp(`log_shape`), for one concrete family."""
    with eagerly():
        found = float(_log_mass(family) if isinstance(family, Location) else family.log_mass())
    name = "the log of the integral of the density"
    enforce([Requirement(name, found, abs(found) < np.inf, "be finite")])
    return found


def singularities(family: AbstractModel, theta: ArrayLike) -> list[Singularity]:
    """The family's singular points, with their powers measured from the density.

    Parameters
    ----------
    family, theta
        One family and one θ inside its range. They cannot be batches, nor be traced.

    Returns
    -------
    A `Singularity` for each point, in order. For a location family the points are values of x − θ;
    for `UniformScale`, of log(x / θ).

    Examples
    --------
    >>> from jaxpost import families
    >>> [(x.point, x.kind, x.right.power) for x in singularities(families.ShiftedGamma(0.5), 0)]
    [(0.0, 'pole', -0.5)]
    """
    family, theta = one_point(family, theta)
    with eagerly():
        if isinstance(family, AbstractJumping):
            points, speeds = jax.jvp(lambda t: jnp.array(family.jumps(t), float), (theta,), (1.0,))
            nudges = np.outer(1 + abs(points), [-1e-15, 1e-15])
            heights = np.exp(family.log_density(points[:, None] + nudges, theta)).tolist()
            return [
                Singularity(point, Side(left, 0.0, math.inf), Side(right, 0.0, math.inf), speed)
                for point, speed, (left, right) in zip(
                    points.tolist(), speeds.tolist(), heights, strict=True
                )
            ]
        if not isinstance(family, AbstractLocation) or not len(family.singularities()):
            return []
        area, speed = log_mass(family), float(slope(family.location, theta))
        return [
            Singularity(point, *sides(family, point, area), speed)
            for point in np.unique(family.singularities()).tolist()
        ]


def rate_of_singularities(declared: Sequence[Singularity]) -> Rate:
    """The rule of section 6, with the singularities that decide the limit as `.deciding`.

    The squared Hellinger distance goes as h^β, where β is 1 + α at poles and zeros, 1 at jumps and
    1 + 2α at cusps. The least β gives n^(1/β) if it is below 2, √(n ln n) at 2, and otherwise √n.

    Parameters
    ----------
    declared
        The singular points, as `singularities` gives them or as you declare them.

    Returns
    -------
    A `Rate` of plain numbers.

    Examples
    --------
    >>> from jaxpost import families
    >>> found = rate_of_singularities(singularities(families.ShiftedGamma(0.5), 0))
    >>> found.exponent, [x.kind for x in found.deciding]
    (2.0, ['pole'])
    """
    if point := drifting_point(declared):
        raise ValueError(
            f"the density follows no one power of the distance from {point.point}: it has a slowly "
            "varying factor there, such as a logarithm, or floats are too coarse to read it; "
            "normalising_factor gives the rate as a number"
        )
    beta = min((x.beta for x in declared), default=math.inf)
    if beta <= 0:
        raise ValueError(f"a density cannot have a pole with the power {beta - 1}")
    deciding = tuple(x for x in declared if x.beta - x.beta_error < beta + _SAME_POWER)
    error = max((x.beta_error for x in deciding), default=0.0)
    if beta > 2 + error:
        return Rate(0.5, False)
    if beta >= 2 - error:
        return Rate(0.5, True, error / 4, deciding)
    return Rate(1 / beta, False, error / beta**2, deciding)


def drifting_point(declared: Sequence[Singularity]) -> Singularity | None:
    """One that may decide the rate, although the density is no power of the distance from it."""
    beta = min([2.0, *(x.beta + x.beta_error for x in declared)])
    for point in declared:
        for side in point.left, point.right:
            if not side.is_power and not side.beta - side.beta_error > beta:
                return point
    return None


def settled_rate(family: Any, theta: ArrayLike) -> Rate:
    """By the rule of section 6. A user's density that passes as regular must have information."""
    family = as_family(family)
    found = rate_of_singularities(singularities(family, theta))
    if isinstance(family, Location) and not found.deciding:
        fisher_information(family, theta)
    return found
