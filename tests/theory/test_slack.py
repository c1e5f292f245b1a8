"""The bound's slack, against closed forms, exact optima, and values that were computed independently."""

import json
import math

import numpy as np
import pytest
from scipy import stats

import rbjax
from rbjax import cli
from rbjax.deviations.steering import Steering
from rbjax.estimation.estimates import Estimate
from rbjax.studies.slack import _in_order
from rbjax.theory import slack_bounds
from tests.support import SIGMAS, long
from tests.theory.problems import UNSTABLE_FIVE, no_memory, side_by_side, with_a_trap, with_modes

THREE_STATE = rbjax.load("three-state")
# The budget is just the share of the first two states. It is missed by N(0, ¼)·√N arms, and each costs 2 − ½.
SHARES, GAINS, ONE_STEP = [0.2, 0.3, 0.5], [3, 2, 0.5], 1.5 * 0.5 * stats.norm.pdf(0)


def bottom(problem, seed=0):
    """With no policy simulated."""
    return slack_bounds.bounds(slack_bounds.in_the_limit(problem), slack_bounds.Effort(seed, 0.01, 1e10, 1))


def assert_holds(found, truth):
    assert found.low - SIGMAS * found.low_se <= truth <= found.high + SIGMAS * found.high_se


@pytest.mark.parametrize(("problem", "truth"), [(THREE_STATE, 0.01395), (UNSTABLE_FIVE, 0.04792)])
def test_an_unstable_problem_has_its_known_constant(problem, truth):
    found = rbjax.slack(problem)
    assert (found.kind, found.policy, found.notes) == ("unstable", "diffusion", [])
    assert found.low == found.high == pytest.approx(truth, abs=5e-6)
    assert 0 < found.low_se < 2e-4 * truth


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("flappy-bird", (0.0246, 0.0002), (0.02507, 0.00008)), ("no-sync-8", (0.884, 0.006), (1.161, 0.002))],
)
def test_a_degenerate_problem_is_within_its_known_range(name, low, high):
    found = rbjax.slack(rbjax.load(name), rel_error=0.02)
    assert found.kind == "degenerate" and found.low <= found.high
    assert abs(found.low - low[0]) <= SIGMAS * math.hypot(found.low_se, low[1])
    assert found.high <= high[0] + SIGMAS * math.hypot(found.high_se, high[1])


@pytest.mark.parametrize("constraint", ["at_most", long("exactly")])
def test_arms_with_no_memory_match_their_closed_form(constraint):
    # Under at_most the last state's arms take up what is left, as they must under exactly.
    found = rbjax.slack(no_memory(SHARES, GAINS, 0.5, constraint))
    assert found.kind == "degenerate" and found.low <= found.high
    assert abs(found.low - ONE_STEP) <= SIGMAS * found.low_se + ONE_STEP / 1000  # The first of 1,000 steps is free.
    assert abs(found.high - ONE_STEP) <= SIGMAS * found.high_se
    assert rbjax.slack(no_memory(SHARES, GAINS, 0.45, constraint)).high == 0


@pytest.mark.parametrize(
    ("options", "steps"),
    [({"horizon": 4}, 3), ({"horizon": 4, "draw_start": True}, 4), ({"discount": 0.5}, 1)],
    ids=["dealt", "drawn", "discounted"],
)
def test_over_time_each_step_with_noise_adds_the_same(options, steps):
    problem = no_memory(SHARES, GAINS, 0.5, start=SHARES, **options)
    found = slack_bounds.sharpened(bottom(problem), 0.05 * steps * ONE_STEP)
    assert found.case == "degenerate" and abs(found.low.mean - steps * ONE_STEP) <= SIGMAS * found.low.se
    assert bottom(problem.replace(budget_fraction=0.45)).case == "none"


def test_two_budgets_with_no_memory_add_up():
    """Each kind has a budget of its own, in a unit of its own, and half the arms."""
    alone = no_memory(SHARES, GAINS, 0.5)
    found = bottom(side_by_side([alone, alone], units=[1e-6, 1e3])).low
    assert abs(found.mean - 2 * math.sqrt(0.5) * ONE_STEP) <= SIGMAS * found.se + ONE_STEP / 500


@pytest.mark.long
def test_a_horizons_range_holds_the_exact_slack():
    transitions = [[[0.9, 0.1], [0.2, 0.8]], [[0.25, 0.75], [0.7, 0.3]]]
    options = {"axes": "sas", "horizon": 2, "start": [0.5, 0.5]}
    problem = rbjax.RestlessBandit(transitions, [[0, 1], [0, 0]], 0.5, "exactly", **options)
    found = rbjax.slack(problem)
    assert_holds(found, 20 * (rbjax.relax(problem).upper_bound - rbjax.exact_optimum(problem, 400)))
    assert found.kind == "degenerate" and found.high < 0.17


@pytest.mark.parametrize("name", ["adherence", "machine-maintenance", "typed", "flappy-focus", "bernoulli-bandit"])
def test_a_problem_that_can_be_steered_for_nothing_has_none(name):
    found = rbjax.slack(rbjax.load(name))
    assert (found.kind, found.low, found.high) == ("none", 0, 0)


@pytest.mark.parametrize(("discount", "case"), [(0.005, "none"), (0.85, "none"), (0.9, "unstable")])
def test_a_discount_must_outrun_an_unstable_mode(discount, case):
    found = bottom(THREE_STATE.replace(discount=discount, start="stationary"))  # It grows by 1/0.882.
    assert (found.case, found.low.mean) == (case, 0)


def test_a_solvers_traces_on_losing_actions_are_no_splits():
    """So long a horizon goes to the interior-point method."""
    found = bottom(no_memory(SHARES, [3, 2, 1.999], 0.5, start=SHARES, horizon=400))
    assert found.case == "degenerate"
    assert abs(found.low.mean - 399 * ONE_STEP * 0.001 / 1.5) <= SIGMAS * found.low.se


@pytest.mark.long
@pytest.mark.parametrize("is_periodic", [False, True])
def test_a_start_that_keeps_the_arms_from_the_bound_leaves_no_top(is_periodic):
    if is_periodic:
        moves, rewards, budget = np.eye(2)[[[1, 1], [0, 0]]], [[0, 1], [0, 0]], 0.6
    else:  # Only arms that are active at the first step ever earn.
        moves, rewards, budget = np.eye(3)[[[1, 2], [1, 1], [2, 2]]], [[0, 0], [0, 0], [1, 1]], 0.5
    problem = rbjax.RestlessBandit(moves, rewards, budget, axes="sas")
    assert rbjax.slack(problem).high == 0
    found = rbjax.slack(problem.replace(start=0), max_work=1e9)
    assert found.high == math.inf and "start may keep" in found.notes[0]


def test_only_a_trap_that_the_budget_can_force_leaves_no_top():
    avoidable, forced = (rbjax.slack(with_a_trap(*place)) for place in [(2, 1), (0, 0)])
    assert 0 < avoidable.low == avoidable.high < math.inf == forced.high and "lost for good" in repr(forced)


def test_the_slack_is_the_same_however_the_problem_is_written():
    problem = next(each for each in with_modes(1) if each.constraint == "at_most")
    truth, transitions, rewards = rbjax.slack(problem).low, problem.transitions, problem.rewards
    useless = np.concatenate([transitions, transitions[:, :1]], axis=1), np.c_[rewards, np.full(len(rewards), -1e12)]
    costs = np.broadcast_to([[[0, 1e-9, 0]], [[0, 1, 1]]], (2, problem.states, 3))
    forms = [
        rbjax.WeaklyCoupledMDP(*useless, costs, [0.4e-9, 0.9]),
        rbjax.RestlessBandit([transitions] * 2, [rewards] * 2, 0.4, population="types", fractions=[0.3, 0.7]),
        problem.replace(rewards=rewards + 100),
    ]
    for found in map(rbjax.slack, forms):
        assert (found.low, found.high) == pytest.approx((truth, truth), rel=1e-3)
    assert rbjax.slack(problem.replace(rewards=1e-9 * rewards)).low == pytest.approx(1e-9 * truth, rel=1e-3)


@pytest.mark.parametrize("count", [2, long(3)])
def test_unstable_modes_that_share_nothing_add_up(count):
    problems = [each for each, _ in zip(with_modes(1), range(20), strict=False) if each.constraint == "at_most"][:count]
    found, truth = rbjax.slack(side_by_side(problems)), sum(rbjax.slack(each).low for each in problems) / count**0.5
    assert found.low == found.high and abs(found.low - truth) <= SIGMAS * found.low_se < 0.1 * truth


@pytest.mark.long
def test_too_many_modes_give_a_true_range_and_say_why():
    problems = [each for each, _ in zip(with_modes(1), range(20), strict=False) if each.constraint == "at_most"][:4]
    found = rbjax.slack(side_by_side(problems), rel_error=0.05, max_work=1e9)
    assert_holds(found, sum(rbjax.slack(each).low for each in problems) / 2)
    assert 0 < found.low < found.high < math.inf and "4 unstable modes" in repr(found)


def test_an_lp_with_other_optima_has_only_zero_as_its_bottom():
    """State 2 can be made to return by either of two ways, of which one has less noise."""
    transitions = np.array(
        [[[0.25, 0.25, 0.5]] * 3, [[0.25, 0.25, 0.5]] * 3, [[0.25, 0.25, 0.5]] * 2 + [[0.3, 0.2, 0.5]]]
    )
    rewards, costs = [[0, 1, -1], [0, 1, -1], [0, -1, 0]], np.broadcast_to([0, 1, 0], (1, 3, 3))
    found = bottom(rbjax.WeaklyCoupledMDP(transitions, rewards, costs, [0.5], axes="sas"))
    assert (found.case, found.low.mean) == ("degenerate", 0) and "other optima" in found.notes[0]
    transitions[2, 2] = transitions[2, 0]
    assert bottom(rbjax.WeaklyCoupledMDP(transitions, rewards, costs, [0.5], axes="sas")).low.mean > 0.1


def test_foresight_is_just_below_the_exact_slack_of_many_arms():
    """The LP acts in state 1 alone, which then holds half the arms."""
    transitions = [[[0.7, 0.3], [0.5, 0.5]], [[0.6, 0.4], [0.3, 0.7]]]
    problem = rbjax.RestlessBandit(transitions, [[0, 0], [0.5, 1]], 0.5, "exactly", axes="sas")
    exact, found = 20 * (rbjax.relax(problem).upper_bound - rbjax.exact_optimum(problem, 400)), bottom(problem)
    assert found.case == "degenerate" and 0.95 * exact < found.low.mean < exact + SIGMAS * found.low.se


def test_ends_that_cross_are_joined_unless_they_clearly_do():
    crossed = slack_bounds.Bounds("degenerate", Estimate(1.03, 0.02, 31), Estimate(0.98, 0.01, 63), [])
    joined = _in_order(THREE_STATE, crossed, "lp_index")
    assert joined.low == joined.high == pytest.approx(0.99)
    with pytest.raises(rbjax.Impossible, match="at least"):
        _in_order(THREE_STATE, crossed._replace(low=Estimate(1.2, 0.02, 31)), "lp_index")


def test_what_is_kept_with_a_problem_is_not_given_to_another():
    problem = rbjax.load("three-state")
    assert Steering.of(problem) is Steering.of(problem)
    assert rbjax.slack(problem.replace(budget_fraction=0.9)).kind == "none" != rbjax.slack(problem).kind


@pytest.mark.parametrize(
    ("problem", "options", "cause"),
    [
        (rbjax.instances.heterogeneous(arms=5), {}, "lists individuals"),
        (rbjax.instances.dirichlet(1001), {}, "up to 1,000 states"),
        (THREE_STATE.replace(budget=5), {}, "Give budget_fraction"),
        (THREE_STATE.replace(horizon=3), {}, "Give start"),
        (THREE_STATE.replace(horizon=3, start=[0, 1, 2, 2]), {}, "lists each arm"),
        (THREE_STATE, {"rel_error": 2}, "rel_error"),
        ("three-state", {}, "Expected a problem"),
    ],
)
def test_refusals(problem, options, cause):
    with pytest.raises(rbjax.InputError, match=cause):
        rbjax.slack(problem, **options)


def test_the_commands(capsys, monkeypatch):
    monkeypatch.setattr("rbjax.cli.cache.keep_compilations", lambda: None)
    assert cli.run(["slack", "three-state", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed == rbjax.slack(THREE_STATE).to_dict() and {"low", "low_se", "high", "high_se"} < set(printed)
    for name, kind in {"three-state": "unstable", "no-sync-8": "degenerate", "adherence": "none"}.items():
        assert cli.run(["analyze", name]) == 0
        assert f"bound's slack    {kind}: " in capsys.readouterr().out
