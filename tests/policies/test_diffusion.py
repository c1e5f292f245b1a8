"""The diffusion policy: near the LP's optimum, far from it, and with few arms."""

import itertools
import math

import numpy as np
import pytest

import rbjax
from rbjax.sampling.enumeration import compositions
from tests.support import NO_LOSS_SEEN, SIGMAS, long, mixed_bandit, tolerating
from tests.theory.problems import UNSTABLE_FIVE, side_by_side, with_a_trap, with_modes

THREE_STATE = rbjax.load("three-state")
CONVEYOR = rbjax.load("conveyor-belt").replace(budget_fraction=0.45)  # Stable, but priorities stall far from μ.


def two_kinds():
    return side_by_side([each for each in itertools.islice(with_modes(1), 20) if each.constraint == "at_most"][:2])


@pytest.mark.parametrize(
    "make",
    [lambda: THREE_STATE, long(lambda: UNSTABLE_FIVE), long(lambda: next(with_modes(2))), long(two_kinds)],
    ids=["three-state", "five states", "two modes", "two budgets"],
)
def test_it_attains_the_slack_from_any_start(make):
    problem, arms = make(), 10**8
    found, result = rbjax.slack(problem), rbjax.simulate(problem, "diffusion", arms, replications=128)
    error = math.hypot(math.sqrt(arms) * result.gap.se, found.low_se)
    assert abs(math.sqrt(arms) * result.gap.mean - found.low) <= SIGMAS * error < 0.05 * found.low
    assert result.convergence == "passed" and len(result.rewards_by_start) > problem.states // 2


def test_with_few_arms_it_is_near_the_optimum():
    best, bound = rbjax.exact_optimum(THREE_STATE, 40), rbjax.relax(THREE_STATE).upper_bound
    assert 0 < best - rbjax.exact_reward(THREE_STATE, "diffusion", 40) < 0.1 * (bound - best)


@pytest.mark.parametrize("name", ["conveyor", long("no-sync-12"), long("flappy-bird"), long("flappy-focus")])
def test_its_mean_field_reaches_the_optimum_from_every_corner(name):
    problem = CONVEYOR if name == "conveyor" else rbjax.load(name)
    for start in (0, problem.states - 1):
        flow = rbjax.mean_field(problem, "diffusion", start=start, steps=1500)
        assert flow.reward[-25:].mean() == pytest.approx(rbjax.relax(problem).upper_bound, rel=5e-3)


@tolerating(NO_LOSS_SEEN)
@pytest.mark.long
@pytest.mark.parametrize(("problem", "arms"), [(CONVEYOR, 1000), (CONVEYOR, 10**5), (rbjax.load("adherence"), 30)])
def test_it_is_as_good_as_two_set_on_a_stable_problem(problem, arms):
    options = {"replications": 32, "steps": 1000, "burn_in": 1000, "start": "stationary", "true_gap": False}
    [pair] = rbjax.study(problem, ["diffusion", "two_set"], arms, **options).pairs
    assert pair["difference"] >= -SIGMAS * pair["se"]


@pytest.mark.parametrize(
    ("problem", "arms"),
    [
        (THREE_STATE, 7),
        (THREE_STATE.replace(budget_fraction=1), 3),
        (THREE_STATE.replace(budget_fraction=0, constraint="at_most"), 3),
        long(mixed_bandit("types", constraint="exactly"), 4),
        long(rbjax.instances.typed(1, 3, 3, 2, budget=0.25), 7),
    ],
)
def test_it_keeps_the_budgets_wherever_a_few_arms_are(problem, arms):
    agent, kinds = rbjax.Agent(problem, "diffusion", arms), problem.arm_types(arms)
    for counts in compositions(arms, problem.states):
        states = np.repeat(np.arange(problem.states), counts)
        spare = problem.budgets(arms) - problem.c[:, kinds, states, agent.act(states)].sum(axis=1)
        assert (spare == 0 if problem.spends_exactly else spare >= -1e-12).all()


def test_it_refuses_individuals():
    with pytest.raises(rbjax.InputError, match="lists individuals"):
        rbjax.simulate(mixed_bandit("individuals"), "diffusion")


def test_it_takes_no_penalty_and_enters_no_trap_that_it_can_avoid():
    rewards, states = np.array(THREE_STATE.rewards), np.repeat(range(3), [38, 35, 27])
    rewards[0, 0] = -1e20
    penalised = THREE_STATE.replace(rewards=rewards, constraint="at_most")
    assert rbjax.Agent(penalised, "diffusion", 100).act(states)[states == 0].all()
    states = np.repeat(range(3), [10, 20, 70])
    assert not rbjax.Agent(with_a_trap(2, 1), "diffusion", 100).act(states)[states == 2].any()
