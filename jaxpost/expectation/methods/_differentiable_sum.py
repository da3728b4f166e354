"""The adaptive sum, written so that its higher derivatives keep their digits.

To tell how many they keep, each term is also multiplied by random numbers of the size of its
rounding, and those copies are summed beside it. The derivatives of those sums are samples of the
rounding error in the derivatives of ψ.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.expectation._problem import Problem
from jaxpost.expectation.methods._adaptive_sum import MAX_DEPTH, Summand, Term, expectation
from jaxpost.expectation.methods._edges import Edge, Perturbation, ShortTime, headroom
from jaxpost.expectation.methods._request import Request
from jaxpost.numerics import Scaled, Split
from jaxpost.priors import Measure

NOISES = 3  # The largest of three samples is seldom far below their deviation.
# The sum goes on for about twice this, in logs, beyond its depth. A term that is this far beyond
# shows what the sum leaves out.
_RIM = 20.0
_OPERATIONS = 8.0  # Roughly how many roundings a term has, beside those of its two large logs.
_STEEP = 30.0  # From this |log| on, the squared slope of a sum swamps its second derivative.
# A term within this of the total, in logs, adds far more to the curvature of log ψ than to its
# rounding.
_LEADING = 5.0
_SATURATED = -1e-3  # Above this log ψ, the slope in θ0's own weight is mostly cancellation.


class Sum(NamedTuple):
    """ψ = prior · total, and samples of its relative rounding error."""

    prior: Scaled
    total: Scaled
    noise: Array


class _Refinement(NamedTuple):
    """The terms are summed a second time if the first sum shows that their derivatives cancel."""

    is_second: Array
    log_total: Array
    is_centred: Array
    common: Array
    """Its value is 0. If `is_centred`, it has the derivatives of `log_total`, and is subtracted
    from the log of each term, so that the slope which they share is never squared."""
    holds_prior: Array
    """Whether the derivatives of θ0's own weight are taken inside the terms."""


class _Terms(NamedTuple):
    """The parts of a term, with each parameter that is near an edge frozen."""

    parts: Summand
    truth: Edge
    pivot: Edge
    components: Edge
    short_time: ShortTime
    is_own: Array
    """Over the components: the atom at θ0, if there is just one."""
    own_weight: Perturbation

    @staticmethod
    def of(parts: Summand, prior: Scaled, is_atom: Array, order: int) -> "_Terms":
        family, measure, theta0, theta1, n = parts
        count = len(measure.atoms)
        truth, pivot = (Edge.of(family, theta, n, order) for theta in (theta1, theta0))
        # A density is near no edge, and neither is NaN.
        places = jnp.append(measure.atoms, jnp.full(len(measure.slabs), jnp.nan))
        components = Edge.of(family, places[:, None], n, order)
        frozen = Measure(components.theta[:count, 0], measure.slabs, measure.weights)
        equal = (places == theta0) & is_atom & (measure.weights.log > -jnp.inf)
        is_own = equal & (equal.sum() == 1) & (prior.factor != 0)
        weight, still = prior.to_float(), lax.stop_gradient(prior.to_float())
        own_weight = Perturbation(
            jnp.where(is_own.any(), weight - still, 0.0),
            jnp.log(jnp.where(is_own.any() & (still > 0), still, 1.0)),
            order,
        )
        parts = Summand(family, frozen, pivot.theta, truth.theta, n)
        short_time = ShortTime.of(family, theta1, n, order)
        return _Terms(parts, truth, pivot, components, short_time, is_own[:, None], own_weight)

    def at(self, u: Split, refinement: _Refinement) -> Term:
        family, measure, _, theta1, n = self.parts
        holds_prior = refinement.holds_prior
        chance = family.probability(theta1, self.short_time.n, u)
        likelihood, counts = self.parts.likelihood(u, chance)
        joint = measure.joint(likelihood)
        is_live, leads = joint.factor != 0, jnp.array(False)
        if len(measure.atoms):
            # With A the part of θ0's own atom and X the rest, the posterior is written as
            # 1 / (1 + X/A) where A leads and as A / (A + X) elsewhere, so that nothing cancels.
            leads = (self.is_own & is_live & (headroom(joint) <= 0)).any(axis=0)
            moved = joint * self.components.factor(likelihood, headroom(joint))
            moved *= self.pivot.factor(likelihood, headroom(moved), -1.0 * leads)
            moved *= self.own_weight.power(-1.0 * (leads & holds_prior), headroom(moved))
            own = lax.stop_gradient(joint).where(holds_prior, joint)
            joint = own.where(self.is_own & leads, moved)
        live = _led_sum(joint.where(is_live))
        is_possible = (live.factor != 0) & counts
        posterior = (likelihood.zeros() / live).where(is_possible)
        term = (chance * posterior / Scaled(refinement.common)).where(is_possible)

        in_log = refinement.is_centred & (term.log > refinement.log_total - _LEADING)
        room = jnp.minimum(headroom(posterior), headroom(term))
        term *= self.pivot.factor(likelihood, room, 1.0 - leads, in_log=in_log)
        if len(measure.atoms):
            term *= self.own_weight.power(1.0 * (~leads & holds_prior), 0.0)
        if self.truth.perturbation is not None:
            term *= self.truth.factor(
                family.likelihood(theta1, n, u), headroom(term), in_log=in_log
            )
        term *= self.short_time.factor(theta1, u.value, headroom(term))
        term, shares = term.where(is_possible), (joint / live).where(~is_live & is_possible)
        size = jnp.where(is_possible & (chance.log > -jnp.inf), abs(chance.log) + abs(live.log), 0)
        # If the deepest terms in reach still add to a derivative, so may those beyond it.
        is_deepest = refinement.is_second & (term.log < refinement.log_total - MAX_DEPTH - _RIM)
        error = jnp.where(is_deepest, 1.0, _rounding(self.parts, size))
        noise = error * np.random.default_rng(0).normal(size=(NOISES, len(error)))
        channels = jnp.vstack([jnp.ones_like(error), noise])
        return Term(Scaled(term.log, term.factor * channels), shares)


def _led_sum(parts: Scaled) -> Scaled:
    """Their sum, with the slope of the greatest part in its `log`, where it is never squared."""
    lead = jnp.take_along_axis(parts.log, parts.to_log().argmax(axis=0)[None], axis=0)
    lead = Scaled(jnp.where(jnp.isfinite(lead), lead, 0.0))
    return lead[0] * (parts / lead).sum()


def _rounding(parts: Summand, size: Array) -> Array:
    """The relative error of a term that was formed from logs of this size."""
    return lax.stop_gradient(EPSILON * (_OPERATIONS + size) + parts.rounding)


def count_variance(parts: Summand) -> Array:
    """The variance of the slope of a term's log in log n, roughly."""
    return parts.statistic.scale**2 if parts.family.lattice else parts.n


def _plain_sum(problem: Problem, parts: Summand, prior: Scaled) -> Sum:
    """For a first derivative, which cancels only in n, and there by a known amount."""
    total = parts.checked(expectation(problem, parts, parts.term, 1)[0])
    n, variance = lax.stop_gradient((parts.n, count_variance(parts)))
    noise = _rounding(parts, abs(total.log)) * jnp.sqrt(variance) * (parts.n - n) / n
    return Sum(prior, total, jnp.full(NOISES, noise))


def differentiable_sum(
    problem: Problem, parts: Summand, prior: Scaled, is_atom: Array, derivative: Request
) -> Sum:
    """E_θ1[1 / R] for the `parts`. `is_atom` says whether `prior` is the weight of their θ0."""
    order = derivative.order
    if order == 1:
        return _plain_sum(problem, parts, prior)
    terms = _Terms.of(parts, prior, is_atom, order)

    def refined(total: Scaled) -> _Refinement:
        log_total = total.to_log()
        still = lax.stop_gradient(log_total)
        is_steep = (abs(still) > _STEEP) | (terms.truth.distance > 0) | (terms.pivot.distance > 0)
        is_steep &= derivative.of_log
        holds_prior = terms.is_own.any() & (still + prior.to_log() > _SATURATED)
        is_wanted = (is_steep | holds_prior | (parts.depth(order) > MAX_DEPTH)) & jnp.isfinite(
            still
        )
        is_centred = is_steep & ~holds_prior
        common = jnp.where(is_centred, log_total - still, 0.0)
        return _Refinement(is_wanted, still, is_centred, common, holds_prior)

    # One loop runs both passes, so the sum compiles once.
    def one_pass(state: tuple[Array, Scaled, _Refinement]) -> tuple[Array, Scaled, _Refinement]:
        refinement = state[2]
        at = functools.partial(terms.at, refinement=refinement)
        totals = expectation(problem, parts, at, order, 1 + NOISES)
        following = refined(totals[0])
        repeats = ~refinement.is_second & following.is_second
        pairs = zip(following, refinement, strict=True)
        return repeats, totals, _Refinement(*(jnp.where(repeats, *pair) for pair in pairs))

    no, zeros = jnp.array(False), jnp.zeros(1 + NOISES)
    start = ~no, Scaled(zeros, zeros), _Refinement(no, zeros[0], no, zeros[0], no)
    _, totals, refinement = lax.while_loop(lambda state: state[0], one_pass, start)
    prior = lax.stop_gradient(prior).where(refinement.holds_prior, prior)
    total = parts.checked(totals[0] * Scaled(refinement.common))
    noise = (totals[1:] / totals[0]).to_float()
    if derivative.of_log:
        # A faint term with a steep slope in one variable magnifies the rounding of its slope in
        # another. The large logs round both of those alike, so their part of the noise is left out.
        log, still = total.to_log(), lax.stop_gradient(total.to_log())
        crossed = (noise - lax.stop_gradient(noise)) * (log - still)
        noise += jnp.where(jnp.isfinite(still), crossed / (1 + abs(still) / _OPERATIONS), 0.0)
    return Sum(prior, total, noise)
