"""Running a scan, or estimating what it would take."""

import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxpost._progress import Pace, progress_bar
from jaxpost.engine import Array, require_x64
from jaxpost.files import Table, fold_keys, read_table, whole_number
from jaxpost.scanning._chunk import Tally, chunk_bytes, schema, tally_of
from jaxpost.scanning._cluster import cluster_runner
from jaxpost.scanning._functions import describe_family, describe_functions
from jaxpost.scanning._job import Job, compute_block
from jaxpost.scanning._layout import MAX_CHUNK_POINTS, Layout
from jaxpost.scanning._manifest import resumed
from jaxpost.scanning._runners import local_runner
from jaxpost.scanning._spec import Spec
from jaxpost.scanning._store import Store

if TYPE_CHECKING:
    from distributed import Client

type Functions = Mapping[str, Callable[[Array], Array]]
type Shard = str | tuple[int, int] | None

_SAMPLES = 3  # Blocks that a dry run times: from the start, the middle and the end of the grid.


@dataclasses.dataclass(kw_only=True)
class ScanResult(Tally):
    """The tally of a scan, or of one shard of it."""

    computed: int = 0
    """How many points this call computed; the others were there already."""
    complete: bool = False
    """Whether the folder now holds every chunk, those of other shards included."""


class ScanEstimate(NamedTuple):
    """The result of `estimate_scan`."""

    points: int
    chunks: int
    points_left: int
    """In the shard, if one is given."""
    disk_bytes: int
    """For the whole scan."""
    seconds: float
    """For the points that are left, on this machine's CPU or one of its GPUs."""


def as_table(spec: str | Path | Table) -> Table:
    if not isinstance(spec, str | Path | Mapping):
        raise ValueError(f"spec must be a scan file or a dict like one, but it is {spec!r:.80}")
    return fold_keys(dict(spec)) if isinstance(spec, Mapping) else read_table(Path(spec))


def _job(spec: str | Path | Table, functions: Functions | None, chunk_size: Any) -> Job:
    require_x64()
    table, functions = as_table(spec), dict(functions or {})
    # The functions are traced at n_max, which the problem alone gives.
    bare = {key: value for key, value in table.items() if key not in ("where", "by")}
    described = describe_functions(functions, Spec.of(bare).n_max) if functions else {}
    parsed = Spec.of(table, described)
    if chunk_size is not None:
        chunk_size = whole_number("chunk_size", chunk_size, 1, MAX_CHUNK_POINTS)
    return Job(parsed, Layout.of(parsed, chunk_size), functions, describe_family(parsed))


def _share(shard: Shard) -> tuple[int, int]:
    """The first chunk and the stride. Shard N is shard 0, so that they may count from 0 or 1."""
    if shard is None:
        return 0, 1
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*([1-9]\d{0,8})\s*", text)
    if match is None or int(match[1]) > int(match[2]):
        raise ValueError(f"shard must be i/N with i from 0 to N, such as 3/16, but it is {text}")
    return int(match[1]) % int(match[2]), int(match[2])


def _points_in(job: Job, chunks: range) -> int:
    """Exact for all the chunks, and otherwise nearly so."""
    return round(job.spec.size * len(chunks) / job.chunks)


def scan(
    spec: str | Path | Table,
    out: str | Path,
    *,
    functions: Functions | None = None,
    scheduler: "str | Client | None" = None,
    shard: Shard = None,
    chunk_size: int | None = None,
    progress: bool = True,
) -> ScanResult:
    """Compute the modes, and more on request, at every point of a grid of problems.

    The same call resumes a scan that was stopped, and redoes any chunk that is damaged.

    Parameters
    ----------
    spec
        A scan file, or a dict laid out like one.
    out
        The folder for the results, which `open_scan` and `pandas.read_parquet` read.
    functions
        More columns, by name. Each is a JAX function from the array log ψ(0), …, log ψ(n_max) to
        one number.
    scheduler
        A `dask.distributed.Client`, or the address of its scheduler. By default the scan runs in
        this process, on all its cores or GPUs.
    shard
        (i, N) or "i/N", to compute only every Nth chunk, from chunk i.
    chunk_size
        About how many points go in each file. It has no effect on the results.
    progress
        Whether to show the rate and the time left on standard error.

    Returns
    -------
    ScanResult
        The histogram of the counts, the statuses and the best few rows. All the rows are in `out`.

    Examples
    --------
    >>> import tempfile
    >>> problem = {"family": "bernoulli", "prior": "beta:1,1", "theta0": 0.4, "theta1": "truth"}
    >>> spec = problem | {"n_max": 40, "axes": {"truth": [0.4, 0.6]}}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result = scan(spec, folder, progress=False)
    >>> result.points, sorted(result.histogram.items())
    (2, [(0, 1), (1, 1)])
    """
    job, (first, stride) = _job(spec, functions, chunk_size), _share(shard)
    resumed(job, Path(out))
    running = local_runner() if scheduler is None else cluster_runner(scheduler)
    with running as runner, progress_bar(progress) as report:
        store = Store.claim(Path(out), job)
        job, result = store.job, ScanResult()

        def is_done(chunk: int) -> bool:
            if found := store.read(chunk):
                result.add(found[1], job.spec)
            return bool(found)

        own = range(first, job.chunks, stride)
        done = {chunk for chunk in store.present() if chunk in own and is_done(chunk)}
        # Another run on the same folder may get to a chunk first.
        missing = (chunk for chunk in own if chunk not in done and not is_done(chunk))
        pace = Pace(_points_in(job, own), report)
        with contextlib.closing(runner.run(job, missing)) as finished:
            for chunk, data in finished:
                tally = tally_of(data, job.label(chunk))
                if tally is None:
                    raise ValueError(f"chunk {chunk} came back damaged; the same command resumes")
                store.write(chunk, data)
                result.add(tally, job.spec)
                result.computed += tally.points
                pace.update(result.points, result.computed)
        report(1, f"{result.points:,} points", False)
        result.complete = store.finish(checked=own)
    return result


def estimate_scan(
    spec: str | Path | Table,
    out: str | Path | None = None,
    *,
    functions: Functions | None = None,
    shard: Shard = None,
    chunk_size: int | None = None,
) -> ScanEstimate:
    """What `scan` would take, from a few blocks spread over the grid. Nothing is written.

    Parameters
    ----------
    spec, functions, shard, chunk_size
        As for `scan`.
    out
        A folder whose finished chunks are not to be counted.

    Returns
    -------
    ScanEstimate

    Examples
    --------
    >>> problem = {"family": "bernoulli", "prior": "beta:1,1", "theta0": 0.4, "theta1": "truth"}
    >>> spec = problem | {"n_max": 40, "axes": {"truth": [0.4, 0.6]}}
    >>> estimate_scan(spec).points
    2
    """
    job, (first, stride) = _job(spec, functions, chunk_size), _share(shard)
    job = job if out is None else resumed(job, Path(out))
    own, size, best = range(first, job.chunks, stride), job.spec.size, job.spec.selection.best
    intact = [] if out is None else Store(Path(out), job).intact()
    left = max(_points_in(job, own) - sum(t.points for chunk, _, t in intact if chunk in own), 0)

    points, rows, stored, seconds = map(sum, zip(*_samples(job), strict=True))
    empty = len(chunk_bytes(schema(job.spec).empty_table(), Tally(), job.label(0)))
    kept = size * rows / points
    kept = kept if best is None else min(kept, best * job.chunks) + min(kept, best)
    disk = job.chunks * empty + kept * (stored - _SAMPLES * empty) / max(rows, 1)
    return ScanEstimate(size, job.chunks, left, round(disk), left * seconds / points)


def _samples(job: Job) -> Iterator[tuple[int, int, int, float]]:
    """For each sample: its points, the rows that meet the filter, their bytes, and the seconds."""
    blocks = job.layout.blocks(job.spec, job.chunks - 1).stop
    for i in range(_SAMPLES):
        block = blocks * (2 * i + 1) // (2 * _SAMPLES)
        compute_block(job, block)  # Any block may be the first to need some method compiled.
        began = time.perf_counter()
        rows, tally = compute_block(job, block)
        data = chunk_bytes(rows, tally, job.label(0))
        yield tally.points, len(rows), len(data), time.perf_counter() - began
