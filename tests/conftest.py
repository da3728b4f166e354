import gc
import signal
import sys

import jax
import numpy as np
import pytest

from jaxpost.cli import main

# A shell ignores Ctrl-C in a job that it runs in the background, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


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
def accelerator(monkeypatch):
    """Take the CPU for an accelerator, so that every job runs as one compiled program."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxpost.engine._drivers._LEAST_ACCELERATED_CELLS", 0)
    monkeypatch.setattr("jaxpost.engine._devices._ACCELERATOR_FACTORS", (1, 2))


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
