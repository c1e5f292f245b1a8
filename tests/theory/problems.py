"""Seeded random problems of each of the three cases of the bound's slack."""

import itertools

import numpy as np

import rbjax
from rbjax.deviations.steering import Steering


def nearly_sparse(seed, states=6):
    """About one in eight is unstable. No chance is so small that 10⁷ arms would be few."""
    random = np.random.default_rng(seed)
    weights = random.dirichlet(np.full(states, 0.05), (states, 2)) + 0.002
    transitions, constraint = weights / weights.sum(axis=-1, keepdims=True), ("exactly", "at_most")[seed % 2]
    return rbjax.RestlessBandit(transitions, random.random((states, 2)), 0.4, constraint, name=f"seed {seed}")


def with_modes(count):
    """Those that have so many unstable modes, and whose budget binds."""
    for problem in map(nearly_sparse, itertools.count()):
        steering = Steering.of(problem)
        if steering.kind != "degenerate" and len(steering.growth) == count and steering.stage.tight.all():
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
            if Steering.of(changed).kind == "degenerate":
                yield changed


def no_memory(shares, gains, budget, constraint="at_most", **options):
    """Each arm draws its state afresh from `shares`, and earns `gains` if it is active."""
    transitions, rewards = np.broadcast_to(shares, (len(shares), 2, len(shares))), np.outer(gains, [0, 1])
    return rbjax.RestlessBandit(transitions, rewards, budget, constraint, axes="sas", **options)
