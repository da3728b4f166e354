"""Adaptive sums and integrals of a positive function that is known through its logarithm.

Panels march outwards from the peak, first up and then down. Each is halved until the last terms
of its polynomial expansion are negligible, and until the logarithm leaves no room for a peak
between its nodes. On the integers the shortest panel is an exact sum, so a smooth sum of any
width costs a few panels and a sharp step costs a few more.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost._arrays import EPSILON, Array
from jaxpost.numerics._panel import NODES, interval_rule, lattice_length, lattice_rule
from jaxpost.numerics._peak import concave_ceiling, find_peak
from jaxpost.numerics._scaled import Scaled, Split

Integrand: TypeAlias = Callable[[Split], Scaled]
"""Maps nodes to a `log` of shape (nodes,) and a `factor` of shape (channels, nodes).

Channel 0 is non-negative and steers the panels. The others are integrated along with it.
"""

_MAX_PANELS = 4000
_NEGLIGIBLE = 42.0
_NOISE = 64 * EPSILON  # The rounding error of a logarithm, over its size.


class Domain(NamedTuple):
    """The range, both ends included, and a guess at the place and scale of the peak."""

    low: Array
    high: Array
    guess: Array
    scale: Array


class _March(NamedTuple):
    panels: Array
    direction: Array  # 1, then −1, then 0 when finished.
    position: Array
    length: Array
    log_top: Array
    total: Array  # By channel, over exp(log_top).


def integrate(
    f: Integrand,
    domain: Domain,
    *,
    lattice: bool,
    tolerance: Array,
    valley: Array = 0.0,
    depth: Array = 0.0,
    log_remainder: Callable[[Split, Array], Array] | None = None,
) -> Scaled:
    """Integrate `f`, or sum it over the integers. The result is NaN if that fails.

    Parameters
    ----------
    tolerance
        The error allowed to each panel, over the total.
    valley
        How far log f may fall below a negligible level and yet recover. It is 0 if f is
        log-concave; ∞ visits the whole range.
    depth
        Regions that carry only exp(−depth) of the total are resolved too, for derivatives that
        come from them.
    log_remainder
        A bound on the log of the integral beyond a point, in the direction ±1.

    Notes
    -----
    Derivatives hold the nodes fixed, and need forward mode.
    """

    def steering_log(nodes: Split) -> Array:
        terms = f(nodes)
        return lax.stop_gradient(terms.log + jnp.log(terms.factor[0]))

    low, high, guess, scale = (lax.stop_gradient(jnp.asarray(x, float)) for x in domain)
    scale = jnp.maximum(scale, 1.0) if lattice else scale
    tolerance, depth = lax.stop_gradient((tolerance, depth))
    peak = find_peak(steering_log, guess, scale, low, high, lattice)
    origin, start = peak.place
    width = jnp.where(peak.width > 0, peak.width, 1.0 if lattice else scale)
    first_length = (4 if lattice else 2) * width
    spacing = 1.0 if lattice else 0.0

    def room(direction: Array, position: Array) -> Array:
        return direction * (jnp.where(direction > 0, high, low) - origin - position) + spacing

    def advance(state: _March) -> _March:
        direction, available = state.direction, room(state.direction, state.position)
        length = jnp.minimum(state.length, available)
        length = lattice_length(length) if lattice else length
        offsets, rule = lattice_rule(length) if lattice else interval_rule(length)
        inside = offsets <= available - spacing
        nodes = state.position + direction * jnp.minimum(offsets, available - spacing)
        terms = f(Split(origin, nodes)).where(inside[None])
        terms = Scaled(terms.log[0], terms.factor)

        logs = lax.stop_gradient(terms.log + jnp.log(terms.factor[0]))
        panel_top = logs.max()
        log_top = jnp.maximum(state.log_top, panel_top)
        values = length * terms.relative_to(log_top)
        area = (values * rule.weights).sum(axis=-1)
        total = Scaled(jnp.where(state.log_top == -jnp.inf, 0.0, state.log_top), state.total)
        total = total.relative_to(log_top)

        known = jnp.fmax(total[0], width * jnp.maximum(jnp.exp(peak.log_height - log_top), 1e-12))
        known = lax.stop_gradient(known) * jnp.exp(-depth)
        noise = _NOISE * jnp.where(panel_top == -jnp.inf, 0.0, jnp.abs(panel_top))
        allowed = (tolerance + noise) * jnp.maximum(known, area[0])
        error = jnp.abs((rule.tail * values[0]).sum(axis=-1)).max()
        ceiling = concave_ceiling(offsets, logs).max()
        faint = ~(length * jnp.exp(ceiling - log_top) > tolerance * known)
        resolved = ~(error > allowed) & ~(ceiling > panel_top + 2 + noise)
        shortest = length <= jnp.maximum(NODES * spacing, 4 * EPSILON * jnp.abs(state.position))
        accept = faint | resolved | shortest

        position = state.position + direction * length
        ended = (length >= available) | ~(logs[-1] > log_top - _NEGLIGIBLE - depth - valley - noise)
        ended &= (valley < jnp.inf) | (length >= available)
        if log_remainder is not None:
            beyond = lax.stop_gradient(log_remainder(Split(origin, position), direction))
            ended |= beyond < log_top + jnp.log(1e-3 * tolerance * known)
        ended &= accept
        turn = ended & (direction > 0) & (room(-direction, start - spacing) > 0)
        growth = jnp.where(faint | (error < 0.03 * allowed), 2.0, 1.0)
        return _March(
            state.panels + 1,
            jnp.where(jnp.isnan(log_top), 0.0, jnp.where(ended, -1.0 * turn, direction)),
            jnp.where(turn, start - spacing, jnp.where(accept, position, state.position)),
            jnp.where(turn, first_length, length * jnp.where(accept, growth, 0.5)),
            log_top,
            total + jnp.where(accept, area, 0.0),
        )

    channels = jax.eval_shape(f, Split(origin, jnp.zeros(NODES))).factor.shape[0]
    state = _March(jnp.array(0), jnp.array(1.0), start, first_length, peak.log_height, jnp.zeros(channels))
    state = lax.while_loop(lambda s: (s.direction != 0) & (s.panels < _MAX_PANELS), advance, state)
    log_top = jnp.where(state.log_top == -jnp.inf, 0.0, state.log_top)
    return Scaled(jnp.where(state.direction == 0, log_top, jnp.nan), state.total)
