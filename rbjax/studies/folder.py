"""A study's folder. docs/formats.md describes it."""

import json
import re
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rbjax import __version__, storage
from rbjax.errors import InputError, ResultWarning
from rbjax.estimation.rows import key_of
from rbjax.problems.model import Problem
from rbjax.reports import summary
from rbjax.runtime.parts import Parts
from rbjax.studies.lock import locked
from rbjax.studies.study_result import EXPORTS, Study
from rbjax.studies.suspects import release_of, with_suspects

FORMAT = 1
_MANIFEST, _RESULTS, _PARTS, _EARLIER = "manifest.json", "results.npz", "parts", "earlier"


class Folder:
    """A study's folder that this process is writing. `seconds` is the time spent on its results so far."""

    def __init__(self, path: Path, require_lock: Callable[[], None], earlier: Study) -> None:
        self.path, self.parts, self._earlier = path, Parts(path / _PARTS, require_lock), earlier
        self.seconds, self._require_lock = 0.0, require_lock

    def save(self, study: Study) -> None:
        """Saves all work so far. An unfinished study never replaces a finished one."""
        self.parts.flush()
        if study.finished or not self._earlier.finished:
            began = time.monotonic()
            record, arrays = study.to_saved()
            text = storage.to_json({"format": FORMAT} | record, indent=None).encode()
            self._require_lock()
            storage.write_arrays(self.path / _RESULTS, {"record": np.frombuffer(text, np.uint8)} | arrays)
            self.seconds += time.monotonic() - began

    def finish(self, study: Study, min_arms: int) -> None:
        """Saves the finished study, and writes its exports."""
        if release_of(self._earlier) == __version__:
            self._keep_earlier_times(study)
        self.save(study)
        study.export(self.path, min_arms)

    def _keep_earlier_times(self, study: Study) -> None:
        """A row that reuses all of an earlier row's replications took at least as long as that did."""
        before = {
            key_of(row): (row.get("run_seconds"), rewards)
            for row, rewards in zip(self._earlier.rows, self._earlier.rewards, strict=True)
        }
        for row, rewards in zip(study.rows, study.rewards, strict=True):
            seconds, reused = before.get(key_of(row), (None, rewards))
            if isinstance(seconds, float) and len(rewards) and np.array_equal(rewards[: len(reused)], reused):
                row["run_seconds"] = max(row["run_seconds"], seconds)


@contextmanager
def writing(
    out: storage.PathLike, problems: Mapping[str, Problem], variants: Iterable[Problem] = ()
) -> Iterator[Folder]:
    """The folder `out`, locked for a study of these labelled problems. Whatever ends it, work is saved.

    `variants` are those problems under the study's other budgets.
    """
    folder = Path(out).expanduser()
    with locked(folder) as require_lock:
        opened = Folder(folder, require_lock, _claim(folder, problems, variants))
        try:
            yield opened
        finally:
            opened.parts.flush()


def require_usable(folder: Path, problems: Mapping[str, Problem], variants: Iterable[Problem]) -> Study:
    """Refuses a folder that holds anything but a study of these problems. It returns the results that it holds."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a folder for the study.")
    held, known = _problems_held(folder), {problem.fingerprint for problem in (*problems.values(), *variants)}
    earlier = _read_results(folder)
    # Another release may build a problem with other last digits. Its results are kept, so its label is enough.
    is_of_another_release = release_of(earlier) not in (None, __version__)
    for label, fingerprint in held.items():
        is_same = isinstance(fingerprint, str) and fingerprint in known
        if not is_same and not (is_of_another_release and label in problems):
            raise InputError(
                f"{folder} holds a study of a different problem ({label}). Use another folder. If your own code "
                "computes that problem, its last digits may differ between machines: keep it with rbjax.save."
            )
    return earlier


def _claim(folder: Path, problems: Mapping[str, Problem], variants: Iterable[Problem]) -> Study:
    """Returns the results that it holds."""
    earlier = require_usable(folder, problems, variants)
    if (release := release_of(earlier)) not in (None, __version__):
        _keep_copy(folder, folder / _EARLIER / re.sub(r"[^\w.]|^\.*$", "_", str(release)))
    fingerprints = {label: problem.fingerprint for label, problem in problems.items()}
    manifest = {"format": FORMAT, "version": __version__, "problems": fingerprints}
    storage.write_text(folder / _MANIFEST, storage.to_json(manifest))
    return earlier


def _keep_copy(folder: Path, copy: Path) -> None:
    """Of the results and exports, which could not be made again, as a folder that `load_study` opens."""
    for name in (*EXPORTS, _RESULTS):
        if (folder / name).is_file():
            with storage.replacing(copy / name) as file:
                file.write((folder / name).read_bytes())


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
    """Reads a saved study without simulating.

    Args:
        folder: What `out` named.

    Returns:
        The study. Rows that were not done yet have the status `unfinished`. Those that an earlier release may have
        got wrong have the reason in the column `suspect`, and a warning says so.

    Example:
        >>> _ = rbjax.study(rbjax.load("three-state"), "id", 100, replications=64, out="saved")
        >>> rbjax.load_study("saved").finished
        True
    """
    folder = Path(folder).expanduser()
    if (folder / _MANIFEST).exists() or _problems_in_results(folder) is None:
        _manifest(folder)
    study = with_suspects(_read_results(folder))
    for note in summary.notes([row | {"warnings": row["warnings"][-1:]} for row in study.rows if "suspect" in row]):
        warnings.warn(note, ResultWarning, stacklevel=2)
    return study


def _read_results(folder: Path) -> Study:
    if not (path := folder / _RESULTS).exists():
        return Study([], [], [], {})
    remedy = "Delete that file and run the study again: its replications are kept apart, and will be reused."
    try:
        arrays = storage.read_arrays(path, any_size=True)
        record = json.loads(arrays.pop("record").tobytes())
        if record["format"] != FORMAT:
            raise ValueError("another format")
        return Study.from_saved(record, arrays)
    except (KeyError, ValueError, TypeError, AttributeError, IndexError):
        raise InputError(f"{path} is damaged. {remedy}") from None
