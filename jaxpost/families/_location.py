"""One density, moved along the line."""

import abc
from collections.abc import Callable, Iterator
from typing import ClassVar, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from jaxpost.engine import (
    Array,
    ArrayLike,
    Closure,
    Requirement,
    as_real,
    finite,
    positive,
    vector_field,
)
from jaxpost.families._model import AbstractModel, Space
from jaxpost.numerics import evaluate_at_gap, log

Sampler: TypeAlias = Callable[[Array, tuple[int, ...]], Array]


class AbstractLocation(AbstractModel):
    """An observation, on some scale, is `location(θ)` plus an error z whose law is free of θ."""

    space: ClassVar[Space] = Space(-jnp.inf, jnp.inf)

    @abc.abstractmethod
    def log_shape(self, z: Array) -> Array:
        """The log density of the error, but for a constant. It is −∞ outside the support."""

    def log_shape_near(self, point: Array, gap: Array) -> Array:
        """`log_shape` at point + gap, where the gap may be too small to be added to the point."""
        return self.log_shape(point + gap)

    def singularities(self) -> Array:
        """Where the density of the error is not smooth."""
        return np.zeros(0)

    def landmarks(self) -> Array:
        """Where it is smooth, but has features that a quadrature could step over."""
        return np.zeros(0)

    def spikes(self) -> Array:
        """The `landmarks` that are the tops of peaks so narrow that rounding z would blur them."""
        return np.zeros(0)

    def finest(self) -> Array:
        """Roughly the width of the narrowest feature at a landmark or beside a singular point."""
        return np.inf

    def bulk(self) -> tuple[Array, Array]:
        """Roughly the centre and the scale of the error."""
        return 0.0, 1.0

    def location(self, theta: Array) -> Array:
        return theta

    def log_mass(self) -> Array:
        """The log of the integral of exp(`log_shape`), for one of the library's families."""
        return 0.0

    def error_sampler(self) -> Sampler | None:
        """From a key and a shape to draws of x − θ, or of x / θ for a scale."""
        return None


class AbstractExponentialTails(AbstractLocation):
    """A density that is exp(−|z|) times a factor whose log stays small however large z is."""

    @abc.abstractmethod
    def log_factor(self, z: Array) -> Array:
        """`log_shape` + |z|, but for a constant."""


class Cauchy(AbstractLocation):
    """The density 1 / (π(1 + (x − θ)²))."""

    def log_shape(self, z: Array) -> Array:
        size = jnp.abs(z)
        is_far = size > 1e150  # Beyond this the square would overflow.
        return -log(jnp.where(is_far, size, 1 + z * z)) * jnp.where(is_far, 2.0, 1.0)

    def log_mass(self) -> Array:
        return np.log(np.pi)

    def error_sampler(self) -> Sampler:
        return random.cauchy


class Laplace(AbstractExponentialTails):
    """The density exp(−|x − θ|) / 2."""

    def log_shape(self, z: Array) -> Array:
        return -jnp.abs(z)

    def log_factor(self, z: Array) -> Array:
        return jnp.zeros_like(z)

    def log_mass(self) -> Array:
        return np.log(2)

    def error_sampler(self) -> Sampler:
        return random.laplace

    def singularities(self) -> Array:
        return np.zeros(1)


class Logistic(AbstractExponentialTails):
    """The density 1 / (4 cosh²((x − θ) / 2))."""

    def log_shape(self, z: Array) -> Array:
        return -2 * jnp.logaddexp(z / 2, -z / 2)

    def log_factor(self, z: Array) -> Array:
        return -2 * log(1 + jnp.exp(jnp.where(z < 0, z, -z)))

    def error_sampler(self) -> Sampler:
        return random.logistic


class UniformLocation(AbstractLocation):
    """Uniform on θ ± 1/2."""

    def log_shape(self, z: Array) -> Array:
        return jnp.where(jnp.abs(z) <= 0.5, 0.0, -jnp.inf)

    def error_sampler(self) -> Sampler:
        return lambda key, shape: random.uniform(key, shape) - 0.5

    def singularities(self) -> Array:
        return np.array([-0.5, 0.5])


class UniformScale(AbstractLocation):
    """Uniform on (0, θ). The log of an observation has the location log θ."""

    space: ClassVar[Space] = Space(0.0, jnp.inf)

    def log_shape(self, z: Array) -> Array:
        return jnp.where(z <= 0, z, -jnp.inf)

    def error_sampler(self) -> Sampler:
        return lambda key, shape: 1 - random.uniform(key, shape)

    def singularities(self) -> Array:
        return np.zeros(1)

    def location(self, theta: Array) -> Array:
        return jnp.log(theta)


class ShiftedExponential(AbstractExponentialTails):
    """The density exp(−(x − θ)) for x ≥ θ."""

    def log_shape(self, z: Array) -> Array:
        return jnp.where(z >= 0, -z, -jnp.inf)

    def log_factor(self, z: Array) -> Array:
        return jnp.where(z >= 0, 0.0, -jnp.inf)

    def error_sampler(self) -> Sampler:
        return random.exponential

    def singularities(self) -> Array:
        return np.zeros(1)


class ShiftedGamma(AbstractExponentialTails):
    """The density proportional to (x − θ)^(shape − 1) exp(−(x − θ)) for x > θ."""

    shape: Array

    def __init__(self, shape: ArrayLike) -> None:
        self.shape = as_real("shape", shape)

    def requirements(self) -> Iterator[Requirement]:
        yield positive("shape", self.shape)

    def log_shape(self, z: Array) -> Array:
        return self.log_factor(z) - (z - lax.stop_gradient(self.shape))

    def log_factor(self, z: Array) -> Array:
        scale = lax.stop_gradient(self.shape)  # It only keeps the logarithm small.
        return jnp.where(z > 0, (self.shape - 1) * log(jnp.where(z > 0, z, 1.0) / scale), -jnp.inf)

    def log_mass(self) -> Array:
        from scipy.special import gammaln  # It is slow to load, and ψ has no need of it.

        return gammaln(self.shape) + self.shape - (self.shape - 1) * np.log(self.shape)

    def error_sampler(self) -> Sampler:
        return lambda key, shape: random.gamma(key, self.shape, shape)

    def singularities(self) -> Array:
        return np.zeros(1)


class Location(AbstractLocation):
    """The density proportional to exp(log_density(x − θ)).

    Parameters
    ----------
    log_density
        A JAX function from a number to a number, which is −∞ outside the support.
    singular_points
        Places to treat as singular. The library finds poles, zeros, jumps, cusps, kinks, narrow
        bumps and the ends of the support by itself, unless they arise inside a callback.
    sample
        From a JAX key and a shape to draws of x − θ. By default they come by inversion.
    """

    log_density: Closure
    singular_points: Array = vector_field()
    sample: Sampler | None = eqx.field(static=True, default=None)

    def __init__(
        self,
        log_density: Callable[[Array], Array],
        singular_points: ArrayLike = (),
        sample: Sampler | None = None,
    ) -> None:
        self.log_density = Closure("log_density", log_density)
        points = as_real("singular_points", singular_points)
        self.singular_points = points if points.ndim else points[None]
        self.sample = sample

    def requirements(self) -> Iterator[Requirement]:
        yield finite("singular_points", self.singular_points, 1)

    def log_shape(self, z: Array) -> Array:
        return self.log_density(z)

    def log_shape_near(self, point: Array, gap: Array) -> Array:
        return evaluate_at_gap(self.log_density, point, gap)

    def error_sampler(self) -> Sampler | None:
        return self.sample

    def singularities(self) -> Array:
        return self.singular_points
