"""Observations from one family at one θ, and their log densities, on the host."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import core

from jaxpost.engine import Array, ArrayLike, as_key
from jaxpost.estimators._inversion import Table
from jaxpost.estimators._singularities import log_mass, one_point
from jaxpost.families import (
    AbstractFamily,
    AbstractJumping,
    AbstractLocation,
    AbstractModel,
    UniformScale,
)
from jaxpost.inference import ErrorLaw
from jaxpost.numerics import Split

_AT_ONCE = 2**14


def generator(key: Any) -> np.random.Generator:
    """For work that is done in NumPy."""
    return np.random.default_rng(np.asarray(jax.random.bits(as_key(key), (4,), np.uint32)))


def in_chunks(f: Callable[..., Array], size: int, *arrays: np.ndarray) -> np.ndarray:
    """A compiled function of flat arrays, always at one length, so that it compiles once."""
    count = len(arrays[0])
    padded = (np.resize(x, (max(-(-count // size), 1), size)) for x in arrays)
    return np.concatenate([f(*chunk) for chunk in zip(*padded, strict=True)])[:count]


@jax.jit
def _log_density(family: Any, theta: Array, origin: Array, offset: Array) -> Array:
    if isinstance(family, AbstractJumping):
        return family.log_density(origin + offset, theta)
    if isinstance(family, UniformScale):
        return jax.numpy.where(
            (origin + offset > 0) & ((origin - theta) + offset <= 0), -jax.numpy.log(theta), -np.inf
        )
    return ErrorLaw.of(family).log_at(-theta, Split(-origin, -offset))


class Line(NamedTuple):
    """A family whose observations have a density on the line."""

    family: Any
    log_area: float

    @staticmethod
    def of(family: Any) -> "Line":
        return Line(family, log_mass(family) if isinstance(family, AbstractLocation) else 0.0)

    def log_density(self, theta: Array, origin: Array, offset: Array) -> np.ndarray:
        parts = np.broadcast_arrays(theta, origin, offset)
        f = functools.partial(_log_density, self.family)
        return in_chunks(f, _AT_ONCE, *map(np.ravel, parts)).reshape(parts[0].shape) - self.log_area

    def singular(self, theta: float) -> np.ndarray:
        if isinstance(self.family, AbstractJumping):
            return np.array(self.family.jumps(theta), float)
        return (
            np.array([0, theta])
            if isinstance(self.family, UniformScale)
            else theta + self.family.singularities()
        )

    def cuts(self, theta: float) -> np.ndarray:
        if isinstance(self.family, AbstractJumping | UniformScale):
            return self.singular(theta)
        marks = np.append(self.family.landmarks(), self.family.bulk()[0])
        return np.append(self.singular(theta), theta + marks[marks == marks])


def sampler(family: Any, theta: float) -> Callable[[Array, tuple[int, ...]], np.ndarray]:
    """From a key and a shape to observations."""
    if isinstance(family, AbstractFamily):
        return lambda key, shape: np.asarray(family.sample(key, theta, shape))
    if not isinstance(family, AbstractLocation | AbstractJumping):
        chances = np.asarray(family.probabilities(theta))
        return lambda key, shape: generator(key).choice(
            np.arange(float(len(chances))), shape, p=chances
        )
    if isinstance(family, AbstractLocation) and (errors := family.error_sampler()):
        place = np.multiply if isinstance(family, UniformScale) else np.add
        return lambda key, shape: place(theta, np.asarray(errors(key, shape), float).reshape(shape))
    line = Line.of(family)
    # Errors are drawn about 0, where a narrow feature is not rounded away.
    shift, theta = (theta, 0.0) if isinstance(family, AbstractLocation) else (0.0, theta)
    table = Table.of(functools.partial(line.log_density, theta), line.cuts(theta))
    return lambda key, shape: shift + table.draw(generator(key).random((2, *shape)))


def sample(
    key: Any, family: AbstractModel, theta: ArrayLike, shape: int | tuple[int, ...]
) -> jax.Array:
    """Independent observations from one family at one θ. `key` is a JAX key or an integer.

    A family with no sampler of its own is sampled by numerical inversion.
    """
    with core.eval_context():
        draw = sampler(*one_point(family, theta))
        return jax.device_put(draw(as_key(key), tuple(np.atleast_1d(shape).tolist())))
