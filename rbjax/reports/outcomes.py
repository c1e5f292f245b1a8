"""What each arm and each group of arms got, from the records by arm."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.problems.model import Problem
from rbjax.problems.names import is_labelled

RECORDS = {"actions": "actions_by_arm", "reward": "reward_by_arm"}
_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
_ALL = "all"


class ArmNames(NamedTuple):
    """Each arm's id and group [N], where the problem has them. A type is a group."""

    ids: np.ndarray | None = None
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, problem: Problem, arms: int, recorded: Mapping[str, np.ndarray]) -> "ArmNames":
        """There are none unless something was recorded by arm."""
        if not has_any(recorded) or not problem.population:
            return cls()
        if problem.has_individuals:
            return cls(*(None if each is None else each[:arms] for each in (problem.type_names, problem.groups)))
        names = np.arange(problem.types) if problem.type_names is None else problem.type_names
        return cls(None, names[problem.arm_types(arms)])


def by_arm(recorded: Mapping[str, np.ndarray], names: ArmNames) -> dict[str, np.ndarray]:
    """The columns of a table with a line for each arm."""
    measures = _measures(recorded)
    columns = {"id": _ids(names, measures)} | ({} if names.groups is None else {"group": names.groups})
    return columns | _with_errors(measures)


def by_group(recorded: Mapping[str, np.ndarray], names: ArmNames, labels: Any) -> dict[str, np.ndarray]:
    """The same for each group. The arms of a replication are not independent, so each group's mean is taken first."""
    import pandas

    measures = _measures(recorded)
    codes, groups = pandas.factorize(_labels(labels, names, _ids(names, measures)), sort=True)
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    firsts = np.cumsum(sizes) - sizes
    totals = {name: np.add.reduceat(each[:, order], firsts, axis=1, dtype=float) for name, each in measures.items()}
    columns = {"group": np.asarray(groups), "arms": sizes} | _with_errors({k: v / sizes for k, v in totals.items()})
    if "reward" in measures:
        of_arms = [_quantiles(measures["reward"][:, members].ravel()) for members in np.split(order, firsts[1:])]
        for kind, values in {"total": _quantiles(totals["reward"]), "arm": np.transpose(of_arms)}.items():
            columns |= {f"{kind}_{name}": each for name, each in zip(_QUANTILES, values, strict=True)}
    return columns


def has_any(recorded: Mapping[str, np.ndarray]) -> bool:
    """Whether there are records by arm."""
    return not recorded.keys().isdisjoint(RECORDS.values())


def _measures(recorded: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each is [replications, N]."""
    if not has_any(recorded):
        raise InputError(
            f"Nothing was recorded by arm. Run it with record={list(RECORDS.values())}, or with --by-arm FILE.csv."
        )
    found = {name: recorded[record] for name, record in RECORDS.items() if record in recorded}
    return found | ({"never_served": found["actions"] == 0} if "actions" in found else {})


def _ids(names: ArmNames, measures: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.arange(next(iter(measures.values())).shape[1]) if names.ids is None else names.ids


def _with_errors(measures: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns = dict[str, np.ndarray]()
    for name, values in measures.items():
        errors = values.std(axis=0, ddof=1) / len(values) ** 0.5 if len(values) > 1 else np.nan * values[0]
        columns |= {name: values.mean(axis=0), f"{name}_se": errors}
    return columns


def _quantiles(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, list(_QUANTILES.values()), axis=0)


def _labels(labels: Any, names: ArmNames, ids: np.ndarray) -> np.ndarray:
    """One for each arm, from any form that `Result.by_group` takes."""
    import pandas

    if isinstance(labels, str) and labels == "group" and names.groups is not None:
        return names.groups
    labels = (_ALL if names.groups is None else names.groups) if labels is None else labels
    if isinstance(labels, str):
        return np.full(len(ids), labels)
    is_by_position = is_labelled(labels) and not labels.index.name and labels.index.equals(pandas.RangeIndex(len(ids)))
    if isinstance(labels, Mapping) or (is_labelled(labels) and labels.ndim == 1 and not is_by_position):
        by_id = {str(key): label for key, label in labels.items()}
        if unknown := [each for each in map(str, ids.tolist()) if each not in by_id]:
            raise InputError(f"labels has none for the arm {unknown[0]!r}. Give one for each id, or a plain list.")
        labels = [by_id[each] for each in map(str, ids.tolist())]
    if (found := np.asarray(labels)).shape != ids.shape:
        raise InputError(f"labels has shape {list(found.shape)}. Give one for each of the {len(ids):,} arms.")
    if (is_missing := pandas.isna(np.asarray(labels, object))).any():
        raise InputError(f"labels has none for the arm {str(ids[is_missing.argmax()])!r}. Give it one.")
    return found
