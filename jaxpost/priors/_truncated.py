"""A prior conditioned on an interval."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array, ArrayLike, Requirement, as_real, namespace
from jaxpost.families import AbstractModel, Space
from jaxpost.numerics import Scaled
from jaxpost.priors._base import AbstractScalarPrior, Window, as_scalar_prior, window_requirement
from jaxpost.priors._measure import AbstractSlab, Measure

_FAR_OUT = -100.0  # A log mass whose own rounding is about that of a quadrature.


class Truncated(AbstractScalarPrior):
    """A prior given that low ≤ θ ≤ high: its part in that interval, over the mass of that part.

    Parameters
    ----------
    prior
        Any prior on a number.
    low, high
        The ends, which are included. Either may be infinite, and arrays of them give a batch.

    Examples
    --------
    >>> from jaxpost.priors import Beta
    >>> Truncated(Beta(1, 1), 0.2, 1)
    Truncated(prior=Beta(a=1.0, b=1.0), low=0.2, high=1.0)
    """

    prior: AbstractScalarPrior
    low: Array
    high: Array

    def __init__(self, prior: AbstractScalarPrior, low: ArrayLike, high: ArrayLike) -> None:
        self.prior = as_scalar_prior("prior", prior)
        self.low, self.high = as_real("low", low), as_real("high", high)

    @property
    def _window(self) -> Window:
        return Window(self.low, self.high)

    def requirements(self) -> Iterator[Requirement]:
        yield from self.prior.requirements()
        yield window_requirement(self._window)
        demand = "start an interval, up to high, that holds some of the prior's mass"
        yield Requirement("low", self.low, self.prior.has_mass(self._window), demand)

    @property
    def densities(self) -> int:
        return self.prior.densities

    @property
    def is_named(self) -> bool:
        return self.prior.is_named

    def has_incomplete_form(self, family: AbstractModel) -> bool:
        return self.prior.has_incomplete_form(family)

    @property
    def atom_precision(self) -> float:
        return self.prior.atom_precision

    def listed_atoms(self) -> Array:
        atoms = self.prior.listed_atoms()
        inside = Window(self.low[..., None], self.high[..., None]).contains(atoms)
        return namespace(inside).where(inside, atoms, jnp.nan)

    def fit(self, space: Space, window: Window | None = None) -> Iterator[Requirement]:
        return self.prior.fit(space, self._window.meet(window))

    def has_mass(self, window: Window) -> Array:
        return self.prior.has_mass(self._window.meet(window))

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        whole = self.prior.measure(family, self._window)
        mass = whole.weights.sum()
        scale = Scaled(jnp.where(jnp.isinf(mass.log), jnp.nan, 0.0)) / mass
        if window is None:
            return whole.times(scale)
        part = self.prior.measure(family, self._window.meet(window)).times(scale)
        if not (self.is_named and part.slabs):
            return part
        # Far out in a tail, both masses have huge logarithms, whose difference has few digits.
        shares = jnp.hstack(
            [jnp.full(len(part.atoms), jnp.nan), *map(_log_share, part.slabs, whole.slabs)]
        )
        is_far = (whole.weights.log < _FAR_OUT) & jnp.isfinite(shares + part.weights.log)
        weights = whole.times(scale).weights * Scaled(jnp.where(is_far, shares, 0.0))
        return Measure(part.atoms, part.slabs, weights.where(is_far, part.weights))


def _log_share(part: AbstractSlab, whole: AbstractSlab) -> Array:
    """Of the whole's mass in the part, which is the ratio of their densities anywhere there."""
    marks = lax.stop_gradient(part.landmarks(jnp.zeros(1)))
    heights = jax.vmap(part.density)(marks).to_log()
    best = jnp.where(jnp.isfinite(heights), heights, -jnp.inf).argmax()
    return whole.density(marks[best]).to_log() - heights[best]
