"""One sample's likelihood, with the places where it is rough or may peak."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array, namespace
from jaxpost._leaves import vector_field
from jaxpost.estimators._error_law import ErrorLaw
from jaxpost.families import (
    AbstractFamily,
    AbstractJumping,
    AbstractLocation,
    Curved,
    Location,
    UniformScale,
)
from jaxpost.numerics import Split, find_features
from jaxpost.priors import Window

_CHUNK = 64
_MOST_BUMPS = 8
_SPREADS = np.arange(-8.0, 9.0)


class Sample(eqx.Module):
    family: Any
    prior: Any
    n: Array
    data: Array = vector_field()
    """A sufficient statistic, or else the sorted observations with the last one repeated."""

    @staticmethod
    def of(family: Any, prior: Any, x: Array) -> "Sample":
        xp, n = namespace(x), x.shape[-1]
        if isinstance(family, AbstractFamily):
            data = x.sum(axis=-1, keepdims=True)
        elif isinstance(family, Curved):
            data = xp.stack([(x == k).sum(axis=-1) * 1.0 for k in range(family.outcomes)], axis=-1)
        else:
            # Few lengths, so that few compile. The padding is never visited.
            length = next(_CHUNK * 8**i for i in range(9) if _CHUNK * 8**i >= n)
            data = xp.sort(x, axis=-1)[..., np.minimum(np.arange(length), n - 1)]
        return Sample(family, prior, np.array(float(n)), data)


class Likelihood(NamedTuple):
    log: Callable[[Split], Array]
    points: Array
    """Some may be NaN."""
    is_rough: bool
    """Whether it is singular at the points. If not, they only show where it may peak."""
    support: Window
    scale: Array
    """No peak that it has at one of the points is much narrower."""
    pole: Array = 0.0
    """The most negative power that it has at a point of its support."""


def _summed(
    sample: Sample, data: Array, term: Callable[[Array, Split], Array]
) -> Callable[[Split], Array]:
    n = lax.stop_gradient(sample.n).astype(int)

    def log(theta: Split) -> Array:
        column = Split(*(x[:, None] for x in jnp.broadcast_arrays(*theta)))

        def add(i: Array, total: Array) -> Array:
            terms = term(lax.dynamic_slice_in_dim(data, i * _CHUNK, _CHUNK), column)
            return total + jnp.where(i * _CHUNK + np.arange(_CHUNK) < n, terms, 0.0).sum(axis=1)

        return lax.fori_loop(0, -(-n // _CHUNK), add, jnp.zeros(len(column.origin)))

    return log


def _of_location(sample: Sample) -> Likelihood:
    law, x = ErrorLaw.of(sample.family), sample.data
    support, is_rough = Window(x[-1] - law.high, x[0] - law.low), len(law.points) > 0
    points = x - (law.points[:, None] if is_rough else law.centre)
    pole, bumps = 0.0, np.zeros(0)
    if isinstance(sample.family, Location):  # A narrow second mode could lie between the nodes.
        line = jnp.array(-jnp.inf), jnp.array(jnp.inf)
        bumps = x - find_features(sample.family.log_shape, *line, law.points)[:_MOST_BUMPS, None]
    if is_rough:
        index = np.arange(len(x))
        starts = lax.cummax(jnp.where(jnp.append(True, x[1:] != x[:-1]), index, 0))
        ties = jnp.where(index < sample.n, index - starts + 1, 0)
        # θ above a point puts its observation to the left of the singularity.
        sides = (
            (points >= support.low) & (points < support.high),
            (points > support.low) & (points <= support.high),
        )
        pole = (jnp.stack(sides) * ties * law.powers.T[..., None]).min()
    return Likelihood(
        _summed(sample, x, law.log_at),
        jnp.append(points, bumps),
        is_rough,
        support,
        law.scale,
        pole,
    )


def _of_uniform_scale(sample: Sample) -> Likelihood:
    top = sample.data[-1]

    def log(theta: Split) -> Array:
        return jnp.where(
            theta.minus(top) >= 0, -sample.n * jnp.log1p(theta.minus(top) / top), -jnp.inf
        )

    return Likelihood(
        log,
        top[None],
        True,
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
    log = _summed(sample, x, lambda x, theta: family.log_density(x, theta.value))
    return Likelihood(log, points.ravel(), True, Window(low, high), scale)


def _of_statistic(sample: Sample) -> Likelihood:
    family = sample.family
    kernel = family.likelihood_near_peak(sample.n, Split(family.summary(sample.data[0], sample.n)))
    mode, width = lax.stop_gradient(kernel.mode_and_width())
    return Likelihood(
        lambda theta: kernel.ratio(theta).to_log(),
        mode + width * _SPREADS,
        False,
        Window(*family.space[:2]),
        width,
    )


def _of_tally(sample: Sample) -> Likelihood:
    family, counts = sample.family, sample.data
    points = family.space.spread(np.linspace(0, 1, 65))

    def log(theta: Split) -> Array:
        return jnp.where(counts > 0, counts * jnp.log(family.probabilities(theta.value)), 0.0).sum(
            axis=-1
        )

    return Likelihood(log, points, False, Window(*family.space[:2]), np.inf)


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
    return family


def likelihood_of(sample: Sample) -> Likelihood:
    return next(make for kind, make in _KINDS.items() if isinstance(sample.family, kind))(sample)
