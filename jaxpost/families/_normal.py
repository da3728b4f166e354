"""Measurements with a known error."""

from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp
from jax import random

from jaxpost.engine import Array, ArrayLike, Requirement, as_real, positive
from jaxpost.families._base import AbstractContinuousFamily, Stages
from jaxpost.families._model import Space
from jaxpost.kernels import AbstractLikelihood, NormalKernel
from jaxpost.numerics import Domain, Scaled, Split


class Normal(AbstractContinuousFamily):
    """A measurement with mean θ: the density exp(−(x − θ)² / 2σ²) / √(2πσ²).

    The statistic is the mean of the observations. The sample size may be fractional.

    Parameters
    ----------
    sigma
        σ, the known standard deviation.

    Examples
    --------
    >>> Normal(sigma=2)
    Normal(sigma=2.0)
    """

    space: ClassVar[Space] = Space(-jnp.inf, jnp.inf)
    kernel: ClassVar[type[AbstractLikelihood]] = NormalKernel
    least_real_n: ClassVar[float | None] = 0.0
    statistic_name: ClassVar[str] = "mean"

    sigma: Array

    def __init__(self, sigma: ArrayLike) -> None:
        self.sigma = as_real("sigma", sigma)

    def requirements(self) -> Iterator[Requirement]:
        yield positive("sigma", self.sigma)

    def statistic(self, theta: Array, n: Array) -> Domain:
        return Domain(-jnp.inf, jnp.inf, theta, self.sigma / jnp.sqrt(n))

    def likelihood(self, pivot: Array, n: Array, u: Split) -> NormalKernel:
        return NormalKernel(pivot, u.minus(pivot), n / self.sigma**2)

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        return self.likelihood(theta, n, u).density()

    def natural(self, theta: Array, n: Array) -> Array:
        return n * theta / self.sigma**2

    def log_change(self, theta: Array, n: Array, u: Split, step: Array) -> Array:
        return -step * (u.minus(theta) + step / 2) * self.natural(1.0, n)

    def bandwidth(self, theta: Array, n: Array, tilt: Array) -> Array:
        return jnp.sqrt(70 * n) / self.sigma

    def summary(self, total: Array, n: Array) -> Array:
        return total / n

    def usual_range(self) -> tuple[Array, Array]:
        return -2 * self.sigma, 2 * self.sigma

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        return theta + self.sigma * random.normal(key, shape)

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        return theta0 / 2 + theta1 / 2, -(((theta1 - theta0) / (2 * self.sigma)) ** 2)

    def stages(self, n: Array) -> Stages:
        return Stages.instants(self, n)

    def noise_variance(self) -> Array:
        return self.sigma**2

    def centred(self, centre: Array) -> "Normal":
        """The same data and the same θ, with the mean less `centre` as the statistic."""
        return _CentredNormal(self.sigma, centre)


class _CentredNormal(Normal):
    """Far from 0, floats are too coarse to hold the mean itself to a share of its deviation."""

    centre: Array

    def __init__(self, sigma: Array, centre: Array) -> None:
        self.sigma, self.centre = sigma, centre

    def statistic(self, theta: Array, n: Array) -> Domain:
        return super().statistic(theta - self.centre, n)

    def likelihood(self, pivot: Array, n: Array, u: Split) -> NormalKernel:
        return NormalKernel(pivot, u.minus(pivot - self.centre), n / self.sigma**2)

    def uncentred(self, u: Array) -> Array:
        return self.centre + u
