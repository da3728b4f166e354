import gc
import os
import signal
import sys

import jax
import numpy as np
import pytest

from jaxpost.cli import main

LEAST_SECONDS_TO_KEEP = 0.05

# A shell ignores Ctrl-C in a job that it runs in the background, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    """Keep compiled code between runs, since most of the time goes on compiling.

    The environment carries the settings to the workers and to the commands that tests start.
    """
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.cache.mkdir("jax")))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = str(LEAST_SECONDS_TO_KEEP)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", LEAST_SECONDS_TO_KEEP)


@pytest.fixture(autouse=True)
def _spare_the_collector():
    # JAX keeps millions of objects, which each full collection would walk again.
    gc.freeze()


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.fixture
def compilations():
    """A list that grows by one with each compilation."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(duration)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command in an empty folder, for its exit code, its output and its messages."""

    def run(words, *files):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["jaxpost", *words.split(), *map(str, files)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
