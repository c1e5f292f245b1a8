"""Costs and budgets as integers, so that no rounding in a sum can let a step overspend.

Costs are rounded up and budgets down. The unit is a decimal fraction over 63, so that costs such as
0.1 or 1/3 are exact and ten of 0.1 fit a budget of 1.
"""

import numpy as np

from rbjax.policies.counting.count_rule import real_limits
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.model import Problem

_FINEST = 1e13  # Units in the largest cost. Past this, floats could not tell a whole number of units.
_SLACK = 1e-15


def limits(problem: Problem, arms: int, width: int | None = None, bits: int = 64) -> np.ndarray:
    """[T or 1, L]: what N arms may spend. For a restless bandit: the most active arms, and the most passive ones."""
    if problem.unit_cost:
        return real_limits(problem, arms).astype(f"int{bits}")
    total = problem.total_budgets(arms) * _scale(problem, width or arms, bits) * (1 + _SLACK)
    return np.minimum(np.floor(total), 2.0 ** (bits - 2)).astype(f"int{bits}")


def cost_table(problem: Problem, width: int, bits: int = 64) -> np.ndarray:
    """[M·S·A, K], in the units of `limits`, or −1 for an unavailable action.

    The sum over `width` arms cannot overflow.
    """
    if problem.unit_cost:
        table = np.tile(np.array([[0, 1], [1, 0]], f"int{bits}"), (problem.rows // 2, 1))
    else:
        costs = np.minimum(problem.c.reshape(len(problem.c), -1).T, _largest_costs(problem, width))
        table = np.ascontiguousarray(np.ceil(costs * _scale(problem, width, bits) * (1 - _SLACK)), f"int{bits}")
    if problem.available is not None:
        table[~problem.available.ravel()] = -1
    return table


def _largest_costs(problem: Problem, width: int) -> np.ndarray:
    """[K]. A prohibitive cost is cut down to one that still never fits, or its unit would swallow all the others."""
    never_fits = np.maximum(2 * width * problem.b_by_step.max(axis=0), ordinary_size(problem.c, (1, 2, 3)))
    return np.minimum(problem.c.max(axis=(1, 2, 3)), never_fits)


def _scale(problem: Problem, width: int, bits: int) -> np.ndarray:
    largest = _largest_costs(problem, width)
    finest = min(_FINEST, 2.0 ** (bits - 2) / (width + 32)) / np.where(largest > 1e-250, largest, 1)
    return 63 * 10.0 ** np.floor(np.log10(finest / 63))
