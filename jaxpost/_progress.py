"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator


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
