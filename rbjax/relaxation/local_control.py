"""The affine map that keeps arms near the LP's optimum on its support, and so loses nothing.

For shares x near μ, y(x) = y* + (x − μ)·C has the marginals x, spends each tight budget exactly, and uses only the
actions that y* uses. In states that y* never visits it follows the single-arm policy. If there is no such map, the
problem is *degenerate* (Hong, Xie, Chen and Wang, arXiv 2405.17882).
"""

from typing import NamedTuple

import numpy as np

from rbjax.problems.model import Problem
from rbjax.relaxation.cones import gauge
from rbjax.relaxation.fluid import scaled_costs
from rbjax.relaxation.solution import Relaxation

NEGLIGIBLE = 1e-9


class LocalControl(NamedTuple):
    """A set of arms with the shares z takes the actions z·`response` [S, S·A]. `dynamics` [S, S] then moves z − m·μ."""

    response: np.ndarray
    dynamics: np.ndarray

    @property
    def spectral_radius(self) -> float:
        """Below 1, the shares return to μ."""
        return float(np.abs(np.linalg.eigvals(self.dynamics)).max())


class Reach(NamedTuple):
    """The control is feasible for a set z of size m while ‖z·`gauge`‖ ≤ `radius`·m."""

    gauge: np.ndarray
    radius: float


class Shifts(NamedTuple):
    """Ways to move arms between the actions that the LP uses in one state, which lose nothing.

    Row k of `spending` [K, C·A] spends one more unit of budget k and no other, as nearly as can be. The rows of `idle`
    spend nothing. C counts the kinds and states.
    """

    spending: np.ndarray
    idle: np.ndarray

    @classmethod
    def of(cls, y: np.ndarray, costs: np.ndarray) -> "Shifts":
        """For the shares `y` [C, A], and budgets with the `costs` [K, C·A]."""
        used = y > NEGLIGIBLE
        state, other = np.nonzero(used & (used.cumsum(axis=1) > 1))
        shifts, each = np.zeros((len(state), y.size)), np.arange(len(state))
        shifts[each, y.shape[1] * state + used.argmax(axis=1)[state]] = -1  # From the first action that is used.
        shifts[each, y.shape[1] * state + other] = 1
        spending = np.linalg.pinv(shifts @ costs.T, rtol=NEGLIGIBLE) @ shifts
        idle = shifts - shifts @ costs.T @ spending
        return cls(spending, idle[np.abs(idle).max(axis=1) > NEGLIGIBLE])


def misses(spent: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Whether each of `spent` [..., K] is more than the rounding error of sums of these `costs`."""
    return np.abs(spent).max(axis=-1, initial=0) > NEGLIGIBLE * costs.max(initial=0)


def local_control(problem: Problem, solution: Relaxation) -> LocalControl | None:
    """For identical arms. None if the problem is degenerate."""
    y, policy = solution.y.reshape(problem.shape[1:]), solution.single_arm_policy.reshape(problem.shape[1:])
    costs = scaled_costs(problem)[is_tight(problem, solution.budget_use)]
    following = np.einsum("st,sa->sta", np.eye(problem.states), policy).reshape(problem.states, -1) - y.ravel()
    # Following π keeps the marginals. What that overspends is made up by shifting arms within the split states.
    deviations = following - following @ costs.T @ Shifts.of(y, costs).spending
    if misses(deviations @ costs.T, costs).any():
        return None
    return LocalControl(deviations + y.ravel(), deviations @ problem.P[0].reshape(-1, problem.states))


def reach(problem: Problem, solution: Relaxation, control: LocalControl) -> Reach:
    """How far from μ a stable control keeps every split state's actions from running out, and every slack budget."""
    y, slack = solution.y.reshape(problem.shape[1:]), ~is_tight(problem, solution.budget_use)
    deviations, used = control.response - y.ravel(), y > NEGLIGIBLE
    split = (used & (used.sum(axis=1, keepdims=True) > 1)).ravel()
    slopes = np.hstack([deviations[:, split], deviations @ problem.c.reshape(len(problem.c), -1)[slack].T])
    rooms = np.r_[y.ravel()[split], (problem.budgets_per_arm - solution.budget_use)[slack]]
    scaling = gauge(control.dynamics, y.sum(axis=1))[1]
    steepest = np.linalg.norm(np.linalg.pinv(scaling, rtol=1e-12) @ slopes, axis=0)
    # No set lies further from μ than one that is all in one state.
    furthest = 2 * np.linalg.norm(scaling, axis=1).max() + 1
    return Reach(scaling, 1 / float((steepest / rooms).max(initial=1 / furthest)))


def is_tight(problem: Problem, use: np.ndarray) -> np.ndarray:
    """[K]: whether that `use` leaves nothing of each budget."""
    return problem.spends_exactly | (use >= problem.budgets_per_arm * (1 - NEGLIGIBLE))
