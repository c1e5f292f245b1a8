"""What is asked of an engine, and what it hands back."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rbjax.engines.setup import Setup

if TYPE_CHECKING:
    from rbjax.engines.interface import Engine
    from rbjax.engines.outputs import Output


class Phase(NamedTuple):
    """A stretch of steps. The clock reads 0 when the arms are drawn from the start, and 1 at their first action."""

    clock: Any
    steps: Any
    measuring: Any

    @property
    def step(self) -> Any:
        """The number of its first step, by which tables are looked up."""
        return self.clock - 1

    def first(self, steps: int) -> "Phase":
        """At most so many of its steps."""
        return self._replace(steps=min(steps, self.steps))

    def after(self, steps: int) -> "Phase":
        """What is left after its first steps."""
        return self._replace(clock=self.clock + steps, steps=self.steps - steps)

    def as_argument(self) -> "Phase":
        """With fields of the types that programs take."""
        return Phase(np.int32(self.clock), np.int32(self.steps), np.bool_(self.measuring))


START = Phase(0, 1, measuring=False)


class Wanted(NamedTuple):
    """An `output`, whose record has this `name`, and is kept for so many of the first `replications`."""

    name: str
    output: "type[Output]"
    replications: int = sys.maxsize


@dataclass(frozen=True)
class Run:
    """The full definition of a replication, apart from its number. An objective makes it.

    After the `burn_in` come the `windows`, of these lengths, in which each step has one of the `weights`. The last
    weight holds from then on. If the objective `averages`, it divides by the steps. Each window's totals are recorded,
    and so is all that is `wanted`.
    """

    setup: Setup
    arms: int
    engine: "Engine"
    seed: int
    burn_in: int
    windows: tuple[int, ...]
    weights: tuple[float, ...] = (1.0,)
    averages: bool = False
    wanted: tuple[Wanted, ...] = ()

    @property
    def steps(self) -> int:
        """Those that are measured."""
        return sum(self.windows)

    @property
    def steps_averaged(self) -> int:
        """By how many steps its totals are divided."""
        return self.steps if self.averages else 1

    @property
    def has_like_steps(self) -> bool:
        """Whether all steps have the same tables and weight."""
        return self.setup.table_steps == len(self.weights) == 1

    @property
    def has_changing_limits(self) -> bool:
        """Whether its budgets change by step. All the lanes of a batch then have one table of them, and so one N."""
        return len(self.setup.problem.b_by_step) > 1

    @property
    def is_stepwise(self) -> bool:
        """Whether each step needs a slot of its own in the tallies."""
        return not self.has_like_steps or any(each.output.is_stepwise for each in self.wanted)

    @property
    def has_short_calls(self) -> bool:
        """Whether the host looks at a batch every few steps. Such batches are large, to make up for it."""
        return self.is_stepwise or any(each.output.reads_states for each in self.wanted)

    @property
    def work(self) -> int:
        """Of one replication, in arm-steps of the ID kernel."""
        return self.setup.derived(self.engine.work_per_step, self.arms) * (self.burn_in + self.steps)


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


class Records(dict[str, np.ndarray]):
    """Arrays by name, each with a first axis of replications. Some are kept for only the first of those.

    Every run has the fields of `tallies.Totals`, as [R, windows or 1, any].
    """

    @property
    def replications(self) -> int:
        """How many there are."""
        return len(self["payoffs"])

    @classmethod
    def joined(cls, parts: Sequence["Records"]) -> "Records":
        """The records of consecutive stretches of replications, as one."""
        return cls({name: np.concatenate([part[name] for part in parts if name in part]) for name in parts[0]})

    def between(self, start: int, stop: int) -> "Records":
        """Those of some of the replications."""
        return Records({name: array[start:stop] for name, array in self.items()})


def replications_in(jobs: Sequence[Job]) -> int:
    """The number of replications in all the jobs."""
    return sum(len(job.replications) for job in jobs)


def work_in(jobs: Iterable[Job]) -> int:
    """Of all the jobs."""
    return sum(job.work for job in jobs)


def evenly(count: int, most: int) -> int:
    """The size of the fewest equal batches that hold `count`, with at `most` so many in each."""
    return -(-count // -(-count // most))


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
