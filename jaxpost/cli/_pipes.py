"""Output whose reader may leave early, as `head` does."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


class _Pipe:
    """A stream that discards what nobody is left to read."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            # What is still buffered must have somewhere to go when Python exits.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def write(self, text: str) -> int:
        with self._forgiving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiving():
            self._stream.flush()


@contextlib.contextmanager
def outlasting_readers() -> Iterator[None]:
    """A closed pipe then loses only text. The command writes its files and keeps its exit code."""
    streams = sys.stdout, sys.stderr
    # A stream is None if the command was started without it.
    sys.stdout, sys.stderr = pipes = [stream and _Pipe(stream) for stream in streams]
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for pipe in filter(None, pipes):
            pipe.flush()
