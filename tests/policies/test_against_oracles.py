"""Every policy that ignores identity, in `exact_reward`, against a brute-force chain."""

import numpy as np
import pytest

import rbjax
from rbjax import indices
from rbjax.policies import Priority
from tests import oracles
from tests.support import bandit, long

POLICIES = [
    "priority", "lp_index", "whittle", "myopic", "uniform_random", "ftva", "set_expansion", "set_expansion_lp_index",
]  # fmt: skip
CHOSEN_SCORES = np.array([1.0, 1.0, -1.0])


def oracle(name, problem, arms):
    solution = rbjax.relax(problem)
    policy, mu, lp_scores = solution.single_arm_policy, solution.y.sum(axis=1), indices.lp(problem).values.round(9)
    if name == "ftva":
        return oracles.ftva(problem, policy, arms)
    if name.startswith("set_expansion"):
        return oracles.set_expansion(problem, policy, mu, arms, lp_scores if name.endswith("index") else None)
    scores = {
        "priority": CHOSEN_SCORES,
        "lp_index": lp_scores,
        "whittle": indices.whittle(problem.transitions, problem.rewards).values,
        "myopic": problem.rewards[:, 1] - problem.rewards[:, 0],
        "uniform_random": np.zeros(problem.states),
    }
    return oracles.priority(problem, scores[name], arms)


@pytest.mark.parametrize("constraint", ["at_most", "exactly"])
@pytest.mark.parametrize("name", [long(name) if "expansion" in name else name for name in POLICIES])
def test_the_exact_reward_of_a_policy_matches_its_oracle(name, constraint):
    problem, arms = rbjax.load("three-state").replace(constraint=constraint), 5
    if name == "ftva":
        problem, arms = bandit(3, 2, constraint=constraint), 4
    policy, truth = Priority(scores=CHOSEN_SCORES) if name == "priority" else name, oracle(name, problem, arms)
    assert rbjax.exact_reward(problem, policy, arms) == pytest.approx(truth, abs=1e-9)
    assert truth <= rbjax.exact_optimum(problem, arms) + 1e-9


def test_that_problem_tells_the_two_set_expansions_apart():
    problem = rbjax.load("three-state")
    plain, indexed = (rbjax.exact_reward(problem, name, 5) for name in ("set_expansion", "set_expansion_lp_index"))
    assert abs(plain - indexed) > 1e-3
