"""The LP of a timed problem, solved and certified.

Maximise Σₜ discountᵗ·yₜ·r over shares yₜ(s, a) ≥ 0 that begin at the start, move by P, and meet each budget at every
step. The certificate trusts no solver. The lower side is the value of the policy that was found, by a forward pass. The
upper side is weak duality: at any prices, no policy earns more than the budgets' worth plus what the arms can earn
alone.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from rbjax.problems.model import Problem
from rbjax.problems.timetable import at
from rbjax.relaxation.certificate import Certified, least_answer, overspending
from rbjax.relaxation.simplex import WAYS
from rbjax.relaxation.timed.direct import by_interior_point, by_simplex
from rbjax.relaxation.timed.passes import Passes, by_kind_state
from rbjax.relaxation.timed.pricing import solve_by_prices

# In nonzeros of the LP. The simplex method ends at an exact vertex, but with no guess at the prices its time
# grows as the square of the steps, and nearly so of the kinds.
_SIMPLEX_ENTRIES, _SIMPLEX_STEPS, _GUIDED_ENTRIES = 10**5, 300, 2 * 10**6
_SIMPLEX_KIND_STEPS = 2000
_INTERIOR_ENTRIES, _INTERIOR_KINDS = 3 * 10**6, 100
_FEWEST_FOR_PRICES = 30
_PATIENCE = 3  # A mild penalty can make the first temperatures far too hot for the other rewards.
_TIE = 1e-12


def attempts(problem: Problem, capped: Iterable[Problem]) -> Iterator[Certified]:
    """Solutions by one method after another, the quickest first.

    `capped` holds versions of the problem with ever harsher penalties, since only the simplex method can weigh any.
    """
    passes, (mildest, *harsher) = Passes(problem), capped
    entries, is_long, is_small = _entries(problem), problem.steps > _SIMPLEX_STEPS, _is_small(problem)
    has_few_kinds = problem.types <= _INTERIOR_KINDS or entries <= _SIMPLEX_ENTRIES
    suits_interior = entries <= _INTERIOR_ENTRIES and (has_few_kinds or is_long)
    suits_simplex = suits_interior and entries <= _GUIDED_ENTRIES
    prices_first = begins_with_prices(problem)
    prices = np.zeros((problem.steps, len(problem.c)))
    for relaxed in [mildest, *harsher[-1:]] * is_small:
        yield from _while_improving(passes, by_simplex(relaxed, WAYS[0]))
    if prices_first:
        yield from _while_improving(passes, solve_by_prices(mildest), _PATIENCE)
    if suits_interior:
        for attempt in islice(_while_improving(passes, by_interior_point(mildest)), 1 if suits_simplex else None):
            prices = attempt.prices
            yield attempt
    for way in WAYS * suits_simplex:
        yield from _while_improving(passes, by_simplex(problem, way, prices))
    for relaxed in harsher * suits_interior:
        yield from _while_improving(passes, by_interior_point(relaxed))
    # Over many steps this takes minutes, and it is less accurate than what has just failed.
    for relaxed in [] if is_long and suits_simplex else [mildest, *harsher][prices_first:]:
        yield from _while_improving(passes, solve_by_prices(relaxed), _PATIENCE)


def _entries(problem: Problem) -> int:
    return problem.steps * int(np.count_nonzero(problem.P_by_step)) // len(problem.P_by_step)


def _is_small(problem: Problem) -> bool:
    has_few_steps = problem.steps <= min(_SIMPLEX_STEPS, _SIMPLEX_KIND_STEPS // problem.types)
    return has_few_steps and _entries(problem) <= _SIMPLEX_ENTRIES


def begins_with_prices(problem: Problem) -> bool:
    """Prices end a little short of the optimum, which would show only with far more arms than a list of them has."""
    return problem.has_individuals and problem.types >= _FEWEST_FOR_PRICES and not _is_small(problem)


def _while_improving(
    passes: Passes, solutions: Iterator[tuple[np.ndarray, np.ndarray]], patience: int = 0
) -> Iterator[Certified]:
    """Until more than `patience` solutions in a row have failed to halve the error."""
    least_error, failures = np.inf, 0
    for policy, prices in solutions:
        yield (attempt := _certified(passes, policy, prices))
        least_error, failures = (attempt.error, 0) if attempt.error <= least_error / 2 else (least_error, failures + 1)
        if failures > patience:
            return


def _certified(passes: Passes, odds: np.ndarray, prices: np.ndarray) -> Certified:
    """Judges the policy whose chances are in proportion to `odds` [T, A, M·S]. It is completed in place."""
    problem, weights, policy = passes.problem, passes.problem.weights, odds
    prices = _settled_where_closed(passes, prices)
    for step, chances in enumerate(policy):
        # Where a budget leaves no room at all, not even a solver's rounding may ask for any.
        chances *= at(passes.allowed, step)
    if not problem.spends_exactly:
        _spare_the_last_step(passes, policy[-1])
    for step, worth in passes.backward(prices):
        totals = policy[step].sum(axis=0)
        policy[step] /= np.where(totals > 0, totals, 1)
        unvisited = totals == 0
        choices = np.where(at(passes.allowed, step)[:, unvisited], worth[:, unvisited], -np.inf)
        policy[step][_best_actions(passes, choices, unvisited), unvisited] = 1
    upper = passes.fractions * passes.start @ worth.max(axis=0) + weights @ (prices * problem.b_by_step).sum(axis=1)
    y, rewards = np.stack(list(passes.forward(policy))), passes.rewards * passes.fractions
    value, size = (weights @ np.einsum("...as,...as->...", y, each) for each in (rewards, np.abs(rewards)))
    use = np.tensordot(y, passes.costs * passes.fractions, ((1, 2), (1, 2)))
    size += weights @ (np.abs(prices) * use).sum(axis=1) + least_answer(problem)
    error = max(abs(upper - value) / size, (weights * overspending(problem, use)).max())
    error = float(np.nan_to_num(error, nan=np.inf))
    y, policy = by_kind_state(y, problem), by_kind_state(policy, problem)
    return Certified(float(upper), y, policy, prices, use, abs(upper - value), error)


def _settled_where_closed(passes: Passes, prices: np.ndarray) -> np.ndarray:
    """A budget of 0 allows any price that deters all arms. The least of those is what its first unit would earn.

    Where an action needs several such budgets, the first is given the whole price.
    """
    if not (is_closed := np.broadcast_to(passes.problem.b_by_step == 0, prices.shape)).any():
        return prices
    prices, values, reached = np.where(is_closed, 0, prices), np.zeros(passes.kind_states), passes.reachable()
    for step in reversed(range(len(prices))):
        worth = passes.worth(step, values, prices[step])
        values = np.where(at(passes.allowed, step), worth, -np.inf).max(axis=0)
        for budget in np.flatnonzero(is_closed[step]):
            spends = (passes.costs[budget] > 0) & reached[step]
            gains = (worth - values)[spends] / passes.costs[budget][spends]
            most = gains.max(initial=-np.inf if passes.problem.spends_exactly else 0)
            prices[step, budget] = most + _TIE * abs(most)
            worth -= prices[step, budget] * passes.costs[budget]
    return prices


def _spare_the_last_step(passes: Passes, odds: np.ndarray) -> None:
    """At the last step, an action that earns no more than action 0 is of no use."""
    useless = passes.rewards[-1] <= passes.rewards[-1, 0]
    idle = (odds * useless).sum(axis=0)
    odds[useless] = 0
    odds[0] = idle


def _best_actions(passes: Passes, worth: np.ndarray, kind_states: np.ndarray) -> np.ndarray:
    """For these kinds and states. Ties go to the cheapest."""
    best = worth.max(axis=0)
    tied = worth >= best - _TIE * (np.abs(best) + passes.problem.reward_size)
    return np.where(tied, passes.costs[..., kind_states].sum(axis=0), np.inf).argmin(axis=0)


def values_by_step(problem: Problem, prices: np.ndarray) -> np.ndarray:
    """[T + 1, M, S]: what an arm can earn from each step on, if it pays `prices` [T, K]."""
    values = [worth.max(axis=0) for _, worth in Passes(problem).backward(prices)]
    return np.stack([*reversed(values), 0 * values[0]]).reshape(-1, problem.types, problem.states)


def advantages(problem: Problem, prices: np.ndarray) -> np.ndarray:
    """[T, M, S], for a restless bandit: Qₜ(s, 1) − Qₜ(s, 0), with the `prices` paid at later steps only."""
    gains = [worth[1] - worth[0] + prices[step] for step, worth in Passes(problem).backward(prices)]
    return np.stack(gains[::-1]).reshape(-1, problem.types, problem.states)


def rewards_by_step(problem: Problem, y: np.ndarray) -> np.ndarray:
    """[T]: what the LP's solution `y` earns per arm at each step, with no discount."""
    rewards = (problem.fractions[:, None, None] * problem.r_by_step).reshape(-1, problem.rows)
    return np.vecdot(y.reshape(len(y), -1), rewards)
