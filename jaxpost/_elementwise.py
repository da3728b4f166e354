"""A function of one set of parameters, applied to a whole batch of them."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from jaxpost._arrays import Array, broadcasting, is_traced
from jaxpost._leaves import broadcast_batch_shapes, named_leaves

_LEAST_BATCH = 8


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
@broadcasting
def _mapped(
    f: Callable[[Any], Any],
    structure: Any,
    varies: tuple[bool, ...],
    most: int,
    leaves: list[Array],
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
    """f at each element of a module's batch, `most` at a time. Concrete input gives NumPy arrays.

    A batch is padded to a power of two, or to a multiple of `most`, so that few shapes compile.
    """
    shape, traced = broadcast_batch_shapes(module), is_traced(module)
    xp, size = jnp if traced else np, math.prod(shape)
    padded = max(1 << max(size - 1, 0).bit_length(), _LEAST_BATCH)
    padded = -(-size // most) * most if size > most else size if traced else min(padded, most)
    named = list(named_leaves(module))
    varies = tuple(math.prod(leaf.batch_shape) != 1 for leaf in named)

    def flattened(value: Array, rank: int, varies: bool) -> Array:
        event = np.shape(value)[rank:]
        if not varies:
            return value.reshape(event)
        rows = xp.broadcast_to(value, shape + event).reshape(size, *event)
        return xp.pad(rows, [(0, padded - size)] + [(0, 0)] * len(event), "edge") if size else rows

    leaves = [flattened(x.value, len(x.batch_shape), v) for x, v in zip(named, varies, strict=True)]
    call = functools.partial(_mapped, f, jax.tree.structure(module), varies, most)

    def unflattened(x: Array) -> Array:
        x = xp.asarray(x)
        return x[:size].reshape(shape + x.shape[1:]) if any(varies) else x.reshape(shape + x.shape)

    if traced:
        return jax.tree.map(unflattened, call(leaves))
    # Even inside a caller's `jit`, so that the result can be checked.
    with core.eval_context():
        return jax.tree.map(unflattened, call(leaves))


def spoiled(values: Array, valid: Array, trailing: int = 0) -> jax.Array:
    """The values, with NaN in them and their derivatives wherever they are not `valid`."""
    if not is_traced(values, valid):
        return jax.device_put(values)
    # Multiplying, unlike selecting, spoils the derivative too.
    return values * jnp.where(valid, 1.0, jnp.nan).reshape(np.shape(valid) + (1,) * trailing)
