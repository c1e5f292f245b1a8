"""A policy that is made on a model of the arms, and run on the arms themselves."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from rbjax.errors import users_code
from rbjax.policies.interface import Policy
from rbjax.problems import modelling
from rbjax.problems.model import Problem, require_problem


@dataclass(frozen=True, eq=False)
class Planned(Policy):
    """Builds a policy on a model, whatever problem it is run on. The bound and the gap are that problem's.

    The model gives the transitions and the rewards, and its horizon and discount if it has either. The problem gives
    the rest: N, the budgets, the costs and the start. States and kinds of arm are matched by any names.

    Args:
        policy: A policy or its name, as in `simulate`.
        model: What the arms are believed to be.

    Example:
        >>> truth, model = rbjax.load("three-state"), rbjax.load("dirichlet", states=3)
        >>> plan = rbjax.policies.Planned("whittle", model)
        >>> rbjax.exact_reward(truth, plan, 10) < rbjax.exact_reward(truth, "whittle", 10)
        True
    """

    policy: Policy | str | Path
    model: Problem

    def __post_init__(self) -> None:
        from rbjax.policies.names import resolve  # It lists this class among the others.

        require_problem(self.model)
        object.__setattr__(self, "policy", resolve(self.policy))

    def ages_needed(self, problem: Problem) -> int:
        return modelling.ages_believed(self.model, problem)

    def build(self, problem: Problem) -> Policy:
        policy, believed = cast(Policy, self.policy), modelling.as_believed(problem, self.model)
        with users_code(f"{type(policy).__name__}.build"):
            return policy.build(believed)
