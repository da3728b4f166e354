"""Derivatives of a method: each cell's own gradient, Hessian and so on, in forward mode."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine._arrays import Array, namespace
from jaxpost.engine._batch import Batch

type Tile = Callable[[Any, Array], Array]

N = -1
"""The index that stands for n among the leaves."""

MAX_DERIVATIVE_ORDER = 4
"""A Hessian of the second derivatives of log ψ is the most that the formulas provide for."""

_MOST_DIRECTIONS = 128  # At once, since each takes the memory of a whole tile.
_LARGEST = float(np.finfo(np.float64).max)


@dataclasses.dataclass(frozen=True)
class Derivative:
    """What is wanted: the value, differentiated in each tuple of leaves in turn.

    Each derivative adds an axis: the slope in each number of those leaves, and last the value.
    """

    leaves: tuple[tuple[int, ...], ...] = ()

    @property
    def order(self) -> int:
        return len(self.leaves)

    def shape(self, batch: Batch) -> tuple[int, ...]:
        sizes = [math.prod(leaf.shape[batch.rank :]) for leaf in batch.leaves] + [1]
        return tuple(sum(sizes[i] for i in chosen) + 1 for chosen in self.leaves)

    @property
    def moves_n(self) -> bool:
        return any(N in chosen for chosen in self.leaves)

    @property
    def value_index(self) -> tuple[Any, ...]:
        """Where the value itself stands among its derivatives."""
        return (..., *[-1] * self.order)

    def with_finite_slopes(self, values: Array) -> Array:
        """With the largest floats for slopes of ±∞, which times a step of 0 would spoil a sum."""
        if namespace(values) is not np:
            bounded = jnp.where(jnp.isinf(values), jnp.sign(values) * _LARGEST, values)
            return bounded.at[self.value_index].set(values[self.value_index])
        bounded = np.clip(values, -_LARGEST, _LARGEST)
        bounded[self.value_index] = values[self.value_index]
        return bounded

    def of(self, f: Tile, problems: Any, n: Array) -> Array:
        """Differentiate a function that treats (strips,) problems, and each n, one by one."""
        for chosen in self.leaves:
            f = _jacobian(f, chosen)
        return f(problems, n)


def _jacobian(f: Tile, chosen: tuple[int, ...]) -> Tile:
    def jacobian(problems: Any, n: Array) -> Array:
        leaves, structure = jax.tree.flatten((problems, n))
        moving = [leaves[i] for i in chosen]
        shapes = [() if i == N else leaves[i].shape[1:] for i in chosen]
        ends = np.cumsum([math.prod(shape) for shape in shapes])

        def of_moving(*moving: Array) -> Array:
            moved = list(leaves)
            for i, leaf in zip(chosen, moving, strict=True):
                moved[i] = leaf
            return f(*structure.unflatten(moved))

        def along(axis: Array) -> Array:
            parts = jnp.split(jax.nn.one_hot(axis, ends[-1], dtype=float), ends[:-1])
            steps = [
                jnp.broadcast_to(part.reshape(shape), x.shape)
                for part, shape, x in zip(parts, shapes, moving, strict=True)
            ]
            return jax.tree.map(
                functools.partial(_entry, axis == ends[-1]), *jax.jvp(of_moving, moving, steps)
            )

        axes = jnp.arange(ends[-1] + 1)
        few = len(axes) <= _MOST_DIRECTIONS
        slopes = jax.vmap(along)(axes) if few else lax.map(along, axes, batch_size=_MOST_DIRECTIONS)
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), slopes)

    return jacobian


def _entry(is_last: Array, value: Array, slope: Array) -> Array:
    return jnp.where(is_last | jnp.isnan(value), value, slope)


def chained(f: Callable[[Any], Array], inputs: Any) -> Array:
    """The first derivative of f, given that of its inputs. NaN wherever it is not finite."""
    values, count = jax.tree.map(lambda x: x[..., -1], inputs), jax.tree.leaves(inputs)[0].shape[-1]

    def along(steps: Any, is_last: Array) -> Array:
        entry = _entry(is_last, *jax.jvp(f, [values], [steps]))
        return jnp.where(jnp.isfinite(entry), entry, jnp.nan)

    return jax.vmap(along, (-1, 0), -1)(inputs, np.arange(count) == count - 1)
