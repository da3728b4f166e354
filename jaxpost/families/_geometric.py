"""Failures before a success."""

from typing import ClassVar

import jax.numpy as jnp
from jax import random

from jaxpost.engine import Array
from jaxpost.families._base import AbstractCountFamily, Linear
from jaxpost.families._model import Space, log_near_one, root_gap
from jaxpost.kernels import AbstractLikelihood, BetaKernel
from jaxpost.numerics import Domain, Scaled, Split, log


class Geometric(AbstractCountFamily):
    """The failures before a success of probability θ in (0, 1]. The statistic is their sum."""

    space: ClassVar[Space] = Space(0.0, 1.0, includes_high=True)
    kernel: ClassVar[type[AbstractLikelihood]] = BetaKernel
    slope: ClassVar[int] = 1

    def odds(self, theta: Array) -> Array:
        return 1 - theta

    def predictive_odds(self, prior: BetaKernel, n: Array) -> tuple[Linear, Linear]:
        return Linear(0.0, 1, prior.failures), Linear(n, 1, prior.successes + prior.failures)

    def statistic(self, theta: Array, n: Array) -> Domain:
        return Domain(0.0, jnp.inf, n * (1 - theta) / theta, jnp.sqrt(n * (1 - theta)) / theta)

    def likelihood(self, pivot: Array, n: Array, u: Split) -> BetaKernel:
        return BetaKernel.at(pivot, Split(n), u)

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        return self.occupation(theta, n, u) * Scaled(log(n / (n + u.value)))

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        return jnp.floor(random.exponential(key, shape) / -jnp.log1p(-theta))

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        tails = jnp.sqrt((1 - theta0) * (1 - theta1))
        theta2 = (theta0 + theta1 * (1 - theta0)) / (1 + tails)
        shortfall = root_gap(1 - theta0, 1 - theta1, (theta1 - theta0) / theta2)
        return theta2, log_near_one((theta0 / theta2) * (theta1 / theta2), shortfall)

    def stage_statistic(self, theta: Array, n: Array) -> Domain:
        return self.statistic(theta, n + 1)

    def occupation(self, theta: Array, n: Array, u: Split) -> Scaled:
        # The chance that the trials pass through n successes and u failures.
        likelihood = self.likelihood(theta, n, u)
        return likelihood.times(likelihood.flat()).density() / Scaled(log(1 + n + u.value))
