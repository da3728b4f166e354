"""Derivatives for few counts, with atoms and conjugate densities: equation (11) as it is written.

    ψ(n) = Σ_k P_θ1(k) · prior(θ0) · L_k(θ0) / ∫ L_k d prior

Every factor is a plain logarithm, so the program is a tenth of the size of the adaptive sum, and
JAX differentiates it as it stands. Plain logarithms cancel for many data, near an edge and for a
faint component, and such cells are declined.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, Batch
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._request import Request
from jaxpost.families import AbstractCountFamily
from jaxpost.numerics import Split
from jaxpost.priors import Measure

_MOST_DATA = 512  # The logs then stay below 4,000, and their rounding below 1e-12.
_MOST_COMPONENTS = 8  # A Hessian's work grows as the cube of their number.
_MOST_GRADIENTS = 1024  # They take about 10 ms, where the ratio recurrence compiles for seconds.
_BLOCK = 32  # Counts at a time: a few vectors, and little waste at a small n.
_FALL = 70.0  # A second derivative can lift a term by the square of the inverse of a weight, e^28.

# A second derivative is rounded by about 1e-16 over the square of each of these.
_LEAST_DISTANCE, _LEAST_SHAPE, _LEAST_WEIGHT = 1e-3, 1e-2, 1e-6
# Nearer to 1 than this, the second derivatives of ψ are mostly cancellation.
_LEAST_SHORTFALL = 1e-6


def suits(batch: Batch, request: Request) -> bool:
    """For Hessians, and for so few gradients that their time is mostly compilation."""
    family, prior = batch.problem.family, batch.problem.prior
    is_few = max(batch.job_size, 1) * batch.length <= _MOST_GRADIENTS
    is_wanted = request.order == 2 or (request.order == 1 and is_few)
    return (
        is_wanted
        and not request.moves_n
        and batch.size_bound <= _MOST_DATA
        and isinstance(family, AbstractCountFamily)
        and prior.is_proper
        and not prior.needs_quadrature(family)
        and prior.listed_atoms().shape[-1] + prior.densities <= _MOST_COMPONENTS
    )


def log_psi(problem: Problem, n: Array, order: int) -> Array:
    """For one problem and one n."""
    family: Any = problem.family
    measure: Any = problem.prior.measure(family)
    count, is_present = len(measure.atoms), measure.weights.log > -jnp.inf
    log_weights = jnp.where(is_present, measure.weights.to_log(), -jnp.inf)
    theta0, mass, is_atom = Measure(measure.atoms, (), measure.weights[:count]).target(
        problem.theta0
    )

    no_data = family.likelihood(theta0, 0.0, Split(0.0))
    laws = [slab.law(no_data) for slab in measure.slabs]
    bases = [log_weights[c] - law.plain_log_area() for c, law in enumerate(laws, count)]
    log_prior = mass.to_log()
    if laws:
        heights = jnp.stack(
            [base + law.plain_log(theta0) for base, law in zip(bases, laws, strict=True)]
        )
        log_density = jax.nn.logsumexp(heights) - no_data.flat().plain_log(theta0)
        log_prior = jnp.where(is_atom, log_prior, log_density)

    def add_block(state: tuple[Array, ...]) -> tuple[Array, ...]:
        first, log_ways, top, total, _ = state
        k = first + np.arange(_BLOCK)
        # The number of samples with each count, from the ratios of Panjer's class.
        steps = jnp.log(jnp.maximum(family.base(n) + family.slope * k, 0) / (k + 1))
        log_ways = log_ways + jnp.append(0.0, steps.cumsum())
        likelihood = family.likelihood(theta0, n, Split(jnp.minimum(k, family.support(n)[1])))
        joint = [log_weights[:count, None] + likelihood.plain_log(measure.atoms[:, None])]
        joint += [
            base + likelihood.times(law).plain_log_area()
            for base, law in zip(bases, laws, strict=True)
        ]
        posterior = likelihood.plain_log(theta0) - jax.nn.logsumexp(jnp.vstack(joint), axis=0)
        terms = log_ways[:-1] + likelihood.plain_log(problem.theta1) + posterior
        higher = lax.stop_gradient(jnp.maximum(top, terms.max()))
        total = total * jnp.exp(top - higher) + jnp.exp(terms - higher).sum()
        # The terms are log-concave, so once they have fallen they stay down.
        return first + _BLOCK, log_ways[-1], higher, total, terms[-1] > higher - _FALL

    def is_open(state: tuple[Array, ...]) -> Array:
        return state[-1] & (state[0] < _MOST_DATA)

    start = 0.0, 0.0, -jnp.inf, 0.0, True
    *_, top, total, is_unfinished = lax.while_loop(is_open, add_block, start)
    value = log_prior + top + jnp.log(total)

    thetas, space = jnp.hstack([theta0, problem.theta1, measure.atoms]), family.space
    shapes = jnp.hstack([1.0, *(x for slab in measure.slabs for x in jax.tree.leaves(slab.prior))])
    is_plain = [
        ~is_unfinished & (family.base(n) <= _MOST_DATA) & jnp.isfinite(value),
        (jnp.minimum(thetas - space.low, space.high - thetas) >= _LEAST_DISTANCE).all(),
        ((shapes >= _LEAST_SHAPE) & (shapes <= _MOST_DATA / 2)).all(),
        (~is_present | (log_weights >= np.log(_LEAST_WEIGHT))).all(),
        ~is_atom | (value < -_LEAST_SHORTFALL) | (order < 2),
    ]
    return value * jnp.where(functools.reduce(jnp.logical_and, is_plain), 1.0, jnp.nan)
