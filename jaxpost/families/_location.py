"""One density, moved along the line."""

import abc
from collections.abc import Callable, Iterator
from typing import ClassVar, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax, random

from jaxpost._arrays import Array, ArrayLike, as_real
from jaxpost._closure import Closure
from jaxpost._leaves import vector_field
from jaxpost._validation import Requirement, finite, positive
from jaxpost.families._model import AbstractModel, Space
from jaxpost.numerics import log

Sampler: TypeAlias = Callable[[Array, tuple[int, ...]], Array]


class AbstractLocation(AbstractModel):
    """An observation, on some scale, is `location(θ)` plus an error z whose law is free of θ."""

    space: ClassVar[Space] = Space(-jnp.inf, jnp.inf)

    @abc.abstractmethod
    def log_shape(self, z: Array) -> Array:
        """The log density of the error, but for a constant. It is −∞ outside the support."""

    def singularities(self) -> Array:
        """Where the density of the error is not smooth."""
        return np.zeros(0)

    def location(self, theta: Array) -> Array:
        return theta

    def log_mass(self) -> Array:
        """The log of the integral of exp(`log_shape`), for one of the library's families."""
        return 0.0

    def error_sampler(self) -> Sampler | None:
        """From a key and a shape to draws of x − θ, or of x / θ for a scale."""
        return None


class Cauchy(AbstractLocation):
    """The density 1 / (π(1 + (x − θ)²))."""

    def log_shape(self, z: Array) -> Array:
        return -log(1 + z * z)

    def log_mass(self) -> Array:
        return np.log(np.pi)

    def error_sampler(self) -> Sampler:
        return random.cauchy


class Laplace(AbstractLocation):
    """The density exp(−|x − θ|) / 2."""

    def log_shape(self, z: Array) -> Array:
        return -jnp.abs(z)

    def log_mass(self) -> Array:
        return np.log(2)

    def error_sampler(self) -> Sampler:
        return random.laplace

    def singularities(self) -> Array:
        return np.zeros(1)


class Logistic(AbstractLocation):
    """The density 1 / (4 cosh²((x − θ) / 2))."""

    def log_shape(self, z: Array) -> Array:
        return -2 * jnp.logaddexp(z / 2, -z / 2)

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


class ShiftedExponential(AbstractLocation):
    """The density exp(−(x − θ)) for x ≥ θ."""

    def log_shape(self, z: Array) -> Array:
        return jnp.where(z >= 0, -z, -jnp.inf)

    def error_sampler(self) -> Sampler:
        return random.exponential

    def singularities(self) -> Array:
        return np.zeros(1)


class ShiftedGamma(AbstractLocation):
    """The density proportional to (x − θ)^(shape − 1) exp(−(x − θ)) for x > θ."""

    shape: Array

    def __init__(self, shape: ArrayLike) -> None:
        self.shape = as_real("shape", shape)

    def requirements(self) -> Iterator[Requirement]:
        yield positive("shape", self.shape)

    def log_shape(self, z: Array) -> Array:
        scale = lax.stop_gradient(self.shape)  # It only keeps the two terms small.
        ratio = jnp.where(z > 0, z, 1.0) / scale
        return jnp.where(z > 0, (self.shape - 1) * log(ratio) - (z - scale), -jnp.inf)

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
        Where it has a pole, a zero, a jump, a cusp or a kink, and the ends of its support.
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

    def error_sampler(self) -> Sampler | None:
        return self.sample

    def singularities(self) -> Array:
        return self.singular_points
