"""Loops over blocks of work: threads for concrete input, and a compiled loop under tracing."""

import functools
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from jaxpost._arrays import Array, broadcasting, is_traced

Tree = TypeVar("Tree")

_ALIGNMENT = 64  # JAX adopts a NumPy buffer that is so aligned, where it would copy another.
_worker = threading.local()

ON_ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
"""Options for work that the library's threads share out, and that XLA would split once more."""


@functools.cache
def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """One for all calls, because each new thread keeps memory in an allocator arena of its own."""
    return ThreadPoolExecutor(cores(), "jaxpost")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def empty(xp: Any, shape: tuple[int, ...], dtype: Any = np.float64) -> Array:
    """Room for a result."""
    if xp is jnp:
        return jnp.zeros(shape, dtype)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)


def rows_with_nan(x: Array) -> Array:
    """Which rows hold a NaN. NumPy's `min` carries NaN and needs no mask, but XLA's may drop it."""
    return np.isnan(x.min(axis=1)) if isinstance(x, np.ndarray) else jnp.isnan(x).any(axis=1)


def unfused(
    is_wanted: Array, f: Callable[..., Array], shape: tuple[int, ...], *inputs: Any
) -> Array:
    """f of the inputs, in a branch, across which XLA cannot fuse.

    It would repeat for each cell what makes the inputs, and vectorise nothing that holds a slice.
    """
    return lax.cond(is_wanted, f, lambda *_: jnp.zeros(shape), *inputs)


def write_blocks(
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
            return jax.tree.map(lambda old, new: old.at[index].set(new, mode="drop"), out, values)

        return lax.fori_loop(0, count, step, out)

    device = jax.default_device.value

    def write(i: int) -> None:
        index, values = work(i, out)
        for old, new in zip(jax.tree.leaves(out), jax.tree.leaves(values), strict=True):
            old[index] = new

    @broadcasting
    def write_in_worker(i: int) -> None:
        _worker.busy = True
        # These settings are local to a thread.
        with jax.enable_x64(True), jax.default_device(device), np.errstate(all="ignore"):
            write(i)

    if count <= 1 or not threads or getattr(_worker, "busy", False):
        for i in range(count):
            write(i)
        return out
    for _ in _pool().map(write_in_worker, range(count)):
        pass
    return out


def write_rows(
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


@broadcasting
def on_host(function: Callable[..., Tree], batch: Any, *static: Any) -> Tree:
    """Call `function` on a concrete batch now, even inside a caller's `jit`."""
    with core.eval_context(), np.errstate(all="ignore"):
        return function(jax.tree.map(np.asarray, batch), *static)


@functools.partial(jax.jit, static_argnums=(0, 2))
@broadcasting
def _compiled(function: Callable[..., Tree], batch: Any, static: tuple[Any, ...]) -> Tree:
    return function(batch, *static)


def folding_vmap(function: Callable[..., Tree], batch: Any, *static: Any) -> Tree:
    """Call `function` such that a caller's `vmap` becomes one more axis of the batch.

    Left to JAX, `vmap` would multiply the working set of every block by its own length.
    """
    if not is_traced(batch):
        return jax.device_put(on_host(function, batch, *static))

    @jax.custom_batching.custom_vmap
    def call(batch: Any) -> Tree:
        return _compiled(function, batch, static)

    @call.def_vmap
    def rule(_: int, batched: list[Any], batch: Any) -> tuple[Tree, Any]:
        wider = jax.tree.map(lambda x, has_axis: x if has_axis else x[None], batch, batched[0])
        result = folding_vmap(function, wider.replace(rank=batch.rank + 1), *static)
        return result, jax.tree.map(lambda _: True, result)

    return call(batch)
