"""Find the peak of a function from its logarithm, at any distance and of any width."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array
from jaxpost.numerics._panel import NODES
from jaxpost.numerics._scaled import Split

_MAX_ROUNDS = 120
_steps = np.arange(NODES) - NODES // 2
# Half a scale apart at the centre, and 10^60 scales out at the ends.
_FIRST_ROUND = np.sinh(0.45 * _steps + 130 * (_steps / (NODES // 2 - 1)) ** 9)


class Peak(NamedTuple):
    """Its place, log height, and a lower bound on the area under it over that height."""

    place: Split
    log_height: Array
    width: Array


def concave_ceiling(nodes: Array, logs: Array) -> Array:
    """For each gap between sorted nodes, the most that a concave function can reach inside it."""
    gaps = jnp.diff(nodes)
    slopes = jnp.diff(logs) / gaps
    unknown = jnp.array([jnp.nan])
    from_left = logs[:-1] + gaps * jnp.maximum(jnp.concatenate([unknown, slopes[:-1]]), 0)
    from_right = logs[1:] - gaps * jnp.minimum(jnp.concatenate([slopes[1:], unknown]), 0)
    ends = jnp.maximum(logs[:-1], logs[1:])
    ceiling = jnp.fmin(from_left, from_right)
    return jnp.where(ceiling < jnp.inf, jnp.maximum(ceiling, ends), ends)


def find_peak(
    log_f: Callable[[Split], Array],
    guess: Array,
    scale: Array,
    low: Array,
    high: Array,
    lattice: bool,
) -> Peak:
    """Zoom in on the best of a row of nodes until its neighbours are nearly as high."""

    def zoom(state: tuple) -> tuple:
        rounds, _, origin, offsets, peak, log_area = state
        offsets = jnp.clip(jnp.round(offsets) if lattice else offsets, low - origin, high - origin)
        logs = log_f(Split(origin, offsets))
        logs = jnp.where(jnp.isnan(logs), -jnp.inf, logs)
        top = logs.max()
        best = offsets[jnp.argmin(jnp.where(logs == top, jnp.abs(offsets), jnp.inf))]
        # Clipping and rounding repeat nodes, so neighbours are found by value.
        left = jnp.where(offsets < best, offsets, offsets[0]).max()
        right = jnp.where(offsets > best, offsets, offsets[-1]).min()
        drop = top - jnp.where((offsets >= left) & (offsets <= right), logs, top).min()
        resolution = 2.0 if lattice else 1e-15 * jnp.abs(best)
        done = (top == -jnp.inf) | (drop < 4 + 1e-14 * jnp.abs(top)) | (right - left <= resolution)
        done |= (rounds > 0) & (concave_ceiling(offsets, logs).max() < top + 0.01)

        lower_sum = (jnp.diff(offsets) * jnp.exp(jnp.minimum(logs[:-1], logs[1:]) - top)).sum()
        log_area = jnp.fmax(log_area, top + jnp.log(lower_sum))
        moved = origin + best
        shift = moved - origin
        found = Peak(Split(moved, best - shift), top, jnp.exp(log_area - top))
        if not lattice:
            found = found._replace(width=jnp.fmax(found.width, 0.01 * (right - left)))
        following = jnp.linspace(left - shift, right - shift, NODES)
        return rounds + 1, done, moved, following, found, log_area

    guess = jnp.clip(jnp.round(guess) if lattice else guess, low, high)
    nothing = Peak(Split(guess, jnp.zeros(())), jnp.array(-jnp.inf), scale)
    start = (0, False, guess, scale * _FIRST_ROUND, nothing, -jnp.inf)
    return lax.while_loop(lambda state: ~state[1] & (state[0] < _MAX_ROUNDS), zoom, start)[4]
