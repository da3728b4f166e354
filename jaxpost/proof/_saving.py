"""Saving a certificate without losing what its file already holds."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxpost.files import (
    Table,
    locked,
    numbers,
    parse_problem,
    read_table,
    reserve_beside,
    write_whole,
)


class Stored(NamedTuple):
    """A certificate's file, taken at its word."""

    exact: Table
    mode_count: int
    table: Table

    @staticmethod
    def at(path: Path) -> "Stored | None":
        """None if the file is no certificate."""
        try:
            table = read_table(path)
            return Stored(parse_problem(table), len(numbers("modes", table.get("modes"))), table)
        except (ValueError, OSError):
            return None

    def covers(self, other: "Stored") -> bool:
        """Whether it is about the same problem, and says all that the other says."""
        return (
            self.exact | {"n_max": other.exact["n_max"]} == other.exact
            and self.exact["n_max"] >= other.exact["n_max"]
            and all(self.table[key] or not other.table.get(key) for key in ("proved", "all_n"))
            and all(key in self.table for key in ("not_log_concave", "name") if key in other.table)
        )


def _write_beside(path: Path, tag: str, content: bytes) -> Path:
    beside = reserve_beside(path, tag)
    try:
        write_whole(beside, content)
    except OSError as error:
        beside.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    return beside


def save_keeping(path: Path, content: bytes, outranks: Callable[[Stored], bool], tag: str) -> Path:
    """Put the certificate at `path` or beside it, and return where it is."""
    path = path.resolve() if path.is_symlink() else path
    new = _write_beside(path, tag, content)
    with locked(path):
        ours, theirs = Stored.at(new), Stored.at(path)
        if not (path.exists() and path.stat().st_size) or (ours and theirs and ours.covers(theirs)):
            return new.replace(path)
        if theirs and outranks(theirs):
            # A copy, so that others never find the name empty.
            earlier = _write_beside(path, "earlier", path.read_bytes())
            print(f"The certificate that was in {path} is kept in {earlier}.", file=sys.stderr)
            return new.replace(path)
    held = f"another certificate (modes: {theirs.mode_count})" if theirs else "something else"
    print(
        f"{path} holds {held}, and is left as it is. This certificate is saved in {new}. "
        "To replace a file, use --overwrite, or overwrite=True in Python.",
        file=sys.stderr,
    )
    return new
