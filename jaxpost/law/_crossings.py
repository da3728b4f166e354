"""Where the level crosses a threshold.

The level is surveyed on a grid that holds every landmark of the priors. Its turns are refined, and
between two turns it is monotone, so it crosses at most once.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.families import AbstractFamily
from jaxpost.law._predictive import ANY_THETA, statistics_at

Level: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""Maps `ROW` values of u to the level and its rounding error."""

ROW = 16
_EVEN = np.linspace(0, 1, 17)
_OUTWARD = np.append(2.0 ** np.arange(-1, 9), 8.0 ** np.arange(3, 18))
_RUNGS, _MOST_RUNGS = 2.0 ** np.arange(-1, 24), 512  # In deviations.
_TO_EITHER_SIDE = np.append(np.arange(-7, 0), np.arange(9)) / np.append([8] * 7, [9] * 9)
_NEAR_THE_SECANT = np.outer([-1, 1], [3e-2, 1e-3, 1e-5, 1e-8, 1e-12]).ravel()
_MOST_ZOOMS = 40


class LogOddsGrid(NamedTuple):
    """The nodes are sorted, and padded with ∞. The level is monotone from each turn to the next."""

    nodes: Array
    levels: Array
    noise: Array
    turns: Array
    """Where the level may peak or dip, as (turns, 3): between the first and the last, and so far
    at the middle. The ends of the grid are turns too."""
    turn_levels: Array
    turn_count: Array
    is_constant: Array
    failed: Array


class Crossings(NamedTuple):
    """The level is above the threshold on every other stretch between cuts."""

    cuts: Array
    """Sorted and padded with ∞. Each is the first float, or integer, of a stretch."""
    starts_above: Array
    lower: Array
    """Of the u that are beside a cut or at a turn, the one not above that has the highest level."""
    lower_level: Array
    upper_level: Array
    """The lowest level of those that are above."""

    @property
    def rises(self) -> Array:
        """Whether the stretch that each cut begins is above."""
        return (jnp.arange(len(self.cuts)) % 2 == 1) == self.starts_above


def _ladders(means: Array, steps: Array) -> Array:
    """Nodes that widen from each sorted mean into the gaps beside it, padded with ∞."""
    gaps = jnp.nan_to_num(jnp.diff(means, prepend=-jnp.inf, append=jnp.inf), nan=jnp.inf)
    # The outermost means have the rest of the grid beyond them.
    gaps = jnp.where(gaps < 1e300, gaps, 0.0)
    offsets = _RUNGS[:, None, None] * steps
    fits = offsets < jnp.stack([gaps[:-1], gaps[1:]]) / 3
    nodes = (means + offsets * np.array([[-1], [1]])).ravel()
    (index,) = jnp.nonzero(fits.ravel(), size=_MOST_RUNGS, fill_value=len(nodes))
    return jnp.append(nodes, jnp.inf)[index]


def _grid(
    family: AbstractFamily, landmarks: Array, n: Array, may_ripple: bool
) -> tuple[Array, Array, Array]:
    """Sorted nodes, padded with ∞, and the range that the landmarks span."""
    low, high, middle, deviation = lax.stop_gradient(family.statistic(ANY_THETA, n))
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
            _ladders(ordered, ordered_steps) if may_ripple else jnp.zeros(0),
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
    family: AbstractFamily, level: Level, landmarks: Array, n: Array, error: float, may_ripple: bool
) -> LogOddsGrid:
    """`error` is that of the level beyond its rounding. Smaller wiggles are no turns.

    A level that `may_ripple` can turn twice at a landmark, too slightly for its neighbours to show.
    """
    nodes, least, most = _grid(family, landmarks, n, may_ripple)
    size, count = len(nodes), (nodes < jnp.inf).sum()

    def fill(i: Array, found: Array) -> Array:
        row = nodes[jnp.minimum(i * ROW + jnp.arange(ROW), count - 1)]
        return lax.dynamic_update_slice_in_dim(found, jnp.stack(level(row)), i * ROW, 1)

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


class _Zoom(NamedTuple):
    places: Array
    """The two ends, with the best point between them."""
    levels: Array
    rounds: Array


def _zoom(
    level: Level, start: _Zoom, is_turn: Array, sign: Array, threshold: Array, lattice: bool
) -> _Zoom:
    """Close in on the top of sign · level, or on where the level passes the threshold."""

    def is_open(zoom: _Zoom) -> Array:
        (low, _, high), heights = zoom.places, sign * zoom.levels
        finest = 1.0 + is_turn if lattice else 2 * EPSILON * jnp.maximum(abs(low), abs(high))
        is_flat = ~(heights[1] - heights[::2].min() > 4 * EPSILON * jnp.abs(heights[1]))
        return (high - low > finest) & ~(is_turn & is_flat) & (zoom.rounds < _MOST_ZOOMS)

    def narrow(zoom: _Zoom) -> _Zoom:
        (low, best, high), (at_low, _, at_high) = zoom.places, zoom.levels
        around = best + _TO_EITHER_SIDE * jnp.where(_TO_EITHER_SIDE < 0, best - low, high - best)
        secant = jnp.nan_to_num((threshold - at_low) / (at_high - at_low), nan=0.5)
        shares = jnp.sort(
            jnp.append(jnp.clip(secant + _NEAR_THE_SECANT, 0, 1), np.arange(1, 7) / 7)
        )
        row = jnp.where(is_turn, around, jnp.clip(low + (high - low) * shares, low, high))
        row = jnp.round(row) if lattice else row
        places, levels = jnp.hstack([low, row, high]), jnp.hstack([at_low, level(row)[0], at_high])

        top = places[
            jnp.nanargmax(
                jnp.where(places == best, jnp.nextafter(sign * levels, jnp.inf), sign * levels)
            )
        ]
        passed = ((levels > threshold) == (at_high > threshold)) & (places > low)
        middle = jnp.where(is_turn, top, places[jnp.argmax(passed)])
        left = jnp.maximum((places < middle).sum() - 1, 0)
        right = jnp.minimum((places <= middle).sum(), ROW + 1)
        here = jnp.argmax(places == middle)
        chosen = jnp.stack([left, here, jnp.where(is_turn, right, here)])
        spoilt = jnp.where(jnp.isnan(levels).any(), jnp.nan, 0.0)
        return _Zoom(places[chosen] + spoilt, levels[chosen], zoom.rounds + 1)

    return lax.while_loop(is_open, narrow, start)


def cross(
    level: Level, found: LogOddsGrid, threshold: Array, lattice: bool
) -> tuple[LogOddsGrid, Crossings]:
    """The survey with its turns refined, which another threshold can reuse, and the crossings."""
    size, threshold = len(found.nodes), lax.stop_gradient(threshold)

    # Turns and crossings take turns in one loop, so that the level is compiled once.
    def work(
        task: Array, state: tuple[LogOddsGrid, Array, Array]
    ) -> tuple[LogOddsGrid, Array, Array]:
        found, edges, edge_levels = state
        j, is_turn = task // 2 + 1, task % 2 == 0
        (first, last), (at_first, at_last) = (
            lax.dynamic_slice_in_dim(x, j - 1, 2) for x in (found.turns[:, 1], found.turn_levels)
        )
        sign = jnp.where(at_last > at_first, 1.0, -1.0)
        turn = _Zoom(found.turns[j], jnp.stack([-sign * jnp.inf, at_last, -sign * jnp.inf]), 0)

        inside = (found.nodes > first) & (found.nodes < last)
        places = jnp.hstack([first, jnp.where(inside, found.nodes, jnp.nan), last])
        levels = jnp.hstack([at_first, found.levels, at_last])
        passed = ((levels > threshold) == (at_last > threshold)) & (places > first)
        right = jnp.argmax(passed)
        left = jnp.nanargmax(jnp.where(places < places[right], places, jnp.nan))
        ends = jnp.stack([left, right, right])
        crosses = (at_first > threshold) != (at_last > threshold)
        root = _Zoom(places[ends], levels[ends], jnp.where(crosses, 0, _MOST_ZOOMS))

        start = jax.tree.map(lambda x, y: jnp.where(is_turn, x, y), turn, root)
        end = _zoom(level, start, is_turn, sign, threshold, lattice)
        refined = jnp.where(is_turn, end.places[1], found.turns[j])
        found = found._replace(
            turns=found.turns.at[j].set(refined),
            turn_levels=found.turn_levels.at[j].set(jnp.where(is_turn, end.levels[1], at_last)),
            failed=found.failed | ((is_turn | crosses) & jnp.isnan(end.places[1])),
        )
        row = jnp.where(crosses & ~is_turn, j, size)
        return found, edges.at[row].set(end.places[:2]), edge_levels.at[row].set(end.levels[:2])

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
