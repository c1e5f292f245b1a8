"""Every policy that ignores identity, on both engines and in `exact_reward`, against a brute-force chain."""

import numpy as np
import pytest

import rbjax
from rbjax import indices
from rbjax.policies import Priority
from tests import oracles
from tests.support import COUNT_POLICIES, assert_near, bandit, long

LONG = {"steps": 300, "burn_in": 60, "replications": 512, "start": "stationary"}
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
@pytest.mark.parametrize(
    "name", [long(name) if "expansion" in name else name for name in COUNT_POLICIES if name != "random_tiebreak"]
)
def test_every_way_of_running_a_policy_matches_its_oracle(name, constraint):
    problem, arms = rbjax.load("three-state").replace(constraint=constraint), 5
    if name == "ftva":
        problem, arms = bandit(3, 2, constraint=constraint), 4
    policy, truth = Priority(scores=CHOSEN_SCORES) if name == "priority" else name, oracle(name, problem, arms)
    assert rbjax.exact_reward(problem, policy, arms) == pytest.approx(truth, abs=1e-9)
    for engine in ("counts", "per_arm"):
        assert_near(rbjax.simulate(problem, policy, arms, engine=engine, **LONG).reward, truth)


@pytest.mark.long
def test_the_oracles_tell_the_two_set_expansions_apart():
    problem = rbjax.load("three-state")
    assert abs(oracle("set_expansion", problem, 5) - oracle("set_expansion_lp_index", problem, 5)) > 1e-3
