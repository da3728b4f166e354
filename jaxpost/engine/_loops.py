"""Loops over blocks of work: threads for NumPy's arrays, and a compiled loop for JAX's."""

import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine._arrays import Array
from jaxpost.engine._devices import cores, on_cpu, on_host

_ALIGNMENT = 64  # JAX adopts a NumPy buffer that is so aligned, where it would copy another.
_worker = threading.local()


class Cells(NamedTuple):
    """An index for `write_blocks`: some rows of a table, in a run of columns from `first` on.

    The last axis of the values gives the length of the run, which may pass the table's end.
    """

    rows: Array
    first: Array


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """One for all calls, because each new thread keeps memory in an allocator arena of its own."""
    return ThreadPoolExecutor(cores(), "jaxpost")


def empty(xp: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Room for a result."""
    if xp is jnp:
        return jnp.zeros(shape, dtype)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def unfused(
    is_wanted: Array, f: Callable[..., Array], shape: tuple[int, ...], *inputs: Any
) -> Array:
    """f of the inputs, in a branch, across which XLA cannot fuse.

    It would repeat for each cell what makes the inputs, and vectorise nothing that holds a slice.
    """
    return lax.cond(is_wanted, f, lambda *_: jnp.zeros(shape), *inputs)


def write_blocks[Tree](
    work: Callable[[Array, Tree], tuple[Any, Tree]],
    count: Array,
    out: Tree,
    *,
    threads: bool = True,
) -> Tree:
    """For each i below `count`, set out[index] = values, where (index, values) is work(i, out).

    `out` is a tree of NumPy arrays, which are written in place, or of JAX arrays, in which case
    an index that is out of range writes nothing.
    """
    if not isinstance(jax.tree.leaves(out)[0], np.ndarray):

        def step(i: Array, out: Tree) -> Tree:
            index, values = work(i, out)
            return jax.tree.map(functools.partial(_written, index), out, values)

        return lax.fori_loop(0, count, step, out)

    def write(i: int) -> None:
        index, values = work(i, out)
        jax.tree.map(functools.partial(_write, index), out, values)

    def write_in_worker(i: int) -> None:
        _worker.busy = True
        with on_host():
            write(i)

    # An accelerator is kept busy by one thread, and a worker must not wait for other workers.
    if count <= 1 or not threads or not on_cpu() or getattr(_worker, "busy", False):
        for i in range(count):
            write(i)
        return out

    for _ in _pool().map(write_in_worker, range(count)):
        pass
    return out


def _written(index: Any, old: Array, new: Array) -> Array:
    if isinstance(index, Cells):
        index = index.rows[..., None], index.first + jnp.arange(new.shape[-1])
    return old.at[index].set(new, mode="drop")


def _write(index: Any, old: np.ndarray, new: Array) -> None:
    if isinstance(index, Cells):  # NumPy copies a slice much faster than it follows an index.
        new = new[..., : old.shape[1] - index.first]
        index = index.rows, slice(index.first, index.first + new.shape[-1])
    old[index] = new


def write_rows[Tree](
    work: Callable[[Array, Tree], Tree], needed: Array | None, size: int, out: Tree
) -> Tree:
    """Set out[rows] = work(rows, out) for the `needed` rows, or all, up to `size` at a time."""
    first = jax.tree.leaves(out)[0]
    total = len(first)
    size = max(min(size, total), 1)
    if isinstance(first, np.ndarray):
        chosen = None if needed is None else np.flatnonzero(needed)
        count = total if chosen is None else len(chosen)

        def block(i: int, out: Tree) -> tuple[Any, Tree]:
            run = slice(i * size, min((i + 1) * size, count))
            if chosen is None:
                return run, work(np.arange(run.start, run.stop), out)
            return chosen[run], work(chosen[run], out)

        return write_blocks(block, -(-count // size), out)

    def traced_block(i: Array, out: Tree) -> tuple[Any, Tree]:
        places = i * size + jnp.arange(size)
        rows = jnp.minimum(places, count - 1)
        rows = rows if needed is None else listed[rows]
        return jnp.where(places < count, rows, total), work(rows, out)

    count = total if needed is None else needed.sum()
    listed = jnp.zeros(0) if needed is None else jnp.nonzero(needed, size=total)[0]
    return write_blocks(traced_block, -(-count // size), out) if total else out
