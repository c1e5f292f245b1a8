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

_NEGLIGIBLE = 1e-9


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


def local_control(problem: Problem, solution: Relaxation) -> LocalControl | None:
    """For identical arms. None if the problem is degenerate."""
    y, policy = solution.y.reshape(problem.r.shape[1:]), solution.single_arm_policy.reshape(problem.r.shape[1:])
    costs = scaled_costs(problem)[_is_tight(problem, solution)]
    following = np.einsum("st,sa->sta", np.eye(problem.states), policy).reshape(problem.states, -1) - y.ravel()
    # Following π keeps the marginals. What that overspends is made up by shifting arms within the split states.
    used = y > _NEGLIGIBLE
    state, other = np.nonzero(used & (used.cumsum(axis=1) > 1))
    shifts, each = np.zeros((len(state), y.size)), np.arange(len(state))
    shifts[each, problem.actions * state + used.argmax(axis=1)[state]] = -1  # From the first action that is used.
    shifts[each, problem.actions * state + other] = 1
    amounts = -following @ costs.T @ np.linalg.pinv(shifts @ costs.T, rtol=_NEGLIGIBLE)
    deviations = following + amounts @ shifts
    if np.abs(deviations @ costs.T).max(initial=0) > _NEGLIGIBLE * costs.max(initial=0):
        return None
    return LocalControl(deviations + y.ravel(), deviations @ problem.P[0].reshape(-1, problem.states))


def reach(problem: Problem, solution: Relaxation, control: LocalControl) -> Reach:
    """How far from μ a stable control keeps every split state's actions from running out, and every slack budget."""
    y, slack = solution.y.reshape(problem.r.shape[1:]), ~_is_tight(problem, solution)
    deviations, used = control.response - y.ravel(), y > _NEGLIGIBLE
    split = (used & (used.sum(axis=1, keepdims=True) > 1)).ravel()
    slopes = np.hstack([deviations[:, split], deviations @ problem.c.reshape(len(problem.c), -1)[slack].T])
    rooms = np.r_[y.ravel()[split], (problem.budgets_per_arm - solution.budget_use)[slack]]
    scaling = gauge(control.dynamics, y.sum(axis=1))[1]
    steepest = np.linalg.norm(np.linalg.pinv(scaling, rtol=1e-12) @ slopes, axis=0)
    # No set lies further from μ than one that is all in one state.
    furthest = 2 * np.linalg.norm(scaling, axis=1).max() + 1
    return Reach(scaling, 1 / float((steepest / rooms).max(initial=1 / furthest)))


def _is_tight(problem: Problem, solution: Relaxation) -> np.ndarray:
    return problem.spends_exactly | (solution.budget_use >= problem.budgets_per_arm * (1 - _NEGLIGIBLE))
