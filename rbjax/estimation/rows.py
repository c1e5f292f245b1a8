"""The rows of a study as plain values, and how they are told apart.

An *instance* is a problem with the values of any `parameters` that the study varies, such as a seed or the budget.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

Row = Mapping[str, Any]
T = TypeVar("T")
_SYMBOLS = {"budget_fraction": "α"}


def gathered(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    """The items that share each key, all in the order in which they came."""
    found: dict[Any, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def value_text(value: Any) -> str:
    """A parameter's value."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def title(problem: str, parameters: Mapping[str, Any]) -> str:
    """What an instance is called where it has no columns, such as "machines (α = 0.3, k = 2)"."""
    symbols = {name: _SYMBOLS.get(name, name.removeprefix("problem_")) for name in parameters}
    text = ", ".join(f"{symbols[name]} = {value_text(value)}" for name, value in parameters.items())
    return f"{problem} ({text})" if parameters else problem


def instance_of(row: Row) -> str:
    """The title of a row's instance."""
    return title(row["problem"], row.get("parameters", {}))


def key_of(row: Row) -> tuple[str, str, int]:
    """What no two rows of a study share."""
    return instance_of(row), row["policy"], row["arms"]


def instance_columns(row: Row) -> dict[str, Any]:
    """Those that name its instance, for the rows of other tables."""
    parameters = row.get("parameters")
    return {"problem": row["problem"]} | ({**parameters, "parameters": parameters} if parameters else {})


def varied(rows: Sequence[Row]) -> list[str]:
    """The names of the parameters that tell the instances apart."""
    return list(dict.fromkeys(name for row in rows for name in row.get("parameters", {})))


def as_columns(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """For a table, in which each parameter has a column of its own."""
    return [{name: value for name, value in row.items() if name != "parameters"} for row in rows]


def curves(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    """The rows of each instance and policy, by N."""
    found = gathered(rows, lambda row: (instance_of(row), row["policy"]))
    return {key: sorted(curve, key=lambda row: row["arms"]) for key, curve in found.items()}
