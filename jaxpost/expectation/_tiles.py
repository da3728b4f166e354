"""Run a method over just the cells that need it, in tiles of one fixed shape.

A cell is one problem at one n, and a strip is one problem at a run of n. Since every call of a
method has the same shape, it compiles once whatever the batch, and its working set is fixed.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array, namespace
from jaxpost.expectation._loops import cores, on_cpu, write_rows
from jaxpost.expectation._problem import Batch

_SLAB_CELLS = 2**17
_GPU_FACTOR = 256  # A GPU wants this many times more cells at once than a core's cache does.
_MAX_PARAMETERS = 2**18


class Method(NamedTuple):
    """`compute(problems, n, *options)` maps (strips,) problems and (strips, width) n to values."""

    compute: Callable[..., Array]
    width: int
    strips: int
    tiles_per_call: int
    options: tuple[Any, ...] = ()
    value_shape: tuple[int, ...] = ()


def for_device(cells: int) -> int:
    return cells if on_cpu() else cells * _GPU_FACTOR


@functools.partial(jax.jit, static_argnums=0)
def _run_tile(method: Method, tile: Batch) -> Array:
    return method.compute(tile.problem, tile.n, *method.options)


@functools.partial(jax.jit, static_argnums=0)
def _run_tiles(method: Method, tiles: Batch, count: Array) -> Array:
    def step(i: Array, out: Array) -> Array:
        return out.at[i].set(_run_tile(method, jax.tree.map(lambda x: x[i], tiles)))

    return lax.fori_loop(0, count, step, jnp.zeros(tiles.n.shape + method.value_shape))


def run(method: Method, batch: Batch, pending: Array) -> Array:
    """The values, (problems, n, ...), of a flat batch. Those that are not `pending` are arbitrary."""
    xp = namespace(batch, pending)
    problems, length = pending.shape
    width, runs = method.width, -(-length // method.width)
    padding = (0, 0), (0, runs * width - length)
    n = xp.pad(batch.n, padding, mode="edge").reshape(-1, runs, width)
    # Strips are ordered by n first, so that those in a tile take about as long as each other.
    needed = xp.pad(pending, padding).reshape(problems, runs, width).any(axis=-1).T.ravel()

    def gather(strips: Array) -> Batch:
        run, problem = xp.divmod(strips, problems)
        return batch.replace(leaves=[x[problem] for x in leaves], n=n[problem * (len(n) > 1), run])

    def on_host(strips: Array) -> Array:
        padded = strips[np.minimum(np.arange(size), len(strips) - 1)].reshape(-1, method.strips)
        values = _run_tiles(method, gather(padded), -(-len(strips) // method.strips))
        return np.asarray(values).reshape(-1, *shape[1:])[: len(strips)]

    leaves = [xp.asarray(x) for x in batch.leaves]
    shape = (runs * problems, width, *method.value_shape)
    if xp is np:
        most = max(_MAX_PARAMETERS // (method.strips * batch.parameters), 1)
        size = method.strips * min(method.tiles_per_call, most)
        values = write_rows(on_host, needed, size, np.empty(shape))
    else:
        values = write_rows(lambda s: _run_tile(method, gather(s)), needed, method.strips, jnp.zeros(shape))
    values = values.reshape(runs, problems, *shape[1:]).swapaxes(0, 1)
    return values.reshape(problems, -1, *method.value_shape)[:, :length]


def complete(methods: list[Method], batch: Batch, values: Array, wanted: Array = True) -> Array:
    """Fill the `wanted` cells of `values` that are NaN, trying each method on what is left."""
    xp = namespace(batch, values, wanted)
    extra = tuple(range(2, values.ndim))
    for method in methods:
        pending = (xp.isnan(values).any(axis=extra) if extra else xp.isnan(values)) & wanted
        if xp is np and not pending.any():
            break
        values = xp.where(xp.expand_dims(pending, extra), run(method, batch, pending), values)
    return values


def slab_size(batch: Batch, values_per_cell: int = 1) -> int:
    """How many whole curves to work on at once."""
    by_cells = for_device(_SLAB_CELLS) // max(batch.n.shape[-1] * values_per_cell, 1)
    most = max(min(by_cells, for_device(_MAX_PARAMETERS) // batch.parameters), 1)
    if batch.size <= most:
        return most
    # Equal slabs, in a number that the cores share evenly.
    slabs = -(-batch.size // (most * cores())) * cores()
    return -(-batch.size // slabs)
