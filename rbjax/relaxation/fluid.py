"""The fluid LP over a number of steps, written out for HiGHS. Timed problems and the LP-update policy both solve it."""

from typing import Any

import numpy as np
from scipy import sparse

from rbjax.problems.model import Problem

_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}


def constraints(problem: Problem, steps: int, shrinking: float = 1.0) -> tuple[sparse.csc_array, sparse.csr_array]:
    """The equations A·v = T·parameters, as A and T. The variables v ≥ 0 are each step's y, and then any slacks.

    The parameters are the first shares [M·S] and the budgets [K]. Step t's variables are scaled by `shrinking`ᵗ.
    """
    places, budgets, each_step = problem.types * problem.states, len(problem.c), sparse.eye_array(steps)
    leaving = sparse.kron(sparse.eye_array(places), np.ones((1, problem.actions)))
    arriving = sparse.block_diag([sparse.csr_array(kind.reshape(-1, problem.states).T) for kind in problem.P])
    flow = sparse.kron(each_step, leaving) - sparse.kron(sparse.eye_array(steps, k=-1), shrinking * arriving)
    spending = sparse.kron(each_step, sparse.csr_array(problem.c.reshape(budgets, -1)))
    matrix = sparse.vstack([flow, spending])
    if not problem.spends_exactly:
        matrix = sparse.hstack([matrix, sparse.eye_array(matrix.shape[0], steps * budgets, k=-steps * places)])
    limits = np.kron(shrinking ** np.arange(steps)[:, None], np.eye(budgets))
    targets = sparse.block_diag([sparse.eye_array(steps * places, places), sparse.csr_array(limits)])
    return sparse.csc_array(matrix), sparse.csr_array(targets)


def solver(matrix: sparse.csc_array, rewards: np.ndarray) -> Any:
    """HiGHS, set to maximise `rewards`·v over v ≥ 0 with `matrix`·v = 0, until `set_targets` changes that."""
    import highspy

    highs, (rows, columns) = highspy.Highs(), matrix.shape
    for name, value in _OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.addRows(rows, np.zeros(rows), np.zeros(rows), 0, np.zeros(rows, np.int32), np.zeros(0, np.int32), np.zeros(0))
    starts, indices = matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32)
    highs.addCols(
        columns, -rewards, np.zeros(columns), np.full(columns, np.inf), matrix.nnz, starts, indices, matrix.data
    )
    return highs


def set_targets(highs: Any, targets: np.ndarray) -> None:
    """Sets the right-hand sides."""
    highs.changeRowsBounds(len(targets), np.arange(len(targets), dtype=np.int32), targets, targets)


def is_solved(highs: Any) -> bool:
    """Whether its last run found an optimum."""
    return highs.getModelStatus().name == "kOptimal"
