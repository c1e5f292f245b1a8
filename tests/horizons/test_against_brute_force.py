"""Optima and starts against a calculation that lists all outcomes. The engines' contract has each policy."""

import itertools

import numpy as np
import pytest

import rbjax
from tests import timed_oracles as oracles
from tests.support import NO_LOSS_SEEN, SIGMAS, assert_near, bandit, tolerating

pytestmark = tolerating(NO_LOSS_SEEN)
KINDS, START = [0] * 4, [0.45, 0.3, 0.25]
ORDERS = list(itertools.permutations(range(4)))


def small(constraint):
    return bandit(7, alpha=0.5, constraint=constraint).replace(horizon=4, discount=0.9, start=START)


STARTS = oracles.starts_from(small("at_most"), KINDS, START)


def assert_simulates(expected, problem, policy, engines, arms=4, replications=4096):
    for engine in engines:
        result = rbjax.simulate(problem, policy, arms, engine=engine, replications=replications)
        assert_near(result.reward, problem.weights @ expected)
        assert_near(result.plain_reward, problem.weights @ expected)
        assert (abs(result.reward_by_step - expected) <= SIGMAS * result.reward_by_step_se + 1e-12).all()
        assert problem.weights @ result.reward_by_step == pytest.approx(result.reward.mean, abs=1e-10)


def test_passive_and_the_optimum():
    problem = small("at_most")
    expected = problem.weights @ oracles.rewards_by_step(problem, KINDS, STARTS, lambda *_: [(1, [0] * 4)])
    assert rbjax.exact_reward(problem, "passive", 4) == pytest.approx(expected, abs=1e-12)
    for each in (problem, small("exactly")):
        assert rbjax.exact_optimum(each, 4) == pytest.approx(oracles.optimum(each, KINDS, STARTS), abs=1e-12)


@pytest.mark.long
@pytest.mark.parametrize("draw_start", [False, True])
def test_kinds_with_three_actions_and_two_budgets(draw_start):
    problem = rbjax.load("typed", types=2, states=2, actions=3, budgets=2, horizon=3, start=[0.6, 0.4])
    problem, kinds = problem.replace(draw_start=draw_start), [0, 0, 1, 1]
    starts = oracles.starts_from(problem, kinds, [0.6, 0.4])
    bound, y, prices = oracles.fluid_program(problem, np.tile([0.3, 0.2], (2, 1)), 3, problem.budgets_per_arm)
    assert rbjax.relax(problem).upper_bound == pytest.approx(bound, abs=1e-9)
    assert rbjax.exact_optimum(problem, 4) == pytest.approx(oracles.optimum(problem, kinds, starts), abs=1e-12)
    followed = oracles.single_arm_policy(problem, y, prices)
    by_order = [oracles.in_order(problem, kinds, followed, [order]) for order in ORDERS]
    shuffled = np.mean([oracles.rewards_by_step(problem, kinds, starts, rule) for rule in by_order], axis=0)
    if draw_start:  # The engines' contract has the dealt start.
        assert_simulates(shuffled, problem, "id", ["per_arm", "hybrid"], replications=2048)
    afresh = oracles.rewards_by_step(problem, kinds, starts, oracles.in_order(problem, kinds, followed, ORDERS))
    assert rbjax.exact_reward(problem, "random_tiebreak", 4) == pytest.approx(afresh.sum(), abs=1e-9)


@pytest.mark.long
def test_a_distribution_is_dealt_out_among_individuals():
    good = np.random.default_rng(0).random((3, 2, 2))
    problem = rbjax.RestlessBandit(
        np.stack([1 - good, good], axis=-1), np.tile([[0, 0], [1, 1]], (3, 1, 1)), 1 / 3,
        population="individuals", axes="sas", horizon=3, start=[0.6, 0.4],
    )  # fmt: skip
    kinds, starts = [0, 1, 2], oracles.starts_from(problem, [0, 1, 2], [0.6, 0.4])
    expected = oracles.rewards_by_step(
        problem, kinds, starts, oracles.by_scores(problem, kinds, good[..., 1] - good[..., 0])
    )
    assert rbjax.exact_reward(problem, "myopic", 3) == pytest.approx(expected.sum(), abs=1e-12)
    assert_simulates(expected, problem, "myopic", ["per_arm", "counts"], arms=3)
    result = rbjax.simulate(problem, "myopic", replications=4096)
    assert result.reward_by_type.mean() == pytest.approx(result.plain_reward.mean)
