"""The single-arm policy, including the states that the LP never visits but a refused arm can land in."""

import numpy as np

from rbjax.problems.model import Problem
from rbjax.relaxation.bellman import expected

RULES = ("return", "uniform")
_DISCOUNT = 1 - 1e-10  # Keeps the times finite in states that can never return.


def policy_from(problem: Problem, y: np.ndarray, rule: str) -> np.ndarray:
    """π(a|s) = y(s, a)/μ(s) where μ(s) > 0, and `rule` elsewhere."""
    mass = y.sum(axis=-1, keepdims=True)
    visited = mass[..., 0] > 0
    policy = np.divide(y, mass, out=np.full_like(y, 1 / problem.actions), where=mass > 0)
    if rule == "return" and (arms := ~visited.all(axis=1)).any():
        actions = _soonest_return(problem.P[arms], problem.c.sum(axis=0)[arms], visited[arms])
        policy[~visited] = np.eye(problem.actions)[actions[~visited[arms]]]
    return policy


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
