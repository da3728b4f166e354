"""Where the log odds, as a function of the statistic u, cross a threshold.

They are tabulated on a grid that holds every landmark of the priors. Each turning point that the
grid shows is refined. Between two of those they are monotone, and so cross at most once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractFamily
from jaxpost.law._predictive import statistics_at
from jaxpost.numerics import ROW, Bracket, Peak

type LogOdds = Callable[[Array], tuple[Array, Array]]
"""Maps `ROW` values of u to the log odds and a bound on their rounding error."""

_EVEN = np.linspace(0, 1, 17)  # Shares of the way from the first landmark to the last.
# Distances beyond the outermost landmarks, in standard deviations of u, out to 2⁵¹ of them.
_OUTWARD = np.append(2.0 ** np.arange(-1, 9), 8.0 ** np.arange(3, 18))
# Distances from each landmark into the gaps beside it, in standard deviations of u.
_BESIDE = 2.0 ** np.arange(-1, 24)
_MOST_BESIDE = 512  # Room for ten landmarks that use every distance on both sides.
# A round shrinks a bracket at least fourfold, so this many reach 1e-24 of its width.
_MOST_ROUNDS = 40


class LogOddsGrid(NamedTuple):
    """The log odds at some values of u. They are monotone from each turning point to the next."""

    nodes: Array
    """Sorted, and padded with ∞."""
    levels: Array
    """The log odds at the nodes."""
    noise: Array
    """Bounds on their rounding errors."""
    turns: Array
    """The turning points, as (turns, 3). Each lies between the first and the last of its row, and
    the middle one is the best guess so far. The ends of the grid count as turning points too."""
    turn_levels: Array
    turn_count: Array
    is_constant: Array
    failed: Array


class Crossings(NamedTuple):
    """The log odds are above the threshold on every other stretch between cuts."""

    cuts: Array
    """Sorted and padded with ∞. Each is the first float, or integer, of a stretch."""
    starts_above: Array
    lower: Array
    """Among the u beside a cut or at a turning point, the one whose log odds are `lower_level`."""
    lower_level: Array
    """The highest log odds of those u that are not above the threshold."""
    upper_level: Array
    """The lowest log odds of those that are above it."""

    @property
    def rises(self) -> Array:
        """Whether the stretch that each cut begins is above."""
        return (jnp.arange(len(self.cuts)) % 2 == 1) == self.starts_above


def _nodes_beside(means: Array, steps: Array) -> Array:
    """Nodes that widen from each sorted mean into the gaps beside it, padded with ∞."""
    gaps = jnp.nan_to_num(jnp.diff(means, prepend=-jnp.inf, append=jnp.inf), nan=jnp.inf)
    # The outermost means have the rest of the grid beyond them.
    gaps = jnp.where(gaps < 1e300, gaps, 0.0)
    offsets = _BESIDE[:, None, None] * steps
    fits = offsets < jnp.stack([gaps[:-1], gaps[1:]]) / 3
    nodes = (means + offsets * np.array([[-1], [1]])).ravel()
    (index,) = jnp.nonzero(fits.ravel(), size=_MOST_BESIDE, fill_value=len(nodes))
    return jnp.append(nodes, jnp.inf)[index]


def _grid(
    family: AbstractFamily, landmarks: Array, n: Array, may_ripple: bool
) -> tuple[Array, Array, Array]:
    """Sorted nodes, padded with ∞, and the range that the landmarks span."""
    low, high, middle, deviation = lax.stop_gradient(family.statistic(family.space.spread(0.5), n))
    means, deviations = statistics_at(family, landmarks, n)
    is_blank = jnp.isnan(means).all()
    means, deviations = (
        jnp.where(is_blank, middle, means),
        jnp.where(is_blank, deviation, deviations),
    )
    first, last = jnp.nanargmin(means), jnp.nanargmax(means)
    steps = jnp.maximum(deviations, float(family.lattice))
    ordered, ordered_steps = lax.sort((means, steps), num_keys=1)
    nodes = jnp.concatenate(
        [
            means,
            (ordered[1:] + ordered[:-1]) / 2,
            means[first] + (means[last] - means[first]) * _EVEN,
            means[first] - steps[first] * _OUTWARD,
            means[last] + steps[last] * _OUTWARD,
            low + (means[first] - low) / (1 + _OUTWARD),
            _nodes_beside(ordered, ordered_steps) if may_ripple else jnp.zeros(0),
        ]
    )
    if family.lattice:
        nodes = jnp.clip(jnp.round(jnp.append(nodes, low)), low, high)
    nodes = jnp.sort(
        jnp.where(jnp.isfinite(nodes) & ((nodes > low) | family.lattice), nodes, jnp.inf)
    )
    nodes = jnp.sort(jnp.where(nodes == jnp.append(jnp.nan, nodes[:-1]), jnp.inf, nodes))
    reach = means[first] - 40 * steps[first], means[last] + 40 * steps[last]
    return jnp.pad(nodes, (0, -len(nodes) % ROW), constant_values=jnp.inf), *reach


def tabulate(
    family: AbstractFamily,
    log_odds: LogOdds,
    landmarks: Array,
    n: Array,
    error: float,
    may_ripple: bool,
) -> LogOddsGrid:
    """The log odds on a grid, with their turning points.

    `error` bounds the error of the log odds beyond their rounding, and a smaller wiggle is no
    turning point. Log odds that `may_ripple` can turn twice beside a landmark, too slightly for
    the next landmarks to show it, and get a finer grid.
    """
    nodes, least, most = _grid(family, landmarks, n, may_ripple)
    size, count = len(nodes), (nodes < jnp.inf).sum()

    def fill(i: Array, found: Array) -> Array:
        row = nodes[jnp.minimum(i * ROW + jnp.arange(ROW), count - 1)]
        return lax.dynamic_update_slice_in_dim(found, jnp.stack(log_odds(row)), i * ROW, 1)

    levels, noise = lax.fori_loop(0, -(-count // ROW), fill, jnp.full((2, size), jnp.nan))
    # Far from every landmark a marginal may be out of reach, or noise, and the grid then ends.
    is_inner = (nodes >= least) & (nodes <= most) & ((nodes > 1e-6 * least) | (least < 0))
    failed = (jnp.isnan(levels) & is_inner).any()
    is_clear = noise < 1e-6 * (1 + jnp.abs(levels))
    kept = (nodes < jnp.inf) & ~jnp.isnan(levels) & (is_clear | is_inner)
    order, count = jnp.argsort(~kept, stable=True), kept.sum()
    nodes, levels, noise = jnp.where(kept, nodes, jnp.inf)[order], levels[order], noise[order]

    steps, index = jnp.diff(levels), jnp.arange(size - 1)
    moves = (jnp.abs(steps) > 2 * (noise[1:] + noise[:-1]) + error) & (index < count - 1)
    before = jnp.append(-1, lax.cummax(jnp.where(moves, index, -1))[:-1])
    is_turn = moves & (before >= 0) & ((steps > 0) != (steps[before] > 0))
    places = jnp.stack([before, index, index + 1], axis=1)[jnp.nonzero(is_turn, size=size - 1)[0]]
    places = jnp.where((index < is_turn.sum())[:, None], places, count - 1)
    places = jnp.concatenate([jnp.zeros((1, 3), int), places])
    is_constant, clearest = ~moves.any(), jnp.where(nodes < jnp.inf, noise, jnp.inf).argmin()
    turn_levels = levels[jnp.where(is_constant, clearest, places[:, 1])]
    turns = nodes[places], turn_levels, is_turn.sum() + 2
    return LogOddsGrid(nodes, levels, noise, *turns, is_constant, failed)


def _refined(
    log_odds: LogOdds, peak: Peak, sign: Array, root: Bracket, task: Array, lattice: bool
) -> tuple[Peak, Bracket, Array]:
    """Close in on the `peak` of sign · log odds if `task` is 0, or on the `root` if it is 1.

    One loop does both, so that the log odds are compiled once. The last result says if it met NaN.
    """

    def is_open(state: tuple[Peak, Bracket, Array]) -> Array:
        peak, root, rounds = state
        is_wide = (task == 0) & peak.is_open(lattice) | (task == 1) & root.is_open(lattice)
        return is_wide & (rounds < _MOST_ROUNDS)

    def narrow(state: tuple[Peak, Bracket, Array]) -> tuple[Peak, Bracket, Array]:
        peak, root, rounds = state
        row = jnp.where(task == 0, peak.trials(), root.trials())
        row = jnp.round(row) if lattice else row
        values = log_odds(row)[0]
        rounds = jnp.where(jnp.isnan(values).any(), jnp.nan, rounds + 1)
        return peak.narrowed(row, sign * values), root.narrowed(row, values), rounds

    peak, root, rounds = lax.while_loop(is_open, narrow, (peak, root, jnp.zeros(())))
    return peak, root, jnp.isnan(rounds)


def cross(
    log_odds: LogOdds, found: LogOddsGrid, threshold: Array, lattice: bool
) -> tuple[LogOddsGrid, Crossings]:
    """The grid with its turning points refined, to reuse at another threshold, and the cuts."""
    size, threshold = len(found.nodes), lax.stop_gradient(threshold)

    # An even step refines the next turning point, and an odd one the crossing that precedes it.
    def work(
        step: Array, state: tuple[LogOddsGrid, Array, Array]
    ) -> tuple[LogOddsGrid, Array, Array]:
        found, edges, edge_levels = state
        j, is_turn = step // 2 + 1, step % 2 == 0
        (first, last), (at_first, at_last) = (
            lax.dynamic_slice_in_dim(x, j - 1, 2) for x in (found.turns[:, 1], found.turn_levels)
        )
        sign = jnp.where(at_last > at_first, 1.0, -1.0)
        peak = Peak(*found.turns[j], top=sign * at_last, floor=-jnp.inf)
        inside = jnp.where((found.nodes > first) & (found.nodes < last), found.nodes, jnp.nan)
        whole = Bracket(jnp.stack([first, last]), jnp.stack([at_first, at_last]), threshold)
        crosses = ~is_turn & ((at_first > threshold) != (at_last > threshold))
        task = jnp.where(is_turn, 0, 2 - crosses)
        peak, root, failed = _refined(
            log_odds, peak, sign, whole.narrowed(inside, found.levels), task, lattice
        )
        turn, row = jnp.where(is_turn, j, size), jnp.where(crosses, j, size)
        found = found._replace(
            turns=found.turns.at[turn].set(peak.best),
            turn_levels=found.turn_levels.at[turn].set(sign * peak.top),
            failed=found.failed | failed,
        )
        return found, edges.at[row].set(root.places), edge_levels.at[row].set(root.values)

    start = found, jnp.full((size, 2), jnp.inf), jnp.full((size, 2), jnp.nan)
    found, edges, edge_levels = lax.fori_loop(0, 2 * (found.turn_count - 1), work, start)
    places = jnp.append(edges, found.turns[:, 1])
    levels = jnp.append(edge_levels, found.turn_levels)
    lower = jnp.where(levels <= threshold, jnp.maximum(levels, -1e300), -jnp.inf).argmax()
    return found, Crossings(
        jnp.sort(edges[:, 1]),
        found.turn_levels[0] > threshold,
        places[lower],
        levels[lower],
        jnp.where(levels > threshold, levels, jnp.inf).min(),
    )
