"""What the LP's optimum leaves free, what it charges for, and the noise around it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rbjax.errors import InputError
from rbjax.problems.model import Problem
from rbjax.relaxation import fluid
from rbjax.relaxation.bellman import expected
from rbjax.relaxation.chains import block_diagonal
from rbjax.relaxation.local_control import NEGLIGIBLE, Shifts, is_tight
from rbjax.relaxation.solution import relax, values_at_prices
from rbjax.relaxation.timed import values_by_step

MAX_CLASSES = 1000
_TIE, _TIE_OVER_TIME = 1e-9, 1e-6  # The LP over time is solved less accurately.


@dataclass(frozen=True, eq=False)
class Stage:
    """The LP's optimum at one step, or in the long run. Its arrays are [C, A].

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


def obstacle(problem: Problem) -> str | None:
    """Why the problem's deviations cannot be followed, if they cannot."""
    if problem.has_individuals:
        return f"needs identical arms or a few types, and {problem.name} lists individuals."
    if (classes := problem.types * problem.states) > MAX_CLASSES:
        return f"takes up to {MAX_CLASSES:,} states over all kinds of arm, and {problem.name} has {classes:,}."
    return None


def require_few_classes(problem: Problem, user: str, remedy: str) -> None:
    """Refuses a problem with an `obstacle`, in a message that names the `user` of this function."""
    if reason := obstacle(problem):
        raise InputError(f"{user} {reason} {remedy}")


def moves_of(problem: Problem) -> sparse.csr_array:
    """[C·A, C]."""
    return block_diagonal(problem.P.reshape(problem.types, -1, problem.states)).tocsr()


def first_chances(problem: Problem, first: Stage) -> sparse.csr_array:
    """[M, C]: each kind's distribution at that stage."""
    shares = first.y.sum(axis=1).reshape(problem.types, 1, -1)
    return block_diagonal(shares / np.maximum(shares.sum(axis=-1, keepdims=True), 1e-300)).tocsr()


def long_run_stage(problem: Problem) -> Stage:
    """Actions that lead to a worse closed class, and states that no arm can reach, are left out."""
    solution, (gains, values) = relax(problem), values_at_prices(problem)
    worse = expected(problem.P, gains) < (gains - _TIE * (np.abs(gains) + problem.reward_size))[..., None]
    stage = _stage(problem, solution.y, solution.single_arm_policy, solution.prices, solution.budget_use, values, worse)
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
    solution, moves = relax(problem), moves_of(problem)
    values, stages = (problem.discount or 1) * values_by_step(problem, solution.prices), list[Stage]()
    parts = (solution.y, solution.single_arm_policy, solution.prices, solution.budget_use, values[1:])
    for step in range(steps):
        stage = _stage(problem, *(part[step] for part in parts))
        is_reached = np.isfinite(stages[-1].losses).ravel() @ moves > 0 if stages else stage.is_visited
        stage.losses[~is_reached] = np.inf
        stages.append(stage)
    return stages


def _stage(
    problem: Problem,
    y: np.ndarray,
    policy: np.ndarray,
    prices: np.ndarray,
    use: np.ndarray,
    next_values: np.ndarray,
    barred: np.ndarray | bool = False,
) -> Stage:
    shape, tie = (-1, problem.actions), fluid.fine_reward(problem) * (_TIE_OVER_TIME if problem.is_timed else _TIE)
    y, policy = (y.reshape(problem.r.shape) * problem.fractions[:, None, None]).reshape(shape), policy.reshape(shape)
    worth = problem.r - np.tensordot(prices, problem.c, 1) + expected(problem.P, next_values)
    allowed = fluid.possible(problem) & fluid.affordable(problem)
    allowed &= ~(barred & (allowed & np.logical_not(barred)).any(axis=-1, keepdims=True))
    worth = np.where(allowed, worth, -np.inf).reshape(shape)
    losses = worth.max(axis=1, keepdims=True) - worth
    losses[(losses <= tie + 1e-13 * np.abs(worth.max(axis=1, keepdims=True))) | (y > NEGLIGIBLE)] = 0
    best = np.eye(problem.actions)[np.where(losses == 0, policy, -1).argmax(axis=1)]
    tight, prices = is_tight(problem, use), prices * fluid.cost_units(problem)
    prices = np.where(tight & (not problem.spends_exactly), np.where(prices > tie, prices, 0), np.inf)
    return Stage(problem, y, np.where(y.any(axis=1, keepdims=True), policy, best), losses, tight, prices)
