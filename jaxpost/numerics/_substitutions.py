"""Three changes of variable, each of which makes a power law exponential in the new variable x.

- `integrate_positive` has u = anchor · exp x, for a power at 0.
- `integrate_line` has u = anchor + scale · sinh x, for heavy tails on both sides.
- `integrate_interval` has the log of the distance from one end, bent into a logit if the other end
  is finite too, for poles at the ends.

Close to the origin of a row of nodes, each measures its steps from that origin. So a peak is
smooth even if it is narrower than the floats around it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.numerics._integrate import (
    FARTHEST,
    Bounded,
    Domain,
    Integrand,
    integrate,
    integrate_and_probe,
)
from jaxpost.numerics._power_tails import INWARD, Tails
from jaxpost.numerics._scaled import Scaled, Split
from jaxpost.numerics._special import log, log_quotient

_CLOSE = 0.5  # In x. Farther from the origin, a step is no more exact than the point itself.
_LEAST_POSITIVE = 1e-305  # A little above the least normal float, below which XLA reads 0.
# The first row of nodes reaches 400 scales, which makes these e⁸ and e⁴⁰ times the guess.
_FIRST_SCALE_IN_LOGS, _FIRST_SCALE_IN_SINH = 0.02, 0.1
# The range of the log of a distance. The least leaves 1e30 for a product before it underflows, and
# the square of the greatest does not overflow.
_LOG_NEAREST, _LOG_FARTHEST = -640.0, 300.0


def integrate_positive(f: Integrand, domain: Domain, **options: Any) -> Scaled:
    """`integrate` over positive numbers."""
    low, high, guess, scale = (lax.stop_gradient(jnp.asarray(x, float)) for x in domain)
    anchor = jnp.clip(guess, jnp.maximum(low, _LEAST_POSITIVE), high)

    def in_x(x: Split) -> Scaled:
        # In two steps, so that the range of a quotient of two floats is covered.
        half, growth = jnp.exp(x.origin / 2), jnp.exp(x.offset / 2)
        origin, close = anchor * half * half, jnp.abs(x.offset) < _CLOSE
        step = jnp.where(close, origin * jnp.expm1(x.offset), 0.0)
        u = Split(jnp.where(close, origin, origin * growth * growth), step)
        return f(u) * Scaled(jnp.log(origin) + x.offset)

    top = jnp.minimum(jnp.minimum(high, FARTHEST * anchor), 1 / _LEAST_POSITIVE)
    ends = log_quotient(jnp.stack([jnp.maximum(low, _LEAST_POSITIVE), top]), anchor)
    scale = jnp.minimum(scale / anchor, _FIRST_SCALE_IN_LOGS)
    return integrate(in_x, Domain(ends[0], ends[1], 0.0, scale), lattice=False, **options)


def integrate_line(f: Integrand, domain: Domain, **options: Any) -> Scaled:
    """`integrate` over real numbers. A peak many scales from the guess loses digits."""
    low, high, guess, scale = (lax.stop_gradient(jnp.asarray(x, float)) for x in domain)
    anchor = jnp.clip(guess, low, high)

    def in_x(x: Split) -> Scaled:
        close = jnp.abs(x.offset) < _CLOSE
        step = 2 * jnp.cosh(x.origin + x.offset / 2) * jnp.sinh(x.offset / 2)
        reach = scale * jnp.sinh(jnp.where(close, x.origin, x.value))
        origin = anchor + reach
        u = Split(origin, reach - (origin - anchor) + jnp.where(close, scale * step, 0.0))
        return f(u) * Scaled(jnp.log(scale * jnp.cosh(x.value)))

    ends = jnp.arcsinh(jnp.clip((jnp.stack([low, high]) - anchor) / scale, -FARTHEST, FARTHEST))
    domain = Domain(ends[0], ends[1], 0.0, _FIRST_SCALE_IN_SINH)
    return integrate(in_x, domain, lattice=False, **options)


class Node(NamedTuple):
    """One point twice: from the origin that keeps the most digits, and from the nearer end."""

    point: Split
    from_end: Split


class _Logit(NamedTuple):
    """θ = start + sign · length · sigmoid(x − log length), or start + sign · exp x if endless."""

    start: Array
    stop: Array
    sign: Array
    log_length: Array

    def coordinate(self, theta: Array) -> Array:
        """The x of a θ."""
        near = jnp.maximum(self.sign * (theta - self.start), 0)
        return jnp.log(near) - jnp.log1p(-jnp.minimum(near * jnp.exp(-self.log_length), 1))

    def _folded(self, x: Array) -> tuple[Array, Array, Array]:
        """Whether `start` is the nearer end, x as measured from that end, and the odds there."""
        is_first = x <= self.log_length
        x = jnp.where(is_first, x, 2 * self.log_length - x)
        return is_first, x, jnp.exp(x - self.log_length)

    def at(self, x: Array) -> tuple[Split, Array, Array]:
        """θ from the nearer end, |dθ/dx|, and the share of the length that lies before θ."""
        is_first, x, odds = self._folded(x)
        gap, end = jnp.exp(x) / (1 + odds), jnp.where(is_first, self.start, self.stop)
        theta = Split(end, self.sign * jnp.where(is_first, gap, -gap))
        return theta, gap / (1 + odds), jnp.where(is_first, odds, 1.0) / (1 + odds)

    def log_speed(self, x: Array) -> Array:
        """log |dθ/dx|."""
        _, x, odds = self._folded(x)
        return x - 2 * log(1 + odds)

    def node(self, x: Split) -> Node:
        from_end, (centre, speed, share) = self.at(x.value)[0], self.at(x.origin)
        growth = jnp.expm1(x.offset)
        step = self.sign * speed * growth / (1 + share * growth)
        # The anchor moves with its end, so that a narrow peak which does so too is level in both.
        movement = centre.origin - lax.stop_gradient(centre.origin)
        anchor, close = lax.stop_gradient(centre.value) + movement, jnp.abs(x.offset) < _CLOSE
        point = Split(
            jnp.where(close, anchor, from_end.origin),
            jnp.where(close, centre.minus(anchor) + step, from_end.offset),
        )
        return Node(point, from_end)


def integrate_interval(
    f: Callable[[Node], Scaled | Bounded],
    domain: Domain,
    *,
    tolerance: Array,
    channels: int = 1,
    exact_decays: tuple[Array, ...] = (),
    may_diverge: bool = True,
) -> Scaled:
    """Integrate over a range with at least one finite end. Derivatives move the ends too.

    Parameters
    ----------
    f
        It returns channels as an `Integrand` does, and need not be unimodal.
    exact_decays
        For the first end or both, a p such that the mass within a distance d may go as d^p.
    may_diverge
        Whether an end that does not decay makes the integral ∞.
    """
    low, high = domain.low, domain.high
    upward, is_bounded = low > -jnp.inf, high - low < jnp.inf
    logit = _Logit(
        start=jnp.where(upward, low, high),
        stop=jnp.where(upward, high, low),
        sign=jnp.where(upward, 1.0, -1.0),
        log_length=jnp.where(is_bounded, jnp.log(high - low), jnp.inf),
    )

    def in_x(x: Split) -> Scaled | Bounded:
        found, speed = f(logit.node(x)), Scaled(logit.log_speed(x.value))
        if isinstance(found, Bounded):
            return Bounded(found.terms * speed, found.log_remainder, found.direction * logit.sign)
        return found * speed

    still, (low, high, guess, scale) = lax.stop_gradient((logit, domain))
    last = jnp.where(is_bounded, 2 * still.log_length - _LOG_NEAREST, _LOG_FARTHEST)
    margin = jnp.minimum(scale, (high - low) / 2)
    guess = jnp.clip(guess, low + margin, high - margin)
    guess = jnp.clip(still.coordinate(guess), _LOG_NEAREST, last)
    body, probed = integrate_and_probe(
        in_x,
        Domain(_LOG_NEAREST, last, guess, jnp.clip(scale / still.at(guess)[1], 1e-60, 1.0)),
        jnp.concatenate([_LOG_NEAREST + INWARD, last - INWARD]),
        lattice=False,
        tolerance=tolerance,
        channels=channels,
        valley=jnp.inf,
    )
    tails = Tails.of(probed.log.reshape(2, -1), exact_decays)
    areas = Scaled(tails.log_area, probed.factor[:, :: len(INWARD)]).relative_to(body.log)

    # An end that is tiny, yet not 0, bends the power law beyond the last probe.
    ends = jnp.abs(jnp.stack([still.start, still.stop]))
    tail, total = lax.stop_gradient((areas[0], body.factor[0] + areas[0]))
    error = tail * jnp.where((ends > 0) & (ends < 1e-260), 1.0, tails.relative_error)
    allowed = 30 * (tolerance + EPSILON * jnp.abs(body.log)) * total
    log_scale = jnp.where((error > allowed).any(), jnp.nan, body.log)
    if may_diverge:
        log_scale = jnp.where(tails.diverges.any(), jnp.inf, log_scale)
    return Scaled(log_scale, body.factor + areas.sum(axis=-1))
