"""Bounds and rewards when the data change by step, against an LP of the tests' own and against brute force."""

import itertools
import threading

import numpy as np
import pytest

import rbjax
from rbjax.objectives.choice import setup_for
from rbjax.relaxation import solution, timed
from rbjax.relaxation.timed.passes import Passes
from tests import timed_oracles as oracles
from tests.by_step.models import EVERYTHING, model, problem_of, seasons
from tests.support import (
    NO_LOSS_SEEN,
    SIGMAS,
    assert_near,
    assert_same_records,
    bandit,
    fetched,
    long,
    run_of,
    tolerating,
)

pytestmark = tolerating(NO_LOSS_SEEN)
KINDS = [0] * 4
ORDERS = list(itertools.permutations(range(4)))


def own_lp(raw):
    budgets = [oracles.at(raw, step).budgets_per_arm for step in range(raw.horizon)]
    return oracles.fluid_program(raw, np.full(raw.r.shape[:2], 1 / raw.r[..., 0].size), raw.horizon, budgets)


@pytest.mark.parametrize("seed", range(12))
def test_the_bound_is_that_of_an_independent_lp(seed):
    varying = EVERYTHING if seed >= 4 else [EVERYTHING[seed]]
    coupled, kinds = seed % 3 == 2, 1 + seed % 2
    others = {"constraint": "exactly" if seed % 3 == 1 else "at_most", "discount": 0.8 if seed % 4 == 3 else None}
    raw = model(seed, kinds=kinds, steps=6, coupled=coupled, population="types", varying=varying, **others)
    assert rbjax.relax(problem_of(raw)).upper_bound == pytest.approx(own_lp(raw)[0], abs=1e-8)


@pytest.mark.parametrize("method", [timed.by_interior_point, timed.solve_by_prices])
@pytest.mark.parametrize("coupled", [False, True])
def test_each_method_finds_it(method, coupled):
    raw = model(1, kinds=6, steps=8, coupled=coupled, population="individuals", discount=0.9)
    problem = problem_of(raw).starting_from(np.full((6, 3), 1 / 3))
    attempts = (timed._certified(Passes(problem), *each) for each in method(problem))
    assert next(each for each in attempts if each.error < 3e-7).value == pytest.approx(own_lp(raw)[0], rel=1e-6)


def test_rows_that_are_alike_share_an_unknown_and_keep_the_bound():
    raw = model(2, states=20, steps=5)
    raw.by_step["P"][:, :, 3:] = raw.by_step["P"][:, :, :1, :1]
    problem = problem_of(raw).starting_from(np.full((1, 20), 1 / 20))
    matrix = timed.direct._Program(problem).matrix
    assert timed.direct._with_shared_moves(matrix).nnz < matrix.nnz / 2
    found = timed._certified(Passes(problem), *next(timed.by_interior_point(problem)))
    assert found.error < 1e-8 and found.value == pytest.approx(own_lp(raw)[0], abs=1e-7)


def test_a_holidays_price_is_what_its_first_call_would_earn():
    raw = model(3, kinds=40, steps=60, population="individuals")
    problem, more = problem_of(raw), raw.by_step["budgets_per_arm"][:, 0] + 1e-3 * (np.arange(60) == 1)
    gain = rbjax.relax(problem.replace(budget_fraction_by_step=more)).upper_bound - rbjax.relax(problem).upper_bound
    assert rbjax.relax(problem).prices[1, 0] == pytest.approx(gain / 1e-3, rel=0.02)


def test_seasons_needs_only_four_states_and_runs_under_lp_index():
    result = rbjax.simulate(seasons(), "lp_index", 10**8, replications=64)
    assert result.upper_bound == pytest.approx(6.310588, abs=5e-7)
    assert -SIGMAS * result.gap.se < result.gap.mean < 1e-4
    assert result.budgets == [pytest.approx(0.25)]


def rule_of(name, raw, problem):
    _, y, prices = own_lp(raw)
    if name in ("id", "random_tiebreak"):
        followed = setup_for(problem, name, 4).policy_by_step
        return oracles.in_order(raw, KINDS, followed, ORDERS[:1] if name == "id" else ORDERS)
    if name == "lp_index":
        return oracles.lp_index(raw, KINDS, y, np.where(np.arange(4)[:, None] == 1, 1e3, prices))
    if name == "myopic":
        gains = np.diff(raw.by_step["r"])[..., 0]
        gains[-1] += raw.discount * np.diff(raw.by_step["P"][-1] @ raw.terminal[0])[..., 0]
        return oracles.by_scores(raw, KINDS, gains)
    return {"lp_update": oracles.lp_update, "round_robin": oracles.round_robin}[name](raw, KINDS)


@pytest.mark.parametrize(
    ("name", "engines", "constraint"),
    [
        ("id", ["per_arm", "hybrid"], "exactly"),
        ("myopic", ["per_arm", "counts"], "at_most"),
        long("id", ["per_arm", "hybrid"], "at_most"),
        long("random_tiebreak", ["per_arm", "counts"], "at_most"),
        long("lp_index", ["per_arm", "counts"], "at_most"),
        long("lp_update", ["per_arm", "counts"], "exactly"),
        long("round_robin", ["per_arm"], "at_most"),
    ],
)
def test_a_policy_earns_what_brute_force_says(name, engines, constraint):
    raw = model(5, constraint=constraint, discount=0.9)
    problem, starts = problem_of(raw), oracles.starts_from(raw, KINDS, np.full(3, 1 / 3))
    expected = oracles.rewards_by_step(raw, KINDS, starts, rule_of(name, raw, problem))
    for engine in engines:
        result = rbjax.simulate(problem, name, 4, engine=engine, replications=4096)
        assert_near(result.reward, problem.weights @ expected)
        assert (abs(result.reward_by_step - expected) <= SIGMAS * result.reward_by_step_se + 1e-12).all()
    if "counts" in engines:
        assert rbjax.exact_reward(problem, name, 4) == pytest.approx(problem.weights @ expected, abs=1e-9)


@pytest.mark.parametrize("coupled", [False, True])
def test_the_optimum_is_that_of_brute_force(coupled):
    raw = model(6, kinds=2, states=2, coupled=coupled, population="types", discount=0.9)
    best = oracles.optimum(raw, [0, 0, 1], oracles.starts_from(raw, [0, 0, 1], [1.0, 0.0]))
    assert rbjax.exact_optimum(problem_of(raw, 0), 3) == pytest.approx(best, abs=1e-12)


def test_myopic_looks_to_the_next_steps_reward_and_counts_the_terminal_one_in_the_last():
    raw = model(7, varying=["P"])
    P, by_state, terminal = raw.by_step["P"][:, 0], np.random.default_rng(0).random((4, 3)), [0, 1, 5]
    problem = problem_of(raw).replace(rewards_by_step=by_state, terminal_rewards=terminal)
    following = [*by_state[1:3], by_state[3] + P[3, :, 0] @ terminal, terminal]
    expected = [(moves[:, 1] - moves[:, 0]) @ r for moves, r in zip(P, following, strict=True)]
    assert np.allclose(rbjax.policies.Myopic().state_scores(problem), expected)


def test_scores_may_cover_the_steps_that_a_discount_leaves_out():
    problem = problem_of(model(7, steps=9, discount=0.01))
    assert problem.steps < len(problem.rewards_by_step) == len(problem.budget_fraction_by_step) == 9
    by_gain = rbjax.policies.Priority(scores=np.diff(problem.rewards_by_step)[..., 0])
    assert rbjax.exact_reward(problem, by_gain, 4) == pytest.approx(rbjax.exact_reward(problem, "myopic", 4))


@pytest.mark.long
@pytest.mark.parametrize(("penalty", "share"), [(0, 0.2), (1e9, 0.2), (0, 1e-7)])
def test_many_types_over_few_steps_are_solved_to_many_digits(penalty, share):
    raw = model(8, kinds=110, states=2, steps=20, population="types", varying=[])
    raw.r[:3, 1] -= penalty
    found = rbjax.relax(problem_of(raw).replace(budget_fraction=share))
    assert found.duality_gap <= 1e-9 * abs(found.upper_bound)


def test_a_moderate_penalty_rules_out_a_rough_guide():
    raw = model(8, kinds=60, states=2, steps=40, population="individuals", varying=[])
    assert solution.has_rough_guide(problem_of(raw))
    raw.r[:3, 1, 1] = -300
    assert not solution.has_rough_guide(problem_of(raw))


@pytest.mark.parametrize("policy", ["id", "myopic", "lp_index"])
def test_the_mean_field_of_a_policy_is_where_many_arms_go(policy):
    problem = problem_of(model(8))
    flow = rbjax.mean_field(problem, policy)
    assert (flow.active <= problem.budget_fraction_by_step + 1e-8).all() and flow.active[1] < 1e-9
    if policy != "myopic":
        assert flow.reward.sum() == pytest.approx(rbjax.relax(problem).upper_bound, abs=1e-6)
    else:
        assert np.allclose(
            flow.reward, rbjax.simulate(problem, policy, 10**9, replications=32).reward_by_step, atol=1e-3
        )


@pytest.mark.long
@pytest.mark.parametrize("policy", ["id", "myopic", "lp_index"])
def test_the_fast_path_for_individuals_gives_the_general_paths_records(policy):
    problem = problem_of(model(9, kinds=70, steps=11, population="individuals", discount=0.9))
    run = run_of(problem, policy, 70, "per_arm", record=["reward_by_arm"])
    fast, general = fetched(run, 32), fetched(run, 4)
    assert_same_records(fast.between(0, 4), general)
    assert np.allclose(fast["reward_by_type"], fast["recorded.reward_by_arm"])


@pytest.mark.long
@pytest.mark.parametrize("engine", ["per_arm", "counts"])
def test_each_kinds_reward_adds_up(engine):
    problem = problem_of(model(10, kinds=2, population="types", discount=0.9))
    result = rbjax.simulate(problem, "random_tiebreak", 100, engine=engine, replications=32)
    assert result.reward_by_type.mean() == pytest.approx(result.plain_reward.mean)


@pytest.mark.long
@pytest.mark.parametrize("replications", [1, 64])
def test_a_trace_keeps_each_steps_budget_and_reward(replications):
    raw = model(11, constraint="exactly")
    raw.by_step["r"][:] = np.arange(4.0).reshape(4, 1, 1, 1)
    problem = problem_of(raw).replace(terminal_rewards=[7, 7, 7])
    watched = rbjax.trace(problem, "id", 100, replications=replications)
    assert np.allclose(watched.budget_use[:, 0], problem.budget_fraction_by_step)
    assert np.allclose([watched.reward, watched.lp_reward], [0, 1, 2, 10])


@pytest.mark.long
def test_a_controller_for_the_long_run_meets_each_steps_transitions_on_counts_too():
    raw = model(12, varying=["P", "budgets_per_arm"], constraint="exactly")
    built = rbjax.policies.FTVA().build(bandit(3, constraint="exactly"))
    on_arms, on_counts = (rbjax.simulate(problem_of(raw), built, 40, engine=each) for each in ("per_arm", "counts"))
    assert_near(on_arms.reward, on_counts.reward)


@pytest.mark.long
def test_a_short_lookahead_with_the_lps_values_stays_near_the_bound():
    problem = problem_of(model(13, steps=12)).replace(rewards=[0, 0, 0], terminal_rewards=[0, 1e-9, 3e-9])
    assert rbjax.simulate(problem, rbjax.policies.LPUpdate(lookahead=3), 10**8, replications=32).ratio > 0.999


@pytest.mark.long
def test_the_slack_lies_below_the_gap_of_the_best_policy():
    found = rbjax.slack(seasons(), rel_error=0.1)
    result = rbjax.simulate(seasons(), "lp_update", 10**8, replications=256)
    assert found.low - SIGMAS * found.low_se <= 1e4 * (result.gap.mean + SIGMAS * result.gap.se)


@pytest.mark.long
def test_a_policy_that_ignores_a_slow_lp_runs_while_that_is_solved(monkeypatch):
    raw = model(14, kinds=60, steps=40, population="individuals")
    expected, solve, has_run = (
        rbjax.simulate(problem_of(raw), "myopic", replications=32),
        solution._solve,
        threading.Event(),
    )
    fill = rbjax.runtime.runner.Runner._fill

    def fill_and_tell(*given):
        failures = fill(*given)
        has_run.set()
        return failures

    monkeypatch.setattr("rbjax.runtime.runner.Runner._fill", fill_and_tell)
    monkeypatch.setattr(solution, "_solve", lambda problem: has_run.wait(100) and solve(problem))
    problem = problem_of(raw)
    for _ in ("with the LP still to solve", "with the LP known"):
        result = rbjax.simulate(problem, "myopic", replications=32)
        assert (result.gap, result.upper_bound) == (expected.gap, expected.upper_bound)
    assert_near(expected.reward, rbjax.simulate(problem, "myopic", replications=2048, seed=1).plain_reward)
    assert expected.reward.se < expected.plain_reward.se / 3
