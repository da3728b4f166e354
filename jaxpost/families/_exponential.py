"""Waiting times."""

from typing import ClassVar

import jax.numpy as jnp
from jax import lax, random

from jaxpost.engine import Array
from jaxpost.families._base import AbstractContinuousFamily
from jaxpost.families._model import Space, log_near_one
from jaxpost.kernels import AbstractLikelihood, GammaKernel
from jaxpost.numerics import Domain, Scaled, Split, divide, gamma_density, log1p

# The terms of `log_change` cancel to one part in √n, so larger n are left to the adaptive sum.
_MOST_STEPPED_N = 2e5


class Exponential(AbstractContinuousFamily):
    """A waiting time x with rate θ > 0: the density θ exp(−θx).

    The statistic is the sum of the observations. The sample size may be fractional.

    Examples
    --------
    >>> Exponential()
    Exponential()
    """

    space: ClassVar[Space] = Space(0.0, jnp.inf)
    kernel: ClassVar[type[AbstractLikelihood]] = GammaKernel
    # With a smaller n, much of the total time's mass lies nearer to 0 than floats reach.
    least_real_n: ClassVar[float | None] = 0.1

    def statistic(self, theta: Array, n: Array) -> Domain:
        return Domain(0.0, jnp.inf, n / theta, jnp.sqrt(n) / theta)

    def likelihood(self, pivot: Array, n: Array, u: Split) -> GammaKernel:
        # A total time of exactly 0 has no likelihood that peaks, so it is read as its limit.
        instant = lax.stop_gradient(1e-40 / pivot)
        zero = u.value <= 0
        time = Split(jnp.where(zero, instant, u.origin), jnp.where(zero, 0.0, u.offset))
        return GammaKernel.at(pivot, Split(n), time)

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        likelihood = self.likelihood(theta, n, u)
        unit = gamma_density(n, likelihood.exposure * theta, likelihood.excess)
        return unit * Scaled(jnp.log(theta))

    def natural(self, theta: Array, n: Array) -> Array:
        return -theta

    def log_change(self, theta: Array, n: Array, u: Split, step: Array) -> Array:
        return (n - 1) * log1p(jnp.maximum(step / u.value, -1.0)) - theta * step

    def bandwidth(self, theta: Array, n: Array, tilt: Array) -> Array:
        return jnp.where(
            n <= _MOST_STEPPED_N, (theta + tilt) * jnp.sqrt(jnp.expm1(70 / n)), jnp.inf
        )

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        return random.exponential(key, shape) / theta

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        theta2 = theta0 / 2 + theta1 / 2
        shortfall = (divide(theta1 - theta0, theta2) / 2) ** 2
        return theta2, log_near_one(divide(theta0, theta2) * divide(theta1, theta2), shortfall)

    def stage_statistic(self, theta: Array, n: Array) -> Domain:
        return self.statistic(theta, n + 1)

    def occupation(self, theta: Array, n: Array, u: Split) -> Scaled:
        # The chance that exactly n events have come by the time u.
        likelihood = self.likelihood(theta, n, u)
        return gamma_density(n + 1, likelihood.exposure * theta, likelihood.excess + 1)
