"""The control variates of the long run.

For any h, the sum of Ph(Sₜ, Aₜ) − h(Sₜ₊₁) has mean zero under every policy. It is the sum of Ph − h over the
steps, plus h at the first state, less h after the last. Here h solves Poisson's equation under the single-arm
policy, once for each *payoff*: the reward, and each cost.
"""

from typing import NamedTuple

import numpy as np

from rbjax.engines.tallies import PayoffTables, counted, fold, unit_for
from rbjax.problems.magnitudes import tiers
from rbjax.problems.model import Problem
from rbjax.relaxation.chains import Factored, generator, under


class PoissonSolution(NamedTuple):
    """For each tier: its `payoffs` [M, S, A, B], its h as `values` [M, S, B], and Ph − h as `drift` [M, S, A, B].

    `payoff_of` [B] says which payoff a tier is part of. The ordinary tiers come first, in the order of the payoffs.
    `stationary` [M, S] holds the stationary distribution of every recurrent class.
    """

    payoffs: np.ndarray
    values: np.ndarray
    drift: np.ndarray
    payoff_of: np.ndarray
    stationary: np.ndarray

    @classmethod
    def of(cls, problem: Problem, policy: np.ndarray) -> "PoissonSolution":
        [payoffs], payoff_of = payoffs_by_tier(problem)
        ordinary = 1 + len(problem.c)
        factored, means = Factored.of(under(policy, problem.P)), under(policy, payoffs)
        values = factored.solve(means[..., :ordinary])[1]
        if len(payoff_of) > ordinary:
            values = np.concatenate([values, factored.solve_sparse(means[..., ordinary:])[1]], axis=-1)
        drift = generator(problem.P).reshape(problem.types, -1, problem.states) @ values
        return cls(payoffs, values, drift.reshape(payoffs.shape), payoff_of, factored.stationary())

    def at(self, step: int) -> "PoissonSolution":
        """In the long run, every step has the same."""
        return self

    def of_reward(self) -> np.ndarray:
        """[M, S]: the reward's h."""
        return fold(self.values, self.payoff_of)[..., 0]

    def tables(self) -> PayoffTables:
        """With one step."""
        count = len(self.payoff_of)
        payoffs, drift, values = (each.reshape(-1, count) for each in (self.payoffs, self.drift, self.values))
        unit = unit_for(np.vstack([drift, values]))
        drifts = counted(drift[None], unit)
        return PayoffTables.of(payoffs[None], self.payoff_of, drifts, unit[None], counted(values, unit))

    def folded(self) -> "PoissonSolution":
        """The same with one tier for each payoff."""
        payoffs, values, drift = (fold(array, self.payoff_of) for array in (self.payoffs, self.values, self.drift))
        return PoissonSolution(payoffs, values, drift, np.arange(payoffs.shape[-1]), self.stationary)


def payoffs_by_tier(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The `payoffs` of a `PoissonSolution` as a table by step, and its `payoff_of`."""
    split = [tiers(payoff) for payoff in (problem.r_by_step, *problem.c)]
    outsized = [(number, tier) for number, parts in enumerate(split) for tier in parts[1:]]
    payoffs = np.stack(np.broadcast_arrays(*(parts[0] for parts in split), *(tier for _, tier in outsized)), axis=-1)
    return payoffs, np.array([*range(len(split)), *(number for number, _ in outsized)])
