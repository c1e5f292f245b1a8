"""Which objective a problem has."""

from rbjax.engines.setup import Setup
from rbjax.objectives.interface import Objective
from rbjax.objectives.long_run import LongRun
from rbjax.objectives.total import Total
from rbjax.policies.names import PolicyLike, one_policy
from rbjax.problems.model import Problem, require_problem


def objective_of(problem: Problem) -> Objective:
    """The total reward if it has a horizon or a discount, and otherwise the long-run average."""
    return Total() if problem.is_timed else LongRun()


def setup_for(
    problem: Problem, policy: PolicyLike, arms: object = None, start: object = None, unvisited: str | None = None
) -> Setup:
    """The setup for one policy, from arguments as users give them."""
    objective = objective_of(require_problem(problem))
    return objective.setup(problem, one_policy(policy, unvisited), problem.arms_or_default(arms, start), start)
