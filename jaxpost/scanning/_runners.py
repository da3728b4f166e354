"""Where chunks are computed: in threads that feed the local devices, or on a Dask cluster."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from typing import Any, NamedTuple

import jax

from jaxpost.expectation import on_cpu
from jaxpost.scanning._job import Job, compute_chunk

_CPU_THREADS = 2  # One packs its rows while the other computes on all the cores.
_THREADS_PER_GPU = 4
_CONNECT_SECONDS = 30


class Runner(NamedTuple):
    submit: Callable[[Job, int], futures.Future[bytes]]
    room: Callable[[], int]
    """How many chunks to have in hand."""

    def run(self, job: Job, chunks: Iterable[int]) -> Generator[tuple[int, bytes]]:
        """Each chunk as it is finished. The next is drawn only when there is room for it."""
        waiting, running = iter(chunks), {}
        try:
            while True:
                for chunk in itertools.islice(waiting, max(self.room() - len(running), 0)):
                    running[self.submit(job, chunk)] = chunk
                if not running:
                    return
                # The timeout lets a cluster that has grown be given more.
                done, _ = futures.wait(running, timeout=5, return_when=futures.FIRST_COMPLETED)
                for future in done:
                    yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()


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
            yield Runner(lambda job, chunk: pool.submit(work, job, chunk), lambda: threads + 1)
        finally:
            stop.set()


@contextlib.contextmanager
def cluster_runner(scheduler: Any) -> Iterator[Runner]:
    """From the address of a scheduler, or from a client, which is left open."""
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('a scheduler needs Dask; install "jaxpost[cluster]"') from None
    if not isinstance(scheduler, str | Client) or not scheduler:
        raise ValueError(f"scheduler must be an address or a Client, but it is {scheduler!r:.80}")

    with contextlib.ExitStack() as stack:
        client = scheduler
        if isinstance(client, str):
            client = stack.enter_context(Client(client, timeout=_CONNECT_SECONDS))
        executor = client.get_executor(pure=False)

        def room() -> int:
            threads: Any = client.nthreads()
            return 2 * max(sum(threads.values()), 1)

        yield Runner(lambda job, chunk: executor.submit(compute_chunk, job, chunk), room)
