"""Computing one chunk, which any worker can do without seeing the folder."""

import dataclasses
import functools
import hashlib
import json
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from jaxpost.engine import Array, Batch, compiled
from jaxpost.expectation import examine
from jaxpost.files import Table
from jaxpost.scanning._chunk import BEST_SHOWN, Tally, chunk_bytes, schema
from jaxpost.scanning._columns import MISSING, Column, own_column
from jaxpost.scanning._layout import Layout
from jaxpost.scanning._points import NO_VALUE, OK, block_of, prototype
from jaxpost.scanning._spec import Spec

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 2


class StoppedError(Exception):
    """A chunk was abandoned."""


def digest_of(manifest: Table) -> str:
    return hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A scan and how it is cut up.

    Jobs with one manifest are equal, so a worker compiles once however often it is sent one.
    """

    spec: Spec
    layout: Layout
    functions: dict[str, Callable[[Array], Array]]
    family: Table | None
    """For a user's own family, a digest of its formulas."""
    first_digest: str | None = None
    """For a scan that was begun in format 1, its digest there, which labels all its chunks."""

    def manifest(self) -> Table:
        optional = {"family": self.family, "first_digest": self.first_digest}
        return {
            "format_version": FORMAT_VERSION,
            "spec": self.spec.describe(),
            "functions": self.spec.functions,
            "layout": self.layout._asdict(),
        } | {key: value for key, value in optional.items() if value}

    @functools.cached_property
    def digest(self) -> str:
        return digest_of(self.manifest())

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and (self.digest, self.spec) == (other.digest, other.spec)

    @property
    def chunks(self) -> int:
        return self.layout.chunks(self.spec)

    def label(self, chunk: int | str) -> str:
        return f"{self.first_digest or self.digest}/{chunk}"

    def columns(self) -> dict[str, Column]:
        dtypes = self.spec.dtypes
        own = {name: own_column(f, dtypes[name]) for name, f in self.functions.items()}
        return self.spec.named_columns() | own


@compiled
def _prepare(values: dict[str, Array], *, job: Job) -> tuple[Batch, Array]:
    return block_of(job.spec, values, job.layout.shared)


@compiled
def _reduce(found: dict[str, Array], status: Array, *, job: Job) -> tuple[dict[str, Array], Array]:
    def compute(column: Column) -> Array:
        of_curve = functools.partial(column.compute, prototype(job.spec).problem.accuracy)
        return jax.vmap(of_curve)(*(found[field] for field in column.needs))

    columns = {name: compute(column) for name, column in job.columns().items()}
    return columns, jnp.where((status == OK) & ~found["valid"], NO_VALUE, status)


def _evaluate(job: Job, values: dict[str, Array]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns and statuses of a block. Only these leave the device."""
    needs = {field for column in job.columns().values() for field in column.needs}
    batch, status = _prepare(values, job=job)
    found = examine(batch, tuple(sorted({"valid", *needs})))
    found = {name: x.reshape(batch.size, *x.shape[batch.rank :]) for name, x in found.items()}
    return jax.device_get(_reduce(found, status, job=job))


def compute_block(job: Job, block: int) -> tuple["pa.Table", Tally]:
    """The rows that meet the filter, and a tally of all."""
    import pyarrow as pa

    spec, layout, texts = job.spec, job.layout, prototype(job.spec).statuses
    values = {name: spec.axes[name].at(i) for name, i in layout.indices(spec, block).items()}
    with jax.enable_x64(True):
        found, status = _evaluate(job, values)
    real = layout.unpadded(spec, block)
    found, status = {name: x[real] for name, x in found.items()}, status[real]
    is_ok = status == OK

    arrays = {name: layout.spread(name, x)[real] for name, x in values.items()}
    arrays["status"] = pa.array(texts).take(status)
    for name, column in job.columns().items():
        x = found[name]
        if x.ndim == 2:
            flat = np.where(is_ok[:, None], x, np.nan).ravel()
            arrays[name] = pa.FixedSizeListArray.from_arrays(flat, x.shape[1])
        else:
            missing = ~is_ok | (x == MISSING) if column.may_be_missing else ~is_ok
            arrays[name] = pa.array(x.astype(column.dtype, copy=False), mask=missing)
    rows = spec.selection.filter(pa.table(arrays, schema=schema(spec)))

    scalars = rows.drop_columns("curve") if "curve" in spec.columns else rows
    return rows, Tally(
        Counter(_counts(found["modes"][is_ok])),
        Counter({texts[code]: count for code, count in _counts(status).items()}),
        int(np.count_nonzero(found["undecided"][is_ok])),
        len(rows),
        spec.selection.top(scalars, BEST_SHOWN, spec.axes).to_pylist(),
    )


def _counts(values: np.ndarray) -> dict[int, int]:
    return {value: count for value, count in enumerate(np.bincount(values).tolist()) if count}


def rows_to_keep(spec: Spec, parts: list["pa.Table"]) -> "pa.Table":
    """The rows to keep out of several tables."""
    import pyarrow as pa

    rows, best = pa.concat_tables(parts or [schema(spec).empty_table()]), spec.selection.best
    return rows if best is None else spec.selection.top(rows, best, spec.axes)


def compute_chunk(job: Job, chunk: int, should_stop: Callable[[], bool] = lambda: False) -> bytes:
    parts, tally = [], Tally()
    for block in job.layout.blocks(job.spec, chunk):
        if should_stop():
            raise StoppedError
        rows, counted = compute_block(job, block)
        parts.append(rows_to_keep(job.spec, [rows]))
        tally.add(counted, job.spec)
    return chunk_bytes(rows_to_keep(job.spec, parts), tally, job.label(chunk))
