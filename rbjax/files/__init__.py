"""Problems as files. docs/formats.md describes each kind."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rbjax import instances, storage
from rbjax.errors import InputError, ResultWarning, choose
from rbjax.files import keys, sheets, tables
from rbjax.problems.constructors import RestlessBandit, WeaklyCoupledMDP
from rbjax.problems.layout import AmbiguousAxes
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.names import is_labelled

SAVED_AS = (".json", ".npz")
SUFFIXES = (*SAVED_AS, ".csv", ".tsv", ".mat", ".npy")
MAX_INSTANCES = 10**5


def load(source: Any, /, **parameters: object) -> Problem:
    """Reads a problem from a file or a table, or makes a built-in one.

    Args:
        source: A .json, .npz, .csv, .tsv, .mat or .npy file, a pandas frame in the layout of a CSV file, or a name that
            `rbjax instances` lists.
        parameters: Those of a built-in problem, or keys that are added to a file's own or take their place. Any problem
            takes `budget`, `budget_fraction`, `constraint`, `horizon`, `discount` and `start`.

    Returns:
        The problem.

    Example:
        >>> rbjax.load("flappy-bird", k=3).states
        24
    """
    values = {keys.spelling(key): keys.from_text(key, value) for key, value in parameters.items()}
    if is_labelled(source):
        problem = from_dict(keys.merged(tables.keys_of(sheets.from_frame(source), values), values), name="table")
    elif not isinstance(source, str | Path):
        raise InputError(f"Expected a file, a built-in name or a pandas frame, but got {source!r:.60}.")
    elif (path := Path(source).expanduser()).suffix or len(path.parts) > 1:
        problem = _from_file(path, values)
    else:
        problem = instances.build(str(source), values)
    if problem.note:
        warnings.warn(problem.note, ResultWarning, stacklevel=2)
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


def _from_file(path: Path, values: dict[str, Any]) -> Problem:
    if path.suffix.lower() not in SUFFIXES:
        remedy = " Save the sheet as CSV UTF-8." * (path.suffix.lower() in (".xlsx", ".xls", ".ods"))
        raise InputError(f"{path} is not a problem file: its name must end in one of {', '.join(SUFFIXES)}.{remedy}")
    content = storage.read_text(path) if path.suffix.lower() in (".csv", ".tsv") else read(path)
    try:
        data = (
            tables.keys_of(sheets.from_text(content, tables.HEADERS), values) if isinstance(content, str) else content
        )
        return from_dict(keys.merged(data, values), name=path.stem, may_lack_axes=path.suffix.lower() in SAVED_AS)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read(path: Path) -> dict[str, Any]:
    """The keys of a file that holds arrays."""
    if (suffix := path.suffix.lower()) == ".json":
        return storage.read_json(path)
    if suffix == ".npy":
        return {"transitions": storage.read_array(path)}
    if suffix == ".mat":
        return {key: _from_matlab(value) for key, value in storage.read_matlab(path).items()}
    return {key: array if array.ndim else array[()] for key, array in storage.read_arrays(path).items()}


def _from_matlab(value: Any) -> Any:
    """Cell arrays become lists, and the rows of a character matrix lose their padding."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        return [_from_matlab(item) for item in value]
    return np.strings.strip(value) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value


def from_dict(data: Mapping[str, Any], name: str, may_lack_axes: bool = False) -> Problem:
    """The problem with these keys."""
    values = keys.merged(data, {})
    coupled = any(key in values for key in keys.OF_COUPLED)
    if coupled and any(key in values for key in keys.OF_BANDIT):
        raise InputError(
            "Give either budget or budget_fraction and constraint (a restless bandit), "
            "or costs and budgets_per_arm (a weakly coupled MDP), not keys of both."
        )
    budget = keys.OF_COUPLED if coupled else ["budget" if "budget" in values else "budget_fraction"]
    for key in ("transitions", "rewards", *budget):
        if key not in values:
            other = ", or give budget, a whole number of arms" * (key == "budget_fraction")
            raise InputError(
                f"The key {key!r} is missing. Add it, as with --set {key}=... or load(..., {key}=...){other}."
            )
    kind: Callable[..., Problem] = WeaklyCoupledMDP if coupled else RestlessBandit
    try:
        return kind(**values, name=name)
    except AmbiguousAxes as ambiguity:
        if not may_lack_axes:
            raise
        # The first release saved no axes, and its files must open as they were meant.
        note = (
            f'{name} has no key "axes", so it was read as transitions[s][a][s\'], with {ambiguity.by_state}. '
            'If that is right, add "axes": "sas". If it lists one matrix for each action, add "axes": "ass".'
        )
        return kind(**values | {"axes": "sas"}, name=name).noting(note)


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
        storage.write_text(path, to_text(require_problem(problem)))


def to_text(problem: Problem) -> str:
    """JSON with one row of numbers a line, for editing."""
    entries = [f'  "{key}": {_rows(value, "  ")}' for key, value in problem.to_dict().items()]
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _rows(value: Any, margin: str) -> str:
    if getattr(value, "ndim", 0) < 2:
        return storage.to_json(value, indent=None)
    inner = margin + "  "
    return "[\n" + ",\n".join(inner + _rows(row, inner) for row in value) + f"\n{margin}]"
