"""What the benchmark checks its results against: ψ from its definition, in NumPy and SciPy."""

from typing import Any

import numpy as np
from scipy import special, stats

from jaxpost import families, priors

_DEVIATIONS = 14  # Beyond this many from the data of both θ0 and θ1, the terms are negligible.
_NODES = 100_001  # At n = 1,000, this puts several nodes on the sharpest step of a posterior.


def _log_joint(atoms: np.ndarray, weights: np.ndarray, k: np.ndarray, n: int) -> np.ndarray:
    return np.log(weights)[:, None] + np.outer(np.log(atoms), k) + np.outer(np.log1p(-atoms), n - k)


def log_terms(atoms: np.ndarray, weights: np.ndarray, theta1: float, n: int) -> np.ndarray:
    """The log of each term of ψ(n) for coin tosses, in extended precision where there is any."""
    atoms, weights, theta1 = (np.asarray(x, np.longdouble) for x in (atoms, weights, theta1))
    k = np.arange(n + 1, dtype=np.longdouble)
    log_choose = np.append(0, np.cumsum(np.log((n - k[:-1]) / k[1:])))
    joint = _log_joint(atoms, weights, k, n)
    chances = log_choose + k * np.log(theta1) + (n - k) * np.log1p(-theta1)
    return chances + joint[0] - np.logaddexp.reduce(joint, axis=0)


def defining_sum(*problem: Any) -> float:
    return float(special.logsumexp(log_terms(*problem)))


def defining_gradient(atoms: np.ndarray, weights: np.ndarray, theta1: float, n: int) -> np.ndarray:
    """Of `defining_sum`, in the atoms, the weights and θ1: the mean score of the terms."""
    logs = log_terms(atoms, weights, theta1, n)
    k = np.flatnonzero(logs > logs.max() - 100)
    shares = special.softmax(logs[k])
    atoms, weights = (np.asarray(x, np.longdouble) for x in (atoms, weights))
    pulls = -special.softmax(_log_joint(atoms, weights, k, n), axis=0)
    pulls[0] = -pulls[1:].sum(axis=0)

    def score(theta: Any) -> np.ndarray:
        return (k - n * theta) / (theta * (1 - theta))

    rows = pulls * score(atoms[:, None]), pulls / weights[:, None], score(theta1)
    return (np.vstack(rows) @ shares).astype(float)


def _statistic(family: Any, theta: Any, n: int) -> Any:
    """The law of the sum of n observations."""
    match family:
        case families.Bernoulli() | families.Binomial():
            return stats.binom(n * int(getattr(family, "trials", 1)), theta)
        case families.Poisson():
            return stats.poisson(n * theta)
        case families.Geometric():
            return stats.nbinom(n, theta)
        case families.Exponential():
            return stats.gamma(n, scale=1 / theta)
        case _:
            return stats.norm(n * theta, family.sigma * n**0.5)


def _log_chance(law: Any, u: np.ndarray) -> np.ndarray:
    return law.logpmf(u) if isinstance(law.dist, stats.rv_discrete) else law.logpdf(u)


def _log_marginal(family: Any, prior: Any, u: np.ndarray, n: int) -> np.ndarray:
    """Each density is taken to be conjugate to the family, and a truncated one to be a Beta."""
    match prior:
        case priors.Discrete():
            logs = [_log_chance(_statistic(family, atom, n), u) for atom in prior.atoms]
        case priors.Mixture():
            logs = [_log_marginal(family, part, u, n) for part in prior.components]
        case priors.Beta():
            return stats.betabinom.logpmf(u, n, prior.a, prior.b)
        case priors.Gamma():
            return stats.nbinom.logpmf(u, prior.shape, prior.rate / (prior.rate + n))
        case priors.Normal():
            deviation = np.hypot(n * prior.sigma, family.sigma * n**0.5)
            return stats.norm.logpdf(u, n * prior.mu, deviation)
        case _:
            gain = _kept(prior, u, n - u) / _kept(prior, 0, 0)
            return _log_marginal(family, prior.prior, u, n) + np.log(gain)
    return special.logsumexp(logs, axis=0, b=(prior.weights / prior.weights.sum())[:, None])


def _kept(prior: Any, successes: Any, failures: Any) -> np.ndarray:
    """The share of a Beta posterior that a truncation keeps."""
    law = stats.beta(prior.prior.a + successes, prior.prior.b + failures)
    below, above = law.cdf(prior.high) - law.cdf(prior.low), law.sf(prior.low) - law.sf(prior.high)
    return np.where(law.mean() > 0.5, below, above)


def _prior_at(prior: Any, theta: float) -> float:
    """θ is taken to be an atom of a mixture, and of its first component."""
    match prior:
        case priors.Discrete():
            return prior.weights[prior.atoms == theta].sum() / prior.weights.sum()
        case priors.Mixture():
            return _prior_at(prior.components[0], theta) * prior.weights[0] / prior.weights.sum()
        case priors.Beta():
            return stats.beta.pdf(theta, prior.a, prior.b)
        case priors.Gamma():
            return stats.gamma.pdf(theta, prior.shape, scale=1 / prior.rate)
        case priors.Normal():
            return stats.norm.pdf(theta, prior.mu, prior.sigma)
        case _:
            return _prior_at(prior.prior, theta) / _kept(prior, 0, 0).item()


def reference_log_psi(family: Any, prior: Any, theta0: float, theta1: float, n: int) -> float:
    """For one of the benchmark's problems, with n ≥ 1. SciPy's laws limit it to about 1e-10."""
    laws = [_statistic(family, theta, n) for theta in (theta0, theta1)]
    least, most = laws[0].support()
    low = max(min(law.mean() - _DEVIATIONS * law.std() for law in laws), least)
    # A count or a time has a long upper tail when n is small.
    high = min(max(law.mean() + 4 * _DEVIATIONS * (law.std() + 1) for law in laws), most)
    if family.lattice:
        u, widths = np.arange(np.floor(low), np.floor(high) + 1), 1.0
    elif least == 0:
        logs, step = np.linspace(np.log(max(low, 1e-20)), np.log(high), _NODES, retstep=True)
        u, widths = np.exp(logs), step * np.exp(logs)
    else:
        u, widths = np.linspace(low, high, _NODES, retstep=True)
    terms = sum(_log_chance(law, u) for law in laws) - _log_marginal(family, prior, u, n)
    return float(np.log(_prior_at(prior, theta0)) + special.logsumexp(terms, b=widths))
