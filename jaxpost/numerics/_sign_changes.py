"""Close in on the places where a function's inner quantities cross zero or turn abruptly.

However narrow a bump exp(−z²) is, z = (x − c) / w changes sign across it, and a coarse grid sees
that. Each interval in which a quantity or its slope changes sign is divided, until the quantity is
resolved or no float is left between the ends. The finer points then show the features that lie
inside others, such as the two jumps of |z| < 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.numerics._operations import Kind, Quantity, inner_quantities
from jaxpost.numerics._roots import float_of_rank, rank_of_float

_BITS = 5  # An interval has 2⁵ cells, so 13 divisions reach neighbouring floats.
_CELLS = 2**_BITS
_AT_ONCE = 4  # Most functions have only a few intervals open at a time.
# The deepest intervals go first, so at each of the 14 depths only one step's cells can be waiting.
_STACK = _AT_ONCE * _CELLS * 14
# A quantity is resolved once it changes across a cell by less than this share of its scale.
_RESOLVED = 0.25
# A sign that changes more often than this within one cell of the first grid is rounding noise.
_MOST_CHANGES = 2
# Ten times what a feature needs. It only stops a function whose signs are noise at every scale.
_STEPS_PER_PLACE = 32


class Places(NamedTuple):
    """The places that have been found, in arrays of a fixed length."""

    count: Array
    """It exceeds the length of the arrays if some places were left out."""
    place: Array
    width: Array
    """That of the cell in which the place was settled."""
    criterion: Array
    """The element of `criteria` that vanishes there."""


class _State(NamedTuple):
    steps: Array
    waiting: Array
    stack: Array  # A row for each interval: the ranks of its ends among the floats, and its depth.
    found: Places


def quantity_sizes(f: Callable[[Array], Array]) -> list[Quantity]:
    """The inner quantities of f, each with its size in place of its value."""
    sizes = []

    def note(x: Array) -> None:
        sizes.extend(q._replace(value=jnp.size(q.value)) for q in inner_quantities(f, x))

    jax.eval_shape(note, np.float64(0))
    return sizes


def criteria(f: Callable[[Array], Array], x: Array) -> Array:
    """At one number, the inner quantities of f in a first row and their slopes in a second."""

    def quantities(x: Array) -> Array:
        return jnp.concatenate([jnp.ravel(q.value).astype(float) for q in inner_quantities(f, x)])

    return jnp.stack(jax.jvp(quantities, (x,), (jnp.ones_like(x),)))


def isolate(f: Callable[[Array], Array], kinds: np.ndarray, edges: Array, room: int) -> Places:
    """The places of f's features between the sorted `edges`, of which `room` can be kept.

    `kinds` has the kind of each column of `criteria`.
    """
    is_index, is_singular = kinds == Kind.INDEX, kinds <= Kind.KINK
    # It means nothing that the result crosses zero, since it is known only up to a constant.
    is_watched = np.stack([kinds < Kind.RESULT, ~is_index])

    def examine(interval: Array) -> tuple[Array, Array, Array, tuple[Array, ...]]:
        """The cells of an interval, which of them to divide, and which hold a settled place."""
        start, stop, depth = interval
        stride = lax.shift_right_logical(stop - start + _CELLS - 1, np.int64(_BITS))
        ranks = jnp.minimum(start + stride * np.arange(_CELLS + 1), stop)
        nodes = float_of_rank(ranks)
        values = jax.vmap(lambda x: criteria(f, x))(nodes)
        sizes, widths = jnp.abs(values), jnp.diff(nodes)

        scale = jnp.where(is_singular, jnp.minimum(sizes[:-1, 0], sizes[1:, 0]), 1.0)
        change = jnp.maximum(sizes[:-1, 1], sizes[1:, 1]) * widths[:, None]
        is_unresolved = ~(change < _RESOLVED * scale)[:, None]
        steepest = jnp.where(jnp.isnan(sizes[:, 1]), jnp.inf, sizes[:, 1]).max(axis=0)
        was_unresolved = (steepest * (nodes[-1] - nodes[0]) >= _RESOLVED * scale)[:, None]

        # Zero and NaN are signs of their own, since a feature may lie beside an overflow.
        signs = jnp.where(jnp.isnan(values), 2, jnp.sign(values)).astype(jnp.int8)
        changes = (signs[:-1] != signs[1:]) & is_watched
        is_noise = (changes.sum(axis=0) > _MOST_CHANGES) & (depth > 0)
        is_followed = changes & is_unresolved & ~is_noise & (jnp.diff(ranks) > 1)[:, None, None]
        moves = ((values[:-1, 0] != values[1:, 0]) & is_index).any(axis=1) & (jnp.diff(ranks) > 1)
        divide = is_followed.any(axis=(1, 2)) | moves

        is_positive = signs == 1
        crosses = (is_positive[:-1] != is_positive[1:]) & (signs[:-1] != 2) & (signs[1:] != 2)
        crosses &= is_watched & was_unresolved & (signs == -1).any(axis=0)
        # What the first grid resolves is wide, except around 0, where its cells are minute.
        crosses &= (depth > 0) | ((start < 0) & (stop > 0))
        is_first = jnp.arange(_CELLS)[:, None, None] == crosses.argmax(axis=0)
        product = signs[:-1] * signs[1:]
        crosses &= ~is_noise | jnp.where(moves.any(), product == 0, is_first)
        # A division will find a better place, unless a node has hit the zero itself.
        is_pending = (is_followed & (product == -1)).any(axis=(1, 2)) | moves
        crosses &= ~is_pending[:, None, None] | (product == 0)
        settled = crosses.any(axis=(1, 2))

        # A jump claims a place before a kink, as the kinds are in order, and both before a slope.
        cells, criterion = np.arange(_CELLS), crosses.reshape(_CELLS, -1).argmax(axis=1)
        sizes = sizes.reshape(_CELLS + 1, -1)
        is_left = sizes[cells, criterion] < sizes[cells + 1, criterion]
        place = jnp.where(is_left, nodes[:-1], nodes[1:])
        inner = jnp.stack([ranks[:-1], ranks[1:], jnp.full(_CELLS, depth + 1)], axis=1)
        return inner, divide, settled, (place, widths, criterion)

    def step(state: _State) -> _State:
        rest = jnp.maximum(state.waiting - _AT_ONCE, 0)
        intervals = lax.dynamic_slice_in_dim(state.stack, rest, _AT_ONCE)
        inner, divide, settled, places = jax.vmap(examine)(intervals)
        is_live = (rest + np.arange(_AT_ONCE) < state.waiting)[:, None]
        waiting, (stack,) = _append(rest, (state.stack,), divide & is_live, (inner,))
        count, found = _append(state.found.count, state.found[1:], settled & is_live, places)
        return _State(state.steps + 1, waiting, stack, Places(count, *found))

    def is_unfinished(state: _State) -> Array:
        is_within_limits = (state.steps < _STEPS_PER_PLACE * room) & (state.found.count <= room)
        return (state.waiting > 0) & is_within_limits

    ranks = rank_of_float(edges)
    first = jnp.stack([ranks[:-1], ranks[1:], jnp.zeros_like(ranks[1:])], axis=1)
    nothing = Places(0, jnp.full(room, jnp.nan), jnp.zeros(room), jnp.zeros(room, int))
    start = _State(0, len(first), jnp.pad(first, [(0, _STACK), (0, 0)]), nothing)
    end = lax.while_loop(is_unfinished, step, start)
    return end.found._replace(count=jnp.where(end.waiting > 0, room + 1, end.found.count))


def _append(
    count: Array, lists: tuple[Array, ...], chosen: Array, items: tuple[Array, ...]
) -> tuple[Array, list[Array]]:
    """Write the chosen items after the first `count` entries of each list."""
    slots = count + chosen.ravel().cumsum().reshape(chosen.shape) - 1
    slots = jnp.where(chosen, slots, len(lists[0]))
    written = [x.at[slots].set(new, mode="drop") for x, new in zip(lists, items, strict=True)]
    return count + chosen.sum(), written
