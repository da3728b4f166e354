"""The search for a sample size, over a flat batch of designs, on the host or under tracing.

Sizes are read in windows. Where the power is well short of the target, their stride grows up to an
eighth of n. A window that may hold the target is read again, until the stride is 1.

Without a lookahead, a run of sizes that reach the power is followed in the same way, with closer
looks wherever it may break. It is settled once the floor under the saw's teeth reaches the power.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxpost.design._design import Design, OperatingCharacteristics
from jaxpost.engine import Array, gathered, namespace, with_trailing_axes

NONE = -1.0
DEFAULT_N_MAX = 10**8
_WINDOW = np.arange(16.0)
_MOST_WINDOWS = 1500
_TIE = 1e-11
_BEST_TO = 1e-4


class Goal(NamedTuple):
    power: Array
    lookahead: Array | None
    n_min: Array
    n_max: Array

    @property
    def bar(self) -> Array:
        """As a column, what a probability must reach, given that it may be on the power."""
        return self.power[:, None] * (1 - _TIE)

    @property
    def horizon(self) -> Array:
        """Where a run that never settles, as when all data are enough, is taken to be endless."""
        return 2 * namespace(self).maximum(self.n_max, DEFAULT_N_MAX)


class Progress(NamedTuple):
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
    def at(start: Array, without_data: Array = 0.0) -> "Progress":
        zero, none = 0 * start, 0 * start + NONE
        lowest = zero + without_data
        return Progress(start, zero + 1, zero, zero, none, none, none, none, lowest, zero)

    def is_open(self, goal: Goal) -> Array:
        in_range = self.start - self.run <= goal.n_max
        return (
            (self.n == NONE) & in_range & (self.best == self.best) & (self.windows < _MOST_WINDOWS)
        )


def _pick(values: Array, columns: Array) -> Array:
    return namespace(values, columns).take_along_axis(values, columns[:, None], axis=1)[:, 0]


def _noted(progress: Progress, goal: Goal, sizes: Array, chances: Array) -> Progress:
    """With the best probability brought up to date."""
    xp = namespace(progress, goal, chances)
    allowed = xp.where(
        (sizes >= goal.n_min[:, None]) & (sizes <= goal.n_max[:, None]), chances, NONE
    )
    top = allowed.max(axis=1)
    best_n = xp.where(top > progress.best, _pick(sizes, allowed.argmax(axis=1)), progress.best_n)
    # A failure counts wherever the search relies on it, and a large `max` may drop NaN.
    failed = (xp.isnan(chances) & (sizes >= goal.n_min[:, None])).any(axis=1)
    return progress._replace(
        best_n=best_n,
        best=xp.where(failed, np.nan, xp.maximum(progress.best, top)),
        lowest=xp.minimum(progress.lowest, chances.min(axis=1)),
    )


def _is_settled(
    progress: Progress, goal: Goal, sizes: Array, chances: Array, floors: Array
) -> Array:
    """Whether no tooth after each size can take the probability below the power.

    The floor must have risen to where it is. With a factor below 1 the probability starts at 1,
    and may have its dip still to come.
    """
    xp = namespace(progress, goal, chances)
    lowest = np.minimum.accumulate(chances, axis=1) if xp is np else lax.cummin(chances, axis=1)
    has_risen = floors > xp.minimum(lowest, progress.lowest[:, None]) * (1 + _TIE)
    return ((floors >= goal.bar) & has_risen) | (sizes >= goal.horizon[:, None])


def after_run(
    progress: Progress, goal: Goal, sizes: Array, chances: Array, floors: Array = None
) -> Progress:
    """Given the probabilities at consecutive sizes, and their floors, as (designs, sizes)."""
    xp, index = namespace(progress, goal, chances), np.arange(sizes.shape[1])
    reaches = (chances >= goal.bar) & (sizes >= goal.n_min[:, None])
    misses = xp.where(reaches, -1 - progress.run[:, None], index)
    runs = index - (
        np.maximum.accumulate(misses, axis=1) if xp is np else lax.cummax(misses, axis=1)
    )
    if goal.lookahead is None:
        is_done = reaches & _is_settled(progress, goal, sizes, chances, floors)
    else:
        is_done = runs > goal.lookahead[:, None]
    is_done &= sizes - runs < goal.n_max[:, None]
    done = is_done.any(axis=1)
    end = xp.where(done, is_done.argmax(axis=1), index[-1])
    first = (end + 1 - _pick(runs, end)).astype(int)
    reaches &= sizes <= goal.n_max[:, None]
    is_first = (progress.first_crossing == NONE) & reaches.any(axis=1)
    return _noted(progress, goal, sizes, chances)._replace(
        start=xp.maximum(sizes[:, -1] + 1, goal.n_min),
        run=runs[:, -1],
        at_run=xp.where(first < 0, progress.at_run, _pick(chances, xp.clip(first, 0, index[-1]))),
        n=xp.where(done, sizes[:, 0] + first, NONE),
        first_crossing=xp.where(
            is_first, _pick(sizes, reaches.argmax(axis=1)), progress.first_crossing
        ),
    )


def _ceilings(chances: Array, envelope: Array, cuts: Array) -> Array:
    """Between neighbouring sizes, about the most that the chances can be.

    The teeth of the saw stay below a smooth envelope. Within one tooth, where the cuts do not move,
    the chances are smooth themselves.
    """
    xp = namespace(chances)

    def between(curve: Array) -> Array:
        before, here, after = curve[:, :-2], curve[:, 1:-1], curve[:, 2:]
        peaks = xp.where((here >= before) & (here >= after), (2 * here - before - after) / 4, 0.0)
        curve = curve + xp.pad(peaks, ((0, 0), (1, 1)))
        return xp.maximum(curve[:, :-1], curve[:, 1:])

    is_one_tooth = (cuts[:, :-1] == cuts[:, 1:]).all(axis=-1)
    return xp.where(is_one_tooth, between(chances), between(envelope))


def _characteristics(
    design: Design, start: Array, stride: Array, last: Array
) -> tuple[Array, OperatingCharacteristics]:
    """A window of sizes. One that skips some stops at `last`."""
    xp = namespace(design, last, start)
    sizes = start[:, None] + stride[:, None] * _WINDOW
    sizes = xp.minimum(sizes, xp.where(stride > 1, last, np.inf)[:, None])
    return sizes, with_trailing_axes(design, 1).characteristics(sizes)


def _advance(progress: Progress, design: Design, goal: Goal) -> Progress:
    xp, stride, in_run = namespace(progress, design, goal), progress.stride, progress.run > 0
    last = xp.where(in_run, goal.horizon, goal.n_max + 1)
    sizes, found = _characteristics(design, progress.start, stride, last)
    chances = found.probability
    may_reach = _ceilings(chances, chances + found.fringe, found.cuts) >= goal.bar
    may_miss = -_ceilings(-chances, -found.floor, found.cuts) < goal.bar
    may_miss |= goal.lookahead is not None
    may_change = xp.where(in_run[:, None], may_miss, may_reach)
    is_near = may_change.any(axis=1)
    # The windows overlap, so that a peak at the end of one is inside the next.
    start = xp.where(is_near, _pick(sizes, may_change.argmax(axis=1)), sizes[:, -2])
    wider = xp.maximum(xp.minimum(4 * stride, start // 8), 1.0)
    strided = _noted(progress, goal, sizes, chances)._replace(
        start=start,
        stride=xp.where(is_near, xp.ceil(stride / _WINDOW[-1]), wider),
        run=in_run * (progress.run + start - progress.start),
        lowest=xp.minimum(progress.lowest, xp.where(sizes <= start[:, None], chances, 1).min(1)),
    )
    if goal.lookahead is None:
        is_settled = _is_settled(progress, goal, sizes, chances, found.floor)
        is_done = in_run & (is_settled[:, 1:] & (may_miss.cumsum(axis=1) == 0)).any(axis=1)
        strided = strided._replace(n=xp.where(is_done, progress.start - progress.run, NONE))
    each = after_run(progress, goal, sizes, chances, found.floor)
    is_close = xp.where(each.run > 0, may_miss[:, -1], may_reach[:, -1])
    each = each._replace(stride=xp.where(is_close, 1.0, wider))
    both = jax.tree.map(lambda x, y: xp.where(stride == 1, x, y), each, strided)
    return both._replace(windows=progress.windows + 1)


def _climb(progress: Progress, design: Design, goal: Goal) -> Progress:
    """Look more closely around the best size so far."""
    xp = namespace(progress, design, goal)
    stride = xp.ceil(progress.stride / 7)
    start = xp.maximum(progress.best_n - 7 * stride, goal.n_min)
    sizes, found = _characteristics(design, start, stride, goal.n_max + 1)
    noted = _noted(progress, goal, sizes, found.probability)
    return noted._replace(stride=xp.where(stride > 1, stride, 0.0))


def _repeat(
    step: Callable[[Progress, Design, Goal], Progress],
    is_open: Callable[[Progress], Array],
    progress: Progress,
    design: Design,
    goal: Goal,
) -> Progress:
    xp = namespace(progress, design, goal)
    if xp is np:
        progress = jax.tree.map(np.array, progress)
        while (chosen := np.flatnonzero(is_open(progress))).size:
            update(
                progress,
                chosen,
                step(some(progress, chosen), gathered(design, chosen), some(goal, chosen)),
            )
        return progress
    flat = gathered(design, np.arange(len(goal.power)))

    def body(old: Progress) -> Progress:
        return jax.tree.map(lambda x, y: xp.where(is_open(old), x, y), step(old, flat, goal), old)

    return lax.while_loop(lambda progress: is_open(progress).any(), body, progress)


def some(fields: Any, chosen: np.ndarray) -> Any:
    return jax.tree.map(lambda x: x[chosen], fields)


def update(progress: Progress, chosen: np.ndarray, new: Progress) -> None:
    for old, values in zip(progress, new, strict=True):
        old[chosen] = values


def search(progress: Progress, design: Design, goal: Goal, exact_to: int) -> Progress:
    """Go on to the end. Every size up to `exact_to` has been read already."""
    progress = _repeat(_advance, lambda progress: progress.is_open(goal), progress, design, goal)
    if not design.experiment.family.lattice:
        return _climbed(progress, design, goal)

    # The best size seen may be on the wrong tooth, so the range is searched for a higher one.
    def outdo(again: Progress, design: Design, goal: Goal) -> Progress:
        higher = goal._replace(power=again.best * (1 + _BEST_TO), lookahead=goal.n_max + np.inf)
        return _advance(again, design, higher)._replace(run=0 * again.run)

    xp, is_short = namespace(progress, design, goal), (progress.n == NONE) & (progress.best > 0)
    again = Progress.at(xp.maximum(goal.n_min, exact_to + 1.0))
    again = again._replace(best=progress.best, best_n=progress.best_n)
    again = _repeat(outdo, lambda again: is_short & again.is_open(goal), again, design, goal)
    return progress._replace(best=again.best, best_n=again.best_n)


def _climbed(progress: Progress, design: Design, goal: Goal) -> Progress:
    is_short = (progress.n == NONE) & (progress.best > 0)
    progress = progress._replace(stride=is_short * (progress.best_n // 8 + 1))
    return _repeat(_climb, lambda progress: progress.stride > 0, progress, design, goal)
