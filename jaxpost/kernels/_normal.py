"""exp(−precision · (θ − centre)² / 2)."""

import math

import jax.numpy as jnp
from jax.scipy.special import erfcx

from jaxpost.engine import Array
from jaxpost.kernels._base import AbstractKernel, Tail, Update
from jaxpost.numerics import Scaled, Split


class NormalKernel(AbstractKernel):
    """Its `excess` is centre − pivot."""

    precision: Array

    def _log_ratio(self, shift: Array) -> Array:
        return self.precision * shift * (self.excess - shift / 2)

    def ratio(self, theta: Split) -> Scaled:
        return Scaled(self._log_ratio(theta.minus(self.pivot)))

    def zeros(self) -> Scaled:
        return Scaled(0.0)

    def mode_and_width(self) -> tuple[Array, Array]:
        return self.pivot + self.excess, self.precision**-0.5

    def density(self) -> Scaled:
        return Scaled((jnp.log(self.precision / math.tau) - self.precision * self.excess**2) / 2)

    def variance(self) -> Array:
        return 1 / self.precision

    def tail(self) -> Tail:
        is_lower, scale = self.excess > 0, jnp.sqrt(self.precision / 2)
        distance = jnp.where(is_lower, self.excess, -self.excess) * scale
        return Tail(is_lower, math.sqrt(math.pi) / 2 * erfcx(distance) / scale)

    def moved(self, pivot: Array) -> "NormalKernel":
        return NormalKernel(pivot, (self.pivot - pivot) + self.excess, self.precision)

    def times(self, other: "NormalKernel") -> "NormalKernel":
        return NormalKernel(self.pivot, self.update(other).shift, self.precision + other.precision)

    def flat(self) -> "NormalKernel":
        return NormalKernel(self.pivot, 0.0, 0.0)

    def update(self, prior: "NormalKernel") -> Update:
        precision = self.precision + prior.precision
        share, prior_share = self.precision / precision, prior.precision / precision
        shift = share * self.excess + prior_share * prior.excess
        mean = self.pivot + shift
        return Update(
            self._log_ratio(shift),
            NormalKernel(mean, share * (prior.excess - self.excess), prior.precision),
            NormalKernel(mean, 0.0, precision),
            shift,
            jnp.hypot(share * self.excess, prior_share * prior.excess),
        )
