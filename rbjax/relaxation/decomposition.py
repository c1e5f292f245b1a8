"""The LP by Dantzig–Wolfe decomposition, for problems too large or too stiff to solve directly.

At given prices each kind of arm is an ordinary MDP. Solving them all gives a *plan* and an upper
bound; a small master LP mixes the plans so far, which gives a feasible solution and new prices.
"""

import numpy as np

from rbjax.problems.model import Problem
from rbjax.relaxation.bellman import PolicyIteration
from rbjax.relaxation.chains import Factored
from rbjax.relaxation.programs import solve_master

_MAX_ROUNDS = 2000
_TARGET = 2e-10
_SAMPLED_FROM = 20_000


def dual_bound(problem: Problem, solver: PolicyIteration, prices: np.ndarray) -> tuple[float, np.ndarray]:
    """The upper bound that `prices` give, and each arm's gains at those prices."""
    gains, _ = solver.solve(problem.r - np.tensordot(prices, problem.c, 1))
    start = problem.start_distribution
    best = gains.max(axis=1) if start is None else (start * gains).sum(axis=1)
    return float(problem.fractions @ best + prices @ problem.budgets_per_arm), gains


def _occupancy(problem: Problem, factored: Factored, best_class: np.ndarray) -> np.ndarray:
    """[M, S]: where the arms spend their time, from the problem's start or else in their best recurrent class."""
    if problem.start_distribution is None:
        return factored.stationary() * (factored.classes == best_class)
    reached = np.einsum("ms,mst->mt", problem.start_distribution, factored.limit())
    return np.where(factored.classes >= 0, np.maximum(reached, 0), 0)


def _guesses(problem: Problem) -> list[np.ndarray]:
    """Prices around those of a tenth of the arms. Starting near the answer spares the costliest rounds."""
    if problem.types < _SAMPLED_FROM or not problem.fractions[::10].any():
        return []
    prices = solve_decomposed(problem.kinds(slice(None, None, 10)))[1]
    return [prices * (1 + step) for step in [0, *(0.02 * np.eye(len(prices))), -0.02, 0.02]]


def solve_decomposed(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies y [M, S, A] and prices [K]."""
    measures = np.moveaxis(np.concatenate([problem.r[None], problem.c]), 0, -1).copy()
    plans, totals = [], []

    def add_plan(solver: PolicyIteration, gains: np.ndarray) -> None:
        classes = solver.factored.classes
        best = np.take_along_axis(classes, np.where(classes >= 0, gains, -np.inf).argmax(axis=1)[:, None], 1)
        mass = _occupancy(problem, solver.factored, best) * problem.fractions[:, None]
        plans.append((solver.actions.astype(np.min_scalar_type(problem.actions)), best))
        totals.append(np.tensordot(mass, solver.chosen(measures), 2))

    # These plans alone can meet any budget.
    for action in (1, 0) if problem.spends_exactly else (0,):
        solver = PolicyIteration(problem.P, np.full(problem.P.shape[:2], action))
        add_plan(solver, np.zeros(solver.actions.shape))

    # A sliver of a price breaks ties towards the least budget.
    sliver = 1e-10 * np.abs(problem.r).mean() / np.maximum(problem.c.max(axis=(1, 2, 3)), 1e-30)
    floor = sliver if not problem.spends_exactly else -np.inf
    upper, centre, pull = np.inf, np.zeros(len(problem.c)), 0.0
    for guess in _guesses(problem):
        bound, gains = dual_bound(problem, solver, trial := np.maximum(guess, floor))
        if bound < upper:
            upper, centre, pull = bound, trial, 0.7
        add_plan(solver, gains)
    for _ in range(_MAX_ROUNDS):
        table = np.array(totals)
        weights, prices = solve_master(problem, table[:, 0], table[:, 1:].T)
        lower = weights @ table[:, 0]
        tolerance = _TARGET * (weights @ np.abs(table[:, 0]) + np.abs(centre) @ problem.budgets_per_arm)
        if upper - lower <= tolerance:
            break
        # Staying near the best prices so far (Wentges smoothing) takes fewer and cheaper rounds.
        trial = np.maximum(pull * centre + (1 - pull) * prices, floor)
        bound, gains = dual_bound(problem, solver, trial)
        if bound < upper:
            upper, centre = bound, trial
        add_plan(solver, gains)
        worth = np.r_[1, -prices]
        useful = totals[-1] @ worth > (table @ worth).max() + tolerance / 10
        if not useful and not pull:
            break
        pull = 0.7 if useful and len(prices) > 1 else 0.0

    y = np.zeros(problem.r.shape)
    for index in np.flatnonzero(weights):
        actions, best = plans[index]
        factored = Factored.of(np.take_along_axis(problem.P, actions[..., None, None], 2)[:, :, 0])
        mass = weights[index] * _occupancy(problem, factored, best)
        y += mass[..., None] * (actions[..., None] == np.arange(problem.actions))
    return y, np.where(centre == floor, 0, centre)
