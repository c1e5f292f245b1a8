"""Passes over the steps of a timed problem: backward for values, and forward for the shares of arms.

Arrays here have the actions before the kinds and states, [A, M·S], so that NumPy works along long rows. Prices and
values are in the units of their own step: step t's count discountᵗ times in the objective.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from rbjax.problems.model import Problem
from rbjax.relaxation.chains import block_diagonal


def by_action(array: np.ndarray) -> np.ndarray:
    """[..., M, S, A] as [..., A, M·S]."""
    return np.ascontiguousarray(np.swapaxes(array.reshape(*array.shape[:-3], -1, array.shape[-1]), -1, -2))


def by_kind_state(array: np.ndarray, problem: Problem) -> np.ndarray:
    """Undoes `by_action`."""
    return np.ascontiguousarray(np.swapaxes(array, -1, -2)).reshape(*array.shape[:-2], *problem.r.shape)


class Passes:
    """A timed problem in the form that the passes take. `moves` [A·M·S, M·S] is P."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.discount = problem, problem.discount or 1.0
        self.rewards, self.costs = by_action(problem.r), by_action(problem.c)
        self.kind_states = problem.types * problem.states
        self.fractions = np.repeat(problem.fractions, problem.states)
        self.moves = sparse.vstack([block_diagonal(moves) for moves in np.moveaxis(problem.P, 2, 0)], "csr")
        self._arrivals = self.moves.T.tocsr()

    @property
    def start(self) -> np.ndarray:
        """[M·S]: each kind's first shares."""
        assert self.problem.start_distribution is not None
        return self.problem.start_distribution.ravel()

    def ahead(self, values: np.ndarray) -> np.ndarray:
        """[A, M·S, ...]: what the next step's `values` [M·S, ...] are worth now."""
        return (self.moves @ (self.discount * values)).reshape(*self.rewards.shape, *values.shape[1:])

    def worth(self, values: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """[A, M·S]: each action's reward, less its costs at `prices` [K], with the next step's `values`."""
        worth = self.ahead(values)
        worth += self.rewards
        for price, costs in zip(prices, self.costs, strict=True):
            worth -= price * costs
        return worth

    def backward(self, prices: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each step from the last, with the `worth` of its actions to an arm that pays `prices` [T, K] and does its
        best.
        """
        values = np.zeros(self.kind_states)
        for step in reversed(range(len(prices))):
            worth = self.worth(values, prices[step])
            values = worth.max(axis=0)
            yield step, worth

    def forward(self, policy: np.ndarray) -> Iterator[np.ndarray]:
        """Each step's y [A, M·S] under `policy` [T, A, M·S]. It sums to 1 for each kind."""
        shares = self.start
        for chances in policy:
            y = chances * shares
            yield y
            shares = self._arrivals @ y.ravel()

    def reachable(self) -> np.ndarray:
        """[T, M·S]: where an arm can be at each step, under any policy."""
        reached = [self.start * self.fractions > 0]
        for _ in range(1, self.problem.steps):
            reached.append(self._arrivals @ np.tile(reached[-1], len(self.rewards)).astype(float) > 0)
        return np.array(reached)
