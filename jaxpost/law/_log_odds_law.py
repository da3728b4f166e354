"""The law of the log odds of a hypothesis at one n, by the general method.

The log odds are a function of the sufficient statistic u. The values of u at which they pass a
threshold are the *cuts*, and the law of u is summed over the stretches between those.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array, surely
from jaxpost.expectation.methods._adaptive_sum import law_error
from jaxpost.families import AbstractFamily
from jaxpost.law._centring import centred_for
from jaxpost.law._crossings import Crossings, LogOddsGrid, cross, tabulate
from jaxpost.law._experiment import Case, accuracy_of
from jaxpost.law._hypotheses import Contrast
from jaxpost.law._predictive import Weigh, as_measure, guard_edges, predictive, sum_between
from jaxpost.numerics import Scaled, Split, nonzero, polished
from jaxpost.priors import Measure

_GAUSS_NODES = (1 + np.array([-1, 1]) / 3**0.5) / 2  # Two are exact up to the fourth derivative.
_CLOSED_FORM_ERROR = 3e-14  # Of a log marginal, which adds a few logarithms of up to about 20.
_QUADRATURE_MARGIN = 50  # A prior's stated accuracy is at least this far above its real error.
_TYPICAL_SHARE = 1 / 16  # The error of the log odds seldom exceeds this share of its bound.
_AGREEMENT = 1e-8  # Between two passes, which are pushed apart by several times the likely error.
_SHARP = 1e-9  # In deviations of u. A cut that is known this well needs no second pass.
_CROWDED = 0.01  # With an error above this share of the step between counts, a tie may be chance.
_NEIGHBOURS = np.arange(-4, 4)  # The nodes around a cut, from which its steepness is read.
_BULK = -3.0, 0.0, 3.0  # In widths of a density, where most of the truth's θ lie.


class _UsersFamily(NamedTuple):
    """A user's family, whose likelihoods can be integrated against a density one u at a time.

    The family's own likelihood seeks its mode from one pivot, but here each u has another.
    """

    family: AbstractFamily

    def __getattr__(self, name: str) -> Any:
        return getattr(self.family, name)

    def likelihood_near_peak(self, n: Array, u: Split, near: Array = None) -> Any:
        def locate(u: Array, n: Array) -> tuple[Array, Array]:
            return self.family.likelihood_near_peak(n, Split(u)).mode_and_width()

        return dataclasses.replace(self.family.likelihood_near_peak(n, u, near), locate=locate)


class LogOddsLaw(NamedTuple):
    """One case, ready to be computed. At n = 0 it has n = 1, and callers put in the prior."""

    contrast: Contrast
    truth: Measure
    n: Array
    accuracy: float
    """That of the priors which the log odds rest on."""
    tolerance: float
    """The relative error that a sum over u aims at."""
    ties: float
    """1 if log odds that are on a threshold count as above it, and −1 if as below."""
    is_second_pass: Array = np.False_
    """Whether every doubt that rounding leaves is decided against `ties`."""

    @staticmethod
    def of(case: Case, ties: float) -> "LogOddsLaw":
        experiment = case.experiment
        family: Any = _UsersFamily(given) if (given := experiment.family).is_checked else given
        truth = as_measure(family, experiment.truth)
        contrast = centred_for(experiment.hypothesis.contrast(family, experiment.prior), truth)
        tolerance = max(accuracy_of(experiment.truth) / 10, family.accuracy / 100)
        return LogOddsLaw(contrast, truth, nonzero(case.n), experiment.accuracy, tolerance, ties)

    @property
    def family(self) -> AbstractFamily:
        return self.contrast.family

    @property
    def _family_rounding(self) -> tuple[Array, Array]:
        """The largest relative error of a likely probability, and a θ of the truth that has it."""
        if not self.family.is_checked:
            return 0.0, np.nan
        thetas, family = self.truth.landmarks(_BULK), lax.stop_gradient(self.family)
        errors = jnp.where(family.space.contains(thetas), family.rounding(thetas, self.n), 0.0)
        return errors.max(), thetas[errors.argmax()]

    @property
    def guard(self) -> Array:
        """0, to add to a result. It is NaN if a user's family is no law to its stated accuracy.

        Its derivative is NaN if a weight is 0 or an atom is at an end of the range.
        """
        guard = self.contrast.guard + guard_edges(self.family, self.truth)
        if not self.family.is_checked:
            return guard
        (rounding, theta), accuracy = self._family_rounding, self.family.accuracy
        error = law_error(*lax.stop_gradient((self.family, theta, self.n)))
        return guard + jnp.where((rounding < accuracy) & (error < accuracy), 0.0, jnp.nan)

    @property
    def is_named(self) -> bool:
        """Whether the truth has densities, and they and the family are the library's own."""
        return bool(self.truth.slabs) and self.tolerance < 1e-11

    @property
    def may_be_heavy(self) -> bool:
        """Whether u is drawn through a density and a formula of the user's, with unknown tails."""
        return bool(self.truth.slabs) and not self.is_named

    def sum_between(self, cuts: Array, weigh: Weigh | None = None, least: Array = 0.0) -> Scaled:
        """As the function of that name, with a tolerance of at `least` this much for weights."""
        tolerance = self.tolerance + self._family_rounding[0]
        if weigh is not None:
            tolerance = jnp.maximum(jnp.maximum(tolerance, self.accuracy / 10), least)
        return sum_between(
            self.family, self.truth, self.n, cuts, tolerance, weigh, self.may_be_heavy
        )

    def log_odds(self, u: Array) -> Array:
        return self.contrast.log_odds(self.n, Split(u))[0]

    def at_counts(self, u: Array) -> Array:
        """Three rows: the log odds, a bound on their rounding, and the probability of each u."""
        if len(self.truth.atoms) == 1 and not self.truth.slabs:
            chances = self.family.probability(self.truth.atoms[0], self.n, Split(u))
        else:
            chances = predictive(self.family, self.truth, self.n, Split(u))
        return jnp.stack([*self.contrast.log_odds(self.n, Split(u)), chances.to_float()])

    @property
    def error(self) -> float:
        """A bound on the error that densities bring to the log odds, beyond their rounding."""
        slabs = [x for side in self.contrast.sides for x in side.slabs if not x.keeps_small_logs]
        if all(slab.is_closed_form for slab in slabs):
            return _CLOSED_FORM_ERROR * bool(slabs)
        return self.accuracy / _QUADRATURE_MARGIN

    @property
    def _bias(self) -> Array:
        """By how many times their error the log odds are moved. Only counts can have ties."""
        if self.family.lattice:
            return self.ties * jnp.where(self.is_second_pass, -1.0, 1.0)
        return self.ties * jnp.where(self.is_second_pass, -_TYPICAL_SHARE, 0.0)

    def _biased_log_odds(self, u: Array) -> tuple[Array, Array]:
        log_odds, noise = lax.stop_gradient(self.contrast.log_odds(self.n, Split(u)))
        return log_odds + self._bias * noise, noise

    def margin(self, threshold: Array) -> Array:
        """The `error`, and the threshold's own rounding. The log of a factor of 1 has none."""
        size = lax.stop_gradient(jnp.nan_to_num(jnp.abs(threshold), posinf=0.0))
        return self.error + 8 * EPSILON * size + jnp.where(threshold == 0, 1e-300, 4 * EPSILON)

    def eased(self, threshold: Array, noise: Array) -> Array:
        """The threshold, moved so that log odds which tie with it fall on the side of `ties`."""
        return threshold - self.ties * (self.margin(threshold) + noise)

    def tabulate(self) -> LogOddsGrid:
        landmarks = jnp.append(self.contrast.landmarks, self.truth.landmarks(_BULK))
        log_odds, may_ripple = self._biased_log_odds, self.contrast.may_ripple
        return tabulate(self.family, log_odds, landmarks, self.n, 2 * self.error, may_ripple)

    def cross(self, grid: LogOddsGrid, threshold: Array) -> tuple[LogOddsGrid, Crossings]:
        """As the function of that name, with ties and doubts decided as this pass has them."""
        lattice = self.family.lattice
        moved = threshold - self._bias * (self.margin(threshold) if lattice else self.error)
        if not lattice:
            least = jnp.where(grid.nodes < jnp.inf, grid.noise, jnp.inf).min()
            moved = jnp.where(grid.is_constant, self.eased(threshold, least), moved)
        grid, crossings = cross(self._biased_log_odds, grid, moved, lattice)
        if lattice:
            return grid, crossings
        # A cut is itself rounded, which matters for data far from the centre.
        is_moved = self.is_second_pass & (crossings.cuts < jnp.inf)
        steps = self.ties * jnp.where(crossings.rises, EPSILON, -EPSILON) * jnp.abs(crossings.cuts)
        cuts = lax.cummax(crossings.cuts + jnp.where(is_moved, steps, 0.0))
        return grid, crossings._replace(cuts=cuts)

    def deviation(self, u: Array) -> Array:
        """The standard deviation of the statistic, under the θ that each u points to."""
        family, n, u = lax.stop_gradient((self.family, self.n, u))
        theta = family.likelihood_near_peak(n, Split(u)).pivot
        return jnp.broadcast_to(family.statistic(theta, n).scale, u.shape)

    def is_doubtful(self, grid: LogOddsGrid, cuts: Array, threshold: Array) -> Array:
        """Whether rounding may have moved some cut far enough to matter."""
        threshold, lattice = lax.stop_gradient(threshold), self.family.lattice
        errors = grid.noise + (self.margin(threshold) if lattice else self.error)
        gaps = jnp.abs(grid.levels - self._bias * grid.noise - threshold)

        # A cut is uncertain by the error of the log odds over their steepness there.
        last = (grid.nodes < jnp.inf).sum() - 1
        beside = jnp.clip(jnp.searchsorted(grid.nodes, cuts)[:, None] + _NEIGHBOURS, 0, last)
        unit = jnp.ones_like(cuts) if lattice else self.deviation(cuts)
        distances = jnp.maximum(jnp.abs(grid.nodes[beside] - cuts[:, None]), unit[:, None] / 2)
        blur = jnp.interp(cuts, grid.nodes, errors) / (gaps[beside] / distances).max(axis=1)
        if lattice:
            is_blurred = blur > _CROWDED
        else:
            is_blurred = _TYPICAL_SHARE * blur + EPSILON * jnp.abs(cuts) > _SHARP * unit

        # Log odds that only tend to the threshold look like a whole stretch of ties.
        is_tied = (gaps < errors) & (grid.nodes < jnp.inf)
        is_plateau = is_tied[:-2] & is_tied[1:-1] & is_tied[2:]
        if lattice:
            # Data can rule out an atom on an end of the range outright, and such ties are real.
            atoms = jnp.hstack([side.atoms for side in self.contrast.sides])
            is_plateau &= self.family.space.interior.contains(atoms).all()
        else:
            is_plateau &= grid.nodes[2:] - grid.nodes[:-2] > self.deviation(grid.nodes[1:-1]) / 10
        return ((is_blurred & (cuts < jnp.inf)).any() | is_plateau.any()) & ~grid.is_constant

    def confirmed(
        self, compute: Callable[["LogOddsLaw"], tuple[Array, Array]], size: int
    ) -> tuple[Array, Array]:
        """The `size` values that `compute` gives, and which of them rounding does not decide.

        It also says whether it is in doubt, and only then is there a second pass to compare with.
        """

        # The passes are a loop, so that they are compiled once.
        def one_pass(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            number, first, _ = state
            values, is_doubtful = compute(self._replace(is_second_pass=number == 1))
            return number + 2 - is_doubtful, jnp.where(number == 0, values, first), values

        start = jnp.array(0), jnp.zeros(size), jnp.zeros(size)
        _, first, second = lax.while_loop(lambda state: state[0] < 2, one_pass, start)
        return first, jnp.abs(first - second) <= _AGREEMENT * jnp.abs(first)

    def checked(self, totals: Scaled) -> Scaled:
        """The total of the chances, or NaN if some of the truth's mass was not found."""
        total = totals.sum()
        is_whole = jnp.abs(total.to_log()) < 100 * self.tolerance
        return total * Scaled(jnp.where(is_whole, 0.0, jnp.nan))

    def chances(self, crossings: Crossings, threshold: Array, order: int) -> Scaled:
        """The probabilities that the log odds are not above the threshold, and that they are."""
        totals = self.sum_between(crossings.cuts)
        low, high = self.family.support(1.0)
        if self.is_named and surely(high == jnp.inf) and surely(low == 0):
            # A vague prior has data beyond the range of floats. They belong to the last stretch.
            is_last = jnp.arange(2) == (crossings.cuts < jnp.inf).sum() % 2
            missing = 1 - totals.sum().to_float()
            is_heavy = is_last & (missing > self.tolerance) & (totals.to_float() + missing > 1e-3)
            totals = Scaled.of(totals.to_float() + missing).where(is_heavy, totals)
        totals = totals / self.checked(totals)
        if order and not self.family.lattice:
            totals = self._with_moving_cuts(totals, crossings.cuts, threshold, order)
        return totals[jnp.where(crossings.starts_above, jnp.array([1, 0]), jnp.array([0, 1]))]

    def swept(self, cut: Array, threshold: Array, order: int) -> tuple[Split, Scaled]:
        """Gauss's rule over the interval that a cut sweeps as the parameters change.

        That interval has length 0, so the chances at its nodes are 0, but not their derivatives.
        """
        move = polished(lambda u: self.log_odds(u[None])[0] - threshold, cut, order) - cut
        u = Split(cut, move * _GAUSS_NODES)
        return u, predictive(self.family, self.truth, self.n, u) * Scaled(0.0, move / 2)

    def _with_moving_cuts(
        self, totals: Scaled, cuts: Array, threshold: Array, order: int
    ) -> Scaled:
        """Move the chance that each cut has `swept` from the stretch after it to the one before."""

        def add(i: Array, totals: Scaled) -> Scaled:
            chance = self.swept(cuts[i], threshold, order)[1]
            signs = jnp.where(jnp.arange(2) == i % 2, 1.0, -1.0)
            swept = signs * chance[:, None].relative_to(totals.log).sum(axis=0)
            return Scaled(totals.log, totals.factor + swept)

        return lax.fori_loop(0, (cuts < jnp.inf).sum(), add, totals)

    def beside_cuts(self, grid: LogOddsGrid, crossings: Crossings) -> Array:
        """For counts, the probabilities of those that are only just not above, and only just are.

        An end of the range is among the latter if the log odds fall towards it, because that is
        where a new cut appears as n grows.
        """
        if not self.family.lattice:
            return jnp.zeros(2)
        count, last = (crossings.cuts < jnp.inf).sum(), (grid.nodes < jnp.inf).sum() - 1
        ends, beside = jnp.stack([0, last]), jnp.stack([1, last - 1])
        is_exposed = (
            (crossings.starts_above != jnp.stack([False, count % 2 == 1]))
            & (grid.nodes[ends] == jnp.stack(self.family.support(self.n)))
            & (grid.levels[ends] < grid.levels[beside])
            & ~grid.is_constant
        )

        def add(i: Array, totals: Array) -> Array:
            rises = crossings.rises[i]
            u = crossings.cuts[i] - jnp.stack([rises, ~rises])
            u = jnp.where(i < count, u, grid.nodes[ends])
            chances = predictive(self.family, self.truth, self.n, Split(u)).to_float()
            exposed = jnp.stack([0.0, jnp.where(is_exposed, chances, 0.0).sum()])
            return totals + jnp.where(i < count, chances, exposed)

        return lax.fori_loop(0, count + is_exposed.any(), add, jnp.zeros(2))
