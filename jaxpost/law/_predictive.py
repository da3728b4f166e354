"""The law of the sufficient statistic u under a prior, and sums over it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import Array
from jaxpost.families import AbstractFamily
from jaxpost.numerics import Scaled, Split, edge_guard
from jaxpost.priors import AbstractScalarPrior, Measure

ANY_THETA = 0.5
"""It is inside the range of every family."""

_SHORTEST_PIECE = 4.0  # In standard deviations of u, which no peak of its law is narrower than.
# A sum over an endless range stops this far below negligible, since its tail may be a power law.
_DEPTH_ON_LATTICE, _DEPTH_ON_LINE = 100.0, 50.0


def as_measure(family: AbstractFamily, belief: Any) -> Measure:
    """Of a point or a prior."""
    if isinstance(belief, AbstractScalarPrior):
        return belief.measure(family)
    return Measure(belief[None], (), Scaled(jnp.zeros(1), jnp.ones(1)))


def predictive(family: AbstractFamily, truth: Measure, n: Array, u: Split) -> Scaled:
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
    tolerance: float,
    weight: Callable[[Split], Array] | None = None,
) -> Scaled:
    """The chance of u, or its mean weight, over the even and over the odd stretches between cuts.

    The cuts are sorted and padded with ∞. On a lattice each is the first integer of a stretch.
    """
    cuts, spacing = lax.stop_gradient(cuts), float(family.lattice)
    whole = family.statistic(ANY_THETA, n)
    peaks, deviations = statistics_at(family, truth.landmarks((0.0,)), n)

    def summand(u: Split) -> Scaled:
        chance = predictive(family, truth, n, u)
        chance = Scaled(chance.log, chance.factor[None])
        if weight is None:
            return chance
        values = weight(u)
        size = lax.stop_gradient(jnp.where(values == 0, 1.0, jnp.abs(values)))
        # Such as the log of a posterior that has underflowed, on data that never come.
        is_idle = ~jnp.isfinite(values) & (chance.log + jnp.log(whole.scale) < -40)
        weights = Scaled(jnp.log(size), jnp.stack([jnp.abs(values), values]) / size)
        return (chance * weights).where(~is_idle & (chance.log != -jnp.inf))

    # Each piece ends at a cut or at a peak of the law, so that no peak lies unseen inside one.
    def add_piece(state: tuple[Array, Scaled]) -> tuple[Array, Scaled]:
        low, totals = state
        ahead = jnp.where(peaks - _SHORTEST_PIECE * deviations - 32 * spacing > low, peaks, jnp.inf)
        stop = jnp.ceil(ahead.min()) if family.lattice else ahead.min()
        stop = jnp.minimum(stop, jnp.where(cuts > low, cuts, jnp.inf).min())
        high = jnp.minimum(stop - spacing, whole.high)
        nearest = jnp.nanargmin(jnp.abs(jnp.clip(peaks, low, high) - peaks))
        guess = jnp.where(jnp.isnan(peaks[nearest]), whole.guess, peaks[nearest])
        scale = jnp.where(deviations[nearest] > 0, deviations[nearest], whole.scale)
        is_bounded = (high < jnp.inf) & ((low > whole.low) | family.lattice)
        depth = _DEPTH_ON_LATTICE if family.lattice else _DEPTH_ON_LINE
        piece = family.total(
            summand,
            whole._replace(guess=guess, scale=scale),
            within=(low, high),
            tolerance=tolerance,
            channels=1 if weight is None else 2,
            valley=jnp.where(is_bounded, jnp.inf, depth),
        )
        is_here = jnp.arange(2) == (cuts <= low).sum() % 2
        top = lax.stop_gradient(
            jnp.maximum(totals.log, jnp.where(is_here, piece[0].live_log, -jnp.inf))
        )
        added = jnp.where(is_here, piece[-1].relative_to(top), 0.0)
        return stop, Scaled(top, totals.relative_to(top) + added)

    start = jnp.asarray(whole.low, float), Scaled(jnp.full(2, -jnp.inf), jnp.zeros(2))
    end = lax.stop_gradient(whole.high + spacing)
    return lax.while_loop(lambda state: state[0] < end, add_piece, start)[1]
