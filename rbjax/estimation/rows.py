"""The rows of a study as plain values, and how they are told apart.

An *instance* is a problem with the values of any `parameters` that the study varies, such as a seed or the budget.
"""

from collections.abc import Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
_SYMBOLS = {"budget_fraction": "α"}


def parameter_text(parameters: Mapping[str, Any]) -> str:
    """Such as "α = 0.3, k = 2"."""
    return ", ".join(
        f"{_SYMBOLS.get(name, name.removeprefix('problem_'))} = {value_text(value)}"
        for name, value in parameters.items()
    )


def value_text(value: Any) -> str:
    """A parameter's value."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def title(problem: str, parameters: Mapping[str, Any]) -> str:
    """What an instance is called where it has no columns."""
    return f"{problem} ({parameter_text(parameters)})" if parameters else problem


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
    grouped: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        grouped.setdefault((instance_of(row), row["policy"]), []).append(row)
    return {key: sorted(curve, key=lambda row: row["arms"]) for key, curve in grouped.items()}
