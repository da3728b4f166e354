"""Section 6: the singularities of a density, and the rate that they decide."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import core

from jaxpost import priors
from jaxpost._arrays import Array, ArrayLike, as_real, is_traced, require_x64
from jaxpost._leaves import broadcast_batch_shapes, with_real_leaves
from jaxpost._validation import Requirement, enforce
from jaxpost.estimators._likelihood import as_family
from jaxpost.families import AbstractJumping, AbstractLocation, AbstractModel, Location
from jaxpost.numerics import slope
from jaxpost.theory import fisher_information

_SAME_POWER = 2e-3


class Side(NamedTuple):
    """On one side of a point, the density goes as height + coefficient · distance^power."""

    height: float
    coefficient: float
    power: float

    @property
    def beta(self) -> float:
        """The power of a shift that its share of the squared Hellinger distance goes as."""
        return 1 + self.power * (2 if self.height else 1) if self.coefficient else math.inf


class Singularity(NamedTuple):
    point: float
    left: Side
    right: Side
    speed: float = 1.0
    """How fast the point moves with θ."""

    @property
    def is_jump(self) -> bool:
        return not math.isclose(self.left.height, self.right.height, rel_tol=1e-7)

    @property
    def beta(self) -> float:
        least = min(self.left.beta, self.right.beta, 1 if self.is_jump else math.inf)
        return least if self.speed else math.inf

    @property
    def kind(self) -> str:
        """One of "pole", "jump", "zero", "cusp", and "mild" if it leaves the rate √n."""
        if self.beta > 2 + _SAME_POWER:
            return "mild"
        if self.beta <= 1:
            return "pole" if self.beta < 1 else "jump"
        return "cusp" if self.left.height else "zero"

    def deciding(self, beta: float) -> list[Side]:
        """Its two sides, with a coefficient of 0 on one that is milder than β."""
        return [
            x if x.beta < beta + _SAME_POWER else x._replace(coefficient=0.0)
            for x in (self.left, self.right)
        ]


@dataclasses.dataclass(frozen=True)
class Rate:
    """φ(n) is n^exponent, times √(ln n) if `log_factor`."""

    exponent: Any
    """NaN where it is undetermined."""
    log_factor: Any
    error: Any = 0.0
    """An estimate of the error of the exponent."""
    deciding: tuple[Singularity, ...] = ()
    """From `rate_of_singularities`: those that decide the limit."""

    @property
    def determined(self) -> Any:
        return self.exponent == self.exponent

    def at(self, n: Any) -> Any:
        return n**self.exponent * np.log(n) ** (0.5 * self.log_factor)


def checked_point(family: Any, theta: ArrayLike) -> tuple[Any, Array, Array]:
    """The family, a θ inside its range, and the mask where they are valid."""
    require_x64()
    family, theta = with_real_leaves(as_family(family)), as_real("theta", theta)
    inner = family.space.interior
    inside = Requirement("theta", theta, inner.contains(theta), f"be within {inner}")
    return family, theta, enforce([*family.requirements(), inside])


def one_point(family: Any, theta: ArrayLike) -> tuple[Any, float]:
    family, theta, _ = checked_point(family, theta)
    if is_traced(family, theta) or theta.ndim or broadcast_batch_shapes(family):
        raise ValueError("this takes one concrete family and one concrete theta, not a batch")
    return family, float(theta)


@jax.jit
def _log_mass(family: Location) -> Array:
    return priors.Density(family.log_shape, -jnp.inf, jnp.inf, family.singularities()).log_area()


@jax.jit
def _logs_and_slopes(family: AbstractLocation, z: Array) -> Array:
    return jnp.stack([family.log_shape(z), slope(family.log_shape, z)])


def log_mass(family: AbstractLocation) -> float:
    """Of `log_shape`."""
    with core.eval_context():
        found = float(_log_mass(family) if isinstance(family, Location) else family.log_mass())
    enforce(
        [
            Requirement(
                "the log of the integral of the density", found, abs(found) < np.inf, "be finite"
            )
        ]
    )
    return found


def _side(family: AbstractLocation, point: float, sign: int, log_area: float) -> Side:
    """From the density's slope at two tiny distances, in which no constant cancels."""
    coarse = point + sign * (abs(point) or 1.0) * 2.0 ** np.array([-46, -38])
    fine = coarse if point else sign * np.array([1e-100, 1e-80])
    readings = [(abs(z - point), *np.asarray(_logs_and_slopes(family, z))) for z in (fine, coarse)]
    # A formula such as |z − 1/2| < 1/2 cannot see so small a distance from 0.
    is_seen = np.isfinite(readings[0][1]).all() and np.isfinite(readings[1][1]).all()
    distances, logs, scores = readings[not is_seen]
    if logs[0] == -np.inf:
        return Side(0.0, 0.0, math.inf)
    # The density's own power, if it is a pure one.
    shares = sign * scores * distances
    if not shares.all():
        return Side(math.exp(logs[0] - log_area), 0.0, math.inf)
    power = float(np.diff(logs + np.log(abs(shares)))[0] / np.diff(np.log(distances))[0])
    is_pure = abs(shares[0] - power) < 0.01 * abs(power)
    power = round(shares[0] if is_pure else power, 9 if is_pure or distances[0] < 1e-99 else 3)
    if power == 0:
        raise ValueError(f"the density is no power of the distance from {point}; see rate")
    share = 1.0 if is_pure else shares[0] / power
    size = math.exp(min(logs[0] - log_area - power * math.log(distances[0]), 700))
    return Side(
        math.exp(logs[0] - log_area) * (1 - share) if not is_pure else 0.0,
        share * size,
        float(power),
    )


def singularities(family: AbstractModel, theta: ArrayLike) -> list[Singularity]:
    """Those at the family's declared points, with their powers measured from the density.

    For a location family the points are values of x − θ; for `UniformScale`, of log(x / θ).
    """
    family, theta = one_point(family, theta)
    with core.eval_context():
        if isinstance(family, AbstractJumping):
            points, speeds = jax.jvp(lambda t: jnp.array(family.jumps(t), float), (theta,), (1.0,))
            nudges = np.outer(1 + abs(points), [-1e-14, 1e-14])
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
            Singularity(point, _side(family, point, -1, area), _side(family, point, 1, area), speed)
            for point in np.unique(family.singularities()).tolist()
        ]


def rate_of_singularities(declared: Sequence[Singularity]) -> Rate:
    """The rule of section 6, with the singularities that decide the limit as `.deciding`.

    The squared Hellinger distance goes as h^β, where β is 1 + α at poles and zeros, 1 at jumps and
    1 + 2α at cusps. The least β gives n^(1/β) if it is below 2, √(n ln n) at 2, and otherwise √n.

    Examples
    --------
    >>> from jaxpost import families
    >>> found = rate_of_singularities(singularities(families.ShiftedGamma(0.5), 0))
    >>> found.exponent, [x.kind for x in found.deciding]
    (2.0, ['pole'])
    """
    beta = min((x.beta for x in declared), default=math.inf)
    if beta <= 0:
        raise ValueError(f"a density cannot have a pole with the power {beta - 1}")
    if beta > 2 + 1e-8:
        return Rate(0.5, False)
    deciding = tuple(x for x in declared if x.beta < beta + _SAME_POWER)
    return (
        Rate(0.5, True, 0.0, deciding) if beta > 2 - 1e-8 else Rate(1 / beta, False, 0.0, deciding)
    )


def settled_rate(family: Any, theta: ArrayLike) -> Rate:
    """By the rule. A user's density that it calls regular must have Fisher information."""
    found = rate_of_singularities(singularities(family, theta))
    if isinstance(family, Location) and not found.deciding:
        fisher_information(family, theta)
    return found
