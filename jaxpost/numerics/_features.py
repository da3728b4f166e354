"""Find the jumps, kinks, poles and narrow bumps of a user's function, to cut integrals there."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import partial_eval

from jaxpost.engine import EPSILON, Array, Closure, broadcasting, compiled
from jaxpost.numerics._operations import MOST_STEPS, Kind, inner_quantities
from jaxpost.numerics._roughness import LOST, grid_over, rough_places
from jaxpost.numerics._sign_changes import Places, criteria, isolate, quantity_sizes
from jaxpost.numerics._slopes import slope
from jaxpost.numerics._special import divide

_LEAST_ROOM = 48  # For the places that only a scan of the function's values shows.
_ROOM_FOR_FALSE_ALARMS = 1024  # Sign changes that turn out to be smooth, or to carry no mass.
# The intervals of the first grid. Irrational edges keep its nodes off any round number.
_UNIT = (np.arange(64) + np.sqrt(0.3)) / 64
_DECADES = np.pi * 10.0 ** np.array([0, 12, 36, 72, 120, 180, 240])
_FARTHEST = 1e300  # It stands for an infinite end, and leaves room to take differences.
_NEAREST = 1e-255  # No integral could tell a nearer place from 0.
# Steps at which a place is tested for roughness, between its own width and the grid's.
_RUNGS = np.linspace(0, 1, 24)
_STENCIL = np.arange(-2.0, 3.0)
# A place whose surroundings hold less than exp(−50) of the mass can be left to adaptive rules.
_NEGLIGIBLE = 50.0


@broadcasting
def find_features(log_f: Closure, low: Array, high: Array, known: Array) -> Array:
    """The places inside (low, high) where a function jumps, kinks, has a pole or a narrow bump.

    A jump, a kink or a pole is placed at its own float. A smooth feature of any width is placed
    within that width, so a rule that refines towards the ends of its pieces will see it. Each
    place has the derivatives of its feature in the values that the function closes over.

    Parameters
    ----------
    log_f
        The log of the function.
    low, high
        The range. Either end may be infinite.
    known
        Places that the caller has already. No approximation to them is returned.

    Returns
    -------
    An array whose length depends only on the function's structure. The places come first, those
    with the most mass around them leading, and NaN fills the rest. If they do not fit, see
    `are_too_many`. Not every place need be a singularity.
    """
    low, high, known = (lax.stop_gradient(jnp.asarray(x, float)) for x in (low, high, known))
    return _find_features(log_f, low, high, known)


def are_too_many(features: Array) -> Array:
    """Whether `find_features` had to leave out places that matter. The caller must then refuse."""
    return features[0] == jnp.inf


@compiled
def _find_features(log_f: Closure, low: Array, high: Array, known: Array) -> Array:
    exact = _exact_places(log_f, low, high)
    scanned = rough_places(log_f, low, high, lax.stop_gradient(jnp.append(known, exact)))
    rest = np.arange(len(exact)) - (~jnp.isnan(exact)).sum()
    return jnp.where(rest < 0, exact, scanned.at[rest].get(mode="fill", fill_value=jnp.nan))


@jax.custom_jvp
def _exact_places(log_f: Closure, low: Array, high: Array) -> Array:
    return _locate(log_f, low, high, keep_smooth=False)[0]


@functools.partial(_exact_places.defjvp, symbolic_zeros=True)
def _exact_places_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Any]:
    # A bump of height 0, or a step between equal heights, is a feature of the derivative alone.
    places, criterion = _locate(*lax.stop_gradient(primals), keep_smooth=True)
    changes = jax.tree.leaves(tangents[0])
    is_changed = [not isinstance(change, SymbolicZero) for change in changes]
    # Integrals between moving places cost more, and most parameters only change heights.
    if not np.any(np.logical_and(is_changed, _shapes_features(primals[0]))):
        return places, SymbolicZero(jax.typeof(places))
    return _moving_jvp((primals[0], places, criterion), tangents)


def _shapes_features(log_f: Closure) -> list[bool]:
    """For each value that the function closes over, whether an inner quantity depends on it."""

    def inner(log_f: Closure) -> list[Array]:
        return [q.value for q in inner_quantities(log_f, jnp.zeros(())) if q.kind < Kind.RESULT]

    program = jax.make_jaxpr(inner)(log_f)
    return partial_eval.dce_jaxpr(program, [True] * len(program.outvars))[1]


@jax.custom_jvp
def _moving(log_f: Closure, places: Array, criterion: Array) -> Array:
    """The places, each moving so that its criterion keeps its value."""
    return places


@functools.partial(_moving.defjvp, symbolic_zeros=True)
@broadcasting
def _moving_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    log_f, places, criterion = primals[0], _moving(*primals), primals[2]
    is_changed = jax.tree.map(lambda x: not isinstance(x, SymbolicZero), tangents[0])
    changed, fixed = eqx.partition(log_f, is_changed)

    def speed(x: Array, which: Array) -> Array:
        def watched(changed: Closure, x: Array) -> Array:
            return criteria(eqx.combine(changed, fixed), x).ravel()[which]

        change = eqx.filter(tangents[0], is_changed)
        _, push = jax.jvp(lambda changed: watched(changed, x), (changed,), (change,))
        steepness = slope(lambda x: watched(changed, x), x)
        is_usable = jnp.isfinite(steepness) & (steepness != 0)
        return jnp.where(is_usable, -divide(push, steepness), 0.0)

    return places, jnp.where(jnp.isfinite(places), jax.vmap(speed)(places, criterion), 0.0)


def _locate(log_f: Closure, low: Array, high: Array, keep_smooth: bool) -> tuple[Array, Array]:
    """The places that matter, and for each the criterion that vanishes there."""
    quantities = quantity_sizes(log_f)
    kinds = np.concatenate([np.full(q.value, q.kind) for q in quantities])
    # Each quantity can cross zero on both sides of a turn, and each entry of a table can step.
    room = _LEAST_ROOM + 2 * len(kinds) + 2 * max(q.table_size for q in quantities)
    # One floor or sine can make any number of features.
    room += MOST_STEPS * bool(np.isin(kinds, [Kind.STAIRS, Kind.WAVE]).any())

    found = isolate(log_f, kinds, _first_edges(low, high), 4 * room + _ROOM_FOR_FALSE_ALARMS)
    places = jnp.where(jnp.abs(found.place) < _NEAREST, 0.0, found.place)
    is_rough, log_mass = _assess(log_f, found._replace(place=places), low, high)
    # Far out, a smooth place is only where some formula guards against overflow.
    is_kept = is_rough | (keep_smooth & (jnp.abs(places) < 1e9))
    is_kept &= (places > low) & (places < high) & (log_mass > log_mass.max() - LOST)
    log_mass = jnp.where(is_kept, log_mass, -jnp.inf)

    order = jnp.argsort(jnp.where(is_kept, -jnp.maximum(log_mass, -_FARTHEST), jnp.inf))
    is_overfull = log_mass[order[room]] > log_mass[order[0]] - _NEGLIGIBLE
    is_overfull |= found.count > len(places)
    places = jnp.where(is_kept, places, jnp.nan)[order[:room]]
    return jnp.where(is_overfull, jnp.inf, places), found.criterion[order[:room]]


def _first_edges(low: Array, high: Array) -> Array:
    """Evenly over the range, and then by decades towards each of its ends."""
    body = grid_over(low, high, _UNIT)

    def towards(end: Array, last: Array, direction: float) -> Array:
        far = last + direction * (1 + jnp.abs(last)) * _DECADES
        return jnp.where(jnp.isinf(end), far, end + (last - end) / _DECADES)

    below, above = towards(low, body[0], -1.0)[::-1], towards(high, body[-1], 1.0)
    return jnp.clip(jnp.hstack([low, below, body, above, high]), -_FARTHEST, _FARTHEST)


def _assess(log_f: Closure, found: Places, low: Array, high: Array) -> tuple[Array, Array]:
    """Whether log f is rough at each place on some scale, and the log of the mass around it."""

    def assess(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x = found.place[i]
        reach = jnp.minimum(x - low, high - x)
        reach = jnp.where(reach < jnp.inf, reach, 1 + jnp.abs(x))
        finest = jnp.maximum(found.width[i] / 4, 2 * EPSILON * jnp.abs(x) + _NEAREST)
        widest = jnp.maximum(1e-3 * reach, finest)
        steps = finest ** (1 - _RUNGS) * widest**_RUNGS
        logs = log_f(x + steps[:, None] * _STENCIL)

        is_present = jnp.isfinite(logs)
        noise = 64 * EPSILON * jnp.abs(logs).sum(axis=1)
        second, fourth = jnp.abs(jnp.diff(logs[:, 1:4], 2)[:, 0]), jnp.abs(jnp.diff(logs, 4)[:, 0])
        is_smooth = (fourth < 1e-10 + noise) & (second < 0.01 + noise) & is_present.all(axis=1)
        log_mass = (jnp.where(is_present, logs, -jnp.inf) + jnp.log(steps)[:, None]).max()
        return state[0].at[i].set(~is_smooth.all()), state[1].at[i].set(log_mass)

    room = len(found.place)
    nothing = jnp.zeros(room, bool), jnp.full(room, -jnp.inf)
    return lax.fori_loop(0, jnp.minimum(found.count, room), assess, nothing)
