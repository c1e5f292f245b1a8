"""What is asked of an engine, and what it hands back."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from rbjax.engines import measures
from rbjax.policies.interface import Controller
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.relaxation.solution import Relaxation, relax, start_matters
from rbjax.sampling.streams import replication_keys

T = TypeVar("T")

MIN_STEPS_FOR_WINDOWS = 8
_MIN_STEPS_FOR_SHORT_WINDOWS = 64
_DETAILED_REPLICATIONS = 256
_TYPE_ENTRIES = 2**20
_SAME_FROM_ANY_START: set[Callable[..., Any]] = set()


def same_from_any_start(make: Callable[..., T]) -> Callable[..., T]:
    """Marks a table that setups which differ only in their start can share."""
    _SAME_FROM_ANY_START.add(make)
    return make


@dataclass(frozen=True, eq=False)
class Setup:
    """A problem, a controller and a start: all that runs with different N and seeds have in common."""

    problem: Problem
    controller: Controller
    start: Start
    label: str = ""
    origin: "Setup | None" = None
    _made: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)
    _lock: Any = field(default_factory=threading.RLock, init=False, repr=False)

    def derived(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(self, *arguments)`, worked out once."""
        owner = self.owner(make)
        with owner._lock:
            if (make, arguments) not in owner._made:
                owner._made[make, arguments] = make(owner, *arguments)
            return owner._made[make, arguments]

    def owner(self, make: Callable[..., Any]) -> "Setup":
        return self.origin if self.origin is not None and make in _SAME_FROM_ANY_START else self

    def starting(self, start: Start) -> "Setup":
        """The same from another start."""
        return Setup(self.problem, self.controller, start, self.label, origin=self)

    def bound(self, arms: int) -> Relaxation:
        """The LP that bounds the reward of N arms from this start."""
        problem = self.problem.as_simulated(arms)
        if self.derived(has_closed_classes):
            problem = problem.starting_from(self.start.shares(problem, arms))
        return relax(problem)

    @property
    def single_arm_policy(self) -> np.ndarray:
        """[M, S, A]: the controller's, or else the LP's."""
        followed = self.controller.followed()
        return self.derived(_lp_policy) if followed is None else followed


@same_from_any_start
def has_closed_classes(setup: Setup) -> bool:
    """Whether the start can decide for ever where an arm ends up."""
    return start_matters(setup.problem)


@same_from_any_start
def _lp_policy(setup: Setup) -> np.ndarray:
    return relax(setup.problem).single_arm_policy.reshape(setup.problem.r.shape)


@same_from_any_start
def poisson_solution(setup: Setup) -> measures.PoissonSolution:
    return measures.PoissonSolution.of(setup.problem, setup.single_arm_policy)


@same_from_any_start
def features(setup: Setup) -> measures.Features:
    return measures.Features.of(setup.derived(poisson_solution))


class Phase(NamedTuple):
    """A stretch of steps. The clock reads 0 when the arms are drawn from the start, and 1 at their first action."""

    clock: int
    steps: int
    measuring: bool

    def chunks(self, longest: int) -> Iterator["Phase"]:
        longest = max(1, min(longest, measures.LONGEST_CHUNK))
        for done in range(0, self.steps, longest):
            yield self._replace(clock=self.clock + done, steps=min(longest, self.steps - done))


@dataclass(frozen=True)
class Run:
    """The full definition of a replication, apart from its number."""

    setup: Setup
    arms: int
    engine: str
    seed: int
    burn_in: int
    steps: int

    @property
    def windows(self) -> list[int]:
        """The measured steps in a first quarter and the rest, whose difference shows drift."""
        early = self.steps // 4
        return [early, self.steps - early] if self.steps >= MIN_STEPS_FOR_WINDOWS else [self.steps]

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
        return _DETAILED_REPLICATIONS if self.steps >= _MIN_STEPS_FOR_SHORT_WINDOWS else 0

    @property
    def replications_by_type(self) -> int:
        """How many replications keep their reward by type: with many types, memory allows only the first."""
        problem = self.setup.problem
        return max(16, _TYPE_ENTRIES // problem.types) if problem.population else 0


@dataclass(frozen=True)
class Job:
    run: Run
    replications: range


class Records(NamedTuple):
    """Totals over arms and steps: `features` [R, windows, F], and two details that only the first replications keep.

    Those are `by_type` [R or fewer, M] of reward, and the features in `short_windows` [R or fewer, 8, F].
    """

    features: np.ndarray
    by_type: np.ndarray
    short_windows: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Records"]) -> "Records":
        def join(arrays: Sequence[np.ndarray]) -> np.ndarray:
            return np.concatenate([array for array in arrays if len(array)] or arrays[:1])

        return cls(*map(join, zip(*parts, strict=True)))

    def between(self, start: int, stop: int) -> "Records":
        return Records(*(array[start:stop] for array in self))


class Batch(ABC):
    """Replications that advance together. All their runs have the same burn-in and steps."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs = jobs
        self.count = sum(len(job.replications) for job in jobs)

    @abstractmethod
    def advance(self, phase: Phase) -> Any:
        """Runs a phase, and returns its tally: a pytree of integer arrays, to which later tallies can be added."""

    @abstractmethod
    def totals(self, tally: Any) -> np.ndarray:
        """[R, F]: the totals of the features in a tally."""

    def reward_by_type(self) -> np.ndarray:
        """[R, M], over all measured steps. Only engines that take a population define it."""
        raise NotImplementedError

    def each(self, value: Callable[[Run], Any]) -> np.ndarray:
        """`value` for each replication."""
        return np.repeat([value(job.run) for job in self.jobs], [len(job.replications) for job in self.jobs], axis=0)

    def keys(self) -> np.ndarray:
        """[2, R]."""
        return np.hstack([replication_keys(job.run.seed, job.run.arms, job.replications) for job in self.jobs])

    def complete(self) -> list[Records]:
        """Runs the burn-in and the windows, and returns the records of each job."""
        run = self.jobs[0].run
        detailed = any(job.replications.start < run.detailed_replications for job in self.jobs)
        tallies = self._measure(run.short_windows if detailed else [[steps] for steps in run.windows])
        # Tallies add up exactly, so a window's totals do not depend on whether it was cut up.
        totals = np.stack([self.totals(jax.tree.map(lambda *parts: sum(parts), *each)) for each in tallies], axis=1)
        short = np.stack([self.totals(tally) for each in tallies for tally in each], axis=1) if detailed else totals
        by_type = self.reward_by_type() if run.setup.problem.types > 1 else totals[..., :1].sum(axis=1)
        records, first = [], 0
        for job in self.jobs:
            rows = slice(first, first := first + len(job.replications))
            with_types, with_windows = (
                max(0, kept - job.replications.start)
                for kept in (job.run.replications_by_type, job.run.detailed_replications)
            )
            records.append(Records(totals[rows], by_type[rows][:with_types].copy(), short[rows][:with_windows].copy()))
        return records

    def _measure(self, windows: list[list[int]]) -> list[list[Any]]:
        """Runs the burn-in, and returns a tally for each part of each window."""
        self.advance(Phase(0, clock := 1 + self.jobs[0].run.burn_in, measuring=False))
        tallies: list[list[Any]] = []
        for parts in windows:
            tallies.append([])
            for steps in parts:
                tallies[-1].append(self.advance(Phase(clock, steps, measuring=True)))
                clock += steps
        return tallies


def power_of_four(count: int) -> int:
    """The least one that holds `count`. Sizes are rounded up to these, so that few programs are compiled."""
    return 4 ** -(-(count - 1).bit_length() // 2)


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
