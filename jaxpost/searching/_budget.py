"""When a search stops."""

import contextlib
import math
import signal
import time
from collections.abc import Iterator


class Budget:
    """Rounds and seconds, either of which may be infinite.

    The clock starts when it is first read, which is after the compiler's work.
    """

    def __init__(self, rounds: float, seconds: float) -> None:
        self.rounds, self.seconds, self.began = rounds, seconds, math.inf
        self.rounds_done, self.interrupted = 0, False

    def spent(self) -> float:
        """The share that is used up."""
        self.began = min(self.began, time.monotonic())
        return max(self.rounds_done / self.rounds, (time.monotonic() - self.began) / self.seconds)

    def is_over(self) -> bool:
        return self.interrupted or self.spent() >= 1


@contextlib.contextmanager
def ending_on_interrupt(budget: Budget) -> Iterator[None]:
    """Let the first Ctrl-C end the budget, and only the second raise.

    An exception could arrive anywhere, such as in the proof, and would lose the find.
    """

    def note(*_: object) -> None:
        budget.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
            signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is note:
            signal.signal(signal.SIGINT, signal.default_int_handler)
