"""θ^successes (1 − θ)^failures."""

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.kernels._base import AbstractKernel, Quotient, Tail, Update
from jaxpost.numerics import (
    Scaled,
    Split,
    gamma_density,
    log_density_at_mean,
    lower_tail_fraction,
    minus_product,
    product_of,
    vanishing_power,
)


class BetaKernel(AbstractKernel):
    """Its `excess` is successes − (successes + failures) · pivot."""

    successes: Array
    failures: Array
    complement: Array  # 1 − pivot

    @staticmethod
    def at(pivot: Array, successes: Split, failures: Split) -> "BetaKernel":
        a, b = successes.origin, failures.origin
        total = a + b
        lost = jnp.minimum(a, b) - (total - jnp.maximum(a, b))
        excess = minus_product(a, total, pivot) - lost * pivot
        excess += successes.offset * (1 - pivot) - failures.offset * pivot
        return BetaKernel(pivot, excess, successes.value, failures.value, 1 - pivot)

    def _log_ratio(self, theta: Array, complement: Array, shift: Array) -> Array:
        up = Quotient.of(theta, self.pivot, shift)
        down = Quotient.of(complement, self.complement, -shift)
        near = self.excess * (up.r - down.r) - self.successes * up.gap - self.failures * down.gap
        return jnp.where(
            up.near & down.near, near, self.successes * up.log + self.failures * down.log
        )

    def _zeros(self, theta: Array, complement: Array) -> Scaled:
        return vanishing_power(theta, self.successes) * vanishing_power(complement, self.failures)

    def ratio(self, theta: Split) -> Scaled:
        complement = -theta.minus(1.0)
        log_ratio = self._log_ratio(theta.value, complement, theta.minus(self.pivot))
        return Scaled(log_ratio) * self._zeros(theta.value, complement)

    def zeros(self) -> Scaled:
        return self._zeros(self.pivot, self.complement)

    def beside_edge(
        self, is_high: Array, distance: Array, step: Array, less: float
    ) -> tuple[Array, Array]:
        """The exponent of θ's distance from an edge, and the change in the log of the rest."""
        near = jnp.where(is_high, self.failures, self.successes) - less
        far = jnp.where(is_high, self.successes, self.failures) - less
        return near, far * jnp.log1p(-step / (1 - distance))

    def mode_and_width(self) -> tuple[Array, Array]:
        total = self.successes + self.failures
        spread = jnp.sqrt((self.successes + 1) * (self.failures + 1) / (total + 2))
        return jnp.where(total > 0, self.successes / total, 0.5), spread / (total + 2)

    def density(self) -> Scaled:
        total = self.successes + self.failures
        up = self.successes, total * self.pivot, self.excess
        down = self.failures, total * self.complement, -self.excess
        return product_of(gamma_density, up, down) / Scaled(log_density_at_mean(total))

    def variance(self) -> Array:
        return self.pivot * self.complement / (self.successes + self.failures + 1)

    def plain_log(self, theta: Array) -> Array:
        """The log of the kernel as it is written, which keeps its digits only for few data."""
        return self.successes * jnp.log(theta) + self.failures * jnp.log(1 - theta)

    def plain_log_area(self) -> Array:
        """log B(successes, failures), in the same way."""
        a, b = jnp.broadcast_arrays(self.successes, self.failures)
        first, second, both = lax.lgamma(jnp.stack([a, b, a + b]))
        return first + second - both

    def tail(self) -> Tail:
        # The fraction converges quickly on this side, and the upper tail is its mirror image.
        is_lower = self.excess > self.pivot - self.complement
        a, b, x, excess = (
            jnp.where(is_lower, own, mirrored)
            for own, mirrored in (
                (self.successes, self.failures),
                (self.failures, self.successes),
                (self.pivot, self.complement),
                (self.excess, -self.excess),
            )
        )
        fraction = lower_tail_fraction(a, b * x, x, excess)
        return Tail(is_lower, self.pivot * self.complement * fraction)

    def moved(self, pivot: Array) -> "BetaKernel":
        return BetaKernel.at(pivot, Split(self.successes), Split(self.failures))

    def flat(self) -> "BetaKernel":
        return BetaKernel(self.pivot, self.complement - self.pivot, 1.0, 1.0, self.complement)

    def times(self, other: "BetaKernel") -> "BetaKernel":
        return BetaKernel(
            self.pivot,
            self.excess + other.excess,
            self.successes + other.successes,
            self.failures + other.failures,
            self.complement,
        )

    def update(self, prior: "BetaKernel") -> Update:
        both = self.times(prior)
        size, prior_size = self.successes + self.failures, prior.successes + prior.failures
        total = size + prior_size
        mean, complement, shift = both.successes / total, both.failures / total, both.excess / total
        prior_excess = (size * prior.excess - prior_size * self.excess) / total
        return Update(
            self._log_ratio(mean, complement, shift),
            BetaKernel(mean, prior_excess, prior.successes, prior.failures, complement),
            BetaKernel(mean, 0.0, both.successes, both.failures, complement),
            shift,
            jnp.hypot(self.excess, prior.excess) / total,
        )
