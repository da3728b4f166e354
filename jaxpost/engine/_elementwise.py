"""A closed form over a batch. It needs no cascade, and JAX differentiates it as it stands."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxpost.engine._arrays import Array, is_traced, namespace
from jaxpost.engine._parameters import broadcast_batch_shapes, named_leaves, padded
from jaxpost.engine._programs import compiled

_LEAST_BATCH = 8  # One vector of floats on a recent CPU, so smaller batches would save nothing.


@compiled
def _mapped(
    leaves: list[Array],
    *,
    f: Callable[[Any], Any],
    structure: Any,
    varies: tuple[bool, ...],
    most: int,
) -> Any:
    def one(moving: list[Array]) -> Any:
        rest = iter(moving)
        return f(
            structure.unflatten(next(rest) if v else x for x, v in zip(leaves, varies, strict=True))
        )

    moving = [x for x, v in zip(leaves, varies, strict=True) if v]
    if not moving:
        return one([])
    if len(moving[0]) <= most:
        return jax.vmap(one)(moving)
    return lax.map(one, moving) if most == 1 else lax.map(one, moving, batch_size=most)


def elementwise(f: Callable[[Any], Any], module: Any, most: int = 2**14) -> Any:
    """f at each element of a module's batch, `most` at a time. It may return a tree of arrays.

    A concrete batch is padded to a power of two, or to a multiple of `most`, so that few shapes
    compile. On a CPU it gives NumPy arrays.
    """
    shape, module = broadcast_batch_shapes(module), padded(module)
    xp, size = namespace(module), math.prod(shape)
    length = min(max(1 << max(size - 1, 0).bit_length(), _LEAST_BATCH), most)
    length = -(-size // most) * most if size > most else size if is_traced(module) else length
    named = list(named_leaves(module))
    varies = tuple(math.prod(leaf.batch_shape) != 1 for leaf in named)

    def flattened(value: Array, rank: int, varies: bool) -> Array:
        event = np.shape(value)[rank:]
        if not varies:
            return value.reshape(event)
        rows = xp.broadcast_to(value, shape + event).reshape(size, *event)
        return xp.pad(rows, [(0, length - size)] + [(0, 0)] * len(event), "edge") if size else rows

    def unflattened(x: Array) -> Array:
        return x[:size].reshape(shape + x.shape[1:]) if any(varies) else x.reshape(shape + x.shape)

    leaves = [flattened(x.value, len(x.batch_shape), v) for x, v in zip(named, varies, strict=True)]
    found = _mapped(leaves, f=f, structure=jax.tree.structure(module), varies=varies, most=most)
    return jax.tree.map(unflattened, found)
