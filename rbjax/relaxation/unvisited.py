"""The single-arm policy, including the states that the LP never visits but a refused arm can land in."""

import numpy as np

from rbjax.problems.model import Problem
from rbjax.relaxation.bellman import PolicyIteration, expected
from rbjax.relaxation.fluid import available

RETURN, UNIFORM = RULES = ("return", "uniform")
_DISCOUNT = 1 - 1e-10  # Keeps the times finite in states that can never return.
_EQUAL_GAINS = 1e-9


def at_random(problem: Problem) -> np.ndarray:
    """[M, S, A]: the policy that takes each available action equally often."""
    return available(problem) / available(problem).sum(axis=-1, keepdims=True)


def policy_from(problem: Problem, y: np.ndarray, prices: np.ndarray, rule: str) -> np.ndarray:
    """π(a|s) = y(s, a)/μ(s) where μ(s) > 0, and `rule` elsewhere."""
    mass = y.sum(axis=-1, keepdims=True)
    visited = mass[..., 0] > 0
    policy = np.divide(y, mass, out=at_random(problem), where=mass > 0)
    if rule == RETURN and (arms := ~visited.all(axis=1)).any():
        transitions, costs = problem.P[arms], problem.c.sum(axis=0)[arms]
        # An action that must be avoided is made a dead end, at a price that no tie would pay.
        kind, state, action = np.nonzero(_to_avoid(problem, prices)[arms])
        transitions[kind, state, action], costs[kind, state, action] = 0, np.inf
        transitions[kind, state, action, state] = 1
        actions = _soonest_return(transitions, costs, visited[arms])
        policy[~visited] = np.eye(problem.actions)[actions[~visited[arms]]]
    return policy


def lowers_gain(problem: Problem, gains: np.ndarray) -> np.ndarray:
    """[M, S, A]: whether the action can lead to a closed class with less than the state's best `gains` [M, S]."""
    return expected(problem.P, gains) < (gains - _EQUAL_GAINS * (np.abs(gains) + problem.reward_size))[..., None]


def _to_avoid(problem: Problem, prices: np.ndarray) -> np.ndarray:
    """[M, S, A]: actions that risk an outsized penalty or, given a start, a worse closed class. One always stays."""
    penalised = problem.r < -problem.reward_size
    risky = penalised
    while risky.any() and (more := ~risky & (expected(problem.P, np.where(risky.all(axis=-1), 1.0, 0.0)) > 0)).any():
        risky = risky | more
    worse = np.zeros_like(risky)
    if problem.start_distribution is not None:
        solver = PolicyIteration(problem.P, np.zeros(problem.shape[:2], int))
        worse = lowers_gain(problem, solver.solve(problem.r - np.tensordot(prices, problem.c, 1))[0])
    harm = 8 * ~available(problem) + 4 * worse + 2 * penalised + risky
    return harm > harm.min(axis=-1, keepdims=True)


def _soonest_return(transitions: np.ndarray, costs: np.ndarray, visited: np.ndarray) -> np.ndarray:
    """Policy iteration on the expected time to a visited state. Ties go to the cheapest action."""
    actions, reached = np.zeros(visited.shape, np.intp), visited.copy()
    while (found := (closer := expected(transitions, reached * 1.0)).any(axis=-1) & ~reached).any():
        actions[found] = closer.argmax(axis=-1)[found]
        reached |= found
    away, identity = ~visited[..., None], np.eye(visited.shape[1])
    for _ in range(visited.shape[1] + 50):
        chains = np.take_along_axis(transitions, actions[..., None, None], 2)[:, :, 0]
        times = np.linalg.solve(identity - _DISCOUNT * chains * away, away * 1.0)[..., 0]
        after = expected(transitions, np.maximum(times, 0))
        soonest = after <= after.min(axis=-1, keepdims=True) * (1 + 1e-9) + 1e-12
        soonest |= ~reached[..., None]
        slow = ~np.take_along_axis(soonest, actions[..., None], -1)[..., 0] & ~visited
        if not slow.any():
            break
        actions[slow] = after.argmin(axis=-1)[slow]
    return np.where(soonest, costs, np.inf).argmin(axis=-1)
