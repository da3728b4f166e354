"""Integrals over an interval whose ends may be infinite, or poles of the integrand.

The variable of integration is x, the log of the distance from one end, bent into a logit where the
other end is finite. A pole or a power-law tail is then a straight line in the log of the integrand.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.numerics._integrate import Domain, integrate
from jaxpost.numerics._scaled import Scaled, Split
from jaxpost.numerics._special import log

_LOG_NEAREST = -640.0
_LOG_FARTHEST = 300.0
_TAIL_STEP = 60.0


class Node(NamedTuple):
    """One point twice: from the origin that keeps the most digits, and from the nearer end."""

    point: Split
    from_end: Split


class _Chart(NamedTuple):
    start: Array
    stop: Array
    sign: Array
    log_length: Array

    def distances(self, x: Array) -> tuple[Array, Array, Array]:
        """The distance from `start`, the distance to `stop`, and log |dθ/dx|."""
        logit = x - self.log_length
        bend = jnp.where(logit < -750, 0.0, jnp.where(logit > 40, logit, log(1 + jnp.exp(logit))))
        return jnp.exp(x - bend), jnp.exp(self.log_length - bend), x - 2 * bend

    def coordinate(self, theta: Array) -> Array:
        near = jnp.maximum(self.sign * (theta - self.start), 0)
        return jnp.log(near) - jnp.log1p(-jnp.minimum(near * jnp.exp(-self.log_length), 1))

    def from_end(self, x: Array) -> Split:
        near, far, _ = self.distances(x)
        return Split(
            jnp.where(near <= far, self.start, self.stop),
            self.sign * jnp.where(near <= far, near, -far),
        )

    def node(self, x: Split) -> Node:
        from_end, centre = self.from_end(x.value), self.from_end(x.origin)
        # Close to the origin, steps are measured from it, so that a peak of any width is smooth.
        near, far, _ = self.distances(x.origin)
        logit = x.origin - self.log_length
        growth = jnp.expm1(x.offset)
        reach = jnp.where(near <= far, near * jax.nn.sigmoid(-logit), far * jax.nn.sigmoid(logit))
        step = self.sign * reach * growth / (1 + jax.nn.sigmoid(logit) * growth)
        # The anchor moves with its end, so that a narrow peak which does so too is level in both.
        anchor = lax.stop_gradient(centre.value) + (
            centre.origin - lax.stop_gradient(centre.origin)
        )
        close = jnp.abs(x.offset) < 0.5
        point = Split(
            jnp.where(close, anchor, from_end.origin),
            jnp.where(close, centre.minus(anchor) + step, from_end.offset),
        )
        return Node(point, from_end)


class _Tails(NamedTuple):
    """Past the reach of floats, each end continues as the power law that it has settled into."""

    log_area: Array
    relative_error: Array
    diverges: Array

    @staticmethod
    def of(logs: Array, exact_decays: tuple[Array, ...]) -> "_Tails":
        """From the log of the integrand at three steps inwards from each of the two ends."""
        decay, earlier = jnp.diff(logs).T / _TAIL_STEP
        noise = 8 * EPSILON * jnp.maximum(jnp.abs(logs[:, 0]), 700) / _TAIL_STEP
        error = (jnp.abs(earlier - decay) + noise / 8) / jnp.abs(decay)
        for end, exact in enumerate(exact_decays):
            known = (jnp.abs(decay - exact) < 10 * noise) & (jnp.arange(2) == end)
            decay = jnp.where(known, exact, decay)
            noise, error = jnp.where(known, 0.0, noise), jnp.where(known, 0.0, error)
        log_area = logs[:, 0] - jnp.log(jnp.maximum(decay, noise))
        # An end whose logarithm is huge may be level only to within rounding.
        diverges = (decay < noise) & (noise < 1e-9) | (decay < -noise)
        return _Tails(
            jnp.where(decay < jnp.inf, log_area, -jnp.inf), jnp.minimum(error, 1), diverges
        )


def integrate_interval(
    f: Callable[[Node], Scaled],
    domain: Domain,
    *,
    tolerance: Array,
    channels: int = 1,
    exact_decays: tuple[Array, ...] = (),
    log_remainder: Callable[[Array, Array], Array] | None = None,
) -> Scaled:
    """Integrate over a range with at least one finite end. A divergent integral gives ∞.

    `f` returns channels as an `Integrand` does, and need not be unimodal. `log_remainder(a, b)`
    bounds the log of the integral from a to b, which is then known to be finite. `exact_decays`
    may hold the powers of the distance that the integral vanishes like at the two ends.
    """
    low, high = domain.low, domain.high
    upward, bounded = low > -jnp.inf, high - low < jnp.inf
    chart = _Chart(
        start=jnp.where(upward, low, high),
        stop=jnp.where(upward, high, low),
        sign=jnp.where(upward, 1.0, -1.0),
        log_length=jnp.where(bounded, jnp.log(high - low), jnp.inf),
    )
    last = lax.stop_gradient(jnp.where(bounded, 2 * chart.log_length - _LOG_NEAREST, _LOG_FARTHEST))

    def integrand(x: Split) -> Scaled:
        return f(chart.node(x)) * Scaled(chart.distances(x.value)[2])

    def beyond(x: Split, direction: Array) -> Array:
        assert log_remainder is not None
        here, onward = chart.from_end(x.value).value, direction * chart.sign > 0
        slack = 1e-12 * jnp.abs(here)  # More than its rounding, which may exceed a peak's width.
        return log_remainder(
            jnp.where(onward, here - slack, low), jnp.where(onward, high, here + slack)
        )

    margin = jnp.minimum(domain.scale, (high - low) / 2)
    guess = chart.coordinate(jnp.clip(domain.guess, low + margin, high - margin))
    guess = jnp.clip(guess, _LOG_NEAREST, last)
    scale = jnp.clip(domain.scale * jnp.exp(-chart.distances(guess)[2]), 1e-60, 1.0)
    body = integrate(
        integrand,
        Domain(_LOG_NEAREST, last, guess, scale),
        lattice=False,
        tolerance=tolerance,
        channels=channels,
        valley=jnp.inf,
        log_remainder=beyond if log_remainder else None,
    )

    inward = _TAIL_STEP * jnp.arange(3.0)
    probes = integrand(Split(jnp.concatenate([_LOG_NEAREST + inward, last - inward])))
    tails = _Tails.of(probes.log.reshape(2, 3), exact_decays)
    areas = Scaled(tails.log_area, probes.factor[:, ::3]).relative_to(body.log)

    # An end that is tiny, yet not 0, bends the power law beyond the last probe.
    ends = jnp.abs(jnp.stack([chart.start, chart.stop]))
    error = areas[0] * jnp.where((ends > 0) & (ends < 1e-260), 1.0, tails.relative_error)
    allowed = 30 * (tolerance + EPSILON * jnp.abs(body.log)) * (body.factor[0] + areas[0])
    log_scale = jnp.where((error > allowed).any(), jnp.nan, body.log)
    if log_remainder is None:
        log_scale = jnp.where(tails.diverges.any(), jnp.inf, log_scale)
    return Scaled(log_scale, body.factor + areas.sum(axis=-1))
