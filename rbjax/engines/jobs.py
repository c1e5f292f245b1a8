"""What is asked of an engine, and what it hands back."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rbjax.engines import measures
from rbjax.engines.setup import Setup

if TYPE_CHECKING:
    from rbjax.engines.interface import Engine

_MIN_STEPS_FOR_WINDOWS = 8
_MIN_STEPS_FOR_SHORT_WINDOWS = 64
_DETAILED_REPLICATIONS = 256
_TYPE_ENTRIES = 2**20
_STEP_ENTRIES = 2**22


class Phase(NamedTuple):
    """A stretch of steps. The clock reads 0 when the arms are drawn from the start, and 1 at their first action."""

    clock: Any
    steps: Any
    measuring: Any

    def chunks(self, longest: int) -> Iterator["Phase"]:
        """The parts that one call of a program can take."""
        longest = max(1, min(longest, measures.LONGEST_CHUNK))
        for done in range(0, self.steps, longest):
            yield self._replace(clock=self.clock + done, steps=min(longest, self.steps - done))

    def after(self, steps: int) -> "Phase":
        """What is left after its first steps."""
        return self._replace(clock=self.clock + steps, steps=self.steps - steps)

    def as_argument(self) -> "Phase":
        """With fields of the types that programs take."""
        return Phase(np.int32(self.clock), np.int32(self.steps), np.bool_(self.measuring))


@dataclass(frozen=True)
class Run:
    """The full definition of a replication, apart from its number.

    A trace has `frames`, the lengths of the stretches of steps that it shows.
    """

    setup: Setup
    arms: int
    engine: "Engine"
    seed: int
    burn_in: int
    steps: int
    frames: tuple[int, ...] = ()

    @property
    def is_stepwise(self) -> bool:
        """Whether the host looks at a batch after each step or frame. Such batches are large, to make up for it."""
        return self.setup.problem.is_timed or bool(self.frames)

    @property
    def work(self) -> int:
        """Of one replication, in arm-steps of the ID kernel."""
        return self.setup.derived(self.engine.work_per_step, self.arms) * (self.burn_in + self.steps)

    @property
    def windows(self) -> list[int]:
        """The measured steps in a first quarter and the rest, whose difference shows drift."""
        early = self.steps // 4
        return [early, self.steps - early] if self.steps >= _MIN_STEPS_FOR_WINDOWS else [self.steps]

    @property
    def short_windows(self) -> list[list[int]]:
        """The `windows` cut into eight in all, of about equal length. Their correlations show slow relaxation."""
        if self.steps < _MIN_STEPS_FOR_SHORT_WINDOWS:
            return [[steps] for steps in self.windows]
        cuts = (np.arange(parts + 1) * steps // parts for steps, parts in zip(self.windows, (2, 6), strict=True))
        return [np.diff(edges).tolist() for edges in cuts]

    @property
    def detailed_replications(self) -> int:
        """How many replications keep their short windows. The first few are enough for the check."""
        if self.frames:
            return sys.maxsize
        if self.is_stepwise:
            return max(_DETAILED_REPLICATIONS, _STEP_ENTRIES // self.steps)
        return _DETAILED_REPLICATIONS if self.steps >= _MIN_STEPS_FOR_SHORT_WINDOWS else 0

    @property
    def replications_by_type(self) -> int:
        """How many replications keep their reward by type: with many types, memory allows only the first."""
        problem = self.setup.problem
        return max(16, _TYPE_ENTRIES // problem.types) if problem.population and not self.frames else 0


@dataclass(frozen=True)
class Job:
    """Some replications of a run. Whoever asks for them expects to ask for the work `foreseen` afterwards."""

    run: Run
    replications: range
    foreseen: float = 0.0

    @property
    def work(self) -> int:
        """In arm-steps of the ID kernel."""
        return len(self.replications) * self.run.work


class Records(NamedTuple):
    """Totals over arms and steps: `features` [R, windows, F], and two details that only the first replications keep.

    Those are `by_type` [R or fewer, M] of reward, and the features in `short_windows` [R or fewer, 8, F]. `extras`
    [R, X] are the `Totals` of that name.

    A timed run has one window, in which each step has its weight, and its `short_windows` [R or fewer, T, 1] are each
    step's reward. Those of a trace [R, frames, 1 + K + S] are the payoffs, and the arms in each state as the frame
    begins.
    """

    features: np.ndarray
    by_type: np.ndarray
    short_windows: np.ndarray
    extras: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Records"]) -> "Records":
        """The records of consecutive stretches of replications, as one."""

        def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
            return np.concatenate([array for array in arrays if len(array)] or arrays[:1])

        return cls(*map(join, zip(*parts, strict=True)))

    def between(self, start: int, stop: int) -> "Records":
        """Those of some of the replications."""
        return Records(*(array[start:stop] for array in self))


def replications_in(jobs: Sequence[Job]) -> int:
    """The number of replications in all the jobs."""
    return sum(len(job.replications) for job in jobs)


def packed(jobs: Sequence[Job], capacity: int, size: Callable[[Run], int] = lambda run: 1) -> list[list[Job]]:
    """Deals replications into batches of at most `capacity`, or of one replication where that is larger."""
    batches: list[list[Job]] = []
    room = 0
    for job in jobs:
        each, left = size(job.run), job.replications
        while left:
            if room < each:
                batches.append([])
                room = capacity
            taken = max(1, room // each)
            batches[-1].append(replace(job, replications=left[:taken]))
            room, left = room - len(left[:taken]) * each, left[taken:]
    return batches
