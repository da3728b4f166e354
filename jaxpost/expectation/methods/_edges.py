"""Exact derivatives in a parameter that lies at a small distance d from an edge of its range.

A term of ψ holds d^k. As exp(k · log d), its second derivative is a difference of two numbers of
the size d^(k − 2), although for k = 1 it is 0. And a term with k = 2 may underflow, although its
second derivative is not small. So such a parameter is frozen, and each term is multiplied by the
Taylor polynomial of (1 + δ/d)^k, where δ is 0 but carries the derivative.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractCountFamily, AbstractFamily
from jaxpost.numerics import Scaled

# Beyond either limit the logarithm loses few digits, and the polynomial starts to cancel instead.
_NEAR = 0.05
_FEW_DEVIATIONS = 4.0
_LEAST_UNLIFTED = 1e-280  # A smaller power of d would underflow, unless it is lifted.
_LEAST_POWER = 1e-9  # This leaves a derivative about six digits.


def near_edge_guard(order: int, *distances: Array) -> Array:
    """0, but with NaN for each derivative whose digits a sum without an `Edge` would lose.

    The derivative of order m + 1 is rounded by about 1e-16 / d^m.
    """
    guard = 0.0
    for d in distances:
        for m in range(1, order):
            step = jnp.where(d**m < _LEAST_POWER, d - lax.stop_gradient(d), 1.0)
            guard += 0.0 * (step ** (m + 0.5)).sum()
    return guard


def formula_edge_guard(family: AbstractFamily, thetas: Array, n: Array, order: int) -> Array:
    """The same for a user's family of counts, whose formulas do not say which powers they hold."""
    if not (family.is_checked and family.lattice):
        return 0.0
    distance = jnp.minimum(thetas - family.space.low, family.space.high - thetas)
    is_few = family.statistic(lax.stop_gradient(thetas), n).scale < _FEW_DEVIATIONS
    return near_edge_guard(order, jnp.where(is_few, distance, 1.0))


def headroom(terms: Scaled) -> Array:
    """How far each log lies below that of the greatest live term along the first axis."""
    terms = lax.stop_gradient(terms)
    return jnp.where(jnp.isnan(terms.log), -jnp.inf, terms.live_log).max(axis=0) - terms.log


class Perturbation(NamedTuple):
    """The factor 1 + δ/d, whose `step` δ is 0 but has derivatives."""

    step: Array
    log_distance: Array
    order: int

    def power(self, exponent: Array, room: Array, in_log: Array = None) -> Scaled:
        """The factor to a power. Up to `room` moves from its `factor` to its `log`.

        That lifts a negligible term into the range of floats, where its derivatives survive.
        Where `in_log` holds, the power is all in the `log`. That suits a term that leads a sum,
        and so passes its steep slope on to the log of the sum.
        """
        count = jnp.where(exponent >= 0, jnp.minimum(jnp.ceil(exponent), self.order), self.order)
        lift = jnp.where(room > 0, jnp.minimum(room, -count * self.log_distance), 0.0)
        lift, coefficient, factor = lax.stop_gradient(lift), 1.0, 0.0
        for m in range(self.order + 1):
            monomial = Scaled(-m * self.log_distance - lift, coefficient * self.step**m)
            factor += monomial.relative_to(0.0)
            coefficient *= (exponent - m) / (m + 1)
        if in_log is None:
            return Scaled(lift, factor)
        log = exponent * jnp.log1p(self.step * jnp.exp(-self.log_distance))
        return Scaled(log).where(in_log & (exponent != 0), Scaled(lift, factor))


class Edge(NamedTuple):
    """A parameter, frozen if it is near an edge, and the way to give it its derivatives back."""

    theta: Array
    is_high: Array
    distance: Array
    perturbation: Perturbation | None
    """None for a family whose range includes no edge."""

    @staticmethod
    def of(family: AbstractFamily, theta: Array, n: Array, order: int) -> "Edge":
        if not isinstance(family, AbstractCountFamily):
            return Edge(theta, False, 0.0, None)
        space, still = family.space, lax.stop_gradient(theta)
        below = still - space.low if space.includes_low else jnp.inf
        above = space.high - still if space.includes_high else jnp.inf
        distance, is_high = jnp.minimum(below, above), above < below
        is_near = (distance > 0) & (distance < _NEAR)
        is_near &= family.statistic(still, n).scale < _FEW_DEVIATIONS
        step = jnp.where(is_near, jnp.where(is_high, still - theta, theta - still), 0.0)
        perturbation = Perturbation(step, jnp.log(jnp.where(is_near, distance, 1.0)), order)
        distance = jnp.where(is_near, distance, 0.0)
        return Edge(jnp.where(is_near, still, theta), is_high, distance, perturbation)

    def factor(
        self, kernel: Any, room: Array, sign: Array = 1.0, less: float = 0.0, in_log: Array = None
    ) -> Scaled:
        """The kernel at the parameter over that at its frozen copy, to the power `sign`.

        The kernel of a conjugate law has exponents that are `less` by 1 than its parameters.
        """
        if self.perturbation is None:
            return Scaled(0.0)
        exponent, log_rest = kernel.beside_edge(
            self.is_high, self.distance, self.perturbation.step, less
        )
        return self.perturbation.power(sign * exponent, room, in_log) * Scaled(sign * log_rest)


class ShortTime(NamedTuple):
    """The same for the time for which a process of counts is watched, whose edge is at 0."""

    n: Array
    perturbation: Perturbation | None

    @staticmethod
    def of(family: AbstractFamily, theta: Array, n: Array, order: int) -> "ShortTime":
        if not isinstance(family, AbstractCountFamily) or family.least_real_n is None:
            return ShortTime(n, None)
        still = lax.stop_gradient(n)
        is_near = (still < _NEAR) & (family.statistic(theta, still).scale < _FEW_DEVIATIONS)
        step, log_n = jnp.where(is_near, n - still, 0.0), jnp.where(is_near, jnp.log(still), 0.0)
        return ShortTime(jnp.where(is_near, still, n), Perturbation(step, log_n, order))

    def factor(self, theta: Array, count: Array, room: Array) -> Scaled:
        """The chance of a Poisson count at the time n over that at its frozen copy."""
        if self.perturbation is None:
            return Scaled(0.0)
        return self.perturbation.power(count, room) * Scaled(-theta * self.perturbation.step)


class RareOutcomes(NamedTuple):
    """The same for the probabilities of finitely many outcomes, as a column."""

    chances: Array
    perturbation: Perturbation | None
    guard: Array
    """The `near_edge_guard` of those that are not frozen."""

    @staticmethod
    def of(chances: Array, n: Array, order: int) -> "RareOutcomes":
        chances = chances[:, None]
        if order < 2:
            return RareOutcomes(chances, None, 0.0)
        still = lax.stop_gradient(chances)
        is_near = (still < _NEAR) & (n * still < _FEW_DEVIATIONS**2)
        is_near &= still**order > _LEAST_UNLIFTED
        step = jnp.where(is_near, chances - still, 0.0)
        perturbation = Perturbation(step, jnp.log(jnp.where(is_near, still, 1.0)), order)
        guard = near_edge_guard(order, jnp.where(is_near, 1.0, chances))
        return RareOutcomes(jnp.where(is_near, still, chances), perturbation, guard)

    def factor(self, exponent: Array, rate: Array) -> Array:
        """p^exponent · exp(−rate · p) at each probability p, over that at its frozen copy."""
        if self.perturbation is None:
            return jnp.ones((1, 1))
        return self.perturbation.power(exponent, 0.0).to_float() * jnp.exp(
            -rate * self.perturbation.step
        )
