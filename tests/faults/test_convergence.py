"""Systems that settle far more slowly than one arm does, or not to one place."""

import numpy as np
import pytest

import rbjax
from rbjax.estimation import memory
from rbjax.policies import ID
from tests.faults.problems import repair, repair_gap
from tests.support import NO_LOSS_SEEN, assert_near, tolerating


@pytest.mark.parametrize(("arms", "options"), [(1000, {"max_work": 2e9}), (3000, {"steps": 1000, "replications": 32})])
@pytest.mark.long
def test_two_attractors_of_the_conveyor_belt_fail(arms, options):
    """From very long runs at N = 1,000, the gap is 0.01128 from state 0 and 0.0071 from state 4."""
    with pytest.warns(rbjax.ResultWarning, match="depends on the start|still"):
        result = rbjax.simulate(rbjax.load("conveyor-belt"), "random_tiebreak", arms, **options)
    low, high = result.reward_range
    assert result.convergence == "failed"
    assert low < result.upper_bound - 0.01127 < result.upper_bound - 0.0072 < high


@pytest.mark.long
@pytest.mark.parametrize("replications", [32, 64])
def test_an_attractor_that_is_left_in_the_end_is_waited_out(replications):
    """The gap is from very long runs."""
    result = rbjax.simulate(rbjax.load("conveyor-belt"), "random_tiebreak", 100, replications=replications)
    assert result.convergence == "passed"
    assert_near(result.gap, 0.011277, 1e-6)


@pytest.mark.long
def test_the_exact_gap_of_the_repair_problem():
    assert repair_gap(0.001, 10**5) == pytest.approx(0.00142072, abs=1e-8)
    assert repair_gap(0.001, 10**6) == pytest.approx(0.00030366, abs=1e-8)


@pytest.mark.long
@pytest.mark.parametrize(
    ("rate", "policy", "arms"),
    [(0.001, "lp_index", 10**5), (0.001, "lp_index", 10**6), (0.0001, "lp_index", 10**6), (0.002, "id", 5000)],
)
def test_a_backlog_is_given_time_to_build_up(rate, policy, arms):
    result = rbjax.simulate(repair(rate), policy, arms, replications=32)
    assert result.convergence == "passed"
    assert result.burn_in > 1 / rate
    assert_near(result.gap, repair_gap(rate, arms))


def test_a_backlog_fails_a_burn_in_that_is_too_short():
    with pytest.warns(rbjax.ResultWarning, match="still"):
        result = rbjax.simulate(repair(0.0001), "lp_index", 10**6, burn_in=100, replications=32, start="stationary")
    assert result.convergence == "failed"


@pytest.mark.long
def test_twins_that_take_long_to_meet_are_waited_for():
    """The gap is from very long runs."""
    result = rbjax.simulate(rbjax.load("no-sync-12"), "ftva", 100, replications=64)
    assert result.convergence == "passed"
    assert_near(result.gap, 0.254, 0.0003)


@pytest.mark.long
@pytest.mark.parametrize("options", [{"burn_in": 2000}, {"max_work": 1e6, "steps": 500, "burn_in": 50}])
def test_a_run_that_drifts_reports_a_range_that_holds_the_truth(options):
    with pytest.warns(rbjax.ResultWarning, match="still drifts|depends on the start"):
        result = rbjax.simulate(rbjax.load("no-sync-12"), "ftva", 100, replications=64, **options)
    assert result.convergence == "failed"
    assert result.reward_range[0] <= 1 - 0.254 <= result.reward_range[1]


@pytest.mark.long
@tolerating("multichain")
@pytest.mark.parametrize(("alpha", "arms", "chances", "from_zero"), [(0.4, 50, [1, 1], 0.2), (0.25, 80, [1, 1], 0.125)])
@tolerating(NO_LOSS_SEEN)
def test_a_users_own_policy_has_no_guarantee(alpha, arms, chances, from_zero):
    problem = rbjax.RestlessBandit.from_matrices(
        passive=np.eye(2), active=np.full((2, 2), 0.5), rewards=[[0, 0], [1, 1]], budget_fraction=alpha
    )
    with pytest.warns(rbjax.ResultWarning, match="depends on the start"):
        result = rbjax.simulate(problem, ID(single_arm_policy=chances), arms, replications=256)
    assert result.convergence == "failed"
    assert result.rewards_by_start["0"] == pytest.approx(from_zero, abs=0.01)


def windows_of(rng, relaxation_time, offset=0.0, count=32):
    """The means of a stationary AR(1) process in eight windows of 100 steps, with this offset in half of the runs."""
    keep, value, path = np.exp(-1 / relaxation_time), rng.normal(size=count), []
    for _ in range(800):
        path.append(value := keep * value + np.sqrt(1 - keep**2) * rng.normal(size=count))
    return np.reshape(path, (8, 100, count)).mean(axis=1).T + offset * (np.arange(count) % 2)[:, None]


@pytest.mark.parametrize("seed", range(5))
def test_the_memory_score_tells_slow_and_split_systems_at_32_replications(seed):
    rng = np.random.default_rng(seed)

    def score(*process, offsets_allowed=False):
        return memory.score(windows_of(rng, *process), [100] * 8, 25, offsets_allowed=offsets_allowed)

    assert max(score(3), score(3, 2.0, offsets_allowed=True)) < 3.7 < min(score(300), score(3, 2.0))
