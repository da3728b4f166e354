"""The whole law of the successes in some trials, under each of a batch of points or priors."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxpost.engine import (
    Array,
    broadcast_batch_shapes,
    cellwise,
    gathered,
    with_trailing_axes,
)
from jaxpost.families import Bernoulli
from jaxpost.numerics import Split
from jaxpost.priors import AbstractScalarPrior, Beta, Truncated

# The rows are raised by this, to use the half of the range of floats that lies above 1.
LOG_LIFT = 690.0
LIFT = math.exp(LOG_LIFT)

_CHUNK = 128
_MOST_CANCELLED = 30.0
_LEAST_MASS = 1e-30


class _Row(eqx.Module):
    belief: Any
    trials: Array
    first: Array

    @staticmethod
    def of(belief: Any) -> "_Row":
        return _Row(belief, np.zeros(()), np.zeros(()))


def _chunk(row: _Row, _: int) -> Array:
    k, coin, prior = row.first + np.arange(_CHUNK), Bernoulli(), row.belief
    u = Split(jnp.minimum(k, row.trials))
    if isinstance(prior, AbstractScalarPrior):
        likelihood = coin.likelihood_near_peak(row.trials, u)
        joint = prior.measure(coin).joint(likelihood).sum()
        chances = coin.probability(likelihood.pivot, row.trials, u) * joint
    else:
        chances = coin.probability(prior, row.trials, u)
    return jnp.where(k <= row.trials, chances.relative_to(-LOG_LIFT), 0.0)


def _by_marginals(beliefs: Any, trials: int) -> np.ndarray:
    beliefs = with_trailing_axes(_Row.of(beliefs), 1).belief
    row = _Row(beliefs, np.array(float(trials)), np.arange(0.0, trials + 1, _CHUNK))
    chunks = cellwise(_chunk, (_CHUNK,))(row)
    return chunks.reshape(-1, chunks.shape[-2] * _CHUNK)[:, : trials + 1]


def _beta_mass(a: Array, b: Array, low: Array, high: Array) -> Array:
    """From the smaller tail, or NaN if that cancels too much."""
    is_upper = (low > 0) & ((high == 1) | (low + high > 2 * a / (a + b)))
    a, b = np.where(is_upper, b, a), np.where(is_upper, a, b)
    near, far = np.where(is_upper, 1 - high, low), np.where(is_upper, 1 - low, high)
    outer = special.betainc(a, b, far)
    mass = outer - special.betainc(a, b, near)
    return np.where(_MOST_CANCELLED * mass >= outer, mass, np.nan)


def _by_incomplete_beta(prior: Any, trials: int) -> np.ndarray | None:
    """For truncated Beta priors, the commonest kind, this is a hundred times as fast."""
    a, b, low, high = (x[:, None] for x in (prior.prior.a, prior.prior.b, prior.low, prior.high))
    ends, k = np.clip([low, high], 0, 1), np.arange(trials + 1)
    whole = _beta_mass(a, b, *ends)
    # An end near 0 would lose its digits as a distance from 1.
    if not ((a + b < 1e4) & (whole > _LEAST_MASS) & ((ends == 0) | (ends > 1e-3))).all():
        return None
    shares = _beta_mass(a + k, b + (trials - k), *ends) / whole
    return None if np.isnan(shares).any() else shares * _by_marginals(prior.prior, trials)


def _is_truncated_beta(belief: Any) -> bool:
    return isinstance(belief, Truncated) and isinstance(belief.prior, Beta)


def least_reliable(belief: Any) -> float:
    """Lifted chances below this may have lost their digits to underflow."""
    return 1e-260 * LIFT if _is_truncated_beta(belief) else 1e-290


def is_costly(belief: Any) -> bool:
    return hasattr(belief, "needs_quadrature") and belief.needs_quadrature(Bernoulli())


def distinct(belief: Any, shape: tuple[int, ...], chosen: np.ndarray) -> tuple[Any, np.ndarray]:
    """The beliefs that some designs of a batch use, once each, and which each design uses."""
    own = broadcast_batch_shapes(_Row.of(belief))
    index = np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape).flat[chosen]
    used, places = np.unique(index, return_inverse=True)
    return gathered(_Row.of(belief), used).belief, places


def rows(beliefs: Any, trials: int) -> np.ndarray:
    """The lifted chances of 0 … `trials` successes, for a flat batch. A failure gives NaN."""
    found = _by_incomplete_beta(beliefs, trials) if _is_truncated_beta(beliefs) else None
    found = _by_marginals(beliefs, trials) if found is None else found
    return np.where(abs(found.sum(axis=1, keepdims=True) / LIFT - 1) < 1e-8, found, np.nan)
