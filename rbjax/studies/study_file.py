"""A study as a TOML file. docs/formats.md describes it."""

import inspect
from pathlib import Path
from typing import Any

from rbjax import files, storage
from rbjax.arguments import labelled
from rbjax.errors import InputError, choose
from rbjax.objectives.settings import OPTIONS, Settings
from rbjax.policies import names
from rbjax.policies.planned import Planned
from rbjax.studies.study import study

_ONLY_IN_A_CALL = ("unvisited", "scheduler", "out", "progress")
_KEYS = [name for name in inspect.signature(study).parameters if name not in _ONLY_IN_A_CALL]


def read_study(path: storage.PathLike) -> dict[str, Any]:
    """Reads a study that is written as a TOML file. Files that it names are found beside it.

    Args:
        path: The file.

    Returns:
        The keyword arguments for `study`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("paper.toml").write_text('problems = ["three-state"]')
        >>> list(rbjax.read_study("paper.toml"))
        ['problems', 'policies']
    """
    path = Path(path).expanduser()
    data = storage.read_toml(path)
    try:
        values = {choose("key", key, _KEYS): value for key, value in data.items()}
        if "problems" not in values:
            raise InputError("The key 'problems' is missing. Add it, as in: problems = [\"flappy-bird\"].")
        values["problems"] = _entries(values["problems"], "problem", path.parent, _problem)
        values["policies"] = _entries(values.get("policies", "id"), "policy", path.parent, _policy)
        Settings.checked(**{key: values[key] for key in OPTIONS if key in values})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return values


def _problem(source: str, folder: Path, options: dict[str, Any]) -> Any:
    values = {key: _beside(value, folder) if isinstance(value, str) else value for key, value in options.items()}
    problems = files.sweep(_beside(source, folder), **values)
    return problems[0] if len(problems) == 1 else problems


def _policy(name: str, folder: Path, options: dict[str, Any]) -> Any:
    model = options.pop("model", None)
    policy = names.resolve(_beside(name, folder), options=options, folder=folder)
    return policy if model is None else Planned(policy, files.load(_beside(str(model), folder)))


def _beside(name: str, folder: Path) -> str:
    return str(folder / Path(name).expanduser()) if name.lower().endswith(files.SUFFIXES) else name


def _entries(listed: Any, key: str, folder: Path, make: Any) -> dict[str, Any]:
    """From a name, a list of names, or a table of labels, each with a name or a table of options."""
    if not isinstance(listed, dict):
        given = listed if isinstance(listed, list) else [listed]
        if not all(isinstance(name, str) for name in given):
            raise InputError(f"A list holds only names. To give a {key} options, make it a table under a label.")
        listed = labelled(f"The {key} list", given, names.label_of if key == "policy" else lambda name: Path(name).stem)
    made = {}
    for label, entry in listed.items():
        options = dict(entry) if isinstance(entry, dict) else {key: entry}
        if not isinstance(name := options.pop(key, label), str):
            raise InputError(f"{label} must name a {key}, but is {name!r}. Settings go above the first [table].")
        made[label] = make(name, folder, options)
    return made
