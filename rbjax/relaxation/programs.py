"""The linear programs, in cvxpy with HiGHS: a simplex solver returns a vertex when the optimum is tied."""

import warnings

import numpy as np
from scipy import sparse

from rbjax.problems.model import Problem
from rbjax.relaxation import fluid
from rbjax.relaxation.chains import block_diagonal, generator
from rbjax.relaxation.simplex import WAYS
from rbjax.relaxation.thrifty import ThriftySimplex

_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class SolverFailure(ArithmeticError):
    """HiGHS found no optimum."""


def solve_direct(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies y [M, S, A] and prices [K], from one LP over all kinds of arm."""
    equalities, targets = _stationarity(problem.P, problem.P)
    weights = problem.fractions[:, None, None]
    rewards, costs = (weights * problem.r).ravel(), (weights * problem.c).reshape(len(problem.c), -1)
    y, prices, reduced = _maximise(problem, rewards, costs, equalities, targets)
    free = prices * costs.max(axis=1) <= 1e-10 * np.ptp(rewards)
    if not problem.spends_exactly and free.any():
        # Among the optima, spend least: an arm that acts for nothing would starve the others.
        optimal = (reduced <= 1e-10) | (y > 0)
        scaled = costs / _scales(costs)[:, None]
        equalities = sparse.vstack([equalities, scaled[~free]]).tocsc()[:, optimal]
        targets = np.r_[targets, scaled[~free] @ y]
        spending = scaled[free].sum(axis=0)[optimal]
        y[optimal] = _maximise(problem, -spending, costs[:, optimal], equalities, targets)[0]
    return np.where(y > 1e-14, y, 0).reshape(problem.shape), prices


def solve_refined(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The same by a refined simplex method, for penalties and chances that one solve cannot weigh."""
    budgets, size, units = len(problem.c), problem.reward_size or 1.0, fluid.cost_units(problem)
    weights, slacks = np.repeat(problem.fractions, problem.r[0].size), 0 if problem.spends_exactly else budgets
    spending = np.hstack([weights * fluid.scaled_costs(problem), np.eye(budgets, slacks)])
    matrices = []
    for moves in (problem.P, fluid.coarsened(problem.P)):
        equalities, targets = _stationarity(moves, problem.P)
        equalities.resize(len(targets), spending.shape[1])
        matrices.append(sparse.csc_array(sparse.vstack([equalities, sparse.csr_array(spending)])))
    for way in WAYS:
        solver = ThriftySimplex(problem, matrices[0], matrices[1], weights * problem.r.ravel() / size, way)
        if vertex := solver.optimum(np.r_[targets, problem.budgets_per_arm / units]):
            y, prices = np.maximum(vertex.values[: problem.rows], 0), vertex.duals[-budgets:] * size / units
            return y.reshape(problem.shape), prices if problem.spends_exactly else np.maximum(prices, 0)
    raise SolverFailure(solver.status)


def _stationarity(moves: np.ndarray, like: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """The equations that make y stationary under `moves` and sum to 1 for each kind, and their targets."""
    types, states, actions, _ = moves.shape
    rates, sizes = (generator(each).reshape(types, -1, states).swapaxes(1, 2) for each in (moves, like))
    # HiGHS takes small entries for zeros, so each row is scaled up to the largest that it has under `like`.
    largest = np.abs(sizes).max(axis=-1, keepdims=True)
    flow = block_diagonal(rates / np.where(largest > 0, largest, 1))
    mass = sparse.kron(sparse.eye(types), np.ones((1, states * actions)))
    return sparse.vstack([flow, mass]).tocsr(), np.r_[np.zeros(types * states), np.ones(types)]


def solve_master(problem: Problem, rewards: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best mixture of plans with `rewards` [J] and `costs` [K, J], and the prices."""
    weights, prices, _ = _maximise(problem, rewards, costs, np.ones((1, len(rewards))), np.ones(1))
    return np.maximum(weights, 0), prices


def _scales(costs: np.ndarray) -> np.ndarray:
    """[K]: each budget has its own unit, and the solver's tolerances are absolute."""
    largest = costs.max(axis=1)
    return np.where(largest > 0, largest, 1)


def _maximise(
    problem: Problem, rewards: np.ndarray, costs: np.ndarray, equalities: object, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The solution, the budgets' prices, and the reduced costs as a share of the rewards' range."""
    import cvxpy

    reward_scale, cost_scale = np.ptp(rewards) or np.abs(rewards).max() or 1.0, _scales(costs)
    y = cvxpy.Variable(len(rewards))
    use, limits = (costs / cost_scale[:, None]) @ y, problem.budgets_per_arm / cost_scale
    budget, positive = use == limits if problem.spends_exactly else use <= limits, y >= 0
    program = cvxpy.Problem(cvxpy.Maximize(rewards / reward_scale @ y), [equalities @ y == targets, budget, positive])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Every solution is verified afterwards.
            program.solve(solver=cvxpy.HIGHS, **_OPTIONS)
    except (cvxpy.SolverError, ValueError) as error:
        raise SolverFailure(str(error)) from None
    if program.status != cvxpy.OPTIMAL:
        raise SolverFailure(program.status)
    prices = budget.dual_value * reward_scale / cost_scale + 0.0
    return np.array(y.value), prices if problem.spends_exactly else np.maximum(prices, 0), positive.dual_value
