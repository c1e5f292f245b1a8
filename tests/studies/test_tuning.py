import numpy as np
import pytest

import rbjax
from rbjax.estimation.estimates import estimate
from rbjax.runtime.devices import Hardware
from rbjax.runtime.runner import Runner
from rbjax.studies import tuning
from tests import slow
from tests.support import NO_LOSS_SEEN, assert_near, bandit, run_of, tolerating


def test_slopes_match_finite_differences_of_the_exact_chain():
    problem, active = bandit(4), np.array([0.3, 0.5, 0.8])
    run = run_of(problem, "id", 3, "per_arm", burn_in=30, steps=500)

    def as_policy(active):
        return np.stack([1 - active, active], axis=-1)[None]

    def rewards(policies):
        return tuning.sampled_rewards(run, policies, 2000, Runner(Hardware.local()))

    slopes = tuning.slopes(as_policy(active), [(0, state, 1) for state in range(3)], rewards)
    for state, nudge in enumerate(1e-5 * np.eye(3)):
        up, down = (slow.id_reward(problem, as_policy(active + way * nudge), 3) for way in (1, -1))
        slope = estimate(slopes[0, state, 1])
        assert_near(slope, (up - down) / 2e-5)
        assert slope.se < 0.002


@pytest.mark.long
def test_tuning_lifts_a_poor_policy_and_saves_it(tmp_path):
    problem = rbjax.load("no-sync-8")
    result = rbjax.tune(problem, 100, unvisited="uniform", iterations=45)
    assert result.before.ratio == pytest.approx(0.843, abs=0.002)
    assert result.after.ratio >= 0.88
    result.save(tmp_path / "tuned.json")
    assert rbjax.simulate(problem, tmp_path / "tuned.json", 100).reward == result.after.reward


@pytest.mark.long
@tolerating(NO_LOSS_SEEN)
def test_the_starting_policy_is_kept_when_nothing_is_better():
    problem = bandit(1, alpha=1)
    result = rbjax.tune(problem, 20, iterations=3)
    assert not result.improved
    assert np.array_equal(result.policy.single_arm_policy, rbjax.relax(problem).single_arm_policy)
