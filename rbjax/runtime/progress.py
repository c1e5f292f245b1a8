"""A progress bar on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Progress:
    """Counts work. With no `bar` it does nothing."""

    def __init__(self, bar: Any = None) -> None:
        self.bar, self.total = bar, 0.0
        self.task = bar and bar.add_task("", total=None)

    def describe(self, text: str) -> None:
        """Says what is being done."""
        if self.bar:
            self.bar.update(self.task, description=text)

    def expect(self, work: float) -> None:
        """Adds to the work that is to be done."""
        self.total += work
        if self.bar:
            self.bar.update(self.task, total=self.total)

    def advance(self, work: float) -> None:
        """Adds to the work that has been done."""
        if self.bar:
            self.bar.advance(self.task, work)


@contextmanager
def progress_bar(shown: bool | None) -> Iterator[Progress]:
    """By default it is shown on a terminal."""
    if not (sys.stderr.isatty() if shown is None else shown):
        yield Progress()
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    screen = console.Console(stderr=True)
    with progress.Progress(*columns, console=screen, transient=screen.is_terminal, redirect_stdout=False) as bar:
        yield Progress(bar)
