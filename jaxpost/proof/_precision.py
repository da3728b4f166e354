"""FLINT's working precision, which is one setting for the whole process."""

import contextlib
from collections.abc import Iterator

from flint import ctx

from jaxpost.engine import new_lock

_LOCK = new_lock()


@contextlib.contextmanager
def working_precision(bits: int) -> Iterator[None]:
    """Threads take turns, or each would work at another's precision and then restore it."""
    with _LOCK, ctx.workprec(bits):
        yield
