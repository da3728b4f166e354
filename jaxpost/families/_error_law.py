"""The density of a location family's error, read accurately however near one of its features."""

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.numerics import Split, sees_gaps

if TYPE_CHECKING:
    from jaxpost.families._location import AbstractLocation

_SIDES = np.array([-1.0, 1.0])
_LEAST_GAP = 1e-155  # At 2²⁵ times this, where a pole is read, the square of a gap is a float.
_MOST_UNROLLED = 3  # So few points are chosen by selects, which vectorise where a gather does not.


def _support(family: "AbstractLocation") -> tuple[Array, Array]:
    points = jnp.sort(jnp.asarray(family.singularities()))
    if not len(points):
        return -jnp.inf, jnp.inf
    ends = points[jnp.stack([0, jnp.maximum((points == points).sum() - 1, 0)])]
    # A formula such as |z − 1/2| < 1/2 cannot see a much smaller distance from 0.
    beyond = ends + 1e-13 * (family.bulk()[1] + jnp.abs(ends)) * _SIDES
    is_end = (family.log_shape(beyond) == -jnp.inf) & (ends == ends)
    low, high = jnp.where(is_end, ends, _SIDES * np.inf)
    return low, high


class ErrorLaw(NamedTuple):
    """A location family, with what is known of its density beside each singular point."""

    family: "AbstractLocation"
    points: Array
    """The singular points and the spikes, sorted. Any that are NaN come last."""
    nearest: Array
    """How near each one the density can still be read from a float."""
    powers: Array
    """(points, 2): the power of the distance that it follows on the left and on the right."""
    low: Array
    high: Array
    centre: Array
    scale: Array

    @staticmethod
    def of(family: "AbstractLocation") -> "ErrorLaw":
        singular = jnp.asarray(family.singularities())
        points = jnp.append(singular, family.spikes())
        order = jnp.argsort(points)
        points, is_singular = points[order], order < len(singular)
        still, places = lax.stop_gradient((family, points))
        is_seen = sees_gaps(still.log_shape_near, places)
        ulp = jnp.where(is_seen, 0.0, 2 * EPSILON * jnp.abs(places)) + _LEAST_GAP
        gaps = (ulp[:, None] * _SIDES) * 2.0 ** np.array([25, 27, 33, 35])[:, None, None]
        gaps = jnp.where(is_seen[:, None], gaps, (places[:, None] + gaps) - places[:, None])
        logs, reaches = family.log_shape_near(points[:, None], gaps), jnp.log(jnp.abs(gaps))
        powers, later = (logs[1::2] - logs[::2]) / (reaches[1::2] - reaches[::2])
        # A pole or a zero follows one power, which carries it to where floats are too coarse.
        is_power = (jnp.abs(later - powers) < 0.01 * jnp.abs(powers)) & is_singular[:, None]
        powers = jnp.where(is_power, powers, 0.0)
        nearest = jnp.where((powers != 0).any(axis=1), jnp.abs(gaps[0, :, 1]), 2 * ulp)
        nearest = jnp.where(is_singular, nearest, 0.0)
        return ErrorLaw(family, points, nearest, powers, *_support(family), *family.bulk())

    def _nearest_point(self, data: Array, theta: Split, frame: Array) -> tuple[Array, Array]:
        """How far data − θ is from the nearest of the points, and the index of that one."""

        def nearer(i: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
            gap = ((data - (self.points[i] - frame)) - theta.origin) - theta.offset
            is_nearer = jnp.abs(gap) < jnp.abs(best[0])
            return jnp.where(is_nearer, gap, best[0]), jnp.where(is_nearer, i, best[1])

        first = ((data - (jnp.nan_to_num(self.points[0]) - frame)) - theta.origin) - theta.offset
        best, count = (first, jnp.zeros(jnp.shape(first), int)), len(self.points)
        if count <= _MOST_UNROLLED:
            return functools.reduce(lambda best, i: nearer(i, best), range(1, count), best)
        return lax.fori_loop(1, (self.points == self.points).sum(), nearer, best)

    def _share(self, data: Array, frame: Array, point: Array, neighbour: Array) -> Array:
        """The factor by which rounding has stretched the θ between two points.

        The density is stretched to match, so that a narrow step keeps its mass.
        """
        if len(self.points) < 2:
            return 1.0
        other = self.points[jnp.clip(neighbour, 0, len(self.points) - 1)]
        share = ((data - (point - frame)) - (data - (other - frame))) / (other - point)
        return lax.stop_gradient(jnp.where((share > 0) & (jnp.abs(share - 1) > 1e-13), share, 1.0))

    def log_at(self, data: Array, theta: Split, frame: Array = 0.0) -> Array:
        """The log shape at data − θ + frame, where the frame is 0 or one of the points.

        θ is exact where its origin is the data less a point's distance from the frame.
        """
        if not len(self.points):
            return self.family.log_shape((data - theta.origin) - theta.offset)
        gap, index = self._nearest_point(data, theta, frame)

        def chosen(column: Array) -> Array:
            if len(column) > _MOST_UNROLLED:
                return column[index]
            others = range(1, len(column))
            return functools.reduce(
                lambda x, i: jnp.where(index == i, column[i], x), others, column[0]
            )

        point = chosen(jnp.nan_to_num(self.points))
        if not self.family.is_formula:  # The library's own poles are at 0.
            return self.family.log_shape(point + gap)
        share = self._share(data, frame, point, index + jnp.where(gap < 0, -1, 1))
        gap /= share
        nearest, left, right = map(chosen, (self.nearest, *self.powers.T))
        is_near = jnp.abs(gap) < nearest
        reach = jnp.where(is_near, jnp.where(gap < 0, -nearest, nearest), gap)
        power = jnp.where(is_near, jnp.where(gap < 0, left, right), 0.0)
        stretch = jnp.where(power != 0, jnp.abs(gap / reach), 1.0)
        return self.family.log_shape_near(point, reach) + power * jnp.log(stretch) - jnp.log(share)

    def merged(self, data: Array) -> Array:
        """The θ at which rounding makes one of two points that have mass between them, or NaN."""
        low, high = lax.stop_gradient((self.points[:-1, None], self.points[1:, None]))
        logs = self.family.log_shape(low + (high - low) * np.array([0.01, 0.5, 0.99]))
        typical = self.family.log_shape(self.centre + self.scale * np.linspace(-1, 1, 8)).max()
        masses = logs + jnp.log((high - low) / self.scale)
        has_mass = (masses > typical + np.log(1e-10)).any(axis=1, keepdims=True)
        return jnp.where(has_mass & (data - low == data - high), data - low, jnp.nan).ravel()
