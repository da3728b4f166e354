"""From constraints to a certificate."""

import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxpost._progress import progress_bar
from jaxpost.engine import Array, require_x64
from jaxpost.families import AbstractModel, Bernoulli
from jaxpost.files import DEFAULT_N_MAX, ProblemFile, exact_number, whole_number
from jaxpost.proof import Certificate, certify_table, theorem_bound
from jaxpost.searching._ascent import Ascent
from jaxpost.searching._budget import Budget, ending_on_interrupt
from jaxpost.searching._constraints import Number, Numbers, constrain
from jaxpost.searching._find import Find
from jaxpost.searching._objectives import LOG_CONCAVITY, MODES, Objective, as_objective
from jaxpost.searching._optimizers import as_optimizer
from jaxpost.searching._population import Effort, evolve, true_scores
from jaxpost.searching._rounding import Rounding
from jaxpost.searching._space import SearchSpace, Values
from jaxpost.searching._start import Start, points_near

if TYPE_CHECKING:
    from optax import GradientTransformation

DEFAULT_MIN_WEIGHT = Fraction(1, 3001)
MAX_N_MAX = 10_000
_PROOF_ATTEMPTS = 6  # Each rounds a candidate and proves it. The likeliest to succeed come first.


def search(
    atoms: Numbers | None = None,
    *,
    family: AbstractModel | None = None,
    betas: Numbers | None = None,
    weights: Numbers | None = None,
    theta0: Number | None = None,
    theta1: Number | None = None,
    free_theta1: bool = False,
    min_weight: Number = DEFAULT_MIN_WEIGHT,
    atom_range: Numbers | None = None,
    n_max: Number = DEFAULT_N_MAX,
    objective: str | Callable[[Array], Array] = "modes",
    optimizer: "GradientTransformation | None" = None,
    start: ProblemFile | Certificate | str | Path | None = None,
    seed: Number = 0,
    rounds: Number | None = None,
    seconds: Number | None = None,
    progress: bool = True,
) -> Find:
    """Find the prior, θ0 and θ1 whose ψ has the most modes, and prove the result.

    Ctrl-C ends the search early, and the best problem so far is still proved and returned.

    Parameters
    ----------
    atoms
        The number of atoms, 3 by default; or a list of them, with None for each that is free.
    family
        An exponential family with one parameter, which may be your own. Bernoulli by default.
    betas
        In place of `atoms`, the number of Beta densities in the prior, or a list of their means.
    weights
        A list of probabilities to hold, with None for each that is free.
    theta0, theta1
        Values to hold. Either way they are atoms, or the means of two of the Beta densities. With
        one Beta density they may lie anywhere in `atom_range`.
    free_theta1
        Let θ1 lie anywhere in `atom_range`.
    min_weight
        The least weight of a component. The default is that of Hart and Rinott's Figure 2.
    atom_range
        (low, high). By default the family's range, cut off at 5, or ±2σ for normal data.
    n_max
        The last n examined, at most 10,000.
    objective
        "modes", "rebound", "log_concavity", or a JAX function to maximise, which maps the array
        log ψ(0), …, log ψ(n_max) to one number.
    optimizer
        Any optax optimiser. It takes 40 steps for each restart.
    start
        A problem, certificate or file to begin from. It gives the default family and number of
        components; any more are drawn at random.
    seed
        With the same arguments on the same machine, it fixes the result, unless time runs out.
    rounds, seconds
        The search ends with whichever is used up first. Compiling and proving come on top.
    progress
        Whether to show the best score so far on standard error.

    Returns
    -------
    Find
        The certificate of the best problem, in simple fractions, with its `score`.

    Examples
    --------
    >>> find = search(atoms=3, rounds=1, progress=False)
    >>> find.proved, find.count >= 4
    (True, True)
    """
    require_x64()
    known = None if start is None else Start.of(start)
    if family is None:
        family = known.family if known else Bernoulli()
    if known and atoms is None and betas is None:
        atoms, betas = known.counts
    allowed = constrain(
        family, atoms, betas, weights, (theta0, theta1), free_theta1, min_weight, atom_range
    )
    n_max = whole_number("n_max", n_max, 3, MAX_N_MAX)
    space, goal = SearchSpace(allowed), as_objective(objective, n_max)
    ascent = Ascent(space, goal, as_optimizer(optimizer, space.coordinates), n_max + 1)
    effort = Effort.of(ascent)
    budget = _budget(rounds, seconds, effort)
    rng = np.random.default_rng(whole_number("seed", seed, 0, 2**53 - 1))
    seeds = points_near(space, known, rng, effort.tiles * effort.restarts) if known else None

    with ending_on_interrupt(budget), progress_bar(progress) as report:
        evolution, best = evolve(ascent, effort, rng, seeds, budget.is_over), -math.inf
        while True:
            so_far = next(evolution)
            if not math.isfinite(so_far.score):
                where = "at one problem" if so_far.score > 0 else "or NaN at every problem tried"
                raise ValueError(f"the objective must be finite, but is {so_far.score} {where}")
            budget.rounds_done += 1
            text = f"round {budget.rounds_done}, best {goal.name}: {so_far.score:.4g}"
            # A bar that is full would stop its clock before the proof.
            report(min(budget.spent(), 0.99), text, so_far.score > best)
            best = so_far.score
            if budget.is_over():
                break
        report(0.99, f"{text}; rounding and proving", False)
        certificate, score = _round_and_prove(space, goal, so_far.candidates, n_max)
        report(1, text, False)
    outcome = {"score": score, "rounds": budget.rounds_done, "interrupted": budget.interrupted}
    return Find(**vars(certificate), objective=goal.name, **outcome)


def _budget(rounds: Number | None, seconds: Number | None, effort: Effort) -> Budget:
    limit = math.inf if seconds is None else float(exact_number("seconds", seconds))
    if limit <= 0:
        raise ValueError(f"seconds must be positive, but it is {seconds}")
    if rounds is not None:
        return Budget(whole_number("rounds", rounds, 1, 10**9), limit)
    return Budget(effort.rounds if seconds is None else math.inf, limit)


def _round_and_prove(
    space: SearchSpace, objective: Objective, candidates: np.ndarray, n_max: int
) -> tuple[Certificate, float]:
    """Round and prove the candidates, easiest first, until one is proved for all n."""

    def scores(values: Values) -> np.ndarray:
        return true_scores(space.problem(values), objective, n_max)

    roundings = [Rounding(space, point) for point in candidates[::-1]]
    bounds = [theorem_bound(r.table(r.finest(), n_max)) for r in roundings]
    provable = [i for i in np.argsort(bounds, kind="stable") if bounds[i] < math.inf]
    results = []
    for i in provable[:_PROOF_ATTEMPTS] or [0]:
        choice, score = roundings[i].simplest(scores)
        table = roundings[i].table(choice, n_max)
        certificate = certify_table(table, log_concavity=objective is LOG_CONCAVITY)
        results.append((certificate, certificate.count if objective is MODES else score))
        if certificate.all_n:
            break
    return max(results, key=lambda result: (result[1], result[0].all_n))
