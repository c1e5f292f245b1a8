"""The control problem over some steps as an LP, and whether its noise is the same at every optimum of the main LP."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from rbjax.deviations.model import Stage, moves_by_step, moves_of
from rbjax.problems.model import Problem
from rbjax.relaxation.fluid import scaled_costs

_NO_CHANGE = 1e-5


class Equations(NamedTuple):
    """Each step has a variable for each class and action, and then one for what is unspent of each budget.

    It has a row for each class and then for each budget. Only the `columns` and `rows` [steps, any] that are marked are
    in the `matrix`. Below those come the sums of each kind's first deviations. `losses` and `is_free` are by column.
    """

    matrix: sparse.csr_array
    rows: np.ndarray
    columns: np.ndarray
    losses: np.ndarray
    is_free: np.ndarray

    @classmethod
    def of(cls, problem: Problem, stages: Sequence[Stage], *, is_stationary: bool = False) -> "Equations":
        """In the long run the first deviation is free, unless there is one stage that `is_stationary`."""
        classes, budgets, steps = problem.types * problem.states, len(problem.c), len(stages)
        blocks = {like: _blocks(like) for like in {stage.problem for stage in stages}}
        own, arriving = (sparse.block_diag([blocks[stage.problem][side] for stage in stages]) for side in (0, 1))
        later = sparse.eye_array(own.shape[0], k=0 if is_stationary else -(classes + budgets))
        full = sparse.csr_array(own - later @ arriving)
        rows = np.array([np.r_[np.isfinite(stage.losses).any(axis=1), stage.tight] for stage in stages])
        rows[0, :classes] &= problem.is_timed or is_stationary
        kinds, per_kind = 0 if problem.is_timed else problem.types, problem.states * problem.actions
        sums = sparse.kron(sparse.eye_array(kinds, problem.types * steps), np.ones((1, per_kind)), "csr")
        sums.resize(kinds, full.shape[1])
        losses = np.array([np.r_[stage.losses.ravel(), stage.prices] for stage in stages])
        columns, is_free = np.isfinite(losses), np.array([np.pad(s.is_free.ravel(), (0, budgets)) for s in stages])
        matrix = sparse.vstack([full[rows.ravel()], sums], "csr")[:, columns.ravel()]
        return cls(matrix, rows, columns, losses[columns], is_free[columns])


def _blocks(problem: Problem) -> tuple[sparse.coo_array, sparse.coo_array]:
    """What one step's variables add to its own rows, and what they take from the next step's."""
    budgets = len(problem.c)
    leaving = sparse.kron(sparse.eye_array(problem.types * problem.states), np.ones((1, problem.actions)))
    own = sparse.block_array([[leaving, None], [sparse.csr_array(scaled_costs(problem)), sparse.eye_array(budgets)]])
    return own, sparse.block_diag([moves_of(problem).T, sparse.csr_array((budgets, budgets))])


def steps_of_one_noise(problem: Problem, stages: Sequence[Stage], modes: np.ndarray | None = None) -> int:
    """After how many of the `stages`, from the first on, every optimum of the LP has the same noise, in any `modes`.

    Other optima lie along the changes that lose nothing. The noise is the same along them if the variance of an
    arbitrary function of the next state is. A long-run problem has one stage.
    """
    equations = Equations.of(problem, stages, is_stationary=not problem.is_timed)
    is_tied, modes = equations.losses == 0, np.eye(problem.types * problem.states) if modes is None else modes
    probes = modes @ np.random.default_rng(0).standard_normal((modes.shape[1], len(stages)))
    pairs = zip(moves_by_step(problem, len(stages)), probes.T, strict=True)
    variances = np.pad(
        [moves @ probe**2 - (moves @ probe) ** 2 for moves, probe in pairs], [(0, 0), (0, len(problem.c))]
    )
    changes, step = variances[equations.columns][is_tied], np.nonzero(equations.columns)[0][is_tied]
    matrix, bounds = equations.matrix[:, is_tied], [(-1.0 * free, 1.0) for free in equations.is_free[is_tied]]
    count = len(stages)
    for sign in (1, -1):
        while count:
            aim = sign * changes * (step < count)
            found = optimize.linprog(-aim, A_eq=matrix, b_eq=np.zeros(matrix.shape[0]), bounds=bounds)
            if found.success and -found.fun <= _NO_CHANGE:
                break
            by_step = np.bincount(step, aim * found.x, count) if found.success else np.ones(1)
            count = int(np.argmax(np.abs(by_step) > _NO_CHANGE / count))
    return count
