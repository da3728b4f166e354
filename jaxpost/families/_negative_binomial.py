"""Failures before a fixed number of successes."""

from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp
from jax import lax, random

from jaxpost.engine import Array, ArrayLike, Requirement, as_real, whole
from jaxpost.families._base import MAX_TRIALS, AbstractCountFamily, Linear, Stages
from jaxpost.families._model import Space, log_near_one, root_gap
from jaxpost.families._poisson import poisson_draws
from jaxpost.kernels import AbstractLikelihood, BetaKernel
from jaxpost.numerics import Domain, Scaled, Split, log


class _AbstractFailures(AbstractCountFamily):
    """The statistic counts the failures before `base(n)` successes."""

    space: ClassVar[Space] = Space(0.0, 1.0, includes_high=True)
    kernel: ClassVar[type[AbstractLikelihood]] = BetaKernel
    slope: ClassVar[int] = 1

    def odds(self, theta: Array) -> Array:
        return 1 - theta

    def predictive_odds(self, prior: BetaKernel, n: Array) -> tuple[Linear, Linear]:
        size = prior.successes + prior.failures
        return Linear(0.0, 1, prior.failures), Linear(self.base(n), 1, size)

    def statistic(self, theta: Array, n: Array) -> Domain:
        failures = self.base(n) * (1 - theta)
        return Domain(0.0, jnp.inf, failures / theta, jnp.sqrt(failures) / theta)

    def likelihood(self, pivot: Array, n: Array, u: Split) -> BetaKernel:
        return BetaKernel.at(pivot, Split(self.base(n)), u)

    def occupation(self, theta: Array, n: Array, u: Split) -> Scaled:
        # The chance that the trials pass through base(n) successes and u failures.
        likelihood, trials = self.likelihood(theta, n, u), self.base(n) + u.value
        return likelihood.times(likelihood.flat()).density() / Scaled(log(1 + trials))

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        # Of the paths through that point, this share end in a success.
        share = self.base(n) / (self.base(n) + u.value)
        return self.occupation(theta, n, u) * Scaled(log(share))

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        tails = jnp.sqrt((1 - theta0) * (1 - theta1))
        theta2 = (theta0 + theta1 * (1 - theta0)) / (1 + tails)
        shortfall = root_gap(1 - theta0, 1 - theta1, (theta1 - theta0) / theta2)
        log_w = log_near_one((theta0 / theta2) * (theta1 / theta2), shortfall)
        return theta2, self.base(1.0) * log_w


class Geometric(_AbstractFailures):
    """The failures x before a success: P(x) = θ (1 − θ)^x, for θ in (0, 1].

    Examples
    --------
    >>> Geometric()
    Geometric()
    """

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        return jnp.floor(random.exponential(key, shape) / -jnp.log1p(-theta))

    def stage_statistic(self, theta: Array, n: Array) -> Domain:
        return self.statistic(theta, n + 1)


class NegativeBinomial(_AbstractFailures):
    """The failures x before r successes: P(x) = C(x + r − 1, x) θ^r (1 − θ)^x, for θ in (0, 1].

    Parameters
    ----------
    successes
        r, a whole number from 1 to 10⁹.

    Examples
    --------
    >>> NegativeBinomial(successes=3)
    NegativeBinomial(successes=3.0)
    """

    successes: Array

    def __init__(self, successes: ArrayLike) -> None:
        self.successes = as_real("successes", successes)

    def requirements(self) -> Iterator[Requirement]:
        yield whole("successes", self.successes, 1, MAX_TRIALS)

    def base(self, n: Array) -> Array:
        return n * lax.stop_gradient(self.successes)

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        first, second = random.split(key)
        means = random.gamma(first, self.base(1.0), shape) * (1 - theta) / theta
        return poisson_draws(second, means, shape)

    def stages(self, n: Array) -> Stages:
        return Stages.observations(Geometric(), self.base(n), self.successes)
