"""The LP over time, solved as a whole. Each method yields y [T, A, M·S] and the prices [T, K], unless it fails."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse

from rbjax.problems.model import Problem
from rbjax.relaxation import fluid
from rbjax.relaxation.passes import Passes, by_action

_REWARD_SCALE = 1e2  # Makes HiGHS's finest tolerance finer.
_INTERIOR_TOLERANCE, _MOST_ITERATIONS = 1e-11, 400


class _Program:
    """Maximise `rewards`·v over v ≥ 0 with `matrix`·v = `targets`, where v leaves out what no arm can reach.

    A discount is shared between the rewards and the variables, so that neither falls below a solver's tolerance.
    """

    def __init__(self, problem: Problem) -> None:
        assert problem.start_distribution is not None
        self.problem, self._roots, self._unit = problem, np.sqrt(problem.weights), problem.reward_size or 1.0
        matrix, targets = fluid.constraints(problem, problem.steps, np.sqrt(problem.discount or 1))
        shares, reached = problem.fractions[:, None] * problem.start_distribution, Passes(problem).reachable().ravel()
        rewards = np.outer(self._roots, problem.r / self._unit).ravel()
        self.slacks = matrix.shape[1] - len(rewards)
        rows = np.r_[reached, np.ones(matrix.shape[0] - len(reached), bool)]
        self._columns = np.r_[np.repeat(reached, problem.actions), np.ones(self.slacks, bool)]
        self.matrix = sparse.csc_array(matrix[:, self._columns].tocsr()[rows])
        self.targets = (targets @ np.r_[shares.ravel(), problem.budgets_per_arm])[rows]
        self.rewards = np.pad(rewards, (0, self.slacks))[self._columns]

    def solution(self, values: np.ndarray, duals: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """From the solver's `values` of v and `duals` of the rows. A place with a share below `noise` has no arms."""
        problem, v = self.problem, np.zeros(len(self._columns))
        v[self._columns] = np.maximum(values, 0)
        y = by_action(v[: len(v) - self.slacks].reshape(-1, *problem.r.shape))
        y = np.where((y > noise / 100) & (y.sum(axis=1, keepdims=True) > noise), y, 0)
        prices = duals[-problem.steps * len(problem.c) :].reshape(problem.steps, -1) * self._unit / self._roots[:, None]
        return y, prices + 0.0 if problem.spends_exactly else np.maximum(prices, 0)


def by_simplex(problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By HiGHS."""
    program = _Program(problem)
    highs = fluid.solver(program.matrix, _REWARD_SCALE * program.rewards)
    highs.setOptionValue("presolve", "on")
    fluid.set_targets(highs, program.targets)
    _interruptible(highs.run)
    if not fluid.is_solved(highs):
        return
    solution = highs.getSolution()
    v, duals = np.array(solution.col_value), -np.array(solution.row_dual) / _REWARD_SCALE
    if program.slacks:
        # Among the optima, spend least: an arm that acts for nothing would starve the others.
        columns = np.arange(len(v), dtype=np.int32)
        highs.changeColsBounds(len(v), columns, 0 * v, np.where(np.array(solution.col_dual) > 1e-10, v, np.inf))
        highs.changeColsCost(len(v), columns, -1.0 * (columns >= len(v) - program.slacks))
        highs.run()
        v = np.array(highs.getSolution().col_value) if fluid.is_solved(highs) else v
    yield program.solution(v, duals, noise=1e-13)


def by_interior_point(problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By Clarabel, whose time grows only in proportion to the steps: first quickly, and then with more care."""
    import clarabel

    program = _Program(problem)
    rows, columns = program.matrix.shape
    matrix = sparse.csc_matrix(sparse.vstack([program.matrix, -sparse.eye_array(columns)]))
    targets, cones = (
        np.pad(program.targets, (0, columns)),
        [clarabel.ZeroConeT(rows), clarabel.NonnegativeConeT(columns)],
    )
    for careful in (False, True):
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_iter, settings.equilibrate_enable = False, _MOST_ITERATIONS, False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = _INTERIOR_TOLERANCE
        settings.iterative_refinement_enable = careful
        no_curvature = sparse.csc_matrix((columns, columns))
        found = _interruptible(
            clarabel.DefaultSolver(no_curvature, -program.rewards, matrix, targets, cones, settings).solve
        )
        yield program.solution(np.array(found.x), np.array(found.z[:rows]), noise=1e-10)


def _interruptible(solve: Callable[[], Any]) -> Any:
    """Calls it on another thread, since Python answers Ctrl-C only between calls."""
    executor = ThreadPoolExecutor(1)
    try:
        return executor.submit(solve).result()
    finally:
        executor.shutdown(wait=False)
