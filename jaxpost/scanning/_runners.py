"""Handing out chunks to this machine's devices or to a cluster, and collecting them."""

import contextlib
import itertools
import queue
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from jaxpost.engine import local_workers
from jaxpost.scanning._job import Job, compute_chunk

# A wait ends after this long, so that a cluster that has grown gets more, or a lost one is noticed.
_PATIENCE_SECONDS = 5


class Runner(NamedTuple):
    """A place to compute chunks. Its futures are those of the standard library or of Dask."""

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
    with local_workers() as workers:
        yield Runner(
            lambda job, chunk: workers.submit(compute_chunk, job, chunk, workers.should_stop),
            lambda future: future.result(),
            lambda future: future.cancel(),
            lambda: workers.threads + 1,
        )
