"""Where the arms start."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError, choose, whole_number
from rbjax.problems import names, validation

if TYPE_CHECKING:
    from rbjax.problems.model import Problem

StartLike = str | int | ArrayLike


@dataclass(frozen=True, eq=False)
class Start:
    """Each arm has the chances `distribution` [M, S], unless `states` gives each one's state.

    The arms draw independently, unless the start `is_dealt`: see `sampling/dealing.py`. Only `states` depends on N.

    `name` is for messages. The other fields mark the starts that have a name of their own.
    """

    name: str
    distribution: np.ndarray
    states: np.ndarray | None = None
    state: int | None = None
    is_uniform: bool = False
    is_stationary: bool = False
    is_dealt: bool = False

    @property
    def is_given_distribution(self) -> bool:
        """Whether the user gave the distribution's own numbers."""
        return self.states is None and self.state is None and not (self.is_uniform or self.is_stationary)

    def shares(self, problem: "Problem", arms: int) -> np.ndarray:
        """[M, S]: the expected share of each kind's arms in each state."""
        if self.states is None:
            return self.distribution
        counts = np.zeros(self.distribution.shape)
        np.add.at(counts, (problem.arm_types(arms), self.states), 1)
        totals = counts.sum(axis=1, keepdims=True)
        return np.where(totals > 0, counts / np.maximum(totals, 1), self.distribution)

    def dealt_out(self, problem: "Problem") -> "Start":
        """The same start, dealt if there is anything to deal. Individuals with distributions of their own draw."""
        laws = self.distribution
        is_certain = self.states is not None or (np.count_nonzero(laws, axis=1) == 1).all()
        if is_certain or (problem.has_individuals and (laws != laws[0]).any()):
            return self
        return replace(self, is_dealt=True)


def own_start(start: object, problem: "Problem") -> str | int | np.ndarray | None:
    """A start that is to be part of a problem: checked, and in a form that can be saved."""
    if start is None:
        return None
    parsed = parse_start(start, problem, problem.types if problem.has_individuals else listed_arms(start, problem))
    if parsed is None or (isinstance(start, str) and parsed.state is None):
        return "uniform" if parsed else "stationary"
    numbers = _in_numbers(start, problem)
    if parsed.is_given_distribution:
        # Whole numbers stay so, since with N = S only their type says that they are the arms' states.
        is_whole = np.asarray(numbers).dtype.kind in "iu"
        return np.array(numbers, int) if is_whole else validation.numeric("start", numbers)
    if parsed.states is None:
        return parsed.state
    if problem.has_individuals or listed_arms(parsed.states, problem):
        return parsed.states
    # As numbers, these states could be taken for a distribution.
    return np.array([names.name_of(problem.state_names, state) for state in parsed.states])


def listed_arms(start: object, problem: "Problem") -> int | None:
    """The length of a start that can only be each arm's state."""
    if start is None or isinstance(start, str):
        return None
    if (values := validation.numeric("start", _in_numbers(start, problem))).ndim != 1:
        return None
    if names.has_names(start):
        return len(values)
    could_be_distribution = len(values) == problem.states and values.sum() > 0 and abs(values.sum() - 1) < 0.5
    return None if could_be_distribution or (values != values.round()).any() else len(values)


def start_of_kinds(problem: "Problem", part: slice | np.ndarray) -> str | int | np.ndarray | None:
    """The problem's own start, for only some of its kinds."""
    start = problem.start
    if not isinstance(start, np.ndarray):
        return start
    if start.ndim == 2 or (problem.has_individuals and lists_each_arm(start, problem, problem.types)):
        return start[part]
    # A distribution over the states of individuals stays one, even for as many of them as there are states.
    return start.astype(float) if problem.has_individuals else start


def spread_states(problem: "Problem", count: int) -> np.ndarray:
    """Up to `count` states, evenly spaced from the first to the last."""
    return np.unique(np.linspace(0, problem.states - 1, count).round().astype(int))


def parse_start(start: object, problem: "Problem", arms: int | None) -> Start | None:
    """From `uniform`, a state's index, a distribution, or each arm's state. None for `stationary`."""
    if (has_state := problem.has_state) is None:
        uniform = np.full(problem.shape[:2], 1 / problem.states)
    else:
        uniform = has_state / has_state.sum(axis=1, keepdims=True)
    is_word = isinstance(start, str) and not start.strip().lstrip("+-")[:1].isdigit()
    if is_word and not problem.is_state_name(str(start)):
        name = choose("start (or give a state)", start, ["stationary", "uniform"])
        return Start("uniform", uniform, is_uniform=has_state is None) if name == "uniform" else None
    if arms and (listed := listed_arms(start, problem)) not in (None, arms):
        raise InputError(
            f"start lists the states of {listed:,} arms, but there are {arms:,}. Give a state for each arm, or a "
            f"distribution over the {problem.states} states, which sums to 1."
        )
    parsed = _numbered_start(_in_numbers(start, problem), problem, arms, uniform)
    if has_state is not None and (lacking := (parsed.shares(problem, arms or 1) > 0) & ~has_state).any():
        kind, state = np.argwhere(lacking)[0]
        raise InputError(
            f"start puts arms of kind {kind} in state {state}, which that kind does not have. Choose another."
        )
    return parsed


def _in_numbers(start: Any, problem: "Problem") -> Any:
    """With any names as numbers."""
    if isinstance(start, str) and not problem.is_state_name(start):
        return start
    ordered = names.in_order("start", start, problem.state_names, problem.type_names)
    return problem.numbers_of("start", ordered)


def _numbered_start(start: Any, problem: "Problem", arms: int | None, uniform: np.ndarray) -> Start:
    shape = uniform.shape
    if isinstance(start, str) or (values := validation.numeric("start", start)).ndim == 0:
        state = whole_number("start", start, 0, problem.states - 1)
        name = names.name_of(problem.state_names, state)
        return Start(name, np.broadcast_to(np.eye(1, problem.states, state), shape), state=state)
    if arms and lists_each_arm(start, problem, arms):
        return Start("given states", uniform, validation.states("start", values, arms, problem.states))
    if values.shape not in (shape, shape[1:]):
        by_arm = f", or a state for each of the {arms:,} arms" if arms else ""
        raise InputError(
            f"start has shape {list(values.shape)}. Give a distribution over the {problem.states} states{by_arm}."
        )
    return Start("given distribution", np.broadcast_to(validation.distributions("start", values), shape))


def lists_each_arm(start: object, problem: "Problem", arms: int) -> bool:
    """Whether `start` is read as each arm's state. When N = S, only the type of its numbers tells."""
    if start is None or isinstance(start, str):
        return False
    if (values := validation.numeric("start", start := _in_numbers(start, problem))).shape != (arms,):
        return False
    return np.asarray(start).dtype.kind in "iu" or arms != problem.states or bool(values.max() > 1)
