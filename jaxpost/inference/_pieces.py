"""A walk over the pieces between a sample's points, which passes quickly over those that are faint.

It starts at the highest piece and goes outwards, first up and then down. A run of pieces is skipped
if probes spread evenly through its points stay low. So clusters are seen however far apart they
lie, and only the pieces that hold some of the posterior are visited one by one.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.numerics import Split, piece_edges
from jaxpost.priors import Window

_PROBES = np.linspace(0, 1, 16)  # As many as the nodes of the Gauss rule that follows them.
_SPIKY_RUNS = 256  # With some thousands of points or fewer, every one of them is then probed.


class Run(NamedTuple):
    """Some neighbouring pieces."""

    low: Array
    high: Array
    is_single: Array
    top: Array
    """The highest probe."""
    ceiling: Array
    """About the most that the function can be between the probes."""


class Pieces(NamedTuple):
    """A function, known by its log, on a range that is cut at some points."""

    log: Callable[[Split], Array]
    edges: Array
    """Distinct and sorted up to the index `last`."""
    last: Array
    scale: Array
    """A probe lies within this of its edge, so that it sees a peak there."""
    is_spiky: Array

    @staticmethod
    def of(
        log: Callable[[Split], Array], points: Array, support: Window, scale: Array, is_spiky: Array
    ) -> "Pieces":
        low, high = support
        edges = piece_edges(low, points, high)
        return Pieces(log, edges, (edges[1:] < high).sum() + 1, scale, is_spiky)

    def probes(self, first: Array, last: Array) -> tuple[Array, Split, Array]:
        """Indices of edges from `first` to `last`, points just inside them, and the logs there."""
        edges, index = self.edges, jnp.round(first + (last - first) * _PROBES).astype(int)
        index = jnp.clip(index, jnp.isinf(edges[0]), self.last - jnp.isinf(edges[self.last]))
        is_up = ((index < last) | (index == 0)) & (index >= first)
        gaps = edges[jnp.where(is_up, index + 1, index - 1)] - edges[index]
        places = lax.stop_gradient(
            Split(edges[index], jnp.clip(gaps / 2, -self.scale / 4, self.scale / 4))
        )
        return (
            index,
            places,
            jnp.nan_to_num(
                lax.stop_gradient(self.log(places)), nan=-jnp.inf, posinf=jnp.inf, neginf=-jnp.inf
            ),
        )

    def peak(self) -> tuple[Array, Array]:
        """The index of a piece that is near a peak, and the place of one of its ends."""

        def zoom(state: tuple[Array, ...]) -> tuple[Array, ...]:
            first, last = state[:2]
            index, places, logs = self.probes(first, last)
            best, is_fine = logs.argmax(), last - first < len(_PROBES)
            around = index[jnp.maximum(best - 1, 0)], index[jnp.minimum(best + 1, len(_PROBES) - 1)]
            return (
                around[0],
                jnp.where(is_fine, around[0], around[1]),
                index[best],
                places.origin[best],
            )

        zero = jnp.zeros((), int)
        state = lax.while_loop(
            lambda state: state[1] > state[0], zoom, (zero, self.last, zero, jnp.zeros(()))
        )
        return jnp.minimum(state[2], self.last - 1), state[3]

    def walk(self, start: Array, visit: Callable[[Any, Run], tuple[Array, Any]], found: Any) -> Any:
        """Fold `visit` over runs. It says if it has dealt with one, as it must with one piece."""
        edges = self.edges
        # The stride grows by half after a run that was dealt with, and halves after another.
        longest = jnp.where(
            self.is_spiky, jnp.maximum(len(_PROBES) - 1, self.last // _SPIKY_RUNS), self.last
        )

        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            place, direction, stride, found = state
            # An endless piece is taken alone.
            ends = (
                jnp.isinf(edges[0]) * (place > 1),
                self.last - jnp.isinf(edges[self.last]) * (place < self.last - 1),
            )
            onward = jnp.clip(
                place
                + direction * jnp.where(jnp.isinf(edges[place]), 1, jnp.minimum(stride, longest)),
                *ends,
            )
            first, last = jnp.minimum(place, onward), jnp.maximum(place, onward)
            logs = self.probes(first, last)[2]
            swings = jnp.pad(jnp.nan_to_num(jnp.abs(jnp.diff(logs)), posinf=0.0), 1)
            ceiling = (logs + jnp.maximum(swings[1:], swings[:-1])).max()
            is_done, found = visit(
                found, Run(edges[first], edges[last], last - first == 1, logs.max(), ceiling)
            )
            stride = jnp.where(is_done, last - first + (last - first + 1) // 2, (last - first) // 2)
            place = jnp.where(is_done, onward, place)
            turns = (direction > 0) & (place == self.last)
            return (
                jnp.where(turns, start, place),
                jnp.where(turns, -1, direction),
                jnp.where(turns, 1, stride),
                found,
            )

        one = jnp.ones((), int)
        found = jax.tree.map(jnp.asarray, found)
        return lax.while_loop(
            lambda state: (state[1] > 0) | (state[0] > 0), step, (start, one, one, found)
        )[3]
