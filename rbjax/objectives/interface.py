"""What an objective owes: the bound, the control variates, the steps that count, and the checks on a result."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from rbjax.engines.jobs import Job, Records, Run
from rbjax.engines.setup import Setup, Values
from rbjax.estimation.estimates import Estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives.settings import Settings
from rbjax.policies.interface import build
from rbjax.policies.names import LabelledPolicy
from rbjax.problems.model import Problem
from rbjax.relaxation.solution import Relaxation, relax, started

T = TypeVar("T")

# A generator that yields the jobs that it needs, is sent their records, and returns its result. So many cells can
# share batches, and a resumed study takes the same decisions as an unbroken one.
Asking = Generator[list[Job], list[Records], T]


class Verdict(NamedTuple):
    """`convergence` is `passed`, `unchecked`, `failed` or `not_applicable`.

    If it failed, the true reward is in `reward_range`.
    """

    convergence: str
    reward_range: tuple[float, float] | None
    rewards_by_start: dict[str, float]
    warnings: list[str]


@dataclass(frozen=True)
class Measurement:
    """All that is known about a cell. `precision` says how `rel_error` stands, if it was given."""

    samples: Samples
    gap: Estimate
    precision: str | None
    verdict: Verdict
    warnings: list[str]


class Objective(ABC):
    """What is being maximised. To add one, subclass this and return it from `choice.objective_of`."""

    @abstractmethod
    def bound(self, setup: Setup, arms: int) -> Relaxation:
        """The LP that bounds the reward of N arms from the setup's start."""

    @abstractmethod
    def solve_values(self, setup: Setup) -> Values:
        """The values under the setup's single-arm policy, from which the control variates are made."""

    @abstractmethod
    def first_run(self, setup: Setup, arms: int, settings: Settings) -> Run:
        """The run to try first. It says which steps count."""

    @abstractmethod
    def measure(self, run: Run, bound: float, settings: Settings) -> Asking[Measurement]:
        """Asks for replications until the result can be trusted or the work runs out, and judges it."""

    def setup(self, problem: Problem, policy: LabelledPolicy, arms: int, start: object) -> Setup:
        """Builds the policy for N arms of the problem. `start` is as the user gave it."""
        problem, parsed = started(problem, arms, start)
        return Setup(problem, relax(problem), build(policy.policy, problem), parsed, self.solve_values, policy.label)
