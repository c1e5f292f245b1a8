"""The LP over time, decomposed by its prices, for problems that are too large to solve directly.

At given prices each kind of arm is an ordinary finite-horizon MDP, so only the T·K prices are unknown. The dual that
they minimise has corners. It is smoothed by letting each arm choose with chances ∝ exp(worth/*temperature*), and
minimised by Newton's method at ever lower temperatures. At each minimum the arms' own choices meet the budgets, so they
are a feasible solution, which nears the optimum as the temperature falls.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.model import Problem
from rbjax.relaxation.timed.passes import Passes

_HOTTEST, _COLDEST, _COOLING = 0.3, 1e-10, 0.2  # Temperatures are in ordinary rewards.
_SAMPLED_FROM, _SAMPLE_TEMPERATURE = 5000, 3e-3
_NEARLY_DONE = 5e-5  # Below this temperature, solutions are polished and offered.
_ROUGH, _POLISHED = 1e-3, 1e-9  # How far the budgets may be missed.
_MOST_NEWTON_STEPS, _MOST_TRIALS = 60, 12
_MOST_SWITCHES, _SWITCH_WORK = 8000, 1e8
_NEVER = 1e-13  # A chance that is taken for zero.


class _Point(NamedTuple):
    """At these `prices` [T, K]: the arms' `policy` [T, A, M·S], all arms' `shares` [T, M·S], and the budgets' `slack`.

    The `excess` is what is left of each budget beyond that slack. Times the steps' weights, it is the dual's gradient.
    """

    prices: np.ndarray
    policy: np.ndarray
    shares: np.ndarray
    slack: np.ndarray
    excess: np.ndarray


def solve_by_prices(problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Ever better solutions, each as a policy [T, A, M·S] and prices [T, K]."""
    for dual, point in _cooling(problem):
        if dual.temperature < _NEARLY_DONE * dual.reward_size:
            point = dual.minimised(point, _POLISHED)
            policy = np.where(point.policy > _NEVER, point.policy, 0)
            is_free = point.slack > _POLISHED * dual.sizes
            yield policy, np.where(is_free, 0, point.prices)


def _cooling(problem: Problem) -> Iterator[tuple["_SmoothDual", _Point]]:
    """The dual at one temperature after another, with a rough minimum of each."""
    passes, (temperature, prices) = Passes(problem), _first_guess(problem)
    earlier = None
    while temperature > _COLDEST:
        dual = _SmoothDual(passes, temperature)
        point = dual.minimised(dual.at(prices), _ROUGH)
        yield dual, point
        # Prices move about linearly with the temperature.
        prices = point.prices if earlier is None else dual.allowed(point.prices + _COOLING * (point.prices - earlier))
        temperature, earlier = _COOLING * temperature, point.prices


def _first_guess(problem: Problem) -> tuple[float, np.ndarray]:
    """A temperature and prices. With many kinds of arm, a tenth of them find these at a tenth of the cost."""
    if problem.types < _SAMPLED_FROM or not problem.fractions[::10].any():
        return _HOTTEST, np.zeros((problem.steps, len(problem.c)))
    stages = _cooling(problem.kinds(slice(None, None, 10)))
    cool = (point.prices for dual, point in stages if dual.temperature <= 2 * _SAMPLE_TEMPERATURE * dual.reward_size)
    return _SAMPLE_TEMPERATURE, next(cool)


class _SmoothDual:
    """The dual at one temperature. Under `at_most`, a budget b keeps the slack b·exp(−price·cost/temperature)."""

    def __init__(self, passes: Passes, temperature: float) -> None:
        problem = passes.problem
        self.passes, self.budgets, self.weights = passes, problem.budgets_per_arm, problem.weights[:, None]
        self.reward_size, self.spends_exactly = problem.reward_size or 1.0, problem.spends_exactly
        self.temperature = temperature * self.reward_size
        cost_sizes = ordinary_size(problem.c, (1, 2, 3))
        self.cost_sizes = np.where(cost_sizes > 0, cost_sizes, 1)
        self.sizes = np.maximum(self.budgets, 1e-4 * self.cost_sizes)
        self._spending = (passes.costs * passes.fractions).reshape(len(self.budgets), -1)

    def allowed(self, prices: np.ndarray) -> np.ndarray:
        """The nearest prices that the constraint allows."""
        return prices if self.spends_exactly else np.maximum(prices, 0)

    def at(self, prices: np.ndarray) -> _Point:
        """One pass each way."""
        passes, values = self.passes, np.zeros(self.passes.kind_states)
        policy = np.empty((len(prices), *passes.rewards.shape))
        for step in reversed(range(len(prices))):
            worth = passes.worth(values, prices[step])
            best = worth.max(axis=0)
            worth -= best
            worth /= self.temperature
            # Much smaller numbers would underflow, which is slow.
            odds = np.exp(np.maximum(worth, -100, out=worth), out=policy[step])
            total = odds.sum(axis=0)
            odds /= total
            values = best + self.temperature * np.log(total)
        shares, use = np.empty((len(prices), len(values))), np.empty_like(prices)
        for step, y in enumerate(passes.forward(policy)):
            shares[step], use[step] = y.sum(axis=0) * passes.fractions, self._spending @ y.ravel()
        unspent = 0 * prices if self.spends_exactly else np.exp(-prices * self.cost_sizes / self.temperature)
        slack = self.budgets * unspent
        return _Point(prices, policy, shares, slack, self.budgets - use - slack)

    def minimised(self, point: _Point, tolerance: float) -> _Point:
        """Newton's method, damped so that no price moves much further than a radius that adapts."""
        radius = 4 * self.temperature
        for _ in range(_MOST_NEWTON_STEPS):
            if (miss := np.abs(np.sqrt(self.weights) * point.excess / self.sizes).max()) <= tolerance:
                break
            direction = self.allowed(point.prices + self._newton_step(point, miss / radius)) - point.prices
            if self._slope(point, direction) >= 0:
                radius /= 4
                continue
            point, share = self._line_search(point, direction)
            radius *= 3 if share == 1 else max(share, 0.1)
        return point

    def _slope(self, point: _Point, direction: np.ndarray) -> float:
        return float((self.weights * point.excess * direction).sum())

    def _line_search(self, first: _Point, direction: np.ndarray) -> tuple[_Point, float]:
        """A better point, and the share of the way to it.

        It goes by slopes, as the dual's own changes drown in rounding.
        """
        share, falling = 1.0, self._slope(first, direction)
        for _ in range(_MOST_TRIALS):
            point = self.at(first.prices + share * direction)
            if (slope := self._slope(point, direction)) <= -0.3 * falling:
                return point, share
            share *= np.clip(falling / (falling - slope), 0.1, 0.6)
        return first, 0.0

    def _newton_step(self, point: _Point, damping: float) -> np.ndarray:
        """The equations are scaled by the roots of the steps' weights, which keeps them symmetric and of one size."""
        roots = np.sqrt(self.weights)
        own = point.slack * self.cost_sizes / self.temperature + damping * self.sizes * self.cost_sizes / roots
        effects = self._switch_effects(point)
        hessian = effects.T @ effects / self.temperature
        hessian[np.diag_indices_from(hessian)] += own.ravel() + 1e-12 * hessian.diagonal()
        step = linalg.cho_solve(linalg.cho_factor(hessian, overwrite_a=True), -(roots * point.excess).ravel())
        return step.reshape(point.prices.shape) / roots

    def _switch_effects(self, point: _Point) -> np.ndarray:
        """[switches, T·K]: what each of a sample of *switches* does to the spending at every later step.

        A switch gives one action to the arms of one kind and state at one step, instead of their mixture.
        """
        passes, (steps, actions, kind_states) = self.passes, point.policy.shape
        when, action, kind_state, weights = self._switches(point)
        changes = (np.eye(actions)[action] - point.policy[when, :, kind_state]) * np.sqrt(weights)[:, None]
        costs, effects = passes.costs.reshape(len(self.budgets), -1).T, np.zeros((len(when), steps, len(self.budgets)))
        moved = sparse.csr_array((0, kind_states))
        for step in range(when.min(initial=steps), steps):
            new = slice(moved.shape[0], np.searchsorted(when, step, "right"))
            spread = moved.data[:, None] * point.policy[step][:, moved.indices].T
            entries, at = np.concatenate([spread, changes[new]]), np.concatenate([moved.indices, kind_state[new]])
            ends = np.r_[moved.indptr, moved.indptr[-1] + np.arange(1, new.stop - new.start + 1)]
            columns = at[:, None] + kind_states * np.arange(actions)
            y = sparse.csr_array((entries.ravel(), columns.ravel(), actions * ends), (new.stop, passes.rewards.size))
            effects[: new.stop, step] = y @ costs
            moved = y @ passes.moves * np.sqrt(passes.discount)
        return effects.reshape(len(when), steps * len(self.budgets))

    def _switches(self, point: _Point) -> tuple[np.ndarray, ...]:
        """The step, action, kind and state, and weight of each, sampled at even intervals of their importance."""
        problem, policy = self.passes.problem, point.policy
        mixed = np.flatnonzero((policy > _NEVER) & (policy < 1 - _NEVER))
        when, action, kind_state = np.unravel_index(mixed, policy.shape)
        weights = point.shares[when, kind_state] * (chances := policy.ravel()[mixed])
        importance = weights * (1 - chances) ** 2
        # Each step needs its own, however little it mixes.
        importance /= np.bincount(when, importance)[when] + 1e-300
        affordable = _SWITCH_WORK * problem.types / (problem.steps * self.passes.moves.nnz)
        count = max(min(affordable, _MOST_SWITCHES), 16 * point.prices.size)
        odds = np.minimum(importance * count / problem.steps, 1)
        taken = np.diff(np.floor(np.cumsum(odds) + 0.5), prepend=0) > 0
        return when[taken], action[taken], kind_state[taken], weights[taken] / odds[taken]
