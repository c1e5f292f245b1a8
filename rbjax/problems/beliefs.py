"""Two-state arms that are seen only when they are active.

Such an arm's state is what was last seen, and its *age*: how many steps ago that was. Its *belief*, the chance that it
is good now, starts at the active chance and then moves by the passive ones, towards a limit. The states are
`bad 1`, `good 1`, `bad 2` and so on, and last `unseen`, whose belief is that limit.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import names, validation
from rbjax.problems.timetable import Timetable

ALWAYS, WHEN_ACTIVE = OBSERVED = ("always", "when_active")
UNSEEN = "unseen"
MOST_AGES = (validation.MAX_STATES - 1) // 2
_FORGOTTEN = 1e-9  # By how much a belief may still differ from its limit where the chain ends.


class Hidden(NamedTuple):
    """The `timetable` of the two states themselves, without its budgets, and their `names`."""

    timetable: Timetable
    names: tuple[str, ...]

    @property
    def chances(self) -> np.ndarray:
        """[M, 2, 2]: of being good at the next step, by state and action."""
        return self.timetable.P[0, ..., 1]

    def of_kinds(self, part: slice | np.ndarray) -> "Hidden":
        """With only some kinds of arm."""
        return self._replace(timetable=self.timetable.of_kinds(part))

    def ages_to_forget(self, shares: np.ndarray | None = None) -> np.ndarray:
        """[M]: after which each kind's belief is at its limit, or past `MOST_AGES`. Rare kinds may be a little off."""
        from_bad, from_good = self.chances[:, 0, 0], self.chances[:, 1, 0]
        distance = np.abs(self.chances[..., 1] - self._limits[:, None]).max(axis=1) * ~self._is_frozen
        rate = np.clip(np.abs(from_good - from_bad), 1e-300, 1 - 1e-12)
        weight = 1 if shares is None else np.maximum(shares, 1e-3)
        ages = np.log(_FORGOTTEN / np.maximum(weight * distance, _FORGOTTEN)) / np.log(rate)
        return np.clip(np.ceil(ages), 1, MOST_AGES + 1).astype(int)

    @property
    def _is_frozen(self) -> np.ndarray:
        """[M]: whether a passive arm never moves, so that what was seen is never forgotten."""
        return (self.chances[..., 0] == [0, 1]).all(axis=1)

    @property
    def _limits(self) -> np.ndarray:
        from_bad, from_good = self.chances[:, 0, 0], self.chances[:, 1, 0]
        return np.divide(from_bad, 1 - from_good + from_bad, out=np.full(len(from_bad), 0.5), where=~self._is_frozen)

    def beliefs(self, ages: int) -> np.ndarray:
        """[M, S]. There is no matrix product, whose last digits would depend on the machine."""
        by_age, passive = [self.chances[..., 1]], self.chances[..., :1]
        for _ in range(1, ages):
            by_age.append(np.minimum(by_age[-1] * passive[:, 1] + (1 - by_age[-1]) * passive[:, 0], 1))
        return np.hstack([*by_age, self._limits[:, None]])

    def chains(self, ages: int) -> Timetable:
        """The arms on their beliefs, each of which earns its mean reward."""
        _require_room(len(self.chances), ages)
        beliefs, table = self.beliefs(ages), self.timetable
        kinds, states = np.arange(len(beliefs))[:, None], np.arange(beliefs.shape[1])
        is_last = (states + 2 >= 2 * ages) & self._is_frozen[:, None]
        P = np.zeros((1, *beliefs.shape, 2, beliefs.shape[1]))
        P[0, kinds, states, 0, np.where(is_last, states, np.minimum(states + 2, 2 * ages))] = 1
        P[0, :, :, 1, 0], P[0, :, :, 1, 1] = 1 - beliefs, beliefs
        r = _mixed(table.r[:, :, :1], table.r[:, :, 1:], beliefs[..., None])
        terminal = None if table.terminal is None else _mixed(table.terminal[:, :1], table.terminal[:, 1:], beliefs)
        return table._replace(P=P, r=r, terminal=terminal)

    def state_names(self, ages: int) -> np.ndarray:
        """[S]."""
        return np.array([*(f"{name} {age}" for age in range(1, ages + 1) for name in self.names), UNSEEN])

    def sighting(self, text: str) -> tuple[str, int] | None:
        """What a state's name says was seen, and its age, which is 1 if it is left out."""
        for name in self.names:
            if found := re.fullmatch(rf"{re.escape(name)}(?:\s+(\d+))?", text.strip(), re.IGNORECASE):
                return name, int(found[1] or 1)
        return None

    def as_named(self, states: Any, ages: int) -> Any:
        """`states` with each sighting under its state's own name. Once all is forgotten, no age is too great."""
        if not names.has_names(states):
            return states
        oldest = ages if ages >= self.ages_to_forget(np.zeros(1)).max() else math.inf

        def named(item: Any) -> Any:
            found = self.sighting(item) if isinstance(item, str) else None
            return item if found is None else f"{found[0]} {min(found[1], oldest)}"

        return list(map(named, states)) if np.ndim(states) == 1 else named(states)

    def oldest(self, start: Any) -> float:
        """The greatest age at which an arm can begin. It is infinite unless the start lists states."""
        ages: list[float] = [0]
        for item in set(np.ravel(np.array(start, object)).tolist()) - {None}:
            if isinstance(item, int) or (str(item).strip().isdecimal() and not self.sighting(str(item))):
                ages.append(int(item) // 2 + 1)
            elif str(item).strip().casefold() != UNSEEN:
                ages.append((self.sighting(str(item)) or ("", math.inf))[1])
        return max(ages)


def ages_in(states: int) -> int:
    """Those of a chain with so many states."""
    return states // 2


def _mixed(bad: np.ndarray, good: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
    """It is exact where the two are equal."""
    return np.where(bad == good, bad, (1 - beliefs) * bad + beliefs * good)


def _require_room(kinds: int, ages: int) -> None:
    most = min(MOST_AGES, (math.isqrt(validation.MAX_ENTRIES // (2 * kinds)) - 1) // 2)
    if ages > most:
        needed = f"{ages:,}" if ages <= MOST_AGES else f"over {MOST_AGES:,}"
        raise InputError(
            f"These arms must be remembered for {needed} steps after they were seen, and for {kinds:,} of them the "
            f"limit is {most:,}. Give a horizon of at most {most - 1:,}, or fewer kinds of arm, or passive chances "
            "that differ less between the two states."
        )


def require_two_states(timetable: Timetable, available: np.ndarray | None) -> None:
    """Refuses arms whose beliefs would not be such a chain."""
    if (states := timetable.P.shape[2]) != 2:
        raise InputError(f"observed {WHEN_ACTIVE} needs arms with two states, not {states:,}. Leave observed out.")
    if len(timetable.P) > 1:
        raise InputError(f"observed {WHEN_ACTIVE} needs the same transitions at every step. Give transitions.")
    if available is not None and (available[:, 0] != available[:, 1]).any():
        raise InputError(
            f"With observed {WHEN_ACTIVE}, an action must be available in both states or in neither, since the state "
            "is not known when it is chosen."
        )


def names_of(given: np.ndarray | None) -> tuple[str, ...]:
    """Those of the two states."""
    return ("bad", "good") if given is None else tuple(map(str, given))
