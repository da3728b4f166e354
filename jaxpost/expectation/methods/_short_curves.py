"""One short Bernoulli curve in NumPy, which is done long before XLA could have compiled it.

With k successes and m failures, a term of ψ is choose(k + m, k) / Σ_j heads_j(k) · tails_j(m), up
to a factor for each n. A cell that needs a number out of range comes out as NaN.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxpost import families, priors
from jaxpost.engine import Batch
from jaxpost.expectation._problem import SHORT_N, Problem, is_short
from jaxpost.expectation.methods._short_bernoulli import least_trusted
from jaxpost.numerics import pascal_triangle

_MOST_ATOMS = 64
_MAX_SHAPE = 300.0  # The log Γ of a larger one has an error above 1e-13.
_MAX_TABLED = 1e300


def suits(batch: Batch) -> bool:
    family, prior = batch.problem.family, batch.problem.prior
    is_plain = (
        isinstance(prior, priors.Discrete | priors.Beta) and batch.parameters <= 2 * _MOST_ATOMS
    )
    return (
        batch.is_alone and is_short(batch) and isinstance(family, families.Bernoulli) and is_plain
    )


def _running_products(first: Any, ratios: np.ndarray) -> np.ndarray:
    """Along the last axis, and NaN from the first that is out of range."""
    table = np.empty((len(ratios), ratios.shape[1] + 1))
    table[:, 0], table[:, 1:] = first, ratios
    table = table.cumprod(axis=1)
    return np.where((table < _MAX_TABLED) & (table > 1 / _MAX_TABLED), table, np.nan)


def _of_atoms(prior: priors.Discrete, theta0: float, steps: np.ndarray) -> tuple[Any, ...]:
    atoms, weights = prior.atoms.ravel(), prior.weights.ravel()
    theta0 = priors.nearest_atom(atoms, np.asarray(theta0))
    mass, atoms, ones = weights[atoms == theta0].sum(), atoms[weights > 0, None], steps**0
    return theta0, weights[weights > 0] / mass, atoms * ones, (1 - atoms) * ones, 0.0


def _of_beta(prior: priors.Beta, theta0: float, steps: np.ndarray) -> tuple[Any, ...]:
    a, b = prior.a.item(), prior.b.item()
    if a + b > _MAX_SHAPE:
        a = b = np.nan
    log_area = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    log_prior = (a - 1) * np.log(theta0) + (b - 1) * np.log1p(-theta0) - log_area
    unit = a + b + SHORT_N / 2
    log_factors = log_prior + np.log(_running_products(1.0, (a + b + steps[None]) / unit)[0])
    return theta0, 1.0, (a + steps[None]) / unit, (b + steps[None]) / unit, log_factors


def fill(batch: Batch, out: np.ndarray) -> np.ndarray:
    """Write log ψ into `out`, (problems, n), for a batch that it `suits`."""
    for i in range(batch.size):
        one = batch.take(np.array([i]))
        out[i] = _log_psi(one.problem, one.n[0]) if one.wanted_cells.any() else np.nan
    return np.minimum(out, 0.0, out=out) if batch.problem.prior.is_discrete else out


def _log_psi(problem: Problem, sizes: np.ndarray) -> np.ndarray:
    n = np.maximum(sizes, 0).astype(int)  # A size that is not wanted may be negative.
    size, theta1 = n.max(initial=1) + 1, problem.theta1.item()
    tables: Any = _of_atoms if problem.prior.is_discrete else _of_beta
    theta0, weights, ups, downs, log_factors = tables(
        problem.prior, problem.theta0.item(), np.arange(size - 1.0)
    )
    heads = _running_products(weights, ups / theta0 / theta1)
    tails = _running_products(1.0, downs / (1 - theta0) / (1 - theta1))
    # Rows that are read one place short turn (k, m) into (k, k + m).
    divisors = sliding_window_view((heads.T @ tails).ravel(), size)[:: size - 1][:size]
    choose = pascal_triangle(SHORT_N + 1).T[:size, :size]
    log_sums = np.log(np.where(choose > 0, choose / divisors, 0.0).sum(axis=0))
    is_trusted = (log_sums > least_trusted(np.arange(size))) & np.isfinite(log_sums + log_factors)
    return np.where(is_trusted, log_sums + log_factors, np.nan)[n]
