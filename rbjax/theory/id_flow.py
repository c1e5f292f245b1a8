"""The ID policy's mean field. It depends on IDs, so the arms are cut into cells of consecutive ones."""

import itertools
from collections.abc import Iterator

import numpy as np

from rbjax.engines.setup import Setup
from rbjax.errors import InputError
from rbjax.policies.counting.count_rule import limits_per_arm, real_costs
from rbjax.problems.model import Problem
from rbjax.problems.timetable import at

_MOST_ENTRIES = 10**8
_ROUNDING = 1e-12


def id_flow(setup: Setup, start: np.ndarray, cells: int, following: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The share of arms by kind, state and action [M, S, A] at each step, from `start` [M, S].

    At each step it adds to `following` the share of each cell that takes its ideal action.
    """
    problem = setup.problem
    if cells * problem.rows > _MOST_ENTRIES:
        raise InputError(f"The ID policy's mean field of {problem.name} has over {_MOST_ENTRIES:,} entries. Use trace.")
    costs, limits = real_costs(problem).reshape(*problem.shape, -1), limits_per_arm(problem)
    shares = _kinds_by_cell(problem, setup.controller.engine_traits.shuffles, cells)[..., None] * start[:, None]
    for step in itertools.count():
        wished = shares[..., None] * setup.policy_at(step)[:, None]
        demands = np.einsum("mgsa,msal->gl", wished, costs, optimize=True)
        granted, refusal = _granted(demands, at(limits, step), problem.unit_cost)
        acting = wished * granted[:, None, None]
        acting[..., refusal] += shares * (1 - granted)[:, None]
        overruled = (1 - granted) * (shares - wished[..., refusal]).sum(axis=(0, 2))
        following.append(cells * (acting.sum(axis=(0, 2, 3)) - overruled))
        yield acting.sum(axis=1)
        moves = at(problem.P_by_step, step)
        shares = acting.reshape(problem.types, cells, -1) @ moves.reshape(problem.types, -1, problem.states)


def _kinds_by_cell(problem: Problem, shuffled: bool, cells: int) -> np.ndarray:
    """[M, cells]: the share of all arms that is of each kind and in each cell."""
    if shuffled:
        return np.outer(problem.fractions, np.full(cells, 1 / cells))
    ends = np.cumsum(problem.fractions)[:, None]
    return np.diff(np.clip(np.linspace(0, 1, cells + 1), ends - problem.fractions[:, None], ends), axis=1)


def _granted(demands: np.ndarray, limits: np.ndarray, unit_cost: bool) -> tuple[np.ndarray, int]:
    """The share of each cell that lies before the cut, given its `demands` [cells, L], and the action of the rest."""
    left = limits + _ROUNDING - (np.cumsum(demands, axis=0) - demands)
    shares = np.where(left >= demands, 1, np.maximum(left, 0) / np.maximum(demands, 1e-300))
    return shares.min(axis=1), int(unit_cost and shares[:, 1].min() < 1)
