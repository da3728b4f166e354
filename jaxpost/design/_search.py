"""The search for a sample size, as one job over a batch of designs.

While the table of marginals serves a design, every size is read. After that, sizes are read in
windows. Where the power is well short of the target, their stride grows up to an eighth of n. A
window that may hold the target is read again, until the stride is 1.

A *run* is a stretch of consecutive sizes that all reach the power. Without a lookahead it is
followed in the same way, with closer looks wherever it may break. It is settled once the lower
envelope of the saw-tooth reaches the power.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpost.design import _from_table
from jaxpost.design._design import VALUES, OperatingCharacteristics, by_crossings, by_enumeration
from jaxpost.engine import (
    Array,
    Batch,
    Derivative,
    cascade,
    cumulative_max,
    empty,
    enlarged,
    namespace,
    repeat,
    write_rows,
)
from jaxpost.law._methods import choose_methods

NONE = -1.0
DEFAULT_N_MAX = 10**8
_WINDOW = np.arange(16.0)  # With a stride of n/8, a window reaches almost three times as far as n.
_MOST_WINDOWS = 1500  # About 20 reach the default n_max, so this only ends a search that creeps.
_FIRST_SIZES = 127  # Read at once from the table. They need only its narrowest programs.
_DESIGNS_AT_ONCE = 256  # Their windows fill about a hundred calls of a method.
_BEST_TO = 1e-4  # The relative accuracy of the highest power, where the target is out of reach.


class Goal(NamedTuple):
    """What is asked of each design in a flat batch."""

    power: Array
    """Lowered by the accuracy of a probability, so that one which ties with it reaches it."""
    lookahead: Array | None
    n_min: Array
    n_max: Array

    @property
    def horizon(self) -> Array:
        """Where a run that never settles, as when all data are enough, is taken to be endless."""
        return 2 * namespace(self).maximum(self.n_max, DEFAULT_N_MAX)


class Progress(NamedTuple):
    """How far the search has come for each design in a flat batch."""

    start: Array
    """Every earlier size is dealt with."""
    stride: Array
    run: Array
    """How many sizes just before `start` reach the power."""
    at_run: Array
    """The probability at the first of those."""
    n: Array
    first_crossing: Array
    best_n: Array
    best: Array
    """The highest probability seen, or NaN after a failure."""
    lowest: Array
    """The lowest probability seen."""
    windows: Array

    @staticmethod
    def at(start: Array, best: Array, best_n: Array = NONE, lowest: Array = 0.0) -> "Progress":
        fields = start, 1.0, 0.0, 0.0, NONE, NONE, best_n, best, lowest, 0.0
        return Progress(*(namespace(start).zeros_like(start) + x for x in fields))

    def is_open(self, goal: Goal) -> Array:
        in_range = self.start - self.run <= goal.n_max
        return (
            (self.n == NONE) & in_range & (self.best == self.best) & (self.windows < _MOST_WINDOWS)
        )


def _some(fields: Any, rows: Array) -> Any:
    return jax.tree.map(lambda x: x[rows], fields)


def _pick(values: Array, columns: Array) -> Array:
    return namespace(values, columns).take_along_axis(values, columns[:, None], axis=1)[:, 0]


def _with_best(progress: Progress, goal: Goal, sizes: Array, chances: Array) -> Progress:
    """With the highest and the lowest probability brought up to date."""
    xp = namespace(progress, goal, chances)
    allowed = xp.where(
        (sizes >= goal.n_min[:, None]) & (sizes <= goal.n_max[:, None]), chances, NONE
    )
    top = allowed.max(axis=1)
    best_n = xp.where(top > progress.best, _pick(sizes, allowed.argmax(axis=1)), progress.best_n)
    # A failure counts wherever the search relies on it, and XLA's `max` may drop NaN.
    failed = (xp.isnan(chances) & (sizes >= goal.n_min[:, None])).any(axis=1)
    return progress._replace(
        best_n=best_n,
        best=xp.where(failed, np.nan, xp.maximum(progress.best, top)),
        lowest=xp.minimum(progress.lowest, chances.min(axis=1)),
    )


def _is_settled(
    progress: Progress, goal: Goal, sizes: Array, chances: Array, lower: Array
) -> Array:
    """Whether no tooth after each size can take the probability below the power.

    The `lower` envelope must have risen, by more than rounding, to where it is. With a factor below
    1 the probability starts at 1, and may have its dip still to come.
    """
    lowest = -cumulative_max(-chances, axis=1)
    has_risen = lower > namespace(lowest).minimum(lowest, progress.lowest[:, None]) * (1 + 1e-11)
    return ((lower >= goal.power[:, None]) & has_risen) | (sizes >= goal.horizon[:, None])


def _after_each_size(
    progress: Progress, goal: Goal, sizes: Array, chances: Array, lower: Array = None
) -> Progress:
    """Given (designs, sizes) probabilities at consecutive sizes, padded with copies of the last."""
    xp, index = namespace(progress, goal, chances), np.arange(sizes.shape[1])
    last = xp.minimum(sizes[:, -1] - sizes[:, 0], index[-1]).astype(int)
    reaches = (chances >= goal.power[:, None]) & (sizes >= goal.n_min[:, None])
    reaches &= index <= last[:, None]
    runs = index - cumulative_max(xp.where(reaches, -1 - progress.run[:, None], index), axis=1)
    if goal.lookahead is None:
        is_done = reaches & _is_settled(progress, goal, sizes, chances, lower)
    else:
        is_done = runs > goal.lookahead[:, None]
    is_done &= sizes - runs < goal.n_max[:, None]
    done = is_done.any(axis=1)
    end = xp.where(done, is_done.argmax(axis=1), last)
    first = (end + 1 - _pick(runs, end)).astype(int)
    reaches &= sizes <= goal.n_max[:, None]
    is_first = (progress.first_crossing == NONE) & reaches.any(axis=1)
    return _with_best(progress, goal, sizes, chances)._replace(
        start=xp.maximum(sizes[:, -1] + 1, goal.n_min),
        run=_pick(runs, last),
        at_run=xp.where(first < 0, progress.at_run, _pick(chances, xp.clip(first, 0, last))),
        n=xp.where(done, sizes[:, 0] + first, NONE),
        first_crossing=xp.where(
            is_first, _pick(sizes, reaches.argmax(axis=1)), progress.first_crossing
        ),
    )


def _read_table(progress: Progress, designs: Batch, goal: Goal) -> Progress:
    """Read every size, in ranges that double, so that a small answer is a quick one.

    A design that the table declines stays where it is, and the windows take it from there.
    """
    xp, trials = namespace(designs), _from_table.trials_per_observation(designs)
    last, has_envelope = (_from_table.WIDEST - 1) // trials, goal.lookahead is None
    # Past n_max, only the runs that began before it are followed.
    pause = xp.where(
        progress.is_open(goal), goal.n_max + (0 if has_envelope else goal.lookahead), 0
    )

    def is_due(low: Array, high: Array, progress: Progress) -> Array:
        return progress.is_open(goal) & (progress.start >= low) & (progress.start <= high)

    def read_range(state: tuple[Array, Progress]) -> tuple[Array, Progress]:
        low, progress = state
        high = xp.minimum(xp.maximum(2 * low - 1, _FIRST_SIZES), last)
        high = xp.where(low <= pause.max(), xp.minimum(high, pause.max()), high)
        sizes = xp.minimum(low + np.arange(_from_table.width_above(designs, high - low)), high)
        needed = is_due(low, high, progress)

        def update(indices: Array, curves: Array, progress: Progress) -> Progress:
            def served(rows: Array, part: Progress) -> Progress:
                each = xp.broadcast_to(sizes, (len(rows), len(sizes)))
                aim = _some(goal, indices[rows])
                return _after_each_size(_some(part, rows), aim, each, *curves[:, rows])

            is_served = needed[indices] & ~xp.isnan(curves[0]).any(axis=1)
            return write_rows(served, is_served, len(indices), _some(progress, indices))

        reading = designs, needed, sizes * trials, update, progress, has_envelope
        return high + 1, _from_table.update_by_tiles(*reading)

    return repeat(lambda x: is_due(x[0], last, x[1]).any(), read_range, (1.0, progress))[1]


def _ceilings(chances: Array, envelope: Array, cuts: Array) -> Array:
    """Between neighbouring sizes of a window, about the most that the chances can be.

    The teeth of the saw stay below a smooth envelope. Within one tooth, where the cuts do not move,
    the chances are smooth themselves.
    """
    xp = namespace(chances)

    def between(curve: Array) -> Array:
        # A peak between nodes is allowed twice what a parabola through three of them could add.
        before, here, after = curve[:, :-2], curve[:, 1:-1], curve[:, 2:]
        peaks = xp.where((here >= before) & (here >= after), (2 * here - before - after) / 4, 0.0)
        curve = curve + xp.pad(peaks, ((0, 0), (1, 1)))
        return xp.maximum(curve[:, :-1], curve[:, 1:])

    is_one_tooth = (cuts[:, :-1] == cuts[:, 1:]).all(axis=-1)
    return xp.where(is_one_tooth, between(chances), between(envelope))


def _read_window(
    designs: Batch, start: Array, stride: Array, last: Array
) -> tuple[Array, OperatingCharacteristics]:
    """Its sizes, and what the designs give there. A window that skips sizes stops at `last`."""
    xp = namespace(designs, start)
    sizes = start[:, None] + stride[:, None] * _WINDOW
    sizes = xp.minimum(sizes, xp.where(stride > 1, last, np.inf)[:, None])
    designs = designs.replace(n=sizes)
    methods = choose_methods(designs, Derivative(), by_crossings, by_enumeration)
    values = cascade(methods, designs, empty(xp, (*sizes.shape, VALUES)))
    return sizes, OperatingCharacteristics.of(values)


def _advance(progress: Progress, designs: Batch, goal: Goal) -> Progress:
    """Read one window. Its stride narrows where a run may begin or break, and otherwise widens."""
    xp, stride, in_run = namespace(progress, goal), progress.stride, progress.run > 0
    last = xp.where(in_run, goal.horizon, goal.n_max + 1)
    sizes, found = _read_window(designs, progress.start, stride, last)
    chances, lower = found.probability, found.lower_envelope
    may_reach = _ceilings(chances, found.upper_envelope, found.cuts) >= goal.power[:, None]
    may_miss = -_ceilings(-chances, -lower, found.cuts) < goal.power[:, None]
    may_miss |= goal.lookahead is not None
    may_change = xp.where(in_run[:, None], may_miss, may_reach)
    is_near = may_change.any(axis=1)
    # The windows overlap, so that a peak at the end of one is inside the next.
    start = xp.where(is_near, _pick(sizes, may_change.argmax(axis=1)), sizes[:, -2])
    wider = xp.maximum(xp.minimum(4 * stride, start // 8), 1.0)
    strided = _with_best(progress, goal, sizes, chances)._replace(
        start=start,
        stride=xp.where(is_near, xp.ceil(stride / _WINDOW[-1]), wider),
        run=in_run * (progress.run + start - progress.start),
        lowest=xp.minimum(progress.lowest, xp.where(sizes <= start[:, None], chances, 1).min(1)),
    )
    if goal.lookahead is None:
        is_settled = _is_settled(progress, goal, sizes, chances, lower)
        is_done = in_run & (is_settled[:, 1:] & (may_miss.cumsum(axis=1) == 0)).any(axis=1)
        strided = strided._replace(n=xp.where(is_done, progress.start - progress.run, NONE))
    each = _after_each_size(progress, goal, sizes, chances, lower)
    is_close = xp.where(each.run > 0, may_miss[:, -1], may_reach[:, -1])
    each = each._replace(stride=xp.where(is_close, 1.0, wider))
    both = jax.tree.map(lambda x, y: xp.where(stride == 1, x, y), each, strided)
    return both._replace(windows=progress.windows + 1)


def _outdo(progress: Progress, designs: Batch, goal: Goal) -> Progress:
    """Read one window, in search of any size whose power is above the best so far."""
    higher = goal._replace(power=progress.best * (1 + _BEST_TO), lookahead=goal.n_max + np.inf)
    return _advance(progress, designs, higher)._replace(run=0 * progress.run)


def _climb(progress: Progress, designs: Batch, goal: Goal) -> Progress:
    """Read a window around the best size so far, which spans one last stride on each side."""
    xp, half = namespace(progress, goal), len(_WINDOW) // 2 - 1
    stride = xp.ceil(progress.stride / half)
    start = xp.maximum(progress.best_n - half * stride, goal.n_min)
    sizes, found = _read_window(designs, start, stride, goal.n_max + 1)
    progress = _with_best(progress, goal, sizes, found.probability)
    return progress._replace(stride=xp.where(stride > 1, stride, 0.0))


def search(designs: Batch, goal: Goal, progress: Progress) -> Progress:
    """Go on to the end, inside a job. It may write into the arrays of `progress`."""
    xp, size = namespace(designs), enlarged(_DESIGNS_AT_ONCE, designs.size / _DESIGNS_AT_ONCE)

    def finished(step: Callable[..., Progress], is_open: Callable, progress: Progress) -> Progress:
        def some_designs(rows: Array, progress: Progress) -> Progress:
            # A compiled loop pads its rows with copies of the last, which need no work.
            part = designs.take(rows).replace(wanted=(xp.diff(rows, prepend=-1) > 0)[:, None])
            return step(_some(progress, rows), part, _some(goal, rows))

        def one_round(progress: Progress) -> Progress:
            return write_rows(some_designs, is_open(progress), size, progress)

        return repeat(lambda progress: is_open(progress).any(), one_round, progress)

    if _from_table.suits(designs):
        progress = _read_table(progress, designs, goal)
    unread = progress.start + 0
    progress = finished(_advance, lambda progress: progress.is_open(goal), progress)

    # Where the power is out of reach, what remains is to find the most that can be reached.
    is_short = (progress.n == NONE) & (progress.best > 0)
    if not designs.problem.experiment.family.lattice:
        progress = progress._replace(stride=is_short * (progress.best_n // 8 + 1))
        return finished(_climb, lambda progress: progress.stride > 0, progress)
    # The best size seen may be on the wrong tooth, so the whole range is searched again.
    again = Progress.at(unread, progress.best, progress.best_n)
    again = finished(_outdo, lambda again: is_short & again.is_open(goal), again)
    return progress._replace(best=again.best, best_n=again.best_n)
