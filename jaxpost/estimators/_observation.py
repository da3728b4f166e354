"""Integrals over one observation, of its densities under nearby θ."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.families import (
    AbstractFamily,
    AbstractJumping,
    AbstractLocation,
    ErrorLaw,
    UniformScale,
)
from jaxpost.numerics import Node, Scaled, Split, integrate_pieces, piece_edges, sum_pieces

type LogDensity = Callable[[Array], Array]
"""From a step in θ to the log density there, at some fixed observations."""

type Integrand = Callable[[LogDensity], Scaled]
"""From that function to terms with channels, as `integrate` takes them."""


# The border between two features lies at this share of the way. It is irrational, so that no round
# step in θ moves a singular point onto it.
_BORDER = 0.5381966011250105


def _of_location(
    family: AbstractLocation,
    theta: Array,
    steps: Array,
    f: Integrand,
    channels: int,
    tolerance: Array,
) -> Scaled:
    """The line is divided among the error's features, and each part has its own as its origin.

    So a step that is too small to be added to a singular point still moves it.
    """
    law = ErrorLaw.of(family)
    frames = law.points if len(law.points) else jnp.full(1, jnp.nan)
    borders = frames[:-1] + _BORDER * jnp.diff(frames)
    borders = jnp.hstack([-jnp.inf, jnp.where(borders == borders, borders, jnp.inf), jnp.inf])
    # Of equal cuts the last is kept, and a singular point must keep its derivative.
    marks = jnp.hstack([law.centre, family.landmarks(), law.points])

    def shift(step: Array) -> Array:
        return jnp.log1p(step / theta) if isinstance(family, UniformScale) else step

    def part(i: Array) -> tuple[Array, Scaled]:
        frame = jnp.nan_to_num(frames[i])

        def at(node: Node) -> Scaled:
            z = node.from_end

            # By symmetry the error is −shift − (−z), in which the cuts are exact.
            def log_density(step: Array) -> Array:
                logs = law.log_at(-shift(step), Split(-z.origin, -z.offset), frame)
                return jnp.where(
                    (jnp.abs(z.offset) > 1e2 * law.scale) & ~(logs > -1e14), -jnp.inf, logs
                )

            if not isinstance(family, UniformScale):
                return f(log_density)
            log_x = jnp.log(theta) + z.value
            return f(lambda step: log_density(step) - log_x) * Scaled(log_x)

        cuts = ((marks - frame)[:, None] + shift(jnp.append(0.0, steps))).ravel()
        edges = piece_edges(borders[i] - frame, cuts, borders[i + 1] - frame)
        bulk = law.centre - frame, law.scale
        return i + 1, integrate_pieces(at, edges, bulk, channels=channels, tolerance=tolerance)

    return sum_pieces(part, 0, (borders < jnp.inf).sum(), (channels,))


def _unnormalised(
    family: Any, theta: Array, steps: Array, f: Integrand, channels: int, tolerance: Array
) -> Scaled:
    if isinstance(family, AbstractLocation):
        return _of_location(family, theta, steps, f, channels, tolerance)

    if isinstance(family, AbstractJumping):
        cuts = jnp.hstack([jump for step in (0.0, *steps) for jump in family.jumps(theta + step)])
        return integrate_pieces(
            lambda x: f(lambda step: family.log_density(x.from_end.value, theta + step)),
            piece_edges(-np.inf, cuts, np.inf),
            (cuts.mean(), 1.0),
            channels=channels,
            tolerance=tolerance,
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
    """The integral of each channel of f, or ∞. `steps` lists the steps in θ that f takes."""

    # The first pass of a loop finds the density's mass, and the second divides by it. In this way
    # the integrator is compiled once.
    def total(log_mass: Array, is_plain: Array) -> tuple[Array, Array]:
        def either(log_density: LogDensity) -> Scaled:
            terms = f(lambda step: log_density(step) - log_mass)
            return Scaled(log_density(0.0), jnp.ones_like(terms.factor)).where(is_plain, terms)

        found = _unnormalised(
            family, theta, steps, either, channels, jnp.where(is_plain, 1e-11, tolerance)
        )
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
