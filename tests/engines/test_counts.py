"""Every policy that ignores identity, on counts, on arms, on fractions and exactly."""

import itertools

import numpy as np
import pytest

import rbjax
from rbjax.policies import Priority
from tests import slow
from tests.support import UNSETTLED, assert_near, bandit, tolerating

LONG = {"steps": 300, "burn_in": 60, "replications": 256, "start": "stationary"}


@pytest.mark.long
@pytest.mark.parametrize("name", ["lp_index", "ftva", "set_expansion"])
@tolerating(*UNSETTLED)
def test_engines_agree_on_many_arms_and_approach_the_mean_field(name):
    problem = rbjax.load("three-state")
    assert_near(*(rbjax.simulate(problem, name, 200, engine=each, **LONG).reward for each in ("counts", "per_arm")))
    huge = rbjax.simulate(problem, name, 10**9, start=0, burn_in=0, steps=30, replications=64)
    assert huge.engine == "counts"
    assert huge.reward.mean == pytest.approx(rbjax.mean_field(problem, name, start=0, steps=30).reward.mean(), abs=1e-4)


@pytest.mark.parametrize("constraint", ["at_most", "exactly"])
def test_exact_values_match_the_chain_on_single_arms(constraint):
    problem, orders = bandit(4, constraint=constraint), list(itertools.permutations(range(3)))
    truth = slow.id_reward(problem, rbjax.relax(problem).single_arm_policy, 3, orders)
    assert rbjax.exact_reward(problem, "random_tiebreak", 3) == pytest.approx(truth, abs=1e-9)
    assert rbjax.exact_reward(problem, "random_tiebreak", 3) <= rbjax.exact_optimum(problem, 3) + 1e-12


def test_exact_optimum_matches_value_iteration_on_single_arms():
    problem, joint = bandit(5, constraint="exactly"), list(itertools.product(range(3), repeat=3))
    P, r, choices = problem.transitions, problem.rewards, np.eye(3, dtype=int)
    moves = np.array([[np.einsum("i,j,k", *P[states, one]).ravel() for one in choices] for states in joint])
    rewards, values = np.array([[r[states, one].mean() for one in choices] for states in joint]), np.zeros(27)
    for _ in range(300):
        values = (rewards + moves @ (values - values[0])).max(axis=1)
    assert rbjax.exact_optimum(problem, 3) == pytest.approx(values[0], abs=1e-10)
    assert values[0] < rbjax.relax(problem.as_simulated(3)).upper_bound


def test_large_exact_problems_are_refused():
    with pytest.raises(rbjax.InputError, match="past the limit"):
        rbjax.exact_optimum(rbjax.load("flappy-bird"), 500)
    with pytest.raises(rbjax.InputError, match="past the limit"):
        rbjax.exact_reward(rbjax.load("three-state"), "ftva", 500)


@pytest.mark.long
def test_published_values():
    options = {"start": "stationary", "replications": 64}
    shortest_first = rbjax.simulate(rbjax.load("flappy-bird"), Priority(order=[3, 2, 1, 0]), 500, **options)
    assert shortest_first.reward.mean == pytest.approx(0.0787, abs=3e-4)
    index = rbjax.simulate(rbjax.load("three-state"), "lp_index", 1000, constraint="at_most", **options)
    assert index.ratio == pytest.approx(0.923, abs=0.002)


def test_counts_refuses_the_id_policy():
    with pytest.raises(rbjax.InputError, match="ignore the arms' identities"):
        rbjax.simulate(bandit(), "id", 100, engine="counts")


def test_auto_counts_the_ties_among_ftvas_many_classes():
    """This problem has few moves to draw, but its 144 classes make a step on counts cost as much as 1,000 arms."""
    problem = rbjax.load("no-sync-12")
    assert [rbjax.forecast(problem, "ftva", arms).rows[0]["engine"] for arms in (100, 10**4)] == ["per_arm", "counts"]
