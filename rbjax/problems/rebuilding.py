"""A problem with some of its arrays changed, made by way of its constructor so that all is checked again."""

import inspect
from typing import TYPE_CHECKING, Any, TypeVar

from rbjax.errors import InputError
from rbjax.problems import layout
from rbjax.problems.observed import as_stated
from rbjax.problems.timetable import BY_STEP, keyed, overridden

if TYPE_CHECKING:
    from rbjax.problems.model import Problem

P = TypeVar("P", bound="Problem")

_ARRAYS = ("transitions", "rewards", "costs")


def rebuilt(problem: P, changes: dict[str, Any]) -> P:
    """With these keywords of its class in place of its own."""
    known = inspect.signature(type(problem)).parameters
    if foreign := [name for name in changes if name not in known]:
        is_by_step = BY_STEP in foreign[0]
        budgets = " or ".join(name for name in known if name.startswith("budget") and is_by_step == (BY_STEP in name))
        raise InputError(
            f"{problem.name} is a {type(problem).__name__}, which has no {foreign[0]}. Change its {budgets} instead."
        )
    own, problem = problem.to_dict(), as_stated(problem)
    keys = own | keyed("rewards", problem.as_given_by_step(problem.timetable.r))
    keys["available"] = None if problem.available is None else problem.as_given(problem.available)
    changing = {name.removesuffix(BY_STEP) for name in changes}
    if "transitions" in changing:
        del keys["axes"]
    else:
        keys |= keyed(
            "transitions", layout.laid_out(problem.as_given_by_step(problem.timetable.P), changes.get("axes"))
        )
    changed = type(problem)(**overridden(keys, changes) | {"name": problem.name})
    kept = [name for name in _ARRAYS if name in known and name not in changing]
    _require_enough(problem, as_stated(changed), changing, kept)
    return changed


def _require_enough(problem: "Problem", changed: "Problem", changes: set[str], kept: list[str]) -> None:
    """Refuses changes that need more than a problem holds of the arrays that are `kept`."""
    if problem.has_rewards_by_move and "transitions" in changes and "rewards" in kept:
        raise InputError(
            f"The rewards of {problem.name} depend on the next state, and only their means are kept. With new "
            "transitions, give rewards too."
        )
    has_layout = "axes" in changes or "transitions" in changes or problem.states != problem.actions
    if changed.has_rewards_by_move and not has_layout:
        raise InputError("Rewards by the next state can be read in two ways, as the transitions can. Give axes too.")
    if kept and problem.available is not None:
        now = True if changed.available is None else changed.available
        if (now & ~problem.available).any():
            raise InputError(
                f"{problem.name} has unavailable actions, and does not know what they would do. To make one "
                f"available, give {' and '.join(kept)} too."
            )
