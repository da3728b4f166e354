"""Adaptive sums and integrals of a positive function that is known through its logarithm.

A search first finds the peak. Panels are then laid outwards from it, first up and then down. Each
is halved until the last terms of its polynomial expansion are negligible, and until the logarithm
leaves no room for a peak between its nodes. On the integers the shortest panel is an exact sum, so
a smooth sum of any width costs a few panels and a sharp step costs a few more.

This loop is part of most large programs, so it is written to compile quickly. It evaluates the
integrand in one place only, and keeps its scalars in two vectors, because XLA compiles a kernel
for each array in the state of a loop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import EPSILON, Array
from jaxpost.numerics._panel import NODES, interval_rule, lattice_length, lattice_rule
from jaxpost.numerics._peak_search import FOUND, PeakSearch, concave_ceiling
from jaxpost.numerics._scaled import Scaled, Split

type Integrand = Callable[[Split], Scaled]
"""Maps nodes to a `log` of shape (nodes,) and a `factor` of shape (channels, nodes).

Channel 0 is non-negative and steers the panels. The others are integrated along with it.
"""

FARTHEST = 1e100
"""Where an infinite range ends, in scales. The square of this is still a float."""

_MAX_PANELS = 4000  # A jump takes about 100, and doubling out to `FARTHEST` takes 330.
_NEGLIGIBLE = 42.0  # In logs, below the peak. exp(−42) is 1/400 of the rounding of a float.
_NOISE = 64 * EPSILON  # The rounding error of a logarithm, over its size.
_HIDDEN_RISE = 2.0  # In logs. A panel is halved if a peak between its nodes could be higher.


class Domain(NamedTuple):
    """The range, both ends included, and a guess at the place and scale of the peak."""

    low: Array
    high: Array
    guess: Array
    scale: Array


class Bounded(NamedTuple):
    """What an integrand may return in place of its terms, to let the panels stop early."""

    terms: Scaled
    log_remainder: Array
    """For each node, a bound on the log of the integral beyond it."""
    direction: Array
    """For each node, 1 if that bound is on the integral above it, −1 if below, and otherwise 0."""


class _Panel(NamedTuple):
    count: Array
    direction: Array
    """1, then −1, then 0 when finished."""
    position: Array
    length: Array
    log_top: Array
    """The highest log so far. The totals are kept over its exponential."""


class _State(NamedTuple):
    search: Array
    """A packed `PeakSearch`."""
    panel: Array
    """A packed `_Panel`."""
    total: Array
    probed: Scaled | None


def _packed(scalars: tuple[Array, ...]) -> Array:
    return jnp.stack(scalars, dtype=float)


def _scaled(log_top: Array, total: Array) -> Scaled:
    # While every term is 0, there is no scale to measure against.
    return Scaled(jnp.where(log_top == -jnp.inf, 0.0, log_top), total)


def integrate(f: Integrand, domain: Domain, **options: Any) -> Scaled:
    """Integrate `f`, or sum it over the integers, with the options of `integrate_and_probe`."""
    return integrate_and_probe(f, domain, None, **options)[0]


def integrate_and_probe(
    f: Callable[[Split], Scaled | Bounded],
    domain: Domain,
    probes: Array | None,
    *,
    lattice: bool,
    tolerance: Array,
    channels: int = 1,
    valley: Array = 0.0,
    depth: Array = 0.0,
) -> tuple[Scaled, Any]:
    """The integral of each channel of `f`, which is NaN if it fails, and f at the `probes`.

    Parameters
    ----------
    probes
        A few points at which f is also wanted. Evaluating them here saves compiling f twice.
    lattice
        Whether to sum over the integers.
    tolerance
        The error allowed to each panel, over the total.
    valley
        How far log f may fall below a negligible level and yet recover. It is 0 if f is
        log-concave; ∞ visits the whole range.
    depth
        Regions that carry only exp(−depth) of the total are resolved too, for derivatives that
        come from them.

    Notes
    -----
    Derivatives hold the nodes fixed, and need forward mode.
    """
    low, high, guess, scale = (lax.stop_gradient(jnp.asarray(x, float)) for x in domain)
    tolerance, depth = lax.stop_gradient((tolerance, depth))
    spacing = float(lattice)
    scale = jnp.maximum(scale, spacing)

    def whole(x: Array) -> Array:
        return jnp.round(x) if lattice else x

    def first_panel(search: PeakSearch, direction: Array, count: Array, log_top: Array) -> Array:
        position, length = search.best - spacing * (direction < 0), search.width * (2 + 2 * spacing)
        return _packed(_Panel(count, direction, position, length, log_top))

    def step(state: _State) -> _State:
        search, panel = PeakSearch(*jnp.unstack(state.search)), _Panel(*jnp.unstack(state.panel))
        origin, direction = search.origin, panel.direction
        is_found, is_probing = search.stage == FOUND, search.rounds < 0
        room = direction * (jnp.where(direction > 0, high, low) - origin - panel.position)
        length = jnp.minimum(panel.length, room + spacing)
        length = lattice_length(length) if lattice else length
        offsets, rule = lattice_rule(length) if lattice else interval_rule(length)
        row = jnp.clip(whole(search.offsets), low - origin, high - origin)
        nodes = jnp.where(is_found, panel.position + direction * jnp.minimum(offsets, room), row)
        nodes = nodes if probes is None else jnp.where(is_probing, probe_row, nodes)
        # This divides by 1. XLA would repeat cheaper operations in every kernel that reads them.
        nodes /= jnp.minimum(panel.count + np.arange(1.0, NODES + 1), 1)

        found = f(Split(origin, nodes))
        terms = found.terms if isinstance(found, Bounded) else found
        terms, probed = Scaled(terms.log, jnp.broadcast_to(terms.factor, (channels, NODES))), None
        if probes is not None:
            head = Scaled(terms.log[: len(probes)], terms.factor[:, : len(probes)])
            probed = _select(is_probing, head, state.probed)
        terms = terms.where(~is_found | (offsets <= room)) if lattice else terms
        logs = lax.stop_gradient(terms.log) + jnp.log(lax.stop_gradient(terms.factor)[0])
        # The search may look where a formula fails, but a NaN on a panel spoils the result.
        logs = jnp.where(jnp.isnan(logs) & ~is_found, -jnp.inf, logs)
        ceiling = concave_ceiling(jnp.where(is_found, offsets, nodes), logs)

        panel_top = logs.max()
        log_top = jnp.maximum(panel.log_top, panel_top)
        values = length * terms.relative_to(log_top)
        area = (values * rule.weights).sum(axis=-1)
        total = _scaled(panel.log_top, state.total).relative_to(log_top)
        steering, own, so_far = (lax.stop_gradient(x)[0] for x in (values, area, total))
        known = search.width * jnp.fmax(jnp.exp(search.log_height - log_top), 1e-12)
        known = jnp.maximum(so_far, known) * jnp.exp(-depth)

        noise = _NOISE * jnp.where(panel_top == -jnp.inf, 0.0, jnp.abs(panel_top))
        allowed = (tolerance + noise) * jnp.maximum(known, own)
        error = rule.error(steering)
        is_faint = ~(length * jnp.exp(ceiling - log_top) > tolerance * known)
        is_resolved = ~(error > allowed) & ~(ceiling > panel_top + _HIDDEN_RISE + noise)
        is_shortest = length <= jnp.maximum(NODES * spacing, 4 * EPSILON * jnp.abs(panel.position))
        accept = is_faint | is_resolved | is_shortest

        position = panel.position + direction * length
        ended = (length >= room + spacing) | (jnp.abs(position) > FARTHEST * scale)
        ended |= (valley < jnp.inf) & ~(logs[-1] > log_top - _NEGLIGIBLE - depth - valley - noise)
        if isinstance(found, Bounded):
            is_small = found.log_remainder[-1] < log_top + jnp.log(1e-3 * tolerance * known)
            ended |= is_small & (found.direction[-1] == direction)
        growth = jnp.where(accept, jnp.where(is_faint | (error < 0.03 * allowed), 2.0, 1.0), 0.5)
        position, count = jnp.where(accept, position, panel.position), panel.count + 1
        onward = _packed(_Panel(count, direction, position, length * growth, log_top))
        turns = (direction > 0) & (search.best > low - origin) & ~jnp.isnan(log_top)
        turned = first_panel(search, jnp.where(turns, -1.0, 0.0), count, log_top)
        onward = jnp.where((accept & ended) | jnp.isnan(log_top), turned, onward)

        refined = search.refined(nodes, logs, ceiling, lattice)
        begun = first_panel(refined, direction, panel.count, refined.log_height)
        refined = _packed(refined)
        refined = refined if probes is None else jnp.where(is_probing, start, refined)
        search, panel = _select(is_found, (state.search, onward), (refined, begun))
        total = jnp.where(is_found, total + jnp.where(accept, area, 0.0), 0.0)
        return _State(search, panel, total, probed)

    def is_unfinished(state: _State) -> Array:
        panel = _Panel(*jnp.unstack(state.panel))
        return (panel.direction != 0) & (panel.count < _MAX_PANELS)

    search = PeakSearch(jnp.clip(whole(guess), low, high), scale, width=1.0 if lattice else scale)
    start, panel = _packed(search), np.array(_Panel(0.0, 1.0, 0.0, 1.0, 0.0))
    state = _State(start, panel, np.zeros(channels), None)
    if probes is not None:  # They take a round before the search, which then begins from `start`.
        probe_row = jnp.concatenate([probes, jnp.full(NODES - len(probes), probes[0])])
        state = state._replace(
            search=np.array(PeakSearch(origin=0.0, span=1.0, rounds=-1.0)),
            probed=Scaled(np.zeros(len(probes)), np.zeros((channels, len(probes)))),
        )
    state = lax.while_loop(is_unfinished, step, state)
    panel = _Panel(*jnp.unstack(state.panel))
    failure = Scaled(jnp.where(panel.direction == 0, 0.0, jnp.nan))
    return _scaled(panel.log_top, state.total) * failure, state.probed


def _select(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), if_true, if_false)
