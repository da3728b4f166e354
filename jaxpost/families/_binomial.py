"""Successes in a fixed number of trials."""

from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp
from jax import lax, random

from jaxpost.engine import Array, ArrayLike, Requirement, as_real, whole
from jaxpost.families._base import MAX_TRIALS, AbstractCountFamily, Linear, Stages
from jaxpost.families._model import Space, log_near_one, root_gap
from jaxpost.kernels import AbstractLikelihood, BetaKernel
from jaxpost.numerics import Domain, Scaled, Split, log


class AbstractTrials(AbstractCountFamily):
    """The statistic counts the successes in `base(n)` trials, which tables of marginals need."""

    space: ClassVar[Space] = Space(0.0, 1.0, includes_low=True, includes_high=True)
    kernel: ClassVar[type[AbstractLikelihood]] = BetaKernel
    slope: ClassVar[int] = -1
    proved_as = "binomial"

    def odds(self, theta: Array) -> Array:
        return theta / (1 - theta)

    def predictive_odds(self, prior: BetaKernel, n: Array) -> tuple[Linear, Linear]:
        return Linear(0.0, 1, prior.successes), Linear(self.base(n) - 1, -1, prior.failures)

    def statistic(self, theta: Array, n: Array) -> Domain:
        trials = self.base(n)
        return Domain(0.0, trials, trials * theta, jnp.sqrt(trials * theta * (1 - theta)))

    def likelihood(self, pivot: Array, n: Array, u: Split) -> BetaKernel:
        return BetaKernel.at(pivot, u, Split(self.base(n) - u.origin, -u.offset))

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        likelihood = self.likelihood(theta, n, u)
        return likelihood.times(likelihood.flat()).density() / Scaled(log(1 + self.base(n)))

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        return random.binomial(key, self.base(1.0), theta, shape)

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        heads = jnp.sqrt(theta0) * jnp.sqrt(theta1)
        tails, gap = jnp.sqrt((1 - theta0) * (1 - theta1)), theta1 - theta0
        distance = (root_gap(theta0, theta1, gap) + root_gap(1 - theta0, 1 - theta1, gap)) / 2
        return heads / (heads + tails), 2 * self.base(1.0) * log_near_one(heads + tails, distance)


class Bernoulli(AbstractTrials):
    """One trial: P(x) = θ^x (1 − θ)^(1 − x) for x = 0 or 1, and θ in [0, 1].

    Examples
    --------
    >>> Bernoulli()
    Bernoulli()
    """


class Binomial(AbstractTrials):
    """The successes x in m trials: P(x) = C(m, x) θ^x (1 − θ)^(m − x), for θ in [0, 1].

    Parameters
    ----------
    trials
        m, a whole number from 1 to 10⁹.

    Examples
    --------
    >>> Binomial(trials=[5, 10])
    Binomial(trials=[5.0, 10.0])
    """

    trials: Array

    def __init__(self, trials: ArrayLike) -> None:
        self.trials = as_real("trials", trials)

    def requirements(self) -> Iterator[Requirement]:
        yield whole("trials", self.trials, 1, MAX_TRIALS)

    def base(self, n: Array) -> Array:
        return n * lax.stop_gradient(self.trials)

    def stages(self, n: Array) -> Stages:
        return Stages.observations(Bernoulli(), self.base(n), self.trials)
