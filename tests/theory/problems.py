"""Seeded random problems of each of the three cases of the bound's slack."""

import itertools

import numpy as np

import rbjax
from rbjax.deviations.steering import Steering

# A random problem whose slack, 0.04792, was computed independently. Each row is divided by its sum.
_WEIGHTS = np.array([
    [[588, 56, 63, 2, 292], [547, 23, 33, 2, 398]],
    [[2, 61, 4, 322, 611], [3, 400, 3, 595, 2]],
    [[31, 2, 2, 415, 553], [170, 2, 702, 2, 128]],
    [[2, 177, 804, 6, 12], [22, 720, 14, 226, 18]],
    [[315, 8, 2, 45, 632], [373, 2, 602, 24, 2]],
])  # fmt: skip
_REWARDS = [[0.2, 0.13], [0.25, 0.55], [0.9, 0.17], [0.89, 0.94], [0.13, 0.46]]
UNSTABLE_FIVE = rbjax.RestlessBandit(_WEIGHTS / _WEIGHTS.sum(axis=-1, keepdims=True), _REWARDS, 0.4, "exactly")


def nearly_sparse(seed, states=6):
    """About one in eight is unstable. No chance is so small that 10⁷ arms would be few."""
    random = np.random.default_rng(seed)
    weights = random.dirichlet(np.full(states, 0.05), (states, 2)) + 0.002
    transitions, constraint = weights / weights.sum(axis=-1, keepdims=True), ("exactly", "at_most")[seed % 2]
    return rbjax.RestlessBandit(
        transitions, random.random((states, 2)), 0.4, constraint, axes="sas", name=f"seed {seed}"
    )


def with_modes(count):
    """Those that have so many unstable modes, and whose budget binds."""
    for problem in map(nearly_sparse, itertools.count()):
        steering = Steering.of(problem)
        if steering.case != "degenerate" and len(steering.growth) == count and steering.stage.tight.all():
            yield problem


def degenerate():
    """Each budget is just what the LP would spend if it made the state that it splits wholly passive."""
    for problem in map(nearly_sparse, itertools.count()):
        chances = rbjax.relax(problem).single_arm_policy[:, 1]
        active = chances > 1 - 1e-9
        chain = problem.transitions[np.arange(problem.states), 1 * active]
        budget = np.linalg.matrix_power(chain, 2**20)[0] @ active
        if active.any() and (active != (chances > 0)).any():
            changed = problem.replace(budget_fraction=budget)
            if Steering.of(changed).case == "degenerate":
                yield changed


def no_memory(shares, gains, budget, constraint="at_most", **options):
    """Each arm draws its state afresh from `shares`, and earns `gains` if it is active."""
    transitions, rewards = np.broadcast_to(shares, (len(shares), 2, len(shares))), np.outer(gains, [0, 1])
    return rbjax.RestlessBandit(transitions, rewards, budget, constraint, axes="sas", **options)


def side_by_side(bandits, units=None):
    """Equal shares of the arms of each of some `at_most` bandits. Each keeps a budget of its own, in its own unit."""
    count, units = len(bandits), np.array(units or [1] * len(bandits))
    costs = np.einsum("km,sa->kmsa", np.diag(units), bandits[0].costs[0])
    arrays = ([getattr(each, name) for each in bandits] for name in ("transitions", "rewards"))
    budgets = units * [each.budget_fraction / count for each in bandits]
    return rbjax.WeaklyCoupledMDP(*arrays, costs, budgets, population="types", axes="sas")


def with_a_trap(state, action):
    """`three-state` under `at_most`, in which that action leads to a state that earns nothing for ever."""
    plain = rbjax.load("three-state")
    transitions = np.pad(plain.transitions, [(0, 1), (0, 0), (0, 1)])
    transitions[3] = transitions[state, action] = np.eye(4)[3]
    return rbjax.RestlessBandit(transitions, np.pad(plain.rewards, [(0, 1), (0, 0)]), 0.4)
