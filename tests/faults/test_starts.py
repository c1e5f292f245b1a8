"""Each arm has exactly the chances of its start, a start has one meaning, and no arm is lost."""

import itertools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rbjax
from rbjax.engines.jobs import Job
from rbjax.estimation.estimates import estimate
from rbjax.estimation.totals import TimedSamples
from rbjax.policies.counting.lane_rule import LaneRule, Terms
from rbjax.problems.start import Start
from rbjax.runtime.devices import Hardware
from rbjax.runtime.runner import Runner
from rbjax.sampling import dealing
from rbjax.sampling.dealing import Deal
from rbjax.sampling.streams import replication_keys
from tests import timed_oracles as oracles
from tests.support import (
    LEVEL,
    NO_LOSS_SEEN,
    SIGMAS,
    assert_near,
    assert_same_records,
    bandit,
    fetched,
    long,
    records,
    run_of,
    tolerating,
)

pytestmark = tolerating(NO_LOSS_SEEN)
START = [0.45, 0.3, 0.25]
PROBLEM = bandit(7, alpha=0.5).replace(horizon=4, discount=0.9, start=START)


def still(weights, states, **keys):
    """Nothing moves. An arm earns its state times its kind's weight, once."""
    moves = np.broadcast_to(np.eye(states)[:, None], (len(weights), states, 2, states))
    rewards = np.multiply.outer(np.outer(weights, np.arange(states)), np.ones(2))
    usual = {"population": "types", "horizon": 1, "start": "uniform", "axes": "sas"}
    return rbjax.RestlessBandit(moves, rewards, 0.5, **usual | keys)


def assert_has_law(states, starts):
    """A chi-squared test of the rows of `states` against the oracle's `starts`."""
    seen = dict.fromkeys(starts, 0)
    for row in np.asarray(states).tolist():
        seen[tuple(row)] += 1
    assert stats.chisquare(list(seen.values()), len(states) * np.array(list(starts.values()))).pvalue > LEVEL


@pytest.mark.parametrize("arms", [3, 6, 9])
def test_a_few_arms_earn_what_their_distribution_does(arms):
    result = rbjax.simulate(still([1, 2, 3], 6), "passive", arms, replications=64)
    assert result.upper_bound == pytest.approx(5, abs=1e-9) and result.rewards.std() > 0.1
    assert_near(result.reward, 5)
    assert_near(result.plain_reward, 5)


@pytest.mark.parametrize("keys", [{}, {"draw_start": True}, {"population": "individuals"}], ids=str)
def test_the_theory_starts_from_the_distribution(keys):
    problem, truth = still([1, 4], 3, start=[0.1, 0.7, 0.2], **keys), 2.5 * 1.1
    assert rbjax.exact_reward(problem, "passive", 2) == pytest.approx(truth, abs=1e-12)
    assert rbjax.exact_optimum(problem, 2) == pytest.approx(truth, abs=1e-12)
    assert rbjax.mean_field(problem, "passive").histogram[0] == pytest.approx([0.1, 0.7, 0.2], abs=1e-11)


@given(
    st.lists(st.sampled_from([0, 1e-9, 0.1, 0.29, 1 / 3, 0.71, 5]), min_size=1, max_size=7).filter(any),
    st.one_of(st.integers(1, 40), st.integers(10**9 - 40, 2 * 10**9)),
    st.integers(1, 3),
)
def test_a_deal_has_whole_arms_whose_mean_is_the_distribution(weights, arms, types):
    shares, problem = np.array(weights) / sum(weights), still([1] * types, len(weights))
    deal = Deal.of(problem, Start("", np.tile(shares, (types, 1))), arms)
    sizes, (ways, chances) = problem.type_counts(arms), deal.outcomes()
    wanted = np.outer(sizes, shares)
    assert np.tensordot(chances, ways, 1) == pytest.approx(wanted, rel=1e-9, abs=1e-13 * arms)
    for counts in (ways[chances > 1e-4], deal.counts(replication_keys(0, arms, range(20)))):
        assert (counts.sum(axis=-1) == sizes).all() and (counts >= 0).all() and not counts[..., shares == 0].any()
        assert (abs(counts - wanted) < 1).all()


@pytest.mark.parametrize("arms", [100, 10**9])
def test_a_distribution_that_whole_arms_can_match_leaves_nothing_to_chance(arms):
    ways, _ = Deal.of(PROBLEM, Start("", np.array([[0.29, 0.58, 0.13]])), arms).outcomes()
    assert (ways == np.array([29, 58, 13]) * (arms // 100)).all()


@pytest.mark.parametrize(
    ("keys", "kinds"),
    [
        ({"start": [START, [0.2, 0, 0.8]]}, [0, 0, 1]),
        ({"start": START, "draw_start": True}, [0, 0, 1]),
        long({"start": START, "population": "individuals"}, [0, 1]),
    ],
    ids=["types", "drawn", "individuals"],
)
def test_the_arms_of_an_environment_and_of_the_engines_have_the_law_of_the_start(keys, kinds):
    problem, arms = still([1, 2], 3, **keys), len(kinds)
    starts = oracles.starts_from(problem, kinds, keys["start"])
    reset = jax.jit(jax.vmap(rbjax.Environment(problem, arms).reset))
    assert_has_law(reset(jax.random.split(jax.random.key(0), 20_000)).states, starts)
    if (setup := run_of(problem, "passive", arms, "auto").setup).start.is_dealt:
        assert_has_law(
            Deal.of(setup.problem, setup.start, arms).states(replication_keys(0, arms, range(20_000))), starts
        )


@pytest.mark.parametrize(
    ("policy", "engine"),
    [("id", "per_arm"), long("id", "hybrid"), long("random_tiebreak", "per_arm"), ("random_tiebreak", "counts")],
)
def test_a_drawn_start_against_brute_force(policy, engine):
    problem, kinds, orders = PROBLEM.replace(draw_start=True), [0] * 3, list(itertools.permutations(range(3)))
    bound, y, prices = oracles.fluid_program(problem, np.array([START]), 4, [1 / 3])
    followed = oracles.single_arm_policy(problem, y, prices)
    rule = oracles.in_order(problem, kinds, followed, orders[:1] if policy == "id" else orders)
    truth = problem.weights @ oracles.rewards_by_step(problem, kinds, oracles.starts_from(problem, kinds, START), rule)
    result = rbjax.simulate(problem, policy, 3, engine=engine, replications=4096)
    assert result.upper_bound == pytest.approx(bound, abs=1e-9)
    assert_near(result.reward, truth)
    assert_near(result.plain_reward, truth)
    if engine == "counts":
        assert rbjax.exact_reward(problem, policy, 3) == pytest.approx(truth, abs=1e-9)
        assert rbjax.exact_reward(PROBLEM, policy, 3) > truth + 2 * SIGMAS * result.reward.se


@pytest.mark.parametrize(
    ("weights", "policy", "engine", "arms"),
    [
        ([1], "id", "per_arm", 7),
        long([1], "id", "hybrid", 7),
        ([1], "passive", "counts", 10**9 + 1),
        ([1, 2], "passive", "per_arm", 7),
        long([1], "id", "hybrid", 10**9 + 1),
        long([1, 2], "id", "hybrid", 7),
        long([1, 2], "id", "hybrid", 10**9 + 1),
        long([1, 2], "passive", "counts", 10**9 + 1),
    ],
)
def test_each_engine_deals_the_remainder_in_each_replication(weights, policy, engine, arms):
    problem = still(weights, 3, start=START)
    run = run_of(problem, policy, arms, engine, steps=1)
    totals, in_two_parts = fetched(run, 256)["payoffs"], Runner(Hardware.local())
    in_two_parts.fetch([Job(run, range(127))])
    assert np.array_equal(in_two_parts.fetch([Job(run, range(256))])[0]["payoffs"], totals)
    # The totals are in arms, so a remainder that goes astray shows at any N.
    mean = problem.type_counts(arms) @ weights * np.dot(START, range(3))
    assert 0.1 < totals[:, 0, 0].std() < 2.5
    assert_near(estimate(totals[:, 0, 0] - mean), 0)


@pytest.mark.parametrize("draw_start", [False, True])
def test_the_controls_have_mean_zero(draw_start):
    run = run_of(PROBLEM.replace(draw_start=draw_start), "random_tiebreak", 3, "counts", steps=4)
    for control in TimedSamples(run, fetched(run, 4096), True).martingales.means.T:
        assert_near(estimate(control), 0)


@pytest.mark.parametrize(
    ("policy", "engine"), [("id", "per_arm"), long("id", "hybrid"), long("random_tiebreak", "counts")]
)
def test_a_setup_holds_nothing_that_belongs_to_one_n(policy, engine):
    small, large = (run_of(PROBLEM, policy, arms, engine, steps=4) for arms in (4, 6))
    together = Runner(Hardware.local()).fetch([Job(small, range(512)), Job(replace(small, arms=6), range(512))])
    assert_same_records(together[1], fetched(large, 512))


@pytest.mark.parametrize(("start", "sizes"), [([0, 0, 1], [3, 4]), ([1, 0], [10, 2])])
def test_a_study_refuses_an_own_start_with_two_meanings(start, sizes):
    problem = bandit(states=len(start)).replace(horizon=2, start=start)
    with pytest.raises(rbjax.InputError, match=f"each arm's state at N = {len(start)}, but a distribution"):
        rbjax.study([PROBLEM, problem], "id", sizes)


def test_the_own_start_of_individuals_keeps_its_meaning_for_fewer_of_them():
    problem = still([1] * 5, 3, population="individuals", start=[0, 0, 1])
    assert rbjax.exact_reward(problem, "passive", 3) == pytest.approx(2)


@pytest.mark.parametrize("ending", ["json", "npz"])
def test_names_of_states_are_never_a_distribution(ending, tmp_path):
    problem = still([1], 3, state_names=["low", "middle", "high"])
    rbjax.save(own := problem.replace(start=["low", "low", "middle"]), tmp_path / f"p.{ending}")
    assert rbjax.load(tmp_path / f"p.{ending}").fingerprint == own.fingerprint
    assert own.listed_arms == 3 and rbjax.relax(own).upper_bound == pytest.approx(1 / 3)
    for each, start in [(own, None), (problem, own.start.tolist())]:
        with pytest.raises(rbjax.InputError, match="lists the states of 3 arms, but there are 4"):
            rbjax.exact_optimum(each, 4, start=start)


@pytest.mark.parametrize(
    "problem",
    [
        still([1, 2], 3),
        still([1, 2], 3, start=[0, 0]).replace(budget=1),
        long(still([1, 1, 2, 2, 9], 3, population="individuals")),
    ],
)
def test_a_list_of_states_as_an_option_sets_n(problem):
    options = {"start": [2, 0, 1, 1], "replications": 64}
    result = rbjax.simulate(problem, "passive", **options)
    assert (result.arms, result.reward.mean, result.upper_bound) == pytest.approx((4, 1.5, 1.5))
    assert rbjax.mean_field(problem, "passive", start=options["start"]).reward == pytest.approx([1.5])
    assert rbjax.study(problem, "passive", **options).table.arms.tolist() == [4]
    assert rbjax.trace(problem, "passive", **options).arms == 4


class Late(LaneRule):
    """A built-in rule with a memory. It remembers the first counts, and activates those of state 0 from then on."""

    saved_as = "Late"

    def start_memory(self, groups, context):
        return groups[0]

    def rows_for(self, memory, groups, context):
        active = jnp.diff(jnp.minimum(jnp.cumsum(groups), memory), prepend=0)
        return jnp.stack([groups - active, active], axis=-1), memory


@pytest.mark.parametrize("schedule", ["cpu", long("gpu")])
def test_a_built_in_count_rule_gets_its_first_memory(schedule):
    problem, start = bandit(alpha=0.5), [0, 1, 0, 2, 0, 1, 1, 2]
    usual = run_of(problem, "passive", 8, "counts", steps=5, start=start)
    setup = replace(usual.setup, controller=Late(terms=Terms.of(problem)))
    assert (fetched(replace(usual, setup=setup), 4, schedule)["payoffs"][:, 0, 1] == 3 * 5).all()


@pytest.mark.parametrize("change", [[0, 0, 1], [-9, 9, 0]], ids=["too many", "negative"])
@pytest.mark.parametrize(
    ("weights", "policy", "engine"),
    [([1], "passive", "counts"), long([1], "id", "hybrid"), long([1, 2], "id", "hybrid")],
)
def test_arms_that_do_not_add_up_are_an_error(weights, policy, engine, change, monkeypatch):
    counts = Deal.counts
    monkeypatch.setattr(Deal, "counts", lambda self, roots: counts(self, roots) + change)
    with pytest.raises(rbjax.Impossible, match="with N = 7 came to hold"):
        records(still(weights, 3, start=START), policy, 7, engine, steps=1, count=256)


@pytest.mark.parametrize("number", [20, 199])
def test_arms_are_picked_in_a_uniform_order_however_many_are_picked(number):
    counts, keys = np.array([100, 60, 40]), replication_keys(0, 200, range(400))
    picks = np.array([dealing.picked(counts, number, key[:, None], 0) for key in keys.T])
    assert all((np.bincount(each, minlength=3) <= counts).all() for each in picks)
    for place in (0, number - 1):
        assert stats.chisquare(np.bincount(picks[:, place]), 2 * counts).pvalue > LEVEL
