"""Published values (Zhang and Frazier, 2021 and 2022), and the LP over time against a plain one."""

import numpy as np
import pytest

import rbjax
from rbjax.estimation.estimates import Estimate
from rbjax.relaxation import timed
from tests import timed_oracles as oracles
from tests.support import NO_LOSS_SEEN, assert_near, bandit, tolerating

pytestmark = tolerating(NO_LOSS_SEEN)


@pytest.mark.parametrize(("horizon", "bound"), [(15, 3.5161963), (20, 4.8143118)])
def test_the_bounds_of_the_bernoulli_bandit(horizon, bound):
    assert rbjax.relax(rbjax.load("bernoulli-bandit", horizon=horizon)).upper_bound == pytest.approx(bound, abs=5e-8)


@pytest.mark.long
def test_fluid_priority_on_the_bernoulli_bandit():
    study = rbjax.study(rbjax.load("bernoulli-bandit"), "lp_index", [150, 2400, 38_400], replications=1024)
    for row, published in zip(study.rows, [0.81, 0.34, 0.42], strict=True):
        assert_near(Estimate(row["arms"] * row["gap"], row["arms"] * row["gap_se"], 1000), published, 0.13 / 1.96)


def test_whittle_falls_short_on_the_circulant():
    problem = rbjax.load("circulant")
    assert rbjax.relax(problem).upper_bound == pytest.approx(1 / 18, abs=1e-11)
    assert problem.weights @ rbjax.mean_field(problem, "whittle").reward == pytest.approx(1 / 24, abs=1e-8)
    assert problem.weights @ rbjax.mean_field(problem, "lp_index").reward == pytest.approx(1 / 18, abs=1e-7)
    assert problem.weights @ rbjax.mean_field(problem, "id").reward == pytest.approx(1 / 18, abs=1e-7)


def test_a_degenerate_problem_of_two_steps():
    to_first = np.array([[0.9, 0.2], [0.25, 0.7]])
    problem = rbjax.RestlessBandit(
        np.stack([to_first, 1 - to_first], axis=-1), [[0, 1], [0, 0]], 0.5, "exactly",
        axes="sas", horizon=2, start=[0.5, 0.5],
    )  # fmt: skip
    assert rbjax.relax(problem).upper_bound == pytest.approx(0.7608696, abs=5e-8)
    for arms, following in [(100, 0.744502), (400, 0.752464)]:
        assert rbjax.exact_reward(problem, "lp_index", arms) == pytest.approx(following, abs=5e-7)
    assert rbjax.exact_optimum(problem, 100) == pytest.approx(0.752257, abs=5e-7)


@pytest.mark.parametrize(
    "problem",
    [
        bandit(1, 4, constraint="exactly").replace(horizon=12, start=0),
        bandit(2, 3, alpha=0.7).replace(horizon=25, discount=0.7, start="uniform"),
        rbjax.load("heterogeneous", arms=12, states=3, actions=3, budgets=2, horizon=6, start=1),
        rbjax.load("flappy-bird", k=2, m=3, horizon=14, start=0),
    ],
    ids=lambda problem: problem.name,
)
@pytest.mark.parametrize(
    "too_large_for", [[], ["_SIMPLEX_ENTRIES"], ["_SIMPLEX_ENTRIES", "_INTERIOR_ENTRIES"]], ids=len
)
def test_each_method_solves_the_lp(problem, too_large_for, monkeypatch):
    for limit in too_large_for:
        monkeypatch.setattr(timed, limit, 0)
    monkeypatch.setitem(vars(problem), "solutions", type(problem.solutions)())
    solution, first = rbjax.relax(problem), np.eye(problem.states).mean(axis=0)
    first = first if problem.start == "uniform" else np.eye(problem.states)[problem.start]
    value, *_ = oracles.fluid_program(
        problem, np.outer(problem.fractions, first), problem.horizon, problem.budgets_per_arm
    )
    assert -1e-9 <= solution.upper_bound - value <= solution.duality_gap + 1e-8 <= 1e-6 * value
    assert (solution.budget_use <= problem.budgets_per_arm + 1e-6).all()


def test_a_prohibitive_penalty_costs_the_bound_no_digits():
    problem = bandit(3, 3).replace(horizon=8, start=0)
    mild, harsh = (problem.with_rewards(np.where(np.eye(3, 2, 1, bool), size, problem.r)) for size in (-100, -1e20))
    assert rbjax.relax(harsh).upper_bound == pytest.approx(rbjax.relax(mild).upper_bound, abs=1e-10)
    assert_near(rbjax.simulate(harsh, "lp_index", 6, replications=512).reward, rbjax.exact_reward(mild, "lp_index", 6))


@pytest.mark.long
def test_a_long_horizon_nears_the_long_run():
    problem = rbjax.load("three-state")
    long_run = rbjax.simulate(problem, "id", 100, replications=64).reward
    result = rbjax.simulate(problem, "id", 100, horizon=400, start=0, replications=256)
    assert result.upper_bound / 400 == pytest.approx(rbjax.relax(problem).upper_bound, abs=2e-4)
    # The ends of a longer horizon are the same, so the difference is what its further steps earn.
    longer = rbjax.simulate(problem, "id", 100, horizon=800, start=0, replications=256, seed=1).reward
    assert_near(long_run, (longer.mean - result.reward.mean) / 400, np.hypot(longer.se, result.reward.se) / 400)
