"""What a family must provide."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost._arrays import Array
from jaxpost._validation import AbstractValidated, show
from jaxpost.kernels import AbstractKernel
from jaxpost.numerics import Domain, Scaled, Split

MAX_STAGES = 9


class Space(NamedTuple):
    """An interval of parameters."""

    low: float
    high: float
    includes_low: bool = False
    includes_high: bool = False

    def contains(self, theta: Array) -> Array:
        above = theta >= self.low if self.includes_low else theta > self.low
        return above & (theta <= self.high if self.includes_high else theta < self.high)

    def __str__(self) -> str:
        opening, closing = "(["[self.includes_low], ")]"[self.includes_high]
        return f"{opening}{show(self.low)}, {show(self.high)}{closing}"


class Linear(NamedTuple):
    """(intercept + slope · k) + extra, in whole numbers but for `extra`, which may be tiny."""

    intercept: Array
    slope: int
    extra: Array = None

    def whole(self, k: Array) -> Array:
        return self.intercept + self.slope * k

    def at(self, k: Array) -> Array:
        return self.whole(k) if self.extra is None else self.whole(k) + self.extra


class Stages(NamedTuple):
    """One more observation, taken apart into the trials or instants that Corollary 7 applies to.

    `sizes` samples the stages in order, as sample sizes of `family`. Each stands for `weight`
    stages itself, and `between` more lie between it and the next.
    """

    family: "AbstractFamily"
    sizes: Array
    weight: float
    between: Array

    @staticmethod
    def instants(family: "AbstractFamily", n: Array) -> "Stages":
        """For a process in continuous time, watched from n to n + 1."""
        sizes = jnp.maximum(n + np.linspace(0, 1, MAX_STAGES), 1e-30)
        return Stages(family, sizes, 0.0, np.full(MAX_STAGES - 1, 1 / (MAX_STAGES - 1)))


class AbstractFamily(AbstractValidated):
    """The law of a sufficient statistic u of n observations, and the likelihood that it gives."""

    space: ClassVar[Space]
    kernel: ClassVar[type[AbstractKernel]]
    lattice: ClassVar[bool] = False
    """Whether u is an integer."""
    log_concave: ClassVar[bool] = False
    """Whether the base measure of u is log-concave. If not, its whole range is visited."""

    @abc.abstractmethod
    def statistic(self, theta: Array, n: Array) -> Domain:
        """The range of u, with its mean and standard deviation under θ."""

    @abc.abstractmethod
    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        """The probability or density of u under θ, smooth between the integers."""

    @abc.abstractmethod
    def likelihood(self, pivot: Array, n: Array, u: Split) -> AbstractKernel:
        """The likelihood of u, relative to its value at `pivot`."""

    def stages(self, n: Array) -> Stages:
        """The stages between n observations and n + 1."""
        return Stages(self, n[None], 1.0, np.zeros(0))

    def stage_statistic(self, theta: Array, n: Array) -> Domain:
        """The range of the statistics that a stage passes through."""
        return self.statistic(theta, n)

    def occupation(self, theta: Array, n: Array, u: Split) -> Scaled:
        """The expected time that a stage spends at the statistic u."""
        return self.probability(theta, n, u)

    def noise_variance(self) -> Array:
        """The factor, free of θ, in the variance of one stage."""
        return 1.0


class AbstractCountFamily(AbstractFamily):
    """Counts in Panjer's class: P(k + 1) / P(k) = odds(θ) · (base(n) + slope · k) / (k + 1)."""

    lattice: ClassVar[bool] = True
    log_concave: ClassVar[bool] = True
    slope: ClassVar[int]

    @abc.abstractmethod
    def odds(self, theta: Array) -> Array:
        """The exponential of the natural parameter."""

    @abc.abstractmethod
    def predictive_odds(self, prior: Any, n: Array) -> tuple[Linear, Linear]:
        """The posterior mean of the odds given k, under a conjugate law, as a quotient."""

    def base(self, n: Array) -> Array:
        return n
