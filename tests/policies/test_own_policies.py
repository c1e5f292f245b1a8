import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax.policies import ID, Controller, Priority, Scoring
from tests.support import assert_near, bandit


class Highest(Controller):
    scores: np.ndarray

    def act(self, memory, states, step):
        return step.top(self.scores[states]), memory


class Greedy(Controller):
    def act(self, memory, states, step):
        return (states >= 0) & (step.time >= 3), memory


class Short(Controller):
    def act(self, memory, states, step):
        return states[1:], memory


class Padded(Controller):
    """Takes the width for N."""

    def act(self, memory, states, step):
        return step.top(jnp.where(len(states) == step.arms, states, -states)), memory


class Failing(Controller):
    def act(self, memory, states, step):
        return 1 / 0


class ByState(Scoring):
    def state_scores(self, problem):
        return np.arange(problem.states)


def test_top_is_a_priority_policy():
    problem, scores = bandit(4, constraint="exactly"), np.array([-2.5, 0.0, -0.1])
    result = rbjax.simulate(problem, Highest(scores), 5, steps=300, replications=256, start="stationary")
    assert_near(result.reward, rbjax.exact_reward(problem, Priority(scores=scores), 5))


def test_conformance_passes_on_both_engines():
    assert rbjax.check_policy(ByState(), arms=[37]) is None


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Greedy(), "At step 3 .* broke a budget"),
        (Short(), "one integer for each entry"),
        (Padded(), "which engines pad"),
        (Failing(), r"test_own_policies.py, line \d+\): ZeroDivisionError"),
    ],
)
def test_conformance_names_the_fault(policy, message):
    with pytest.raises(rbjax.InputError, match=message):
        rbjax.check_policy(policy, arms=[37])


def test_simulate_never_reports_a_policy_that_overspends():
    with pytest.raises(rbjax.InputError, match="broke a budget"):
        rbjax.simulate(bandit(), Greedy(), 37, steps=5, burn_in=0, replications=2)


def test_a_policy_file_is_accepted_as_a_name(tmp_path):
    policy, options = ID(single_arm_policy=[0.25, 1, 0]), {"steps": 20, "replications": 4}
    rbjax.policies.save(policy, path := tmp_path / "mine.json")
    first, second = (rbjax.simulate(bandit(), each, 30, **options) for each in (policy, path))
    assert np.array_equal(first.rewards, second.rewards)
    assert second.policy == "mine"


def test_under_at_most_a_harmful_state_is_never_activated():
    agent = rbjax.Agent(bandit(alpha=1), Priority(scores=[-1e-3, 0, 2]), 6)
    assert agent.act([0, 1, 2, 0, 1, 2]).tolist() == [0, 1, 1, 0, 1, 1]


def test_whittle_refuses_an_arm_without_an_index():
    with pytest.raises(rbjax.InputError, match="not indexable: state"):
        rbjax.simulate(rbjax.load("conveyor-belt"), "whittle", 10)
