"""θ^count exp(−exposure · θ)."""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.kernels._base import AbstractKernel, Quotient, Tail, Update
from jaxpost.numerics import (
    Scaled,
    Split,
    gamma_density,
    log,
    lower_tail_fraction,
    minus_product,
    upper_tail_fraction,
    vanishing_power,
)


class GammaKernel(AbstractKernel):
    """Its `excess` is count − exposure · pivot."""

    count: Array
    exposure: Array

    @staticmethod
    def at(pivot: Array, count: Split, exposure: Split) -> "GammaKernel":
        excess = minus_product(count.origin, exposure.origin, pivot)
        excess += count.offset - exposure.offset * pivot
        return GammaKernel(pivot, excess, count.value, exposure.value)

    def _log_ratio(self, theta: Array, shift: Array) -> Array:
        up = Quotient.of(theta, self.pivot, shift)
        near = self.excess * up.r - self.count * up.gap
        return jnp.where(up.near, near, self.count * up.log - self.exposure * shift)

    def ratio(self, theta: Split) -> Scaled:
        log_ratio = self._log_ratio(theta.value, theta.minus(self.pivot))
        return Scaled(log_ratio) * vanishing_power(theta.value, self.count)

    def zeros(self) -> Scaled:
        return vanishing_power(self.pivot, self.count)

    def beside_edge(
        self, is_high: Array, distance: Array, step: Array, less: float
    ) -> tuple[Array, Array]:
        """The exponent of θ's distance from 0, and the change in the log of the rest."""
        return self.count - less, -self.exposure * step

    def mode_and_width(self) -> tuple[Array, Array]:
        return self.count / self.exposure, jnp.sqrt(self.count + 1) / self.exposure

    def density(self) -> Scaled:
        unit = gamma_density(self.count, self.exposure * self.pivot, self.excess)
        return unit * Scaled(log(self.exposure))

    def variance(self) -> Array:
        return self.pivot / self.exposure

    def plain_log(self, theta: Array) -> Array:
        """The log of the kernel as it is written, which keeps its digits only for few data."""
        return self.count * jnp.log(theta) - self.exposure * theta

    def plain_log_area(self) -> Array:
        """log Γ(count) − count · log(exposure), in the same way."""
        return lax.lgamma(self.count) - self.count * jnp.log(self.exposure)

    def tail(self) -> Tail:
        is_lower, x = self.excess > -1, self.exposure * self.pivot
        # Each fraction gets a harmless argument where the other is wanted, so that it ends at once.
        lower = lower_tail_fraction(
            self.count, *(jnp.where(is_lower, y, 0.0) for y in (x, 0.0, self.excess))
        )
        upper = upper_tail_fraction(self.count, jnp.where(is_lower, -1e30, self.excess))
        return Tail(is_lower, self.pivot * jnp.where(is_lower, lower, upper))

    def moved(self, pivot: Array) -> "GammaKernel":
        return GammaKernel.at(pivot, Split(self.count), Split(self.exposure))

    def flat(self) -> "GammaKernel":
        return GammaKernel(self.pivot, 1.0, 1.0, 0.0)

    def times(self, other: "GammaKernel") -> "GammaKernel":
        return GammaKernel(
            self.pivot,
            self.excess + other.excess,
            self.count + other.count,
            self.exposure + other.exposure,
        )

    def update(self, prior: "GammaKernel") -> Update:
        both = self.times(prior)
        mean, shift = both.count / both.exposure, both.excess / both.exposure
        prior_excess = (self.exposure * prior.excess - prior.exposure * self.excess) / both.exposure
        return Update(
            self._log_ratio(mean, shift),
            GammaKernel(mean, prior_excess, prior.count, prior.exposure),
            GammaKernel(mean, 0.0, both.count, both.exposure),
            shift,
            jnp.hypot(self.excess, prior.excess) / both.exposure,
        )
