"""A study's folder. docs/formats.md describes it."""

import json
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from rbjax import storage
from rbjax.errors import InputError
from rbjax.runtime import ledger
from rbjax.runtime.ledger import Piece
from rbjax.studies.study import EXPORTS, Study

FORMAT = 1
_MANIFEST, _RESULTS, _PARTS, _LOCK = "manifest.json", "results.npz", "parts", ".lock"
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_PER_SAVE = 0.5, 60.0, 100


class Store:
    """Saves replications as they finish, in files that are written once and never changed."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._pending = folder, list[Piece]()
        self._opened = self._due = time.monotonic()
        self._next = 1 + max((int(path.stem) for path in self._parts()), default=0)
        self.earlier = _read_results(folder)
        self.seconds = 0.0

    def pieces(self) -> Iterator[Piece]:
        for path in self._parts():
            try:
                yield from ledger.from_arrays(storage.read_arrays(path))
            except (KeyError, TypeError, ValueError):
                raise InputError(f"{path} is damaged. Delete it, and its replications will be run again.") from None

    def add(self, pieces: list[Piece]) -> None:
        self._pending += pieces
        if time.monotonic() >= self._due:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        began = time.monotonic()
        storage.write_arrays(self.folder / _PARTS / f"{self._next:08}.npz", ledger.to_arrays(self._pending))
        self._pending, self._next, now = [], self._next + 1, time.monotonic()
        self.seconds += now - began
        # A kill loses about 1% of the time so far, and saving takes about 1% of it.
        self._due = now + max(
            _SHORTEST_PAUSE, _PAUSE_PER_SAVE * (now - began), min((now - self._opened) / 100, _LONGEST_PAUSE)
        )

    def save(self, study: Study) -> None:
        """An unfinished study never takes the place of a finished one."""
        self.flush()
        if study.finished or not self.earlier.finished:
            began = time.monotonic()
            record = storage.to_json({"format": FORMAT} | study.to_record(), indent=None).encode()
            storage.write_arrays(self.folder / _RESULTS, {"record": np.frombuffer(record, np.uint8)} | study.arrays())
            self.seconds += time.monotonic() - began

    def _parts(self) -> list[Path]:
        return _parts(self.folder)


def _parts(folder: Path) -> list[Path]:
    return sorted((folder / _PARTS).glob("[0-9]" * 8 + ".npz"))


@contextmanager
def writing(out: storage.PathLike, problems: Mapping[str, str], variants: Collection[str] = ()) -> Iterator[Store]:
    """The store in `out`, for problems with these labels and fingerprints. Whatever ends it, work is saved.

    `variants` are the fingerprints of those problems under the study's other budgets.
    """
    folder = Path(out).expanduser()
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another process is writing to {folder}. Wait for it, or use another folder.") from None
    except NotImplementedError:
        raise InputError(f"The file system of {folder} has no locks, which a study needs. Use another.") from None
    except OSError as error:
        raise InputError(f"Cannot use {folder} as the study's folder: {error.strerror}. Choose another.") from None
    try:
        _claim(folder, problems, variants)
        store = Store(folder)
        try:
            yield store
        finally:
            store.flush()
    finally:
        lock.release()


def _claim(folder: Path, problems: Mapping[str, str], variants: Collection[str]) -> None:
    for label, fingerprint in _problems_held(folder).items():
        if fingerprint not in (*problems.values(), *variants):
            raise InputError(f"{folder} holds a study of a different problem ({label}). Use another folder.")
    storage.write_text(folder / _MANIFEST, storage.to_json({"format": FORMAT, "problems": dict(problems)}))


def _problems_held(folder: Path) -> dict[str, str]:
    """The labels and fingerprints of the problems in a folder. If its manifest is lost, its results tell."""
    if (folder / _MANIFEST).exists():
        return _manifest(folder)["problems"]
    taken = [name for name in (_RESULTS, _PARTS, *EXPORTS) if (folder / name).exists()]
    if not taken:
        return {}
    if (problems := _problems_in_results(folder)) is None:
        raise InputError(f"{folder} is not a study's folder, and its {taken[0]} would be overwritten. Use another.")
    return problems


def _problems_in_results(folder: Path) -> dict[str, str] | None:
    """None unless the folder holds the results of a study."""
    try:
        return {label: held["fingerprint"] for label, held in _read_results(folder).provenance["problems"].items()}
    except (InputError, KeyError, TypeError, AttributeError):
        return None


def _manifest(folder: Path) -> dict[str, Any]:
    if not (folder / _MANIFEST).is_file():
        raise InputError(f"{folder} is not a study's folder: it has no {_MANIFEST}. Give the folder that --out named.")
    manifest = storage.read_json(folder / _MANIFEST)
    if not isinstance(manifest.get("format"), int) or not isinstance(manifest.get("problems"), dict):
        raise InputError(f"{folder / _MANIFEST} is not a study's manifest. Use another folder.")
    if manifest["format"] != FORMAT:
        raise InputError(
            f"{folder} has format {manifest['format']}, and this rbjax reads up to {FORMAT}. Upgrade rbjax."
        )
    return manifest


def load_study(folder: storage.PathLike) -> Study:
    """Reads a study that was saved with `out`. Rows that were not done yet have the status `unfinished`."""
    folder = Path(folder).expanduser()
    if (folder / _MANIFEST).exists() or _problems_in_results(folder) is None:
        _manifest(folder)
    return _read_results(folder)


def _read_results(folder: Path) -> Study:
    if not (path := folder / _RESULTS).exists():
        return Study([], [], [], {})
    remedy = "Delete that file and run the study again: its replications are kept apart, and will be reused."
    try:
        arrays = storage.read_arrays(path)
        record = json.loads(arrays.pop("record").tobytes())
        if record["format"] != FORMAT:
            raise ValueError("another format")
        return Study.from_saved(record, arrays)
    except (KeyError, ValueError, TypeError, AttributeError, IndexError):
        raise InputError(f"{path} is damaged. {remedy}") from None
