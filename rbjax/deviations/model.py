"""What the LP's optimum leaves free, what it charges for, and the noise around it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rbjax.errors import InputError
from rbjax.problems.model import Problem
from rbjax.problems.timetable import at
from rbjax.relaxation import fluid
from rbjax.relaxation.bellman import expected
from rbjax.relaxation.chains import block_diagonal
from rbjax.relaxation.local_control import NEGLIGIBLE, Shifts, is_tight
from rbjax.relaxation.solution import relax, values_at_prices
from rbjax.relaxation.timed import values_by_step
from rbjax.relaxation.unvisited import lowers_gain

NONE, UNSTABLE, DEGENERATE = "none", "unstable", "degenerate"
MAX_CLASSES = 1000
_ROUNDING = 1e-13
_TIE, _TIE_OVER_TIME = 1e-9, 1e-6  # The LP over time is solved less accurately.


@dataclass(frozen=True, eq=False)
class Stage:
    """The LP's optimum at one step, or in the long run, with that step's `problem`. Its arrays are [C, A].

    `y` is in shares of all arms. The `policy` loses nothing, and is π wherever there are arms. The `losses` are
    infinite for actions that cannot be taken. Leaving one of the `cost_units` of a budget unspent loses its price in
    `prices` [K], which is infinite unless the budget is `tight` [K] and may be left so.
    """

    problem: Problem
    y: np.ndarray
    policy: np.ndarray
    losses: np.ndarray
    tight: np.ndarray
    prices: np.ndarray

    @property
    def is_visited(self) -> np.ndarray:
        """[C]."""
        return self.y.sum(axis=1) > 0

    @property
    def is_free(self) -> np.ndarray:
        """Whether the LP takes the action, so that it can also be taken less."""
        return (self.y > NEGLIGIBLE) | ((self.y == self.y.max(axis=1, keepdims=True)) & (self.y > 0))

    @cached_property
    def costs(self) -> np.ndarray:
        """[tight budgets, C·A], in `cost_units`."""
        return fluid.scaled_costs(self.problem)[self.tight] * np.isfinite(self.losses).ravel()

    @cached_property
    def shifts(self) -> Shifts:
        """Those that keep the tight budgets so."""
        return Shifts.of(self.y, self.costs)

    def balanced(self, changes: np.ndarray) -> np.ndarray:
        """`changes` [..., C·A], with the shifts that make up what they spend."""
        return changes - changes @ self.costs.T @ self.shifts.spending

    def following(self) -> sparse.csr_array:
        """[C, C·A]: the policy as a matrix."""
        return block_diagonal(self.policy[:, None]).tocsr()

    def noise(self, moves: sparse.csr_array) -> np.ndarray:
        """[C, C]: the covariance of the next deviation, whatever is chosen."""
        return covariance(self.y.ravel(), moves)


def covariance(shares: np.ndarray, chances: sparse.csr_array) -> np.ndarray:
    """[C, C]: of the deviation after arms in these `shares` [rows] have each moved by their row of `chances`."""
    weighted = sparse.diags_array(shares) @ chances
    return np.diag(weighted.sum(axis=0)) - (chances.T @ weighted).toarray()


def require_few_classes(problem: Problem, user: str, remedy: str) -> None:
    """Refuses a problem whose deviations cannot be followed, in a message that names the `user` of this function."""
    if problem.has_individuals:
        raise InputError(f"{user} needs identical arms or a few types, and {problem.name} lists individuals. {remedy}")
    if (classes := problem.types * problem.states) > MAX_CLASSES:
        limit = f"takes up to {MAX_CLASSES:,} states over all kinds of arm"
        raise InputError(f"{user} {limit}, and {problem.name} has {classes:,}. {remedy}")


def moves_of(problem: Problem) -> sparse.csr_array:
    """[C·A, C]."""
    return block_diagonal(problem.P.reshape(problem.types, -1, problem.states)).tocsr()


def moves_by_step(problem: Problem, steps: int) -> list[sparse.csr_array]:
    """Those of the first so many."""
    table = [moves_of(problem.at_step(step)) for step in range(min(steps, len(problem.P_by_step)))]
    return [at(table, step) for step in range(steps)]


def first_chances(problem: Problem, first: Stage) -> sparse.csr_array:
    """[M, C]: each kind's distribution at that stage."""
    shares = first.y.sum(axis=1).reshape(problem.types, 1, -1)
    return block_diagonal(shares / np.maximum(shares.sum(axis=-1, keepdims=True), 1e-300)).tocsr()


def long_run_stage(problem: Problem) -> Stage:
    """Actions that lead to a worse closed class, and states that no arm can reach, are left out."""
    solution, (gains, values) = relax(problem), values_at_prices(problem)
    worse = lowers_gain(problem, gains)
    shares = (solution.y.sum(axis=-1) * problem.fractions[:, None]).ravel()
    parts = (solution.single_arm_policy, solution.prices, solution.budget_use, values)
    stage = _stage(problem, fluid.fine_reward(problem), shares, *parts, worse)
    stage.losses[np.isinf(steps_from(stage.is_visited, chain_of(problem, np.isfinite(stage.losses))))] = np.inf
    return stage


def chain_of(problem: Problem, policy: np.ndarray) -> sparse.csr_array:
    """[C, C], for `policy` [C, A]."""
    return block_diagonal(policy[:, None]).tocsr() @ moves_of(problem)


def steps_from(classes: np.ndarray, chain: sparse.csr_array) -> np.ndarray:
    """[C]: the fewest in which the chain can get to each class from those that are marked."""
    return csgraph.dijkstra(chain, indices=np.flatnonzero(classes), unweighted=True, min_only=True)


def timed_stages(problem: Problem, steps: int) -> list[Stage]:
    """Of the first so many steps, leaving out states that no arm can have reached."""
    solution, unit = relax(problem), fluid.fine_reward(problem)
    values, stages = (problem.discount or 1) * values_by_step(problem, solution.prices), list[Stage]()
    parts = (solution.single_arm_policy, solution.prices, solution.budget_use, values[1:])
    shares = (solution.y[0].sum(axis=-1) * problem.fractions[:, None]).ravel()
    is_reached = shares > 0
    for step, moves in enumerate(moves_by_step(problem, steps)):
        stages.append(stage := _stage(problem.at_step(step), unit, shares, *(part[step] for part in parts)))
        stage.losses[~is_reached] = np.inf
        shares, is_reached = stage.y.ravel() @ moves, np.isfinite(stage.losses).ravel() @ moves > 0
    return stages


def _stage(
    problem: Problem,
    unit: float,
    shares: np.ndarray,
    policy: np.ndarray,
    prices: np.ndarray,
    use: np.ndarray,
    next_values: np.ndarray,
    barred: np.ndarray | bool = False,
) -> Stage:
    """A solver can leave a trace of arms on a losing action, and of a budget unspent at a price.

    At an optimum one of each such pair is zero, so the smaller is taken to be.
    """
    units = fluid.cost_units(problem)
    tie, policy = unit * (_TIE_OVER_TIME if problem.is_timed else _TIE), policy.reshape(len(shares), -1)
    losses = _losses(problem, prices, next_values, barred, tie)
    best = np.eye(problem.actions)[np.where(losses == 0, policy, -1).argmax(axis=1)]
    used = np.where((shares[:, None] > 0) & (shares[:, None] * policy * unit >= losses), policy, 0)
    policy = np.where(used.any(axis=1, keepdims=True), used, best)
    policy /= policy.sum(axis=1, keepdims=True)
    losses[policy > 0], prices = 0, np.where(prices * units > tie, prices * units, 0)
    tight = is_tight(problem, use) | ((problem.budgets_per_arm - use) / units * unit < prices)
    prices = np.where(tight & (not problem.spends_exactly), prices, np.inf)
    return Stage(problem, shares[:, None] * policy, policy, losses, tight, prices)


def _losses(
    problem: Problem, prices: np.ndarray, next_values: np.ndarray, barred: np.ndarray | bool, tie: float
) -> np.ndarray:
    """[C, A]. Actions that are `barred` are allowed only where all are."""
    worth = problem.r - np.tensordot(prices, problem.c, 1) + expected(problem.P, next_values)
    allowed = fluid.possible(problem) & fluid.affordable(problem)
    allowed &= ~(barred & (allowed & np.logical_not(barred)).any(axis=-1, keepdims=True))
    worth = np.where(allowed, worth, -np.inf).reshape(-1, problem.actions)
    best = worth.max(axis=1, keepdims=True)
    return np.where(best - worth > tie + _ROUNDING * np.abs(best), best - worth, 0)
