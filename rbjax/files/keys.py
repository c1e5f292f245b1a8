"""The keys of a problem, and their values as users type them."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rbjax import storage
from rbjax.errors import InputError, choose, spelling
from rbjax.files import matrices, sheets
from rbjax.problems.timetable import BUDGET_KEYS, BY_STEP, overridden
from rbjax.problems.validation import flag

OF_BANDIT = (*BUDGET_KEYS, "constraint", "observed")
OF_COUPLED = ("costs", "budgets_per_arm", "budgets_per_arm_by_step")
_NAMES = ("state_names", "action_names", "type_names", "groups")
_OF_ARMS = ("transitions", "rewards", "transitions_by_step", "rewards_by_step", "terminal_rewards")
_ARRAYS = (*_OF_ARMS, "fractions", "available", "has_state", "start", *_NAMES, *OF_COUPLED)
ALL = (*_ARRAYS, "axes", "population", "horizon", "discount", "draw_start", *OF_BANDIT)
# Of these, a file with one comma in each line could hold one column or two.
_OF_EITHER_SHAPE = (
    "rewards",
    "terminal_rewards",
    "budgets_per_arm",
    "budgets_per_arm_by_step",
    "budget_fraction_by_step",
)
_SHORT = {"p": "transitions", "r": "rewards"}
_ARRAY_FILES = (".npy", *sheets.SUFFIXES)


def is_known(key: str) -> bool:
    """Whether problems have it, however it is spelled."""
    return _proper(key) in ALL


def _proper(key: str) -> str:
    return _SHORT.get(spelling(key), spelling(key))


def merged(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Both under the keys' proper names. An override also takes the place of its rivals."""
    own, new = ({choose("key", _proper(key), ALL): each[key] for key in each} for each in (data, overrides))
    if len(own) < len(data):
        raise InputError(f"One key is spelled in two ways among: {', '.join(data)}. Keep one of them.")
    return overridden(own, new)


def _holds_array(key: str) -> bool:
    return _proper(key) in (*_ARRAYS, matrices.ACTIVE) or _proper(key).endswith(BY_STEP)


def from_text(key: str, value: Any) -> Any:
    """An array may be typed as JSON, as a list with commas, or as the path of a file that holds only it."""
    if _proper(key) == "draw_start":
        return flag(key, value)
    if not isinstance(value, str) or not _holds_array(key):
        return value
    if (text := value.strip()).lower().endswith(_ARRAY_FILES):
        return matrices.read(Path(text).expanduser(), has_either_shape=_proper(key) in _OF_EITHER_SHAPE)
    if text.startswith("["):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"Cannot read {key} as a list: {error}. Write it as in [[0, 1], [2, 3]].") from None
    items = [item.strip() for item in text.split(",")]
    if spelling(key) in _NAMES:
        return items
    if spelling(key) == "start" and len(items) == 1:
        return value
    return [_number(item) for item in items]


def _number(value: Any) -> Any:
    """The number that text stands for, if any."""
    if isinstance(value, str):
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                return kind(value)
    return value


def single_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that can be a cell of a table."""
    singles = {key: value for key, value in values.items() if isinstance(value, str) or not isinstance(value, Iterable)}
    return {key: storage.plain(_number(value)) for key, value in singles.items() if key != "axes"}


def choices(key: str, value: Any, most: int) -> list[Any]:
    """The values that a parameter is to take. A range such as 0..199 includes both ends."""
    if _holds_array(key) or not isinstance(value, Iterable):
        return [value]
    if not isinstance(value, str):
        return list(itertools.islice(value, most + 1))
    if re.search(r"\d,0\d\d\b", value):
        raise InputError(
            f"{key}={value} seems to have a comma inside a number, but commas separate values. Write 1000 or 1e3."
        )
    found: list[Any] = []
    for item in value.split(","):
        ends = re.fullmatch(r"\s*(-?\d+)\s*\.\.\s*(-?\d+)\s*", item)
        if ends and int(ends[1]) > int(ends[2]):
            raise InputError(f"{key}={item} is an empty range. Put the smaller number first.")
        found += range(int(ends[1]), int(ends[2]) + 1)[: most + 1] if ends else [item.strip()]
    return found
