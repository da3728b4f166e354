"""The table of marginal likelihoods for Bernoulli trials.

Let m(t, k) = ∫ θ^k (1 − θ)^(t − k) d prior be the probability of one sequence of t trials with k
successes. The next trial is a failure or a success, so

    m(t, k) = m(t + 1, k) + m(t + 1, k + 1).

Only the last row of the table needs the prior. Each earlier row follows from it by sums of
positive terms, in which nothing cancels.
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxpost import priors
from jaxpost.engine import (
    Array,
    Batch,
    BatchMethod,
    Method,
    bound,
    cascade,
    each_strip,
    namespace,
    with_problem,
)
from jaxpost.families import AbstractFamily, AbstractTrials, Bernoulli
from jaxpost.numerics import Split

_LOG_SCALE = 690.0  # The largest float is e^709.8, which leaves room for sums and a factor.
SCALE = math.exp(_LOG_SCALE)
"""A row holds probabilities times this, so that those down to 1e-590 keep all their digits."""

_COUNTS_PER_STRIP = 128  # They share the work of normalising a prior, and short rows waste little.
_MOST_CANCELLED = 30.0  # A difference of tails so much smaller than they are has lost 1.5 digits.
_MASS_TOLERANCE = 1e-8  # Ten times the stated accuracy of the least accurate kind of prior.


def has_table(family: AbstractFamily) -> bool:
    """Whether the family's statistic is the number of successes in `family.base(n)` trials."""
    return isinstance(family, AbstractTrials)


def one_trial_fewer(same_count: Array, next_count: Array, failure: Array, success: Array) -> Array:
    """The recurrence, for a table that holds c(t, k) · m(t, k) with any factors c.

    It gives the entry at (t, k) from those at (t + 1, k) and (t + 1, k + 1). The weight `failure`
    is c(t, k) / c(t + 1, k), and `success` is c(t, k) / c(t + 1, k + 1).
    """
    return failure * same_count + success * next_count


def previous_row(rows: Array, trials: Array) -> Array:
    """From the law of the successes in t trials, as (counts, priors), that in t − 1 trials."""
    k = jnp.arange(len(rows), dtype=float)[:, None]
    next_count = jnp.pad(rows[1:], ((0, 1), (0, 0)))
    return one_trial_fewer(rows, next_count, jnp.maximum(trials - k, 0) / trials, (k + 1) / trials)


def needs_quadrature(prior: Any) -> bool:
    """Whether each entry in a last row for this point or prior is a numerical integral."""
    is_density = isinstance(prior, priors.AbstractPrior) and prior.needs_quadrature(Bernoulli())
    return is_density and not prior.has_incomplete_form(Bernoulli())


def _strip(problem: tuple[Any, Array], k: Array, is_closed: bool) -> Array:
    (prior, trials), coin = priors.with_closed_forms(problem) if is_closed else problem, Bernoulli()
    u = Split(jnp.minimum(k, trials))
    if not isinstance(prior, priors.AbstractScalarPrior):
        return coin.probability(prior, trials, u).relative_to(-_LOG_SCALE)
    likelihood = coin.likelihood_near_peak(trials, u)
    ratio = prior.measure(coin).joint(likelihood).sum()
    return (coin.probability(likelihood.pivot, trials, u) * ratio).relative_to(-_LOG_SCALE)


def _strips(problems: Any, k: Array, is_closed: bool) -> Array:
    return each_strip(problems, k, functools.partial(_strip, is_closed=is_closed))


_METHODS = [
    Method("marginals in closed form", bound(_strips, is_closed=True), _COUNTS_PER_STRIP),
    Method("marginals by quadrature", bound(_strips, is_closed=False), _COUNTS_PER_STRIP),
]


def _is_truncated_beta(prior: Any) -> bool:
    return isinstance(prior, priors.Truncated) and isinstance(prior.prior, priors.Beta)


def least_reliable(prior: Any) -> float:
    """Entries of a row that are below this may have lost their digits to underflow."""
    return 1e-260 * SCALE if _is_truncated_beta(prior) else 1e-290


def _beta_mass(a: Array, b: Array, low: Array, high: Array) -> Array:
    """Of an interval, from the smaller tails, or NaN if their difference cancels too much."""
    from scipy import special  # It takes as long to import as a small program takes to compile.

    is_upper = (low > 0) & ((high == 1) | (low + high > 2 * a / (a + b)))
    a, b = np.where(is_upper, b, a), np.where(is_upper, a, b)
    near, far = np.where(is_upper, 1 - high, low), np.where(is_upper, 1 - low, high)
    outer = special.betainc(a, b, far)
    mass = outer - special.betainc(a, b, near)
    return np.where(_MOST_CANCELLED * mass >= outer, mass, np.nan)


def _by_scipy(cells: Batch, out: Array) -> Array:
    """For truncated Beta priors, the commonest kind, this is thrice as fast as the closed form."""
    prior, trials = cells.problem
    a, b, low, high = (x[:, None] for x in (prior.prior.a, prior.prior.b, prior.low, prior.high))
    ends, k = np.clip([low, high], 0, 1), np.minimum(cells.n, trials)
    mass = _beta_mass(a, b, *ends)
    # Large shapes and a tiny mass lose digits, and so would an end near 0 as a distance from 1.
    is_plain = (a + b < 1e4) & (mass > 1e-30) & ((ends == 0) | (ends > 1e-3)).all(axis=0)
    shares = np.where(is_plain, _beta_mass(a + k, b + (trials - k), *ends) / mass, np.nan)
    return shares * cascade(_METHODS[:1], with_problem(cells, (prior.prior, trials)), out)


def last_rows(batch: Batch, trials: Array, width: int) -> Array:
    """`SCALE` times the probability C(t, k) m(t, k) of k successes in t `trials`, inside a job.

    Parameters
    ----------
    batch
        A flat batch of points or priors.

    Returns
    -------
    An array of shape (priors, width), over k = 0 … width − 1. A row that does not add up is NaN.
    """
    xp, k, prior = namespace(batch, trials), np.arange(float(width))[None], batch.problem
    cells = with_problem(batch, (prior, xp.full(1, trials, float))).replace(n=k, wanted=k <= trials)
    may_decline = isinstance(prior, priors.AbstractPrior) and prior.needs_quadrature(Bernoulli())
    methods = _METHODS[needs_quadrature(prior) : 1 + may_decline]
    if _is_truncated_beta(prior):
        methods = [BatchMethod("marginals by SciPy", _by_scipy, is_numpy=True), *methods]
    rows = xp.where(k <= trials, cascade(methods, cells), 0.0)
    is_whole = abs(rows.sum(axis=1, keepdims=True) / SCALE - 1) < _MASS_TOLERANCE
    return xp.where(is_whole, rows, np.nan)
