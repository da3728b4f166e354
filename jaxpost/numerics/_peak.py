"""Find the peak of a function from its logarithm, at any distance and of any width."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost._arrays import Array
from jaxpost.numerics._panel import NODES
from jaxpost.numerics._scaled import Split

_MAX_ROUNDS = 120
_steps = np.arange(NODES) - NODES // 2
# Half a scale apart at the centre, and 10^60 scales out at the ends.
_FIRST_ROUND = np.sinh(0.45 * _steps + 130 * (_steps / (NODES // 2 - 1)) ** 9)


def concave_ceiling(nodes: Array, logs: Array) -> Array:
    """The most that a concave function with these values can reach between sorted nodes."""
    gaps = jnp.diff(nodes)
    slopes = jnp.diff(logs) / gaps
    unknown = jnp.array([jnp.nan])
    from_left = logs[:-1] + gaps * jnp.maximum(jnp.concatenate([unknown, slopes[:-1]]), 0)
    from_right = logs[1:] - gaps * jnp.minimum(jnp.concatenate([slopes[1:], unknown]), 0)
    ends = jnp.maximum(logs[:-1], logs[1:])
    ceiling = jnp.fmin(from_left, from_right)
    return jnp.where(ceiling < jnp.inf, jnp.maximum(ceiling, ends), ends).max()


class Search(NamedTuple):
    """A zoom on the best of a row of nodes, until its neighbours are nearly as high."""

    rounds: Array
    done: Array
    place: Split
    """The best node so far."""
    offsets: Array
    """The next nodes, from `place.origin`."""
    log_height: Array
    log_area: Array
    """Roughly a lower bound on the integral."""

    @staticmethod
    def around(guess: Array, scale: Array) -> "Search":
        nothing = jnp.array(-jnp.inf)
        place = Split(guess, jnp.zeros(()))
        return Search(jnp.array(0), jnp.array(False), place, scale * _FIRST_ROUND, nothing, nothing)

    def refine(self, offsets: Array, logs: Array, ceiling: Array, lattice: bool) -> "Search":
        """The next round, given the logs at sorted `offsets` and their `concave_ceiling`."""
        top = logs.max()
        best = offsets[jnp.argmin(jnp.where(logs == top, jnp.abs(offsets), jnp.inf))]
        # Clipping and rounding repeat nodes, so neighbours are found by value.
        left = jnp.where(offsets < best, offsets, offsets[0]).max()
        right = jnp.where(offsets > best, offsets, offsets[-1]).min()
        drop = top - jnp.where((offsets >= left) & (offsets <= right), logs, top).min()
        resolution = 2.0 if lattice else 1e-15 * jnp.abs(best)
        done = (top == -jnp.inf) | (drop < 4 + 1e-14 * jnp.abs(top)) | (right - left <= resolution)
        done |= ((self.rounds > 0) & (ceiling < top + 0.01)) | (self.rounds >= _MAX_ROUNDS)

        area = (jnp.diff(offsets) * jnp.exp(jnp.minimum(logs[:-1], logs[1:]) - top)).sum()
        log_area = jnp.fmax(self.log_area, top + jnp.log(area))
        origin = self.place.origin + best
        shift = origin - self.place.origin
        following = left - shift + (right - left) * np.linspace(0, 1, NODES)
        return Search(self.rounds + 1, done, Split(origin, best - shift), following, top, log_area)
