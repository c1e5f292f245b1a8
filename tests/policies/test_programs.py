"""The policies that solve a program at each step: against published values, plain versions and exact chains."""

import numpy as np
import pytest

import rbjax
from rbjax.estimation.estimates import estimate
from rbjax.policies import LPUpdate, SetOptimization, TwoSet
from rbjax.relaxation.local_control import local_control, reach
from rbjax.relaxation.lookahead import Lookahead
from tests import plain_programs as plain
from tests.support import NO_LOSS_SEEN, SIGMAS, UNSETTLED, assert_near, long, records, tolerating

pytestmark = tolerating(*UNSETTLED, NO_LOSS_SEEN)
THREE_STATE = rbjax.load("three-state")
CONVEYOR = rbjax.load("conveyor-belt").replace(budget_fraction=0.45)
COUPLED = rbjax.instances.typed(types=1, states=4, actions=3, budgets=2, seed=0)


def share_of_bound(problem, policy, arms, **options):
    result = rbjax.simulate(problem, policy, arms, **options)
    return result.reward.mean / result.upper_bound, result.reward.se / result.upper_bound


@pytest.mark.parametrize(("lookahead", "expected"), [(10, 0.970670), (20, 0.963495)])
def test_lp_update_has_its_exact_values(lookahead, expected):
    earned = rbjax.exact_reward(THREE_STATE, LPUpdate(lookahead=lookahead, terminal="none"), 30)
    assert earned / rbjax.relax(THREE_STATE).upper_bound == pytest.approx(expected, abs=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    ("problem", "policy", "arms", "published", "its_se"),
    [
        (THREE_STATE, SetOptimization(), 100, 0.9592, 0.0008),
        (rbjax.load("conveyor-belt"), SetOptimization(unvisited="uniform"), 100, 0.772, 0.010),
        (CONVEYOR, TwoSet(unvisited="uniform"), 1000, 0.998, 0.003),
    ],
)
def test_set_policies_earn_what_their_authors_code_does(problem, policy, arms, published, its_se):
    mean, se = share_of_bound(problem, policy, arms, replications=16, steps=400, burn_in=200)
    assert mean > published - SIGMAS * np.hypot(se, its_se)


def test_the_local_control_has_its_published_radii():
    solution = rbjax.relax(CONVEYOR)
    control = local_control(CONVEYOR, solution)
    assert solution.upper_bound == pytest.approx(0.011625, abs=1e-6)
    assert control.spectral_radius == pytest.approx(0.9055, abs=1e-4)
    assert reach(CONVEYOR, solution, control).radius == pytest.approx(0.217, abs=5e-4)
    assert reach(CONVEYOR, solution, control).radius == pytest.approx(plain.TwoSet(CONVEYOR).radius)


def test_two_set_says_why_it_cannot_run():
    with pytest.raises(rbjax.InputError, match=r"spectral radius of 1\.133"):
        rbjax.simulate(THREE_STATE, "two_set", 10)
    with pytest.raises(rbjax.InputError, match="non-degenerate"):
        rbjax.simulate(rbjax.load("conveyor-belt"), "two_set", 10)
    assert "two_set" in rbjax.analyze(COUPLED).guarantees


@pytest.mark.parametrize("problem", [THREE_STATE, rbjax.instances.dirichlet(5, 1), COUPLED])
def test_known_bases_give_the_plan_that_a_fresh_solve_gives(problem):
    shares = np.random.default_rng(0).dirichlet(np.full(problem.states, 3), 300)
    planner = Lookahead(problem, 4, np.zeros((1, problem.states)))
    found = planner.first_steps(np.hstack([shares, np.tile(problem.budgets_per_arm, (300, 1))]))
    for each, plan in zip(shares[-12:], found[-12:], strict=True):
        np.testing.assert_allclose(plan, plain.first_step(problem, each, 4).ravel(), atol=1e-7)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "problem", "version"),
    [("set_optimization", THREE_STATE, plain.SetOptimization), ("two_set", rbjax.load("adherence"), plain.TwoSet)],
)
def test_set_policies_agree_with_their_plain_versions(name, problem, version):
    rng = np.random.default_rng(0)
    slow = estimate(np.array([plain.mean_reward(problem, version(problem), 100, 80, 20, rng) for _ in range(16)]))
    assert_near(rbjax.simulate(problem, name, 100, replications=64, steps=80, burn_in=20).plain_reward, slow)


@pytest.mark.long
@pytest.mark.parametrize("policy", ["lp_update", "two_set", "random_tiebreak"])
def test_coupled_problems_on_counts_agree_with_single_arms_and_keep_their_budgets(policy):
    options = {"replications": 64, "steps": 60, "burn_in": 20}
    on_counts, on_arms = (
        rbjax.simulate(COUPLED, policy, 200, engine=each, **options) for each in ("counts", "per_arm")
    )
    assert_near(on_counts.reward, on_arms.reward)
    agent, rng = rbjax.Agent(COUPLED, policy, arms=200), np.random.default_rng(0)
    for _ in range(30):
        states = rng.choice(4, 200, p=rng.dirichlet(np.ones(4)))
        assert (COUPLED.c[:, 0, states, agent.act(states)].sum(axis=1) <= 200 * COUPLED.budgets_per_arm + 1e-9).all()


@pytest.mark.parametrize("policy", ["lp_update", "random_tiebreak"])
def test_with_kinds_actions_and_budgets_no_policy_beats_the_optimum(policy):
    problem = rbjax.instances.typed(types=2, states=2, actions=3, budgets=2, seed=1)
    assert rbjax.exact_reward(problem, policy, 4) <= rbjax.exact_optimum(problem, 4) + 1e-9
    assert rbjax.exact_optimum(problem, 4) < rbjax.relax(problem).upper_bound


@pytest.mark.parametrize(
    ("problem", "policy"), [(COUPLED, "lp_update"), long(COUPLED, "two_set"), long(THREE_STATE, "set_optimization")]
)
def test_results_do_not_depend_on_batches_or_on_what_was_solved_before(problem, policy):
    together = records(problem, policy, 1000, "counts", count=8)
    apart = records(problem, policy, 1000, "counts", count=3, schedule="cpu", threads=1)
    np.testing.assert_array_equal(together[:3], apart)


def test_passive_earns_what_its_chain_gives_unless_the_budget_must_be_spent():
    problem = rbjax.load("adherence")
    resting = np.linalg.matrix_power(problem.P[0, :, 0], 10**4)[0]
    assert rbjax.exact_reward(problem, "passive", 3) == pytest.approx(resting @ problem.r[0, :, 0])
    with pytest.raises(rbjax.InputError, match="must spend its budget"):
        rbjax.simulate(THREE_STATE, "passive", 10)


def test_an_lp_that_is_too_large_is_refused_at_once():
    with pytest.raises(rbjax.InputError, match="Use a shorter lookahead"):
        rbjax.simulate(rbjax.load("typed"), LPUpdate(lookahead=1000), 100)
