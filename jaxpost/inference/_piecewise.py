"""The posterior by quadrature over pieces, for any family and any prior."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost import priors
from jaxpost.engine import EPSILON, Array, Derivative, Method, bound
from jaxpost.inference._centring import moves_with_data
from jaxpost.inference._integral import Integral
from jaxpost.inference._joint import JointDensity
from jaxpost.inference._pieces import Pieces
from jaxpost.inference._posterior import AbstractPosterior, Status, Whole
from jaxpost.inference._prior import untruncated
from jaxpost.inference._sample import Sample
from jaxpost.kernels import AbstractKernel
from jaxpost.numerics import Scaled, Split
from jaxpost.priors import Window

_LINE = Window(-np.inf, np.inf)
_FAR_LOGS = np.array([240.0, 300.0])  # Of distances. The adaptive integrator stops at the second.
_MOST_PASSES = 6
# A log of this size is rounded by 2e-8, which averages down to about 1e-9 over the nodes.
_LARGEST_LOG = 2e8
_RECENTRED_LOG = 1e4  # Above this, a pass from a nearer pivot may gain digits that matter.
_LOG_EACH = 10.0  # What an ordinary observation may add to the log, from any pivot.
_UNDERFLOW = 800.0  # A share of exp(−800) is 0 as a float, so no part need be resolved below it.


class _Pass(NamedTuple):
    """One integration over the whole range. Its places are in units."""

    count: Array
    centre: Array
    """The point that the moments are about. It is also the pivot."""
    total: Scaled
    mean: Array
    is_final: Array


class PiecewisePosterior(AbstractPosterior):
    """The line is cut wherever the likelihood or the prior has a feature, and the pieces summed."""

    def __init__(self, sample: Sample, is_adaptive: bool) -> None:
        self.origin = 0.0
        if moves_with_data(sample.family, sample.prior):
            # An observation less a singular point is rounded, so data that lie close together are
            # measured from the first of them. That subtraction is exact.
            first, last = lax.stop_gradient(sample.data[np.array([0, -1])])
            self.origin = jnp.where(last - first < abs(first) / 2, first, 0.0)
            sample = Sample(sample.family, sample.prior, sample.n, sample.data - self.origin)
        self.n, self.is_adaptive = lax.stop_gradient(sample.n), is_adaptive
        self.joint = joint = JointDensity.of(sample)
        self.has_density = not sample.prior.is_discrete
        self.unit = joint.unit if self.has_density else jnp.nan_to_num(joint.unit, nan=1.0)
        pivot = lax.stop_gradient(jnp.clip(joint.likelihood.centre, *joint.support))
        self.pieces = self._cut(joint.in_units(pivot), _LINE)
        self.start, self.peak = self.pieces.peak()
        self.prior_spikes = joint.prior_spikes(pivot) / self.unit
        self.order = self._highest_order() if self.has_density else jnp.array(2.0)
        has_no_area = (joint.likelihood.pole <= -1 + 1e-6) & self.has_density
        self.is_improper = (self.order < 0) | has_no_area

    def _cut(self, log: Callable[[Split], Array], window: Window) -> Pieces:
        likelihood, unit = self.joint.likelihood, self.unit
        points = jnp.append(likelihood.points, self.joint.prior.points) / unit
        support = Window(*(end / unit for end in self.joint.support.meet(window)))
        scale = jnp.minimum(likelihood.spike / unit, 1.0)
        return Pieces.of(log, points, support, scale, likelihood.is_spiky)

    def _highest_order(self) -> Array:
        """Of the moments that the power of the tails allows, up to 2; −1 if it allows no mass."""
        pieces, distances = self.pieces, np.outer([-1, 1], np.exp(_FAR_LOGS)).ravel()
        far = lax.stop_gradient(pieces.log(Split(self.peak, distances))).reshape(2, 2)
        decay = jnp.nan_to_num((far[:, 0] - far[:, 1]) / np.diff(_FAR_LOGS), nan=jnp.inf)
        is_endless = jnp.isinf(pieces.edges[jnp.stack([0, pieces.last])])
        return jnp.clip(jnp.ceil(jnp.where(is_endless, decay, jnp.inf).min() - 1e-6) - 2, -1, 2)

    def _at_atoms(self, centre: Array) -> Scaled:
        likelihood, prior = self.joint.likelihood, self.joint.prior
        if not len(prior.atoms):
            return prior.weights
        assert likelihood.scaled is not None
        masses = likelihood.scaled(Split(prior.atoms), centre * self.unit) * prior.weights
        return masses.where(prior.weights.log != -jnp.inf)

    def _integral(
        self, centre: Array, window: Window = _LINE, is_open: Array = False, whole: Array = -np.inf
    ) -> Scaled:
        """The moments about a centre, in units. Given the log of the `whole`, the mass alone."""
        joint, unit, atoms = self.joint, self.unit, self.joint.prior.atoms
        log, order = joint.in_units(centre * unit), jnp.where(whole > -jnp.inf, 0.0, self.order)
        pieces, start = self.pieces._replace(log=log), self.start
        marks = joint.prior.points / unit, self.prior_spikes
        if window is not _LINE:
            pieces = self._cut(log, window)
            start = pieces.peak()[0]
            # The flank of a narrow peak of the prior can reach into the window from outside.
            marks = jax.tree.map(
                lambda x: jnp.clip(x, window.low / unit, window.high / unit), marks
            )
        widths = joint.likelihood.finest / unit, joint.likelihood.spike / unit
        # Beside a singular point, each observation adds its own rounding to the log.
        tolerance = 1e-12 + 4 * EPSILON * self.n * (joint.likelihood.finest == 0)
        integral = Integral(
            pieces, *widths, marks[0], marks[1], centre, order, tolerance, self.is_adaptive
        )
        total = least = Scaled(whole - _UNDERFLOW, jnp.array([1.0, 0, 0]) * (whole > -jnp.inf))
        if self.has_density:
            has_mass = (pieces.edges[0] < pieces.edges[-1]) & ~self.is_improper
            walk = functools.partial(pieces.walk, start, integral.visit, least)
            total = lax.cond(has_mass & joint.prior.is_whole, walk, lambda: least)
        if len(atoms):
            is_on_end = (atoms == window.low) | (atoms == window.high)
            masses = self._at_atoms(centre).where(window.contains(atoms) & ~(is_open & is_on_end))
            top = masses.sum().log
            sums = integral.powers(Split(atoms / unit)) @ masses.relative_to(top)
            total = total.plus(Scaled(top - jnp.log(unit), sums))
        return total

    def _next_pass(self, last: _Pass, total: Scaled) -> _Pass:
        # If the centre proves far from the mean, the variance cancels and the logs may be large.
        # Then another pass starts from the mean, for as long as that helps.
        centre, (log, (mass, first, second)) = (
            last.mean,
            lax.stop_gradient((total.log, total.factor)),
        )
        cancels = (self.order == 2) & (second * mass < (1 + 1e-4) * first * first)
        is_large = jnp.abs(log) > _RECENTRED_LOG + _LOG_EACH * self.n
        is_moved = (first * first > 1e-2 * second * mass) & (centre + first / mass != centre)
        is_final = ~((cancels | is_large) & is_moved) | (last.count + 1 == _MOST_PASSES)
        return _Pass(last.count + 1, centre, total, centre + first / mass, is_final)

    @property
    def _no_pass(self) -> _Pass:
        nothing = Scaled(jnp.array(-jnp.inf), jnp.zeros(3))
        return _Pass(jnp.array(0), self.peak, nothing, self.peak, jnp.array(False))

    @functools.cached_property
    def _final_pass(self) -> _Pass:
        return lax.while_loop(
            lambda last: ~last.is_final,
            lambda last: self._next_pass(last, self._integral(last.mean)),
            self._no_pass,
        )

    def _moments(self, final: _Pass) -> tuple[Array, Array, Array, Array]:
        """The mean, the variance, their `Status`, and the status of the mass."""
        joint, unit, order, centre, total = self.joint, self.unit, self.order, *final[1:3]
        mass, first, second = total.factor
        shift, has_density = first / mass, self.has_density
        mean, variance = centre + shift, jnp.maximum(second / mass - shift**2, 0.0)
        spread = jnp.where(order == 2, jnp.sqrt(variance), 1.0)
        # The size of the logs that were rounded. It does no harm if one atom takes everything.
        size = jnp.where(has_density | (variance > 0), jnp.abs(total.log), 0.0)
        if joint.conjugate is not None:
            # In the prior's far tail, its steep log and the data's cancel across the posterior.
            ends = Split(centre * unit, (shift + spread * np.array([-0.1, 0.1])) * unit)
            fall = 5 * jnp.abs(jnp.diff(joint.log_prior(centre * unit)(ends))[0])
            size += jnp.where(fall < jnp.inf, fall, 0.0)
        is_rounded = size > _LARGEST_LOG
        # The spacing of floats at the mean may still be wider than its error.
        has_mean = ~is_rounded | ((size * spread < jnp.abs(mean)) & (size * EPSILON < 1e-2))
        is_merged = (jnp.abs(joint.likelihood.merged / unit - mean) < 1e3 * (1 + spread)).any()
        faults = [
            (jnp.logical_not(joint.prior.is_whole), Status.CROWDED),
            (jnp.isnan(unit), Status.ROUNDED),
            (self.is_improper | (total.log == jnp.inf), Status.IMPROPER),
            ((total[0].live_log == -jnp.inf) & ~jnp.isnan(total.log), Status.IMPOSSIBLE),
            (~(mass > 0) | jnp.isnan(total.log), Status.FAILED),
            (~has_mean | (is_merged & has_density), Status.ROUNDED),
        ]
        status = jnp.select([x for x, _ in faults], [x.value for _, x in faults], order)
        cancels = (order == 2) & has_density & (variance < 1e-6 * second / mass)
        variance = variance * unit * unit + jnp.where(is_rounded | cancels, jnp.nan, 0.0)
        of_mass = jnp.where(is_rounded & (status >= 0), Status.ROUNDED.value, status)
        return self.origin + mean * unit, variance, status, of_mass

    def moments(self) -> tuple[Array, Array, Array]:
        """The mean, the variance and the `Status`. Rounding may take the variance alone, as NaN."""
        return self._moments(self._final_pass)[:3]

    def _from_units(self, mass: Scaled) -> Scaled:
        return mass * Scaled(jnp.log(self.unit))

    def _from_origin(self, window: Window) -> Window:
        return Window(window.low - self.origin, window.high - self.origin)

    @functools.cached_property
    def whole(self) -> Whole:  # pyright: ignore[reportIncompatibleMethodOverride]
        mean, variance, _, status = self._moments(self._final_pass)
        spread = jnp.where((variance > 0) & (variance < jnp.inf), variance**0.5, self.unit)
        support = Window(*(self.origin + end for end in self.joint.support))
        return Whole(self._from_units(self._final_pass.total[0]), status, mean, spread, support)

    def atoms(self) -> tuple[Array, Scaled]:
        prior = self.joint.prior
        places = jnp.where(prior.weights.log == -jnp.inf, jnp.nan, prior.atoms)
        return places, self._at_atoms(self._final_pass.centre)

    def density(self, theta: Split) -> Scaled:
        joint, pivot = self.joint, self._final_pass.centre * self.unit
        theta = Split(theta.origin - self.origin, theta.offset)
        data = joint.likelihood.log(theta, pivot)
        is_named = joint.conjugate is not None
        prior = joint.log_prior(pivot)(theta) if is_named else joint.prior.log_density(theta.value)
        return Scaled(data + prior).where(joint.support.contains(theta.value) & (data > -jnp.inf))

    def mass(self, window: Window, is_open: Array) -> Scaled:
        _, centre, total, _, _ = self._final_pass
        found = self._integral(centre, self._from_origin(window), is_open, total.log)
        return self._from_units(found[0])

    def masses(self, windows: Window, is_open: Array) -> tuple[Scaled, Array]:
        windows, count = self._from_origin(windows), len(is_open)

        # One loop makes the passes over the whole and then takes each window, so that the
        # quadrature is compiled only once.
        def step(state: tuple[_Pass, Array, Scaled]) -> tuple[_Pass, Array, Scaled]:
            last, done, masses = state

            def either(for_window: Any, for_whole: Any) -> Any:
                return jax.tree.map(
                    functools.partial(jnp.where, last.is_final), for_window, for_whole
                )

            window = Window(windows.low[done], windows.high[done])
            part = last.centre, window, jnp.asarray(is_open)[done], last.total.log
            total = self._integral(*either(part, (last.mean, _LINE, False, -jnp.inf)))
            masses = masses.where(np.arange(count) != done, total[0])
            return either(last, self._next_pass(last, total)), done + last.is_final, masses

        first = self._no_pass, 0, Scaled(jnp.zeros(count), jnp.zeros(count))
        final, _, masses = lax.while_loop(lambda state: state[1] < count, step, first)
        return self._from_units(masses), self._moments(final)[3]


def piecewise_methods(
    problem: Any, formula: Callable[..., Array], derivative: Derivative
) -> list[Method]:
    """The methods for a formula that takes a problem, an order, and a maker of its posterior.

    The fixed rules make a program of half the size. They suit a likelihood and a prior that are
    known to have no narrow bumps and tails that fall steadily.
    """
    family, prior = problem.family, problem.prior
    names = {"adaptive panels on pieces": True}
    if prior.is_discrete:
        names = {"sum over atoms": False}
    elif isinstance(untruncated(prior), priors.AbstractConjugate | priors.Flat) and getattr(
        family, "is_plain", issubclass(family.kernel, AbstractKernel)
    ):
        names = {"fixed rules on pieces": False, **names}
    makers = {name: bound(PiecewisePosterior, is_adaptive=x) for name, x in names.items()}
    return [
        Method.of_formula(name, bound(formula, make=x), derivative) for name, x in makers.items()
    ]
