"""The search for a sample size, over a flat batch of designs, on the host or under tracing.

Sizes are read in windows. Where the power is well short of the target, their stride grows up to an
eighth of n. A window that may hold the target is read again, until the stride is 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jaxpost._arrays import Array, namespace
from jaxpost._leaves import gathered, with_trailing_axes
from jaxpost.law._design import Design, Outlook

NONE = -1.0
_WINDOW = np.arange(16.0)
_MOST_WINDOWS = 1500
_TIE = 1e-11
_BEST_TO = 1e-4


class Goal(NamedTuple):
    power: Array
    lookahead: Array
    n_min: Array
    n_max: Array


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
    windows: Array

    @staticmethod
    def at(start: Array) -> "Progress":
        zero, none = 0 * start, 0 * start + NONE
        return Progress(start, zero + 1, zero, zero, none, none, none, none, zero)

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
    return progress._replace(best_n=best_n, best=xp.maximum(progress.best, top))


def after_run(progress: Progress, goal: Goal, sizes: Array, chances: Array) -> Progress:
    """Given the probabilities at consecutive sizes, as (designs, sizes)."""
    xp, index = namespace(progress, goal, chances), np.arange(sizes.shape[1])
    reaches = (chances >= goal.power[:, None] * (1 - _TIE)) & (sizes >= goal.n_min[:, None])
    misses = xp.where(reaches, -1 - progress.run[:, None], index)
    runs = index - (
        np.maximum.accumulate(misses, axis=1) if xp is np else lax.cummax(misses, axis=1)
    )
    is_done = (runs > goal.lookahead[:, None]) & (sizes - runs < goal.n_max[:, None])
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


def _ceilings(found: Outlook) -> Array:
    """Between neighbouring sizes, about the most that the probability can be.

    The teeth of the saw stay below the smooth curve that adds the fringe. Within one tooth, where
    the cuts do not move, the probability is smooth itself.
    """
    xp, chances = namespace(found), found.probability

    def between(curve: Array) -> Array:
        before, here, after = curve[:, :-2], curve[:, 1:-1], curve[:, 2:]
        peaks = xp.where((here >= before) & (here >= after), (2 * here - before - after) / 4, 0.0)
        curve = curve + xp.pad(peaks, ((0, 0), (1, 1)))
        return xp.maximum(curve[:, :-1], curve[:, 1:])

    is_one_tooth = (found.cuts[:, :-1] == found.cuts[:, 1:]).all(axis=-1)
    return xp.where(is_one_tooth, between(chances), between(chances + found.fringe))


def _outlook(design: Design, goal: Goal, start: Array, stride: Array) -> tuple[Array, Outlook]:
    xp = namespace(design, goal, start)
    sizes = start[:, None] + stride[:, None] * _WINDOW
    reach = xp.where(stride > 1, goal.n_max + 1, np.inf)
    sizes = xp.minimum(sizes, reach[:, None])
    return sizes, with_trailing_axes(design, 1).outlook(sizes)


def _advance(progress: Progress, design: Design, goal: Goal) -> Progress:
    xp, stride = namespace(progress, design, goal), progress.stride
    sizes, found = _outlook(design, goal, progress.start, stride)
    may_reach = _ceilings(found) >= goal.power[:, None] * (1 - _TIE)
    is_near = may_reach.any(axis=1)
    # The windows overlap, so that a peak at the end of one is inside the next.
    start = xp.where(is_near, _pick(sizes, may_reach.argmax(axis=1)), sizes[:, -2])
    wider = xp.maximum(xp.minimum(4 * stride, start // 8), 1.0)
    strided = _noted(progress, goal, sizes, found.probability)._replace(
        start=start, stride=xp.where(is_near, xp.ceil(stride / _WINDOW[-1]), wider)
    )
    each = after_run(progress, goal, sizes, found.probability)
    each = each._replace(stride=xp.where(may_reach[:, -1], 1.0, wider))
    both = jax.tree.map(lambda x, y: xp.where(stride == 1, x, y), each, strided)
    return both._replace(windows=progress.windows + 1)


def _climb(progress: Progress, design: Design, goal: Goal) -> Progress:
    """Look more closely around the best size so far."""
    xp = namespace(progress, design, goal)
    stride = xp.ceil(progress.stride / 7)
    start = xp.maximum(progress.best_n - 7 * stride, goal.n_min)
    sizes, found = _outlook(design, goal, start, stride)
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
        higher = goal._replace(power=again.best * (1 + _BEST_TO), lookahead=goal.lookahead + np.inf)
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
