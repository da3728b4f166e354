"""The log posterior of one sample, in a unit and from a pivot at which floats keep its digits."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost import priors
from jaxpost.engine import Array
from jaxpost.families import SampleLikelihood
from jaxpost.inference._prior import UnnormalisedPrior, untruncated
from jaxpost.inference._sample import Sample
from jaxpost.numerics import Split, power_of_two_below
from jaxpost.priors import Window

# Quadrature reaches from 1e-278 units to 1e130, so these keep it within the range of floats.
_LEAST_UNIT, _MOST_UNIT = 1e-250, 1e170
_LEAST_OFFSETS = np.array([1e-300, 1e-280])
MINUTE = 1e-15
"""In units. A fixed rule can step over a peak that is narrower."""


class JointDensity(NamedTuple):
    """The likelihood of one sample times the density of the prior."""

    likelihood: SampleLikelihood
    prior: UnnormalisedPrior
    conjugate: Any
    """The prior, if it is one of the named densities or a truncation of one; otherwise None."""
    support: Window

    @staticmethod
    def of(sample: Sample) -> "JointDensity":
        likelihood, prior = sample.likelihood(), UnnormalisedPrior.of(sample.family, sample.prior)
        inner = untruncated(sample.prior)
        conjugate = inner if isinstance(inner, priors.AbstractConjugate) else None
        support = Window(*likelihood.support).meet(prior.support)
        return JointDensity(likelihood, prior, conjugate, support)

    @property
    def unit(self) -> Array:
        """A power of two, which divides exactly. It is NaN if the scale is out of reach."""
        scale = lax.stop_gradient(jnp.asarray(self.likelihood.scale, float))
        is_within = (scale > _LEAST_UNIT) & (scale < _MOST_UNIT)
        return jnp.where(is_within, power_of_two_below(scale), jnp.nan)

    def log_prior(self, pivot: Array) -> Callable[[Split], Array]:
        """A named density is measured from the pivot, since far in its tail its own log is huge."""
        if self.conjugate is None:
            return self.prior.log_near
        low, high = self.conjugate.support()
        mean = lax.stop_gradient(self.conjugate.mean_and_width()[0])
        kernel = self.conjugate.profile(jnp.where((low < pivot) & (pivot < high), pivot, mean))
        return lambda theta: kernel.ratio(theta).to_log()

    def prior_spikes(self, pivot: Array) -> Array:
        """The prior's points, with NaN for those where it has no pole and no minute peak."""
        points = self.prior.points
        offsets = np.array([-1.0, 1.0]) * jnp.array([[1e-270], [MINUTE * self.unit]])
        beside = jnp.broadcast_arrays(points[:, None, None], offsets)
        logs = self.log_prior(pivot)(Split(*map(jnp.ravel, beside))).reshape(-1, 2, 2)
        return jnp.where((logs[:, 0] > logs[:, 1] + 1).any(axis=1), points, jnp.nan)

    def in_units(self, pivot: Array) -> Callable[[Split], Array]:
        """The log of the density of θ / `unit`, up to a constant that depends on the pivot."""
        unit, log_prior = self.unit, self.log_prior(pivot)
        # A pole of the prior at 0 is continued as a power where the unit makes θ underflow.
        power = jnp.diff(log_prior(Split(jnp.zeros(2), _LEAST_OFFSETS)))[0]
        power = jnp.where(jnp.isfinite(power), power / np.diff(np.log(_LEAST_OFFSETS))[0], 0.0)
        least = _LEAST_OFFSETS[0] / unit

        def log(t: Split) -> Array:
            is_below = (t.offset != 0) & (jnp.abs(t.offset) < least)
            offset = jnp.where(is_below, jnp.sign(t.offset) * least, t.offset)
            theta = Split(t.origin * unit, offset * unit)
            data, prior = self.likelihood.log(theta, pivot), log_prior(theta)
            stretch = jnp.where(is_below & (t.origin == 0), t.offset / offset, 1.0)
            prior += power * jnp.log(stretch)
            # A correct formula may overflow far out, or meet a pole by rounding.
            is_lost = (jnp.abs(t.offset) > 1e9) | (t.value == t.origin)
            is_nothing = (data == -jnp.inf) | (is_lost & ~(data + prior < jnp.inf))
            return jnp.where(is_nothing, -jnp.inf, data + prior)

        return log
