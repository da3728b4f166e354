"""What a family with a scalar sufficient statistic must provide."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, Requirement, namespace, surely
from jaxpost.families._model import AbstractSummable
from jaxpost.kernels import AbstractLikelihood
from jaxpost.numerics import Domain, Integrand, Scaled, Split, integrate, integrate_positive

MAX_TRIALS = 10**9
"""In one observation. It is the largest sample size that the law of the posterior takes."""
_SAMPLED_STAGES = 9  # Each costs a sum, and the drift at the others is bracketed by these.
# Over this share of its width, a likelihood changes by a few per cent at most, wherever it matters.
_LEVEL_SPAN = 1e-3
_USUAL_REACH = 5  # A search cuts an infinite range off here. docs/search.md states it.
# Fisher information is found from the score of this many observations, one standard deviation on
# each side of the mean. With fewer, the lower point could be the end of the statistic's range.
_SCORED_N = 4.0


class Linear(NamedTuple):
    """The function (intercept + slope · k) + extra of a count k.

    The part in brackets is whole, and so exact. `extra` is kept apart because it may be tiny.
    """

    intercept: Array
    slope: int
    extra: Array = None

    def whole(self, k: Array) -> Array:
        return self.intercept + self.slope * k

    def at(self, k: Array) -> Array:
        return self.whole(k) if self.extra is None else self.whole(k) + self.extra


class Stages(NamedTuple):
    """One more observation, taken apart into the trials or instants that Corollary 7 applies to.

    The step ψ(n + 1) − ψ(n) is a sum over these stages, and only a few of them are computed.
    """

    family: "AbstractFamily"
    """The law of one stage."""
    sizes: Array
    """For each stage that is computed, in order, how many come before it."""
    weight: float
    """What each of those adds by itself: 1 for a trial, and 0 for an instant."""
    between: Array
    """How many stages, or how much time, lie between each of those and the next."""

    @staticmethod
    def instants(family: "AbstractFamily", n: Array) -> "Stages":
        """For a process in continuous time, watched from n to n + 1."""
        sizes = jnp.maximum(n + np.linspace(0, 1, _SAMPLED_STAGES), 1e-30)
        return Stages(family, sizes, 0.0, np.full(_SAMPLED_STAGES - 1, 1 / (_SAMPLED_STAGES - 1)))

    @staticmethod
    def observations(family: "AbstractFamily", first: Array, count: Array) -> "Stages":
        """For the sum of `count` observations from `family`, which follow `first` others."""
        sizes = first + jnp.round((count - 1) * np.linspace(0, 1, _SAMPLED_STAGES))
        # A repeated stage has −1 others between its copies, which cancels the repeat.
        return Stages(family, sizes, 1.0, jnp.diff(sizes) - 1)


class AbstractFamily(AbstractSummable):
    """The law of a sufficient statistic u of n observations, and the likelihood that it gives.

    The three abstract methods are all that ψ and the law of the posterior need. The others have
    defaults: `sample` serves simulations, and `stages` with the three methods after it lets `modes`
    settle steps that are too small to see in a difference.
    """

    lattice: ClassVar[bool] = False
    """Whether u is an integer."""
    log_concave: ClassVar[bool] = False
    """Whether the base measure of u is log-concave. If not, its whole range is visited."""
    is_checked: ClassVar[bool] = False
    """Whether its law is a user's formula, which each sum then checks, and which has no stages."""
    statistic_name: ClassVar[str] = "sum"
    """What u is of the observations, for messages."""

    @abc.abstractmethod
    def statistic(self, theta: Array, n: Array) -> Domain:
        """The range of u, with its mean and standard deviation under θ."""

    @abc.abstractmethod
    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        """The probability or density of u under θ, smooth between the integers."""

    @abc.abstractmethod
    def likelihood(self, pivot: Array, n: Array, u: Split) -> AbstractLikelihood:
        """The likelihood of u, relative to its value at `pivot`."""

    def likelihood_near_peak(self, n: Array, u: Split, near: Array = None) -> Any:
        """The likelihood of each u relative to its own peak, where no large logarithms cancel.

        For priors that live `near` some points only, it is relative to its top among those.
        """
        space = self.space
        mode, width = self.likelihood(space.spread(0.5), n, u).mode_and_width()
        pivot = jnp.clip(mode, space.low + width / 2, space.high - width / 2)
        if near is not None:
            low, high = near.min(), near.max()
            # Where the likelihood is all but level, its first-order terms are least at the middle.
            is_level = high - low < _LEVEL_SPAN * width
            nearest = jnp.where(is_level, low / 2 + high / 2, jnp.clip(pivot, low, high))
            pivot = jnp.where(space.interior.contains(nearest), nearest, pivot)
        return self.likelihood(lax.stop_gradient(pivot), n, u)

    def observable(self, x: Array) -> Requirement:
        low, high = (namespace(end).expand_dims(end, -1) for end in self.support(1.0))
        if self.lattice:
            holds = (x >= low) & (x <= high) & (x == x.round()) & (abs(x) < np.inf)
            return Requirement("x", x, holds, "be counts that the family can give", 1)
        return Requirement(
            "x", x, (x > low) & (x < high), "be finite values that the family can give", 1
        )

    def support(self, n: Array) -> tuple[Array, Array]:
        """The least and the greatest u."""
        return self.statistic(self.space.spread(0.5), n)[:2]

    def rounding(self, theta: Array, n: Array) -> Array:
        """The error in the log of a likely probability that does not shrink with that log."""
        return 0.0

    def total(
        self,
        f: Integrand,
        statistic: Domain,
        within: tuple[Array, Array] | None = None,
        **options: Any,
    ) -> Scaled:
        """Sum or integrate f over the statistic, or a part of its range, as `integrate` does."""
        ends = statistic[:2]
        domain = Domain(*(within or ends), *statistic[2:])
        if not self.lattice and surely(ends[0] == 0) and surely(ends[1] == np.inf):
            return integrate_positive(f, domain, **options)
        return integrate(f, domain, lattice=self.lattice, **options)

    def summary(self, total: Array, n: Array) -> Array:
        """The statistic of n observations that add up to `total`."""
        return total

    def usual_range(self) -> tuple[Array, Array]:
        """Where a search puts atoms by default: the range of θ, with an infinite end cut off."""
        low, high = self.space[:2]
        low = min(high, 0) - _USUAL_REACH if low == -np.inf else low
        return low, max(low, 0) + _USUAL_REACH if high == np.inf else high

    def uncentred(self, u: Array) -> Array:
        """The statistic as a user knows it, if this family measures it from a centre."""
        return u

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        """Independent observations."""
        raise ValueError(f"{type(self).__name__} data have no sampler")

    def log_likelihood(self, theta: Array, step: Array, x: Split) -> Array:
        return self.likelihood(theta, _SCORED_N, x).ratio(Split(theta, step[0])).log

    def mean_square(self, score: Callable[[Split], Array], theta: Array) -> Array:
        # The score is linear in u, so Gauss's rule with two nodes is exact.
        _, _, mean, deviation = self.statistic(theta, _SCORED_N)
        scores = [score(Split(mean, side * deviation)) for side in (-1, 1)]
        # Their mean is 0, but for the rounding of the mean of u.
        half = (scores[1] - scores[0]) / 2
        return jnp.outer(half / _SCORED_N, half)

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
    """Counts in Panjer's class: P(k + 1) / P(k) = odds(θ) · (base(n) + slope · k) / (k + 1).

    This ratio is what the ratio recurrence needs, which is the fastest general method for ψ.
    """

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
        """The trials, the successes or the length of time that n observations amount to."""
        return n


class AbstractContinuousFamily(AbstractFamily):
    """A statistic with a log-concave density, whose natural parameter is linear in θ.

    Its three further methods are what the trapezoid rule for ψ needs.
    """

    log_concave: ClassVar[bool] = True

    @abc.abstractmethod
    def natural(self, theta: Array, n: Array) -> Array:
        """The coefficient of u in its log density."""

    @abc.abstractmethod
    def log_change(self, theta: Array, n: Array, u: Split, step: Array) -> Array:
        """The log of the density at u + `step` over that at u."""

    @abc.abstractmethod
    def bandwidth(self, theta: Array, n: Array, tilt: Array) -> Array:
        """A frequency beyond which the Fourier transform of the density is below e^−35 of its top.

        It must hold for the density times e^(−t·u) too, for every t ≤ `tilt`.
        """
