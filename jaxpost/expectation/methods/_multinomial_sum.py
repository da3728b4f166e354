"""Finitely many outcomes with any prior: equation (11), summed over every tally of n of them."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._edges import RareOutcomes, near_edge_guard
from jaxpost.numerics import Scaled, edge_guard, gamma_density, minus_product

_BLOCK = 256  # Tallies at a time, which is enough to hide the cost of a turn of the loop.
_BLOCK_WITH_QUADRATURE = 16  # Integrals in one block all wait for the slowest, so they are few.


def _choose(top: Array, count: int) -> Array:
    """The binomial coefficient, exactly while `count` times it is below 2⁵³."""
    value = jnp.ones_like(top)
    for i in range(count):
        value = jnp.round(value * (top - i) / (i + 1))
    return value


def tallies_at(ranks: Array, n: Array, outcomes: int) -> list[Array]:
    """The tallies with these ranks, in the combinatorial number system."""
    counts, previous = [], n + outcomes - 1
    for bars in range(outcomes - 1, 1, -1):
        # By the inequality of the means this is never past the largest x with C(x, bars) ≤ rank.
        root = jnp.exp((jnp.log(ranks) + math.lgamma(bars + 1)) / bars)
        x = jnp.maximum(jnp.floor(root + (bars - 1) / 2 - 1e-6), bars - 1)
        x = lax.fori_loop(
            0, 2 + bars // 7, lambda _, x, r=ranks, b=bars: x + (_choose(x + 1, b) <= r), x
        )
        counts.append(previous - x - 1)
        ranks, previous = ranks - _choose(x, bars), x
    return [*counts, previous - ranks - 1, ranks]


def tallied_log_psi(problem: Problem, n: Array, order: int) -> Array:
    family = problem.family
    measure = problem.prior.measure(family)
    target = measure.target(problem.theta0)
    chances = family.probabilities(problem.theta1)
    truth = RareOutcomes.of(chances, n, order)
    size = _BLOCK_WITH_QUADRATURE if measure.slabs else _BLOCK
    count = _choose(n + family.outcomes - 1, family.outcomes - 1)

    def add_block(i: Array, total: Scaled) -> Scaled:
        ranks = i * size + np.arange(float(size))
        counts = tallies_at(jnp.minimum(ranks, count - 1), n, family.outcomes)
        k, p = jnp.stack(counts), truth.chances
        log_chance = gamma_density(k + 1, n * p, minus_product(k + 1, n, p)).to_log().sum(axis=0)
        likelihood = family.likelihood(target.theta, counts)
        marginal = measure.joint(likelihood).sum()
        terms = Scaled(log_chance, truth.factor(k, n).prod(axis=0)) * likelihood.zeros() / marginal
        return total + terms.where((marginal.factor != 0) & (ranks < count)).sum()

    nothing = Scaled(jnp.array(-jnp.inf), jnp.zeros(()))
    total = lax.fori_loop(0, jnp.ceil(count / size).astype(int), add_block, nothing)
    # Independent Poisson counts are multinomial, given their sum.
    total = (total / gamma_density(n + 1, n, 1.0)).where(n > 0, Scaled(0.0))
    log_psi = jnp.where(total.live_log == -jnp.inf, -jnp.inf, (target.prior * total).to_log())
    at_atoms = [family.probabilities(measure.atoms)] if len(measure.atoms) else []
    edges = family.probabilities(target.theta), *at_atoms
    guards = edge_guard(chances, measure.weights.factor, *edges) + near_edge_guard(order, *edges)
    return log_psi + guards + truth.guard
