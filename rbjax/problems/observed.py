"""Goes between a problem with two states and the same problem on `beliefs`."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rbjax.problems import beliefs
from rbjax.problems.beliefs import Hidden
from rbjax.problems.start import lists_each_arm

if TYPE_CHECKING:
    from rbjax.problems.model import Problem

P = TypeVar("P", bound="Problem")


def hidden_of(problem: "Problem") -> Hidden:
    """Of a problem with two states."""
    beliefs.require_two_states(problem.timetable, problem.available)
    return Hidden(problem.timetable, beliefs.names_of(problem.state_names))


def ages_needed(hidden: Hidden, shares: np.ndarray, horizon: int | None, start: Any) -> int:
    """Until all is forgotten, or else as many as an arm can reach."""
    forgotten = int(hidden.ages_to_forget(shares).max())
    return forgotten if horizon is None else int(min(forgotten, horizon + hidden.oldest(start)))


def on_beliefs(problem: "Problem", ages: int) -> dict[str, Any]:
    """The attributes that turn a problem with two states into one that sees them only when it acts."""
    hidden = hidden_of(problem)
    return _with_states(problem, hidden.state_names(ages)) | {"timetable": hidden.chains(ages), "hidden": hidden}


def as_stated(problem: P) -> P:
    """With the two states themselves and no start, if it is on beliefs."""
    if (hidden := problem.hidden) is None:
        return problem
    table = hidden.timetable._replace(b=problem.timetable.b, whole=problem.timetable.whole)
    sized = _with_states(problem, np.array(hidden.names))
    return problem._with(**sized, timetable=table, hidden=None, start=None, start_distribution=None)


def _with_states(problem: "Problem", names: np.ndarray) -> dict[str, Any]:
    """What an arm may do, and at what cost, is the same in all of them."""
    shape = (problem.types, len(names), problem.actions)
    available = None if problem.available is None else np.broadcast_to(problem.available[:, :1], shape).copy()
    return {"c": np.broadcast_to(problem.c[:, :, :1], (1, *shape)), "available": available, "state_names": names}


def lengthened(problem: P, ages: int) -> P:
    """With at least so many ages. Its LP starts where it did."""
    if ages <= beliefs.ages_in(problem.states):
        return problem
    stated, first = as_stated(problem), problem.start_distribution
    start = by_name(problem.start, problem)
    kept = {"start": None if np.asarray(start).dtype.kind == "f" else start}
    kept["start_distribution"] = None if first is None else spread_over(first, 2 * ages + 1)
    return stated._with(**on_beliefs(stated, ages), **kept)


def spread_over(distribution: np.ndarray, states: int) -> np.ndarray:
    """A distribution [..., S] in a chain with more states."""
    return np.insert(distribution, [distribution.shape[-1] - 1] * (states - distribution.shape[-1]), 0, axis=-1)


def by_name(start: Any, problem: "Problem") -> Any:
    """A start that means the same in a chain of any length, unless it is a distribution."""
    assert problem.state_names is not None
    if start is None or (numbers := np.asarray(start)).dtype.kind not in "iu":
        return start
    is_states = numbers.ndim == 0 or (numbers.ndim == 1 and lists_each_arm(start, problem, len(numbers)))
    return problem.state_names[numbers] if is_states and ((numbers >= 0) & (numbers < problem.states)).all() else start


def ready_for(problem: P, start: Any) -> tuple[P, Any]:
    """The problem with all the ages that arms can reach from another `start` than its own, and that start in it."""
    if problem.hidden is None or start is None:
        return problem, start
    named = by_name(start, problem)
    longer = lengthened(problem, ages_needed(problem.hidden, problem.fractions, problem.horizon, named))
    if np.asarray(named).dtype.kind == "f" and np.shape(named)[-1:] == (problem.states,):
        return longer, spread_over(np.asarray(named), longer.states)
    return longer, named
