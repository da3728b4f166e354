"""A progress bar on standard error."""

import contextlib
import datetime
import time
from collections.abc import Callable, Iterator

_STEADY_SECONDS = 2
_LOG_SECONDS = 10


@contextlib.contextmanager
def progress_bar(shown: bool) -> Iterator[Callable[[float, str, bool], None]]:
    """Yields `report(share done, text, is_news)`. A log file gets a line for each piece of news."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, quiet=not shown, highlight=False, markup=False)
    is_live = shown and (console.is_terminal or console.is_jupyter)
    columns = progress.BarColumn(20), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    words = progress.TextColumn("{task.description}", markup=False)
    bar = progress.Progress(
        *columns, words, console=console, disable=not is_live, redirect_stdout=False
    )
    task = bar.add_task("compiling", total=1)

    def report(share: float, text: str, is_news: bool) -> None:
        bar.update(task, completed=share, description=text)
        if is_news and not is_live:
            console.print(text, soft_wrap=True)

    with bar:
        yield report


class Pace:
    """Reports the rate and the time left, as measured after the first update, which compiles."""

    def __init__(self, total: int, report: Callable[[float, str, bool], None]) -> None:
        self.total, self.report = total, report
        self.first: tuple[float, int] | None = None
        self.logged = time.monotonic()

    def update(self, done: int, computed: int) -> None:
        """Of the points that are `done`, some were not `computed` by this run."""
        now, total = time.monotonic(), max(self.total, done)
        since, before = self.first = self.first or (now, computed)
        text, is_news = f"{done:,} of {total:,} points", now - self.logged > _LOG_SECONDS
        if now - since > _STEADY_SECONDS:
            rate = (computed - before) / (now - since)
            left = datetime.timedelta(seconds=round((total - done) / rate))
            text += f", {rate:,.{0 if rate > 10 else 2}f} a second, {left} left"
        self.logged = now if is_news else self.logged
        self.report(done / total, text, is_news)
