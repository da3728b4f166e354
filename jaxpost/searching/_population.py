"""Rounds of ascents, each started from random points and from mutations of the leaders."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxpost.engine import Array, compiled, enlarged, write_blocks
from jaxpost.expectation import SHORT_N, Problem, log_psi, modes
from jaxpost.searching._ascent import Ascent, ascend
from jaxpost.searching._objectives import MODES, Objective
from jaxpost.searching._space import SearchSpace

_LEADERS = 64
_FINALISTS = 64
_BASIN = 0.15
_RANDOM_ROUNDS = 2
_RANDOM_SHARE = 0.25
_RUNNERS_UP = 4
_STRIDES, _SOFTNESSES = (0.2, 2.7), (0.2, 0.8)
_SCREENING = 16
_GROUP = 128


class Effort(NamedTuple):
    """The default work: each round is some tiles of some restarts."""

    rounds: int
    tiles: int
    restarts: int

    @staticmethod
    def of(ascent: Ascent) -> "Effort":
        """Less where a gradient costs more, so that each takes about a minute or less."""
        rounds, tiles, restarts = {
            "short Bernoulli": (60, 4, 32),
            "ratio recurrence": (max(6000 // max(ascent.length, 150), 3), 2, 16),
            "adaptive sum": (max(1200 // max(ascent.length, 40), 3), 2, 4),
        }[ascent.method]
        # A CPU's cores share the tiles. An accelerator takes one tile, 64 times as large.
        size = min(enlarged(restarts), enlarged(4 * restarts, pieces=16))
        return Effort(rounds, max(tiles * restarts // size, 1), size)


class Standings(NamedTuple):
    """The best true score so far, and the latest points that have it."""

    score: float
    finalists: np.ndarray


@compiled
def _judge(curves: Array, *, objective: Objective, by_merit: bool) -> Array:
    return jax.vmap(objective.merit if by_merit else objective.value)(curves)


def _judged(problems: Problem, objective: Objective, n_max: int, by_merit: bool) -> np.ndarray:
    curves = np.asarray(log_psi(*problems.arguments, range(n_max + 1)))
    # Whole groups of one size compile once.
    groups = np.resize(curves, (-(-len(curves) // _GROUP), _GROUP, n_max + 1))
    judged = [_judge(group, objective=objective, by_merit=by_merit) for group in groups]
    scores = np.concatenate(judged)[: len(curves)]
    # An objective that takes a maximum may drop a NaN, so the curves are looked at too.
    return np.where(np.isnan(scores) | np.isnan(curves).any(axis=-1), -np.inf, scores)


def true_scores(problems: Problem, objective: Objective, n_max: int) -> np.ndarray:
    """By the library's full evaluator, over every n."""
    if objective is MODES:
        return np.asarray(modes(*problems.arguments, n_max).count, float)
    return _judged(problems, objective, n_max, by_merit=False)


def _screened(ascent: Ascent, rng: np.random.Generator, count: int) -> np.ndarray:
    """The best of many more random points."""
    space, points = ascent.space, ascent.space.sample(rng, _SCREENING * count)
    problems = space.problem(space.values(points))
    merits = _judged(problems, ascent.objective, ascent.length - 1, by_merit=True)
    return points[np.argsort(-merits, kind="stable")[:count]]


def _best_of_basins(landmarks: np.ndarray, merits: np.ndarray) -> np.ndarray:
    kept, remaining = [], np.argsort(-merits, kind="stable")
    while len(remaining) and len(kept) < _LEADERS:
        kept.append(remaining[0])
        remaining = remaining[abs(landmarks[remaining] - landmarks[kept[-1]]).max(axis=1) > _BASIN]
    return np.array(kept)


def _horizon(space: SearchSpace, leaders: np.ndarray, n_max: int) -> int:
    """The last n worth optimising over: somewhat past the last mode of the best points."""
    best = space.problem(space.values(leaders[:8]))
    is_mode = np.asarray(modes(*best.arguments, n_max).is_maximum)
    final = np.flatnonzero(is_mode.any(axis=0))
    return min(int(1.25 * final[-1]) + 16, n_max) if is_mode.sum(axis=1).max() > 3 else n_max


def _starts(
    ascent: Ascent, rng: np.random.Generator, leaders: np.ndarray, count: int
) -> np.ndarray:
    fresh = _screened(ascent, rng, int(_RANDOM_SHARE * count) if len(leaders) else count)
    ranks = (len(leaders) * rng.random(count - len(fresh)) ** 2).astype(int)
    return np.vstack([fresh, ascent.space.mutate(rng, leaders[ranks])])


def evolve(
    ascent: Ascent,
    effort: Effort,
    rng: np.random.Generator,
    seeds: np.ndarray | None,
    should_stop: Callable[[], bool],
) -> Iterator[Standings]:
    """The standings after each round, without end. `seeds` are the first round's starts."""
    space, objective, n_max = ascent.space, ascent.objective, ascent.length - 1
    leaders, merits = space.sample(rng, 0), np.zeros(0)
    standings = Standings(-np.inf, leaders)
    # Modes come early, so their ascent looks no further than it needs to.
    horizon = min(n_max, SHORT_N) if objective is MODES else n_max
    for index in itertools.count():
        fitted = ascent._replace(length=SHORT_N + 1) if horizon <= SHORT_N < n_max else ascent
        parents = leaders if index >= _RANDOM_ROUNDS or seeds is not None else leaders[:0]
        if index == 0 and seeds is not None:
            points = seeds
        else:
            points = _starts(fitted, rng, parents, effort.tiles * effort.restarts)
        found, found_merits = _ascend_tiles(fitted, effort, rng, points, horizon, should_stop)

        pool, merits = np.vstack([leaders, found]), np.append(merits, found_merits)
        kept = _best_of_basins(space.landmarks(pool), merits)
        # The round's best are scored even if they lead no basin, since they may be easier to prove.
        runners_up = len(leaders) + np.argsort(-found_merits, kind="stable")[:_RUNNERS_UP]
        entrants = pool[np.union1d(kept[kept >= len(leaders)], runners_up)]
        leaders, merits = pool[kept], merits[kept]
        scores = true_scores(space.problem(space.values(entrants)), objective, n_max)
        standings = _updated(standings, entrants, scores)
        if objective is MODES:
            horizon = _horizon(space, leaders, n_max)
        yield standings


def _updated(standings: Standings, entrants: np.ndarray, scores: np.ndarray) -> Standings:
    score = max(standings.score, scores.max())
    older = standings.finalists if score == standings.score else entrants[:0]
    return Standings(score, np.vstack([older, entrants[scores == score]])[-_FINALISTS:])


def _ascend_tiles(
    ascent: Ascent,
    effort: Effort,
    rng: np.random.Generator,
    points: np.ndarray,
    horizon: int,
    should_stop: Callable[[], bool],
) -> tuple[np.ndarray, np.ndarray]:
    # No one stride or softness suits every basin, so each restart draws its own.
    strides, softnesses = (
        low * (high / low) ** rng.random(len(points)) for low, high in (_STRIDES, _SOFTNESSES)
    )

    def tile(i: int, _: object) -> tuple[slice, tuple[Array, Array]]:
        rows = slice(i * effort.restarts, (i + 1) * effort.restarts)
        return rows, ascend(
            ascent, points[rows], strides[rows], softnesses[rows], horizon, should_stop
        )

    return write_blocks(tile, effort.tiles, (np.empty_like(points), np.empty(len(points))))
