"""The Beta, Gamma and Normal priors, each conjugate to one shape of likelihood."""

import abc
from collections.abc import Iterator
from typing import ClassVar

import jax.numpy as jnp
from jax import lax, random

from jaxpost.engine import EPSILON, Array, ArrayLike, Requirement, as_real, finite, positive
from jaxpost.families import AbstractModel
from jaxpost.kernels import AbstractKernel, BetaKernel, GammaKernel, NormalKernel, Update
from jaxpost.numerics import Node, Scaled, Split, log1p, log_quotient, product_of
from jaxpost.priors._base import AbstractContinuous, Window
from jaxpost.priors._integrated import AbstractShape, IntegratedSlab
from jaxpost.priors._measure import AbstractConjugateSlab, Measure

_TINY = 1e-280  # A stand-in for 0 whose logarithm and inverse are well inside the range of floats.


class AbstractConjugate(AbstractContinuous):
    @abc.abstractmethod
    def law(self, pivot: Array) -> AbstractKernel:
        """The kernel whose `density` is the prior's."""

    @abc.abstractmethod
    def profile(self, pivot: Array) -> AbstractKernel:
        """The kernel whose `ratio` is that of the prior's density."""

    @abc.abstractmethod
    def mean_and_width(self) -> tuple[Array, Array]:
        """The mean, kept off the ends of the support, and roughly the standard deviation."""

    @abc.abstractmethod
    def sample(self, key: Array) -> Array:
        """One draw of θ."""

    def end_powers(self) -> tuple[Array, ...]:
        """The p for which the mass within a distance d of an end goes as d^p."""
        return ()

    def conjugate_slab(self) -> "_ConjugateSlab":
        return _ConjugateSlab(self)

    def shape_within(self, inside: Window) -> "_KernelShape":
        mean, width = lax.stop_gradient(self.mean_and_width())
        # Measured from inside the window, the shape keeps its digits however far out that is.
        pivot = lax.stop_gradient(
            jnp.where(inside.low < inside.high, jnp.clip(mean, *inside), mean)
        )
        return _KernelShape(self.profile(pivot), width, self.end_powers())

    def measure(self, family: AbstractModel, window: Window | None = None) -> Measure:
        if window is None and self.is_conjugate(family):
            return Measure.of_slab(self.conjugate_slab())
        inside = self.support().meet(window)
        slab = IntegratedSlab(shape := self.shape_within(inside), inside)
        if window is None:
            return Measure.of_slab(slab)
        return Measure.of_slab(slab, slab.log_area + self.law(shape.kernel.pivot).density().log)


class _ConjugateSlab(AbstractConjugateSlab):
    prior: AbstractConjugate

    def density(self, theta: Array) -> Scaled:
        return self.prior.law(theta).density()

    def landmarks(self, spreads: Array) -> Array:
        mean, width = self.prior.mean_and_width()
        return mean + width * spreads

    def sample(self, key: Array) -> Array:
        return self.prior.sample(key)

    def law(self, likelihood: AbstractKernel) -> AbstractKernel:
        return self.prior.law(likelihood.pivot)

    def log_over_posterior(self, update: Update) -> Array:
        def power(law: AbstractKernel, exponent: Array) -> Scaled:
            return Scaled(exponent * law.density().log)

        return product_of(power, (update.prior, 1.0), (update.posterior, -1.0)).log


class _NormalSlab(_ConjugateSlab):
    keeps_small_logs: ClassVar[bool] = True

    def split_sample(self, key: Array) -> Split:
        mean, width = self.prior.mean_and_width()
        return Split(mean, width * random.normal(key))

    def log_marginal(self, likelihood: AbstractKernel) -> Array:
        law = self.law(likelihood)
        assert isinstance(likelihood, NormalKernel)
        assert isinstance(law, NormalKernel)
        update, data, prior = likelihood.update(law), likelihood.precision, law.precision
        # The logs of the two densities' heights would cancel under a narrow prior.
        narrowing = jnp.where(
            data < prior, log1p(jnp.minimum(data, prior) / prior), log_quotient(data + prior, prior)
        )
        return update.log_likelihood - (prior * update.prior.excess**2 + narrowing) / 2


class _KernelShape(AbstractShape):
    kernel: AbstractKernel
    width: Array
    decays: tuple[Array, ...]

    def cuts(self, window: Window) -> Array:
        pivot = self.kernel.pivot
        remote = jnp.minimum(pivot - window.low, window.high - pivot) > 1e9 * self.width
        return jnp.where(remote, pivot, jnp.nan)[None]

    def exact_decays(self) -> tuple[Array, ...]:
        return self.decays

    def __call__(self, node: Node) -> Scaled:
        return self.kernel.ratio(node.point)

    def centre_and_width(self) -> tuple[Array, Array]:
        return self.kernel.pivot, self.width


class Beta(AbstractConjugate):
    """The density proportional to θ^(a − 1) (1 − θ)^(b − 1) on [0, 1].

    It is conjugate to Bernoulli, binomial, geometric and negative binomial data.

    Parameters
    ----------
    a, b
        Positive numbers, or arrays that broadcast to a batch of priors.

    Examples
    --------
    >>> Beta([1, 2], 3)
    Beta(a=[1.0, 2.0], b=3.0)
    """

    a: Array
    b: Array

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        self.a, self.b = as_real("a", a), as_real("b", b)

    def requirements(self) -> Iterator[Requirement]:
        yield positive("a", self.a)
        yield positive("b", self.b)

    def support(self) -> Window:
        return Window(0.0, 1.0)

    def end_powers(self) -> tuple[Array, ...]:
        return self.a, self.b

    def is_conjugate(self, family: AbstractModel) -> bool:
        return family.kernel is BetaKernel

    def sample(self, key: Array) -> Array:
        return jnp.maximum(random.beta(key, self.a, self.b), _TINY)

    def law(self, pivot: Array) -> BetaKernel:
        return BetaKernel.at(pivot, Split(self.a), Split(self.b))

    def profile(self, pivot: Array) -> BetaKernel:
        return BetaKernel.at(pivot, Split(self.a, -1.0), Split(self.b, -1.0))

    def mean_and_width(self) -> tuple[Array, Array]:
        total = self.a + self.b
        width = jnp.sqrt((self.a + 1) * (self.b + 1) / (total + 1)) / (total + 1)
        return jnp.clip(self.a / total, _TINY, 1 - EPSILON), width


class Gamma(AbstractConjugate):
    """The density proportional to θ^(shape − 1) exp(−rate · θ) on [0, ∞).

    It is conjugate to Poisson and exponential data.

    Parameters
    ----------
    shape, rate
        Positive numbers, or arrays that broadcast to a batch of priors. The mean is shape / rate.

    Examples
    --------
    >>> Gamma(2, 0.5)
    Gamma(shape=2.0, rate=0.5)
    """

    shape: Array
    rate: Array

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self.shape, self.rate = as_real("shape", shape), as_real("rate", rate)

    def requirements(self) -> Iterator[Requirement]:
        yield positive("shape", self.shape)
        yield positive("rate", self.rate)

    def support(self) -> Window:
        return Window(0.0, jnp.inf)

    def end_powers(self) -> tuple[Array, ...]:
        return (self.shape,)

    def is_conjugate(self, family: AbstractModel) -> bool:
        return family.kernel is GammaKernel

    def sample(self, key: Array) -> Array:
        return jnp.maximum(random.gamma(key, self.shape) / self.rate, _TINY)

    def law(self, pivot: Array) -> GammaKernel:
        return GammaKernel.at(pivot, Split(self.shape), Split(self.rate))

    def profile(self, pivot: Array) -> GammaKernel:
        return GammaKernel.at(pivot, Split(self.shape, -1.0), Split(self.rate))

    def mean_and_width(self) -> tuple[Array, Array]:
        return jnp.maximum(self.shape / self.rate, _TINY), jnp.sqrt(self.shape + 1) / self.rate


class Normal(AbstractConjugate):
    """The density proportional to exp(−(θ − mu)² / (2 sigma²)), which is conjugate to normal data.

    Parameters
    ----------
    mu, sigma
        The mean and the standard deviation, or arrays that broadcast to a batch of priors.

    Examples
    --------
    >>> Normal(0, 2.5)
    Normal(mu=0.0, sigma=2.5)
    """

    mu: Array
    sigma: Array

    def __init__(self, mu: ArrayLike, sigma: ArrayLike) -> None:
        self.mu, self.sigma = as_real("mu", mu), as_real("sigma", sigma)

    def requirements(self) -> Iterator[Requirement]:
        yield finite("mu", self.mu)
        yield positive("sigma", self.sigma)

    def support(self) -> Window:
        return Window(-jnp.inf, jnp.inf)

    def is_conjugate(self, family: AbstractModel) -> bool:
        return family.kernel is NormalKernel

    def conjugate_slab(self) -> _NormalSlab:
        return _NormalSlab(self)

    def sample(self, key: Array) -> Array:
        return self.mu + self.sigma * random.normal(key)

    def law(self, pivot: Array) -> NormalKernel:
        return NormalKernel(pivot, self.mu - pivot, 1 / self.sigma**2)

    def profile(self, pivot: Array) -> NormalKernel:
        return self.law(pivot)

    def mean_and_width(self) -> tuple[Array, Array]:
        return self.mu, self.sigma
