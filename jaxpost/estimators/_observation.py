"""Integrals over one observation, of its densities under nearby θ."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array
from jaxpost.estimators._error_law import ErrorLaw
from jaxpost.families import AbstractFamily, AbstractJumping, AbstractLocation, UniformScale
from jaxpost.numerics import Domain, Scaled, Split, integrate_interval

LogDensity: TypeAlias = Callable[[Array], Array]
"""From a step in θ to the log density there, at some fixed observations."""

Integrand: TypeAlias = Callable[[LogDensity], Scaled]
"""As for `integrate`, with channels."""


def _on_line(
    at: Callable[[Split], Scaled],
    cuts: Array,
    bulk: tuple[Array, Array],
    channels: int,
    tolerance: Array,
) -> Scaled:
    edges = jnp.hstack([-jnp.inf, jnp.sort(cuts), jnp.inf])

    def add(i: Array, total: Scaled) -> Scaled:
        def piece() -> Scaled:
            domain = Domain(edges[i], edges[i + 1], *bulk)
            return integrate_interval(
                lambda node: at(node.from_end), domain, tolerance=tolerance, channels=channels
            )

        return total.plus(lax.cond(edges[i] < edges[i + 1], piece, lambda: nothing))

    nothing = Scaled(jnp.array(-jnp.inf), jnp.zeros(channels))
    return lax.fori_loop(0, len(edges) - 1, add, nothing)


def _raw(
    family: Any, theta: Array, steps: Array, f: Integrand, channels: int, tolerance: Array
) -> Scaled:
    if isinstance(family, AbstractLocation):
        law = ErrorLaw.of(family)

        def shift(step: Array) -> Array:
            return jnp.log1p(step / theta) if isinstance(family, UniformScale) else step

        def at(z: Split) -> Scaled:
            # By symmetry the error is −shift − (−z), in which the cuts are exact.
            def log_density(step: Array) -> Array:
                logs = law.log_at(-shift(step), Split(-z.origin, -z.offset))
                return jnp.where(
                    (jnp.abs(z.offset) > 1e2 * law.scale) & ~(logs > -1e14), -jnp.inf, logs
                )

            if not isinstance(family, UniformScale):
                return f(log_density)
            log_x = jnp.log(theta) + z.value
            return f(lambda step: log_density(step) - log_x) * Scaled(log_x)

        marks = law.points if len(law.points) else jnp.reshape(law.centre, 1)
        cuts = (marks[:, None] + shift(jnp.append(0.0, steps))).ravel()
        return _on_line(at, cuts, (law.centre, law.scale), channels, tolerance)

    if isinstance(family, AbstractJumping):
        cuts = jnp.hstack([jump for step in (0.0, *steps) for jump in family.jumps(theta + step)])
        return _on_line(
            lambda x: f(lambda step: family.log_density(x.value, theta + step)),
            cuts,
            (cuts.mean(), 1.0),
            channels,
            tolerance,
        )

    if isinstance(family, AbstractFamily):

        def summand(u: Split) -> Scaled:
            here, kernel = (
                family.probability(theta, 1.0, u).to_log(),
                family.likelihood(theta, 1.0, u),
            )
            return f(lambda step: here + kernel.ratio(Split(theta, step)).log)

        statistic = family.statistic(theta, 1.0)
        return family.total(
            summand, statistic, tolerance=tolerance, channels=channels, valley=100.0
        )

    terms = f(lambda step: jnp.log(family.probabilities(theta + step)))
    top = lax.stop_gradient(terms[0].live_log.max())
    return Scaled(top, terms.relative_to(top).sum(axis=-1))


def over_observation(
    family: Any, theta: Array, steps: Array, f: Integrand, channels: int, tolerance: Array
) -> Array:
    """The channels of f, integrated. `steps` lists those that f takes. Divergence gives ∞."""

    # A first pass finds the mass that normalises the second, so that the code compiles once.
    def total(log_mass: Array, is_plain: Array) -> tuple[Array, Array]:
        def either(log_density: LogDensity) -> Scaled:
            terms = f(lambda step: log_density(step) - log_mass)
            return Scaled(log_density(0.0), jnp.ones_like(terms.factor)).where(is_plain, terms)

        found = _raw(family, theta, steps, either, channels, jnp.where(is_plain, 1e-11, tolerance))
        return found[0].to_log(), jnp.where(found.log == jnp.inf, jnp.inf, found.to_float())

    return lax.scan(total, jnp.zeros(()), np.array([True, False]))[1][1]


def signed(log_size: Array, value: Array) -> Scaled:
    """value · exp(log_size), as its magnitude and then itself."""
    size = lax.stop_gradient(jnp.where(value == 0, 1.0, jnp.abs(value)))
    is_nothing = (log_size == -jnp.inf) | (value == 0)
    factors = jnp.stack([jnp.ones_like(value), value / size])
    return Scaled(
        jnp.where(is_nothing, -jnp.inf, log_size + jnp.log(size)),
        jnp.where(is_nothing, 1.0, factors),
    )
