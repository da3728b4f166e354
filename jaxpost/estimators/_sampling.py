"""Observations from one family at one θ, and their log densities, on the host."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxpost.engine import Array, ArrayLike, Key, as_key, as_result, compiled, eagerly
from jaxpost.estimators._inversion import Table
from jaxpost.estimators._singularities import log_mass, one_point
from jaxpost.families import (
    AbstractFamily,
    AbstractModel,
    AbstractUnreduced,
)
from jaxpost.numerics import Split

_AT_ONCE = 2**14  # Enough points to make the cost of a call small.


def generator(key: Key) -> np.random.Generator:
    """For work that is done in NumPy."""
    return np.random.default_rng(np.asarray(jax.random.bits(as_key(key), (4,), np.uint32)))


def in_chunks(f: Callable[..., Array], size: int, *arrays: np.ndarray) -> np.ndarray:
    """A compiled function of flat arrays, always at one length, so that it compiles once."""
    count = len(arrays[0])
    padded = (np.resize(x, (max(-(-count // size), 1), size)) for x in arrays)
    return np.concatenate([f(*chunk) for chunk in zip(*padded, strict=True)])[:count]


@compiled
def _log_density(family: AbstractUnreduced, theta: Array, origin: Array, offset: Array) -> Array:
    return family.log_density_near(Split(origin, offset), theta)


class NormalisedDensity(NamedTuple):
    """The density of one observation, for work that is done in NumPy."""

    family: Any
    log_area: float

    @staticmethod
    def of(family: Any) -> "NormalisedDensity":
        return NormalisedDensity(family, log_mass(family))

    def log(self, theta: Array, origin: Array, offset: Array) -> np.ndarray:
        """At x = origin + offset. The three broadcast."""
        parts = np.broadcast_arrays(theta, origin, offset)
        f = functools.partial(_log_density, self.family)
        return in_chunks(f, _AT_ONCE, *map(np.ravel, parts)).reshape(parts[0].shape) - self.log_area


def sampler(family: Any, theta: float) -> Callable[[Array, tuple[int, ...]], np.ndarray]:
    """From a key and a shape to observations."""
    if isinstance(family, AbstractFamily):
        return lambda key, shape: np.asarray(family.sample(key, theta, shape))
    if not isinstance(family, AbstractUnreduced):
        outcomes, chances = (
            np.arange(1.0 * family.outcomes),
            np.asarray(family.probabilities(theta)),
        )
        return lambda key, shape: generator(key).choice(outcomes, shape, p=chances)
    if own := family.sampler(theta):
        return own
    # Errors are drawn about 0, where a narrow feature is not rounded away.
    shift, theta = (theta, 0.0) if family.is_shift else (0.0, theta)
    log_density = functools.partial(NormalisedDensity.of(family).log, theta)
    table = Table.of(log_density, family.features_at(theta))
    return lambda key, shape: shift + table.draw(generator(key).random((2, *shape)))


def sample(
    key: Key, family: AbstractModel, theta: ArrayLike, shape: int | tuple[int, ...]
) -> jax.Array:
    """Independent observations from one family at one θ.

    A family with no sampler of its own is sampled by numerical inversion.

    Parameters
    ----------
    key
        A concrete JAX key or an integer.
    family, theta
        One family whose θ is a number, and one θ, both concrete.
    shape
        That of the result.

    Returns
    -------
    The observations, as floats.

    Examples
    --------
    >>> from jaxpost import families
    >>> sample(0, families.Cauchy(), 0, (2, 5)).shape
    (2, 5)
    """
    with eagerly():
        draw = sampler(*one_point(family, theta))
        return as_result(draw(as_key(key), tuple(np.atleast_1d(shape).tolist())))
