"""One short Bernoulli curve in NumPy, which is done long before XLA could have compiled it.

With k successes and m failures, ψ is the prior at θ0 times the sum of choose(k + m, k) / D(k, m),
where D is the marginal likelihood over the likelihoods at θ0 and at θ1. The part of D that comes
from an atom is a factor in k times a factor in m, and that from a Beta has a third factor in k + m.
So D is a few products of tables. A cell that needs a number out of range comes out as NaN.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxpost import families, priors
from jaxpost.engine import Batch
from jaxpost.expectation._problem import SHORT_N, is_short
from jaxpost.expectation.methods._short_bernoulli import least_trusted
from jaxpost.numerics import pascal_triangle

_MOST_PARAMETERS = 128  # With more atoms, the tables take longer than a compiled method's call.
_MAX_SHAPE = 300.0  # The log Γ of a larger one has an error above 1e-13.
_MAX_TABLED = 1e300  # Beyond this and its inverse, a product is about to overflow or lose digits.


def _components(prior: Any, log_weight: float = 0.0) -> Iterator[tuple[Any, float]]:
    """The priors that are no mixtures, each with the log of its weight."""
    if not isinstance(prior, priors.Mixture):
        yield prior, log_weight
        return
    for component, log_share in zip(prior.components, _log_shares(prior.weights), strict=True):
        yield from _components(component, log_weight + log_share)


def _is_plain(prior: Any) -> bool:
    if isinstance(prior, priors.Mixture):
        return all(map(_is_plain, prior.components))
    return isinstance(prior, priors.Discrete | priors.Beta)


def suits(batch: Batch) -> bool:
    # A job of one problem may make several of it, as `modes` does with one for each other atom.
    is_small = batch.is_alone and batch.size == 1 and is_short(batch)
    is_small = is_small and batch.parameters <= _MOST_PARAMETERS
    problem = batch.problem
    return is_small and isinstance(problem.family, families.Bernoulli) and _is_plain(problem.prior)


def _log_shares(weights: np.ndarray) -> np.ndarray:
    logs = np.log(weights.ravel() / weights.max())
    logs[(weights.ravel() > 0) & (logs < -math.log(_MAX_TABLED))] = np.nan
    return logs - np.log(np.exp(logs).sum())


def _running_products(first: Any, ratios: np.ndarray) -> np.ndarray:
    """Along the last axis, and NaN from the first that is out of range."""
    table = np.empty((len(ratios), ratios.shape[1] + 1))
    table[:, 0], table[:, 1:] = first, ratios
    table = table.cumprod(axis=1)
    return np.where((table < _MAX_TABLED) & (table > 1 / _MAX_TABLED), table, np.nan)


def _log_beta_density(a: float, b: float, theta: float) -> float:
    log_area = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    log_density = (a - 1) * np.log(theta) + (b - 1) * np.log1p(-theta) - log_area
    return log_density if a + b <= _MAX_SHAPE else np.nan


def _curve(prior: Any, theta0: np.ndarray, theta1: float, size: int) -> np.ndarray:
    """log ψ at n = 0 … size − 1."""
    atoms, log_weights, betas, steps = np.zeros(0), np.zeros(0), [], np.arange(size - 1.0)[None]
    for part, log_weight in _components(prior):
        if isinstance(part, priors.Discrete):
            atoms = np.append(atoms, part.atoms)
            log_weights = np.append(log_weights, log_weight + _log_shares(part.weights))
        elif log_weight != -np.inf:
            betas.append((part.a.item(), part.b.item(), log_weight))
    if np.isnan(pivot := priors.nearest_atom(atoms, theta0)):
        pivot = theta0
        log_priors = [
            log_weight + _log_beta_density(a, b, pivot.item()) for a, b, log_weight in betas
        ]
    else:
        log_priors = log_weights[atoms == pivot]

    def part_of_divisor(weights: Any, ups: np.ndarray, downs: np.ndarray) -> np.ndarray:
        heads = _running_products(weights, ups / pivot / theta1)
        tails = _running_products(1.0, downs / (1 - pivot) / (1 - theta1))
        # Rows that are read one place short turn (k, m) into (k, k + m).
        return sliding_window_view((heads.T @ tails).ravel(), size)[:: size - 1][:size]

    divisors, rescaling = 0.0, np.zeros(size)
    if (is_live := log_weights != -np.inf).any():
        chances = atoms[is_live, None] * steps**0
        divisors = part_of_divisor(np.exp(log_weights[is_live]), chances, 1 - chances)
    for a, b, log_weight in betas:
        unit = a + b + SHORT_N / 2  # It keeps the three tables in range.
        growth = _running_products(1.0, (a + b + steps) / unit)[0]
        part = part_of_divisor(np.exp(log_weight), (a + steps) / unit, (b + steps) / unit)
        divisors = divisors + part / growth
        rescaling = np.maximum(rescaling, abs(np.log(growth)))
    choose = pascal_triangle(SHORT_N + 1).T[:size, :size]
    log_sums = np.log(np.where(choose > 0, choose / divisors, 0.0).sum(axis=0))
    logs = np.logaddexp.reduce(log_priors, initial=-np.inf) + log_sums
    # Beyond these limits, divisors that have overflowed or underflowed could matter.
    is_trusted = log_sums - rescaling > least_trusted(np.arange(size))
    is_trusted &= log_sums + rescaling < math.log(_MAX_TABLED)
    return np.where(is_trusted & np.isfinite(logs), logs, np.nan)


def fill(batch: Batch, out: np.ndarray) -> np.ndarray:
    """Write log ψ into `out`, (1, n), for a batch that it `suits`."""
    if not batch.wanted_cells.any():  # The problem is invalid.
        return np.full_like(out, np.nan)
    # A size that is not wanted may be negative.
    problem, n = batch.problem, np.maximum(batch.n.ravel(), 0).astype(int)
    logs = _curve(
        problem.prior, problem.theta0.reshape(()), problem.theta1.item(), n.max(initial=1) + 1
    )
    out[0] = np.minimum(logs[n], 0.0) if problem.prior.is_discrete else logs[n]
    return out
