"""When a search stops, and what it shows meanwhile."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator


class Budget:
    """Rounds and seconds, either of which may be infinite."""

    def __init__(self, rounds: float, seconds: float) -> None:
        self.rounds, self.seconds, self.began = rounds, seconds, time.monotonic()
        self.rounds_done, self.interrupted = 0, False

    def spent(self) -> float:
        """The share that is used up."""
        return max(self.rounds_done / self.rounds, (time.monotonic() - self.began) / self.seconds)

    def is_over(self) -> bool:
        return self.interrupted or self.spent() >= 1


@contextlib.contextmanager
def ending_on_interrupt(budget: Budget) -> Iterator[None]:
    """Let the first Ctrl-C end the budget, and only the second raise.

    An exception could arrive anywhere, such as in the proof, and would lose the find.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def note(*_: object) -> None:
        budget.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def progress_bar(budget: Budget, name: str, shown: bool) -> Iterator[Callable[[str, float], None]]:
    """Yields a function that reports the stage and the best score, on standard error."""
    from rich import progress
    from rich.console import Console

    console, said = Console(stderr=True, quiet=not shown, highlight=False), set()
    is_live = console.is_terminal or console.is_jupyter
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    text = progress.TextColumn("{task.description}")
    bar = progress.Progress(
        *columns, text, console=console, disable=not (shown and is_live), redirect_stdout=False
    )
    task = bar.add_task("compiling", total=1)

    def report(stage: str, score: float) -> None:
        best = f"best {name}: {score:.4g}" if score > -math.inf else "no value yet"
        # A task that is complete would stop its clock before the proof.
        bar.update(task, completed=min(budget.spent(), 0.999), description=f"{stage}, {best}")
        if not is_live and best not in said:  # A log file gets one line for each gain.
            said.add(best)
            console.print(f"round {budget.rounds_done}, {best}")

    with bar:
        yield report
