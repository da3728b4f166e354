"""Run a method over just the cells that need it, in tiles of one fixed shape.

A cell is one problem at one n, and a strip is one problem at a run of n. Since every call of a
method has the same shape, it compiles once whatever the batch, and its working set is fixed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpost._arrays import Array, namespace
from jaxpost.expectation._loops import ON_ONE_THREAD, cores, on_cpu, unfused, write_rows
from jaxpost.expectation._problem import Batch

BLOCK_CELLS = 2**17
_PAGE_CELLS = 2**23
_GPU_FACTORS = 1, 16, 256  # A GPU wants more cells at once than a core's cache does.
_MAX_PARAMETERS = 2**18
_PASSES = 8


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
    shares_n: bool = False
    """Whether every strip has the same n, which `compute` then gets as one row."""


def each_strip(problems: Any, n: Array, f: Callable[[Any, Array], Array]) -> Array:
    """Map a function of one problem and its n over a tile."""
    if len(n) == 1:  # Loops take long to trace under `vmap`.
        return f(*jax.tree.map(lambda x: x[0], (problems, n)))[None]
    return jax.vmap(f)(problems, n)


def _device_factor(calls: float) -> int:
    """How much to enlarge the tiles of a job that would take a CPU this many calls."""
    return 1 if on_cpu() else next((f for f in _GPU_FACTORS if f >= calls), _GPU_FACTORS[-1])


def _run_tiles(method: Method, strips: Batch, count: Array) -> Array:
    """The values of the first `count` strips, and others to the end of their tile.

    The axes of one value come first, so that the loops over cells vectorise.
    """
    inputs = strips.problem
    if method.prepare is not None:
        inputs = method.prepare(inputs, strips.n, *method.options)

    def tile(inputs: Any, n: Array) -> Array:
        return jnp.moveaxis(method.compute(inputs, n, *method.options), (0, 1), (-2, -1))

    def step(i: Array, out: Array) -> Array:
        def cut(x: Array) -> Array:
            return lax.dynamic_slice_in_dim(x, start, method.strips, allow_negative_indices=False)

        start, n = i * method.strips, strips.n
        arguments = jax.tree.map(cut, inputs), n if method.shares_n else cut(n)
        values = unfused(
            start < count, tile, (*method.value_shape, method.strips, method.width), *arguments
        )
        return lax.dynamic_update_slice_in_dim(out, values, start, -2)

    out = jnp.zeros((*method.value_shape, strips.size, method.width))
    return lax.fori_loop(0, -(-count // method.strips), step, out)


_run_traced = jax.jit(_run_tiles, static_argnums=0)
_run_concrete = jax.jit(_run_tiles, static_argnums=0, compiler_options=ON_ONE_THREAD)


def run(method: Method, batch: Batch, pending: Array = None) -> Array:
    """The values, (problems, n, ...), of a flat batch; arbitrary where not `pending`."""
    xp = namespace(batch, pending)
    problems, length = batch.size, batch.n.shape[-1]
    width, runs = method.width, -(-length // method.width)
    n = batch.n.take(np.minimum(np.arange(runs * width), length - 1), axis=1).reshape(-1, width)
    # A tile waits for its slowest strip, so it takes a part of one long curve, or else like n.
    by_problem = runs >= 2 * method.strips or runs == 1
    needed = None
    if pending is not None:
        needed = xp.pad(pending, ((0, 0), (0, runs * width - length)))
        needed = needed.reshape(problems, runs, width).any(axis=-1)
        needed = (needed if by_problem else needed.T).ravel()

    leaves, total = [xp.asarray(x) for x in batch.leaves], problems * runs
    factor = _device_factor(total / (method.strips * method.tiles_per_call))
    method = method._replace(strips=factor * method.strips)
    budget = factor * _MAX_PARAMETERS // batch.parameters
    if xp is jnp:  # The shape is compiled in anyway, so it need be no larger than the job.
        method = method._replace(strips=min(method.strips, total))
        budget = min(budget, total + method.strips - 1)
    size = method.strips * max(min(method.tiles_per_call, budget // method.strips), 1)

    def call(strips: Array, _: Array) -> Array:
        padded = strips[np.minimum(np.arange(size), len(strips) - 1)]
        problem, run = xp.divmod(padded, runs) if by_problem else xp.divmod(padded, problems)[::-1]
        sizes = n if method.shares_n else xp.take(n, run + runs * problem * (len(n) > runs), axis=0)
        taken = [x.take(problem, axis=0) for x in leaves]
        gathered = batch.replace(leaves=taken, n=sizes, short=False)
        # The list of strips is padded by repeating its last.
        count = (strips < strips[-1]).sum() + 1
        values = (_run_concrete if xp is np else _run_traced)(method, gathered, count)
        return xp.moveaxis(xp.asarray(values), (-2, -1), (0, 1))[: len(strips)]

    shape, most = (total, width, *method.value_shape), size
    if xp is np and method.strips == 1:  # Each is costly, so even a few are shared among the cores.
        most = min(-(-(total if needed is None else needed.sum()) // cores()), size)
    if needed is None and total <= most:
        values = call(xp.arange(total), None)
    else:
        values = write_rows(call, needed, most, xp.empty(shape))
    if not by_problem:
        values = values.reshape(runs, problems, *shape[1:]).swapaxes(0, 1)
    return values.reshape(problems, -1, *method.value_shape)[:, :length]


def complete(methods: list[Method], batch: Batch, values: Array, wanted: Array = None) -> Array:
    """Fill the `wanted` cells of `values` that are NaN, trying each method on what is left."""
    xp, extra = namespace(batch, values, wanted), tuple(range(2, values.ndim))
    if not methods or (xp is np and not np.isnan(values.max(initial=0))):
        return values

    def attempt(rows: Array, values: Array) -> Array:
        part, known = batch.take(rows), values[rows]
        within = None if wanted is None else xp.asarray(wanted)[rows]
        pending = xp.isnan(known).any(axis=extra)
        pending = pending if within is None else pending & within
        known = xp.where(xp.expand_dims(pending, extra), run(methods[0], part, pending), known)
        return complete(methods[1:], part, known, within)

    lacking = (
        xp.isnan(values) if wanted is None else xp.isnan(values) & xp.expand_dims(wanted, extra)
    )
    lacking = lacking.any(axis=(1, *extra))
    if xp is np:
        return write_rows(attempt, lacking, len(values), values.copy()) if lacking.any() else values
    # Every pass has one size, so a smaller one wastes less on the few rows that are left.
    return write_rows(attempt, lacking, len(values) // _PASSES, values)


def block_size(batch: Batch, method: Method | None = None) -> int:
    """How many whole curves to work on at once; enough to fill a call of `method`."""
    length = max(batch.n.shape[-1], 1)
    by_cells = BLOCK_CELLS // length
    if method is not None:
        runs = -(-length // method.width)
        by_cells = BLOCK_CELLS // (runs * method.width * math.prod(method.value_shape))
        by_cells = max(by_cells, method.strips * method.tiles_per_call // runs)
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
