"""Rounds of ascents, each started from random points and from mutations of the leaders."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxpost._arrays import Array, broadcasting
from jaxpost.expectation import SHORT_N, Problem, log_psi, modes, on_cpu, write_blocks
from jaxpost.families import AbstractCountFamily, Bernoulli
from jaxpost.searching._ascent import Ascent, ascend
from jaxpost.searching._objectives import MODES, Objective
from jaxpost.searching._space import Space

_LEADERS = 64
_FINALISTS = 64
_BASIN = 0.15
_RANDOM_ROUNDS = 2
_RANDOM_SHARE = 0.25
_GPU_FACTOR = 64


class Effort(NamedTuple):
    """The default work: each round is some tiles of some restarts."""

    rounds: int
    tiles: int
    restarts: int

    @staticmethod
    def of(space: Space, objective: Objective, n_max: int) -> "Effort":
        """Less where a gradient costs more, so that each takes about a minute or less."""
        is_coin = isinstance(space.family, Bernoulli) and not space.constraints.is_beta
        if is_coin and objective is MODES and space.size <= 8:
            rounds, tiles, restarts = 60, 4, 32
        elif isinstance(space.family, AbstractCountFamily):
            rounds, tiles, restarts = max(6000 // max(n_max, 150), 3), 2, 16
        else:
            rounds, tiles, restarts = max(1200 // max(n_max, 40), 3), 2, 4
        if on_cpu():
            return Effort(rounds, tiles, restarts)
        return Effort(rounds, 1, restarts * _GPU_FACTOR)


class Standings(NamedTuple):
    """The best true score so far, and distinct points that have it."""

    score: float
    finalists: np.ndarray


@functools.partial(jax.jit, static_argnums=0)
@broadcasting
def _values(objective: Objective, curves: Array) -> Array:
    return jax.vmap(objective.value)(curves)


def true_scores(problems: Problem, objective: Objective, n_max: int) -> np.ndarray:
    """By the library's full evaluator, over every n."""
    arguments = problems.family, problems.prior, problems.theta0, problems.theta1
    if objective is MODES:
        return np.asarray(modes(*arguments, n_max).count, float)
    curves = np.asarray(log_psi(*arguments, range(n_max + 1)))
    # Whole groups of one size compile once.
    groups = np.resize(curves, (-(-len(curves) // _LEADERS), _LEADERS, n_max + 1))
    scores = np.concatenate([_values(objective, group) for group in groups])[: len(curves)]
    return np.where(np.isnan(scores), -np.inf, scores)


def _best_of_basins(landmarks: np.ndarray, values: np.ndarray) -> np.ndarray:
    kept, remaining = [], np.argsort(-values, kind="stable")
    while len(remaining) and len(kept) < _LEADERS:
        kept.append(remaining[0])
        remaining = remaining[abs(landmarks[remaining] - landmarks[kept[-1]]).max(axis=1) > _BASIN]
    return np.array(kept)


def _horizon(space: Space, leaders: np.ndarray, n_max: int) -> int:
    """The last n worth optimising over: somewhat past the last mode of the best points."""
    best = space.problem(space.values(leaders[:8]))
    is_mode = np.asarray(modes(best.family, best.prior, best.theta0, best.theta1, n_max).is_maximum)
    final = np.flatnonzero(is_mode.any(axis=0))
    return min(int(1.25 * final[-1]) + 16, n_max) if is_mode.sum(axis=1).max() > 3 else n_max


def evolve(
    ascent: Ascent,
    effort: Effort,
    rng: np.random.Generator,
    seeds: np.ndarray | None,
    should_stop: Callable[[], bool],
) -> Iterator[Standings]:
    """The standings after each round, without end. `seeds` are points to begin from."""
    space, objective, n_max = ascent.space, ascent.objective, ascent.length - 1
    count = effort.tiles * effort.restarts
    leaders = space.sample(rng, 0)
    values, standings, last = np.zeros(0), Standings(-np.inf, leaders), min(n_max, SHORT_N)
    for index in itertools.count():
        points = space.sample(rng, count)
        if index == 0 and seeds is not None:
            points = seeds
        elif index >= _RANDOM_ROUNDS or seeds is not None:
            fresh = int(_RANDOM_SHARE * count)
            ranks = (len(leaders) * rng.random(count - fresh) ** 2).astype(int)
            points[fresh:] = space.mutate(rng, leaders[ranks])
        strides, softnesses = np.exp(rng.uniform((-1.5, -1.7), (1.0, -0.2), (count, 2))).T

        # Modes come early, so their ascent looks no further than it needs to.
        last = last if objective is MODES else n_max
        short = objective is MODES and last <= SHORT_N < n_max
        compiled = ascent._replace(length=SHORT_N + 1) if short else ascent
        found, found_values = _ascend_tiles(
            compiled, effort, (points, strides, softnesses), last, should_stop
        )

        pool, values = np.vstack([leaders, found]), np.append(values, found_values)
        kept = _best_of_basins(space.landmarks(pool), values)
        # New points that tie with the best are scored too, since they may be easier to prove.
        ties = len(leaders) + np.argsort(-found_values, kind="stable")[:4]
        entrants = pool[np.union1d(kept[kept >= len(leaders)][:_FINALISTS], ties)]
        leaders, values = pool[kept], values[kept]
        scores = true_scores(space.problem(space.values(entrants)), objective, n_max)
        standings = _updated(standings, entrants, scores)
        if objective is MODES:
            last = _horizon(space, leaders, n_max)
        yield standings


def _updated(standings: Standings, entrants: np.ndarray, scores: np.ndarray) -> Standings:
    score = max(standings.score, scores.max())
    older = standings.finalists if score == standings.score else entrants[:0]
    return Standings(score, np.vstack([older, entrants[scores == score]])[-_FINALISTS:])


def _ascend_tiles(
    ascent: Ascent,
    effort: Effort,
    starts: tuple[np.ndarray, np.ndarray, np.ndarray],
    last: int,
    should_stop: Callable[[], bool],
) -> tuple[np.ndarray, np.ndarray]:
    def tile(i: int, _: object) -> tuple[slice, tuple[Array, Array]]:
        rows = slice(i * effort.restarts, (i + 1) * effort.restarts)
        points, strides, softnesses = (x[rows] for x in starts)
        return rows, ascend(ascent, points, strides, softnesses, last, should_stop)

    return write_blocks(tile, effort.tiles, (np.empty_like(starts[0]), np.empty(len(starts[0]))))
