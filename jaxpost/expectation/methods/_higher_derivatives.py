"""Higher derivatives of one cell, and those in n, each with its digits or else NaN.

At a large n, log ψ is a large linear term and a small rest, which holds all of its curvature in n.
With a density at θ2, Corollary 11 takes the linear term out exactly. And where the rest is smooth,
its derivatives in n are read from a polynomial through values that lie far apart.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import chebyshev

from jaxpost.engine import EPSILON, Array, N
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._adaptive_sum import Summand, is_impossible
from jaxpost.expectation.methods._differentiable_sum import (
    NOISES,
    Sum,
    count_variance,
    differentiable_sum,
)
from jaxpost.expectation.methods._edges import Edge, formula_edge_guard, headroom
from jaxpost.expectation.methods._normal import mirrored
from jaxpost.expectation.methods._request import Request
from jaxpost.families import ClosedUnderAverages, Normal
from jaxpost.numerics import Scaled, Split, edge_guard, nonzero
from jaxpost.priors import Discrete
from jaxpost.priors._measure import AbstractConjugateSlab

# A derivative stands if its estimated error is within this share of it, or within the floor. The
# estimate is only a sample, so both lie well below the accuracy that the manual states.
_SHARE, _FLOOR = 2e-6, 1e-10

_LEAST_LINEAR_TERM = 30.0  # A smaller one costs too few digits to be worth taking out.
_LEAST_DEVIATION = 4.0  # With fewer counts, ψ is regular at an edge, where θ2 and w are not.
_PLACED = 1e-9  # θ2 may be rounded by this share of its distance from an upper edge.

# Over n ± n/5, the Chebyshev coefficients of log n fall tenfold each, and so reach its rounding.
_REACH, _POINTS = 0.2, chebyshev.chebpts1(15)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_POINTS, len(_POINTS) - 1))
_TO_POWERS = np.linalg.inv(np.vander(_POINTS, increasing=True))
# The variance of the statistic times the size of the log, from which derivatives in n lose so many
# digits that the polynomial is worth its cost: for first derivatives, and for higher ones.
_COSTLY_ONCE, _COSTLY_TWICE = 1e10, 1e4
# On a lattice ψ ripples with n by about exp(−2π² / tilt), and the tilts that matter are below
# √(8 · |log|) over the deviation. This variance for each unit of the log keeps that to e^−140.
_SMOOTH_VARIANCE = 400.0


def _prior_at(problem: Problem, parts: Summand, target: Any, order: int) -> tuple[Scaled, Array]:
    """The prior at θ0, with exact derivatives near an edge, and its relative rounding error."""
    family, measure, theta0, _, _ = parts
    if order == 1:
        return target.prior, 0.0
    if isinstance(problem.prior, Discrete):
        # With the sum of the weights kept apart, a tiny weight's large slope never meets it.
        weights = Scaled.of(problem.prior.weights)
        mass = weights.where(measure.atoms == theta0).sum()
        return mass / Scaled(weights.sum().to_log()), 0.0
    if not measure.slabs:
        return target.prior, 0.0
    edge, weights = Edge.of(family, theta0, 0.0, order), measure.weights[len(measure.atoms) :]
    is_exact = [isinstance(slab, AbstractConjugateSlab) for slab in measure.slabs]
    pairs = list(zip(measure.slabs, is_exact, strict=True))
    densities = [slab.density(edge.theta if exact else theta0)[None] for slab, exact in pairs]
    values = weights * Scaled.concatenate(densities)
    still = lax.stop_gradient(values)
    shares, rooms = (still / still.sum()).to_float(), headroom(still)
    terms, noise = [], 0.0
    for i, slab in enumerate(measure.slabs):
        term = values[i]
        if not isinstance(slab, AbstractConjugateSlab):
            # The higher derivatives of exp(log) are rounded like products of the first.
            change = term.log - lax.stop_gradient(term.log)
            noise += jnp.where(shares[i] > 0, shares[i] * (jnp.expm1(change) - change), 0.0)
        elif edge.perturbation is not None:
            no_data: Any = family.likelihood(edge.theta, 0.0, Split(0.0))
            term *= edge.factor(slab.law(no_data), rooms[i], less=1.0)
        terms.append(term[None])
    density = Scaled.concatenate(terms).sum() if terms[1:] else terms[0][0]
    if not len(measure.atoms):
        return density, 4 * EPSILON * noise
    noise = jnp.where(target.is_atom, 0.0, 4 * EPSILON * noise)
    return target.prior.where(target.is_atom, density), noise


def _at_average(parts: Summand) -> tuple[Summand, Array]:
    """The parts with θ2 for θ0 and θ1 where that saves digits, and log w there; elsewhere 0."""
    family, measure, theta0, theta1, n = parts
    if not (measure.slabs and isinstance(family, ClosedUnderAverages)) or family.is_checked:
        return parts, jnp.zeros(())
    theta2, log_w = family.geometric_average(theta0, theta1)
    log_prior = lax.stop_gradient(measure).target(lax.stop_gradient(theta2)).prior.to_log()
    helps = -n * log_w > _LEAST_LINEAR_TERM + 2 * abs(log_prior)
    helps &= family.space.interior.contains(theta2)
    helps &= EPSILON * abs(theta2) < _PLACED * (family.space.high - theta2)
    if family.lattice:
        helps &= family.statistic(theta2, n).scale > _LEAST_DEVIATION
    partner = theta2
    if isinstance(family, Normal):
        partner = mirrored(theta0, theta1, theta2)
        log_w -= family.geometric_average(theta2, partner)[1]
    theta0, theta1 = jnp.where(helps, theta2, theta0), jnp.where(helps, partner, theta1)
    return parts._replace(theta0=theta0, theta1=theta1), jnp.where(helps, log_w, 0.0)


def _wants_polynomial(parts: Summand, total: Scaled, derivative: Request) -> Array:
    size, variance = 1 + abs(total.to_log()), count_variance(parts)
    is_twice = sum(N in chosen for chosen in derivative.leaves) > 1
    is_costly = variance * size > (_COSTLY_TWICE if is_twice else _COSTLY_ONCE)
    is_smooth = (variance > _SMOOTH_VARIANCE * size) | (not parts.family.lattice)
    return is_costly & is_smooth & (size < jnp.inf)


def _polynomial(logs: Array, n: Array, order: int) -> tuple[Array, Array]:
    """The polynomial through the logs at the `_POINTS`, at n, and samples of its error."""
    still, middle = lax.stop_gradient(n), logs[len(logs) // 2]
    x, rises = (n - still) / (_REACH * still), logs - middle
    value = middle + jnp.polyval((_TO_POWERS[: order + 1] @ rises)[::-1], x)
    # The last coefficients show both the rounding of the logs and what the polynomial leaves out.
    last = (_TO_CHEBYSHEV[-NOISES:] @ rises).at[-1].add(EPSILON * middle / 4)
    return value, 2 * last * jnp.exp((len(logs) - 1) * x)


def _routes(problem: Problem, n: Array, derivative: Request) -> Array:
    """A row for each route, the sum and perhaps the polynomial: the value, then its noises."""
    family, measure = problem.family, problem.prior.measure(problem.family)
    target = measure.target(problem.theta0)
    parts = Summand(family, measure, target.theta, problem.theta1, nonzero(n))
    prior, prior_noise = _prior_at(problem, parts, target, derivative.order)
    if derivative.of_log:  # The derivatives of the log of a factor are differences of its own.
        prior_noise += 4 * EPSILON * prior.factor / nonzero(lax.stop_gradient(prior.factor))
    parts, log_w = _at_average(parts)
    is_atom = target.is_atom & (log_w == 0)

    def at(size: Array) -> Sum:
        return differentiable_sum(problem, parts._replace(n=size), prior, is_atom, derivative)

    def add_size(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """The sum at n itself comes first, as the point −1, and says if the others are wanted."""
        point, end, first, logs = state
        apart = lax.stop_gradient(parts.n) * (1 + _REACH * jnp.asarray(_POINTS)[point])
        found = at(jnp.where(point < 0, parts.n, apart))
        first = jax.tree.map(functools.partial(jnp.where, point < 0), found, first)
        end = jnp.where(_wants_polynomial(parts, first.total, derivative) & (n > 0), len(logs), 0)
        log = jnp.where(point < 0, jnp.nan, found.prior.to_log() + found.total.to_log())
        return point + 1, end, first, logs.at[point].set(log)

    logs = None
    if derivative.moves_n:
        one = Scaled(jnp.zeros(()), jnp.ones(()))
        start = -1, 0, Sum(one, one, jnp.zeros(NOISES)), jnp.full(len(_POINTS), jnp.nan)
        *_, found, logs = lax.while_loop(lambda state: state[0] < state[1], add_size, start)
    else:
        found = at(parts.n)

    total = (found.total * Scaled(n * log_w)).where(n > 0, Scaled(0.0))
    prior = found.prior.where(n > 0, prior)
    prior, total = (x.where(~is_impossible(prior, total)) for x in (prior, total))
    value = prior.to_log() + total.to_log() if derivative.of_log else (prior * total).to_float()
    thetas = jnp.hstack([parts.theta0, parts.theta1, measure.atoms])
    value += formula_edge_guard(family, thetas, n, derivative.order)
    rows = [(value + edge_guard(n), jnp.where(n > 0, found.noise, 0.0) + prior_noise)]
    if logs is not None:
        log, noise = _polynomial(logs, parts.n, derivative.order)
        rows.append((derivative.from_log(log + n * log_w), noise))
    return jnp.stack(
        [jnp.append(x, noise if derivative.of_log else x * noise) for x, noise in rows]
    )


def _over_axes(problem: Problem, derivative: Request, in_n: Array, in_others: Array) -> Array:
    """For each entry of the derivative, the product of a number for each of its variables."""
    sizes, product = [math.prod(x.shape) for x in jax.tree.leaves(problem)] + [1], jnp.ones(())
    for chosen in derivative.leaves:
        is_n = np.repeat([i == N for i in chosen], [sizes[i] for i in chosen])
        product = product[..., None] * jnp.append(jnp.where(is_n, in_n, in_others), 1.0)
    return product


def higher_derivatives(problem: Problem, n: Array, derivative: Request) -> Array:
    """The derivative for one problem and one n, with an axis for each order."""

    def tile(problems: Problem, n: Array) -> Array:
        return _routes(jax.tree.map(lambda x: x[0], problems), n[0], derivative)

    routes = derivative.of(tile, *jax.tree.map(lambda x: x[None], (problem, n)))
    (slopes, *others), sizes = routes[:, 0], abs(routes[:, 1:])
    error, *other_errors = functools.reduce(jnp.maximum, sizes.swapaxes(0, 1))
    if others:
        is_better = (other_errors[0] < error) & (_over_axes(problem, derivative, 0.0, 1.0) == 0)
        slopes = jnp.where(is_better & ~jnp.isnan(slopes), others[0], slopes)
        error = jnp.where(is_better, other_errors[0], error)

    # A derivative near 0 is judged in the units of its variables: n, and the width of a likelihood.
    family, size = problem.family, jnp.maximum(n, 1.0)
    typical = Split(family.statistic(problem.theta0, size).guess)
    width = family.likelihood(problem.theta0, size, typical).mode_and_width()[1]
    floor = _FLOOR * _over_axes(problem, derivative, 1 / size, jnp.fmax(1 / width, 1.0))
    floor *= 1.0 if derivative.of_log else slopes[(-1,) * derivative.order]
    return jnp.where(error > _SHARE * abs(slopes) + floor, jnp.nan, slopes)
