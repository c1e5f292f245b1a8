"""Data that may change from step to step.

A *table by step* has a first axis with an entry for each step, or with just one if all steps are alike. So the last
entry always holds from then on.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import names, timing, validation

BY_STEP = "_by_step"
_NEGLIGIBLE_ENDING = 1e-8  # As a share of the largest reward that counts.
BUDGETS_BY_STEP = ("budget_by_step", "budget_fraction_by_step")
BUDGET_KEYS = ("budget", "budget_fraction", *BUDGETS_BY_STEP)
# The keys of which a problem has just one.
_RIVALS = (BUDGET_KEYS, *((key, key + BY_STEP) for key in ("transitions", "rewards", "budgets_per_arm")))


class Timetable(NamedTuple):
    """The tables by step `P` [T, M, S, A, S], `r` [T, M, S, A] and `b` [T, K], the budgets per arm.

    `whole` [T] holds any budgets that are whole numbers of arms, and `terminal` [M, S] any rewards after the last step.
    """

    P: np.ndarray
    r: np.ndarray
    b: np.ndarray
    whole: np.ndarray | None = None
    terminal: np.ndarray | None = None

    @property
    def steps(self) -> int:
        """1 if none of the tables changes."""
        return max(len(self.P), len(self.r), len(self.b))

    def of_kinds(self, part: slice | np.ndarray) -> "Timetable":
        """With only some kinds of arm."""
        terminal = None if self.terminal is None else self.terminal[part]
        return self._replace(P=self.P[:, part], r=self.r[:, part], terminal=terminal)


class Listed(NamedTuple):
    """What the user gave under a `key`, as a list with a value for each step. A plain key has just one."""

    key: str
    values: Sequence[Any]

    @classmethod
    def of(cls, **rivals: Any) -> "Listed":
        """From the one of these keywords that is not None."""
        if len(found := [key for key, value in rivals.items() if value is not None]) != 1:
            both = f", not {' and '.join(found)}" * bool(found)
            raise InputError(f"Give one of {', '.join(rivals)}{both}.")
        [key] = found
        return cls(key, _steps_in(key, rivals[key]) if key.endswith(BY_STEP) else [rivals[key]])

    @property
    def is_by_step(self) -> bool:
        """Whether its key has that ending."""
        return self.key.endswith(BY_STEP)

    def mapped(self, function: Callable[..., Any], *others: Sequence[Any]) -> "Listed":
        """With `function` applied to each step's value, and to those of the `others`. An error names its step."""
        results, tables = [], (self.values, *others)
        for step in range(max(map(len, tables))):
            try:
                results.append(function(*(at(table, step) for table in tables)))
            except InputError as error:
                if not self.is_by_step:
                    raise
                raise InputError(f"In {self.key}[{step}]: {error}") from None
        return self._replace(values=results)

    def table(self) -> np.ndarray:
        """The table by step of its arrays or numbers."""
        first = np.asarray(self.values[0])
        for step, each in enumerate(self.values):
            if np.shape(each) != first.shape:
                raise InputError(
                    f"{self.key}[{step}] has shape {list(np.shape(each))}, and {self.key}[0] has {list(first.shape)}. "
                    "Give every step the same shape."
                )
        return first[None] if len(self.values) == 1 else shortest(np.stack(self.values))


def _steps_in(key: str, values: Any) -> Any:
    if names.is_labelled(values):
        ordered = values.sort_index() if values.index.dtype.kind in "iuM" else values
        values = [ordered.iloc[step] for step in range(len(ordered))]
    elif hasattr(values, "shape"):
        values = validation.unconverted(key, values)
    if not isinstance(values, list | tuple | range | np.ndarray) or getattr(values, "ndim", 1) == 0 or not len(values):
        raise InputError(
            f"{key} must be a list with an entry for each step, but got {values!r:.40}. For one value at every step, "
            f"give {key.removesuffix(BY_STEP)}."
        )
    if len(values) > timing.MAX_STEPS:
        raise InputError(f"{key} has {len(values):,} steps, and the limit is {timing.MAX_STEPS:,}. Use fewer.")
    return values


def at(table: Any, step: int) -> Any:
    """One step's entry of a table by step."""
    return table[min(step, len(table) - 1)]


def between(table: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The table by step of only those steps."""
    return table[min(start, len(table) - 1) : stop]


def shortest(table: np.ndarray) -> np.ndarray:
    """With one entry, if all are equal."""
    return table[:1].copy() if len(table) > 1 and (table == table[0]).all() else table


def horizon_of(horizon: object, *listed: Listed) -> object:
    """As the user gave it. By default it is the number of steps of the keys that are by step."""
    for each in listed:
        if each.is_by_step:
            horizon = len(each.values) if horizon is None else horizon
            require_length(each.key, len(each.values), timing.checked_horizon(horizon))
    return horizon


def require_length(key: str, steps: int, horizon: int | None) -> None:
    """Refuses a key that does not have an entry for each step of the horizon."""
    if steps != horizon:
        found = "there is no horizon" if horizon is None else f"the horizon is {horizon:,}"
        raise InputError(
            f"{key} has {steps:,} steps, but {found}. Give every key that is by step one entry for each step of the "
            "horizon, which is by default the length of the first. To change that length, give horizon too."
        )


def require_negligible_ending(table: Timetable, horizon: int | None, discount: float | None) -> None:
    """Refuses rewards so large that they would matter at the steps which a discount leaves out."""
    if horizon is None or discount is None or (steps := timing.steps_that_count(horizon, discount)) == horizon:
        return
    sizes = np.abs(table.r).max(axis=(1, 2, 3))
    late = (discount ** np.arange(len(sizes)) * sizes)[steps:].sum()
    late += 0 if table.terminal is None else discount**horizon * np.abs(table.terminal).max()
    if late > _NEGLIGIBLE_ENDING * sizes[:steps].max():
        raise InputError(
            f"With discount {discount}, only {steps:,} of the {horizon:,} steps count, but the later or terminal "
            "rewards are so large that they would matter. Make them smaller, or the horizon shorter."
        )


def overridden(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The `keys` with the `changes`, each of which also takes the place of its rivals."""
    replaced = {key for rivals in _RIVALS if not changes.keys().isdisjoint(rivals) for key in rivals}
    return {key: value for key, value in keys.items() if key not in replaced} | dict(changes)


def keyed(key: str, table: Any) -> dict[str, Any]:
    """A table by step as users give it: under the plain key if it has one entry."""
    return {key: table[0]} if len(table) == 1 else {key + BY_STEP: table}
