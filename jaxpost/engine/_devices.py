"""Where work runs: on the CPU's cores, or on an accelerator."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import core
from jaxlib import xla_client

# Work is sized for a core's cache. An accelerator has thousands of lanes to fill, so its pieces
# are larger by one of these factors: the least that holds the job, so that few shapes compile.
_ACCELERATOR_FACTORS = 1, 16, 256


@functools.cache
def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _host_device() -> Any:
    """The CPU, through a client of XLA that is the library's own.

    A caller's compiled program calls the library back on a thread of JAX's usual client. Work
    queued on that client could wait for the very thread that waits for it, and on one core it does.
    This client has other threads, and runs each program on the thread that asks for it.
    """
    return xla_client.make_cpu_client(asynchronous=False, num_devices=1).devices()[0]


def is_on_host() -> bool:
    """Whether this thread is inside `on_host`."""
    device = jax.default_device.value
    return device is not None and device is _host_device()


def on_cpu() -> bool:
    """Whether work that starts here runs on the CPU."""
    return is_on_host() or jax.default_backend() == "cpu"


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Compute at once and on the CPU, whatever a caller is tracing and however JAX is set."""
    with (
        core.eval_context(),
        jax.default_device(_host_device()),
        jax.enable_x64(True),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.debug_nans(False),
        jax.numpy_rank_promotion("allow"),
        np.errstate(all="ignore"),  # NaN is how a method declines, and ±∞ are logs like others.
    ):
        yield


def enlarged(size: int, pieces: float = np.inf) -> int:
    """The size of a piece of work here, given its `size` on a CPU and how many the job has."""
    if on_cpu():
        return size
    return size * next((f for f in _ACCELERATOR_FACTORS if f >= pieces), _ACCELERATOR_FACTORS[-1])
