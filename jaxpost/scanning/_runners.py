"""Handing out chunks, and the threads that compute them on the local devices."""

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from typing import Any, NamedTuple

import jax

from jaxpost.engine import on_cpu
from jaxpost.scanning._job import Job, compute_chunk

_CPU_THREADS = 2  # One packs its rows while the other computes on all the cores.
_THREADS_PER_GPU = 4
_PATIENCE_SECONDS = 5  # So often, a cluster that has grown is given more, or a lost one noticed.


class Runner(NamedTuple):
    """Its futures are those of the standard library or of Dask."""

    submit: Callable[[Job, int], Any]
    collect: Callable[[Any], bytes]
    """The result of a future that is done."""
    abandon: Callable[[Any], Any]
    room: Callable[[], int]
    """How many chunks to have in hand."""

    def run(self, job: Job, chunks: Iterable[int]) -> Generator[tuple[int, bytes]]:
        """Each chunk as it is finished. The next is drawn only when there is room for it."""
        waiting, running, done = iter(chunks), {}, queue.SimpleQueue()
        try:
            while True:
                for chunk in itertools.islice(waiting, max(self.room() - len(running), 0)):
                    future = self.submit(job, chunk)
                    running[future] = chunk
                    future.add_done_callback(done.put)
                if not running:
                    return
                with contextlib.suppress(queue.Empty):
                    future = done.get(timeout=_PATIENCE_SECONDS)
                    while True:
                        yield running.pop(future), self.collect(future)
                        future = done.get_nowait()
        finally:
            for future in running:
                self.abandon(future)


@contextlib.contextmanager
def local_runner() -> Iterator[Runner]:
    devices = jax.local_devices()
    threads = len(devices) * (_CPU_THREADS if on_cpu() else _THREADS_PER_GPU)
    turns, own, stop = itertools.cycle(devices), threading.local(), threading.Event()

    def take_device() -> None:
        own.device = next(turns)

    def work(job: Job, chunk: int) -> bytes:
        with jax.default_device(own.device):
            return compute_chunk(job, chunk, stop)

    with futures.ThreadPoolExecutor(threads, initializer=take_device) as pool:
        try:
            yield Runner(
                lambda job, chunk: pool.submit(work, job, chunk),
                futures.Future.result,
                futures.Future.cancel,
                lambda: threads + 1,
            )
        finally:
            stop.set()
