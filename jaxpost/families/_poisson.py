"""Events in unit time."""

from typing import ClassVar

import jax.numpy as jnp
from jax import random

from jaxpost.engine import Array
from jaxpost.families._base import AbstractCountFamily, Linear, Stages
from jaxpost.families._model import Space, root_gap
from jaxpost.kernels import AbstractLikelihood, GammaKernel
from jaxpost.numerics import Domain, Scaled, Split, gamma_density


class Poisson(AbstractCountFamily):
    """Poisson counts with mean θ ≥ 0. The statistic is their sum."""

    space: ClassVar[Space] = Space(0.0, jnp.inf, includes_low=True)
    kernel: ClassVar[type[AbstractLikelihood]] = GammaKernel
    slope: ClassVar[int] = 0
    least_real_n: ClassVar[float | None] = 0.0

    def odds(self, theta: Array) -> Array:
        return theta

    def predictive_odds(self, prior: GammaKernel, n: Array) -> tuple[Linear, Linear]:
        return Linear(0.0, 1, prior.count), Linear(n, 0, prior.exposure)

    def statistic(self, theta: Array, n: Array) -> Domain:
        return Domain(0.0, jnp.inf, n * theta, jnp.sqrt(n * theta))

    def likelihood(self, pivot: Array, n: Array, u: Split) -> GammaKernel:
        return GammaKernel.at(pivot, u, Split(n))

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        return gamma_density(u.value + 1, n * theta, self.likelihood(theta, n, u).excess + 1)

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        return random.poisson(key, theta, shape).astype(float)

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        return jnp.sqrt(theta0) * jnp.sqrt(theta1), -root_gap(theta0, theta1, theta1 - theta0)

    def stages(self, n: Array) -> Stages:
        return Stages.instants(self, n)
