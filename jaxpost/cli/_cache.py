"""Compiled code that outlasts a command. The library by itself keeps none on disk."""

import os
import warnings

import platformdirs

# A command adds a few hundred kilobytes, so this holds hundreds. JAX drops the least recently used.
_MOST_BYTES = 2**28


def _usable_folder() -> str | None:
    folder = platformdirs.user_cache_path("jaxpost", appauthor=False) / "jax"
    # What lies here is run as code, so nobody else may write to it.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A killed command can leave an entry without its time of last use. The entry may be cut short,
    # and JAX stores nothing more while it is there.
    names = set(os.listdir(folder))
    for name in names:
        if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
            (folder / name).unlink(missing_ok=True)
    return str(folder) if os.access(folder, os.W_OK) else None


def keep_compiled_code() -> None:
    """Turn on JAX's persistent cache, by the variables that JAX reads when it is imported."""
    # A cache that fails, as on a full disk, costs only time.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder = _usable_folder()
    except (OSError, RuntimeError):  # The latter is for a user who has no home.
        return
    if folder:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
        # XLA's further caches for a GPU would lie outside that bound.
        os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
