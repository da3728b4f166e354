"""A conjugate prior on an interval, in closed form: incomplete Beta, Gamma and error functions."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array, Requirement
from jaxpost.families import AbstractModel
from jaxpost.kernels import AbstractKernel
from jaxpost.numerics import Scaled, Split
from jaxpost.priors._base import AbstractContinuous, Window
from jaxpost.priors._conjugate import AbstractConjugate
from jaxpost.priors._measure import AbstractSlab, Measure

# A mass is a difference of tails. One that is so much smaller than they are has lost a digit.
_MOST_CANCELLED = 10.0
_LEAST_LOG_MASS = -500.0  # Dividing by a smaller mass would bring in a rounding error above 1e-13.


def area_between(
    ends: Array,
    support: Window,
    laws: AbstractKernel,
    log_heights: Array,
    log_whole: Array,
    most_cancelled: float,
) -> Scaled:
    """The integral between two ends of a function that has the shape of a conjugate law.

    It is NaN if it is smaller than its largest term by more than the factor `most_cancelled`.

    Parameters
    ----------
    ends, laws, log_heights
        Along a first axis of two: the ends, the law with each as its pivot, and the function's log
        there. The last two are not used for an end of the `support`.
    log_whole
        The log of the integral over all of the support.
    """
    is_cut, (is_lower, ratios) = support.surrounds(ends), laws.tail()
    # The integral up to an end is its tail if that is a lower one, and otherwise the whole less it.
    is_lower = jnp.where(is_cut, is_lower, ends <= support.low)
    tails = jnp.where(is_cut, log_heights + jnp.log(ratios), -jnp.inf)
    whole = jnp.where(is_lower[0] & ~is_lower[1], log_whole, -jnp.inf)
    top = lax.stop_gradient(jnp.maximum(whole, jnp.maximum(*tails)))
    below, above = jnp.where(is_lower, 1.0, -1.0) * Scaled(tails).relative_to(top)
    share = Scaled(whole).relative_to(top) + above - below
    return Scaled(top, jnp.where(most_cancelled * share > 1, share, jnp.nan))


class _IncompleteSlab(AbstractSlab):
    """A conjugate density, normalised on a window. Whatever would lose digits is NaN."""

    prior: AbstractConjugate
    ends: Array
    log_mass: Array
    """Of the window, under the whole prior."""
    laws: AbstractKernel
    """The prior's parameters, with the ends that cut off a tail as a column of pivots."""
    log_heights: Array
    """The prior's log density there."""

    def __init__(self, prior: AbstractConjugate, window: Window) -> None:
        support = prior.support()
        self.prior, self.ends = prior, jnp.stack(support.meet(window))
        mean = lax.stop_gradient(prior.mean_and_width()[0])
        self.laws = prior.law(jnp.where(support.surrounds(self.ends), self.ends, mean)[:, None])
        self.log_heights = self.laws.density().log
        log_mass = self._log_integral(self.laws, self.log_heights, jnp.zeros(1))[0]
        log_mass = jnp.where(log_mass > _LEAST_LOG_MASS, log_mass, jnp.nan)
        self.log_mass = jnp.where(self.ends[0] < self.ends[1], log_mass, -jnp.inf)

    def _log_integral(self, laws: AbstractKernel, log_heights: Array, log_whole: Array) -> Array:
        ends, support = self.ends[:, None], self.prior.support()
        return area_between(ends, support, laws, log_heights, log_whole, _MOST_CANCELLED).to_log()

    def density(self, theta: Array) -> Scaled:
        is_inside = Window(*self.ends).contains(theta) & (self.log_mass != -jnp.inf)
        return (self.prior.law(theta).density() / Scaled(self.log_mass)).where(is_inside)

    def landmarks(self, spreads: Array) -> Array:
        mean, width = self.prior.mean_and_width()
        centre = jnp.clip(mean, *self.ends)
        return jnp.append(self.ends, jnp.clip(centre + width * spreads, *self.ends))

    def log_marginal(self, likelihood: AbstractKernel) -> Array:
        # Reading each tail from its own end, no large logarithms cancel for data far outside.
        ends = self.laws.pivot
        log_heights = likelihood.ratio(Split(ends)).to_log() + self.log_heights
        log_whole = self.prior.conjugate_slab().log_marginal(likelihood)
        posteriors = likelihood.moved(ends).times(self.laws)
        return self._log_integral(posteriors, log_heights, log_whole) - self.log_mass


class _InClosedForm(AbstractContinuous):
    """A conjugate prior that never uses quadrature with its own kind of data."""

    prior: AbstractConjugate

    def requirements(self) -> Iterator[Requirement]:
        return self.prior.requirements()

    def check(self) -> None:
        """The prior has been checked."""

    def support(self) -> Window:
        return self.prior.support()

    def is_conjugate(self, family: AbstractModel) -> bool:
        return self.prior.is_conjugate(family)

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        if window is None or not self.is_conjugate(family):
            return self.prior.measure(family, window)
        slab = _IncompleteSlab(self.prior, window)
        return Measure.of_slab(slab, slab.log_mass)


def _is_conjugate_prior(node: Any) -> bool:
    return isinstance(node, AbstractConjugate | _InClosedForm)


def with_closed_forms(tree: Any) -> Any:
    """The tree, with the same leaves, whose conjugate priors use no quadrature on an interval.

    Their marginals are then NaN where the closed form would lose digits or converge slowly: on an
    interval that is narrow for the posterior, or whose end cuts the bulk of some millions of data.
    They give no draws and no posterior means.
    """

    def converted(node: Any) -> Any:
        return _InClosedForm(node) if isinstance(node, AbstractConjugate) else node

    return jax.tree.map(converted, tree, is_leaf=_is_conjugate_prior)
