"""Noticing a process that was forked after JAX had started its threads, which a fork leaves out."""

import os
import sys

_had_started = _is_stranded = False


def _before_fork() -> None:
    global _had_started
    # JAX has no public way to ask this without starting the threads.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _had_started = bridge is not None and bridge.backends_are_initialized()


def _in_child() -> None:
    global _is_stranded
    _is_stranded = _had_started


def watch() -> None:
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def require_threads() -> None:
    """Raise in a process where a computation would wait for ever."""
    if _is_stranded:
        raise RuntimeError(
            "this process was forked after JAX had started its threads, so a computation would "
            "hang. Start workers with spawn, as in multiprocessing.get_context('spawn').Pool()."
        )
