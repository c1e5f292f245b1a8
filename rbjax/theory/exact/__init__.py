"""Exact rewards of small systems, by dynamic programming on counts."""

from rbjax.engines.counts import model
from rbjax.errors import whole_number
from rbjax.objectives.choice import setup_for
from rbjax.policies.names import PolicyLike
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import StartLike
from rbjax.theory.exact.following import policy_reward
from rbjax.theory.exact.optimum import MAX_ARMS, best_reward


def exact_optimum(problem: Problem, arms: int, *, start: StartLike | None = None) -> float:
    """The best reward that any policy can earn with a few arms.

    Args:
        problem: The arms and their budgets.
        arms: N.
        start: Where the arms start, as in `simulate`. In the long run it matters only if an arm has several closed
            classes.

    Returns:
        The reward per arm: per step in the long run, and otherwise in total.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> rbjax.exact_optimum(problem, 10) < rbjax.relax(problem).upper_bound
        True
    """
    return best_reward(require_problem(problem), _few(arms), start)


def exact_reward(
    problem: Problem, policy: PolicyLike, arms: int, *, start: StartLike | None = None, unvisited: str | None = None
) -> float:
    """The reward of a policy with a few arms, without simulating.

    Args:
        problem: The arms and their budgets.
        policy: A policy that the counts engine runs, or its name.
        arms: N.
        start: Where the arms start, as in `simulate`.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.

    Returns:
        The reward per arm: per step in the long run, and otherwise in total.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> round(rbjax.exact_reward(problem, "lp_index", 30) / rbjax.relax(problem).upper_bound, 6)
        0.941599
    """
    problem, arms = require_problem(problem), _few(arms)
    setup = setup_for(problem, policy, arms, start, unvisited)
    return policy_reward(setup, model.count_rule(setup, "exact_reward"), arms)


def _few(arms: int) -> int:
    return whole_number("arms, for an exact answer,", arms, 1, MAX_ARMS)
