"""How compiled code is kept, for the tests and for the examples in the docs."""

import os

import jax

LEAST_SECONDS_TO_KEEP = 0.05


def pytest_configure(config):
    """Keep compiled code between runs, since most of the time goes on compiling.

    The environment carries the settings to the workers and to the commands that tests start.
    """
    default = config.rootpath / ".pytest_cache" / "jax"
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(default))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = str(LEAST_SECONDS_TO_KEEP)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", LEAST_SECONDS_TO_KEEP)


def pytest_runtest_teardown(item, nextitem):
    # The tests' own `jit` programs take memory maps, which the library's bound does not cover.
    if nextitem is not None and nextitem.path != item.path:
        jax.clear_caches()
