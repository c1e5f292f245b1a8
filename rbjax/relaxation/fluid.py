"""The fluid LP over a number of steps, as equations. Timed problems and the LP-update policy both solve it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rbjax.problems.magnitudes import fine_spread
from rbjax.problems.model import BUDGET_ALLOWANCE, Problem
from rbjax.problems.validation import MAX_ARMS
from rbjax.relaxation.chains import block_diagonal
from rbjax.relaxation.simplex import SMALLEST_ENTRY

_LARGEST_COST = 1e12  # In `cost_units`. No N could afford one arm at this cost, and HiGHS refuses much larger ones.


def usual_reward(problem: Problem) -> float:
    """The unit in which a solver is given the rewards: the largest ordinary one, unless most are far smaller."""
    sizes = np.abs(problem.r_by_step[problem.r_by_step != 0])
    return min(problem.reward_size, 4 * float(np.median(sizes))) if len(sizes) else problem.reward_size or 1.0


def fine_reward(problem: Problem) -> float:
    """A size of which a millionth is negligible, whatever the penalties are."""
    return min(problem.reward_size or 1.0, fine_spread(problem.r_by_step))


def cost_units(problem: Problem) -> np.ndarray:
    """[K]: the unit in which a solver is given each budget, since its tolerances are absolute.

    It is the largest budget itself, or the least cost if that is more.
    """
    least = np.where(problem.c > 0, problem.c, np.inf).min(axis=(1, 2, 3))
    units = np.maximum(problem.b_by_step.max(axis=0), np.where(least < np.inf, least, 0))
    return np.where(units > 0, units, 1)


def available(problem: Problem) -> np.ndarray:
    """[M, S, A]: which actions can be taken."""
    return np.ones(problem.shape, bool) if problem.available is None else problem.available


def possible(problem: Problem) -> np.ndarray:
    """[M, S, A]: the available actions, without those for which a budget leaves no room at all."""
    fitting = ~problem.c[problem.budgets_per_arm == 0].any(axis=0)
    fitting[..., 0] = not (problem.spends_exactly and problem.budgets_per_arm[0] == 1)
    return fitting & available(problem)


def affordable(problem: Problem) -> np.ndarray:
    """[M, S, A]: the available actions, without those whose cost is so prohibitive that no N could pay for one arm."""
    largest = problem.b_by_step.max(axis=0)
    budgets = np.where(largest > 0, largest, cost_units(problem))
    return available(problem) & (problem.c <= MAX_ARMS * BUDGET_ALLOWANCE * budgets[:, None, None, None]).all(axis=0)


def scaled_costs(problem: Problem) -> np.ndarray:
    """[K, M·S·A], in `cost_units`."""
    return np.minimum(problem.c.reshape(len(problem.c), -1) / cost_units(problem)[:, None], _LARGEST_COST)


def coarsened(moves: np.ndarray, least: float = SMALLEST_ENTRY) -> np.ndarray:
    """With chances of at most `least` given to the likeliest next state. HiGHS would drop them, and so lose arms."""
    dropped = np.where(moves <= least, moves, 0)
    likeliest = moves.argmax(axis=-1, keepdims=True) == np.arange(moves.shape[-1])
    return moves - dropped + likeliest * dropped.sum(axis=-1, keepdims=True)


class Equations(NamedTuple):
    """`matrix`·v = `targets`·parameters, where the parameters are the first shares [M·S] and the first budgets [K].

    The variables v ≥ 0 are each step's y, and then any slacks. Only those in `columns` are kept. The last rows are the
    budgets', in `cost_units`. The `coarse` matrix is that of the `coarsened` moves.
    """

    matrix: sparse.csc_array
    coarse: sparse.csc_array
    targets: sparse.csr_array
    columns: np.ndarray


def equations(problem: Problem, actions: np.ndarray, reached: np.ndarray, shrinking: float = 1.0) -> Equations:
    """For the `actions` [M, S, A] in the states that are `reached` [steps, M·S]. Step t is scaled by `shrinking`ᵗ."""
    (steps, kind_states), budgets, each_step = reached.shape, len(problem.c), sparse.eye_array(len(reached))
    units, slacks = cost_units(problem), 0 if problem.spends_exactly else steps * budgets
    rows = np.r_[reached.ravel(), np.ones(steps * budgets, bool)]
    columns = np.r_[(reached[..., None] & actions.reshape(kind_states, -1)).ravel(), np.ones(slacks, bool)]
    leaving = sparse.kron(sparse.eye_array(reached.size), np.ones((1, problem.actions)), "coo")
    spending = sparse.kron(each_step, sparse.csr_array(scaled_costs(problem)), "coo")
    unspent = sparse.eye_array(len(rows), slacks, k=-reached.size) if slacks else sparse.coo_array((len(rows), 0))

    def matrix_for(moves: np.ndarray) -> sparse.csc_array:
        flow = leaving - shrinking * arrivals(moves, steps)
        return sparse.csc_array(sparse.hstack([sparse.vstack([flow, spending]), unspent], "csr")[rows][:, columns])

    coarse_moves = coarsened(problem.P_by_step, SMALLEST_ENTRY / shrinking)
    coarse = matrix_for(coarse_moves)
    matrix = coarse if np.array_equal(coarse_moves, problem.P_by_step) else matrix_for(problem.P_by_step)
    limits = sparse.diags_array(np.outer(shrinking ** np.arange(steps), 1 / units).ravel()) @ _budgets(problem, steps)
    shares = sparse.eye_array(kind_states, limits.shape[1])
    targets = sparse.vstack([shares, sparse.csr_array((reached.size - kind_states, limits.shape[1])), limits], "csr")
    return Equations(matrix, coarse, sparse.csr_array(targets[rows]), columns)


def arrivals(moves: np.ndarray, steps: int) -> sparse.coo_array:
    """[steps·M·S, steps·M·S·A]: takes each step's y to the next one's shares, by the table by step `moves`."""
    _, kinds, states, actions, _ = moves.shape
    blocks = block_diagonal(moves[:steps].reshape(-1, states * actions, states)).T
    if len(moves) == 1:
        return sparse.kron(sparse.eye_array(steps, k=-1), blocks, "coo")
    return sparse.coo_array(sparse.eye_array(blocks.shape[0], k=-kinds * states) @ blocks)


def _budgets(problem: Problem, steps: int) -> sparse.csr_array:
    """[steps·K, parameters]. Later budgets that differ from the first go with the shares, whose sum is 1."""
    kind_states, table = problem.types * problem.states, problem.b_by_step
    is_first = np.arange(steps) < (steps if len(table) == 1 else 1)
    later = sparse.csr_array((table * ~is_first[:, None]).reshape(-1, 1)) @ sparse.csr_array(np.ones((1, kind_states)))
    return sparse.hstack([later, sparse.csr_array(np.kron(is_first[:, None], np.eye(len(problem.c))))], "csr")
