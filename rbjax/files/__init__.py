"""Problems as files. docs/formats.md describes each kind."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rbjax import instances, storage
from rbjax.errors import InputError, ResultWarning, choose, spelling
from rbjax.files import keys, matrices, saved, sheets, tables, unread
from rbjax.problems import layout
from rbjax.problems.constructors import RestlessBandit, WeaklyCoupledMDP
from rbjax.problems.layout import AmbiguousAxes
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.names import is_labelled
from rbjax.problems.timetable import BY_STEP

SAVED_AS = (".json", ".npz")
SUFFIXES = (*SAVED_AS, *sheets.SUFFIXES, sheets.WORKBOOK, ".mat", ".npy")
MAX_INSTANCES = 10**5


def load(source: Any, /, **parameters: object) -> Problem:
    """Reads a problem from a file or a table, or makes a built-in one.

    Args:
        source: A .json, .npz, .csv, .tsv, .txt, .xlsx, .mat or .npy file, a pandas frame in the layout of a CSV
            file, or a name that `rbjax instances` lists.
        parameters: Those of a built-in problem, or keys that are added to a file's own or take their place. Any problem
            takes `budget`, `budget_fraction`, `constraint`, `horizon`, `discount`, `start`, `draw_start`,
            `terminal_rewards` and the keys that are by step.

    Returns:
        The problem.

    Example:
        >>> rbjax.load("flappy-bird", k=3).states
        24
    """
    values = {spelling(key): keys.from_text(key, value) for key, value in parameters.items()}
    if is_labelled(source):
        problem, notes = _from_table(sheets.from_frame(source), values, "table")
    elif not isinstance(source, str | Path):
        raise InputError(f"Expected a file, a built-in name or a pandas frame, but got {source!r:.60}.")
    elif (path := Path(source).expanduser()).suffix or len(path.parts) > 1:
        problem, notes = _from_file(path, values)
    else:
        problem, notes = instances.build(str(source), values), []
    for note in notes:
        warnings.warn(note, ResultWarning, stacklevel=2)
    return problem.loaded_with(keys.single_values(values))


def sweep(source: Any, /, **parameters: object) -> list[Problem]:
    """Loads a problem for every combination of some parameters. In a study, they become columns of the table.

    Args:
        source: As in `load`.
        parameters: As in `load`, but one that is a single value there may be a list or a range here, or text such as
            "0,1,2" or "0..199".

    Returns:
        The problems.

    Example:
        >>> [problem.states for problem in rbjax.sweep("dirichlet", states=[3, 4], seed=range(2))]
        [3, 3, 4, 4]
    """
    choices = [keys.choices(key, value, MAX_INSTANCES) for key, value in parameters.items()]
    if (count := np.prod(list(map(len, choices)), dtype=float)) > MAX_INSTANCES:
        raise InputError(f"Those lists make {count:,.0f} problems, and the limit is {MAX_INSTANCES:,}. Shorten them.")
    return [load(source, **dict(zip(parameters, values, strict=True))) for values in itertools.product(*choices)]


def _from_file(path: Path, values: dict[str, Any]) -> tuple[Problem, list[str]]:
    """The problem, and warnings of how the file was read."""
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        remedy = " Save the sheet as .xlsx, or as CSV UTF-8." * (suffix in (".xls", ".ods"))
        raise InputError(f"{path} is not a problem file: its name must end in one of {', '.join(SUFFIXES)}.{remedy}")
    content = read(path)
    try:
        if suffix == sheets.WORKBOOK:
            problem, notes = _from_table(sheets.from_workbook(content, tables.HEADERS), values, path.stem)
        elif isinstance(content, dict):
            problem, notes = _from_keys(path, content, values)
        elif isinstance(content, str) and (sheets.has_header(content, tables.HEADERS) or not matrices.is_bare(content)):
            problem, notes = _from_table(sheets.from_text(content, tables.HEADERS), values, path.stem)
        else:
            array = matrices.from_text(content) if isinstance(content, str) else content
            problem, notes = from_dict(matrices.completed(array, values), path.stem), []
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return problem, [f"{path}: {note}" for note in notes]


def _from_table(sheet: sheets.Sheet, values: dict[str, Any], name: str) -> tuple[Problem, list[str]]:
    data, notes = tables.keys_of(sheet, values)
    if layout.name_of((merged := keys.merged(data, values)).get("axes")) != "sas":
        raise InputError("A table's columns say what each number is, so axes does not apply to it. Leave axes out.")
    return from_dict(merged, name), notes


def _from_keys(path: Path, data: dict[str, Any], values: dict[str, Any]) -> tuple[Problem, list[str]]:
    known = {key: value for key, value in data.items() if keys.is_known(key)}
    if data and not known:
        raise InputError(
            f"It has the keys {', '.join(data):.200}, and a problem needs transitions and rewards. Rename them."
        )
    notes, merged = unread.key_notes([key for key in data if key not in known]), keys.merged(known, values)
    try:
        return from_dict(merged, path.stem), notes
    except AmbiguousAxes as ambiguity:
        if merged.get("transitions") is not data.get("transitions") or not saved.is_from_first_release(path, data):
            raise InputError(f"{ambiguity} In a file, axes is a key, and on the command line it is --axes.") from None
        if path.suffix.lower() == ".npz":
            # The first release called np.savez, and a user's own call can write the very same bytes.
            notes.append(
                "It has no key axes, and has the form in which rbjax 0.1 saved, so it was read as "
                f"transitions[s][a][s'], with {ambiguity.by_state}. If you wrote it with one matrix for each action, "
                'give axes="ass", and otherwise axes="sas".'
            )
        return from_dict(merged | {"axes": "sas"}, path.stem), notes


def read(path: Path) -> Any:
    """What a file holds: its keys, its one array, its pages or its text."""
    readers = {".json": storage.read_json, ".npz": _read_npz, ".mat": storage.read_matlab, ".npy": storage.read_array}
    readers[sheets.WORKBOOK] = storage.read_workbook
    return readers.get(path.suffix.lower(), storage.read_text)(path)


def _read_npz(path: Path) -> dict[str, Any]:
    return {key: array if array.ndim else array[()] for key, array in storage.read_arrays(path).items()}


def from_dict(data: Mapping[str, Any], name: str) -> Problem:
    """The problem with these keys."""
    values = keys.merged(data, {})
    coupled = any(key in values for key in keys.OF_COUPLED)
    if coupled and any(key in values for key in keys.OF_BANDIT):
        raise InputError(
            "Give either budget or budget_fraction, constraint and observed (a restless bandit), "
            "or costs and budgets_per_arm (a weakly coupled MDP), not keys of both."
        )
    found = {key.removesuffix(BY_STEP) for key in values}
    budget = ["costs", "budgets_per_arm"] if coupled else ["budget" if "budget" in found else "budget_fraction"]
    for key in ("transitions", "rewards", *budget):
        if key not in found:
            other = ", or give budget, a whole number of arms" * (key == "budget_fraction")
            raise InputError(
                f"The key {key!r} is missing. Add it, as with --set {key}=... or load(..., {key}=...){other}."
            )
    kind: Callable[..., Problem] = WeaklyCoupledMDP if coupled else RestlessBandit
    return kind(**values, name=name)


def save(problem: Problem, path: storage.PathLike) -> None:
    """Writes a problem to a file that `load` reads.

    Args:
        problem: The arms and their budgets.
        path: It must end in .json or .npz.

    Example:
        >>> rbjax.save(rbjax.load("adherence"), "mine.json")
        >>> rbjax.load("mine.json").name
        'mine'
    """
    path = Path(path).expanduser()
    if choose("file ending", path.suffix, SAVED_AS) == ".npz":
        storage.write_arrays(path, require_problem(problem).to_dict())
    else:
        storage.write_text(path, saved.to_text(require_problem(problem).to_dict()))
