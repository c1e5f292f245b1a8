"""Intervals that must cover losses which few or no replications see."""

import numpy as np
import pytest

import rbjax
from tests import slow
from tests.faults.problems import bandit_of, rare_needs, rare_needs_gap
from tests.support import NO_LOSS_SEEN, UNSETTLED, tolerating

pytestmark = tolerating(NO_LOSS_SEEN)


def test_the_exact_gaps():
    assert rare_needs_gap(0.3, 0.35, 2000) == pytest.approx(1.5126e-9, rel=1e-4)
    assert rare_needs_gap(0.3, 0.35, 1500) == pytest.approx(4.0597e-8, rel=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(("need", "alpha", "arms"), [(0.3, 0.35, 2000), (0.3, 0.35, 1500), (0.05, 0.25, 60)])
def test_the_interval_covers_a_gap_that_is_hardly_ever_seen(need, alpha, arms):
    truth, options = rare_needs_gap(need, alpha, arms), {"replications": 64, "start": "stationary"}
    results = [rbjax.simulate(rare_needs(need, alpha), "lp_index", arms, seed=seed, **options) for seed in range(40)]
    assert sum(result.gap.ci[0] <= truth <= result.gap.ci[1] for result in results) >= 36
    assert min(np.count_nonzero(result.rewards) for result in results) == 0


@pytest.mark.long
@pytest.mark.parametrize(("need", "alpha", "arms"), [(0.3, 0.35, 2000), (0.1, 0.2, 1000)])
def test_rel_error_goes_on_until_its_cap(need, alpha, arms):
    def replications(max_work):
        with pytest.warns(rbjax.ResultWarning, match="cannot be told from zero"):
            return rbjax.simulate(
                rare_needs(need, alpha), "lp_index", arms, rel_error=0.1, max_work=max_work
            ).replications

    few, many = replications(1e8), replications(1e9)
    assert few > 64
    assert many == pytest.approx(10 * few, abs=10)


def test_a_penalty_that_is_rarely_forced_is_inside_the_error_bar():
    plain, truth = rare_needs(0.3, 0.35), 1e20 * rare_needs_gap(0.3, 0.35, 4000)
    problem = bandit_of(plain.transitions, [[0, -1], [-1e20, 0]], 0.35)
    near, far = (rbjax.simulate(problem, "lp_index", arms, replications=64).gap for arms in (4000, 10**5))
    assert truth > 1000
    assert near.ci[0] <= truth <= near.ci[1] < 100 * truth
    assert far.se < 1e-5


def sparse_coupled(seed, absorbing):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet([0.15] * 3, (3, 3))
    transitions[transitions < 1e-4] = 0
    if absorbing:
        transitions[2] = [0, 0, 1]
    costs = rng.random((2, 3, 3)) * [0, 1, 1]
    transitions /= transitions.sum(axis=-1, keepdims=True)
    return rbjax.WeaklyCoupledMDP(transitions, rng.random((3, 3)), costs, rng.uniform(0.1, 0.6, 2), axes="sas")


def average_over_steps(problem, arms, start, burn_in, steps):
    """The ID policy's expected mean reward, from the chain on all arms' states."""
    solution = rbjax.relax(problem)
    chain, reward = slow.joint_chain(problem, solution.single_arm_policy, arms, [range(arms)])
    law = np.ones(1)
    for _ in range(arms):
        law = np.kron(law, solution.y.sum(axis=-1) if start == "stationary" else np.full(3, 1 / 3))
    return np.mean([law @ np.linalg.matrix_power(chain, burn_in + step) @ reward for step in range(steps)])


@pytest.mark.long
@tolerating(*UNSETTLED, "multichain", "periodic", "too slowly")
@pytest.mark.parametrize(("burn_in", "steps", "absorbing"), [(3, 12, False), (3, 12, True), (6, 30, True)])
def test_short_runs_on_sparse_problems_are_never_far_off(burn_in, steps, absorbing):
    scores = []
    for seed in range(100):
        problem, start = sparse_coupled(seed, absorbing), "uniform" if absorbing else "stationary"
        reward = rbjax.simulate(problem, "id", 2, burn_in=burn_in, steps=steps, start=start, replications=256).reward
        scores.append(abs(reward.mean - average_over_steps(problem, 2, start, burn_in, steps)) / reward.se)
    assert max(scores) < 5.5
    assert np.mean(np.array(scores) < 2) > 0.85


@tolerating(*UNSETTLED)
@pytest.mark.parametrize(("prize", "staying"), [(1e6, 0.1), (1e9, 0.05)])
def test_a_short_run_allows_for_the_few_arms_that_lag_behind(prize, staying):
    """All arms but one in 10⁴ or so reach the prize in time, and then the control matches the reward exactly."""
    problem = bandit_of([[[staying, 1 - staying]] * 2, [[0, 1]] * 2], [[0.5, 0], [prize, 0]], 0.5)
    lagging = np.mean(staying ** np.arange(4))
    reward = rbjax.simulate(problem, "passive", 3, start=0, burn_in=0, steps=4, replications=512).reward
    assert reward.ci[0] <= 0.5 * lagging + prize * (1 - lagging) <= reward.ci[1]
