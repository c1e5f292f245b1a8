"""The cells of a study, from the many ways in which users list problems, policies and N."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbjax.arguments import labelled, listed
from rbjax.engines.setup import Setup
from rbjax.errors import InputError, real_number
from rbjax.objectives.choice import objective_of
from rbjax.policies.interface import Policy
from rbjax.policies.names import LabelledPolicy
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import lists_each_arm

DEFAULT_SIZES = (100, 300, 1000, 3000, 10_000)


@dataclass(frozen=True, eq=False)
class Cell:
    """One problem, policy and N: what becomes one row of a study."""

    problem_label: str
    problem: Problem
    policy_label: str
    policy: Policy
    arms: int

    def setup(self, start: object) -> Setup:
        """Builds the policy."""
        policy = LabelledPolicy(self.policy_label, self.policy)
        return objective_of(self.problem).setup(self.problem, policy, self.arms, start)

    def budget(self) -> dict[str, Any]:
        """The columns of its row that describe the budget."""
        fraction = float(self.problem.budgets_per_arm[0]) if self.problem.unit_cost else None
        return {"budget_fraction": fraction, "constraint": self.problem.constraint}


def all_cells(problems: Mapping[str, Problem], policies: Mapping[str, Policy], arms: Any) -> list[Cell]:
    """Every combination, by problem, then policy, then N."""
    return [
        Cell(problem_label, problem, policy_label, policy, size)
        for problem_label, problem in problems.items()
        for policy_label, policy in policies.items()
        for size in _sizes(arms, problem)
    ]


def require_one_meaning(start: Any, cells: list[Cell]) -> None:
    """Refuses a start that would be each arm's state in some cells and a distribution in others."""
    by_arm = [cell for cell in cells if lists_each_arm(start, cell.problem, cell.arms)]
    if not by_arm:
        return
    if others := [cell for cell in cells if cell not in by_arm and np.shape(start) == (cell.problem.states,)]:
        raise InputError(
            f"start would give each arm's state at N = {by_arm[0].arms:,}, but a distribution over the states at "
            f"N = {others[0].arms:,}. For a distribution write floats, as in [0.0, 0.0, 1.0], or give one state's "
            "index. To give each arm's state, study one N at a time."
        )


def labelled_problems(problems: Any, **changes: Any) -> dict[str, Problem]:
    """One problem, a list or a dict, each with the `changes` that `Problem.replace` takes."""
    found = labelled("problems", problems, lambda problem: require_problem(problem).name)
    return {label: require_problem(problem).replace(**changes) for label, problem in found.items()}


def with_budgets(problems: dict[str, Problem], fractions: Any) -> dict[str, Problem]:
    """Each problem under each of the budget `fractions`, if any are given."""
    if fractions is None:
        return problems
    given = listed("budget_fractions", fractions)
    values = dict.fromkeys(real_number("budget_fraction", value, 0, 1) for value in given)
    return {
        f"{label} (α = {value:.12g})" if len(values) > 1 else label: problem.replace(budget_fraction=value)
        for label, problem in problems.items()
        for value in values
    }


def _sizes(arms: Any, problem: Problem) -> list[int]:
    if arms is not None:
        return list(dict.fromkeys(map(problem.arms_or_default, listed("arms", arms))))
    if problem.has_individuals and not problem.is_timed:
        return [*(size for size in DEFAULT_SIZES if size < problem.types), problem.types]
    return [problem.listed_arms] if problem.listed_arms else list(DEFAULT_SIZES)
