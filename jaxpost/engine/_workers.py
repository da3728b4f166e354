"""Threads for long tasks that are independent of each other, such as the chunks of a scan."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from jaxpost.engine._devices import on_cpu

# A task computes, and then packs its results in Python. On a CPU one task packs while the other
# computes on all the cores. An accelerator computes so fast that more are needed to keep it busy.
_THREADS_ON_CPU, _THREADS_PER_ACCELERATOR = 2, 4


class Workers(NamedTuple):
    threads: int
    submit: Callable[..., Future[Any]]
    """Starts a function with some arguments, on the device of whichever thread is free."""
    should_stop: Callable[[], bool]
    """Whether the block has been left. Leaving waits for the tasks, so they should ask often."""


@contextlib.contextmanager
def local_workers() -> Iterator[Workers]:
    """Threads that share all of this machine's devices evenly."""
    devices = jax.local_devices()
    count = len(devices) * (_THREADS_ON_CPU if on_cpu() else _THREADS_PER_ACCELERATOR)
    turns, own, stop = itertools.cycle(devices), threading.local(), threading.Event()

    def take_device() -> None:
        own.device = next(turns)

    def work(function: Callable[..., Any], *arguments: Any) -> Any:
        with jax.default_device(own.device):
            return function(*arguments)

    with ThreadPoolExecutor(count, initializer=take_device) as pool:
        try:
            yield Workers(count, lambda *task: pool.submit(work, *task), stop.is_set)
        finally:
            stop.set()


def new_lock() -> contextlib.AbstractContextManager[Any]:
    """A block that one thread at a time may be in, and which that thread may enter again."""
    return threading.RLock()
