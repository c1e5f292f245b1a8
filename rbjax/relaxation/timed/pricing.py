"""The LP over time, decomposed by its prices, for problems that are too large to solve directly.

At given prices each kind of arm is an ordinary finite-horizon MDP, so only the T·K prices are unknown. The dual that
they minimise has corners. It is smoothed by letting each arm choose with chances ∝ exp(worth/*temperature*), and
minimised by Newton's method at ever lower temperatures. At each minimum the arms' own choices meet the budgets, so they
are a feasible solution, which nears the optimum as the temperature falls.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.model import Problem
from rbjax.relaxation.timed.curvature import NEVER, hessian_band
from rbjax.relaxation.timed.passes import Passes
from rbjax.relaxation.timed.threads import one_blas_thread

_HOTTEST, _COLDEST, _COOLING = 0.3, 1e-10, 0.28  # Temperatures are in ordinary rewards.
_WARM, _SAMPLED_FROM = 3e-3, 5000
_NEARLY_DONE = 5e-5  # Below this temperature, solutions are polished and offered.
_ROUGH, _POLISHED = 2e-3, 1e-9  # How far the budgets may be missed.
_MOST_NEWTON_STEPS, _MOST_TRIALS = 100, 12


class _Point(NamedTuple):
    """At these `prices` [T, K]: the arms' `policy` [T, A, M·S], all arms' `shares` [T, M·S], and the budgets' `slack`.

    The `excess` is what is left of each budget beyond that slack. Times the steps' weights, it is the dual's gradient.
    """

    prices: np.ndarray
    policy: np.ndarray
    shares: np.ndarray
    slack: np.ndarray
    excess: np.ndarray


class _Guess(NamedTuple):
    """Where to look for the minimum at the next `temperature`, and the one that was found `earlier`, if any."""

    temperature: float
    prices: np.ndarray
    earlier: np.ndarray | None = None


def solve_by_prices(problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Ever better solutions, each as a policy [T, A, M·S] and prices [T, K]."""
    passes, guess = Passes(problem), _warm_guess(problem)
    while guess.temperature > _COLDEST:
        dual, point, guess = _cooled(passes, guess)
        if dual.temperature < _NEARLY_DONE * dual.reward_size:
            point = dual.minimised(point, _POLISHED)
            policy = np.where(point.policy > NEVER, point.policy, 0)
            is_free = point.slack > _POLISHED * dual.sizes
            yield policy, np.where(is_free, 0, point.prices)


def roughly_by_prices(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The same from only the first temperatures. The policy need not keep to the budgets."""
    guess = _warm_guess(problem)
    return _SmoothDual(Passes(problem), guess.temperature).at(guess.prices).policy, guess.prices


def _warm_guess(problem: Problem) -> _Guess:
    """After the first temperatures. With many kinds of arm, a tenth of them find it at a tenth of the cost."""

    def find() -> _Guess:
        if problem.types >= _SAMPLED_FROM and problem.fractions[::10].any():
            return _warm_guess(problem.kinds(slice(None, None, 10)))._replace(earlier=None)
        passes, guess = Passes(problem), _Guess(_HOTTEST, np.zeros((problem.steps, len(problem.c))))
        while guess.temperature > _WARM:
            guess = _cooled(passes, guess)[2]
        return guess

    return problem.solutions.get((problem.fingerprint, "warm prices"), find)


def _cooled(passes: Passes, guess: _Guess) -> tuple["_SmoothDual", _Point, _Guess]:
    """The dual at that temperature, a rough minimum of it, and the guess for the next."""
    dual = _SmoothDual(passes, guess.temperature)
    point = dual.minimised(dual.at(guess.prices), _ROUGH)
    # Prices move about linearly with the temperature.
    trend = 0 if guess.earlier is None else _COOLING * (point.prices - guess.earlier)
    return dual, point, _Guess(_COOLING * guess.temperature, dual.allowed(point.prices + trend), point.prices)


class _SmoothDual:
    """The dual at one temperature. Under `at_most`, a budget b keeps the slack b·exp(−price·cost/temperature)."""

    def __init__(self, passes: Passes, temperature: float) -> None:
        problem = passes.problem
        self.passes, self.budgets, self.weights = passes, problem.b_by_step, problem.weights[:, None]
        self.reward_size, self.spends_exactly = problem.reward_size or 1.0, problem.spends_exactly
        self.temperature = temperature * self.reward_size
        cost_sizes = ordinary_size(problem.c, (1, 2, 3))
        self.cost_sizes = np.where(cost_sizes > 0, cost_sizes, 1)
        self.sizes = np.maximum(self.budgets, 1e-4 * self.cost_sizes)
        self._spending = (passes.costs * passes.fractions).reshape(len(problem.c), -1)

    def allowed(self, prices: np.ndarray) -> np.ndarray:
        """The nearest prices that the constraint allows."""
        return prices if self.spends_exactly else np.maximum(prices, 0)

    @one_blas_thread()
    def at(self, prices: np.ndarray) -> _Point:
        """One pass each way."""
        passes, values = self.passes, np.zeros(self.passes.kind_states)
        policy = np.empty((len(prices), *passes.shape))
        for step in reversed(range(len(prices))):
            worth = passes.worth(step, values, prices[step])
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

    @one_blas_thread()
    def minimised(self, point: _Point, tolerance: float) -> _Point:
        """Newton's method, damped so that no price moves much further than a radius of its own.

        Where the dual is flat, one price may have far to go while another is at a corner. So each radius grows with
        its price's moves, and shrinks when that overshoots.
        """
        unit = self.temperature / self.cost_sizes
        radii = np.full(point.prices.shape, 4.0) * unit
        for _ in range(_MOST_NEWTON_STEPS):
            misses = np.abs(point.excess)
            if (np.sqrt(self.weights) * misses / self.sizes).max() <= tolerance:
                break
            step = self._newton_step(point, (misses + 1e-3 * tolerance * self.sizes) / radii)
            direction = self.allowed(point.prices + step) - point.prices
            if self._slope(point, direction) >= 0:
                radii /= 4
                continue
            point, share = self._line_search(point, direction)
            moved = np.abs(share * direction)
            overshot = (point.excess * direction > 0) & (np.abs(point.excess) > misses / 2)
            shrunk = np.minimum(radii, np.maximum(moved, unit) / 2)
            radii = np.where(overshot, shrunk, np.maximum(radii, 3 * moved)) if share else radii / 10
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

    def _newton_step(self, point: _Point, damping: np.ndarray) -> np.ndarray:
        """The equations are scaled by the roots of the steps' weights, which keeps them symmetric and of one size."""
        roots = np.sqrt(self.weights)
        own = point.slack * self.cost_sizes / self.temperature + damping
        band = hessian_band(self.passes, point.policy, point.shares) / self.temperature
        band[0] += own.ravel() + 1e-12 * band[0]
        factor = linalg.cholesky_banded(band, overwrite_ab=True, lower=True)
        step = linalg.cho_solve_banded((factor, True), -(roots * point.excess).ravel())
        return step.reshape(point.prices.shape) / roots
