"""Progress on standard error: a bar on a terminal, and otherwise a line now and then.

The time left is the work that is left over the recent rate of work, so neither setting up nor compiling distorts it.
"""

import bisect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

_TICK_SECONDS = 0.25
_SECONDS_FOR_A_RATE = 1.0
_FIRST_LINES, _LONGEST_SILENCE, _WORTH_A_LINE = (5, 10, 30), 600, 5  # Seconds.


class _Mark(NamedTuple):
    """So much work was `done` at that `time`."""

    time: float
    done: float


class Progress:
    """Counts work, from any thread. Its `clock` gives seconds. It says nothing unless it `is_shown`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic, is_shown: bool = False) -> None:
        self._is_shown = is_shown
        self.text, self._clock, self._lock = "", clock, threading.Lock()
        self._began = self._part_began = clock()
        self._total = self._foreseen = self._done = 0.0
        self._marks, self._rows_done, self._rows_now, self._rows = list[_Mark](), 0, 1, 1

    def begin_part(self, text: str, done: int, now: int, rows: int) -> None:
        """Says that `now` more of a study's `rows` are begun, when so many are `done`."""
        with self._lock:
            self.text, self._rows_done, self._rows_now, self._rows = text, done, now, rows
            self._total = self._foreseen = self._done = 0.0
            self._marks, self._part_began = [], self._clock()

    def say(self, line: str) -> None:
        """Prints a line that stays. If that fails, the work goes on."""
        if self._is_shown:
            with suppress(OSError):
                print(line, file=sys.stderr, flush=True)

    def expect(self, work: float) -> None:
        """Adds to the work that is to be done."""
        self._total += work

    def foresee(self, work: float) -> None:
        """Says how much more is likely to be asked for afterwards."""
        self._foreseen = work

    def advance(self, work: float) -> None:
        """Adds to the work that has been done."""
        with self._lock:
            self._done, now = self._done + work, self._clock()
            if len(self._marks) > 1 and now - self._marks[-2].time < (now - self._began) / 200:
                self._marks.pop()
            self._marks.append(_Mark(now, self._done))

    @property
    def elapsed(self) -> float:
        """In seconds."""
        return self._clock() - self._began

    def seconds_left(self) -> float | None:
        """None until it can be told. Rows that have not been begun are taken to last as long as the others."""
        with self._lock:
            now, marks, later = self._clock(), list(self._marks), self._rows - self._rows_done - self._rows_now
        if len(marks) < 2 or marks[-1].time - marks[0].time < _SECONDS_FOR_A_RATE:
            per_row = (self._part_began - self._began) / self._rows_done if self._rows_done else None
            return per_row and max(per_row * self._rows_now - (now - self._part_began), 0) + per_row * later
        # The first third may hold compiling.
        recent = marks[min(bisect.bisect(marks, ((2 * marks[0].time + marks[-1].time) / 3,)), len(marks) - 2)]
        pace = (marks[-1].time - recent.time) / max(marks[-1].done - recent.done, 1e-9)
        left = max((self._total + self._foreseen - marks[-1].done) * pace - (now - marks[-1].time), 0)
        return left + later * (now - self._began + left) / (self._rows_done + self._rows_now)

    def status(self) -> str:
        """One line."""
        left = self.seconds_left()
        outlook = "setting up" if left is None else f"about {duration(left)} left"
        return f"{self.text}{': ' * bool(self.text)}{duration(self.elapsed)} so far, {outlook}"


def duration(seconds: float) -> str:
    """Rounded as a person would say it."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 4 * 86_400 else f"{seconds / 86_400:,.0f} days"


@contextmanager
def progress_bar(shown: bool | None) -> Iterator[Progress]:
    """Unless it is not to be `shown`. Work that takes only a few seconds prints no line."""
    is_shown = shown is None or bool(shown)
    progress, finished = Progress(is_shown=is_shown), threading.Event()
    if not is_shown:
        yield progress
        return
    display = _draw_bar if sys.stderr.isatty() else _print_lines
    show = threading.Thread(target=display, args=(progress, finished), daemon=True)
    show.start()
    try:
        yield progress
    finally:
        finished.set()
        show.join()


def _print_lines(progress: Progress, finished: threading.Event) -> None:
    due = 0.0
    while True:
        due = next((time for time in _FIRST_LINES if time > due), due + min(2 * due, _LONGEST_SILENCE))
        if finished.wait(due - progress.elapsed):
            return
        left = progress.seconds_left()
        if due > _FIRST_LINES[0] if left is None else left > _WORTH_A_LINE:
            print(progress.status(), file=sys.stderr, flush=True)


def _draw_bar(progress: Progress, finished: threading.Event) -> None:
    if finished.wait(_TICK_SECONDS):
        return
    from rich import console
    from rich import progress as bars

    columns = (bars.BarColumn(bar_width=20), bars.TextColumn("{task.description}", markup=False))
    with bars.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(progress.status(), total=None)
        while not finished.wait(_TICK_SECONDS):
            left, elapsed = progress.seconds_left(), progress.elapsed
            bar.update(task, description=progress.status(), completed=elapsed, total=left and elapsed + left)
