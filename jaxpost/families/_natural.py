"""A one-parameter exponential family of the user's own: equation (15)."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array, as_real
from jaxpost.families._base import AbstractFamily
from jaxpost.kernels import LinearKernel
from jaxpost.numerics import Domain, Scaled, Split, bisect, find_root, slope

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2


class AbstractExponentialFamily(AbstractFamily):
    """The sum u of T(x) over n observations has density exp(log_base(n, u) + η·u − n·A(η)).

    A subclass sets `space`, an open interval, and gives the four abstract methods in `jax.numpy`,
    elementwise. Its fields are scalar parameters, which broadcast. It may also set `lattice`,
    `log_concave` and `least_real_n`.
    """

    accuracy: ClassVar[float] = 1e-8
    is_checked: ClassVar[bool] = True

    @abc.abstractmethod
    def natural(self, theta: Array) -> Array:
        """η(θ), which is strictly monotone."""

    @abc.abstractmethod
    def log_partition(self, eta: Array) -> Array:
        """A(η), for one observation."""

    @abc.abstractmethod
    def support(self, n: Array) -> tuple[Array, Array]:
        """The least and the greatest u."""

    @abc.abstractmethod
    def log_base(self, n: Array, u: Array) -> Array:
        """The log of the base measure of u. On a lattice it must be smooth between the integers."""

    def check(self) -> None:
        # A user's class needs no __init__, so its parameters become arrays here.
        for field in dataclasses.fields(self):
            if not field.metadata.get("static"):
                object.__setattr__(self, field.name, as_real(field.name, getattr(self, field.name)))
        super().check()

    def _mean(self, eta: Array) -> Array:
        return slope(self.log_partition, eta)

    def _variance(self, eta: Array) -> Array:
        return slope(self._mean, eta)

    def statistic(self, theta: Array, n: Array) -> Domain:
        eta = self.natural(theta)
        return Domain(*self.support(n), n * self._mean(eta), jnp.sqrt(n * self._variance(eta)))

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        eta = self.natural(theta)
        return Scaled(self.log_base(n, u.value) + eta * u.value - n * self.log_partition(eta))

    def rounding(self, theta: Array, n: Array) -> Array:
        eta, u = self.natural(theta), self.statistic(theta, n).guess
        size = jnp.abs(self.log_base(n, u)) + jnp.abs(eta * u) + n * abs(self.log_partition(eta))
        # A count's base measure hides the cancellation of its log factorials.
        count = jnp.abs(u) * self.lattice + n
        return 2 * EPSILON * (size + count * jnp.log1p(count))

    def mean_square(self, score: Callable[[Split], Array], theta: Array) -> Array:
        # A″ is often a second moment less the square of the mean, and then has that rounding.
        _, _, mean, deviation = self.statistic(theta, 1.0)
        is_clear = EPSILON * mean**2 < self.accuracy * deviation**2
        return super().mean_square(score, theta) * jnp.where(is_clear, 1.0, jnp.nan)

    def _features(self, theta: Array) -> tuple[Array, Array]:
        eta = self.natural(theta)
        log_partition = self.log_partition(eta)
        # Quadrature comes so near the ends of the range that η or A overflows.
        usable = jnp.isfinite(eta) & jnp.isfinite(log_partition)
        return jnp.where(usable, eta, 0.0), jnp.where(usable, -log_partition, -jnp.inf)

    def likelihood(self, pivot: Array, n: Array, u: Split) -> LinearKernel:
        low, high = float(self.space.low), float(self.space.high)
        inner = low + EPSILON * abs(low), high - EPSILON * abs(high)
        inner = np.where(np.isnan(inner), (low, high), inner)

        def mean(theta: Array) -> Array:
            return self._mean(self.natural(theta))

        def locate(u: Array, n: Array) -> tuple[Array, Array]:
            speed, deviation = slope(mean, pivot), self.statistic(pivot, n).scale

            def is_past(theta: Array) -> Array:
                gap = (n * mean(theta) - u) * jnp.sign(speed)
                # Where the mean has levelled off or overflowed, the mode is no farther out.
                is_clear = jnp.abs(gap) > 1e-13 * (jnp.abs(u) + deviation)
                return jnp.where(is_clear, gap > 0, theta > pivot)

            width = deviation / jnp.abs(n * speed)
            return bisect(is_past, jnp.full_like(u, low), high)[0], lax.stop_gradient(width)

        return LinearKernel(
            pivot, (u.value, n), lambda theta: self._features(jnp.clip(theta, *inner)), locate
        )

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        eta0, eta1 = self.natural(theta0), self.natural(theta1)
        eta2, rising = (eta0 + eta1) / 2, jnp.sign(slope(self.natural, theta0))
        ends = jnp.minimum(theta0, theta1), jnp.maximum(theta0, theta1)
        theta2 = find_root(lambda theta: rising * (self.natural(theta) - eta2), *ends)

        # For close θ the second difference of A cancels, and its integral over A″ does not.
        terms = jnp.array([-1.0, 2.0, -1.0]) * self.log_partition(jnp.stack([eta0, eta2, eta1]))
        gap = theta1 - theta0
        half = gap / 2 * (_WEIGHTS @ slope(self.natural, theta0 + gap * _NODES))
        bends = self._variance(eta2 + half * _NODES) + self._variance(eta2 - half * _NODES)
        integral = -half * half * ((_WEIGHTS * (1 - _NODES)) @ bends)
        noise = 64 * EPSILON * (1 + jnp.abs(terms).sum() + jnp.abs(eta2 * self._mean(eta2)))
        return theta2, jnp.where(jnp.abs(integral - terms.sum()) < noise, integral, terms.sum())
