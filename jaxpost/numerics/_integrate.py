"""Adaptive sums and integrals of a positive function that is known through its logarithm.

Panels march outwards from the peak, first up and then down. Each is halved until the last terms
of its polynomial expansion are negligible, and until the logarithm leaves no room for a peak
between its nodes. On the integers the shortest panel is an exact sum, so a smooth sum of any
width costs a few panels and a sharp step costs a few more.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.numerics._panel import NODES, interval_rule, lattice_length, lattice_rule
from jaxpost.numerics._peak import Search, concave_ceiling
from jaxpost.numerics._scaled import Scaled, Split
from jaxpost.numerics._special import log_quotient

Integrand: TypeAlias = Callable[[Split], Scaled]
"""Maps nodes to a `log` of shape (nodes,) and a `factor` of shape (channels, nodes).

Channel 0 is non-negative and steers the panels. The others are integrated along with it.
"""

_MAX_PANELS = 4000
_FARTHEST = 1e100  # In scales. This is where an infinite range ends.
_NEGLIGIBLE = 42.0
_LEAST_POSITIVE = 1e-305
_WIDEST_IN_LOGS = 0.02  # The first probes reach 400 times as far.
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
    channels: int = 1,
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
    low, high, guess, scale = (lax.stop_gradient(jnp.asarray(x, float)) for x in domain)
    tolerance, depth = lax.stop_gradient((tolerance, depth))
    spacing = 1.0 if lattice else 0.0
    scale = jnp.maximum(scale, spacing)

    def whole(x: Array) -> Array:
        return jnp.round(x) if lattice else x

    def width(search: Search) -> Array:
        width = jnp.exp(search.log_area - search.log_height)
        return jnp.where(width > 0, width, 1.0 if lattice else scale)

    def set_out(search: Search, direction: Array, march: _March) -> _March:
        position = search.place.offset - spacing * (direction < 0)
        length = (4 if lattice else 2) * width(search)
        return march._replace(direction=direction, position=position, length=length)

    # One loop both finds the peak and marches from it, so that f is compiled once.
    def step(state: tuple[Search, _March]) -> tuple[Search, _March]:
        search, march = state
        origin, direction = search.place.origin, march.direction
        room = direction * (jnp.where(direction > 0, high, low) - origin - march.position)
        length = jnp.minimum(march.length, room + spacing)
        length = lattice_length(length) if lattice else length
        offsets, rule = lattice_rule(length) if lattice else interval_rule(length)
        probes = jnp.clip(whole(search.offsets), low - origin, high - origin)
        nodes = jnp.where(
            search.done, march.position + direction * jnp.minimum(offsets, room), probes
        )

        terms = f(Split(origin, nodes)).where(~search.done | (offsets <= room))
        logs = lax.stop_gradient(terms.log + jnp.log(terms.factor[0]))
        # A probe may be absurdly far out; a NaN on a panel spoils the result.
        logs = jnp.where(jnp.isnan(logs) & ~search.done, -jnp.inf, logs)
        ceiling = concave_ceiling(jnp.where(search.done, offsets, probes), logs)
        refined = search.refine(probes, logs, ceiling, lattice)

        panel_top = logs.max()
        log_top = jnp.maximum(march.log_top, panel_top)
        values = length * terms.relative_to(log_top)
        area = (values * rule.weights).sum(axis=-1)
        total = _scaled_total(march).relative_to(log_top)
        known = width(search) * jnp.fmax(jnp.exp(search.log_height - log_top), 1e-12)
        known = lax.stop_gradient(jnp.maximum(total[0], known)) * jnp.exp(-depth)

        noise = _NOISE * jnp.where(panel_top == -jnp.inf, 0.0, jnp.abs(panel_top))
        allowed = (tolerance + noise) * jnp.maximum(known, area[0])
        error = functools.reduce(
            jnp.maximum, (jnp.abs((row * values[0]).sum()) for row in rule.tail)
        )
        faint = ~(length * jnp.exp(ceiling - log_top) > tolerance * known)
        resolved = ~(error > allowed) & ~(ceiling > panel_top + 2 + noise)
        shortest = length <= jnp.maximum(NODES * spacing, 4 * EPSILON * jnp.abs(march.position))
        accept = faint | resolved | shortest

        position = march.position + direction * length
        ended = (length >= room + spacing) | (jnp.abs(position) > _FARTHEST * scale)
        ended |= (valley < jnp.inf) & ~(logs[-1] > log_top - _NEGLIGIBLE - depth - valley - noise)
        if log_remainder is not None:
            beyond = lax.stop_gradient(log_remainder(Split(origin, position), direction))
            ended |= beyond < log_top + jnp.log(1e-3 * tolerance * known)
        growth = jnp.where(faint | (error < 0.03 * allowed), 2.0, 1.0)
        onward = _March(
            march.panels + 1,
            direction,
            jnp.where(accept, position, march.position),
            length * jnp.where(accept, growth, 0.5),
            log_top,
            total + jnp.where(accept, area, 0.0),
        )
        turn = (direction > 0) & (search.place.offset > low - origin) & ~jnp.isnan(log_top)
        turned = set_out(search, jnp.where(turn, -1.0, 0.0), onward)
        onward = _select((accept & ended) | jnp.isnan(log_top), turned, onward)
        begun = set_out(refined, direction, march._replace(log_top=refined.log_height))
        return _select(search.done, (search, onward), (refined, begun))

    zero = jnp.zeros(())
    search = Search.around(jnp.clip(whole(guess), low, high), scale)
    march = _March(jnp.array(0), zero + 1, zero, scale, zero, jnp.zeros(channels))
    _, march = lax.while_loop(
        lambda state: (state[1].direction != 0) & (state[1].panels < _MAX_PANELS),
        step,
        (search, march),
    )
    return _scaled_total(march) * Scaled(jnp.where(march.direction == 0, 0.0, jnp.nan))


def integrate_positive(f: Integrand, domain: Domain, **options: Any) -> Scaled:
    """`integrate` over positive numbers in their logarithm, where a power at 0 is smooth."""
    low, high, guess, scale = (lax.stop_gradient(jnp.asarray(x, float)) for x in domain)
    anchor = jnp.clip(guess, jnp.maximum(low, _LEAST_POSITIVE), high)

    def in_logs(x: Split) -> Scaled:
        # In two steps, so that the range of a quotient of two floats is covered.
        origin = anchor * jnp.exp(x.origin / 2) * jnp.exp(x.origin / 2)
        close, growth = jnp.abs(x.offset) < 0.5, jnp.exp(x.offset / 2)
        step = jnp.where(close, origin * jnp.expm1(x.offset), 0.0)
        u = Split(jnp.where(close, origin, origin * growth * growth), step)
        return f(u) * Scaled(jnp.log(origin) + x.offset)

    top = jnp.minimum(jnp.minimum(high, _FARTHEST * anchor), 1 / _LEAST_POSITIVE)
    ends = log_quotient(jnp.stack([jnp.maximum(low, _LEAST_POSITIVE), top]), anchor)
    scale = jnp.minimum(scale / anchor, _WIDEST_IN_LOGS)
    return integrate(in_logs, Domain(ends[0], ends[1], 0.0, scale), lattice=False, **options)


def _scaled_total(march: _March) -> Scaled:
    # While every term is 0 or dormant, there is no scale to measure against.
    return Scaled(jnp.where(march.log_top == -jnp.inf, 0.0, march.log_top), march.total)


def _select(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)
