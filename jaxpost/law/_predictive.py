"""The law of the sufficient statistic u under a prior, and sums over it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import AbstractFamily, Normal
from jaxpost.law._heavy_tails import blurred, halfway_points
from jaxpost.numerics import (
    Domain,
    Integrand,
    Scaled,
    Split,
    edge_guard,
    integrate_line,
    nonzero,
    sum_pieces,
)
from jaxpost.priors import AbstractScalarPrior, Measure

_SHORTEST_PIECE = 4.0  # In standard deviations of u, which no peak of its law is narrower than.
# A sum over an endless range goes on until its terms are this far below negligible, in logs, since
# its tail may be a power law.
_DEPTH_ON_LATTICE, _DEPTH_ON_LINE = 100.0, 50.0
_IDLE = -40.0  # Data with a log chance below this are lost in the rounding of a total of 1.
_MOST_DOUBT = 1e-12  # The most that `doubts` may add to a mean, over a factor of e in remote u.
_MOST_ERROR = 2e-9  # A mean is refused if its error bound exceeds this share of the mean |weight|.
_UNDERFLOW = 1e-300  # An error below this is allowed even if all the weights are 0.


class Weights(NamedTuple):
    """A function of u whose mean is wanted, at a row of u."""

    values: Array
    log_errors: Array
    """The logs of the errors that come from rounding their arguments."""
    doubts: Array
    """How far each value may differ from those of the data beyond it, which floats cannot reach."""


type Weigh = Callable[[Split, Array], Weights]
"""Is given a row of u, and the number of cuts that lie below them."""


def as_measure(family: AbstractFamily, truth: AbstractScalarPrior | Array) -> Measure:
    """The measure of a prior, or a unit mass at a point."""
    if isinstance(truth, AbstractScalarPrior):
        return truth.measure(family)
    return Measure(truth[None], (), Scaled(jnp.zeros(1), jnp.ones(1)))


def predictive(family: AbstractFamily, truth: Measure, n: Array, u: Split) -> Scaled:
    """The probability or density of u, when θ is drawn from `truth`."""
    likelihood = family.likelihood_near_peak(n, u)
    return family.probability(likelihood.pivot, n, u) * truth.joint(likelihood).sum()


def statistics_at(family: AbstractFamily, thetas: Array, n: Array) -> tuple[Array, Array]:
    """The mean and the deviation of u under each θ; NaN for one that is out of range."""
    _, _, means, deviations = family.statistic(lax.stop_gradient(thetas), n)
    usable = family.space.contains(thetas) & jnp.isfinite(means) & jnp.isfinite(deviations)
    means, deviations = (jnp.where(usable, x, jnp.nan) for x in (means, deviations))
    return lax.stop_gradient((means, deviations))


def guard_edges(family: AbstractFamily, measure: Measure) -> Array:
    """0, with a NaN derivative if a weight is 0 or an atom is at an end of the range."""
    weights, ends = measure.weights, [end for end in family.space[:2] if abs(end) < jnp.inf]
    gaps = (jnp.abs(measure.atoms - end) for end in ends)
    return edge_guard(jnp.where(weights.log == -jnp.inf, 1.0, weights.factor), *gaps)


def sum_between(
    family: AbstractFamily,
    truth: Measure,
    n: Array,
    cuts: Array,
    tolerance: Array,
    weigh: Weigh | None = None,
    may_be_heavy: bool = False,
) -> Scaled:
    """The chance of u, or its mean weight, over the even and over the odd stretches between cuts.

    The cuts are sorted and padded with ∞. On a lattice each is the first integer of a stretch.
    `may_be_heavy` says that the truth has a density of the user's own, whose tails are unknown.
    """
    cuts, spacing = lax.stop_gradient(cuts), float(family.lattice)
    whole, channels = family.statistic(family.space.spread(0.5), n), 1 if weigh is None else 3
    peaks, deviations = statistics_at(family, truth.landmarks((0.0,)), n)
    is_on_sinh_scale = may_be_heavy and isinstance(family, Normal)
    stops = jnp.append(cuts, halfway_points(peaks, whole.scale)) if is_on_sinh_scale else cuts

    def summand(stretch: Array, u: Split) -> Scaled:
        size, seen, log_ratio = blurred(family, n, u) if may_be_heavy else (n, u, 0.0)
        chance = predictive(family, truth, size, seen) * Scaled(log_ratio)
        chance = Scaled(chance.log, chance.factor[None])
        if weigh is None:
            return chance
        values, log_errors, doubts = weigh(u, stretch)
        size = lax.stop_gradient(nonzero(jnp.abs(values)))
        weights = Scaled(jnp.log(size), values / size)
        log_size = jnp.where(log_errors > weights.live_log, log_errors, weights.log)
        share = weights.relative_to(log_size)
        errors = jnp.exp(log_errors - log_size)
        # An infinite weight, such as the log of a posterior that has underflowed, is left out on
        # data that have no chance to speak of.
        span = jnp.maximum(whole.scale, jnp.abs(u.value)) if may_be_heavy else whole.scale
        is_idle = ~jnp.isfinite(values) & (chance.log + jnp.log(span) < _IDLE)
        is_lost = chance.log + jnp.log(jnp.abs(u.value) * doubts / _MOST_DOUBT) > 0
        factors = jnp.stack([jnp.maximum(jnp.abs(share), errors), errors, share])
        weights = Scaled(jnp.where(is_lost, jnp.nan, log_size), factors)
        return (chance * weights).where(~is_idle & (chance.log != -jnp.inf))

    def total(f: Integrand, domain: Domain, **options: Any) -> Scaled:
        if is_on_sinh_scale:
            return integrate_line(f, domain, **options)
        statistic = whole._replace(guess=domain.guess, scale=domain.scale)
        return family.total(f, statistic, within=domain[:2], **options)

    # Each piece ends at a cut or at a peak of the law, so that no peak lies unseen inside one.
    def piece(low: Array) -> tuple[Array, Scaled]:
        ahead = jnp.where(peaks - _SHORTEST_PIECE * deviations - 32 * spacing > low, peaks, jnp.inf)
        stop = jnp.ceil(ahead.min()) if family.lattice else ahead.min()
        stop = jnp.minimum(stop, jnp.where(stops > low, stops, jnp.inf).min())
        high = jnp.minimum(stop - spacing, whole.high)
        nearest = jnp.nanargmin(jnp.abs(jnp.clip(peaks, low, high) - peaks))
        guess = jnp.where(jnp.isnan(peaks[nearest]), whole.guess, peaks[nearest])
        scale = jnp.where(deviations[nearest] > 0, deviations[nearest], whole.scale)
        is_bounded = (high < jnp.inf) & ((low > whole.low) | family.lattice)
        depth = _DEPTH_ON_LATTICE if family.lattice else _DEPTH_ON_LINE
        stretch = (cuts <= low).sum()
        found = total(
            functools.partial(summand, stretch),
            Domain(low, high, guess, scale),
            tolerance=tolerance,
            channels=channels,
            valley=jnp.where(is_bounded, jnp.inf, depth),
        )
        return stop, Scaled(found.log, found.factor[:, None]).where(np.arange(2) == stretch % 2)

    end = lax.stop_gradient(whole.high + spacing)
    totals = sum_pieces(piece, jnp.asarray(whole.low, float), end, (channels, 2))
    if weigh is None:
        return totals[0]
    bound, error, _ = totals.to_float().sum(axis=1)
    return totals[-1] * Scaled(jnp.where(error < _MOST_ERROR * bound + _UNDERFLOW, 0.0, jnp.nan))
