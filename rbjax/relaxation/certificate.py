"""Proves a solution of the LP right, without trusting the solver that found it.

The lower side is a policy's own value: the frequencies are rebuilt from its chain. The upper side is weak duality: for
any prices λ and any function h on states, no policy earns more than λ·b plus the largest r − λ·c + Ph − h among the
actions that an arm can use for ever. The rounding error of that sum is added to it, so the proof holds in floats.
"""

from typing import NamedTuple

import numpy as np

from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.model import Problem
from rbjax.relaxation.bellman import PolicyIteration, expected
from rbjax.relaxation.chains import Factored, generator, under
from rbjax.relaxation.programs import SolverFailure
from rbjax.relaxation.unvisited import RETURN, policy_from

_ROUNDING = 4 * np.finfo(float).eps
_GAIN_NOISE = 1e-10
# An answer of zero has no size of its own, so it is judged against this share of the ordinary rewards.
_LEAST_ANSWER = 1e-5
_LEAST_BUDGET = 1e-6


class Certified(NamedTuple):
    """A solution, in arrays with the M axis. `error` is its duality gap or its overspending, as a relative error."""

    value: float
    y: np.ndarray
    policy: np.ndarray
    prices: np.ndarray
    budget_use: np.ndarray
    duality_gap: float
    error: float


def certify(problem: Problem, relaxed: Problem, staying: np.ndarray, y: np.ndarray, prices: np.ndarray) -> Certified:
    """Judges `y` and `prices` as a solution for `problem`.

    The upper bound is taken on `relaxed`, whose rewards are no lower on the actions that are `staying`.
    """
    if problem.available is not None:
        # An unavailable action stands for a worse copy of action 0, with which it ties when penalties are capped.
        y = y * problem.available + (y * ~problem.available).sum(axis=-1, keepdims=True) * np.eye(1, problem.actions)
    policy = policy_from(problem, y, prices, RETURN)
    y = _stationary_frequencies(problem, policy, y)
    weighted = y * problem.fractions[:, None, None]
    value, use = float((weighted * problem.r).sum()), np.tensordot(problem.c, weighted, 3)
    upper = _upper_bound(relaxed, staying, policy, prices)
    answer_size = (weighted * np.abs(problem.r)).sum() + np.abs(prices) @ use
    error = max(abs(upper - value) / (answer_size + least_answer(problem)), overspending(problem, use)[0])
    return Certified(value, y, policy, prices, use, max(upper - value, 0.0), float(np.nan_to_num(error, nan=np.inf)))


def _stationary_frequencies(problem: Problem, policy: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The policy's own frequencies, with as much mass in each recurrent class as `y` has there."""
    factored = Factored.of(under(policy, problem.P))
    class_mass = np.zeros((problem.types, problem.states + 1))
    np.add.at(class_mass, (np.arange(problem.types)[:, None], factored.classes), y.sum(axis=-1))
    mass = factored.stationary() * np.take_along_axis(class_mass, factored.classes, 1)
    total = mass.sum(axis=1, keepdims=True)
    if not total.all():
        raise SolverFailure("the solution is not stationary")
    return (mass / total)[..., None] * policy


def _upper_bound(problem: Problem, staying: np.ndarray, policy: np.ndarray, prices: np.ndarray) -> float:
    net_rewards = problem.r - np.tensordot(prices, problem.c, 1)
    gains, values = PolicyIteration(problem.P, policy.argmax(axis=-1)).solve(net_rewards)
    rates = generator(problem.P)
    drift, gain_drift = expected(rates, values), expected(rates, gains)
    rounding = _ROUNDING * expected(np.abs(rates, out=rates), np.abs(values))
    ceilings = np.where(staying, net_rewards + drift + rounding, -np.inf)
    if problem.start_distribution is None:
        best = ceilings.max(axis=(1, 2))
    elif (gain_drift > _GAIN_NOISE * np.abs(gains).max()).any():
        return np.inf
    else:
        # No action raises the expected gain, so the start's gain bounds that of the component where an arm ends up.
        best = (problem.start_distribution * gains).sum(axis=1) + (ceilings - gains[..., None]).max(axis=(1, 2))
    return float(problem.fractions @ best + prices @ problem.budgets_per_arm)


def least_answer(problem: Problem) -> float:
    """The size against which an answer of zero is judged."""
    paid = np.abs(problem.r_by_step[problem.r_by_step != 0])
    # The second term keeps a penalty of 1 from passing for ordinary among rewards of 1e-20.
    return _LEAST_ANSWER * min(problem.reward_size, 1e6 * paid.min()) if len(paid) else 1.0


def overspending(problem: Problem, use: np.ndarray) -> np.ndarray:
    """[T or 1], of `use`, as a share of the budget: where that is next to nothing, a little spending can buy a lot."""
    budgets, least = problem.b_by_step, np.maximum(_LEAST_BUDGET * ordinary_size(problem.c, (1, 2, 3)), 1e-30)
    if problem.spends_exactly:
        return (np.abs(use - budgets) / np.maximum(np.minimum(budgets, 1 - budgets), least)).max(axis=-1)
    return ((use - budgets) / np.maximum(budgets, least)).max(axis=-1)
