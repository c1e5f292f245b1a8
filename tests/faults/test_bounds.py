"""Bounds, indices and simulations with prohibitive penalties, nearly closed classes, and closed ones."""

from fractions import Fraction

import numpy as np
import pytest

import rbjax
from rbjax import indices
from rbjax.policies import ID
from tests.faults.problems import bandit_of, multichain_bound, two_closed_classes, two_clusters, with_penalty
from tests.support import NO_LOSS_SEEN, assert_near, bandit, long, tolerating

QUICK = {"steps": 200, "replications": 64, "start": "stationary"}


@pytest.mark.parametrize("penalty", [-1e6, -1e12, -1e20, -1e100])
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_a_penalty_of_any_size_leaves_the_bound_and_the_indices(penalty, scale):
    plain = with_penalty(penalty)
    problem = bandit_of(plain.transitions, scale * plain.rewards, 0.3)
    solution = rbjax.relax(problem)
    assert solution.upper_bound / scale == pytest.approx(0.8636364, abs=1e-7)
    assert solution.duality_gap / scale < 1e-9
    found = indices.whittle(problem.transitions, problem.rewards).values / scale
    assert found[1:] == pytest.approx([2.0473684, 1.8257143], abs=1e-7)
    assert indices.lp(problem).values[1:] / scale == pytest.approx(indices.lp(with_penalty(-100)).values[1:])


@pytest.mark.parametrize("states", [6, 300])
def test_several_penalties_on_either_action(states):
    def penalised(first, second):
        arm = bandit(3, states)
        rewards = arm.rewards.copy()
        rewards[::3, 1], rewards[1, 0] = first, second
        return bandit_of(arm.transitions, rewards, 0.4)

    mild, harsh = penalised(-100, -200), penalised(-1e9, -1e40)
    free = np.abs(harsh.rewards).max(axis=1) <= 1
    assert rbjax.relax(harsh).upper_bound == pytest.approx(rbjax.relax(mild).upper_bound, rel=1e-9)
    for index in (indices.lp, lambda problem: indices.whittle(problem.transitions, problem.rewards)):
        assert index(harsh).values[free] == pytest.approx(index(mild).values[free], abs=1e-9)


@pytest.mark.parametrize("reward", [-1e30, 1e30])
def test_an_outsized_reward_in_a_state_that_is_left_for_ever(reward):
    arm = bandit(2)
    transitions = np.pad(arm.transitions, [(1, 0), (0, 0), (1, 0)])
    transitions[0, :, :2] = 0.5
    problem = bandit_of(transitions, np.vstack([[reward, reward], arm.rewards]), 0.4)
    assert rbjax.relax(problem).upper_bound == pytest.approx(rbjax.relax(arm).upper_bound, rel=1e-9)
    assert indices.lp(problem).values[1:] == pytest.approx(indices.lp(arm).values)
    alone = indices.whittle(arm.transitions, arm.rewards).values
    assert indices.whittle(problem.transitions, problem.rewards).values[1:] == pytest.approx(alone)
    assert_near(*(rbjax.simulate(each, "id", 50, **QUICK).reward for each in (problem, arm)))


def test_a_penalty_that_cannot_be_avoided_is_paid():
    problem = with_penalty(-1e20, alpha=1, constraint="exactly")
    law = np.linalg.matrix_power(problem.transitions[:, 1], 1000)[0]
    assert rbjax.relax(problem).upper_bound == pytest.approx(law[0] * -1e20)


@pytest.mark.long
@tolerating(NO_LOSS_SEEN)
@pytest.mark.parametrize(
    ("policy", "arms", "engine"),
    [("id", 40, "per_arm"), ("id", 10**4, "hybrid"), ("whittle", 40, "per_arm"), ("whittle", 40, "counts")],
)
def test_a_penalty_that_is_never_paid_changes_no_simulation(policy, arms, engine):
    harsh, mild = (rbjax.simulate(with_penalty(size), policy, arms, engine=engine, **QUICK) for size in (-1e20, -100))
    assert harsh.rewards == pytest.approx(mild.rewards, abs=1e-10)
    assert harsh.reward.se == pytest.approx(mild.reward.se, rel=1e-4)


def test_a_penalty_that_is_paid_counts_in_full_for_each_kind():
    arm = with_penalty(-1e20)
    kinds = rbjax.RestlessBandit([arm.transitions] * 2, [arm.rewards, arm.rewards.clip(-1)], 0.3, population="types")
    result = rbjax.simulate(kinds, "uniform_random", 10, engine="per_arm", **QUICK)
    chain = 0.7 * arm.transitions[:, 0] + 0.3 * arm.transitions[:, 1]
    means = np.linalg.matrix_power(chain, 1000)[0] @ kinds.rewards @ [0.7, 0.3]
    assert_near(result.reward, means.mean())
    assert (np.abs(result.reward_by_type - means) < 4.5 * result.reward_by_type_se).all()


def test_an_unvisited_state_does_not_return_by_way_of_a_penalty():
    transitions = [[[1, 0], [1, 0]], [[0.1, 0.9], [1, 0]]]
    assert rbjax.relax(bandit_of(transitions, [[1, 0], [0, -1e20]], 0.5)).single_arm_policy[1].tolist() == [1, 0]


def test_a_prohibitive_cost_gives_what_a_high_one_does():
    base = rbjax.instances.typed(1, 4, 3, 1)

    def costing(cost):
        costs = base.costs.copy()
        costs[0, 0, 0, 2] = cost
        return rbjax.WeaklyCoupledMDP(base.P, base.r - 9 * (costs[0] == cost), costs, [0.2], population="types")

    harsh, mild = (rbjax.simulate(costing(cost), "id", 20, **QUICK) for cost in (1e20, 100))
    assert harsh.upper_bound == pytest.approx(mild.upper_bound, rel=1e-9)
    assert_near(harsh.reward, mild.reward)
    agent = rbjax.Agent(costing(1e7), "id", 20)
    assert agent.act([1] * 20).any()


def exact_advantages(problem, passive, price):
    """Of acting in each state, in fractions, when exactly the `passive` states rest and acting costs `price`."""
    P, r = (np.vectorize(Fraction, [object])(array) for array in (problem.transitions, problem.rewards))
    P, r, states = P / P.sum(axis=-1, keepdims=True), r - [0, Fraction(price)], np.arange(problem.states)
    system = np.column_stack([np.eye(len(P), dtype=int) - P[states, 1 - passive], r[states, 1 - passive]])
    system[:, 0] = Fraction(1)  # The gain takes the place of h(0) = 0.
    for state in states:
        system[state] /= system[state, state]
        system[states != state] -= np.outer(system[states != state, state], system[state])
    return (r[:, 1] - r[:, 0] + (P[:, 1] - P[:, 0])[:, 1:] @ system[1:, -1]).astype(float)


@pytest.mark.parametrize("crossing", [1e-6, 1e-9, 1e-11, 1e-14, 1e-25])
def test_nearly_closed_classes_get_the_right_answer_or_a_refusal(crossing):
    problem = two_clusters(crossing, 3 * crossing)
    try:
        assert rbjax.relax(problem).upper_bound == pytest.approx(0.9538462, abs=2e-6 + 10 * crossing)
    except rbjax.InputError as refusal:
        assert crossing < 1e-8 and "nearly decomposable" in str(refusal)
    found = indices.whittle(problem.transitions, problem.rewards).values
    for state, price in enumerate(found):
        assert exact_advantages(problem, 1 * (found < price), price)[state] == pytest.approx(0, abs=1e-8)


def test_an_exact_value_that_floats_cannot_give_is_refused():
    with pytest.raises(rbjax.InputError, match="six digits"):
        rbjax.exact_reward(two_clusters(1e-14, 3e-14), "uniform_random", 2, start=0)


@tolerating("multichain")
@pytest.mark.parametrize("name", [long("whittle"), "id"])
def test_the_bound_is_that_of_the_start(name):
    problem, start = two_closed_classes(), [0.5, 0, 0.5, 0]
    policy = ID(single_arm_policy=rbjax.relax(problem, start=start).single_arm_policy) if name == "id" else name
    result = rbjax.simulate(problem, policy, 1000, start=start, replications=256)
    assert result.upper_bound == pytest.approx(0.4458333, abs=1e-7)
    assert result.convergence == "passed"
    assert result.gap.mean < 0.006


@tolerating("multichain", NO_LOSS_SEEN)
@pytest.mark.parametrize("seed", range(8))
def test_a_start_that_chooses_between_closed_classes(seed):
    rng = np.random.default_rng(seed)
    transitions = np.pad(two_closed_classes().transitions, [(0, 2), (0, 0), (0, 2)])
    transitions[4:] = rng.dirichlet([1] * 6, (2, 2))
    problem, start = bandit_of(transitions, rng.random((6, 2)), 0.25), rng.dirichlet([1] * 6)
    options = {"steps": 4, "burn_in": 200, "replications": 4, "engine": "per_arm"}
    states = rng.integers(6, size=20)
    by_law, by_arm = (rbjax.simulate(problem, "id", 20, start=each, **options) for each in (start, states))
    assert by_law.upper_bound == pytest.approx(multichain_bound(problem, start), abs=1e-7)
    assert by_arm.upper_bound == pytest.approx(multichain_bound(problem, np.bincount(states, None, 6) / 20), abs=1e-7)
