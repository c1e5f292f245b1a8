"""Passes over the steps of a timed problem: backward for values, and forward for the shares of arms.

Arrays here have the actions before the kinds and states, [A, M·S], so that NumPy works along long rows. Prices and
values are in the units of their own step: step t's count discountᵗ times in the objective.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from rbjax.problems.model import Problem
from rbjax.problems.timetable import at
from rbjax.relaxation.chains import block_diagonal
from rbjax.relaxation.fluid import possible


def by_action(array: np.ndarray) -> np.ndarray:
    """[..., M, S, A] as [..., A, M·S]."""
    return np.ascontiguousarray(np.swapaxes(array.reshape(*array.shape[:-3], -1, array.shape[-1]), -1, -2))


def by_kind_state(array: np.ndarray, problem: Problem) -> np.ndarray:
    """Undoes `by_action`."""
    return np.ascontiguousarray(np.swapaxes(array, -1, -2)).reshape(*array.shape[:-2], *problem.shape)


class Passes:
    """A timed problem in the form that the passes take. `rewards` is a table by step.

    `moves` holds each step's P as [A·M·S, M·S], one under another.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.discount = problem, problem.discount or 1.0
        self.rewards, self.costs = by_action(problem.r_by_step), by_action(problem.c)
        self.kind_states, self.shape = problem.types * problem.states, self.rewards.shape[1:]
        self.fractions = np.repeat(problem.fractions, problem.states)
        self.moves, rows = _moves_by_step(problem), problem.rows
        # Cut from one matrix, since making each step's alone would take far longer.
        self._moves = [self.moves[first : first + rows] for first in range(0, self.moves.shape[0], rows)]
        self._arrivals = [each.T.tocsr() for each in self._moves]

    @cached_property
    def allowed(self) -> list[np.ndarray]:
        """A table by step of the actions [A, M·S] that are `possible`."""
        steps = self.problem.each_step[: len(self.problem.b_by_step)]
        found = {like: by_action(possible(like)) for like in set(steps)}
        return [found[like] for like in steps]

    @property
    def start(self) -> np.ndarray:
        """[M·S]: each kind's first shares."""
        assert self.problem.start_distribution is not None
        return self.problem.start_distribution.ravel()

    def ahead(self, step: int, values: np.ndarray) -> np.ndarray:
        """[A, M·S, ...]: what the next step's `values` [M·S, ...] are worth now."""
        return (at(self._moves, step) @ (self.discount * values)).reshape(*self.shape, *values.shape[1:])

    def worth(self, step: int, values: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """[A, M·S]: each action's reward, less its costs at `prices` [K], with the next step's `values`."""
        worth = self.ahead(step, values)
        worth += at(self.rewards, step)
        for price, costs in zip(prices, self.costs, strict=True):
            worth -= price * costs
        return worth

    def backward(self, prices: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each step from the last, with the `worth` of its actions to an arm that pays `prices` [T, K] and does its
        best.
        """
        values = np.zeros(self.kind_states)
        for step in reversed(range(len(prices))):
            worth = self.worth(step, values, prices[step])
            values = worth.max(axis=0)
            yield step, worth

    def forward(self, policy: np.ndarray) -> Iterator[np.ndarray]:
        """Each step's y [A, M·S] under `policy` [T, A, M·S]. It sums to 1 for each kind."""
        shares = self.start
        for step, chances in enumerate(policy):
            y = chances * shares
            yield y
            shares = at(self._arrivals, step) @ y.ravel()

    def reachable(self) -> np.ndarray:
        """[T, M·S]: where an arm can be at each step, under any policy."""
        reached = [self.start * self.fractions > 0]
        for step in range(self.problem.steps - 1):
            reached.append(at(self._arrivals, step) @ np.tile(reached[-1], self.shape[0]).astype(float) > 0)
        return np.array(reached)


def _moves_by_step(problem: Problem) -> sparse.csr_array:
    blocks = block_diagonal(np.moveaxis(problem.P_by_step, 3, 1).reshape(-1, problem.states, problem.states))
    columns = problem.types * problem.states
    return sparse.csr_array((blocks.data, (blocks.row, blocks.col % columns)), (blocks.shape[0], columns))
