"""`lp_update` and the LP over time, in odd units, with penalties, on skewed rows, and when a solver fails."""

from pathlib import Path

import numpy as np
import pytest

import rbjax
from rbjax.errors import Failure
from rbjax.objectives.precision import first_count
from rbjax.objectives.settings import Settings
from rbjax.policies import LPUpdate, SetOptimization, TwoSet
from rbjax.relaxation import simplex, timed
from rbjax.relaxation.certificate import certify
from rbjax.relaxation.lookahead import Lookahead
from rbjax.relaxation.programs import solve_refined
from rbjax.relaxation.solution import started
from tests import plain_programs as plain
from tests.support import NO_LOSS_SEEN, UNSETTLED, assert_near, long, run_of, tolerating

pytestmark = tolerating(*UNSETTLED, NO_LOSS_SEEN)
ANYWHERE = np.full((3, 2, 3), 1 / 3)
SHORT = {"steps": 40, "burn_in": 20, "replications": 16}


def first_step(problem, shares, steps=10):
    planner = Lookahead(problem, steps, np.zeros(problem.P.shape[:2]))
    return planner.first_steps(np.r_[shares, problem.budgets_per_arm][None]).reshape(-1, problem.actions)


def coupled(units, states=5, seed=0):
    base, units = rbjax.load("typed", types=1, states=states, actions=3, budgets=2, seed=seed), np.array(units)
    return rbjax.WeaklyCoupledMDP(
        base.P[0], base.r[0], base.c[:, 0] * units[:, None, None], base.budgets_per_arm * units
    )


def test_the_larger_of_two_large_rewards_is_earned():
    problem = rbjax.RestlessBandit(ANYWHERE, [[0, 1], [0, 1e6], [0, 1e5]], 0.3)
    assert rbjax.simulate(problem, "lp_update", 30_000, **SHORT).reward.mean == pytest.approx(300_000, rel=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
@pytest.mark.parametrize(
    ("gains", "active"),
    [
        ([1, -1e5, -1e7], [1 / 3, 1 / 6, 0]),
        ([1, -1e7, -1e5], [1 / 3, 0, 1 / 6]),
        ([-1e40, 1, -1e20], [0, 1 / 3, 1 / 6]),
        ([1e12, 1, 1.01], [1 / 3, 0, 1 / 6]),
        ([1.01, 1, 1e20], [1 / 6, 0, 1 / 3]),
    ],
)
def test_rewards_of_any_sizes_are_ranked(gains, active, unit):
    problem = rbjax.RestlessBandit(ANYWHERE, unit * np.c_[np.zeros(3), gains], 0.5, "exactly")
    assert first_step(problem, np.full(3, 1 / 3))[:, 1] == pytest.approx(active, abs=1e-12)


def test_an_unavailable_action_is_no_way_out_of_a_penalty():
    moves = [[[0.9, 0.1, 0], [1, 0, 0]], [[0, 0.9, 0.1], [0.9, 0.1, 0]], [[0.5, 0, 0.5], [0.5, 0, 0.5]]]
    problem = rbjax.RestlessBandit(moves, [[1, 0.5], [0.5, 0], [-1e6, -np.inf]], 0.5, horizon=5, start="uniform")
    # Every arm in state 1 can be saved, so only the third that starts in state 2 pays, until it leaves.
    paid = 1e6 / 3 * sum(0.5**step for step in range(5))
    assert rbjax.relax(problem).upper_bound == pytest.approx(-paid, abs=5)
    result = rbjax.simulate(problem, "lp_update", 30_000, replications=64)
    assert result.reward.mean == pytest.approx(-paid, abs=5)


@pytest.mark.parametrize("units", [(1e-9, 1e-9), long((1e9, 1e-12))])
def test_lp_update_earns_the_same_in_any_unit_of_cost(units):
    odd, usual = (rbjax.simulate(coupled(each), "lp_update", 1000, **SHORT) for each in (units, (1, 1)))
    assert odd.ratio == pytest.approx(0.996, abs=0.002)
    assert_near(odd.reward, usual.reward)


def test_the_local_control_is_the_same_in_any_unit_of_cost():
    odd, usual = (TwoSet().build(coupled(units, states=4, seed=1)) for units in ((1e9, 1e-9), (1, 1)))
    np.testing.assert_allclose(odd.response, usual.response, atol=1e-9)
    assert odd.radius == pytest.approx(usual.radius)


def test_lp_update_runs_on_skewed_rows():
    problem = rbjax.load("dirichlet", states=3, seed=81, concentration=0.1)
    assert rbjax.simulate(problem, "lp_update", 1000, **SHORT).ratio == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_plans_on_skewed_rows_are_those_of_a_plain_solve(seed):
    problem = rbjax.load("dirichlet", states=10, seed=seed, concentration=0.1)
    shares = np.random.default_rng(seed).dirichlet(np.ones(10))
    np.testing.assert_allclose(first_step(problem, shares), plain.first_step(problem, shares, 10), atol=1e-5)


@pytest.mark.parametrize("failing", range(1, len(simplex.WAYS)))
def test_a_failure_of_highs_is_retried_in_another_way(failing, monkeypatch):
    problem, shares = coupled((1, 1)), np.full(5, 0.2)
    usual, working, run = first_step(problem, shares), simplex.WAYS[failing:], simplex.Simplex._run
    monkeypatch.setattr(simplex.Simplex, "_run", lambda self, costs: self._way in working and run(self, costs))
    np.testing.assert_allclose(first_step(problem, shares), usual, atol=1e-12)


def test_a_failure_in_every_way_is_reported(monkeypatch):
    monkeypatch.setattr(simplex.Simplex, "_run", lambda self, costs: False)
    with pytest.raises(Failure, match="HiGHS could not solve the LP of lp_update over 10 steps"):
        first_step(coupled((1, 1)), np.full(5, 0.2))


def test_a_failure_of_clarabel_is_not_taken_for_an_empty_set(monkeypatch):
    import clarabel

    program, hasty = SetOptimization().build(rbjax.load("three-state")).program, clarabel.DefaultSettings()
    hasty.max_iter = 1
    monkeypatch.setattr(clarabel, "DefaultSettings", lambda: hasty)
    with pytest.raises(Failure, match=r"Clarabel could not solve .* 'MaxIterations'"):
        program.within(np.array([0.2, 0.3, 0.5]))


@pytest.mark.parametrize("objective", [{}, {"horizon": 3, "start": 0}])
def test_planners_share_compiled_code_only_if_their_lps_are_the_same(objective):
    def planner(reward):
        problem = rbjax.RestlessBandit(ANYWHERE, [[0, reward], [0, 1], [0, 1]], 0.5, "at_most", **objective)
        return LPUpdate().build(started(problem, 10).problem).planner

    # An unavailable action is stored with the very reward −1.
    assert planner(-1) == planner(-1) != planner(-np.inf)


@pytest.fixture
def without_decomposition(monkeypatch):
    """It would take minutes over hundreds of steps."""
    monkeypatch.delattr(timed, "solve_by_prices")


@pytest.mark.usefixtures("without_decomposition")
def test_a_penalty_over_many_steps():
    kinds = rbjax.load(Path(__file__).with_name("penalised_kinds.json"))
    problem = started(kinds, 3).problem.starting_from(np.array([[1, 0, 0, 0, 0], [0, 0, 0.5, 0.5, 0]]))
    assert rbjax.relax(problem).upper_bound == pytest.approx(14.9794128, abs=1e-7)


@pytest.mark.usefixtures("without_decomposition")
@pytest.mark.parametrize(("budget", "constraint"), [(0, "at_most"), (0, "exactly"), (10**6, "exactly")])
def test_a_budget_that_leaves_no_choice_over_many_steps(budget, constraint):
    arm = rbjax.load("dirichlet", states=4, seed=5)
    rewards = arm.rewards - 1e9 * (np.arange(8).reshape(4, 2) == 3)
    problem = rbjax.RestlessBandit(
        arm.transitions, rewards, budget=budget, constraint=constraint, discount=0.95, start=0
    )
    action = int(budget > 0)
    value = np.linalg.solve(np.eye(4) - 0.95 * arm.transitions[:, action], rewards[:, action])[0]
    assert rbjax.relax(problem, arms=10**6).upper_bound == pytest.approx(value, rel=3e-7)


@pytest.mark.usefixtures("without_decomposition")
def test_a_nearly_full_budget_over_many_steps():
    problem = rbjax.load("dirichlet", states=3, seed=174, start=0, budget=999_999, constraint="exactly", discount=0.95)
    assert rbjax.relax(problem, arms=10**6).upper_bound == pytest.approx(14.0650130, abs=1e-7)


def test_a_tiny_chance_of_a_large_penalty_counts_in_the_long_run():
    moves = np.array([[[0.6, 0.1, 0.3]] * 2, [[0.3, 0.1, 0.6]] * 2, [[3e-10, 0, 1 - 3e-10], [0.5, 0, 0.5]]])
    problem = rbjax.RestlessBandit(moves, [[-1e8, -1e8], [1, 2], [2, 1]], 0, "exactly")
    found = certify(problem, problem, np.ones((1, 3, 2), bool), *solve_refined(problem))
    share = 3e-10 / (0.4 - 0.3 / 9)  # Of the time in state 0. State 1 has a ninth of that.
    assert found.value == pytest.approx(2 - 1e8 * share, abs=1e-7)
    assert found.error < 1e-6


def test_a_larger_lp_gets_fewer_replications():
    def default_replications(count, horizon):
        chances = np.sort(np.random.default_rng(0).uniform(0.05, 0.95, (4, count)), axis=0)
        named = dict(zip(("bad_passive", "bad_active", "good_passive", "good_active"), chances, strict=True))
        problem = rbjax.RestlessBandit.two_state(**named, budget=count // 4, horizon=horizon, start="bad")
        return first_count(run_of(problem, "lp_update", count, "auto", steps=horizon), Settings(), 2**15)

    assert default_replications(200, 12) <= 256 < default_replications(200, 3) < default_replications(4, 12)


def test_an_lp_with_many_bases_is_known_to_be_more_work():
    tied, generic = (
        LPUpdate().build(rbjax.load(name)).engine_traits.work_of_a_step for name in ("no-sync-8", "dirichlet")
    )
    assert tied > 10 * generic


@pytest.mark.parametrize("cost", [1e6, 1e8, 3e8, 1e9, 1e12, 1e20])
def test_a_prohibitive_cost_is_as_good_as_unavailable(cost):
    moves = [[[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]], [[0.3, 0.7], [0.2, 0.8], [0.1, 0.9]]]
    problem = rbjax.WeaklyCoupledMDP(moves, [0, 1], [0, 1, cost], 0.2)
    for share in np.linspace(0.3, 0.9, 7):
        planned = first_step(problem, [share, 1 - share], steps=5)
        assert planned == pytest.approx(np.array([[share - 0.2, 0.2, 0], [1 - share, 0, 0]]), abs=1e-9)
