"""The mean of a user's function f of the posterior.

A *feature* of f is a jump, a kink or a narrow bump. The features divide the posteriors into *bins*,
and the values of the statistic u that fall in one bin form *stretches*. The sum over u ends a piece
at each stretch's end, so that f is smooth on every piece.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.law._bins import Bins, bins_of, turning_points
from jaxpost.law._crossings import LogOddsGrid
from jaxpost.law._experiment import Case
from jaxpost.law._function import Function
from jaxpost.law._log_odds_law import LogOddsLaw
from jaxpost.law._predictive import Weights
from jaxpost.numerics import Scaled, Split, log1p, slope

# In log odds. A narrower bin would lose over 1e-9 of its width to the rounding of its cuts.
_NARROW = 1e-6
_SECANT = 1e-5  # A step in log odds. A central difference then has rounding and bias near 1e-10.
_SHORT = 1e-4  # In deviations of u. Over so short a stretch the log odds are a straight line.
_STEPS = np.array([1e-7, 1e-3])  # In deviations of u, the least and the most step of a difference.
_ROUGH_TOLERANCE = 1e-10  # A narrow bump magnifies the rounding of its argument.
_LAST_DECADES = 1e90  # Sums end at 1e100, and must have converged by here.
_RIM = 1e-13  # The share of a narrow bin that keeps its end nodes inside it.
_INSET = 4 * EPSILON  # Relative. It takes a place to a float that is surely on one side of it.


def _beside(place: Array, side: Array) -> Array:
    step = jnp.where(jnp.isinf(place), 0.0, _INSET * jnp.abs(place) + 1e-300)
    return lax.stop_gradient(place + side * step)


class _Summand(NamedTuple):
    """f as a weight on each value of the statistic."""

    law: LogOddsLaw
    function: Function
    grid: LogOddsGrid
    bins: Bins | None
    """None if f has no features."""

    def weights(self, u: Split, stretch: Array) -> Weights:
        law, function, grid = self.law, self.function, self.grid
        doubts = 0.0
        if law.may_be_heavy:
            # Beyond the grid the log odds cannot be computed, so f must have stopped changing.
            last = (grid.nodes < jnp.inf).sum() - 1
            ends = grid.nodes[jnp.stack([0, last])]
            outermost = grid.levels[jnp.array([[0, 1], [last, last - 1]])]
            changes = jnp.abs(jnp.diff(function.f(function.argument(law.contrast, outermost))))
            is_below, is_beyond = u.value < ends[0], (u.value < ends[0]) | (u.value > ends[1])
            doubts = jnp.where(is_beyond, jnp.where(is_below, *changes), 0.0)
            origin = jnp.where(is_beyond, jnp.where(is_below, *ends), u.origin)
            u = Split(origin, jnp.where(is_beyond, 0.0, u.offset))
        if law.family.lattice:
            values, log_errors = function.with_ties(law, *law.contrast.log_odds(law.n, u))
        elif self.bins is None:
            log_odds = law.contrast.log_odds(law.n, u)[0]
            values, log_errors = function.at(law.contrast, log_odds)
        else:
            values, log_errors = _Binned(law, function, self.bins).values(u, stretch)
        doubts = jnp.where(jnp.abs(u.value) > _LAST_DECADES, jnp.abs(values), doubts)
        return Weights(values, log_errors, doubts)

    def mean(self, cuts: Array, least_tolerance: Array) -> Array:
        """The weighted sum over the plain one. They are a loop, so that they compile once."""

        def total(is_weighted: Array) -> Scaled:
            def weights(u: Split, stretch: Array) -> Weights:
                pairs = zip(self.weights(u, stretch), (1, -jnp.inf, 0), strict=True)
                return Weights(*(jnp.where(is_weighted, *pair) for pair in pairs))

            return self.law.sum_between(cuts, weights, least_tolerance)

        totals = lax.map(total, jnp.array([False, True]))
        value = (totals[1].sum() / self.law.checked(totals[0])).to_float()
        return jnp.where(self.grid.failed, jnp.nan, value)


class _Binned(NamedTuple):
    """A function with features, of continuous data."""

    law: LogOddsLaw
    function: Function
    bins: Bins

    def _width(self, stretch: Array) -> Array:
        """The width in log odds of the bin that a short stretch runs across; ∞ for any other."""
        low, high = self.bins.ends(stretch)
        rest = jnp.where(self.law.contrast.is_density, 0.0, log1p((high - low) / (1 - high)))
        width = jnp.where(
            self.function.takes_log_odds, high - low, log1p((high - low) / low) + rest
        )
        before, after = (self.bins.bins[jnp.maximum(stretch + i, 0)] for i in (-1, 1))
        start, stop = self.bins.cuts[stretch - 1], self.bins.cuts[stretch]
        is_short = stop - start < _SHORT * self.law.deviation(start)
        return jnp.where((jnp.abs(after - before) == 2) & (width > 0) & is_short, width, jnp.inf)

    def values(self, u: Split, stretch: Array) -> tuple[Array, Array]:
        """As `Function.at`, with arguments from the stretch's own bin whatever the rounding.

        Across a narrow bin the log odds are a straight line. So they are read at two points farther
        out instead, for their slope, and the stretch is weighed as if it had its exact length.
        """
        contrast, (low, high) = self.law.contrast, self.bins.ends(stretch)
        start, stop = self.bins.cuts[stretch - 1], self.bins.cuts[stretch]
        width = self._width(stretch)
        is_narrow, length = width < _NARROW, stop - start
        # The length of the narrowest stretches is mere rounding, and no guide to the slope.
        step = jnp.clip(_SECANT * length / width, *self.law.deviation(start) * _STEPS)
        sides = jnp.where(jnp.arange(len(u.value)) == 0, -step, step)
        read = Split(
            jnp.where(is_narrow, start, u.origin),
            jnp.where(is_narrow, length / 2 + sides, u.offset),
        )
        log_odds = contrast.log_odds(self.law.n, read)[0]
        steepness = (log_odds[1] - log_odds[0]) / (2 * step)
        share = u.minus(start) / length
        share = jnp.clip(jnp.where(steepness > 0, share, 1 - share), _RIM, 1 - _RIM)
        across = Split(jnp.where(is_narrow, low, jnp.nan), (high - low) * share)
        x = jnp.where(is_narrow, across.value, self.function.argument(contrast, log_odds))
        inside = jnp.clip(x, _beside(low, 1.0), _beside(high, -1.0))
        is_one = ~contrast.is_density & (self.function.takes_log_odds == 0) & (inside >= 1)
        is_moved = (is_narrow | (inside != x)) & jnp.isfinite(x) & ~is_one
        moved = jnp.where(is_moved, x + lax.stop_gradient(inside - x), jnp.nan)
        stretching = jnp.where(is_narrow, width / (jnp.abs(steepness) * length), 1.0)
        values, log_errors = self.function.at(contrast, log_odds, moved, across)
        return values * stretching, log_errors

    def swept(self, order: int) -> Array:
        """0, with the derivatives that come from the motion of f's jumps and kinks."""
        law, function, bins = self.law, self.function, self.bins

        def add(i: Array, total: Array) -> Array:
            below, above = bins.bins[i], bins.bins[i + 1]
            index, rise = jnp.minimum(below, above), above - below
            place = lax.stop_gradient(bins.places[index])
            u, chances = law.swept(bins.cuts[i], bins.thresholds[index], order)
            x = function.argument(law.contrast, law.contrast.log_odds(law.n, u)[0])
            sides = _beside(place, rise * jnp.array([[-1.0], [1.0]]))
            before, after = function.f(sides + (x - lax.stop_gradient(x)))
            gain = (chances.to_float() * (before - after)).sum()
            # At a pole or a cusp, and across a narrow bin, the derivatives are out of reach.
            f = lax.stop_gradient(function.f)
            near, far = jnp.abs(slope(f, jnp.stack([sides, place + 1000 * (sides - place)])))
            is_lost = (near > 2 * far + 1e-200).any() | (self._width(i + 1) < _NARROW)
            gain *= jnp.where(is_lost, jnp.nan, 1.0)
            return total + jnp.where(rise == 0, 0.0, _slopes_only(gain))

        return lax.fori_loop(0, (bins.cuts < jnp.inf).sum(), add, jnp.zeros(()))


@jax.custom_jvp
def _slopes_only(zero: Array) -> Array:
    """0 even if the argument is NaN, with its derivatives."""
    return jnp.zeros_like(zero)


@_slopes_only.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _slopes_only(*primals), tangents[0]


def expectation(case: Case, order: int) -> Array:
    """E f(posterior), for a case whose argument is a `Function`. It is NaN if it fails."""
    law, function = LogOddsLaw.of(case, ties=-1.0), case.argument

    def between_features(law: LogOddsLaw) -> tuple[Array, Array]:
        grid, bins, is_doubtful = bins_of(law, function)
        least = jnp.where((bins.places < jnp.inf).any(), _ROUGH_TOLERANCE, 0.0)
        value = _Summand(law, function, grid, bins).mean(bins.cuts, least)
        if order and not law.family.lattice:
            value += _Binned(law, function, bins).swept(order)
        return value[None], is_doubtful

    if len(function.places):
        (value,), (is_sure,) = law.confirmed(between_features, 1)
        value *= jnp.where(is_sure, 1.0, jnp.nan)
    else:
        grid = law.cross(law.tabulate(), jnp.array(jnp.inf))[0]
        value = _Summand(law, function, grid, None).mean(jnp.sort(turning_points(grid)), 0.0)
    (at_start,), _ = function.with_ties(
        law, law.contrast.prior_log_odds[None], law.contrast.prior_noise[None]
    )
    return jnp.where(case.n > 0, value, at_start) + law.guard
