"""The posterior for a likelihood that has the shape of a Beta, Gamma or normal density."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import Array
from jaxpost.inference._posterior import AbstractPosterior, Status, Whole
from jaxpost.inference._sample import Sample
from jaxpost.numerics import Scaled, Split
from jaxpost.priors import Measure, Window, area_between

_SPREADS = -8.0, 8.0  # In widths. The pivot of the likelihood is kept where the prior has mass.
_MOST_CANCELLED = 30.0  # A difference of tails that is so much smaller than they are is declined.
# In posterior deviations. A prior and data that are farther apart would round a tail by 1e-11.
_MOST_CONFLICT = 1e3


class ConjugatePosterior(AbstractPosterior):
    """Under one conjugate density, which may be flat, the posterior is a law of the same kind."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.measure = sample, sample.prior.measure(sample.family)
        self.n, self.u = jnp.maximum(sample.n, 1), Split(*(part[0] for part in sample.data))
        self.slab: Any = self.measure.slabs[0]

        def updated(likelihood: Any) -> Any:
            return likelihood.update(self.slab.law(likelihood))

        # A mean is found as a shift from a pivot, so a rough mean is the pivot of a second update.
        first = sample.family.likelihood_near_peak(
            self.n, self.u, self.measure.landmarks((-3.0, 3.0))
        )
        rough = lax.stop_gradient(updated(first).posterior.pivot)
        self.update = updated(sample.family.likelihood(rough, self.n, self.u))

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance."""
        return self.update.posterior.pivot, self.update.posterior.variance()

    def _law(self, pivot: Array) -> Any:
        likelihood = self.sample.family.likelihood(pivot, self.n, self.u)
        prior = self.slab.law(likelihood)
        return jax.tree.map(
            functools.partial(jnp.where, self.sample.n > 0), likelihood.times(prior), prior
        )

    @property
    def whole(self) -> Whole:
        mean, variance = self.moments()
        is_clear = self.update.shift_size < _MOST_CONFLICT * variance**0.5
        status = _status(self.sample, Scaled(jnp.where(is_clear, 0.0, jnp.nan)))
        return Whole(
            Scaled(0.0), status, mean, variance**0.5, Window(*self.sample.family.space[:2])
        )

    def atoms(self) -> tuple[Array, Scaled]:
        return self.measure.atoms, self.measure.weights[:0]

    def density(self, theta: Split) -> Scaled:
        point = theta.value
        return (
            self._law(point)
            .density()
            .where(self.whole.support.contains(point) & jnp.isfinite(point))
        )

    def mass(self, window: Window, is_open: Array) -> Scaled:
        support = self.whole.support
        ends = jnp.stack(support.meet(window))
        law = self._law(
            jnp.where(support.surrounds(ends), ends, lax.stop_gradient(self.moments()[0]))
        )
        mass = area_between(ends, support, law, law.density().to_log(), 0.0, _MOST_CANCELLED)
        return mass.where((ends[0] < ends[1]) & (mass.log != -jnp.inf))

    def masses(self, windows: Window, is_open: Array) -> tuple[Scaled, Array]:
        return self.mass(windows, is_open), self.whole.status


def _status(sample: Sample, marginal: Scaled) -> Array:
    is_improper = (sample.n == 0) & (not sample.prior.is_proper_for(sample.family))
    status = jnp.where(marginal.to_log() == -jnp.inf, Status.IMPOSSIBLE.value, Status.FAILED.value)
    status = jnp.where(jnp.isfinite(marginal.to_log()), Status.MASS.value, status)
    return jnp.where(is_improper, Status.IMPROPER.value, status)


class MarginalPosterior(AbstractPosterior):
    """Each mass is the marginal likelihood of the part of the prior that lies in the interval."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def _likelihood_near(self, landmarks: Array) -> Any:
        sample = self.sample
        return sample.family.likelihood_near_peak(jnp.maximum(sample.n, 1), sample.data, landmarks)

    @functools.cached_property
    def _measure(self) -> Measure:
        return self.sample.prior.measure(self.sample.family)

    @functools.cached_property
    def _likelihood(self) -> Any:
        return self._likelihood_near(self._measure.landmarks(_SPREADS))

    @functools.cached_property
    def _components(self) -> Scaled:
        return self._joint(self._measure, self._likelihood)

    def _joint(self, measure: Measure, likelihood: Any) -> Scaled:
        return measure.joint(likelihood)[:, 0].where(self.sample.n > 0, measure.weights)

    def _part(self, window: Window, is_open: Array) -> Measure:
        part = self.sample.prior.measure(self.sample.family, window)
        is_left_out = is_open & ((part.atoms == window.low) | (part.atoms == window.high))
        return part.only(jnp.append(~is_left_out, jnp.ones(len(part.slabs), bool)))

    @functools.cached_property
    def whole(self) -> Whole:  # pyright: ignore[reportIncompatibleMethodOverride]
        marginal, marks = self._components.sum(), self._measure.landmarks(_SPREADS)
        mode, width = (jnp.reshape(x, ()) for x in self._likelihood.mode_and_width())
        bulk = jnp.clip(mode, marks.min(), marks.max()), jnp.minimum(width, jnp.ptp(marks))
        return Whole(
            marginal, _status(self.sample, marginal), *bulk, Window(*self.sample.family.space[:2])
        )

    def atoms(self) -> tuple[Array, Scaled]:
        atoms = self._measure.atoms
        is_gone = self._measure.weights[: len(atoms)].log == -jnp.inf
        return jnp.where(is_gone, jnp.nan, atoms), self._components[: len(atoms)]

    def density(self, theta: Split) -> Scaled:
        measure, point = self._measure, theta.value
        slabs = Measure(jnp.zeros(0), measure.slabs, measure.weights[len(measure.atoms) :])
        ratio = self._likelihood.ratio(theta).where(self.sample.n > 0, Scaled(0.0))
        # Data that are impossible at θ give 0, even where the prior's density is infinite.
        is_possible = self.whole.support.contains(point) & jnp.isfinite(point)
        joint = jax.vmap(slabs.target)(point).prior * ratio
        return joint.where(is_possible & (ratio.live_log != -jnp.inf))

    def mass(self, window: Window, is_open: Array) -> Scaled:
        return self._joint(self._part(window, is_open), self._likelihood).sum()

    def masses(self, windows: Window, is_open: Array) -> tuple[Scaled, Array]:
        # The parts are stacked, so that the code for one of them is compiled only once.
        parts = lax.map(lambda pair: self._part(*pair), (windows, is_open))
        likelihood = self._likelihood_near(jax.vmap(lambda x: x.landmarks(_SPREADS))(parts))
        masses = lax.map(lambda part: self._joint(part, likelihood).sum(), parts)
        return masses, _status(self.sample, masses.sum())
