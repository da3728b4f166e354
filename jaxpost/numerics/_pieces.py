"""Integrals over a range that is cut at the points where the integrand is not smooth."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine import Array
from jaxpost.numerics._integrate import Bounded, Domain
from jaxpost.numerics._scaled import Scaled
from jaxpost.numerics._substitutions import Node, integrate_interval


def piece_edges(low: Array, cuts: Array, high: Array) -> Array:
    """`low`, the distinct cuts between the ends in order, and then `high` as often as it takes.

    A cut that is NaN is left out. Of equal cuts the last is kept, with its derivative.
    """
    cuts = jnp.sort(jnp.where((cuts > low) & (cuts < high), cuts, high))
    if len(cuts) > 1:
        cuts = jnp.sort(jnp.where(cuts == jnp.append(cuts[1:], high), high, cuts))
    return jnp.hstack([low, cuts, high])


def sum_pieces(
    piece: Callable[[Array], tuple[Array, Scaled]], start: Array, end: Array, shape: tuple[int, ...]
) -> Scaled:
    """Add up the integrals over consecutive pieces, from `start` until `end` is reached.

    `piece` maps the start of one, as a place or an index, to the start of the next and its own
    integral. The `factor` of that has this `shape`, whose first axis runs over channels.
    """

    def add(state: tuple[Array, Scaled]) -> tuple[Array, Scaled]:
        following, integral = piece(state[0])
        return following, state[1].plus(integral)

    nothing = Scaled(np.full(shape[1:], -np.inf), np.zeros(shape))
    return lax.while_loop(lambda state: state[0] < end, add, (start, nothing))[1]


def integrate_pieces(
    f: Callable[[Node], Scaled | Bounded],
    edges: Array,
    centre_and_width: tuple[Array, Array],
    *,
    channels: int = 1,
    **options: Any,
) -> Scaled:
    """`integrate_interval`, with its options, over all the pieces between some `piece_edges`.

    The search for each piece's peak starts from `centre_and_width`.
    """

    def piece(i: Array) -> tuple[Array, Scaled]:
        low, high = lax.dynamic_slice_in_dim(edges, i, 2, allow_negative_indices=False)
        domain = Domain(low, high, *centre_and_width)
        return i + 1, integrate_interval(f, domain, channels=channels, **options)

    return sum_pieces(piece, 0, (edges < edges[-1]).sum(), (channels,))
