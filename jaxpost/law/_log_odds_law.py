"""An experiment at one n, and the chance that its level passes a threshold."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array, is_traced
from jaxpost.families import AbstractFamily
from jaxpost.law._centring import centred_for
from jaxpost.law._crossings import Crossings, LogOddsGrid, cross, tabulate
from jaxpost.law._experiment import Case, accuracy_of
from jaxpost.law._hypotheses import Contrast
from jaxpost.law._predictive import Weigh, as_measure, guard_edges, predictive, sum_between
from jaxpost.numerics import Scaled, Split, nonzero, polished
from jaxpost.priors import Measure

_GAUSS_NODES = (1 + np.array([-1, 1]) / 3**0.5) / 2
_CLOSED_FORM_ERROR = 3e-14  # Of a log marginal, which adds a few logarithms of up to about 20.
_QUADRATURE_MARGIN = 50  # A prior's stated accuracy is at least this far above its real error.
_TYPICAL_SHARE = 1 / 16  # Of the bound on the error of a level, which it seldom exceeds.
_AGREEMENT = 1e-8  # Between two passes. They are pushed apart by several times the likely error.
_SHARP = 1e-9  # In deviations. A cut that is known this well needs no second pass.
_CROWDED = 0.01  # The share of a step between counts beyond which a tie may well be an accident.
_NEIGHBOURS = np.arange(-4, 4)


class LogOddsLaw(NamedTuple):
    """One case, ready to be computed. At n = 0 it stands in n = 1, and callers select."""

    contrast: Contrast
    truth: Measure
    n: Array
    accuracy: float
    tolerance: float
    ties: float
    """1 if a level on a threshold counts as above it, and −1 if as below."""
    is_second_pass: Array = np.False_
    """Whether every doubt that rounding leaves is decided against `ties`."""

    @staticmethod
    def of(case: Case, ties: float) -> "LogOddsLaw":
        experiment = case.experiment
        family, truth = experiment.family, experiment.truth
        measure = as_measure(family, truth)
        contrast = centred_for(experiment.hypothesis.contrast(family, experiment.prior), measure)
        accuracies = experiment.accuracy, accuracy_of(truth) / 10
        return LogOddsLaw(contrast, measure, nonzero(case.n), *accuracies, ties)

    @property
    def family(self) -> AbstractFamily:
        return self.contrast.family

    @property
    def guard(self) -> Array:
        return self.contrast.guard + guard_edges(self.family, self.truth)

    @property
    def is_named(self) -> bool:
        """Whether the truth has densities, all of them the library's own."""
        return bool(self.truth.slabs) and self.tolerance < 1e-11

    @property
    def may_be_heavy(self) -> bool:
        """Whether the truth has a density of the user's own, whose tails are unknown."""
        return bool(self.truth.slabs) and not self.is_named

    def sum_between(self, cuts: Array, weigh: Weigh | None = None, least: Array = 0.0) -> Scaled:
        """As the function of that name, with a tolerance of at `least` this much for weights."""
        tolerance = self.tolerance
        if weigh is not None:
            tolerance = jnp.maximum(max(tolerance, self.accuracy / 10), least)
        return sum_between(
            self.family, self.truth, self.n, cuts, tolerance, weigh, self.may_be_heavy
        )

    def log_odds(self, u: Array) -> Array:
        return self.contrast.log_odds(self.n, Split(u))[0]

    @property
    def error(self) -> float:
        """A bound on that of the level beyond its rounding, which its densities bring."""
        slabs = [x for side in self.contrast.sides for x in side.slabs if not x.keeps_small_logs]
        if all(slab.is_closed_form for slab in slabs):
            return _CLOSED_FORM_ERROR * bool(slabs)
        return self.accuracy / _QUADRATURE_MARGIN

    @property
    def _lean(self) -> Array:
        """The multiple of its error that the level is moved by. Only counts can have ties."""
        if self.family.lattice:
            return self.ties * jnp.where(self.is_second_pass, -1.0, 1.0)
        return self.ties * jnp.where(self.is_second_pass, -_TYPICAL_SHARE, 0.0)

    def _searched_log_odds(self, u: Array) -> tuple[Array, Array]:
        log_odds, noise = lax.stop_gradient(self.contrast.log_odds(self.n, Split(u)))
        return log_odds + self._lean * noise, noise

    def margin(self, threshold: Array) -> Array:
        """The `error`, and the threshold's rounding. The log of a factor of 1 has none."""
        size = lax.stop_gradient(jnp.nan_to_num(jnp.abs(threshold), posinf=0.0))
        return self.error + 8 * EPSILON * size + jnp.where(threshold == 0, 1e-300, 4 * EPSILON)

    def eased(self, threshold: Array, noise: Array) -> Array:
        """The threshold, moved so that a level which is on it stays on the right side."""
        return threshold - self.ties * (self.margin(threshold) + noise)

    def tabulate(self) -> LogOddsGrid:
        landmarks = jnp.append(self.contrast.landmarks, self.truth.landmarks((-3.0, 0.0, 3.0)))
        log_odds, may_ripple = self._searched_log_odds, self.contrast.may_ripple
        return tabulate(self.family, log_odds, landmarks, self.n, 2 * self.error, may_ripple)

    def cross(self, found: LogOddsGrid, threshold: Array) -> tuple[LogOddsGrid, Crossings]:
        lattice = self.family.lattice
        moved = threshold - self._lean * (self.margin(threshold) if lattice else self.error)
        if not lattice:
            least = jnp.where(found.nodes < jnp.inf, found.noise, jnp.inf).min()
            moved = jnp.where(found.is_constant, self.eased(threshold, least), moved)
        found, crossings = cross(self._searched_log_odds, found, moved, lattice)
        if lattice:
            return found, crossings
        # A cut is itself rounded, which matters for data far from the centre.
        is_moved = self.is_second_pass & (crossings.cuts < jnp.inf)
        steps = self.ties * jnp.where(crossings.rises, EPSILON, -EPSILON) * jnp.abs(crossings.cuts)
        cuts = lax.cummax(crossings.cuts + jnp.where(is_moved, steps, 0.0))
        return found, crossings._replace(cuts=cuts)

    def deviation(self, u: Array) -> Array:
        """Of the statistic, under the θ that each u points to."""
        family, n, u = lax.stop_gradient((self.family, self.n, u))
        theta = family.likelihood_near_peak(n, Split(u)).pivot
        return jnp.broadcast_to(family.statistic(theta, n).scale, u.shape)

    def is_doubtful(self, found: LogOddsGrid, cuts: Array, threshold: Array) -> Array:
        """Whether rounding may have moved some cut far enough to matter."""
        threshold, lattice = lax.stop_gradient(threshold), self.family.lattice
        errors = found.noise + (self.margin(threshold) if lattice else self.error)
        gaps = jnp.abs(found.levels - self._lean * found.noise - threshold)

        last = (found.nodes < jnp.inf).sum() - 1
        beside = jnp.clip(jnp.searchsorted(found.nodes, cuts)[:, None] + _NEIGHBOURS, 0, last)
        unit = jnp.ones_like(cuts) if lattice else self.deviation(cuts)
        distances = jnp.maximum(jnp.abs(found.nodes[beside] - cuts[:, None]), unit[:, None] / 2)
        blur = jnp.interp(cuts, found.nodes, errors) / (gaps[beside] / distances).max(axis=1)
        if lattice:
            is_blurred = blur > _CROWDED
        else:
            is_blurred = _TYPICAL_SHARE * blur + EPSILON * jnp.abs(cuts) > _SHARP * unit

        # A level that only tends to the threshold looks like a whole stretch of ties.
        is_tied = (gaps < errors) & (found.nodes < jnp.inf)
        is_plateau = is_tied[:-2] & is_tied[1:-1] & is_tied[2:]
        if lattice:
            # Data can rule out an atom on an end outright, and then such ties are real.
            atoms = jnp.hstack([side.atoms for side in self.contrast.sides])
            is_plateau &= self.family.space.interior.contains(atoms).all()
        else:
            is_plateau &= (
                found.nodes[2:] - found.nodes[:-2] > self.deviation(found.nodes[1:-1]) / 10
            )
        return ((is_blurred & (cuts < jnp.inf)).any() | is_plateau.any()) & ~found.is_constant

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
        """That the level is not above the threshold, and that it is."""
        totals = self.sum_between(crossings.cuts)
        low, high = self.family.support(1.0)
        if self.is_named and not is_traced(high) and high == jnp.inf and low == 0:
            # A vague prior has data beyond the range of floats. They belong to the last stretch.
            is_last, missing = (
                jnp.arange(2) == (crossings.cuts < jnp.inf).sum() % 2,
                1 - totals.sum().to_float(),
            )
            is_heavy = is_last & (missing > self.tolerance) & (totals.to_float() + missing > 1e-3)
            totals = Scaled.of(totals.to_float() + missing).where(is_heavy, totals)
        totals = totals / self.checked(totals)
        if order and not self.family.lattice:
            totals = self._with_moving_cuts(totals, crossings.cuts, threshold, order)
        return totals[jnp.where(crossings.starts_above, jnp.array([1, 0]), jnp.array([0, 1]))]

    def swept(self, cut: Array, threshold: Array, order: int) -> tuple[Split, Scaled]:
        """Gauss's nodes and their chances, which are 0, from a cut to where it is moving."""
        move = polished(lambda u: self.log_odds(u[None])[0] - threshold, cut, order) - cut
        u = Split(cut, move * _GAUSS_NODES)
        return u, predictive(self.family, self.truth, self.n, u) * Scaled(0.0, move / 2)

    def _with_moving_cuts(
        self, totals: Scaled, cuts: Array, threshold: Array, order: int
    ) -> Scaled:
        """Add the chance, which is 0 but has derivatives, that each cut sweeps over as it moves."""

        def add(i: Array, totals: Scaled) -> Scaled:
            chance = self.swept(cuts[i], threshold, order)[1]
            signs = jnp.where(jnp.arange(2) == i % 2, 1.0, -1.0)
            swept = signs * chance[:, None].relative_to(totals.log).sum(axis=0)
            return Scaled(totals.log, totals.factor + swept)

        return lax.fori_loop(0, (cuts < jnp.inf).sum(), add, totals)

    def fringes(self, found: LogOddsGrid, crossings: Crossings) -> Array:
        """On a lattice, the chances of the u that just fail to be above, and that only just are.

        An end of the range counts among the latter if the level falls towards it, because that is
        where a new cut appears as n grows.
        """
        if not self.family.lattice:
            return jnp.zeros(2)
        count, last = (crossings.cuts < jnp.inf).sum(), (found.nodes < jnp.inf).sum() - 1
        ends, beside = jnp.stack([0, last]), jnp.stack([1, last - 1])
        is_exposed = (
            (crossings.starts_above != jnp.stack([False, count % 2 == 1]))
            & (found.nodes[ends] == jnp.stack(self.family.support(self.n)))
            & (found.levels[ends] < found.levels[beside])
            & ~found.is_constant
        )

        def add(i: Array, totals: Array) -> Array:
            rises = crossings.rises[i]
            u = crossings.cuts[i] - jnp.stack([rises, ~rises])
            u = jnp.where(i < count, u, found.nodes[ends])
            chances = predictive(self.family, self.truth, self.n, Split(u)).to_float()
            exposed = jnp.stack([0.0, jnp.where(is_exposed, chances, 0.0).sum()])
            return totals + jnp.where(i < count, chances, exposed)

        return lax.fori_loop(0, count + is_exposed.any(), add, jnp.zeros(2))
