"""The cells of a study, from the many ways in which users list problems, policies and N."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rbjax.arguments import given, labelled, listed
from rbjax.engines.observers import Recordable
from rbjax.engines.setup import Setup
from rbjax.errors import InputError
from rbjax.estimation import rows
from rbjax.objectives.choice import objective_of
from rbjax.policies.interface import Policy
from rbjax.policies.names import LabelledPolicy
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.names import has_names
from rbjax.problems.start import listed_arms, lists_each_arm

DEFAULT_SIZES = (100, 300, 1000, 3000, 10_000)


# Columns that a row has for another purpose.
_TAKEN = ("seed", "arms", "budgets", "start", "steps", "engine", "policy", "problem")


class Instance(NamedTuple):
    """A `problem` with its `label`, and the `parameters` that tell it from the others of that label."""

    label: str
    problem: Problem
    parameters: dict[str, Any]

    @property
    def title(self) -> str:
        """Different for each instance of a study."""
        return rows.title(self.label, self.parameters)


@dataclass(frozen=True, eq=False)
class Cell:
    """One instance, policy and N: what becomes one row of a study."""

    instance: Instance
    policy_label: str
    policy: Policy
    arms: int

    @property
    def problem(self) -> Problem:
        """Its instance's."""
        return self.instance.problem

    def setup(self, start: object, recording: Mapping[str, Recordable] | None = None) -> Setup:
        """Builds the policy."""
        policy = LabelledPolicy(self.policy_label, self.policy)
        return objective_of(self.problem).setup(self.problem, policy, self.arms, start, recording)

    def columns(self) -> dict[str, Any]:
        """Those of its row that describe the instance: its parameters and its budget."""
        problem, parameters = self.problem, self.instance.parameters
        is_fixed, share = len(problem.timetable.b) == 1, None
        if is_fixed and problem.unit_cost:
            share = float(problem.budgets_per_arm[0]) if problem.budget is None else problem.budget / self.arms
        own = _as_columns(problem.parameters) | {"budget_fraction": share, "constraint": problem.constraint}
        own |= given(budget=problem.budget if is_fixed else None)
        own |= {"individuals": problem.types} if problem.has_individuals else {}
        return own | ({**parameters, "parameters": parameters} if parameters else {})


def _as_columns(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {f"problem_{name}" if name in _TAKEN else name: value for name, value in parameters.items()}


def all_cells(
    instances: Sequence[Instance], policies: Mapping[str, Policy], arms: Any, start: Any = None
) -> list[Cell]:
    """Every combination, by instance, then policy, then N. `start` is the option of that name."""
    return [
        Cell(instance, policy_label, policy, size)
        for instance in instances
        for policy_label, policy in policies.items()
        for size in _sizes(arms, instance.problem, start)
    ]


def require_one_meaning(start: Any, cells: list[Cell]) -> None:
    """Refuses a start that would be each arm's state in some cells and a distribution in others.

    Unless `start` is given, each problem has its own.
    """
    if start is not None:
        _require_one_meaning(start, cells)
        return
    for problem, own in itertools.groupby(cells, lambda cell: cell.problem):
        # Individuals read their own start once, for all of them.
        if not problem.has_individuals:
            _require_one_meaning(problem.start, list(own))


def _require_one_meaning(start: Any, cells: list[Cell]) -> None:
    by_arm = [cell for cell in cells if lists_each_arm(start, cell.problem, cell.arms)]
    if not by_arm or has_names(start):
        return
    if others := [cell for cell in cells if cell not in by_arm and np.shape(start) == (cell.problem.states,)]:
        raise InputError(
            f"start would give each arm's state at N = {by_arm[0].arms:,}, but a distribution over the states at "
            f"N = {others[0].arms:,}. For a distribution write floats, as in [0.0, 0.0, 1.0], or give one state's "
            "index. To give each arm's state, study one N at a time."
        )


def instances_of(problems: Any, **changes: Any) -> list[Instance]:
    """From one problem, a list, or a dict of either, each with the `changes` that `Problem.replace` takes.

    Problems of one label are told apart by the parameters with which they were loaded, or else by a number.
    """
    families: dict[str, list[Problem]] = {}
    for item in listed("problems", problems):
        members = listed("problems", problems[item]) if isinstance(problems, Mapping) else [item]
        label = str(item) if isinstance(problems, Mapping) else require_problem(item).name
        families.setdefault(label, []).extend(require_problem(each).replace(**changes) for each in members)
    return [instance for label, family in families.items() for instance in _told_apart(label, family)]


def _told_apart(label: str, family: list[Problem]) -> list[Instance]:
    loaded = [_as_columns(problem.parameters) for problem in family]
    names = [name for name in dict.fromkeys(itertools.chain(*loaded)) if len({each.get(name) for each in loaded}) > 1]
    instances = [
        Instance(label, problem, {name: each[name] for name in names if name in each})
        for problem, each in zip(family, loaded, strict=True)
    ]
    if len({instance.title for instance in instances}) == len(instances):
        return instances
    by_number = labelled("problems", family, lambda _: label)
    return [Instance(numbered, problem, {}) for numbered, problem in by_number.items()]


def with_budgets(instances: list[Instance], fractions: Any, counts: Any) -> list[Instance]:
    """Each instance under each of the budgets, given as `fractions` or as `counts` of arms, if any are."""
    if fractions is not None and counts is not None:
        raise InputError("Give budgets or budget_fractions, not both.")
    name, values = ("budget_fraction", fractions) if counts is None else ("budget", counts)
    if values is None:
        return instances
    varied = []
    for label, problem, parameters in instances:
        changed = [problem.replace(**{name: value}) for value in listed(f"{name}s", values)]
        distinct = {getattr(each, name): each for each in changed}
        varied += [
            Instance(label, each, parameters | ({name: value} if len(distinct) > 1 else {}))
            for value, each in distinct.items()
        ]
    return varied


def _sizes(arms: Any, problem: Problem, start: Any) -> list[int]:
    if arms is not None or problem.has_whole_budget or listed_arms(start, problem):
        return list(dict.fromkeys(problem.arms_or_default(each, start) for each in listed("arms", arms)))
    if problem.has_individuals and not problem.is_timed:
        return [*(size for size in DEFAULT_SIZES if size < problem.types), problem.types]
    return [problem.listed_arms] if problem.listed_arms else list(DEFAULT_SIZES)
