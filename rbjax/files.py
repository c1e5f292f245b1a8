"""Problems as .json and .npz files."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rbjax import instances, storage
from rbjax.errors import InputError, ResultWarning, choose
from rbjax.problems.layout import AmbiguousAxes
from rbjax.problems.model import Problem, RestlessBandit, WeaklyCoupledMDP, require_problem

SUFFIXES = (".json", ".npz")
_SHARED_KEYS = ("transitions", "rewards", "axes", "population", "fractions", "horizon", "discount", "start")
_BANDIT_KEYS = ("budget_fraction", "constraint")
_COUPLED_KEYS = ("costs", "budgets_per_arm")


def load(source: storage.PathLike, /, **parameters: object) -> Problem:
    """Reads a problem from a file, or makes a built-in one.

    Args:
        source: A .json or .npz file, or a name that `rbjax instances` lists.
        parameters: Those of a built-in problem, or keys that are added to a file's own or take their place. Any
            problem takes `budget_fraction`, `constraint`, `horizon`, `discount` and `start`.

    Returns:
        The problem.

    Example:
        >>> rbjax.load("flappy-bird", k=3).states
        24
    """
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        if suffix or len(path.parts) > 1:
            raise InputError(f"{path} is not a problem file: its name must end in .json or .npz.")
        return instances.build(str(source), parameters)
    data = {key: value for key, value in read(path).items() if key.strip().lower() not in parameters} | parameters
    try:
        problem = from_dict(data, name=path.stem)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if problem.note:
        warnings.warn(problem.note, ResultWarning, stacklevel=2)
    return problem


def read(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".json":
        return storage.read_json(path)
    return {key: array if array.ndim else array[()] for key, array in storage.read_arrays(path).items()}


def from_dict(data: Mapping[str, Any], name: str) -> Problem:
    values = {choose("key", key, _SHARED_KEYS + _BANDIT_KEYS + _COUPLED_KEYS): data[key] for key in data}
    if len(values) < len(data):
        raise InputError(f"One key is spelled in two ways among: {', '.join(data)}. Keep one of them.")
    coupled = any(key in values for key in _COUPLED_KEYS)
    if coupled and any(key in values for key in _BANDIT_KEYS):
        raise InputError(
            "Give either budget_fraction and constraint (a restless bandit), "
            "or costs and budgets_per_arm (a weakly coupled MDP), not keys of both."
        )
    for key in ("transitions", "rewards", *(_COUPLED_KEYS if coupled else ["budget_fraction"])):
        if key not in values:
            raise InputError(f"The key {key!r} is missing. Add it.")
    kind: Callable[..., Problem] = WeaklyCoupledMDP if coupled else RestlessBandit
    try:
        return kind(**values, name=name)
    except AmbiguousAxes as ambiguity:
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
    if choose("file ending", path.suffix, SUFFIXES) == ".npz":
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
