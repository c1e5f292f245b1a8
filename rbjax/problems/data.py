"""What a problem holds, and the ways to read it: at all its steps, or at one."""

import copy
import hashlib
from functools import cached_property
from typing import Any, Self

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import timetable, timing
from rbjax.problems.beliefs import Hidden
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.timetable import Timetable

_DERIVED = ("fingerprint", "reward_size", "r_by_step", "mean_P", "each_step")


class ProblemData:
    """It is immutable. `P_by_step`, `r_by_step` and `b_by_step` are tables by step, for the steps that count.

    `P`, `r` and `budgets_per_arm` raise an error if the steps differ, so that no code can take one step for all.
    """

    timetable: Timetable
    # If the arms are seen only when active: their own two states. The others are then beliefs.
    hidden: Hidden | None = None
    c: np.ndarray
    fractions: np.ndarray
    constraint: str
    population: str | None
    name: str
    available: np.ndarray | None
    has_state: np.ndarray | None
    horizon: int | None = None
    discount: float | None = None
    # The problem's own start, as the user gave it.
    start: str | int | np.ndarray | None = None
    # Whether a timed problem's arms draw their starts independently. Otherwise they are dealt out.
    draw_start: bool = False
    # Where the LP starts: [M, S]. In the long run it is set only if it decides which closed classes the arms can reach.
    start_distribution: np.ndarray | None = None

    def _set(self, **values: Any) -> None:
        for value in (*values.values(), *values.get("timetable", ())):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        for derived in _DERIVED:
            vars(self).pop(derived, None)
        vars(self).update(values)

    def __getstate__(self) -> dict[str, Any]:
        """Of a copy, since another thread may add what it derives while this one pickles."""
        return {name: value for name, value in vars(self).copy().items() if name not in _DERIVED}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Problems are immutable, so {name} cannot be set. Make a new problem.")

    def _with(self, **values: Any) -> Self:
        changed = copy.copy(self)
        changed._set(**values)
        return changed

    # Sizes and kinds.

    @property
    def shape(self) -> tuple[int, ...]:
        """(M, S, A)."""
        return self.c.shape[1:]

    @property
    def types(self) -> int:
        """M, the number of kinds of arm."""
        return self.shape[0]

    @property
    def states(self) -> int:
        """S."""
        return self.shape[1]

    @property
    def actions(self) -> int:
        """A."""
        return self.shape[2]

    @property
    def rows(self) -> int:
        """M·S·A."""
        return self.types * self.states * self.actions

    @property
    def given_shape(self) -> tuple[int, ...]:
        """(S, A), or (M, S, A) with a population."""
        return self.shape if self.population else self.shape[1:]

    def as_given(self, array: np.ndarray) -> np.ndarray:
        """Drops the leading M axis, unless the problem was stated with one."""
        return array if self.population else array[0]

    def as_given_by_step(self, array: np.ndarray) -> np.ndarray:
        """The same behind a first axis of steps."""
        return array if self.population else array[:, 0]

    @property
    def spends_exactly(self) -> bool:
        """Whether the whole budget must be used at every step."""
        return self.constraint == "exactly"

    @property
    def has_individuals(self) -> bool:
        """Whether the kinds are a list of single arms, of which N arms are the first N."""
        return self.population == "individuals"

    @property
    def has_shares(self) -> bool:
        """Whether the kinds come in the shares `fractions`."""
        return self.population == "types"

    @property
    def has_whole_budget(self) -> bool:
        """Whether the budget is a number of active arms, whatever N is. `first` turns it into a share."""
        return self.timetable.whole is not None

    @property
    def has_budget(self) -> bool:
        """Whether any step has some."""
        return bool((self.timetable.b if self.timetable.whole is None else self.timetable.whole).any())

    @cached_property
    def unit_cost(self) -> bool:
        """Whether the one budget counts the arms that take action 1 of two."""
        return self.actions == 2 and len(self.c) == 1 and bool((self.c == [0, 1]).all())

    # The steps that count.

    @property
    def is_timed(self) -> bool:
        """Whether it has a horizon or a discount. Otherwise the objective is the long-run average."""
        return self.horizon is not None or self.discount is not None

    @property
    def steps(self) -> int:
        """T, the number of steps that count in a timed problem."""
        return timing.steps_that_count(self.horizon, self.discount)

    @property
    def weights(self) -> np.ndarray:
        """[T]: how much each step of a timed problem counts."""
        return (self.discount or 1.0) ** np.arange(self.steps)

    def on_average(self, table: np.ndarray) -> np.ndarray:
        """The mean of a table by step, in which each step has its weight."""
        return table[0] if len(table) == 1 else np.average(table, axis=0, weights=self.weights)

    # What is the same at every step.

    def _only(self, table: np.ndarray, key: str) -> Any:
        if len(table) > 1:
            raise InputError(
                f"This needs the same {key} at every step, and in {self.name} the steps differ. Use what plans over "
                f"time, such as the LP index or lp_update. In code of your own, read problem.{key}_by_step."
            )
        return table[0]

    @property
    def P(self) -> np.ndarray:
        """[M, S, A, S]."""
        return self._only(self.timetable.P, "transitions")

    @property
    def r(self) -> np.ndarray:
        """[M, S, A], without any terminal rewards."""
        return self._only(self.timetable.r, "rewards")

    @property
    def transitions(self) -> np.ndarray:
        """[S, A, S], or [M, S, A, S] with a population."""
        return self.as_given(self.P)

    @property
    def rewards(self) -> np.ndarray:
        """[S, A], or [M, S, A] with a population. An unavailable action has −∞."""
        return self.as_given(self.barred(self.r))

    @property
    def costs(self) -> np.ndarray:
        """[K, S, A], or [K, M, S, A] with a population."""
        return self.c if self.population else self.c[:, 0]

    @property
    def budgets_per_arm(self) -> np.ndarray:
        """[K]."""
        return self._only(self.timetable.b, "budgets_per_arm")

    @property
    def budget(self) -> int | None:
        """The number of active arms, if the budget was given as one."""
        return None if self.timetable.whole is None else int(self._only(self.timetable.whole, "budget"))

    def barred(self, rewards: np.ndarray) -> np.ndarray:
        """`rewards` [..., M, S, A], with −∞ for the unavailable actions."""
        return rewards if self.available is None else np.where(self.available, rewards, -np.inf)

    # By step, as users give them.

    def _for_each_step(self, table: np.ndarray) -> np.ndarray:
        steps = self.steps if self.is_timed else 1
        steps = self.horizon if self.horizon and self.horizon <= timing.MAX_STEPS else steps
        return np.broadcast_to(table, (steps, *table.shape[1:]))

    @property
    def transitions_by_step(self) -> np.ndarray:
        """`transitions`, with a first axis of steps. In the long run its length is 1."""
        return self._for_each_step(self.as_given_by_step(self.timetable.P))

    @property
    def rewards_by_step(self) -> np.ndarray:
        """`rewards`, likewise."""
        return self._for_each_step(self.as_given_by_step(self.barred(self.timetable.r)))

    @property
    def budgets_per_arm_by_step(self) -> np.ndarray:
        """`budgets_per_arm`, likewise."""
        return self._for_each_step(self.timetable.b)

    @property
    def budget_by_step(self) -> np.ndarray | None:
        """`budget`, likewise."""
        return None if self.timetable.whole is None else self._for_each_step(self.timetable.whole)

    @property
    def terminal_rewards(self) -> np.ndarray | None:
        """[S], or [M, S] with a population, unless there are none."""
        return None if self.timetable.terminal is None else self.as_given(self.timetable.terminal)

    # By step, as rbjax works with them.

    def _counting(self, table: np.ndarray) -> np.ndarray:
        return table if len(table) == 1 else table[: self.steps]

    @property
    def P_by_step(self) -> np.ndarray:
        """[T or 1, M, S, A, S]."""
        return self._counting(self.timetable.P)

    @cached_property
    def r_by_step(self) -> np.ndarray:
        """[T or 1, M, S, A]. The last step's include the mean terminal reward, so nothing else needs to know of it."""
        r, terminal = self._counting(self.timetable.r), self.timetable.terminal
        if terminal is None or self.steps != self.horizon:
            return r
        r = np.array(np.broadcast_to(r, (self.steps, *self.shape)))
        r[-1] += (self.discount or 1) * np.einsum("msat,mt->msa", self.timetable.P[-1], terminal)
        return r

    @property
    def b_by_step(self) -> np.ndarray:
        """[T or 1, K]: the budgets per arm."""
        return self._counting(self.timetable.b)

    @cached_property
    def mean_P(self) -> np.ndarray:
        """[M, S, A, S]. It allows each move that some step does."""
        return self.P_by_step[0] if len(self.P_by_step) == 1 else self.P_by_step.mean(axis=0)

    @cached_property
    def each_step(self) -> list[Self]:
        """A table by step of problems whose data never change. Like steps in a row share one."""
        tables = [table for table in (self.P_by_step, self.r_by_step, self.b_by_step) if len(table) > 1]
        found = [self.during(0, 1)]
        for step in range(1, self.steps if tables else 1):
            is_like = all(np.array_equal(table[step], table[step - 1]) for table in tables)
            found.append(found[-1] if is_like else self.during(step, step + 1))
        return found

    def at_step(self, step: int) -> Self:
        """For rbjax's own work on one step that counts: the problem whose `r` is that step's entry of `r_by_step`."""
        return timetable.at(self.each_step, step)

    def during(self, start: int, stop: int) -> Self:
        """With the tables of only those steps, for code that counts the steps itself."""
        tables = (self.P_by_step, self.r_by_step, self.b_by_step, self.timetable.whole)
        own = [None if table is None else timetable.between(table, start, stop) for table in tables]
        kept: dict[str, Any] = {"reward_size": self.reward_size, "unit_cost": self.unit_cost}
        return self._with(timetable=Timetable(*own), **kept)  # type: ignore[arg-type]

    # Of the whole.

    @cached_property
    def reward_size(self) -> float:
        """The size of the largest reward, leaving out prohibitive penalties and the like."""
        return float(ordinary_size(self.r_by_step))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two problems just when they are the same mathematically."""
        P, r, b, whole, terminal = self.timetable
        digest = hashlib.sha256(repr((self.c.shape, self.constraint, self.population)).encode())
        for array in (P, r, self.c, b, self.fractions):
            digest.update(np.ascontiguousarray(array).data)
        for flags in (self.available, self.has_state):
            digest.update(b"" if flags is None else repr(flags.shape).encode() + flags.tobytes())
        digest.update(b"" if whole is None else f"budget {' '.join(map(str, whole))}".encode())
        digest.update(b"" if self.timetable.steps == 1 else f"steps {len(P)} {len(r)} {len(b)}".encode())
        digest.update(b"" if terminal is None else b"terminal" + terminal.tobytes())
        digest.update(b"" if self.hidden is None else b"hidden" + self.hidden.chances.tobytes())
        if self.is_timed or self.start is not None:
            start = np.asarray(self.start if isinstance(self.start, np.ndarray) else str(self.start))
            digest.update(repr((self.horizon, self.discount, start.dtype.kind)).encode() + start.tobytes())
        digest.update(b"drawn" if self.draw_start and self.is_timed else b"")
        if self.start_distribution is not None:
            digest.update(np.ascontiguousarray(self.start_distribution).data)
        return digest.hexdigest()
