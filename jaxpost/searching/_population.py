"""Rounds of ascents, each started from random points and from mutations of the elite."""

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

# The results of scripts/benchmark_search.py depend on these, so run it after changing one.
_ELITE = 64  # The best points that are kept to breed from, one for each basin.
_CANDIDATES = 64  # The points with the best score that are kept, since some prove more easily.
_BASIN = 0.15  # Points whose logits all lie this close count as one local optimum.
_RANDOM_ROUNDS = 2  # These come first and start only from random points, to fill the elite.
_RANDOM_SHARE = 0.25  # Of the later starts, so that new basins are still found.
_RUNNERS_UP = 4  # A round's best points are scored even if their basins hold better ones.
_STEP_SIZES, _SOFTNESSES = (0.2, 2.7), (0.2, 0.8)  # Each restart draws from these ranges.
_SCREENING = 16  # Random points for each start. Scoring one costs far less than an ascent.
_GROUP = 128  # Curves are scored so many at a time, so that one shape compiles.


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


class BestSoFar(NamedTuple):
    """The best true score so far, and the latest points that have it."""

    score: float
    candidates: np.ndarray


@compiled
def _scores_of_group(curves: Array, *, objective: Objective, by_merit: bool) -> Array:
    return jax.vmap(objective.merit if by_merit else objective.value)(curves)


def _scores(problems: Problem, objective: Objective, n_max: int, by_merit: bool) -> np.ndarray:
    curves = np.asarray(log_psi(*problems.arguments, range(n_max + 1)))
    # Whole groups of one size compile once.
    groups = np.resize(curves, (-(-len(curves) // _GROUP), _GROUP, n_max + 1))
    judged = [_scores_of_group(group, objective=objective, by_merit=by_merit) for group in groups]
    scores = np.concatenate(judged)[: len(curves)]
    # An objective that takes a maximum may drop a NaN, so the curves are looked at too.
    return np.where(np.isnan(scores) | np.isnan(curves).any(axis=-1), -np.inf, scores)


def true_scores(problems: Problem, objective: Objective, n_max: int) -> np.ndarray:
    """By the library's full evaluator, over every n."""
    if objective is MODES:
        return np.asarray(modes(*problems.arguments, n_max).count, float)
    return _scores(problems, objective, n_max, by_merit=False)


def _screened(ascent: Ascent, rng: np.random.Generator, count: int) -> np.ndarray:
    """The best of many more random points."""
    space, points = ascent.space, ascent.space.sample(rng, _SCREENING * count)
    problems = space.problem(space.values(points))
    merits = _scores(problems, ascent.objective, ascent.length - 1, by_merit=True)
    return points[np.argsort(-merits, kind="stable")[:count]]


def _best_of_basins(signatures: np.ndarray, merits: np.ndarray) -> np.ndarray:
    kept, remaining = [], np.argsort(-merits, kind="stable")
    while len(remaining) and len(kept) < _ELITE:
        kept.append(remaining[0])
        remaining = remaining[
            abs(signatures[remaining] - signatures[kept[-1]]).max(axis=1) > _BASIN
        ]
    return np.array(kept)


def _last_useful_n(space: SearchSpace, elite: np.ndarray, n_max: int) -> int:
    """The last n worth optimising over: somewhat past the last mode of the best points."""
    best = space.problem(space.values(elite[:8]))
    is_mode = np.asarray(modes(*best.arguments, n_max).is_maximum)
    final = np.flatnonzero(is_mode.any(axis=0))
    return min(int(1.25 * final[-1]) + 16, n_max) if is_mode.sum(axis=1).max() > 3 else n_max


def _starts(ascent: Ascent, rng: np.random.Generator, elite: np.ndarray, count: int) -> np.ndarray:
    fresh = _screened(ascent, rng, int(_RANDOM_SHARE * count) if len(elite) else count)
    ranks = (len(elite) * rng.random(count - len(fresh)) ** 2).astype(int)
    return np.vstack([fresh, ascent.space.mutate(rng, elite[ranks])])


def evolve(
    ascent: Ascent,
    effort: Effort,
    rng: np.random.Generator,
    seeds: np.ndarray | None,
    should_stop: Callable[[], bool],
) -> Iterator[BestSoFar]:
    """The best so far after each round, without end. `seeds` are the first round's starts."""
    space, objective, n_max = ascent.space, ascent.objective, ascent.length - 1
    elite, merits = space.sample(rng, 0), np.zeros(0)
    so_far = BestSoFar(-np.inf, elite)
    # Modes come early, so their ascent looks no further than it needs to.
    last_n = min(n_max, SHORT_N) if objective is MODES else n_max
    for index in itertools.count():
        fitted = ascent._replace(length=SHORT_N + 1) if last_n <= SHORT_N < n_max else ascent
        parents = elite if index >= _RANDOM_ROUNDS or seeds is not None else elite[:0]
        if index == 0 and seeds is not None:
            points = seeds
        else:
            points = _starts(fitted, rng, parents, effort.tiles * effort.restarts)
        found, found_merits = _ascend_tiles(fitted, effort, rng, points, last_n, should_stop)

        pool, merits = np.vstack([elite, found]), np.append(merits, found_merits)
        kept = _best_of_basins(space.signatures(pool), merits)
        runners_up = len(elite) + np.argsort(-found_merits, kind="stable")[:_RUNNERS_UP]
        newcomers = pool[np.union1d(kept[kept >= len(elite)], runners_up)]
        elite, merits = pool[kept], merits[kept]
        scores = true_scores(space.problem(space.values(newcomers)), objective, n_max)
        so_far = _updated(so_far, newcomers, scores)
        if objective is MODES:
            last_n = _last_useful_n(space, elite, n_max)
        yield so_far


def _updated(so_far: BestSoFar, newcomers: np.ndarray, scores: np.ndarray) -> BestSoFar:
    score = max(so_far.score, scores.max())
    older = so_far.candidates if score == so_far.score else newcomers[:0]
    return BestSoFar(score, np.vstack([older, newcomers[scores == score]])[-_CANDIDATES:])


def _ascend_tiles(
    ascent: Ascent,
    effort: Effort,
    rng: np.random.Generator,
    points: np.ndarray,
    last_n: int,
    should_stop: Callable[[], bool],
) -> tuple[np.ndarray, np.ndarray]:
    # No one step size or softness suits every basin, so each restart draws its own.
    step_sizes, softnesses = (
        low * (high / low) ** rng.random(len(points)) for low, high in (_STEP_SIZES, _SOFTNESSES)
    )

    def tile(i: int, _: object) -> tuple[slice, tuple[Array, Array]]:
        rows = slice(i * effort.restarts, (i + 1) * effort.restarts)
        return rows, ascend(
            ascent, points[rows], step_sizes[rows], softnesses[rows], last_n, should_stop
        )

    return write_blocks(tile, effort.tiles, (np.empty_like(points), np.empty(len(points))))
