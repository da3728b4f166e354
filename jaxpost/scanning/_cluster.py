"""Computing chunks on a Dask cluster, which may fail or hold other software than this process."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

from jaxpost.scanning._functions import describe_family, is_comparable
from jaxpost.scanning._job import Job, compute_chunk
from jaxpost.scanning._runners import Runner

_RESUME = "the finished chunks are kept, and the same command or call resumes the scan"


@functools.cache
def source_digest() -> str:
    """Names this jaxpost. Two checkouts may give different results under one version number."""
    package = Path(__file__).parent.parent
    sources = sorted(path.read_text("utf-8") for path in package.rglob("*.py"))
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()


@functools.lru_cache(maxsize=8)
def _with_own_family(job: Job) -> Job | None:
    """The job as a worker can run it, or None if its family has other formulas here.

    A class that is sent as code gets its fields only after Equinox has made it a pytree, which
    then has no leaves. A subclass is a pytree of all the fields that it inherits.
    """
    sent, description = job.spec.family_class, job.family or {}
    members = {"__init__": sent.__init__, "__module__": sent.__module__, "kind": sent.kind}
    family: Any = type(sent.__name__, (sent,), members)
    spec = dataclasses.replace(job.spec, family_class=family)
    differs = is_comparable(description) and describe_family(spec) != description
    return None if differs else dataclasses.replace(job, spec=spec)


def compute_received(job: Job, chunk: int) -> bytes | str:
    """The chunk, or what is wrong with this worker."""
    usable = _with_own_family(job) if job.family else job
    if usable is not None:
        return compute_chunk(usable, chunk)
    return (
        f"finds other formulas in the family {job.spec.family_class.kind}; give every worker the "
        "same copy of its module, and the same JAX"
    )


def _task() -> Callable[[str, bytes, int], bytes | str]:
    """Dask sends an inner function as code, so it loads even where jaxpost is not installed."""

    def compute_scan_chunk(digest: str, job: bytes, chunk: int) -> bytes | str:
        """The chunk, or what is wrong with the worker."""
        import importlib
        import pickle

        another_release = "has another release of jaxpost; install this one on every worker"
        try:
            importlib.import_module("jaxpost")
            from jaxpost.scanning._cluster import compute_received, source_digest

            if source_digest() != digest:
                return another_release
            return compute_received(pickle.loads(job), chunk)
        except ImportError as error:
            if str(error.name).startswith("jaxpost."):
                return another_release
            return f"cannot import {error.name or error}; install it on every worker"

    return compute_scan_chunk


@contextlib.contextmanager
def cluster_runner(scheduler: Any) -> Iterator[Runner]:
    """From the address of a scheduler, or from a client, which is left open."""
    try:
        import cloudpickle
        from distributed import Client, Future, KilledWorker
    except ImportError:
        raise ValueError('a scheduler needs Dask; install "jaxpost[cluster]"') from None
    if not isinstance(scheduler, str | Client) or not scheduler:
        raise ValueError(f"scheduler must be an address or a Client, but it is {scheduler!r:.80}")

    with contextlib.ExitStack() as stack:
        client = scheduler
        if isinstance(client, str):
            try:
                client = stack.enter_context(Client(client, set_as_default=False))
            except OSError:
                raise ConnectionError(
                    f"no Dask scheduler answers at {scheduler}; start one or mend the address: "
                    f"{_RESUME}"
                ) from None
        task, pickled = _task(), functools.cache(cloudpickle.dumps)

        @contextlib.contextmanager
        def in_touch() -> Iterator[None]:
            try:
                yield
            except KilledWorker:
                raise ConnectionError(
                    f"several Dask workers died on one chunk; give them more memory: {_RESUME}"
                ) from None
            except Exception as error:
                # A client that has lost its scheduler raises errors of many types.
                if client.status == "running" and not isinstance(error, OSError | CancelledError):
                    raise
                raise ConnectionError(
                    f"the Dask scheduler was lost, or dropped the work; start it again: {_RESUME}"
                ) from None

        @in_touch()
        def submit(job: Job, chunk: int) -> Future:
            return client.submit(task, source_digest(), pickled(job), chunk, pure=False)

        def collect(future: Future) -> bytes:
            with in_touch():
                result = future.result()
            if isinstance(result, str):
                raise ValueError(f"a Dask worker {result}: {_RESUME}")
            return result

        @in_touch()
        def room() -> int:
            threads: Any = client.nthreads()
            return 2 * max(sum(threads.values()), 1)

        # To cancel a future would wait for a scheduler that may be gone.
        yield Runner(submit, collect, Future.release, room)
