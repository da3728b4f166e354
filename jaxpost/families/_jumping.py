"""Densities whose jumps move with θ."""

import abc
from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp

from jaxpost.engine import Array, ArrayLike, Requirement, as_real, positive
from jaxpost.families._model import AbstractModel, Space
from jaxpost.numerics import as_root, bisect, slope


class AbstractJumping(AbstractModel):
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


class TwoLevel(AbstractJumping):
    """On [0, 1], a density in proportion to `below` up to θ, and to `above` beyond it."""

    space: ClassVar[Space] = Space(0.0, 1.0)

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
