"""One density, moved along the line."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import ClassVar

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
from jaxpost.families._error_law import ErrorLaw
from jaxpost.families._model import Space
from jaxpost.families._pitman import CAUCHY_RULE, LAPLACE_RULE
from jaxpost.families._unreduced import AbstractUnreduced, PitmanRule, SampleLikelihood, summed
from jaxpost.numerics import Split, evaluate_at_gap, log

type Sampler = Callable[[Array, tuple[int, ...]], Array]


class AbstractLocation(AbstractUnreduced):
    """An observation, on some scale, is `location(θ)` plus an error z whose law is free of θ."""

    space: ClassVar[Space] = Space(-jnp.inf, jnp.inf)
    is_shift: ClassVar[bool] = True
    is_formula: ClassVar[bool] = False
    """Whether the density is a user's function, whose features can lie anywhere."""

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

    def error_sampler(self) -> Sampler | None:
        """From a key and a shape to draws of x − θ, or of x / θ for a scale."""
        return None

    def sampler(self, theta: float) -> Sampler | None:
        errors, place = self.error_sampler(), np.add if self.is_shift else np.multiply
        return errors and (
            lambda key, shape: place(theta, np.reshape(errors(key, shape), shape), dtype=float)
        )

    def log_density_near(self, x: Split, theta: Array) -> Array:
        # The error is −θ less −x, and in that form it is the two parts of x that are kept apart.
        return ErrorLaw.of(self).log_at(-theta, Split(-x.origin, -x.offset))

    def singular_at(self, theta: float) -> np.ndarray:
        return theta + self.singularities()

    def features_at(self, theta: float) -> np.ndarray:
        marks = np.append(self.landmarks(), self.bulk()[0]) if self.is_shift else np.zeros(0)
        return np.append(self.singular_at(theta), theta + marks[marks == marks])

    def has_power_tails(self) -> bool:
        centre, scale = self.bulk()
        near, far = self.log_shape(centre + scale * np.outer([1e10, 1e20], [-1, 1]))
        return bool((far > near - 1e3).any())  # A power below 43 falls by less over ten decades.

    def log_term(self, law: ErrorLaw, x: Array, theta: Split, pivot: Array) -> Array:
        """What each observation adds to the log likelihood."""
        return law.log_at(x, theta)

    def sample_likelihood(self, x: Array, n: Array) -> SampleLikelihood:
        law, singular, finest = ErrorLaw.of(self), self.singularities(), self.finest()
        low, high, count, pole = x[-1] - law.high, x[0] - law.low, (singular == singular).sum(), 0.0
        points, others = x - law.points[:, None], x - self.landmarks()[:, None]
        spike = jnp.where(finest < law.scale / 10, finest, jnp.inf)
        if not len(singular) or self.is_formula:  # A smooth density can peak at any observation.
            others = jnp.vstack([others, jnp.where(count > 0, jnp.nan, x - law.centre)])
        if len(singular):
            # Tied observations meet a singular point together, so their powers add up.
            index = np.arange(len(x))
            starts = lax.cummax(jnp.where(jnp.append(True, x[1:] != x[:-1]), index, 0))
            ties = jnp.where(index < n, index - starts + 1, 0)
            # θ above a point puts its observation to the left of the singularity.
            sides = jnp.stack(
                [(points >= low) & (points < high), (points > low) & (points <= high)]
            )
            pole = jnp.where(sides, ties * law.powers.T[..., None], 0.0).min()
        return SampleLikelihood(
            summed(functools.partial(self.log_term, law), x, n),
            x[(lax.stop_gradient(n).astype(int) - 1) // 2] - law.centre,
            jnp.append(points, others),
            jnp.where(count > 0, 0.0, finest),
            (low, high),
            law.scale,
            pole,
            (count > 2) | (spike < jnp.inf),
            spike,
            law.merged(x) if self.is_formula else np.zeros(0),
        )


class AbstractExponentialTails(AbstractLocation):
    """A density that is exp(−|z|) times a factor whose log stays small however large z is."""

    is_plain: ClassVar[bool] = True

    @abc.abstractmethod
    def log_factor(self, z: Array) -> Array:
        """`log_shape` + |z|, but for a constant."""

    def log_term(self, law: ErrorLaw, x: Array, theta: Split, pivot: Array) -> Array:
        # An observation 1e20 away would swamp the others, so |z| is measured from the pivot's.
        z, at_pivot, step = (x - theta.origin) - theta.offset, x - pivot, theta.minus(pivot)
        growth = jnp.where(z < 0, step, -step)
        growth += jnp.where((z < 0) == (at_pivot < 0), 0.0, -2 * jnp.abs(at_pivot))
        return self.log_factor(z) - growth


class Cauchy(AbstractLocation):
    """The density 1 / (π(1 + (x − θ)²))."""

    is_smooth: ClassVar[bool] = True
    is_plain: ClassVar[bool] = True

    def pitman_rule(self, n: int) -> PitmanRule | None:
        # At other sizes the rule's bounds would decline most samples. A subclass has another law.
        return CAUCHY_RULE if 32 <= n < 3000 and type(self) is Cauchy else None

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

    def pitman_rule(self, n: int) -> PitmanRule | None:
        return LAPLACE_RULE if type(self) is Laplace else None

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

    is_smooth: ClassVar[bool] = True

    def log_shape(self, z: Array) -> Array:
        return -2 * jnp.logaddexp(z / 2, -z / 2)

    def log_factor(self, z: Array) -> Array:
        return -2 * log(1 + jnp.exp(jnp.where(z < 0, z, -z)))

    def error_sampler(self) -> Sampler:
        return random.logistic


class UniformLocation(AbstractLocation):
    """Uniform on θ ± 1/2."""

    is_plain: ClassVar[bool] = True

    def log_shape(self, z: Array) -> Array:
        return jnp.where(jnp.abs(z) <= 0.5, 0.0, -jnp.inf)

    def error_sampler(self) -> Sampler:
        return lambda key, shape: random.uniform(key, shape) - 0.5

    def singularities(self) -> Array:
        return np.array([-0.5, 0.5])


class UniformScale(AbstractLocation):
    """Uniform on (0, θ). The log of an observation has the location log θ."""

    space: ClassVar[Space] = Space(0.0, jnp.inf)
    is_shift: ClassVar[bool] = False
    is_plain: ClassVar[bool] = True

    def log_shape(self, z: Array) -> Array:
        return jnp.where(z <= 0, z, -jnp.inf)

    def error_sampler(self) -> Sampler:
        return lambda key, shape: 1 - random.uniform(key, shape)

    def singularities(self) -> Array:
        return np.zeros(1)

    def location(self, theta: Array) -> Array:
        return jnp.log(theta)

    def log_density_near(self, x: Split, theta: Array) -> Array:
        return jnp.where((x.value > 0) & (x.minus(theta) <= 0), -jnp.log(theta), -jnp.inf)

    def singular_at(self, theta: float) -> np.ndarray:
        return np.array([0, theta])

    def sample_likelihood(self, x: Array, n: Array) -> SampleLikelihood:
        top = x[-1]

        def log(theta: Split, _: Array) -> Array:
            excess = theta.minus(top)
            return jnp.where(excess >= 0, -n * jnp.log1p(excess / top), -jnp.inf)

        support = jnp.where(x[0] > 0, top, jnp.inf), jnp.inf
        return SampleLikelihood(log, top, top[None], 0.0, support, top / n)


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
    """The density proportional to (x − θ)^(shape − 1) exp(−(x − θ)) for x > θ.

    Parameters
    ----------
    shape
        A positive number. At x = θ the density has a pole below 1, a jump at 1, and a zero above.

    Examples
    --------
    >>> ShiftedGamma(shape=0.5)
    ShiftedGamma(shape=0.5)
    """

    is_plain: ClassVar[bool] = False  # Beside the first observation, the others are near poles.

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

    Examples
    --------
    Student's t with 3 degrees of freedom:

    >>> student = Location(lambda z: -2 * jnp.log1p(z * z / 3))
    """

    is_formula: ClassVar[bool] = True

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
