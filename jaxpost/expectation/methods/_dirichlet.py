"""Categorical data with a Dirichlet prior, at a cost that is free of n.

The term of ψ is a product with one factor for each count, so ψ is a convolution. Tilted so that
their means add up to n, the factors are the laws of independent counts, and the sum wanted is the
chance that those total n. That is read off a few values of their characteristic functions. Each
count is a sum of independent coin tosses, since its generating function ₀F₁ has real zeros, so the
frequencies and the tails that are left out are below exp(−35).
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._edges import RareOutcomes
from jaxpost.numerics import bisect, edge_guard, gamma_density, minus_product

# Each count is read at these offsets from its mean. At six to a deviation they reach past ten
# deviations, where a normal law has fallen by e^50.
_OFFSETS = np.arange(-64.0, 64.0)
# With a period of ten deviations, the last of these is 20 over the deviation, where the
# characteristic function is negligible.
_FREQUENCIES = np.arange(33.0)
_NODES_PER_DEVIATION = 6  # A sum with this spacing is exact to far below rounding.
_FRACTION_DEPTH = 8  # The means only centre the sums, so a few terms are enough.


def _means(alpha: Array, log_x: Array) -> Array:
    """Of the laws x^k / (k! Γ(k + α)), by their continued fraction with an approximate tail."""
    x, tail = jnp.exp(jnp.minimum(log_x, 600.0)), alpha + _FRACTION_DEPTH - 0.5
    mean = 2 * x / (tail + jnp.hypot(tail, 2 * jnp.sqrt(x)))
    for depth in reversed(range(_FRACTION_DEPTH)):
        mean = x / (alpha + depth + mean)
    return mean


def _log_convolution(alpha: Array, theta0: Array, theta1: Array, n: Array, order: int) -> Array:
    """log Σ Π Poisson(k_i; n·θ1_i) · Gamma(k_i + α_i; (n + Σα)·θ0_i) over counts that total n."""
    total = alpha.sum()
    shapes, log_x = lax.stop_gradient((alpha, jnp.log(n * theta1) + jnp.log((n + total) * theta0)))
    tilt, _ = bisect(lambda tilt: _means(shapes, log_x + tilt).sum() > n, -2000.0, 2000.0)
    means = _means(shapes, log_x + tilt)
    variances = means * (means + shapes) / (2 * means + shapes)

    # A wide law is smooth, and so is summed from points that are a stride apart.
    centres = jnp.round(means)[:, None]
    strides = jnp.maximum(jnp.sqrt(variances) / _NODES_PER_DEVIATION, 1.0)[:, None]
    offsets = strides * _OFFSETS
    possible = centres + offsets >= 0
    moves = jnp.where(possible, offsets, 0.0)
    pivot, truth = RareOutcomes.of(theta0, n, order), RareOutcomes.of(theta1, n, order)
    k, a, p0, p1 = centres + moves, alpha[:, None], pivot.chances, truth.chances
    chance = gamma_density(k + 1, n * p1, minus_product(centres + 1, n, p1) + moves)
    excess = minus_product(centres, n, p0) + minus_product(a, total, p0) + moves
    density = gamma_density(k + a, (n + total) * p0, excess)
    possible &= chance.live_log > -jnp.inf
    logs = jnp.where(possible, (chance * density).to_log() + tilt * moves, -jnp.inf)
    tops = lax.stop_gradient(logs.max(axis=1, keepdims=True))
    if order > 1:  # They take the common slope with them, whose square would swamp the rest.
        tops = jnp.take_along_axis(logs, logs.argmax(axis=1, keepdims=True), axis=1)
    laws = strides * jnp.exp(logs - jnp.where(jnp.isinf(tops), 0.0, tops))
    laws *= truth.factor(k, n) * pivot.factor(k + a - 1, n + total)

    period = jnp.maximum(jnp.ceil(10 * jnp.sqrt(variances.sum())) + 8, 2 * _FREQUENCIES[-1])
    angles = math.tau / period * _FREQUENCIES
    # Horner's rule. `jnp.polyval` slices out each coefficient, and XLA compiles the laws for each.
    turn = jnp.exp(1j * strides * angles)
    waves, _ = lax.scan(
        lambda waves, law: (waves * turn + law, None), 0 * turn, laws.T[::-1, :, None], unroll=4
    )
    waves *= jnp.exp(1j * offsets[:, :1] * angles)
    missing = n - centres.sum()
    # Each frequency stands also for its negative, but for 0 and half the period.
    copies = jnp.where((_FREQUENCIES == 0) | (period == 2 * _FREQUENCIES), 1.0, 2.0)
    share = copies @ (waves.prod(axis=0) * jnp.exp(-1j * missing * angles)).real / period
    log = tops.sum() + jnp.where(jnp.isinf(tops.sum()), 0.0, jnp.log(share) - tilt * missing)
    return jnp.where((log_x > -jnp.inf).any(), log, -jnp.inf) + pivot.guard + truth.guard


def dirichlet_log_psi(problem: Problem, n: Array, order: int) -> Array:
    family, alpha = problem.family, problem.prior.alpha
    theta0, theta1 = family.probabilities(problem.theta0), family.probabilities(problem.theta1)
    size, total = jnp.maximum(n, 1.0), alpha.sum()
    at_start = gamma_density(alpha, total * theta0, minus_product(alpha, total, theta0))
    later = _log_convolution(alpha, theta0, theta1, size, order)
    later -= gamma_density(size + 1, size, 1.0).log
    # Independent Poisson and Gamma variables are multinomial and Dirichlet, given their sums.
    given_sum = family.dimension * jnp.log(n + total) - gamma_density(n + total, n + total, 0.0).log
    return jnp.where(n > 0, later, at_start.to_log().sum()) + given_sum + edge_guard(theta0, theta1)
