"""The simplex method as the bounds use it: refined as far as it will go, and spending least among the optima."""

import numpy as np
from scipy import sparse

from rbjax.problems.model import Problem
from rbjax.relaxation import fluid
from rbjax.relaxation.simplex import Program, Simplex, Vertex, Way

_SLIVER, _EXACT = 1e-12, 1e-14  # In `fine_reward`.


class ThriftySimplex(Simplex):
    """The `rewards` are in the problem's `reward_size`, and the variables after theirs are the budgets' slacks.

    Each of those earns a sliver, since an arm that acts for nothing would starve the others.
    """

    def __init__(
        self, problem: Problem, matrix: sparse.csc_array, coarse: sparse.csc_array, rewards: np.ndarray, way: Way
    ) -> None:
        size = problem.reward_size or 1.0
        self._fine = fluid.fine_reward(problem) / size
        terms = np.zeros((2, matrix.shape[1]))
        terms[0, : len(rewards)] = rewards
        terms[1, len(rewards) :] = _SLIVER * self._fine
        super().__init__(Program(matrix, coarse, terms, fluid.usual_reward(problem) / size), way)

    def optimum(self, targets: np.ndarray) -> Vertex | None:
        """The most accurate vertex that it finds, if any. A dual that is only the sliver is given as zero."""
        best = None
        for vertex in self.vertices(targets):
            best = vertex if best is None or vertex.error < best.error else best
            if best.error <= _EXACT * self._fine:
                break
        return best and best._replace(duals=np.where(np.abs(best.duals) > 2 * _SLIVER * self._fine, best.duals, 0))
