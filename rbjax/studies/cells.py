"""The cells of a study, from the many ways in which users list problems, policies and N."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rbjax.engines.jobs import Setup
from rbjax.errors import InputError, choose, real_number, whole_number
from rbjax.policies import names
from rbjax.policies.interface import Policy, build
from rbjax.problems.model import Problem, require_problem, with_budget
from rbjax.problems.start import lists_each_arm
from rbjax.problems.validation import MAX_ARMS
from rbjax.relaxation.solution import start_of
from rbjax.relaxation.unvisited import RULES

DEFAULT_SIZES = (100, 300, 1000, 3000, 10_000)


@dataclass(frozen=True, eq=False)
class Cell:
    problem_label: str
    problem: Problem
    policy_label: str
    policy: Policy
    arms: int

    def setup(self, start: Any) -> Setup:
        problem = self.problem.first(self.arms)
        start = start_of(start, problem, self.arms)
        return Setup(problem, build(self.policy, problem), start, self.policy_label)

    def budget(self) -> dict[str, Any]:
        fraction = float(self.problem.budgets_per_arm[0]) if self.problem.unit_cost else None
        return {"budget_fraction": fraction, "constraint": self.problem.constraint}


def cells(problems: Mapping[str, Problem], policies: Mapping[str, Policy], arms: Any) -> list[Cell]:
    return [
        Cell(problem_label, problem, policy_label, policy, size)
        for problem_label, problem in problems.items()
        for policy_label, policy in policies.items()
        for size in _sizes(arms, problem)
    ]


def require_one_meaning(start: Any, table: list[Cell]) -> None:
    """Refuses a start that would be each arm's state in some cells and a distribution in others."""
    by_arm = [cell for cell in table if lists_each_arm(start, cell.problem, cell.arms)]
    others = (
        [cell for cell in table if cell not in by_arm and np.shape(start) == (cell.problem.states,)] if by_arm else []
    )
    if others:
        raise InputError(
            f"start would give each arm's state at N = {by_arm[0].arms:,}, but a distribution over the states at "
            f"N = {others[0].arms:,}. For a distribution write floats, as in [0.0, 0.0, 1.0], or give one state's "
            "index. To give each arm's state, study one N at a time."
        )


def single(
    problem: Problem,
    policy: Any,
    arms: Any,
    unvisited: str | None = None,
    *,
    budget_fraction: Any = None,
    constraint: Any = None,
) -> Cell:
    problem = with_budget(require_problem(problem), budget_fraction, constraint)
    if isinstance(policy, Mapping) and len(policy) != 1:
        raise InputError("This takes one policy. Use study to compare several.")
    [(label, resolved)] = labelled_policies(
        policy if isinstance(policy, Mapping) else [policy], unvisited=unvisited
    ).items()
    return Cell(problem.name, problem, label, resolved, one_size(arms, problem))


def one_size(arms: Any, problem: Problem) -> int:
    if arms is None:
        return problem.types if problem.population == "individuals" else 1000
    return whole_number("arms", arms, 1, MAX_ARMS)


def _sizes(arms: Any, problem: Problem) -> list[int]:
    if arms is not None:
        return list(dict.fromkeys(whole_number("arms", size, 1, MAX_ARMS) for size in _listed("arms", arms)))
    if problem.population == "individuals":
        return [*(size for size in DEFAULT_SIZES if size < problem.types), problem.types]
    return list(DEFAULT_SIZES)


def labelled_problems(problems: Any, constraint: str | None) -> dict[str, Problem]:
    given = labelled("problems", problems, lambda problem: require_problem(problem).name)
    return {label: with_budget(require_problem(problem), None, constraint) for label, problem in given.items()}


def with_budgets(problems: dict[str, Problem], fractions: Any) -> dict[str, Problem]:
    if fractions is None:
        return problems
    values = dict.fromkeys(
        real_number("budget_fraction", value, 0, 1) for value in _listed("budget_fractions", fractions)
    )
    return {
        f"{label} (α = {value:.12g})" if len(values) > 1 else label: with_budget(problem, value)
        for label, problem in problems.items()
        for value in values
    }


def labelled_policies(policies: Any, **options: Any) -> dict[str, Policy]:
    """`options` go to each policy that is given by name and has them."""
    given = labelled("policies", policies, names.label_of)
    offered = {name: value for name, value in options.items() if value is not None}
    if "unvisited" in offered:
        offered["unvisited"] = choose("rule for unvisited states", offered["unvisited"], RULES)
    resolved = {label: names.resolve(policy, offered) for label, policy in given.items()}
    named = [
        resolved[label] for label, policy in given.items() if isinstance(policy, str) and names.is_built_in(policy)
    ]
    for option in offered:
        # Any built-in name may come with `unvisited`, so that one command line serves all policies.
        if not any(option == "unvisited" or option in names.options_of(policy) for policy in named):
            raise InputError(f"{option} applies to none of these policies. Leave it out, or set it on a policy object.")
    return resolved


def labelled(what: str, items: Any, label_of: Any) -> dict[str, Any]:
    given = isinstance(items, Mapping)
    result: dict[str, Any] = {}
    for item in _listed(what, items):
        stem = label = str(item) if given else label_of(item)
        repeats = 1
        while label in result:
            label = f"{stem} ({(repeats := repeats + 1)})"
        result[label] = items[item] if given else item
    return result


def _listed(what: str, items: Any) -> list[Any]:
    single = isinstance(items, str | Path) or not isinstance(items, Iterable) or getattr(items, "ndim", 1) == 0
    listed = [items] if single else list(np.asarray(items) if hasattr(items, "ndim") else items)
    if not listed:
        raise InputError(f"{what} is empty. Give at least one.")
    return listed
