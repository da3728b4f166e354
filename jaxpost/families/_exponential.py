"""Waiting times."""

from typing import ClassVar

import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.families._base import AbstractFamily, Space
from jaxpost.kernels import AbstractKernel, GammaKernel
from jaxpost.numerics import Domain, Scaled, Split, gamma_density


class Exponential(AbstractFamily):
    """Exponential waiting times with rate θ > 0. The statistic is their sum."""

    space: ClassVar[Space] = Space(0.0, jnp.inf)
    kernel: ClassVar[type[AbstractKernel]] = GammaKernel
    log_concave: ClassVar[bool] = True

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

    def stage_statistic(self, theta: Array, n: Array) -> Domain:
        return self.statistic(theta, n + 1)

    def occupation(self, theta: Array, n: Array, u: Split) -> Scaled:
        # The chance that exactly n events have come by the time u.
        likelihood = self.likelihood(theta, n, u)
        return gamma_density(n + 1, likelihood.exposure * theta, likelihood.excess + 1)
