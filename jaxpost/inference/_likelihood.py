"""One sample's likelihood, with the places where it is rough or may peak."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, namespace, vector_field
from jaxpost.families import (
    AbstractExponentialTails,
    AbstractFamily,
    AbstractJumping,
    AbstractLocation,
    Curved,
    Location,
    Normal,
    UniformScale,
    surveyed,
)
from jaxpost.inference._error_law import ErrorLaw
from jaxpost.numerics import Split
from jaxpost.priors import Window

_CHUNK = 64
_SPREADS = np.arange(-8.0, 9.0)


def statistic_of(family: AbstractFamily, x: Array) -> Split:
    """Normal data are averaged about their first value, which keeps the digits of a far mean."""
    if isinstance(family, Normal):
        return Split(x[..., 0], (x - x[..., :1]).mean(axis=-1))
    total = family.summary(x.sum(axis=-1), float(x.shape[-1]))
    return Split(total, namespace(total).zeros_like(total))


class Sample(eqx.Module):
    family: Any
    prior: Any
    n: Array
    data: Array = vector_field()
    """A sufficient statistic in two parts, or the sorted observations with the last repeated."""

    @staticmethod
    def of(family: Any, prior: Any, x: Array) -> "Sample":
        xp, n = namespace(x), x.shape[-1]
        if isinstance(family, AbstractFamily):
            data = xp.stack(statistic_of(family, x), axis=-1)
        elif isinstance(family, Curved):
            data = xp.stack([(x == k).sum(axis=-1) * 1.0 for k in range(family.outcomes)], axis=-1)
        else:
            # Few lengths, so that few compile. The padding is never visited.
            length = next(_CHUNK * 8**i for i in range(9) if _CHUNK * 8**i >= n)
            data = xp.sort(x, axis=-1)[..., np.minimum(np.arange(length), n - 1)]
        return Sample(family, prior, np.array(float(n)), data)


class Likelihood(NamedTuple):
    log: Callable[[Split, Array], Array]
    """At θ, up to a constant that depends on a pivot. It keeps its digits near that pivot."""
    centre: Array
    """A first pivot."""
    points: Array
    """Some may be NaN."""
    finest: Array
    """The width of its narrowest feature at the points, which is 0 if it is singular there."""
    support: Window
    scale: Array
    """No peak that it has at one of the points is much narrower, but for a `spike`."""
    pole: Array = 0.0
    """The most negative power that it has at a point of its support."""
    is_spiky: Array = False
    """Whether it may peak at one point with no sign of that at the neighbouring ones."""
    spike: Array = np.inf
    """The width of the narrowest peak at a point, if that is far below the scale."""
    merged: Array = np.zeros(0)
    """Where floats are too coarse to hold one of its features. Some may be NaN."""


def _summed(
    sample: Sample, data: Array, term: Callable[[Array, Split, Array], Array]
) -> Callable[[Split, Array], Array]:
    n = lax.stop_gradient(sample.n).astype(int)

    def log(theta: Split, pivot: Array) -> Array:
        column = Split(*(x[:, None] for x in jnp.broadcast_arrays(*theta)))

        def add(i: Array, total: Array) -> Array:
            terms = term(lax.dynamic_slice_in_dim(data, i * _CHUNK, _CHUNK), column, pivot)
            return total + jnp.where(i * _CHUNK + np.arange(_CHUNK) < n, terms, 0.0).sum(axis=1)

        return lax.fori_loop(0, -(-n // _CHUNK), add, jnp.zeros(len(column.origin)))

    return log


def _location_term(law: ErrorLaw) -> Callable[[Array, Split, Array], Array]:
    family = law.family
    if not isinstance(family, AbstractExponentialTails):
        return lambda x, theta, _: law.log_at(x, theta)

    def term(x: Array, theta: Split, pivot: Array) -> Array:
        # An observation 1e20 away would swamp the others, so |z| is measured from the pivot's.
        z, at_pivot = (x - theta.origin) - theta.offset, x - pivot
        step = theta.minus(pivot)
        growth = jnp.where(z < 0, step, -step)
        growth += jnp.where((z < 0) == (at_pivot < 0), 0.0, -2 * jnp.abs(at_pivot))
        return family.log_factor(z) - growth

    return term


def _of_location(sample: Sample) -> Likelihood:
    law, x = ErrorLaw.of(sample.family), sample.data
    support, singular = Window(x[-1] - law.high, x[0] - law.low), sample.family.singularities()
    count, finest, pole = (singular == singular).sum(), sample.family.finest(), 0.0
    points, others = x - law.points[:, None], x - sample.family.landmarks()[:, None]
    spike = jnp.where(finest < law.scale / 10, finest, jnp.inf)
    if not len(singular) or isinstance(sample.family, Location):
        others = jnp.vstack([others, jnp.where(count > 0, jnp.nan, x - law.centre)])
    if len(singular):
        index = np.arange(len(x))
        starts = lax.cummax(jnp.where(jnp.append(True, x[1:] != x[:-1]), index, 0))
        ties = jnp.where(index < sample.n, index - starts + 1, 0)
        # θ above a point puts its observation to the left of the singularity.
        sides = (
            (points >= support.low) & (points < support.high),
            (points > support.low) & (points <= support.high),
        )
        pole = jnp.where(jnp.stack(sides), ties * law.powers.T[..., None], 0.0).min()
    return Likelihood(
        _summed(sample, x, _location_term(law)),
        x[(lax.stop_gradient(sample.n).astype(int) - 1) // 2] - law.centre,
        jnp.append(points, others),
        jnp.where(count > 0, 0.0, finest),
        support,
        law.scale,
        pole,
        (count > 2) | (spike < jnp.inf),
        spike,
        law.merged(x) if isinstance(sample.family, Location) else np.zeros(0),
    )


def _of_uniform_scale(sample: Sample) -> Likelihood:
    top = sample.data[-1]

    def log(theta: Split, _: Array) -> Array:
        return jnp.where(
            theta.minus(top) >= 0, -sample.n * jnp.log1p(theta.minus(top) / top), -jnp.inf
        )

    return Likelihood(
        log,
        top,
        top[None],
        0.0,
        Window(jnp.where(sample.data[0] > 0, top, jnp.inf), jnp.inf),
        top / sample.n,
    )


def _of_jumping(sample: Sample) -> Likelihood:
    family, x = sample.family, sample.data
    low, high = family.space[:2]
    middle, scale = (low + high) / 2, high - low
    jumps, speeds = jax.jvp(lambda theta: jnp.array(family.jumps(theta), float), (middle,), (1.0,))
    points = jnp.stack([family.meetings(x, jump) for jump in range(len(jumps))])
    # Where the support has a moving end, the outermost observation bounds θ.
    for end, side in (0, -1), (-1, 1):
        is_end = (
            family.log_density(jumps[end] + side * 1e-9 * (1 + jnp.abs(jumps[end])), middle)
            == -jnp.inf
        )
        bound = jnp.where(is_end, points[end, end], jnp.nan)
        low = jnp.where((side * speeds[end] > 0) & (bound > low), bound, low)
        high = jnp.where((side * speeds[end] < 0) & (bound < high), bound, high)
    log = _summed(sample, x, lambda x, theta, _: family.log_density(x, theta.value))
    return Likelihood(log, middle, points.ravel(), 0.0, Window(low, high), scale)


def _of_statistic(sample: Sample) -> Likelihood:
    family = sample.family
    statistic = Split(*sample.data)
    kernel = family.likelihood_near_peak(sample.n, statistic)
    mode, width = lax.stop_gradient(kernel.mode_and_width())

    def log(theta: Split, pivot: Array) -> Array:
        pivot = jnp.where(family.space.interior.contains(pivot), pivot, kernel.pivot)
        return family.likelihood(pivot, sample.n, statistic).ratio(theta).to_log()

    points = mode + width * _SPREADS
    return Likelihood(log, kernel.pivot, points, np.inf, Window(*family.space[:2]), width)


def _of_tally(sample: Sample) -> Likelihood:
    family, counts = sample.family, sample.data
    points = family.space.spread(np.linspace(0, 1, 257))

    def log(theta: Split, _: Array) -> Array:
        return jnp.where(counts > 0, counts * jnp.log(family.probabilities(theta.value)), 0.0).sum(
            axis=-1
        )

    low, high = family.space[:2]
    scale = high - low if high - low < np.inf else 1.0
    return Likelihood(log, points[128], points, np.inf, Window(low, high), scale, is_spiky=True)


_KINDS: dict[type, Callable[[Sample], Likelihood]] = {
    UniformScale: _of_uniform_scale,
    AbstractLocation: _of_location,
    AbstractJumping: _of_jumping,
    AbstractFamily: _of_statistic,
    Curved: _of_tally,
}


def as_family(family: Any) -> Any:
    if not isinstance(family, tuple(_KINDS)):
        raise ValueError(
            "family must be one whose theta is a number, such as families.Cauchy(), "
            f"but it is {family!r:.80}"
        )
    return surveyed(family)


def likelihood_of(sample: Sample) -> Likelihood:
    return next(make for kind, make in _KINDS.items() if isinstance(sample.family, kind))(sample)
