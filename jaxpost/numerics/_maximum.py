"""The maximiser. The highest of a row of points has a peak between its two neighbours.

A `Peak` closes in by values alone, so it also serves on the integers, but it places a smooth top
only to half the digits of a float. `maximise` gets them all, from the root of the slope.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.numerics._roots import Elementwise, bisect
from jaxpost.numerics._slopes import slope

# Shares of the way from the best point to each end. With the best point itself they fill a row.
_TO_EITHER_SIDE = np.append(np.arange(-7, 0) / 8, np.arange(9) / 9)
_PEAKS_AT_ONCE = 4  # Most functions have fewer, and then take one pass.
# Heights that differ by less than this share, or by the square of some 50 roundings, are a tie.
_TIE, _LEAST_HEIGHT = 1e-9, 1e-28


def _neighbours(places: Array, centre: Array) -> tuple[Array, Array]:
    """In a sorted row. They are found by value, since clipping and rounding repeat places."""
    return (
        jnp.where(places < centre, places, places[0]).max(axis=-1),
        jnp.where(places > centre, places, places[-1]).min(axis=-1),
    )


class Peak(NamedTuple):
    """The best point so far, between two that are no higher.

    As with a `Bracket`, the caller owns the loop, and evaluates `trials` for `narrowed`.
    """

    low: Array
    best: Array
    high: Array
    top: Array
    """The value at `best`."""
    floor: Array
    """A lower bound on the values at the two ends."""

    @staticmethod
    def among(places: Array, values: Array, near: Array) -> "Peak":
        """The highest point of a sorted row. Of equal ones it is the nearest to `near`."""
        top = values.max()
        best = places[jnp.where(values == top, jnp.abs(places - near), jnp.inf).argmin()]
        low, high = _neighbours(places, best)
        floor = jnp.where((places >= low) & (places <= high), values, top).min()
        return Peak(low, best, high, top, floor)

    def is_open(self, lattice: bool) -> Array:
        """Whether a higher point could still be told from the best one."""
        finest = 2.0 if lattice else 2 * EPSILON * jnp.maximum(abs(self.low), abs(self.high))
        is_curved = self.top - self.floor > 4 * EPSILON * jnp.abs(self.top)
        return (self.high - self.low > finest) & is_curved

    def trials(self) -> Array:
        """The sorted row of points to evaluate next."""
        reach = jnp.where(_TO_EITHER_SIDE < 0, self.best - self.low, self.high - self.best)
        return self.best + _TO_EITHER_SIDE * reach

    def narrowed(self, row: Array, values: Array) -> "Peak":
        """The next bracket, given the values at its `trials`, which may have been rounded."""
        places = jnp.hstack([self.low, row, self.high])
        return Peak.among(places, jnp.hstack([self.floor, values, self.floor]), self.best)


def maximise(f: Elementwise, grid: Array, preferred: tuple[Array, Array]) -> Array:
    """The place of the highest peak of a smooth function, without derivatives.

    Every peak that the sorted `grid` shows is refined, since the grid cannot say which of them is
    highest. A tie goes to a peak within the range `preferred`.
    """

    def heights_at(x: Array) -> Array:
        return jnp.where(jnp.isnan(x), -jnp.inf, jnp.fmax(lax.stop_gradient(f(x)), -1e300))

    heights = heights_at(grid)
    around = jnp.pad(heights, 1, constant_values=-1e300)
    is_peak = (heights > around[:-2]) & (heights >= around[2:])
    (indices,) = jnp.nonzero(is_peak, size=len(grid), fill_value=heights.argmax())

    def refine(turn: Array, best: Array) -> Array:
        peaks = grid[lax.dynamic_slice_in_dim(indices, turn * _PEAKS_AT_ONCE, _PEAKS_AT_ONCE)]
        low, high = map(jnp.append, preferred, _neighbours(grid, peaks[:, None]))
        candidates = jnp.hstack([best, bisect(lambda x: slope(f, x) < 0, low, high)[1], peaks])
        heights = heights_at(candidates)
        least = heights.max() - _TIE * jnp.abs(heights.max()) - _LEAST_HEIGHT
        return candidates[jnp.argmax(heights >= least)]

    return lax.fori_loop(0, is_peak.sum() // _PEAKS_AT_ONCE + 1, refine, jnp.array(jnp.nan))
