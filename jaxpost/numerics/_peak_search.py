"""Find the peak of an integrand from its logarithm, at any distance and of any width."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array
from jaxpost.numerics._maximum import Peak
from jaxpost.numerics._panel import NODES

WIDENING, NARROWING, FOUND = 0.0, 1.0, 2.0

# Widening across the whole range of floats takes 250 rounds, and so does the way back.
_MAX_ROUNDS = 600
_BLIND_ROUNDS = 12  # An integrand that is 0 at every node out to 1e30 scales is taken to be 0.
# In scales: under half a scale apart at the centre, and some 400 out at the ends.
_WIDE_ROW = np.sinh(0.45 * (np.arange(NODES) - NODES // 2))
_EVEN_ROW = np.linspace(0, 1, NODES)
_RESOLVED_DROP = 4.0  # A normal peak falls by this within three deviations, which one panel spans.


def concave_ceiling(nodes: Array, logs: Array) -> Array:
    """The most that a concave function with these values can reach between sorted nodes."""
    gaps = jnp.diff(nodes)
    slopes = jnp.diff(logs) / gaps
    unknown = np.array([np.nan])
    from_left = logs[:-1] + gaps * jnp.maximum(jnp.concatenate([unknown, slopes[:-1]]), 0)
    from_right = logs[1:] - gaps * jnp.minimum(jnp.concatenate([slopes[1:], unknown]), 0)
    ends = jnp.maximum(logs[:-1], logs[1:])
    ceiling = jnp.fmin(from_left, from_right)
    return jnp.where(ceiling < jnp.inf, jnp.maximum(ceiling, ends), ends).max()


class PeakSearch(NamedTuple):
    """A row of nodes that widens until it holds a peak, and then narrows until it resolves it.

    It reaches no farther than it must, since a user's formula may be unreliable very far out.
    """

    origin: Array
    """Offsets are measured from here. It follows the best node, so that they keep their digits."""
    span: Array
    """The scale of a widening row, or the length of a narrowing one."""
    rounds: Array = 0.0
    stage: Array = WIDENING
    first: Array = 0.0
    """The offset at which a narrowing row starts."""
    best: Array = 0.0
    """The offset of the best node so far."""
    log_height: Array = -np.inf
    width: Array = 1.0
    """Roughly a lower bound on the integral, over the height of the peak."""

    @property
    def offsets(self) -> Array:
        """The nodes to evaluate next."""
        return self.first + self.span * jnp.where(self.stage == WIDENING, _WIDE_ROW, _EVEN_ROW)

    def refined(self, offsets: Array, logs: Array, ceiling: Array, lattice: bool) -> "PeakSearch":
        """The next round, from the logs at the clipped `offsets` and their `concave_ceiling`."""
        left, best, right, top, floor = Peak.among(offsets, logs, 0.0)
        area = (jnp.diff(offsets) * jnp.exp(jnp.minimum(logs[:-1], logs[1:]) - top)).sum()
        is_blank = top == -jnp.inf

        # A row widens while its best node is outermost, unless the range has clipped it there.
        def goes_on(end: int) -> Array:
            is_free = jnp.abs(offsets[end]) >= self.span * abs(_WIDE_ROW[end]) - 0.5 * lattice
            return is_free & (is_blank & (self.rounds < _BLIND_ROUNDS) | (best == offsets[end]))

        widens = (self.stage == WIDENING) & (goes_on(0) | goes_on(NODES - 1))
        is_rounded = top - floor < _RESOLVED_DROP + 1e-14 * jnp.abs(top)
        # A peak on the edge of a jump never looks round, but nothing higher can hide beside it.
        is_cliff = (self.rounds > 0) & (ceiling < top + 0.01) & (area > 0.005 * (right - left))
        is_finest = right - left <= (2.0 if lattice else 1e-15 * jnp.abs(best))
        is_found = ~widens & (is_blank | is_rounded | is_cliff | is_finest)
        is_found |= self.rounds >= _MAX_ROUNDS

        width = jnp.where(area > 0, area, 1.0 if lattice else right - left)
        origin = self.origin + best
        shift = origin - self.origin
        return PeakSearch(
            origin=origin,
            span=jnp.where(widens, self.span * (_WIDE_ROW[-1] / 2), right - left),
            rounds=self.rounds + 1,
            stage=jnp.where(is_found, FOUND, jnp.where(widens, WIDENING, NARROWING)),
            first=jnp.where(widens, 0.0, left - shift),
            best=best - shift,
            log_height=top,
            width=jnp.where((width > 0) & jnp.isfinite(top), width, self.width),
        )
