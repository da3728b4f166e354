"""The improper uniform prior."""

from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp
from jax import random

from jaxpost.engine import Array, Requirement
from jaxpost.families import AbstractModel, Space
from jaxpost.kernels import AbstractKernel, Update
from jaxpost.numerics import Node, Scaled
from jaxpost.priors._base import AbstractContinuous, Window
from jaxpost.priors._integrated import AbstractShape, IntegratedSlab
from jaxpost.priors._measure import AbstractConjugateSlab, Measure


class Flat(AbstractContinuous):
    """The density 1 on the family's whole parameter space, which is improper if that is infinite.

    Examples
    --------
    >>> Flat()
    Flat()
    """

    @property
    def is_proper(self) -> bool:
        return False

    def is_conjugate(self, family: AbstractModel) -> bool:
        return issubclass(family.kernel, AbstractKernel)

    def support(self) -> Window:
        return Window(-jnp.inf, jnp.inf)

    def fit(self, space: Space, window: Window | None = None) -> Iterator[Requirement]:
        if window is not None:
            low, high = Window(space.low, space.high).meet(window)
            demand = "be finite, or else the truncated prior is improper"
            yield Requirement(
                "the width of a truncated Flat", high - low, high - low < jnp.inf, demand
            )

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        if window is None and self.is_conjugate(family):
            return Measure.of_slab(_FlatSlab())
        slab = IntegratedSlab(_Level(), Window(*family.space[:2]).meet(window))
        return Measure.of_slab(slab, slab.log_scale)


class _FlatSlab(AbstractConjugateSlab):
    def density(self, theta: Array) -> Scaled:
        return Scaled(jnp.zeros(()))

    def landmarks(self, spreads: Array) -> Array:
        return jnp.array([-jnp.inf, 0.5, jnp.inf])

    def sample(self, key: Array) -> Array:
        """Of the families' ranges, only [0, 1] is finite."""
        return 1 - random.uniform(key)

    def law(self, likelihood: AbstractKernel) -> AbstractKernel:
        return likelihood.flat()

    def log_over_posterior(self, update: Update) -> Array:
        return -update.posterior.density().log


class _Level(AbstractShape):
    may_be_improper: ClassVar[bool] = True

    def __call__(self, node: Node) -> Scaled:
        return Scaled(jnp.zeros_like(node.point.value))
