"""The density of a location family's error, read accurately however near a singular point."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import EPSILON, Array
from jaxpost.families import AbstractLocation, Location, Space
from jaxpost.numerics import Split

_SIDES = np.array([-1.0, 1.0])
_LINE = Space(-np.inf, np.inf).spread(np.linspace(0, 1, 4096))


class ErrorLaw(NamedTuple):
    family: AbstractLocation
    points: Array
    """The singular points, sorted."""
    nearest: Array
    """How near each one the density can still be read from a float."""
    powers: Array
    """(points, 2): the power of the distance that it follows on the left and on the right."""
    low: Array
    high: Array
    centre: Array
    scale: Array

    @staticmethod
    def of(family: AbstractLocation) -> "ErrorLaw":
        points = jnp.sort(jnp.asarray(family.singularities()))
        ulp = lax.stop_gradient(EPSILON * jnp.abs(points) + 1e-298)
        probes = (
            points[:, None]
            + (ulp[:, None] * _SIDES) * 2.0 ** np.array([25, 27, 33, 35])[:, None, None]
        )
        logs, reaches = family.log_shape(probes), jnp.log(jnp.abs(probes - points[:, None]))
        powers, later = (logs[1::2] - logs[::2]) / (reaches[1::2] - reaches[::2])
        # A pole or a zero follows one power, which carries it to where floats are too coarse.
        powers = jnp.where((jnp.abs(later - powers) < 0.01 * jnp.abs(powers)), powers, 0.0)
        nearest = jnp.where((powers != 0).any(axis=1), 2.0**25, 2.0) * ulp
        # A formula such as |z − 1/2| < 1/2 cannot see a much smaller distance from 0.
        is_empty = (
            family.log_shape(points[:, None] + 1e-13 * (1 + jnp.abs(points[:, None])) * _SIDES)
            == -jnp.inf
        )
        low = jnp.where(is_empty[0, 0], points[0], -jnp.inf) if len(points) else -jnp.inf
        high = jnp.where(is_empty[-1, 1], points[-1], jnp.inf) if len(points) else jnp.inf
        centre, scale = _bulk(family, points) if isinstance(family, Location) else (0.0, 1.0)
        return ErrorLaw(family, points, nearest, powers, low, high, centre, scale)

    def log_at(self, data: Array, theta: Split) -> Array:
        """The log shape at data − θ. θ is exact where its origin is data less a singular point."""
        if not len(self.points):
            return self.family.log_shape((data - theta.origin) - theta.offset)
        best = None
        for parts in zip(self.points, self.nearest, *self.powers.T, strict=True):
            found = ((data - parts[0]) - theta.origin) - theta.offset, *parts
            is_nearer = best is None or jnp.abs(found[0]) < jnp.abs(best[0])
            best = [jnp.where(is_nearer, *x) for x in zip(found, best or found, strict=True)]
        assert best is not None
        gap, point, nearest, left, right = best
        if not isinstance(self.family, Location):  # The library's own poles are at 0.
            return self.family.log_shape(point + gap)
        is_near = jnp.abs(gap) < nearest
        z = point + jnp.where(is_near, jnp.where(gap < 0, -nearest, nearest), gap)
        power = jnp.where(is_near, jnp.where(gap < 0, left, right), 0.0)
        stretch = jnp.where(power != 0, jnp.abs(gap / (z - point)), 1.0)
        return self.family.log_shape(z) + power * jnp.log(stretch)


def _bulk(family: AbstractLocation, points: Array) -> tuple[Array, Array]:
    """Roughly the median and the interquartile range, from two grids."""
    centre, scale = jnp.append(points, 0.0)[0], 1.0
    for _ in range(2):
        grid = centre + scale * _LINE
        logs = jnp.nan_to_num(
            family.log_shape(grid), nan=-jnp.inf, posinf=-jnp.inf, neginf=-jnp.inf
        )
        shares = jnp.cumsum(jnp.exp(logs - logs.max()) * np.gradient(_LINE))
        low, middle, high = (
            jnp.argmax(shares >= share * shares[-1]) for share in (0.25, 0.5, 0.75)
        )
        centre, scale = grid[middle], grid[jnp.minimum(high + 1, len(grid) - 1)] - grid[low]
    return lax.stop_gradient((centre, scale))
