"""Saves replications as they finish, in files that are written once and never changed."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rbjax import storage
from rbjax.errors import InputError
from rbjax.runtime import ledger
from rbjax.runtime.ledger import Piece

_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_SAVE = 0.5, 60.0, 100


class Parts:
    """The numbered files in one folder. `seconds` is the time spent writing them so far."""

    def __init__(self, folder: Path, require_lock: Callable[[], None] = lambda: None) -> None:
        self.folder, self._pending, self._require_lock = folder, list[Piece](), require_lock
        self._opened = self._due = time.monotonic()
        self._next = 1 + max((int(path.stem) for path in self._paths()), default=0)
        self.seconds = 0.0

    def pieces(self) -> Iterator[Piece]:
        """All that has been saved."""
        for path in self._paths():
            try:
                yield from ledger.from_arrays(storage.read_arrays(path, any_size=True))
            except (KeyError, TypeError, ValueError):
                raise InputError(f"{path} is damaged. Delete it, and its replications will be run again.") from None

    def add(self, pieces: list[Piece]) -> None:
        """Saves them soon."""
        self._pending += pieces
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        """Saves all that is waiting, now."""
        if not self._pending:
            return
        began = time.monotonic()
        self._require_lock()
        storage.write_arrays(self.folder / f"{self._next:08}.npz", ledger.to_arrays(self._pending))
        self._pending, self._next, now = [], self._next + 1, time.monotonic()
        self.seconds += now - began
        # A kill loses about 1% of the time so far, and saving takes about 1% of it.
        affordable_loss = min((now - self._opened) / 100, _LONGEST_PAUSE)
        self._due = now + max(_SHORTEST_PAUSE, _PAUSE_PER_SAVE * (now - began), affordable_loss)

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]" * 8 + ".npz"))
