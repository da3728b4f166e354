"""A sample in the form that compiled code takes, and its likelihood."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array, namespace, vector_field
from jaxpost.families import CHUNK, AbstractFamily, AbstractUnreduced, SampleLikelihood
from jaxpost.inference._centring import is_shift, origin_near, statistic_of
from jaxpost.inference._data import Observed
from jaxpost.numerics import Scaled, Split

_SPREADS = np.arange(-8.0, 9.0)  # In widths. A normal curve has fallen by e^32 at the last.
_TALLY_POINTS = np.linspace(0, 1, 257)  # Nothing tells where a curved family's likelihood peaks.


def padded(x: Array, least: int = CHUNK, growth: int = 8) -> Array:
    """x with its last value repeated, up to one of a few lengths so that few programs compile."""
    n = x.shape[-1]
    length = next(least * growth**i for i in range(64) if least * growth**i >= n)
    return x.take(np.minimum(np.arange(length), n - 1), axis=-1)


def summaries(family: Any, x: Array, sizes: np.ndarray, origin: Array = None) -> Any:
    """What the likelihood needs of the first n observations, for each n in a table of sizes.

    That is a sufficient statistic in two parts, the count of each outcome, or else all of x,
    `padded`. Each array has the batch's axes, the table's two, and a last one of its own.
    """
    xp = namespace(x)

    def total(terms: Array) -> Array:
        if (sizes == x.shape[-1]).all():  # A plain sum is faster, and more accurate.
            return terms.sum(axis=-1)[..., None, None, None]
        return terms.cumsum(axis=-1)[..., sizes - 1, None]

    if isinstance(family, AbstractUnreduced):
        return padded(x)[..., None, None, :]
    if not isinstance(family, AbstractFamily):
        return xp.concatenate([total(1.0 * (x == k)) for k in range(family.outcomes)], axis=-1)
    if origin is None:
        origin = origin_near(family, x[..., :1])
        x = x - origin if is_shift(family) else x
    return statistic_of(family, origin[..., None, None], total(x), sizes[..., None])


class Sample(eqx.Module):
    """n observations, with their family and their prior."""

    family: Any
    prior: Any
    n: Array
    data: Any = vector_field()
    """As from `summaries`. If it holds the observations themselves, they are sorted."""

    @staticmethod
    def of(observed: Observed, least: int = CHUNK, growth: int = 8) -> "Sample":
        family, x = observed.family, observed.x
        if isinstance(family, AbstractUnreduced):
            data = padded(namespace(x).sort(x, axis=-1), least, growth)
        else:
            data = summaries(family, x, np.full((1, 1), x.shape[-1]))
            data = jax.tree.map(lambda part: part[..., 0, 0, :], data)
        return Sample(family, observed.prior, np.full((1,) * (x.ndim - 1), 1.0 * x.shape[-1]), data)

    @staticmethod
    def from_summary(family: Any, prior: Any, n: Array, data: Any) -> "Sample":
        """From one entry of `summaries`. For n = 0, that is the entry for one observation."""
        if isinstance(family, AbstractUnreduced):
            index, last = np.arange(len(data)), jnp.maximum(n, 1).astype(int) - 1
            data = jnp.sort(jnp.where(index <= last, data, jnp.inf))[jnp.minimum(index, last)]
        return Sample(family, prior, n, data)

    def likelihood(self) -> SampleLikelihood:
        """Of one sample. With no observations it is level over the family's whole range."""
        family, n, is_empty = self.family, jnp.maximum(self.n, 1.0), self.n == 0
        if isinstance(family, AbstractUnreduced):
            found = family.sample_likelihood(self.data, n)
        elif isinstance(family, AbstractFamily):
            found = _of_statistic(family, Split(*(part[0] for part in self.data)), n)
        else:
            found = _of_tally(family, self.data)
        scaled = found.scaled or (lambda *at: Scaled(found.log(*at)))
        low, high = jnp.where(is_empty, np.array(family.space[:2], float), jnp.array(found.support))
        return found._replace(
            log=lambda *at: jnp.where(is_empty, 0.0, found.log(*at)),
            scaled=lambda *at: scaled(*at).where(~is_empty, Scaled(0.0)),
            support=(low, high),
            pole=jnp.where(is_empty, 0.0, found.pole),
        )


def _of_statistic(family: AbstractFamily, u: Split, n: Array) -> SampleLikelihood:
    kernel = family.likelihood_near_peak(n, u)
    mode, width = lax.stop_gradient(kernel.mode_and_width())

    def ratio(theta: Split, pivot: Array) -> Scaled:
        pivot = jnp.where(family.space.interior.contains(pivot), pivot, kernel.pivot)
        return family.likelihood(pivot, n, u).ratio(theta)

    marks = kernel.pivot, mode + width * _SPREADS, np.inf, family.space[:2], width
    return SampleLikelihood(lambda *at: ratio(*at).to_log(), *marks, scaled=ratio)


def _of_tally(family: Any, counts: Array) -> SampleLikelihood:
    points, (low, high) = family.space.spread(_TALLY_POINTS), family.space[:2]

    def log(theta: Split, _: Array) -> Array:
        terms = counts * jnp.log(family.probabilities(theta.value))
        return jnp.where(counts > 0, terms, 0.0).sum(axis=-1)

    middle, scale = points[len(points) // 2], high - low if high - low < np.inf else 1.0
    return SampleLikelihood(log, middle, points, np.inf, (low, high), scale, is_spiky=True)
