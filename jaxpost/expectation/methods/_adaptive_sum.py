"""The method that serves every family, prior and n: ψ(n) = π(θ0) · E_θ1[1 / R(u)].

Here u is the sufficient statistic, and R(u) is its marginal likelihood over its likelihood at θ0.
R is a mixture of exponentials in u, and so is log-convex. The summand is therefore log-concave
whenever the base measure is, and the integrator finds its one peak and works outwards from it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.expectation._problem import Problem
from jaxpost.families import AbstractFamily
from jaxpost.kernels import AbstractLikelihood
from jaxpost.numerics import Domain, Scaled, Split, nonzero
from jaxpost.priors import Measure

# How far below the peak, in logs, terms can be summed. Much deeper ones underflow.
MAX_DEPTH = 600.0
# Data this much less likely, in logs, than those typical of θ0 cannot add to ψ, even when they are
# weighted by the largest float.
_REMOTE = 2000.0
# A density of weight 0 makes the summand a mixture of log-concave ones, which may dip this far, in
# logs, between two peaks.
_DEEP_VALLEY = 1e6


def tolerance(problem: Problem, statistic: Domain) -> Array:
    """The relative error to allow each panel. It is no finer than the likelihoods are rounded."""
    signal = jnp.abs(statistic.guess) / jnp.maximum(statistic.scale, 1e-300)
    return jnp.minimum(4 * EPSILON * signal, 1e-11) + (3e-13 if problem.prior.is_named else 3e-11)


def law_error(family: AbstractFamily, theta: Array, n: Array) -> Array:
    """How far a user's law is from having mass 1 and the mean that its log-partition implies."""
    statistic = family.statistic(theta, n)

    def law(u: Split) -> Scaled:
        deviations = u.minus(statistic.guess) / statistic.scale
        return Scaled(family.probability(theta, n, u).log, jnp.stack([deviations**0, deviations]))

    mass, bias = family.total(
        law,
        statistic,
        tolerance=1e-11 + family.rounding(theta, n),
        channels=2,
        valley=0.0 if family.log_concave else jnp.inf,
    ).to_float()
    return jnp.maximum(jnp.abs(mass - 1), jnp.abs(bias) / 100)


class Term(NamedTuple):
    """The term of ψ at each of a row of statistics."""

    value: Scaled
    """Its factor has a row for each channel, and the first is the term itself."""
    shares: Scaled
    """For each component of the prior that adds 0 to R, its derivative's share of R."""


class Summand(NamedTuple):
    """What the term of ψ at a statistic u is made of."""

    family: AbstractFamily
    measure: Measure
    theta0: Array
    theta1: Array
    n: Array

    @property
    def statistic(self) -> Domain:
        return self.family.statistic(self.theta1, self.n)

    @property
    def rounding(self) -> Array:
        return sum(self.family.rounding(theta, self.n) for theta in (self.theta0, self.theta1))

    def likelihood(self, u: Split, chance: Scaled) -> tuple[AbstractLikelihood, Array]:
        """The likelihood of u against θ0, and whether its `chance` is large enough to count."""
        family, statistic = self.family, self.statistic
        if not family.is_checked:
            return family.likelihood(self.theta0, self.n, u), True
        # A user's formulas need not hold far out, or very near an end, so such data are left out.
        # That is safe, because the data that are typical of θ0 alone give ψ far more than they do.
        typical = family.statistic(self.theta0, self.n).guess
        least_chance = 1.01 * family.probability(self.theta1, self.n, Split(typical)).log - _REMOTE
        is_remote = chance.log < least_chance
        nearest = statistic.low if family.lattice else jnp.minimum(typical, statistic.guess)
        rim = jnp.nan_to_num(statistic.low + 1e-100 * (nearest - statistic.low), nan=-jnp.inf)
        u = Split(jnp.where(is_remote, statistic.guess, jnp.maximum(u.value, rim)))
        return family.likelihood(self.theta0, self.n, u), ~is_remote

    def term(self, u: Split) -> Term:
        chance = self.family.probability(self.theta1, self.n, u)
        likelihood, counts = self.likelihood(u, chance)
        joint = self.measure.joint(likelihood)
        live = joint.where(joint.factor != 0).sum()
        term = (chance * likelihood.zeros() / live).where((live.factor != 0) & counts)
        shares = (joint / live).where((joint.factor == 0) & (live.factor != 0))
        return Term(Scaled(term.log, term.factor[None]), shares)

    def depth(self, order: int) -> Array:
        """The extra range, in logs, that the sum must cover for a derivative of this order.

        An atom of weight w adds O(w) to ψ, but O(1) to ∂ψ/∂w.
        """
        small = smallness(self.family, self.measure)
        return -order * jnp.where(small > -jnp.inf, small, 0.0).min() if order else 0.0

    def checked(self, total: Scaled) -> Scaled:
        """The total, or NaN if a user's law is too far from being one to give it."""
        if not self.family.is_checked:
            return total
        error = law_error(*lax.stop_gradient((self.family, self.theta1, self.n)))
        allowed = self.family.accuracy * jnp.maximum(jnp.abs(total.log), 1.0)
        is_sound = (error < allowed) & (self.rounding < allowed)
        return total * Scaled(jnp.where(is_sound, 0.0, jnp.nan))


def expectation(
    problem: Problem, parts: Summand, terms: Callable[[Split], Term], order: int, channels: int = 1
) -> Scaled:
    """The sum of the terms for each channel, right in its derivatives up to `order`.

    Notes
    -----
    A component with weight 0, or an atom that cannot produce u, is dormant: it adds nothing to R,
    yet it has a derivative, and that can come from values of u that carry none of ψ. So with L the
    live part of R and D the dormant part, 1/R is expanded as Σ (−D)^m / L^(m + 1) up to `order`,
    and each product of dormant components is summed around its own peak.
    """
    family, measure, statistic = parts.family, parts.measure, parts.statistic

    def of_product(dormant: list[Array]) -> Scaled:
        """E[Π D_c / L^(m + 1)] over the m components c that are named; −1 names none."""

        def summand(u: Split) -> Scaled:
            term, shares = terms(u)
            steering = term.factor[:1]
            for c in dormant:
                term *= shares[c].where(c >= 0, Scaled(0.0))
            return Scaled(term.log, jnp.vstack([steering, term.factor])) if dormant else term

        guess, concave = statistic.guess, True
        for c in dormant:
            concave &= c < len(measure.atoms)
            if len(measure.atoms):
                at_edge = (c >= 0) & (_clearance(family, measure)[c] == 0)
                guess = jnp.where(at_edge, family.statistic(measure.atoms[c], parts.n).guess, guess)
        return family.total(
            summand,
            statistic._replace(guess=guess),
            tolerance=tolerance(problem, statistic) + parts.rounding,
            channels=channels + bool(dormant),
            valley=jnp.where(concave, 0.0, _DEEP_VALLEY) if family.log_concave else jnp.inf,
            depth=jnp.minimum(parts.depth(order), MAX_DEPTH),
        )[-channels:]

    if order == 0:
        return of_product([])
    is_dormant = smallness(family, measure) == -jnp.inf
    choices, base = (
        jnp.append(-1, jnp.nonzero(is_dormant, size=len(is_dormant))[0]),
        1 + is_dormant.sum(),
    )
    coefficients = np.array([(-1) ** m / math.comb(order, m) for m in range(order + 1)])

    def add_product(index: Array, total: Scaled) -> Scaled:
        dormant = [choices[index // base**place % base] for place in range(order)]
        coefficient = jnp.asarray(coefficients)[sum(c >= 0 for c in dormant)]
        return total + of_product(dormant) * Scaled(0.0, coefficient)

    nothing = Scaled(jnp.full(channels, -jnp.inf), jnp.zeros(channels))
    return lax.fori_loop(0, base**order, add_product, nothing)


def adaptive_psi(problem: Problem, n: Array, order: int = 0) -> Scaled:
    """ψ(n) for one problem. An `order` of 1 makes its gradient right, except in n."""
    family, measure = problem.family, problem.prior.measure(problem.family)
    target = measure.target(problem.theta0)
    parts = Summand(family, measure, target.theta, problem.theta1, nonzero(n))
    total = parts.checked(expectation(problem, parts, parts.term, order)[0])
    total = total.where(n > 0, Scaled(0.0))
    return (target.prior * total).where(~is_impossible(target.prior, total))


def is_impossible(prior: Scaled, total: Scaled) -> Array:
    """Whether no data can arise, which gives ψ = 0 although the prior's density is infinite."""
    return (prior.log == jnp.inf) & (total.factor == 0)


def smallness(family: AbstractFamily, measure: Measure) -> Array:
    """For each component, the log of its weight times its clearance: −∞ if it can be dormant.

    A derivative in the component can exceed its share of a term by the inverse of that product.
    """
    logs = jnp.minimum(measure.weights.to_log(), 0.0) + jnp.log(_clearance(family, measure))
    return lax.stop_gradient(jnp.where(measure.weights.log == -jnp.inf, 0.0, logs))


def _clearance(family: AbstractFamily, measure: Measure) -> Array:
    """Each component's distance, up to 1, from an end of the parameter space that θ can reach."""
    space, atoms = family.space, lax.stop_gradient(measure.atoms)
    distance = jnp.ones_like(atoms)
    if space.includes_low:
        distance = jnp.minimum(distance, atoms - space.low)
    if space.includes_high:
        distance = jnp.minimum(distance, space.high - atoms)
    return jnp.append(distance, jnp.ones(len(measure.slabs)))
