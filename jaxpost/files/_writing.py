"""Writing files so that a failure loses nothing."""

import contextlib
import itertools
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from jaxpost.files._table import Table

DRAFTS = ".jaxpost-*.part"
_STALE_SECONDS = 10  # A lock is held for milliseconds, unless its process was killed.


def as_json(table: Table) -> str:
    """One key on each line, with fractions as strings."""
    lines = (
        f"  {json.dumps(key)}: {json.dumps(value, default=str)}" for key, value in table.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}"


def check_writable(name: str, path: Path, suffixes: tuple[str, ...]) -> None:
    """Refuse, before any work is done, a path that the result could not be written to."""
    if path.suffix.lower() not in suffixes:
        *others, last = suffixes
        listing = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(f"{name} must name a {listing} file, but it is {path}")
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"{name} names a file in {path.parent}, which is not a folder")
    if path.is_dir():
        raise ValueError(f"{name} must name a file, but {path} is a folder")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"{name} names {path}, which you have no permission to write")


def write_whole(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write under a hidden name, sync and rename, so that `path` is never seen half written.

    Without `replace`, a file that is there already raises `FileExistsError`.
    """
    path = path.resolve()
    draft = path.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        (os.replace if replace else os.link)(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _reserve(path: Path) -> bool:
    """Make an empty file, unless the name is taken. Of several processes only one can succeed."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Take turns at a file with other threads and processes, on any file system."""
    lock, deadline = path.with_name(f".{path.name}.lock"), time.monotonic() + _STALE_SECONDS
    while not _reserve(lock) and time.monotonic() < deadline:
        time.sleep(0.01)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def reserve_beside(path: Path, tag: str) -> Path:
    """A new empty file, such as found-new-1.json beside found.json."""
    names = (path.with_stem(f"{path.stem}-{tag}-{i}") for i in itertools.count(1))
    return next(filter(_reserve, names))
