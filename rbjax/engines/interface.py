"""What an engine owes: to say what it can run and at what cost, to lay jobs out in batches, and to advance them.

All engines are exact in distribution. A replication's records must not depend on its batch, its schedule or its device.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from rbjax.engines.jobs import Job, Phase, Records, Run, replications_in
from rbjax.engines.measures import Totals
from rbjax.engines.schedule import Schedule
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.sampling.streams import replication_keys

Tally = TypeVar("Tally")

# Work is counted in arm-steps of the ID kernel. `python -m benchmarks auto` checks these ratios.
WORK_OF_AN_ARM = 3
WORK_OF_A_DRAW = 45
WORK_OF_A_STEP_ON_COUNTS = 150


class Batch(ABC, Generic[Tally]):
    """Replications that advance together on one worker. All their runs have the same burn-in and steps.

    A *tally* is what a batch counts during a phase: any pytree of integer arrays, so that tallies add up exactly.
    A timed problem has other tables at each step. So by default each of its phases is one step, whose number is `step`.
    """

    def __init__(self, jobs: Sequence[Job], worker: Worker) -> None:
        self.jobs, self.worker, self.count = jobs, worker, replications_in(jobs)
        self.step = 0

    @abstractmethod
    def advance(self, phase: Phase) -> Tally:
        """Runs a phase. The first begins at clock 0, whose step draws the arms from their start."""

    @abstractmethod
    def totals(self, tally: Tally) -> Totals:
        """What a tally amounts to."""

    def timed_steps(self, steps: range) -> Iterator[np.ndarray]:
        """Runs these steps of a timed problem, and gives the features [R, F] of each."""
        for step in steps:
            self.step = step
            yield self.totals(self.advance(Phase(1 + step, 1, measuring=True))).features

    @abstractmethod
    def histogram(self) -> np.ndarray:
        """[R, S]: the arms in each state now."""

    def reward_by_type(self) -> np.ndarray:
        """[R, M], over the measured steps since the last call.

        Only engines that take several kinds of arm define it.
        """
        raise NotImplementedError

    def each(self, value: Callable[[Run], Any]) -> np.ndarray:
        """`value` for each replication."""
        return np.repeat([value(job.run) for job in self.jobs], [len(job.replications) for job in self.jobs], axis=0)

    def keys(self) -> np.ndarray:
        """[2, R]: each replication's root key."""
        return np.hstack([replication_keys(job.run.seed, job.run.arms, job.replications) for job in self.jobs])

    def complete(self) -> list[Records]:
        """Runs the burn-in and the windows, and returns the records of each job."""
        run, ends = self.jobs[0].run, np.cumsum([len(job.replications) for job in self.jobs])
        records = self._traced(run) if run.frames else self._totalled(run) if run.is_stepwise else self._averaged(run)
        return [
            _trimmed(records.between(end - len(job.replications), end), job)
            for job, end in zip(self.jobs, ends, strict=True)
        ]

    def _traced(self, run: Run) -> Records:
        self.advance(Phase(0, 1, measuring=False))
        frames, first = [], 0
        for length in run.frames:
            histogram = self.histogram()
            if run.setup.problem.is_timed:
                features = np.sum(list(self.timed_steps(range(first, first + length))), axis=0)
            else:
                features = self.totals(self.advance(Phase(1 + first, length, measuring=True))).features
            frames.append(np.hstack([features[:, : features.shape[1] // 2], histogram]))
            first += length
        nothing = np.zeros((self.count, 0))
        return Records(nothing[:, None], nothing, np.stack(frames, axis=1), nothing)

    def _totalled(self, run: Run) -> Records:
        self.advance(Phase(0, 1, measuring=False))
        totals, by_type, rewards = np.zeros(()), np.zeros(()), []
        for weight, features in zip(run.setup.problem.weights, self.timed_steps(range(run.steps)), strict=True):
            totals = totals + weight * features
            by_type = by_type + weight * (self.reward_by_type() if run.setup.problem.types > 1 else features[:, :1])
            rewards.append(features[:, :1].copy())
        return Records(totals[:, None], by_type, np.stack(rewards, axis=1), np.zeros((self.count, 0)))

    def _averaged(self, run: Run) -> Records:
        detailed = any(job.replications.start < run.detailed_replications for job in self.jobs)
        tallies = self._measure(run.short_windows if detailed else [[steps] for steps in run.windows])
        by_window = [self.totals(jax.tree.map(lambda *parts: sum(parts), *each)) for each in tallies]
        totals, extras = (np.stack(each, axis=1) for each in zip(*by_window, strict=True))
        short = (
            np.stack([self.totals(one).features for each in tallies for one in each], axis=1) if detailed else totals
        )
        by_type = self.reward_by_type() if run.setup.problem.types > 1 else totals[..., :1].sum(axis=1)
        return Records(totals, by_type, short, extras.sum(axis=1))

    def _measure(self, windows: list[list[int]]) -> list[list[Tally]]:
        """Runs the burn-in, and returns a tally for each part of each window."""
        clock = 1 + self.jobs[0].run.burn_in
        self.advance(Phase(0, clock, measuring=False))
        tallies: list[list[Tally]] = []
        for parts in windows:
            tallies.append([])
            for steps in parts:
                tallies[-1].append(self.advance(Phase(clock, steps, measuring=True)))
                clock += steps
        return tallies


def _trimmed(records: Records, job: Job) -> Records:
    """Without the details that only a run's first replications keep."""
    with_types = max(0, job.run.replications_by_type - job.replications.start)
    with_windows = max(0, job.run.detailed_replications - job.replications.start)
    return records._replace(
        by_type=records.by_type[:with_types].copy(), short_windows=records.short_windows[:with_windows].copy()
    )


class Plan(NamedTuple):
    """A batch that has not been made yet. `make` takes the jobs and a worker."""

    jobs: list[Job]
    make: Callable[[Sequence[Job], Worker], Batch[Any]]

    @property
    def work(self) -> int:
        """In arm-steps of the ID kernel."""
        return sum(job.work for job in self.jobs)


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
        """What one step of one replication costs. It must depend on no timing, since it decides what `auto` picks."""

    @abstractmethod
    def kernels_per_step(self, setup: Setup) -> int:
        """About how many kernels a GPU launches for a step. It decides only where the work is placed."""

    @abstractmethod
    def kinship(self, run: Run, schedule: Schedule) -> Hashable:
        """Equal for runs that can share a batch, if their lengths are equal too."""

    @abstractmethod
    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        """Batches that cover these jobs, which are all akin."""
