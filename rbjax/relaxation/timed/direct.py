"""The LP over time, solved as a whole. Each method yields y [T, A, M·S] and the prices [T, K], unless it fails."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from rbjax.problems.model import Problem
from rbjax.relaxation import fluid
from rbjax.relaxation.simplex import Way
from rbjax.relaxation.thrifty import ThriftySimplex
from rbjax.relaxation.timed.passes import Passes, by_action

_INTERIOR_TOLERANCE, _MOST_ITERATIONS = 1e-11, 400
_ENTRIES_WORTH_SHARING = 200


class _Program:
    """Maximise `rewards`·v over v ≥ 0 with `matrix`·v = `targets`, where v leaves out what no arm can reach.

    A discount is shared between the rewards and the variables, so that neither falls below a solver's tolerance.
    """

    def __init__(self, problem: Problem) -> None:
        assert problem.start_distribution is not None
        self.problem, self._roots, self.unit = problem, np.sqrt(problem.weights), problem.reward_size or 1.0
        self._passes = Passes(problem)
        self._reached = self._passes.reachable()
        equations = fluid.equations(problem, fluid.available(problem), self._reached, np.sqrt(problem.discount or 1))
        self.matrix, self.coarse, targets, self._columns = equations
        shares = problem.fractions[:, None] * problem.start_distribution
        rewards = (self._roots[:, None] * (problem.r_by_step / self.unit).reshape(-1, problem.rows)).ravel()
        self.slacks = len(self._columns) - len(rewards)
        self.targets = targets @ np.r_[shares.ravel(), problem.b_by_step[0]]
        self.rewards = rewards[self._columns[: len(rewards)]]

    def best_at(self, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The basis in which arms do their best at `prices` [T, K] and the budgets are free, and its duals."""
        problem = self.problem
        worth = np.stack([each for _, each in self._passes.backward(prices)][::-1]).swapaxes(1, 2)
        worth = np.where(fluid.available(problem).reshape(worth.shape[1:]), worth, -np.inf)
        chosen = worth.argmax(axis=-1, keepdims=True) == np.arange(problem.actions)
        columns = np.pad(chosen.ravel(), (0, self.slacks))[self._columns]
        scales = self._roots[:, None] / self.unit
        values, prices = (scales * worth.max(axis=-1))[self._reached], scales * prices * fluid.cost_units(problem)
        return np.r_[columns, np.zeros(len(values), bool), np.ones(prices.size, bool)], np.r_[values, prices.ravel()]

    def solution(self, values: np.ndarray, duals: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """From the solver's `values` of v and `duals` of the rows. A state with a share below `noise` has no arms."""
        problem, v = self.problem, np.zeros(len(self._columns))
        v[self._columns] = np.maximum(values, 0)
        y = by_action(v[: len(v) - self.slacks].reshape(-1, *problem.shape))
        y = np.where((y > noise / 100) & (y.sum(axis=1, keepdims=True) > noise), y, 0)
        prices = duals[-problem.steps * len(problem.c) :].reshape(problem.steps, -1) * self.unit / self._roots[:, None]
        prices /= fluid.cost_units(problem)
        return y, prices + 0.0 if problem.spends_exactly else np.maximum(prices, 0)


def by_simplex(problem: Problem, way: Way, guess: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By HiGHS. It needs far fewer pivots if it has a `guess` at the prices."""
    program = _Program(problem)
    solver = ThriftySimplex(problem, program.matrix, program.coarse, program.rewards, way)
    if guess is not None:
        solver.start_from(*program.best_at(guess))
    if vertex := _interruptible(partial(solver.optimum, program.targets)):
        yield program.solution(vertex.values, vertex.duals, noise=1e-15)


def by_interior_point(problem: Problem) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """By Clarabel, whose time grows only in proportion to the steps: first quickly, and then with more care."""
    import clarabel

    program = _Program(problem)
    rows, columns = (equations := _with_shared_moves(program.matrix)).shape
    matrix = sparse.csc_matrix(sparse.vstack([equations, -sparse.eye_array(columns)]))
    targets = np.pad(program.targets, (0, rows + columns - len(program.targets)))
    costs = -np.pad(program.rewards, (0, columns - len(program.rewards)))
    cones = [clarabel.ZeroConeT(rows), clarabel.NonnegativeConeT(columns)]
    for careful in (False, True):
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_iter, settings.equilibrate_enable = False, _MOST_ITERATIONS, False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = _INTERIOR_TOLERANCE
        settings.iterative_refinement_enable = careful
        settings.direct_solve_method = "qdldl"  # On dense transitions the default, faer, takes four times as long.
        no_curvature = sparse.csc_matrix((columns, columns))
        found = _interruptible(clarabel.DefaultSolver(no_curvature, costs, matrix, targets, cones, settings).solve)
        # Whatever its status, the certificate judges any point that is made of numbers.
        if np.isfinite(found.x).all() and np.isfinite(found.z).all():
            values, duals = found.x[: program.matrix.shape[1]], found.z[: len(program.targets)]
            yield program.solution(np.array(values), np.array(duals), noise=1e-10)


def _with_shared_moves(matrix: sparse.csc_array) -> sparse.csc_array:
    """The same equations, with a further variable and row for the sum of each large set of variables that move alike.

    Rows that a log never showed are all the same, and so are those of a repair. The moves are the negative entries.
    """
    moves = sparse.csc_array(matrix.minimum(0))
    marks = np.random.default_rng(0).random(matrix.shape[0]) @ moves
    _, first, sets, counts = np.unique(marks, return_index=True, return_inverse=True, return_counts=True)
    if not (is_large := (counts - 1) * (np.diff(moves.indptr)[first] - 1) >= _ENTRIES_WORTH_SHARING).any():
        return matrix
    members = sparse.csr_array((np.ones(len(sets)), (sets, np.arange(len(sets)))))[is_large]
    shared = moves[:, first[is_large]]
    blocks = [[matrix - shared @ members, shared], [members, -sparse.eye_array(shared.shape[1])]]
    return sparse.block_array(blocks, format="csc")


def _interruptible(solve: Callable[[], Any]) -> Any:
    """Calls it on another thread, since Python answers Ctrl-C only between calls."""
    executor = ThreadPoolExecutor(1)
    try:
        return executor.submit(solve).result()
    finally:
        executor.shutdown(wait=False)
