"""Which objective a problem has."""

from rbjax.engines.setup import Setup
from rbjax.objectives.interface import Objective
from rbjax.objectives.long_run import LongRun
from rbjax.policies.names import PolicyLike, one_policy
from rbjax.problems.model import Problem, require_problem


def objective_of(problem: Problem) -> Objective:
    """So far, every problem has the long-run average."""
    return LongRun()


def setup_for(
    problem: Problem, policy: PolicyLike, arms: object = None, start: object = None, unvisited: str | None = None
) -> Setup:
    """The setup for one policy, from arguments as users give them."""
    objective = objective_of(require_problem(problem))
    return objective.setup(problem, one_policy(policy, unvisited), problem.arms_or_default(arms), start)
