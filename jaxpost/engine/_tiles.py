"""Run a method over just the cells that need it, in tiles of one fixed shape.

Since every call of a method has the same shape, it compiles once whatever the batch, and its
working set is fixed.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost.engine._arrays import Array, namespace
from jaxpost.engine._batch import Batch
from jaxpost.engine._devices import cores, enlarged
from jaxpost.engine._loops import unfused, write_rows
from jaxpost.engine._methods import Method
from jaxpost.engine._programs import compiled

BLOCK_CELLS = 2**17
"""The cells that one thread has in hand. Their 1 MB stays in a core's second cache."""
_PAGE_CELLS = 2**23  # 64 MB of values, which is little beside JAX's own memory.
_MAX_PARAMETERS = 2**18  # Problems are copied for each strip, and a call takes 2 MB of those.


def _tiles(
    problems: Any, n: Array, count: Array, *, method: Method, value_shape: tuple[int, ...]
) -> Array:
    """The values of the first `count` strips, and others to the end of their tile.

    The axes of one value come first, so that the loops over cells vectorise.
    """
    inputs = problems if method.prepare is None else method.prepare(problems, n)
    shape = *value_shape, method.strips, method.width

    def tile(inputs: Any, n: Array) -> Array:
        return jnp.moveaxis(method.compute(inputs, n), (0, 1), (-2, -1))

    def step(i: Array, out: Array) -> Array:
        def cut(x: Array) -> Array:
            return lax.dynamic_slice_in_dim(x, start, method.strips, allow_negative_indices=False)

        start = i * method.strips
        arguments = jax.tree.map(cut, inputs), n if method.shares_n else cut(n)
        values = unfused(start < count, tile, shape, *arguments)
        return lax.dynamic_update_slice_in_dim(out, values, start, -2)

    strips = len(jax.tree.leaves((problems, n))[0])
    out = jnp.zeros((*value_shape, strips, method.width))
    return lax.fori_loop(0, -(-count // method.strips), step, out)


_quick_tiles, _tuned_tiles = compiled(_tiles), compiled(_tiles, is_tuned=True)


def run_tiles(
    method: Method, batch: Batch, pending: Array = None, value_shape: tuple[int, ...] = ()
) -> Array:
    """The values, (problems, n, ...), of a flat batch. They are arbitrary where not `pending`."""
    xp, problems, length = namespace(batch, pending), batch.size, batch.length
    width, runs = method.width, -(-length // method.width)
    n = batch.n.take(np.minimum(np.arange(runs * width), length - 1), axis=1).reshape(-1, width)
    # A tile waits for its slowest strip, so it takes a part of one long curve, or else like n.
    by_problem = runs >= 2 * method.strips or runs == 1
    needed = None
    if pending is not None:
        needed = xp.broadcast_to(pending, (problems, length))
        needed = xp.pad(needed, ((0, 0), (0, runs * width - length)))
        needed = needed.reshape(problems, runs, width).any(axis=-1)
        needed = (needed if by_problem else needed.T).ravel()

    leaves, total = [xp.asarray(x) for x in batch.leaves], problems * runs
    calls = total / (method.strips * method.tiles_per_call)
    method = method._replace(strips=enlarged(method.strips, calls))
    budget = enlarged(_MAX_PARAMETERS, calls) // batch.parameters
    if xp is jnp:  # The shape is compiled in anyway, so it need be no larger than the job.
        method = method._replace(strips=min(method.strips, total))
        budget = min(budget, total + method.strips - 1)
    size = method.strips * max(min(method.tiles_per_call, budget // method.strips), 1)
    tiles = _tuned_tiles if method.is_tuned else _quick_tiles

    def call(strips: Array, _: Array) -> Array:
        padded = strips[np.minimum(np.arange(size), len(strips) - 1)]
        problem, run = xp.divmod(padded, runs) if by_problem else xp.divmod(padded, problems)[::-1]
        sizes = n if method.shares_n else xp.take(n, run + runs * problem * (len(n) > runs), axis=0)
        taken = batch.structure.unflatten(x.take(problem, axis=0) for x in leaves)
        # The list of strips is padded by repeating its last.
        count = (strips < strips[-1]).sum() + 1
        values = tiles(taken, sizes, count, method=method, value_shape=value_shape)
        return xp.moveaxis(values, (-2, -1), (0, 1))[: len(strips)]

    shape, most = (total, width, *value_shape), size
    if xp is np and method.strips == 1:  # Each is costly, so even a few are shared among the cores.
        most = min(-(-(total if needed is None else needed.sum()) // cores()), size)
    if needed is None and total <= most:
        values = call(xp.arange(total), None)
    else:
        values = write_rows(call, needed, most, xp.empty(shape))
    if not by_problem:
        values = values.reshape(runs, problems, *shape[1:]).swapaxes(0, 1)
    return values.reshape(problems, runs * width, *value_shape)[:, :length]


def block_size(
    batch: Batch, method: Method | None = None, value_shape: tuple[int, ...] = ()
) -> int:
    """How many whole problems to work on at once; enough to fill a call of `method`."""
    length = max(batch.length, 1)
    by_cells = BLOCK_CELLS // length
    if method is not None:
        runs = -(-length // method.width)
        by_cells = BLOCK_CELLS // (runs * method.width * max(math.prod(value_shape), 1))
        by_cells = max(by_cells, method.strips * method.tiles_per_call // runs)
    most = enlarged(max(min(by_cells, _MAX_PARAMETERS // batch.parameters), 1))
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
