"""The control variates of a timed problem.

For any values Vₜ with V_T = 0, V₀(S₀) plus the discounted sum of the *drifts* discount·PVₜ₊₁(Sₜ, Aₜ) − Vₜ(Sₜ) has mean
zero under every policy. Here V is what is still to come under the single-arm policy: of the reward, and of each cost at
the LP's prices. With the LP's own policy, the first less the others is its dual solution. So the regression can turn
the reward into the bound less the reduced costs, to which only the arms that leave the LP's path add any noise.
"""

import numpy as np

from rbjax.engines.poisson import PoissonSolution, payoffs_by_tier
from rbjax.engines.tallies import PayoffTables, counted, fold, unit_for
from rbjax.problems.model import Problem
from rbjax.problems.timetable import at
from rbjax.relaxation.timed.passes import Passes, by_action

_ROUNDING = 1e-12


class TimedValues:
    """The values under `policy` [T, M, S, A], with costs at `prices` [T, K], for each tier of each payoff.

    `shares` [T, M·S] is the law of an arm that follows it.
    """

    def __init__(self, problem: Problem, policy: np.ndarray, prices: np.ndarray) -> None:
        self._problem, self._passes, policy = problem, Passes(problem), by_action(policy)
        self._payoffs, self._payoff_of = payoffs_by_tier(problem)
        self.shares = np.array([y.sum(axis=0) for y in self._passes.forward(policy)])
        self._values = np.zeros((problem.steps + 1, self._passes.kind_states, len(self._payoff_of)))
        self._rates = np.pad(prices, [(0, 0), (1, 0)], constant_values=1)[:, self._payoff_of]
        by_tier = by_action(np.moveaxis(self._payoffs, -1, 1))
        for step in reversed(range(problem.steps)):
            for tier, rate in enumerate(self._rates[step]):
                worth = rate * at(by_tier, step)[tier] + self._passes.ahead(step, self._values[step + 1, :, tier])
                self._values[step, :, tier] = (policy[step] * worth).sum(axis=0)

    @property
    def at_the_start(self) -> np.ndarray:
        """[1 + K]: the mean of V₀ over the arms, which completes each control."""
        return fold((self._passes.fractions * self._passes.start) @ self._values[0], self._payoff_of)

    def of_reward(self) -> np.ndarray:
        """[T, M, S]: the reward's V."""
        return fold(self._values[:-1], self._payoff_of)[..., 0].reshape(-1, *self._problem.shape[:2])

    def most_gained(self) -> float:
        """The most that arms which pay the prices can gain by leaving the policy. With the LP's, it is rounding."""
        problem, signs = self._problem, np.where(self._payoff_of, -1, 1)
        total = _ROUNDING * problem.weights.sum() * np.abs(self._values).max()
        for step, weight in enumerate(problem.weights):
            drift = self._drift(step, self._values[step]).reshape(self._payoffs.shape[1:])
            gains = (self._rates[step] * at(self._payoffs, step) + drift) @ signs
            total += weight * problem.fractions @ gains.max(axis=(1, 2))
        return float(total)

    def _drift(self, step: int, now: np.ndarray) -> np.ndarray:
        """[M·S, A, B]: what the next step's values are worth, less the values `now`."""
        return np.stack([ahead - now for ahead in self._passes.ahead(step, self._values[step + 1])], axis=1)

    def at(self, step: int) -> PoissonSolution:
        """One step, as if the next step's values and this step's shares held for ever."""
        values, shape = self._passes.discount * self._values[step + 1], self._problem.shape[:2]
        drift, shares = self._drift(step, values).reshape(self._payoffs.shape[1:]), self.shares[step].reshape(shape)
        return PoissonSolution(at(self._payoffs, step), values.reshape(*shape, -1), drift, self._payoff_of, shares)

    def tables(self) -> PayoffTables:
        """With every step, and no end terms."""
        steps, rows, count = self._problem.steps, self._problem.rows, len(self._payoff_of)
        drifts, units = np.empty((steps, rows + 1, count), np.int64), np.empty((steps, count))
        for step in range(steps):
            drift = self._drift(step, self._values[step]).reshape(rows, count)
            units[step] = unit_for(drift)
            drifts[step] = counted(drift, units[step])
        no_ends = np.zeros((self._passes.kind_states + 1, 0), np.int64)
        return PayoffTables.of(self._payoffs.reshape(-1, rows, count), self._payoff_of, drifts, units, no_ends)
