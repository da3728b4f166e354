"""Derivatives of a method: each cell's own gradient, Hessian and so on, in forward mode."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array
from jaxpost.expectation._problem import Batch, Problem

_MOST_DIRECTIONS = 128  # At once, to bound memory.


class Derivative(NamedTuple):
    """What is wanted: log ψ or ψ, differentiated in each tuple of leaves in turn."""

    leaves: tuple[tuple[int, ...], ...] = ()
    of_log: bool = True

    @property
    def order(self) -> int:
        return len(self.leaves)

    def shape(self, batch: Batch) -> tuple[int, ...]:
        sizes = [math.prod(leaf.shape[batch.rank :]) for leaf in batch.leaves]
        return tuple(sum(sizes[i] for i in chosen) for chosen in self.leaves)

    def of(self, f: Callable[[Problem], Array], problems: Problem) -> Array:
        """Differentiate a function that treats (strips,) problems one by one."""
        for chosen in self.leaves:
            f = _jacobian(f, chosen)
        return f(problems)


def _jacobian(f: Callable[[Problem], Array], chosen: tuple[int, ...]) -> Callable[[Problem], Array]:
    def jacobian(problems: Problem) -> Array:
        leaves, structure = jax.tree.flatten(problems)
        moving = [leaves[i] for i in chosen]
        ends = np.cumsum([x[0].size for x in moving])

        def of_moving(*moving: Array) -> Array:
            moved = dict(zip(chosen, moving, strict=True))
            return f(structure.unflatten(moved.get(i, leaf) for i, leaf in enumerate(leaves)))

        def along(axis: Array) -> Array:
            parts = jnp.split(jax.nn.one_hot(axis, ends[-1], dtype=float), ends[:-1])
            steps = [
                jnp.broadcast_to(part.reshape(x.shape[1:]), x.shape)
                for part, x in zip(parts, moving, strict=True)
            ]
            value, slope = jax.jvp(of_moving, moving, steps)
            return jnp.where(jnp.isnan(value), jnp.nan, slope)

        axes = jnp.arange(ends[-1])
        few = len(axes) <= _MOST_DIRECTIONS
        slopes = jax.vmap(along)(axes) if few else lax.map(along, axes, batch_size=_MOST_DIRECTIONS)
        return jnp.moveaxis(slopes, 0, -1)

    return jacobian
