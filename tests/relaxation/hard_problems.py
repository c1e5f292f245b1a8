"""Seeded tiny problems that are hard on a solver, and the fluid LP written out plainly for SciPy."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

import rbjax


class Case(NamedTuple):
    """A `problem` in odd units and with harsh penalties, and the same one in `plain` units."""

    problem: rbjax.Problem
    plain: rbjax.Problem
    reward_unit: float
    cost_units: np.ndarray


def transitions(rng, shape):
    form = rng.choice(["dense", "skewed", "pruned", "sparse", "certain", "alike"])
    moves = rng.dirichlet(np.full(shape[1], 0.1 if form in ("skewed", "pruned") else 1), shape)
    if form in ("sparse", "certain"):
        moves = np.where(moves >= np.sort(moves)[..., -2 if form == "sparse" else -1, None], moves, 0)
    if form == "pruned":
        moves = np.where(moves > 1e-6, moves, 0)
    if form == "alike":
        moves = np.broadcast_to(moves[:, :, :1], moves.shape)
    return moves / moves.sum(axis=-1, keepdims=True)


def case(seed, **objective):
    rng = np.random.default_rng(seed)
    is_bandit, exactly = rng.random() < 0.65, rng.random() < 0.5
    shape = (rng.choice([1, 1, 2]), rng.integers(2, 7), 2 if is_bandit else 3)
    moves, rewards = transitions(rng, shape), rng.random(shape)
    if rng.random() < 0.35:
        rewards = np.round(2 * rewards)  # Many ties.
    for _ in range(rng.choice([0, 1, 2])):
        kind, state, action = rng.integers(shape)
        rewards[kind, state, slice(None) if rng.random() < 0.25 else action] = -(10.0 ** rng.integers(3, 13))
    if not (is_bandit and exactly) and rng.random() < 0.4:
        rewards[..., 1:][rng.random(rewards[..., 1:].shape) < 0.3] = -np.inf
    reward_unit, *cost_units = 10.0 ** rng.choice([-9, -4, 0, 0, 5, 9], 3)
    keys = {"population": "types", "axes": "sas", **objective}
    if objective:
        keys["start"] = 0 if rng.random() < 0.5 else "uniform"
    if is_bandit:
        share, constraint = rng.choice([0, 1e-6, 0.2, 0.4, 0.5, 0.7, 1 - 1e-6, 1]), ["at_most", "exactly"][int(exactly)]
        pair = (rbjax.RestlessBandit(moves, unit * rewards, share, constraint, **keys) for unit in (reward_unit, 1))
        return Case(*pair, reward_unit, np.ones(1))
    costs = rng.integers(3, size=(2, *shape)) if rng.random() < 0.5 else rng.random((2, *shape))
    costs, budgets = costs * (np.arange(3) > 0), rng.choice([0, 1e-6, 0.1, 0.25, 0.5, 3], 2)
    units = np.array(cost_units)
    odd = rbjax.WeaklyCoupledMDP(moves, reward_unit * rewards, (costs.T * units).T, budgets * units, **keys)
    return Case(odd, rbjax.WeaklyCoupledMDP(moves, rewards, costs, budgets, **keys), reward_unit, units)


def best_value(problem, shares, steps, first=None):
    """The most that arms with the `shares` [M·S] can earn, given their `first` step if any. None if SciPy fails.

    With no `steps` it is the long-run average.
    """
    if problem.P[problem.P > 0].min() < 1e-8:
        return None  # SciPy would take such chances for zero.
    places, count = problem.types * problem.states, steps or 1
    leaving = np.kron(np.eye(places), np.ones(problem.actions))
    arriving = np.einsum("mn,msat->ntmsa", np.eye(problem.types), problem.P).reshape(places, -1)
    if steps:
        flow = np.kron(np.eye(steps), leaving) - np.kron(np.eye(steps, k=-1), arriving)
        targets = np.r_[shares, np.zeros(len(flow) - places)]
    else:
        flow = np.vstack([leaving - arriving, np.kron(np.eye(problem.types), np.ones(problem.r[0].size))])
        targets = np.r_[np.zeros(places), problem.fractions]
    spending = np.kron(np.eye(count), problem.c.reshape(len(problem.c), -1))
    budgets = np.tile(problem.budgets_per_arm, count)
    rules = {"A_eq": flow, "b_eq": targets, "A_ub": spending, "b_ub": budgets}
    if problem.spends_exactly:
        rules = {"A_eq": np.vstack([flow, spending]), "b_eq": np.r_[targets, budgets]}
    bounds = np.tile([[0, 2.0 * np.isfinite(each)] for each in problem.rewards.ravel()], (count, 1))
    if first is not None:
        bounds[: len(first)] = np.c_[np.maximum(first - 1e-12, 0), np.maximum(first, 0) + 1e-12]
    rewards = np.outer((problem.discount or 1) ** np.arange(count), problem.r).ravel()
    options = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-9}
    found = optimize.linprog(-rewards, bounds=bounds, options=options, **rules)
    return -found.fun if found.success else None
