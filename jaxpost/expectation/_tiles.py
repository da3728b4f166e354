"""Run a method over just the cells that need it, in tiles of one fixed shape.

A cell is one problem at one n, and a strip is one problem at a run of n. Since every call of a
method has the same shape, it compiles once whatever the batch, and its working set is fixed.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array, namespace
from jaxpost.expectation._loops import cores, on_cpu, write_rows
from jaxpost.expectation._problem import Batch

_BLOCK_CELLS = 2**17
_PAGE_CELLS = 2**23
_GPU_FACTORS = 1, 16, 256  # A GPU wants more cells at once than a core's cache does.
_MAX_PARAMETERS = 2**18


class Method(NamedTuple):
    """A way to compute cells, and the shape of tile that suits it.

    `compute(problems, n, *options)` maps (strips,) problems and (strips, width) n to values. If
    there is a `prepare`, with the same arguments, `compute` gets its result in place of the
    problems. It runs outside the loop over tiles, where XLA cannot repeat it for each cell.
    """

    compute: Callable[..., Array]
    width: int
    strips: int
    tiles_per_call: int
    options: tuple[Any, ...] = ()
    value_shape: tuple[int, ...] = ()
    prepare: Callable[..., Any] | None = None


def _device_factor(calls: float) -> int:
    """How much to enlarge the tiles of a job that would take a CPU this many calls."""
    return 1 if on_cpu() else next((f for f in _GPU_FACTORS if f >= calls), _GPU_FACTORS[-1])


@functools.partial(jax.jit, static_argnums=0)
def _run_tiles(method: Method, strips: Batch, count: Array) -> Array:
    """The values of the first `count` strips, and others to the end of their tile."""
    inputs = strips.problem
    if method.prepare is not None:
        inputs = method.prepare(inputs, strips.n, *method.options)

    def step(i: Array, out: Array) -> Array:
        def cut(x: Array) -> Array:
            return lax.dynamic_slice_in_dim(x, i * method.strips, method.strips)

        values = method.compute(*jax.tree.map(cut, (inputs, strips.n)), *method.options)
        return lax.dynamic_update_slice_in_dim(out, values, i * method.strips, 0)

    out = jnp.zeros(strips.n.shape + method.value_shape)
    return lax.fori_loop(0, -(-count // method.strips), step, out)


def run(method: Method, batch: Batch, pending: Array) -> Array:
    """The values, (problems, n, ...), of a flat batch; arbitrary where not `pending`."""
    xp = namespace(batch, pending)
    problems, length = pending.shape
    width, runs = method.width, -(-length // method.width)
    padding = (0, 0), (0, runs * width - length)
    n = xp.pad(batch.n, padding, mode="edge").reshape(-1, runs, width)
    # A tile waits for its slowest strip, so it takes a part of one long curve, or else like n.
    by_problem = runs >= 2 * method.strips
    needed = xp.pad(pending, padding).reshape(problems, runs, width).any(axis=-1)
    needed = (needed if by_problem else needed.T).ravel()

    leaves = [xp.asarray(x) for x in batch.leaves]
    factor = _device_factor(len(needed) / (method.strips * method.tiles_per_call))
    method = method._replace(strips=factor * method.strips)
    budget = factor * _MAX_PARAMETERS // batch.parameters
    if xp is jnp:  # The shape is compiled in anyway, so it need be no larger than the job.
        method = method._replace(strips=min(method.strips, len(needed)))
        budget = min(budget, len(needed) + method.strips - 1)
    size = method.strips * max(min(method.tiles_per_call, budget // method.strips), 1)

    def call(strips: Array, _: Array) -> Array:
        padded = strips[np.minimum(np.arange(size), len(strips) - 1)]
        problem, run = xp.divmod(padded, runs) if by_problem else xp.divmod(padded, problems)[::-1]
        sizes = n.reshape(-1, width).take(run + runs * problem * (len(n) > 1), axis=0)
        taken = [x.take(problem, axis=0) for x in leaves]
        gathered = batch.replace(leaves=taken, n=sizes, short=False)
        # The list of strips is padded by repeating its last.
        count = (strips < strips[-1]).sum() + 1
        return xp.asarray(_run_tiles(method, gathered, count))[: len(strips)]

    shape = (runs * problems, width, *method.value_shape)
    values = write_rows(call, needed, size, xp.empty(shape))
    if not by_problem:
        values = values.reshape(runs, problems, *shape[1:]).swapaxes(0, 1)
    return values.reshape(problems, -1, *method.value_shape)[:, :length]


def complete(methods: list[Method], batch: Batch, values: Array, wanted: Array = True) -> Array:
    """Fill the `wanted` cells of `values` that are NaN, trying each method on what is left."""
    xp = namespace(batch, values, wanted)
    extra = tuple(range(2, values.ndim))
    pending = (xp.isnan(values).any(axis=extra) if extra else xp.isnan(values)) & wanted

    def attempt(values: Array) -> Array:
        values = xp.where(xp.expand_dims(pending, extra), run(methods[0], batch, pending), values)
        return complete(methods[1:], batch, values, wanted) if methods[1:] else values

    if xp is np:
        return attempt(values) if pending.any() else values
    return lax.cond(pending.any(), attempt, lambda values: values, values)


def block_size(batch: Batch, values_per_cell: int = 1) -> int:
    """How many whole curves to work on at once."""
    by_cells = _BLOCK_CELLS // max(batch.n.shape[-1] * values_per_cell, 1)
    most = _device_factor(math.inf) * max(min(by_cells, _MAX_PARAMETERS // batch.parameters), 1)
    if batch.size <= most:
        return most
    # Equal blocks, in a number that the cores share evenly.
    blocks = -(-batch.size // (most * cores())) * cores()
    return -(-batch.size // blocks)


def page_size(length: int) -> int:
    """How many curves of this length to hold in memory at once."""
    return max(_PAGE_CELLS // length, 1)


def piece_indices(piece: Array, size: int, count: int) -> Array:
    """The indices in one of the equal pieces of a range. The last piece is padded by repeats."""
    return namespace(piece).minimum(piece * size + np.arange(size), count - 1)
