"""The small cone programs by which two policies choose a set of arms, solved by Clarabel.

A set is z [S], its share of all arms in each state, and m = Σz. A *gauge* G gives its distance ‖z·G‖₂ from m·μ. Each
solve starts afresh, so an answer does not depend on what was solved before it.
"""

import itertools
import threading
from typing import Any

import numpy as np
from scipy import linalg, sparse

from rbjax.errors import Failure
from rbjax.memo import ByContent

_NUDGES = (0, 1e-6, 1e-5, 1e-4, 1e-3)  # As shares of the arms.


def gauge(dynamics: np.ndarray, mu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sum of Φᵏ(Φᵏ)ᵀ over all k for the stable `dynamics` Φ, and the gauge of the norm that it defines."""
    weights = linalg.solve_discrete_lyapunov(dynamics, np.eye(len(mu)))
    return weights, (np.eye(len(mu)) - mu) @ np.linalg.cholesky((weights + weights.T) / 2)


class _Program:
    """Minimises `costs`·v, where b − A·v is not negative in its first rows and lies in a cone in its last ones.

    Each thread has its own solver.
    """

    def __init__(self, costs: np.ndarray, linear: np.ndarray, cone: np.ndarray) -> None:
        self._costs, self._matrix = costs, sparse.csc_matrix(np.vstack([linear, cone]))
        self._sizes, self._own = (len(linear), len(cone)), threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_own"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _own=threading.local())

    def solve(self, bounds: np.ndarray, nudges: np.ndarray) -> np.ndarray | None:
        """For b = `bounds`. None if it is infeasible.

        The solver stalls where only one point, or next to none, is feasible. Then b is moved a little by `nudges`.
        """
        for nudge, rescaling in itertools.product(_NUDGES, (True, False)):
            # A solver is kept only if it succeeds, so that nothing is left of a failure.
            solver = vars(self._own).pop(f"solver {rescaling}", None) or self._solver(rescaling)
            solver.update(b=bounds + nudge * nudges)
            solution = solver.solve()
            if (status := str(solution.status)).endswith(("Solved", "PrimalInfeasible")):
                vars(self._own)[f"solver {rescaling}"] = solver
                return np.array(solution.x) if status.endswith("Solved") else None
        raise Failure(
            f"Clarabel could not solve the cone program that chooses a set of arms (its status was '{status}'). "
            "Use set_expansion or lp_update."
        )

    def _solver(self, rescaling: bool) -> Any:
        import clarabel

        settings, count = clarabel.DefaultSettings(), len(self._costs)
        settings.verbose = settings.presolve_enable = False
        settings.equilibrate_enable = rescaling
        cones = [clarabel.NonnegativeConeT(self._sizes[0]), clarabel.SecondOrderConeT(self._sizes[1])]
        quadratic = sparse.csc_matrix((count, count))
        return clarabel.DefaultSolver(quadratic, self._costs, self._matrix, np.ones(sum(self._sizes)), cones, settings)


class LargestSet(ByContent):
    """Maximises m, with low ≤ z ≤ high and ‖z·G‖ ≤ radius·m − margin."""

    def __init__(self, gauge: np.ndarray, radius: float) -> None:
        super().__init__(gauge, radius)
        one = np.eye(len(gauge))
        cone = -np.vstack([radius * one.sum(axis=0), gauge.T])
        self._program = _Program(-one.sum(axis=0), np.vstack([one, -one]), cone)

    def between(self, low: np.ndarray, high: np.ndarray, margin: float) -> np.ndarray:
        """The set, or `low` if there is none."""
        bounds = np.concatenate([high, -low, [-margin], 0 * low])
        found = self._program.solve(bounds, nudges=-np.eye(len(bounds))[2 * len(low)])  # To a wider margin.
        return low if found is None else np.clip(found, low, high)


class BestFocus(ByContent):
    """Minimises ‖z·G‖ + weight·(1 − m), with 0 ≤ z ≤ x and ½‖z − m·μ‖₁ ≤ β(1 − m)."""

    def __init__(self, gauge: np.ndarray, mu: np.ndarray, beta: float, weight: float) -> None:
        super().__init__(gauge, mu, beta, weight)
        # The variables are z, the excess (z − m·μ)₊, whose sum is half the L1 distance, and the norm.
        one, ones = np.eye(len(mu)), np.ones((1, len(mu)))
        none, column = 0 * one, 0 * ones.T
        linear = np.block(
            [
                [one, none, column],
                [-one, none, column],
                [one - mu[:, None], -one, column],
                [none, -one, column],
                [beta * ones, ones, 0],
            ]
        )
        cone = -np.block([[0 * ones, 0 * ones, 1], [gauge.T, none, column]])
        self._program = _Program(np.r_[-weight * ones[0], 0 * mu, 1] / weight, linear, cone)
        self._other_bounds = np.r_[np.zeros(3 * len(mu)), beta, np.zeros(len(mu) + 1)]

    def within(self, shares: np.ndarray) -> np.ndarray:
        """The set, for x = `shares`. The empty one is always feasible."""
        bounds = np.concatenate([shares, self._other_bounds])
        found = self._program.solve(bounds, nudges=np.arange(len(bounds)) < len(shares))  # To room in every state.
        return 0 * shares if found is None else np.clip(found[: len(shares)], 0, shares)
