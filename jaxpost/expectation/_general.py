"""The general evaluator: ψ(n) = π(θ0) · E_θ1[1 / R(u)], for any family, prior and n.

R(u) is the marginal likelihood of the statistic u over its likelihood at θ0. It is a mixture of
exponentials in u, hence log-convex, so the summand is log-concave whenever the base measure is.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import EPSILON, Array
from jaxpost.expectation._problem import Problem
from jaxpost.families import AbstractFamily
from jaxpost.numerics import Domain, Scaled, Split, nonzero
from jaxpost.priors import Measure

_MAX_DEPTH = 600.0
_REMOTE = 2000.0
_DEEP_VALLEY = 1e6  # A dormant density makes the summand a mixture of log-concave ones.


def tolerance(problem: Problem, statistic: Domain) -> Array:
    """What to ask of a panel: as much as the rounding in the likelihood ratios allows."""
    signal = jnp.abs(statistic.guess) / jnp.maximum(statistic.scale, 1e-300)
    return jnp.minimum(4 * EPSILON * signal, 1e-11) + (3e-13 if problem.prior.is_named else 3e-11)


def _law_error(family: AbstractFamily, theta: Array, n: Array) -> Array:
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


def general_psi(problem: Problem, n: Array, order: int = 0) -> Scaled:
    """ψ(n) for one problem, right in its derivatives up to `order`.

    Notes
    -----
    A component with weight 0, or an atom that cannot produce u, is dormant: it adds nothing to R,
    yet it has a derivative, and that can come from values of u that carry none of ψ. So with L the
    live part of R and D the dormant part, 1/R is expanded as Σ (−D)^m / L^(m + 1) up to `order`,
    and each product of dormant components is summed around its own peak.
    """
    family, theta1 = problem.family, problem.theta1
    measure = problem.prior.measure(family)
    target = measure.target(problem.theta0)
    size = nonzero(n)
    rounding = family.rounding(theta1, size) + family.rounding(target.theta, size)
    statistic = family.statistic(theta1, size)
    clearance, small = _clearance(family, measure), smallness(family, measure)
    depth = jnp.minimum(-order * jnp.where(small > -jnp.inf, small, 0.0).min(), _MAX_DEPTH)

    least_chance, nearest = -jnp.inf, statistic.guess
    if family.is_checked:  # Data that are typical of θ0 alone give ψ far more than this.
        typical = family.statistic(target.theta, size).guess
        least_chance = 1.01 * family.probability(theta1, size, Split(typical)).log - _REMOTE
        nearest = statistic.low if family.lattice else jnp.minimum(typical, nearest)

    def expectation(dormant: list[Array]) -> Scaled:
        """E[Π D_c / L^(m + 1)] over the m components c that are named; −1 names none."""

        def summand(u: Split) -> Scaled:
            chance = family.probability(theta1, size, u)
            is_remote = chance.log < least_chance
            if family.is_checked:  # A user's formulas need not hold so far out, or so near an end.
                rim = jnp.nan_to_num(
                    statistic.low + 1e-100 * (nearest - statistic.low), nan=-jnp.inf
                )
                u = Split(jnp.where(is_remote, statistic.guess, jnp.maximum(u.value, rim)))
            likelihood = family.likelihood(target.theta, size, u)
            joint = measure.joint(likelihood)
            live = joint.where(joint.factor != 0).sum()
            term = chance * likelihood.zeros() / live
            term = term.where((live.factor != 0) & ~is_remote)
            steering = term.factor
            for c in dormant:
                share = (joint[c] / live).where((joint[c].factor == 0) & (live.factor != 0))
                term *= share.where(c >= 0, Scaled(0.0))
            return Scaled(term.log, jnp.stack([steering, term.factor] if dormant else [steering]))

        guess, concave = statistic.guess, True
        for c in dormant:
            concave &= c < len(measure.atoms)
            if len(measure.atoms):
                at_edge = (c >= 0) & (clearance[c] == 0)
                guess = jnp.where(at_edge, family.statistic(measure.atoms[c], size).guess, guess)
        return family.total(
            summand,
            statistic._replace(guess=guess),
            tolerance=tolerance(problem, statistic) + rounding,
            channels=2 if dormant else 1,
            valley=jnp.where(concave, 0.0, _DEEP_VALLEY) if family.log_concave else jnp.inf,
            depth=depth,
        )[-1]

    if order == 0:
        total = expectation([])
    else:
        sleeping = small == -jnp.inf
        choices = jnp.append(-1, jnp.nonzero(sleeping, size=len(sleeping))[0])
        base = 1 + sleeping.sum()
        coefficients = np.array([(-1) ** m / math.comb(order, m) for m in range(order + 1)])

        def add_term(index: Array, total: Scaled) -> Scaled:
            dormant = [choices[index // base**place % base] for place in range(order)]
            coefficient = jnp.asarray(coefficients)[sum(c >= 0 for c in dormant)]
            return total + expectation(dormant) * Scaled(0.0, coefficient)

        total = lax.fori_loop(0, base**order, add_term, Scaled(jnp.array(-jnp.inf), jnp.zeros(())))

    if family.is_checked:
        error = jnp.maximum(rounding, _law_error(*lax.stop_gradient((family, theta1, size))))
        is_sound = error < family.accuracy * jnp.maximum(jnp.abs(total.log), 1.0)
        total *= Scaled(jnp.where(is_sound, 0.0, jnp.nan))
    psi = target.prior * total.where(n > 0, Scaled(0.0))
    # Impossible data contribute 0, even where the prior's density is infinite.
    return psi.where(~((target.prior.log == jnp.inf) & (psi.factor == 0)))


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
