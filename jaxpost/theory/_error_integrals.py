"""The mass and the Fisher information of the error in a location family."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import jvp, lax

from jaxpost.engine import EPSILON, Array
from jaxpost.families import AbstractLocation
from jaxpost.numerics import Node, Scaled, sees_gaps
from jaxpost.priors import IntegratedSlab, Window
from jaxpost.priors._integrated import AbstractShape

_UNDERFLOWING = -600.0  # Below this log density, an infinite score is only a formula's overflow.
# Nearer to a point than the first of these, the square of a gap underflows. The integrand is
# continued there as the power that it follows between the two.
_LEAST_GAPS = 1e-150, 1e-100
# A formula that rounds the gap has five digits of it at this share of the point.
_LEAST_SHARE = 2**16 * EPSILON


def _log_integrand(family: AbstractLocation, order: Array, point: Array, gap: Array) -> Array:
    """Of f · |f′ / f|^order."""
    log, score = jvp(functools.partial(family.log_shape_near, point), (gap,), (jnp.ones_like(gap),))
    score = jnp.where((jnp.abs(score) < jnp.inf) | (log > _UNDERFLOWING), jnp.abs(score), 0.0)
    # A score of 0 has no logarithm, but adds nothing either.
    log += order * jnp.log(jnp.where((score > 0) & (order > 0), score, 1.0))
    return jnp.where((score > 0) | (order == 0), log, -jnp.inf)


class _Integrand(AbstractShape):
    family: AbstractLocation
    order: Array
    rounded_points: Array
    """The singular points beside which the formula rounds the gap. The others are NaN."""

    @property
    def tolerance(self) -> float:
        return 1e-11

    def cuts(self, window: Window) -> Array:
        marks = self.family.singularities(), self.family.landmarks(), self.family.bulk()[0]
        return jnp.hstack(marks)

    def centre_and_width(self) -> tuple[Array, Array]:
        return self.family.bulk()

    def __call__(self, node: Node) -> Scaled:
        end, gap = jnp.broadcast_arrays(*node.from_end)
        is_rounded = (end[:, None] == self.rounded_points).any(axis=1)
        side = jnp.sign(gap)
        least = jnp.where(is_rounded, _LEAST_SHARE * jnp.abs(end), _LEAST_GAPS[0])
        reach = side * jnp.maximum(jnp.abs(gap), least)
        reaches = jnp.stack([reach, reach + side * jnp.where(is_rounded, least, _LEAST_GAPS[1])])
        reaches = jnp.where(is_rounded, (end + reaches) - end, reaches)
        log, farther = _log_integrand(self.family, self.order, end, reaches)
        power = (farther - log) / jnp.log1p((reaches[1] - reaches[0]) / reaches[0])
        # Rounding must not turn 1 / gap, which diverges, into a power with a finite integral.
        power = jnp.where(is_rounded & (jnp.abs(power + 1) < 1e-3), -1.001, power)
        change = power * jnp.log(gap / reaches[0])
        log += jnp.where(jnp.isfinite(change) & (is_rounded | (reach != gap)), change, 0.0)
        # Far beyond its mass, an honest formula such as log(z³ exp(−z)) overflows into NaN.
        distance = jnp.abs(gap) / self.family.bulk()[1]
        is_remote = (distance > 1e9) | (distance < 1e-9)
        return Scaled(jnp.where(is_remote & ~(log < jnp.inf), -jnp.inf, log))


def log_error_moment(family: AbstractLocation, order: Array) -> Array:
    """log ∫ f · |f′ / f|^order for f = exp(`log_shape`), which is ∞ if that diverges."""
    still, points = lax.stop_gradient((family, jnp.asarray(family.singularities())))
    is_seen = sees_gaps(functools.partial(_log_integrand, still, order), points)
    integrand = _Integrand(family, order, jnp.where(is_seen, jnp.nan, points))
    return IntegratedSlab(integrand, Window(jnp.array(-jnp.inf), jnp.array(jnp.inf))).log_area


def _has_jump(family: AbstractLocation, log_mass: Array) -> Array:
    """Whether f takes a step at a singular point that does not shrink with the distance across."""
    points = jnp.asarray(family.singularities())
    gaps = (4 * EPSILON * jnp.abs(points) + _LEAST_GAPS[0]) * np.array([[-1, 1], [-1e3, 1e3]])[
        ..., None
    ]
    heights = jnp.exp(family.log_shape_near(points, gaps) - log_mass) * family.bulk()[1]
    fine, coarse = jnp.abs(heights[:, 1] - heights[:, 0])
    # Far below the top, a formula may simply have underflowed.
    return ((fine > coarse / 2) & (fine > 1e-11 * heights[0].sum(axis=0) + 1e-200)).any()


def error_information(family: AbstractLocation, _order: int) -> Array:
    """∫ f′² / f for the density f of the error: ∞ if that diverges or f jumps."""
    log_mass, log_square = lax.map(lambda k: log_error_moment(family, k), jnp.array([0.0, 2.0]))
    information = jnp.where(jnp.isfinite(log_mass), jnp.exp(log_square - log_mass), jnp.nan)
    return jnp.where(_has_jump(*lax.stop_gradient((family, log_mass))), jnp.inf, information)
