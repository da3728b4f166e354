"""Densities whose jumps move with θ."""

import abc
from collections.abc import Iterator
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array, ArrayLike, Requirement, as_real, positive
from jaxpost.families._model import Space
from jaxpost.families._unreduced import AbstractUnreduced, SampleLikelihood, summed
from jaxpost.numerics import Split, as_root, bisect, slope


class AbstractJumping(AbstractUnreduced):
    """A density that is smooth in θ between jumps. A subclass sets `space`, a finite interval."""

    @abc.abstractmethod
    def log_density(self, x: Array, theta: Array) -> Array:
        """Normalised, elementwise, and −∞ outside the support."""

    @abc.abstractmethod
    def jumps(self, theta: Array) -> list[Array]:
        """The rising x at which it jumps, ends of the support included. Each is monotone in θ."""

    def meetings(self, x: Array, jump: int) -> Array:
        """The θ at which a jump is at x, or NaN."""
        low, high = self.space[:2]

        def place(theta: Array) -> Array:
            return self.jumps(theta)[jump] + 0 * theta

        rising = jnp.sign(slope(place, (low + high) / 2))
        below, above = bisect(
            lambda theta: rising * (place(theta) - x) >= 0, jnp.full_like(x, low), high
        )
        meets = (below > low) & (above < high)
        root = as_root(lambda theta: jnp.where(meets, place(theta) - x, theta), above)
        return jnp.where(meets, root, jnp.nan)

    def log_density_near(self, x: Split, theta: Array) -> Array:
        return self.log_density(x.value, theta)

    def singular_at(self, theta: float) -> np.ndarray:
        return np.array(self.jumps(theta), float)

    def sample_likelihood(self, x: Array, n: Array) -> SampleLikelihood:
        low, high = self.space[:2]
        middle, scale = (low + high) / 2, high - low
        jumps, speeds = jax.jvp(
            lambda theta: jnp.array(self.jumps(theta), float), (middle,), (1.0,)
        )
        points = jnp.stack([self.meetings(x, jump) for jump in range(len(jumps))])
        # Where the support has a moving end, the outermost observation bounds θ.
        for end, side in (0, -1), (-1, 1):
            beyond = jumps[end] + side * 1e-9 * (1 + jnp.abs(jumps[end]))
            is_end = self.log_density(beyond, middle) == -jnp.inf
            bound = jnp.where(is_end, points[end, end], jnp.nan)
            low = jnp.where((side * speeds[end] > 0) & (bound > low), bound, low)
            high = jnp.where((side * speeds[end] < 0) & (bound < high), bound, high)
        log = summed(lambda x, theta, _: self.log_density(x, theta.value), x, n)
        return SampleLikelihood(log, middle, points.ravel(), 0.0, (low, high), scale)


class TwoLevel(AbstractJumping):
    """On [0, 1], a density in proportion to `below` up to θ, and to `above` beyond it.

    Parameters
    ----------
    below, above
        The two levels, which are positive and differ. Only their ratio matters.

    Examples
    --------
    >>> TwoLevel(below=1.5, above=0.5)
    TwoLevel(below=1.5, above=0.5)
    """

    space: ClassVar[Space] = Space(0.0, 1.0)
    is_plain: ClassVar[bool] = True

    below: Array
    above: Array

    def __init__(self, below: ArrayLike, above: ArrayLike) -> None:
        self.below, self.above = as_real("below", below), as_real("above", above)

    def requirements(self) -> Iterator[Requirement]:
        yield positive("below", self.below)
        yield positive("above", self.above)
        yield Requirement("above", self.above, self.above != self.below, "differ from below")

    def log_density(self, x: Array, theta: Array) -> Array:
        level = jnp.where(x <= theta, jnp.log(self.below), jnp.log(self.above))
        area = self.below * theta + self.above * (1 - theta)
        return jnp.where((x >= 0) & (x <= 1), level - jnp.log(area), -jnp.inf)

    def jumps(self, theta: Array) -> list[Array]:
        return [0.0, theta, 1.0]
