"""Try each method, fastest first, on the cells that those before it have declined."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from jaxpost.engine._arrays import Array, is_traced, namespace, rows_with_nan
from jaxpost.engine._batch import Batch
from jaxpost.engine._loops import empty, write_rows
from jaxpost.engine._methods import BatchMethod, Method
from jaxpost.engine._tiles import block_size, run_tiles

# In a compiled loop every pass over the declined rows has one size. Declined rows are few, so a
# pass of this share of the block wastes less.
_PASSES = 8

# A tuned program takes some seconds longer to compile, and runs half as fast again. From about this
# many calls on that is repaid, at least once a script has called the function a few times.
_CALLS_TO_TUNE = 32

_counters: dict[int, collections.Counter[str]] = {}
_counting = threading.Lock()


@contextlib.contextmanager
def methods_used() -> Iterator[collections.Counter[str]]:
    """Count the values that each method gives, in all the calls that run inside a `with` block.

    The library has several methods for most quantities. It tries the fastest first, and a method
    declines a value that it cannot give to full accuracy. docs/methods.md describes each one.

    Yields
    ------
    collections.Counter
        From the name of each method to the number of values that it gave. The calls of every
        thread count. On a GPU, a function under your own `jit` counts only if it is compiled
        inside such a block.

    Examples
    --------
    >>> from jaxpost import families, log_psi, priors
    >>> with methods_used() as used:
    ...     _ = log_psi(families.Bernoulli(), priors.Beta(1, 1), 0.4, 0.6, n=[10, 1000, 10**9])
    >>> dict(used)
    {'ratio recurrence': 2, 'adaptive sum': 1}
    """
    used: collections.Counter[str] = collections.Counter()
    _counters[id(used)] = used
    try:
        yield used
    finally:
        jax.effects_barrier()
        del _counters[id(used)]


def is_counting() -> bool:
    return bool(_counters)


def _add(name: str, count: Array) -> None:
    with _counting:
        for used in [*_counters.values()] if count else ():
            used[name] += int(count)


def _declined(values: Array) -> Array:
    """For (problems, n, ...) values, which cells have a NaN."""
    return namespace(values).isnan(values).any(axis=tuple(range(2, values.ndim)))


def _count(name: str, values: Array, asked: Array) -> None:
    if is_counting():
        count, add = (asked & ~_declined(values)).sum(), functools.partial(_add, name)
        jax.debug.callback(add, count) if is_traced(count) else add(count)


def _is_new(rows: Array) -> Array:
    """As a column, which rows are no padding. A compiled loop pads by repeating its last row."""
    return (namespace(rows).diff(rows, prepend=-1) != 0)[:, None]


def _where(cells: Array, new: Array, old: Array) -> Array:
    xp = namespace(cells, new, old)
    return xp.where(xp.expand_dims(cells, tuple(range(2, new.ndim))), new, old)


def _complete(methods: Sequence[Method], batch: Batch, values: Array) -> Array:
    """For a flat batch, fill the wanted cells of `values` that are NaN."""
    if not methods or not (is_traced(values) or np.isnan(values.min(initial=0))):
        return values

    def attempt(rows: Array, values: Array) -> Array:
        part, known = batch.take(rows), values[rows]
        pending = _declined(known) & part.wanted_cells & _is_new(rows)
        part = part.replace(wanted=pending)
        found = run_tiles(methods[0], part, pending, values.shape[2:])
        _count(methods[0].name, found, pending)
        return _complete(methods[1:], part, _where(pending, found, known))

    lacking = (_declined(values) & batch.wanted_cells).any(axis=1)
    if is_traced(values, lacking):
        return write_rows(attempt, lacking, len(values) // _PASSES, values)
    return write_rows(attempt, lacking, len(values), values.copy())


def cascade(
    methods: Sequence[Method | BatchMethod],
    batch: Batch,
    out: Array = None,
    finish: Callable[[Array], Array] | None = None,
) -> Array:
    """The values of a batch's cells, as (problems, n, ...), inside a job that `run` has started.

    A cell is NaN if it is not wanted, or if the last method declines it too.

    Parameters
    ----------
    out
        Room for the values. By default each is one number.
    finish
        An elementwise function that is applied to the values, while they are still in the cache.
    """
    xp = namespace(batch)
    out = empty(xp, (batch.size, batch.length)) if out is None else out
    if not out.size:
        return out
    tiled = [method for method in methods if isinstance(method, Method)]
    first, needed = methods[0], None
    if isinstance(first, BatchMethod) and first.is_numpy and xp is not np:
        first = tiled[0]
    if isinstance(first, Method):
        cells_per_call = first.width * first.strips * first.tiles_per_call
        is_large = batch.job_size * batch.length >= _CALLS_TO_TUNE * cells_per_call
        first = first._replace(is_tuned=first.is_tuned or is_large)
    else:
        out = first.fill(batch, out)
        if finish is None and batch.wanted is None and not is_counting():
            needed = rows_with_nan(out.reshape(len(out), -1))

    def block(rows: Array, out: Array) -> Array:
        part = batch.take(rows)
        if isinstance(first, BatchMethod):
            values, rest = out[rows], tiled
        else:
            values, rest = run_tiles(first, part, part.wanted, out.shape[2:]), tiled[1:]
        _count(first.name, values, part.wanted_cells & _is_new(rows))
        if part.wanted is not None:
            values = _where(part.wanted, values, np.nan)
        values = _complete(rest, part, values)
        return values if finish is None else finish(values)

    return write_rows(block, needed, block_size(batch, tiled[0], out.shape[2:]), out)
