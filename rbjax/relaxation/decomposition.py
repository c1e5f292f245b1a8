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
_PULL = 0.7
_SAMPLED_FROM = 20_000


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


class _Plans:
    """The plans so far, with each one's `totals` of the reward and the costs.

    `upper` is the least bound that any prices have given, and `centre` holds those prices.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.upper, self.centre = problem, np.inf, np.zeros(len(problem.c))
        self.totals, self._choices = list[np.ndarray](), list[tuple[np.ndarray, np.ndarray]]()
        self._payoffs = np.stack([problem.r, *problem.c], axis=-1)
        # These plans alone can meet any budget.
        for action in (1, 0) if problem.spends_exactly else (0,):
            self._solver = PolicyIteration(problem.P, np.full(problem.shape[:2], action))
            self._add(np.zeros(problem.shape[:2]))

    def add_best_at(self, prices: np.ndarray) -> None:
        """Adds the plan of arms that pay `prices`, and notes the bound that those give."""
        problem, start = self.problem, self.problem.start_distribution
        gains, _ = self._solver.solve(problem.r - np.tensordot(prices, problem.c, 1))
        best = gains.max(axis=1) if start is None else (start * gains).sum(axis=1)
        if (bound := problem.fractions @ best + prices @ problem.budgets_per_arm) < self.upper:
            self.upper, self.centre = bound, prices
        self._add(gains)

    def _add(self, gains: np.ndarray) -> None:
        problem, solver, classes = self.problem, self._solver, self._solver.factored.classes
        best = np.take_along_axis(classes, np.where(classes >= 0, gains, -np.inf).argmax(axis=1)[:, None], 1)
        mass = _occupancy(problem, solver.factored, best) * problem.fractions[:, None]
        self._choices.append((solver.actions.astype(np.min_scalar_type(problem.actions)), best))
        self.totals.append(np.tensordot(mass, solver.chosen(self._payoffs), 2))

    def mixed(self, weights: np.ndarray) -> np.ndarray:
        """The frequencies y [M, S, A] of a mixture of the plans."""
        problem, y = self.problem, np.zeros(self.problem.shape)
        for index in np.flatnonzero(weights):
            actions, best = self._choices[index]
            factored = Factored.of(np.take_along_axis(problem.P, actions[..., None, None], 2)[:, :, 0])
            mass = weights[index] * _occupancy(problem, factored, best)
            y += mass[..., None] * (actions[..., None] == np.arange(problem.actions))
        return y


def solve_decomposed(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies y [M, S, A] and prices [K]."""
    # A sliver of a price breaks ties towards the least budget.
    sliver = 1e-10 * np.abs(problem.r).mean() / np.maximum(problem.c.max(axis=(1, 2, 3)), 1e-30)
    floor, plans = -np.inf if problem.spends_exactly else sliver, _Plans(problem)
    for guess in _guesses(problem):
        plans.add_best_at(np.maximum(guess, floor))
    pull = _PULL if plans.upper < np.inf else 0.0
    for _ in range(_MAX_ROUNDS):
        table = np.array(plans.totals)
        weights, prices = solve_master(problem, table[:, 0], table[:, 1:].T)
        lower = weights @ table[:, 0]
        tolerance = _TARGET * (weights @ np.abs(table[:, 0]) + np.abs(plans.centre) @ problem.budgets_per_arm)
        if plans.upper - lower <= tolerance:
            break
        # Staying near the best prices so far (Wentges smoothing) takes fewer and cheaper rounds.
        plans.add_best_at(np.maximum(pull * plans.centre + (1 - pull) * prices, floor))
        worth = np.r_[1, -prices]
        useful = plans.totals[-1] @ worth > (table @ worth).max() + tolerance / 10
        if not useful and not pull:
            break
        pull = _PULL if useful and len(prices) > 1 else 0.0
    return plans.mixed(weights), np.where(plans.centre == floor, 0, plans.centre)
