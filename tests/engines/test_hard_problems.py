"""Each gives the right answer, or says why it gives none."""

import numpy as np
import pytest

import rbjax
from rbjax import RestlessBandit
from tests.support import NO_LOSS_SEEN, assert_near, bandit, tolerating

QUICK = {"steps": 100, "replications": 32}
RUNS = [("id", 25), ("id", 10**6), ("lp_index", 25), ("lp_index", 10**6)]


def same_for_both_actions(chain, rewards):
    return RestlessBandit.from_matrices(
        passive=chain, active=chain, passive_rewards=rewards, active_rewards=rewards, budget_fraction=0.4
    )


@pytest.mark.parametrize("policy", ["id", "whittle", "set_expansion"])
@tolerating(NO_LOSS_SEEN)
def test_one_state(policy):
    result = rbjax.simulate(
        RestlessBandit([[[1], [1]]], [[1, 3]], 0.4, "exactly"), policy, 25, engine="per_arm", **QUICK
    )
    assert result.reward.mean == pytest.approx(1.8)


@pytest.mark.parametrize(("policy", "arms"), RUNS)
@pytest.mark.parametrize(("scale", "shift"), [(0, 0), (1, -7), (1e9, 0), (1e-9, 0), (1, 1e6)])
@tolerating(NO_LOSS_SEEN)
def test_rewards_of_any_scale_and_sign(policy, arms, scale, shift):
    plain = bandit(1, constraint="exactly")
    moved = RestlessBandit(plain.transitions, scale * plain.rewards + shift, 0.4, "exactly")
    first, second = (rbjax.simulate(each, policy, arms, start="stationary", **QUICK) for each in (plain, moved))
    assert second.upper_bound == pytest.approx(scale * first.upper_bound + shift, rel=1e-10, abs=1e-30)
    assert_near(second.gap, scale * first.gap.mean, scale * first.gap.se)


@pytest.mark.parametrize("policy", ["id", "random_tiebreak", "lp_index"])
@pytest.mark.parametrize(("alpha", "arms", "action"), [(0, 25, 0), (1, 25, 1), (0.4, 1, 0), (0.01, 25, 0)])
@tolerating(NO_LOSS_SEEN)
def test_budgets_that_leave_no_choice(policy, alpha, arms, action):
    problem = bandit(1, alpha=alpha, constraint="exactly")
    truth = np.linalg.matrix_power(problem.transitions[:, action], 500)[0] @ problem.rewards[:, action]
    result = rbjax.simulate(problem, policy, arms, engine="per_arm", **QUICK)
    assert result.upper_bound == pytest.approx(truth)
    assert_near(result.reward, truth)


@tolerating(NO_LOSS_SEEN)
def test_absorbing():
    result = rbjax.simulate(same_for_both_actions([[0.9, 0.1], [0, 1]], [5, 2]), "id", 25, start=0, **QUICK)
    assert result.upper_bound == 2
    assert_near(result.reward, 2, 1e-5)


@tolerating(NO_LOSS_SEEN)
def test_periodic_is_said_to_lack_the_guarantee():
    with pytest.warns(rbjax.ResultWarning, match="periodic"):
        result = rbjax.simulate(same_for_both_actions([[0, 1], [1, 0]], [0, 1]), "id", 25, **QUICK)
    assert_near(result.reward, 0.5)


@pytest.mark.long
def test_multichain_shows_the_range_over_starts():
    with pytest.warns(rbjax.ResultWarning) as caught:
        result = rbjax.simulate(same_for_both_actions(np.eye(2), [0, 1]), "id", 25, **QUICK)
    assert "multichain" in str(caught[0].message)
    assert (result.convergence, result.reward_range) == ("failed", (0, 1))


def test_nearly_decomposable():
    problem = same_for_both_actions([[1 - 1e-9, 1e-9], [3e-9, 1 - 3e-9]], [0, 1])
    with pytest.raises(rbjax.InputError, match="nearly decomposable"):
        rbjax.simulate(problem, "id", 25)
    with pytest.warns(rbjax.ResultWarning) as caught:
        result = rbjax.simulate(problem, "id", 25, burn_in=10, start=0, **QUICK)
    assert result.convergence != "passed"
    assert any("too slowly" in str(each.message) for each in caught)


def test_a_sliver_of_spending_is_not_mistaken_for_none():
    """Acting once in 1e9 steps would keep every arm in state 1, but there is no budget at all."""
    passive, active = [[1 - 1e-9, 1e-9], [3e-10, 1 - 3e-10]], [[0, 1], [0, 1]]
    problem = RestlessBandit(np.stack([passive, active], axis=1), [[0, 0], [1, 1]], 0, axes="sas")
    assert rbjax.relax(problem).upper_bound == pytest.approx(10 / 13, rel=1e-6)


@tolerating(NO_LOSS_SEEN)
def test_a_reward_above_the_bound_is_not_called_converged():
    with pytest.warns(rbjax.ResultWarning, match="above the bound"):
        result = rbjax.simulate(same_for_both_actions([[0, 1], [0, 1]], [1, 0]), "id", 25, start=0, burn_in=0, steps=4)
    assert (result.convergence, result.reward_range) == ("failed", (0, 0))


@tolerating(NO_LOSS_SEEN)
def test_a_rare_jackpot_is_inside_the_error_bar():
    problem = same_for_both_actions([[1 - 1e-9, 1e-9], [1, 0]], [1, 1e9])
    result = rbjax.simulate(problem, "id", 25, **QUICK)
    assert result.upper_bound == pytest.approx(2)
    assert result.reward.ci[0] < 2 < result.reward.ci[1]


def test_one_replication_has_no_error_bar():
    with pytest.warns(rbjax.ResultWarning, match="no error bar"):
        result = rbjax.simulate(bandit(1), "id", 25, replications=1)
    assert np.isnan(result.gap.se)
    assert result.convergence == "unchecked"


@pytest.mark.long
def test_two_thousand_states():
    problem = rbjax.instances.age_of_information(max_age=2000)
    short = rbjax.instances.age_of_information(max_age=60)
    assert_near(*(rbjax.simulate(each, "id", 200, burn_in=300, **QUICK).reward for each in (problem, short)))
