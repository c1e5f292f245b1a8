"""What an engine owes: to say what it can run and at what cost, to lay jobs out in batches, and to advance them.

All engines are exact in distribution, to 2⁻³² a draw. A replication's records must not depend on its batch or its
schedule, nor on its device but for the rare roundings that docs/engines.md tells of.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from rbjax.engines import tallies
from rbjax.engines.jobs import Job, Phase, Run, replications_in
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.worker import Worker
from rbjax.sampling.streams import replication_keys
from rbjax.schedule import Schedule

Tally = TypeVar("Tally")

_SLOT_MULTIPLE, _MOST_SLOTS = 8, 64  # So that windows of similar lengths share a program.


@dataclass
class Call:
    """The `phase` that one call of a `batch` took, and its `tally`: any pytree of integer arrays [slots, ...].

    If the setup has observers, `rows` [steps, R, N] holds each arm's state·A + action, modulo S·A.
    """

    batch: "Batch[Any]"
    phase: Phase
    tally: Any
    rows: np.ndarray | None = None

    @cached_property
    def totals(self) -> tallies.Totals:
        """If the run is stepwise, there is a slot for each step."""
        return self.batch.totals(self.phase.step, self.tally)


class Batch(ABC, Generic[Tally]):
    """Replications that advance together on one worker, all through the same phases. `driver.complete` runs it.

    A call takes at most `longest` steps, and its program's tally has so many `slots`.
    """

    def __init__(self, jobs: Sequence[Job], worker: Worker, longest: int = tallies.LONGEST_CALL) -> None:
        self.jobs, self.count, self.run, self.setup = jobs, replications_in(jobs), jobs[0].run, jobs[0].run.setup
        window = max(self.run.windows)
        slots = 1 if window == 1 else min(window + -window % _SLOT_MULTIPLE, _MOST_SLOTS)
        longest = max(1, min(longest, slots if self.run.is_stepwise else tallies.LONGEST_CALL))
        self.slots = longest if self.run.is_stepwise else 1
        self.worker = worker.using(worker.schedule.for_calls(window, longest))
        self.longest = min(longest, self.worker.schedule.length or longest)
        self._weights = np.array(self.run.weights)

    @abstractmethod
    def begin(self) -> None:
        """Draws the arms from their start."""

    @abstractmethod
    def advance(self, phase: Phase) -> Call:
        """Runs these steps in one call, or else some of the first."""

    @abstractmethod
    def totals(self, step: int, tally: Tally) -> tallies.Totals:
        """What a tally that begins at this step amounts to."""

    @abstractmethod
    def histogram(self) -> np.ndarray:
        """[R, S]: the arms in each state now."""

    def states(self) -> np.ndarray:
        """[R, N]: each arm's state now. Only engines that take observers define it."""
        raise NotImplementedError

    def reward_by_type(self) -> np.ndarray:
        """[R, M], over the measured steps with their weights. Only engines that take kinds of arm define it."""
        raise NotImplementedError

    def weights(self, phase: Phase) -> np.ndarray:
        """[slots]: those of the steps from the phase's first."""
        return tallies.from_step(self._weights, phase.step, self.slots)

    def each(self, value: Callable[[Run], Any]) -> np.ndarray:
        """`value` for each replication."""
        return np.repeat([value(job.run) for job in self.jobs], [len(job.replications) for job in self.jobs], axis=0)

    def keys(self) -> np.ndarray:
        """[2, R]: each replication's root key."""
        return np.hstack([replication_keys(job.run.seed, job.run.arms, job.replications) for job in self.jobs])


class Recipe(NamedTuple):
    """A batch that has not been made yet. `make` takes the jobs, and a worker with that `schedule`."""

    jobs: list[Job]
    schedule: Schedule
    make: Callable[[Sequence[Job], Worker], Batch[Any]]


@dataclass(frozen=True)
class Engine(ABC):
    """A way to simulate. It holds nothing itself. To add one, subclass this and list it in `choice.ENGINES`.

    `name` is what users give as `engine`. Engines may share one: then the first that can run a case does.
    """

    name: ClassVar[str]
    # If it needs a program for each size of N: what that costs, spread over the steps of a run of the usual length.
    work_of_compiling: ClassVar[int] = 0

    @abstractmethod
    def obstacle(self, setup: Setup, arms: int) -> str | None:
        """Why it cannot run this case, with the remedy, as the end of "The NAME engine …". None if it can."""

    @abstractmethod
    def work_per_step(self, setup: Setup, arms: int) -> int:
        """What one step of one replication costs, in arm-steps of the ID kernel.

        It must depend on no timing, since it decides what `auto` picks. `python -m benchmarks auto` checks it.
        """

    @abstractmethod
    def kernels_per_step(self, setup: Setup) -> int:
        """About how many kernels a GPU launches for a step. It decides only where the work is placed."""

    @abstractmethod
    def batch_key(self, run: Run, schedule: Schedule) -> Hashable:
        """Equal for runs that can share a batch, if their phases and outputs are equal too."""

    @abstractmethod
    def recipes(self, jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
        """Batches that cover these jobs, which can all share them."""


def lanes_planned(setup: Setup, schedule: Schedule, program: Hashable) -> set[int]:
    """The numbers of lanes that such a `program` has by now, to which the caller adds its own.

    A short run sooner wastes lanes than waits for another program, unless memory is short. No result depends on it.
    """
    return set() if schedule.spares_memory else setup.derived(_no_lanes, schedule, program)


@same_from_any_start
def _no_lanes(setup: Setup, schedule: Schedule, program: Hashable) -> set[int]:
    return set()


def observers_obstacle(setup: Setup) -> str | None:
    """For an engine that does not hold every arm."""
    name = next(iter(setup.observers), None)
    return name and f"does not hold single arms, so it cannot record {name}. Use engine auto."
