"""Every policy, on every engine that runs it, against a calculation that lists all outcomes."""

import itertools

import numpy as np
import pytest

import rbjax
from rbjax.policies import Controller, CountController, Priority
from tests import timed_oracles as oracles
from tests.support import NO_LOSS_SEEN, SIGMAS, assert_near, bandit, long, tolerating

pytestmark = tolerating(NO_LOSS_SEEN)
KINDS, START = [0] * 4, [0.45, 0.3, 0.25]
ORDERS = list(itertools.permutations(range(4)))


def small(constraint):
    return bandit(7, alpha=0.5, constraint=constraint).replace(horizon=4, discount=0.9, start=START)


STARTS = oracles.starts_from(small("at_most"), KINDS, START)


class Rotating(CountController):
    """Favours state t mod 3 at step t, and then the states after it."""

    on_host = True

    def allocate(self, memory, counts, step):
        active = np.roll(np.diff(np.minimum(np.roll(counts, -step.time).cumsum(), step.budget), prepend=0), step.time)
        return np.stack([counts - active, active], axis=-1), memory


class RotatingArms(Controller):
    def act(self, memory, states, step):
        return step.top(-((states - step.time) % 3)), memory


def rule_for(policy, problem):
    _, y, prices = oracles.fluid_program(problem, np.array([START]), 4, [0.5])
    followed = oracles.single_arm_policy(problem, y, prices)
    scores = {
        "whittle": rbjax.indices.whittle(problem.transitions, problem.rewards, 0.9).values,
        "myopic": problem.rewards[:, 1] - problem.rewards[:, 0],
        "priority": np.array([1, 2, -1]),
        "uniform_random": np.zeros(3),
        "passive": -np.ones(3),
    }
    if policy in scores:
        return oracles.by_scores(problem, KINDS, scores[policy][None])
    return {
        "id": oracles.in_order(problem, KINDS, followed, ORDERS[:1]),
        "random_tiebreak": oracles.in_order(problem, KINDS, followed, ORDERS),
        "lp_index": oracles.lp_index(problem, KINDS, y, prices),
        "lp_update": oracles.lp_update(problem, KINDS),
        "round_robin": oracles.round_robin(problem, KINDS),
        "rotating": lambda time, states: oracles.by_scores(problem, KINDS, 3 - (np.arange(3)[None] - time) % 3)(
            time, states
        ),
    }[policy]


def assert_simulates(expected, problem, policy, engines, arms=4, replications=4096):
    for engine in engines:
        result = rbjax.simulate(problem, policy, arms, engine=engine, replications=replications)
        assert_near(result.reward, problem.weights @ expected)
        assert_near(result.plain_reward, problem.weights @ expected)
        assert (abs(result.reward_by_step - expected) <= SIGMAS * result.reward_by_step_se + 1e-12).all()
        assert problem.weights @ result.reward_by_step == pytest.approx(result.reward.mean, abs=1e-10)


@pytest.mark.parametrize("constraint", ["at_most", long("exactly")])
@pytest.mark.parametrize(
    ("name", "policy", "engines"),
    [
        ("id", "id", ["per_arm", "hybrid"]),
        ("random_tiebreak", "random_tiebreak", ["per_arm", "counts", "exact"]),
        ("lp_index", "lp_index", ["per_arm", "counts", "exact"]),
        ("lp_update", "lp_update", ["counts", "exact"]),
        ("whittle", "whittle", ["per_arm", "counts", "exact"]),
        ("myopic", "myopic", ["exact"]),
        ("priority", Priority(order=[1, 0]), ["exact"]),
        ("uniform_random", "uniform_random", ["exact"]),
        ("round_robin", "round_robin", ["per_arm"]),
        ("rotating", Rotating(), ["exact"]),
        ("rotating", RotatingArms(), ["per_arm"]),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_bandit_with_identical_arms(name, policy, engines, constraint):
    problem = small(constraint)
    expected = oracles.rewards_by_step(problem, KINDS, STARTS, rule_for(name, problem))
    assert_simulates(expected, problem, policy, [engine for engine in engines if engine != "exact"])
    if "exact" in engines:
        assert rbjax.exact_reward(problem, policy, 4) == pytest.approx(problem.weights @ expected, abs=1e-9)


def test_passive_and_the_optimum():
    problem = small("at_most")
    expected = problem.weights @ oracles.rewards_by_step(problem, KINDS, STARTS, rule_for("passive", problem))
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
    assert_simulates(shuffled, problem, "id", ["per_arm", "hybrid"], replications=2048)
    afresh = oracles.rewards_by_step(problem, kinds, starts, oracles.in_order(problem, kinds, followed, ORDERS))
    assert rbjax.exact_reward(problem, "random_tiebreak", 4) == pytest.approx(afresh.sum(), abs=1e-9)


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
