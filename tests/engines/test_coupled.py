import itertools

import numpy as np
import pytest

import rbjax
from rbjax.policies import ID
from tests import slow
from tests.support import assert_near, bandit, mixed_bandit

LONG = {"steps": 300, "burn_in": 60, "replications": 256, "start": "stationary"}


def test_a_restless_bandit_written_as_a_coupled_mdp_gives_the_same_numbers():
    plain = bandit(1)
    coupled = rbjax.WeaklyCoupledMDP(plain.transitions, plain.rewards, [[[0, 1]] * 3], [0.4])
    first, second = (rbjax.simulate(each, "id", 53, steps=50, replications=16) for each in (plain, coupled))
    assert np.array_equal(first.rewards, second.rewards)
    assert first.upper_bound == second.upper_bound
    doubled = rbjax.WeaklyCoupledMDP(plain.transitions, plain.rewards, [[[0, 2]] * 3], [0.8])
    assert_near(*(rbjax.simulate(each, "id", 20, **LONG).reward for each in (plain, doubled)))


@pytest.mark.parametrize(
    "problem", [rbjax.instances.typed(2, 3, 3, 2, budget=0.25), mixed_bandit("individuals", constraint="exactly")]
)
def test_kinds_in_their_own_order_or_a_fresh_one_match_the_exact_chain(problem):
    policy, orders = rbjax.relax(problem).single_arm_policy, list(itertools.permutations(range(3)))
    own = rbjax.simulate(problem, ID(shuffle=False), 3, **LONG)
    assert_near(own.reward, slow.id_reward(problem, policy, 3))
    fresh = slow.id_reward(problem, policy, 3, orders)
    assert rbjax.exact_reward(problem, "random_tiebreak", 3) == pytest.approx(fresh, abs=1e-9)


@pytest.mark.parametrize("policy", ["id", "random_tiebreak"])
@pytest.mark.parametrize("seed", range(8))
def test_no_budget_is_ever_exceeded(policy, seed):
    rng = np.random.default_rng(seed)
    base = rbjax.instances.typed(2, 3, 3, 2, seed=seed)
    costs, scale = base.costs.round(1) if seed % 2 else base.costs, 10.0 ** rng.integers(-9, 9, (2, 1))
    budgets = rng.uniform(0, 0.4, 2) * scale[:, 0]
    problem = rbjax.WeaklyCoupledMDP(
        base.P, base.r, costs * scale[..., None, None], budgets, population="types", axes="sas"
    )
    agent, fullest = rbjax.Agent(problem, policy, 45, seed=seed), 0
    for states in rng.integers(3, size=(60, 45)):
        spent = problem.costs[:, agent.types, states, agent.act(states)].sum(axis=1)
        fullest = max(fullest, (spent / (45 * budgets)).max())
    assert 0.5 < fullest <= 1 + 1e-14


def test_ten_tenths_fit_a_budget_of_one():
    problem = rbjax.WeaklyCoupledMDP([[[1], [1]]], [[0, 1]], [[[0, 0.1]]], [1 / 45])
    assert rbjax.Agent(problem, ID(single_arm_policy=[1]), 45).act([0] * 45).tolist() == [1] * 10 + [0] * 35


@pytest.mark.long
def test_whittle_takes_kinds_in_unequal_shares_on_both_engines():
    problem = mixed_bandit("types", fractions=[0.5, 0.3, 0.2])
    results = [rbjax.simulate(problem, "whittle", 23, engine=engine, **LONG) for engine in ("per_arm", "counts")]
    assert_near(*(result.reward for result in results))
    for result in results:
        assert result.reward_by_type @ [11, 7, 5] / 23 == pytest.approx(result.plain_reward.mean)


def test_the_bound_is_that_of_the_arms_simulated():
    problem = mixed_bandit("types", fractions=[0.5, 0.3, 0.2])
    rounded = rbjax.RestlessBandit(
        problem.P, problem.r, 9 / 23, population="types", fractions=np.array([11, 7, 5]) / 23
    )
    result = rbjax.simulate(problem, "lp_index", 23, engine="counts", **LONG)
    assert result.upper_bound == pytest.approx(rbjax.relax(rounded).upper_bound, abs=1e-12)


@pytest.mark.long
def test_the_gap_of_distinct_arms_falls_as_one_over_root_n():
    problem = rbjax.instances.heterogeneous(3200, 4, 3, 2)
    study = rbjax.study(problem, "id", [200, 3200], steps=150, burn_in=30, replications=64)
    assert max(study.rows[-1]["prices"]) > 0
    assert study.fit().exponent[0] == pytest.approx(-0.5, abs=0.12)
    assert study.rows[0]["upper_bound"] == rbjax.relax(rbjax.instances.heterogeneous(200, 4, 3, 2)).upper_bound
