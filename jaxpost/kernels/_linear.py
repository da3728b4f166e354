"""exp(Σ statistic_j · feature_j(θ)), for a family that has no conjugate prior here."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp

from jaxpost.engine import EPSILON, Array
from jaxpost.kernels._base import AbstractLikelihood
from jaxpost.numerics import Scaled, Split


class LinearKernel(AbstractLikelihood):
    """A feature may be −∞, and a statistic of 0 then silences it."""

    statistics: Sequence[Array]
    features: Callable[[Array], Sequence[Array]] = eqx.field(static=True)
    locate: Callable[..., tuple[Array, Array]] | None = eqx.field(static=True, default=None)
    """Maps the statistics to the one mode and a width. Without it there may be several modes."""

    @property
    def is_unimodal(self) -> bool:
        return self.locate is not None

    def _at_pivot(self) -> list[tuple[Array, Array]]:
        """Each statistic with its feature at the pivot, or with 0 for a feature of −∞."""
        pairs = zip(self.statistics, self.features(self.pivot), strict=True)
        return [(s, jnp.where(feature == -jnp.inf, 0.0, feature)) for s, feature in pairs]

    def ratio(self, theta: Split) -> Scaled:
        pairs = zip(self._at_pivot(), self.features(theta.value), strict=True)
        return Scaled(sum(jnp.where(s == 0, 0.0, s * (new - old)) for (s, old), new in pairs))

    def zeros(self) -> Scaled:
        pairs = zip(self.statistics, self.features(self.pivot), strict=True)
        return Scaled(sum(jnp.where((s != 0) & (f == -jnp.inf), -jnp.inf, 0.0) for s, f in pairs))

    def mode_and_width(self) -> tuple[Array, Array]:
        if self.locate is None:
            return self.pivot, 0.03 * jnp.where(self.pivot == 0, 1.0, jnp.abs(self.pivot))
        return self.locate(*self.statistics)

    def rounding(self) -> Array:
        return 8 * EPSILON * sum(jnp.abs(s) * (1 + jnp.abs(f)) for s, f in self._at_pivot())
