"""The statistics whose posteriors lie between the features of a user's function."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.law._crossings import LogOddsGrid
from jaxpost.law._function import Function
from jaxpost.law._log_odds_law import LogOddsLaw

_SAME_PLACE = 2 * EPSILON  # Relative. A jump may be placed at the float on either side of it.
_LEAST_GAP = 64 * EPSILON  # Relative, between two cuts, so that a stretch lies between them.


def _spread_out(x: Array) -> Array:
    """Sorted numbers, each moved up as far as it takes to stand apart from the last."""

    def step(last: Array, here: Array) -> tuple[Array, Array]:
        here = jnp.fmax(here, last + _LEAST_GAP * (jnp.abs(last) + 1e-200))
        return here, here

    return lax.scan(step, jnp.array(-jnp.inf), x)[1]


class Bins(NamedTuple):
    """The features of f divide the posteriors into bins, and the cuts divide u into stretches."""

    places: Array
    """Sorted and distinct, and padded with ∞."""
    thresholds: Array
    """The log odds at each place."""
    cuts: Array
    """Where the log odds turn or pass a threshold. Sorted, and padded with ∞."""
    bins: Array
    """For each stretch, how many of the places lie below its posteriors."""

    def ends(self, stretch: Array) -> Array:
        """The places below and above the bin of a stretch."""
        padded = jnp.hstack([-jnp.inf, lax.stop_gradient(self.places), jnp.inf])
        return lax.dynamic_slice_in_dim(padded, self.bins[stretch], 2)


def turning_points(grid: LogOddsGrid) -> Array:
    """Between them the posterior is monotone, so a narrow peak or dip of it ends a stretch."""
    index = jnp.arange(len(grid.turns))
    return jnp.where((index > 0) & (index < grid.turn_count - 1), grid.turns[:, 1], jnp.inf)


def bins_of(law: LogOddsLaw, function: Function) -> tuple[LogOddsGrid, Bins, Array]:
    """The refined grid, the bins, and whether rounding leaves some cut in doubt."""
    places = jnp.sort(jnp.where(jnp.isnan(function.places), jnp.inf, function.places))
    repeats = jnp.diff(places, prepend=-jnp.inf) <= _SAME_PLACE * jnp.abs(places)
    places = jnp.sort(jnp.where(repeats, jnp.inf, places))
    thresholds = function.log_odds(law.contrast, places)
    thresholds = jnp.where(places < jnp.inf, thresholds, jnp.inf)
    wanted = lax.stop_gradient(jnp.append(thresholds, jnp.inf))
    grid = law.tabulate()
    room = len(grid.nodes) + 2 * len(places)

    def merged(cuts: Array, steps: Array, more: Array, more_steps: Array) -> tuple[Array, Array]:
        both = lax.sort((jnp.append(cuts, more), jnp.append(steps, more_steps)), num_keys=1)
        return both[0][: room + 1], both[1][: room + 1]

    def add(i: Array, state: tuple) -> tuple:
        grid, cuts, steps, first_bin, is_doubtful = state
        grid, crossings = law.cross(grid, wanted[i])
        more = merged(cuts, steps, crossings.cuts, jnp.where(crossings.rises, 1, -1))
        is_doubtful |= law.is_doubtful(grid, crossings.cuts, wanted[i])
        return grid, *more, first_bin + crossings.starts_above, is_doubtful

    # The first crossing also refines the turns, so there is one even without any place.
    count = jnp.maximum((wanted < jnp.inf).sum(), 1)
    start = grid, jnp.full(room + 1, jnp.inf), jnp.zeros(room + 1, int), 0, False
    grid, cuts, steps, first_bin, is_doubtful = lax.fori_loop(0, count, add, start)

    cuts, steps = merged(cuts, steps, turning_points(grid), jnp.zeros(len(grid.turns), int))
    grid = grid._replace(failed=grid.failed | (cuts[-1] < jnp.inf))
    cuts = cuts if law.family.lattice else _spread_out(cuts)
    bins = first_bin + jnp.append(0, jnp.where(cuts < jnp.inf, steps, 0).cumsum())
    return grid, Bins(places, thresholds, cuts, bins), is_doubtful
