"""Events in unit time."""

import functools
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import lax, random

from jaxpost.engine import Array, compiled, stop_gradient
from jaxpost.families._base import AbstractCountFamily, Linear, Stages
from jaxpost.families._model import Space, root_gap
from jaxpost.kernels import AbstractLikelihood, GammaKernel
from jaxpost.numerics import Domain, Scaled, Split, gamma_density

# JAX's sampler works in 32-bit floats, where mean · log(mean) is rounded by 5e-4 at this mean.
_LARGEST_DIRECT_MEAN = 1000.0
_DEVIATIONS = 10.0  # A Gamma variable lies this far above its mean with a chance below 1e-20.


def poisson_draws(key: Array, mean: Array, shape: tuple[int, ...]) -> Array:
    """Poisson counts of any mean."""
    return _events(
        random.key_data(key), stop_gradient(mean), shape=shape, impl=random.key_impl(key)
    )


@functools.partial(compiled, is_tuned=True)
def _events(key_data: Array, mean: Array, *, shape: tuple[int, ...], impl: Any) -> Array:
    """The events of a unit Poisson process up to the time `mean`.

    Event m comes at a Gamma(m) time. So the events that are all but sure to come are passed over
    at once, until little time is left.
    """
    key = random.wrap_key_data(key_data, impl=impl)

    def is_long(time: Array) -> Array:
        return (time > _LARGEST_DIRECT_MEAN) & (time < jnp.inf)

    def skip(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, count, time = state
        events = jnp.floor(time - _DEVIATIONS * jnp.sqrt(time))
        # Large numbers give other keys than those that `random.poisson` splits from this one.
        z = random.normal(random.fold_in(key, 2**31 + step), shape)
        # Marsaglia and Tsang's proposal for Gamma(m), of which they would reject under 1e-4 here.
        wait = (events - 1 / 3) * (1 + z / jnp.sqrt(9 * events - 3)) ** 3
        events, wait = (jnp.where(is_long(time), x, 0.0) for x in (events, wait))
        return step + 1, count + events, jnp.maximum(time - wait, 0.0)

    start = 1, jnp.zeros(shape), jnp.zeros(shape) + mean
    _, count, time = lax.while_loop(lambda state: is_long(state[2]).any(), skip, start)
    return count + random.poisson(key, time)


class Poisson(AbstractCountFamily):
    """A count x with mean θ ≥ 0: P(x) = θ^x exp(−θ) / x!.

    The sample size may be fractional, and is then a length of time.

    Examples
    --------
    >>> Poisson()
    Poisson()
    """

    space: ClassVar[Space] = Space(0.0, jnp.inf, includes_low=True)
    kernel: ClassVar[type[AbstractLikelihood]] = GammaKernel
    slope: ClassVar[int] = 0
    proved_as = "poisson"
    least_real_n: ClassVar[float | None] = 0.0

    def odds(self, theta: Array) -> Array:
        return theta

    def predictive_odds(self, prior: GammaKernel, n: Array) -> tuple[Linear, Linear]:
        return Linear(0.0, 1, prior.count), Linear(n, 0, prior.exposure)

    def statistic(self, theta: Array, n: Array) -> Domain:
        return Domain(0.0, jnp.inf, n * theta, jnp.sqrt(n * theta))

    def likelihood(self, pivot: Array, n: Array, u: Split) -> GammaKernel:
        return GammaKernel.at(pivot, u, Split(n))

    def probability(self, theta: Array, n: Array, u: Split) -> Scaled:
        return gamma_density(u.value + 1, n * theta, self.likelihood(theta, n, u).excess + 1)

    def sample(self, key: Array, theta: Array, shape: tuple[int, ...]) -> Array:
        return poisson_draws(key, theta, shape)

    def geometric_average(self, theta0: Array, theta1: Array) -> tuple[Array, Array]:
        return jnp.sqrt(theta0) * jnp.sqrt(theta1), -root_gap(theta0, theta1, theta1 - theta0)

    def stages(self, n: Array) -> Stages:
        return Stages.instants(self, n)
