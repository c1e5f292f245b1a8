"""Where the arms start."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError, choose, whole_number
from rbjax.problems import validation
from rbjax.problems.model import Problem

StartLike = str | int | ArrayLike


@dataclass(frozen=True, eq=False)
class Start:
    """Arms start independently from `distribution` [M, S], unless `states` gives each one's state.

    `name` is for messages. The other fields mark the starts that have a name of their own.
    """

    name: str
    distribution: np.ndarray
    states: np.ndarray | None = None
    state: int | None = None
    is_uniform: bool = False
    is_stationary: bool = False

    @property
    def is_given_distribution(self) -> bool:
        """Whether the user gave the distribution's own numbers."""
        return self.states is None and self.state is None and not (self.is_uniform or self.is_stationary)

    def shares(self, problem: Problem, arms: int) -> np.ndarray:
        """[M, S]: the expected share of each kind's arms in each state."""
        if self.states is None:
            return self.distribution
        counts = np.zeros(self.distribution.shape)
        np.add.at(counts, (problem.arm_types(arms), self.states), 1)
        totals = counts.sum(axis=1, keepdims=True)
        return np.where(totals > 0, counts / np.maximum(totals, 1), self.distribution)


def spread_states(problem: Problem, count: int) -> np.ndarray:
    """Up to `count` states, evenly spaced from the first to the last."""
    return np.unique(np.linspace(0, problem.states - 1, count).round().astype(int))


def parse_start(start: object, problem: Problem, arms: int | None) -> Start | None:
    """From `uniform`, a state's index, a distribution, or each arm's state. None for `stationary`."""
    shape = problem.P.shape[:2]
    uniform = np.full(shape, 1 / problem.states)
    if isinstance(start, str) and not start.strip().lstrip("+-")[:1].isdigit():
        name = choose("start (or give a state's index)", start, ["stationary", "uniform"])
        return Start("uniform", uniform, is_uniform=True) if name == "uniform" else None
    if isinstance(start, str) or (values := validation.numeric("start", start)).ndim == 0:
        state = whole_number("start", start, 0, problem.states - 1)
        return Start(str(state), np.broadcast_to(np.eye(1, problem.states, state), shape), state=state)
    if arms and lists_each_arm(start, problem, arms):
        return Start("given states", uniform, validation.states("start", values, arms, problem.states))
    if values.shape not in (shape, shape[1:]):
        by_arm = f", or a state for each of the {arms:,} arms" if arms else ""
        raise InputError(
            f"start has shape {list(values.shape)}. Give a distribution over the {problem.states} states{by_arm}."
        )
    return Start("given distribution", np.broadcast_to(validation.distributions("start", values), shape))


def lists_each_arm(start: object, problem: Problem, arms: int) -> bool:
    """Whether `start` is read as each arm's state. When N = S, only the type of its numbers tells."""
    if start is None or isinstance(start, str) or (values := validation.numeric("start", start)).shape != (arms,):
        return False
    return np.asarray(start).dtype.kind in "iu" or arms != problem.states or bool(values.max() > 1)
