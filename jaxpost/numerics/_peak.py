"""Find the peak of a function from its logarithm, at any distance and of any width."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array
from jaxpost.numerics._panel import NODES
from jaxpost.numerics._scaled import Split

_MAX_ROUNDS = 600
_BLIND_ROUNDS = 12
# Under half a scale apart at the centre, and some 400 scales out at the ends.
_SPREAD = np.sinh(0.45 * (np.arange(NODES) - NODES // 2))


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
    """A row of nodes that widens until it holds a peak, and then zooms in on it.

    It reaches no farther than it must, since a function may be unreliable absurdly far out.
    """

    rounds: Array
    widening: Array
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
        return Search(
            jnp.array(0),
            jnp.array(True),
            jnp.array(False),
            place,
            scale * _SPREAD,
            nothing,
            nothing,
        )

    def refine(self, offsets: Array, logs: Array, ceiling: Array, lattice: bool) -> "Search":
        """The next round, from the logs at the clipped `offsets` and their `concave_ceiling`."""
        top = logs.max()
        best = offsets[jnp.argmin(jnp.where(logs == top, jnp.abs(offsets), jnp.inf))]
        # Clipping and rounding repeat nodes, so neighbours are found by value.
        left = jnp.where(offsets < best, offsets, offsets[0]).max()
        right = jnp.where(offsets > best, offsets, offsets[-1]).min()
        drop = top - jnp.where((offsets >= left) & (offsets <= right), logs, top).min()
        area = (jnp.diff(offsets) * jnp.exp(jnp.minimum(logs[:-1], logs[1:]) - top)).sum()

        # Only a row that is still widening has a rim, and a rim that was clipped is an end.
        rim, clipped = self.offsets[:: NODES - 1], offsets[:: NODES - 1]
        open_rim = (jnp.abs(clipped) >= jnp.abs(rim) - 0.5 * lattice) & self.widening
        blind = (top == -jnp.inf) & (self.rounds < _BLIND_ROUNDS)
        widening = (open_rim & (blind | (best == clipped))).any()

        rounded = drop < 4 + 1e-14 * jnp.abs(top)
        cliff = (self.rounds > 0) & (ceiling < top + 0.01) & (area > 0.005 * (right - left))
        finest = right - left <= (2.0 if lattice else 1e-15 * jnp.abs(best))
        done = ~widening & ((top == -jnp.inf) | rounded | cliff | finest) | (
            self.rounds >= _MAX_ROUNDS
        )

        log_area = top + jnp.log(jnp.where(area > 0, area, 1.0 if lattice else right - left))
        origin = self.place.origin + best
        shift = origin - self.place.origin
        following = left - shift + (right - left) * np.linspace(0, 1, NODES)
        following = jnp.where(widening, rim[1] * _SPREAD / 2, following)
        place = Split(origin, best - shift)
        return Search(self.rounds + 1, widening, done, place, following, top, log_area)
