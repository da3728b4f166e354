"""Families with no sufficient statistic, whose likelihood needs every observation."""

import abc
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.families._model import AbstractModel
from jaxpost.numerics import Scaled, Split

CHUNK = 64
"""The observations that one step of a sum takes, which is several vectors on any processor."""


class SampleLikelihood(NamedTuple):
    """The likelihood of one sample, with the places where it is rough or may peak."""

    log: Callable[[Split, Array], Array]
    """From some θ and a *pivot* to the log likelihood, up to a constant that depends on the pivot.
    Its rounding error is least near the pivot."""
    centre: Array
    """A first choice of pivot."""
    points: Array
    """The θ at which it is rough or may peak. Some may be NaN."""
    finest: Array
    """The width of its narrowest feature at the points, which is 0 if it is singular there."""
    support: tuple[Array, Array]
    scale: Array
    """No peak that it has at one of the points is much narrower than this, but for a `spike`."""
    pole: Array = 0.0
    """The most negative power of the distance that it has beside a point of its support."""
    is_spiky: Array = False
    """Whether it may peak at one point with no sign of that at the neighbouring ones."""
    spike: Array = np.inf
    """The width of the narrowest peak at a point, if that is far below the scale."""
    merged: Array = np.zeros(0)
    """Where floats are too coarse to hold one of its features. Some may be NaN."""
    scaled: Callable[[Split, Array], Scaled] | None = None
    """The exponential of `log`, in a form that keeps its derivative where it is 0."""


class PitmanRule(NamedTuple):
    """A quick way to the posterior mean and variance of one family under a flat prior."""

    name: str
    moments: Callable[[Array, Array], tuple[Array, Array]]
    """From rows of sorted observations, each with its last repeated, and their common number n.
    It declines a row with NaN."""
    observations: int
    """How many it takes at once, over all the rows."""


class AbstractUnreduced(AbstractModel):
    """A family whose observations have a density on the line, and no sufficient statistic."""

    is_shift: ClassVar[bool] = False
    """Whether an observation is θ plus an error whose law is free of θ."""
    is_smooth: ClassVar[bool] = False
    """Whether the error's log density is known to have two bounded derivatives."""
    is_plain: ClassVar[bool] = False
    """Whether the likelihood is known to have no narrow bumps, and tails that fall steadily."""

    @abc.abstractmethod
    def sample_likelihood(self, x: Array, n: Array) -> SampleLikelihood:
        """Of n sorted observations, with the last repeated to fill a multiple of `CHUNK`."""

    @abc.abstractmethod
    def log_density_near(self, x: Split, theta: Array) -> Array:
        """The log density plus `log_mass`, accurate however near x is to a singular point."""

    @abc.abstractmethod
    def singular_at(self, theta: float) -> np.ndarray:
        """The x at which the density is not smooth."""

    def features_at(self, theta: float) -> np.ndarray:
        """Those x, and any others at which an integral over x should be divided."""
        return self.singular_at(theta)

    def log_mass(self) -> Array:
        """The log of the constant that normalises the density, for a built-in family."""
        return 0.0

    def sampler(self, theta: float) -> Callable[[Array, tuple[int, ...]], Array] | None:
        """From a key and a shape to observations, or None if they must come by inversion."""
        return None

    def pitman_rule(self, n: int) -> PitmanRule | None:
        """The one that suits samples of this size, if there is any."""
        return None

    def has_power_tails(self) -> bool:
        """Whether the density of an observation falls only as a power."""
        return False


def summed(
    term: Callable[[Array, Split, Array], Array], x: Array, n: Array
) -> Callable[[Split, Array], Array]:
    """The log likelihood that adds up term(x, θ, pivot) over the first n observations."""
    count = lax.stop_gradient(n).astype(int)

    def log(theta: Split, pivot: Array) -> Array:
        column = Split(*(part[:, None] for part in jnp.broadcast_arrays(*theta)))

        def add(i: Array, total: Array) -> Array:
            terms = term(lax.dynamic_slice_in_dim(x, i * CHUNK, CHUNK), column, pivot)
            return total + jnp.where(i * CHUNK + np.arange(CHUNK) < count, terms, 0.0).sum(axis=1)

        return lax.fori_loop(0, -(-count // CHUNK), add, jnp.zeros(len(column.origin)))

    return log
