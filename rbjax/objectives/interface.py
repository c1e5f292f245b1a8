"""What an objective owes: the bound, the control variates, the steps that count, and the checks on a result."""

from abc import abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from rbjax.engines.jobs import Job, Records, Run, Wanted
from rbjax.engines.observers import Recordable
from rbjax.engines.observing import wanted_by_the_user
from rbjax.engines.outputs import RewardByType
from rbjax.engines.setup import Goal, Setup
from rbjax.estimation.estimates import Estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives.settings import Settings
from rbjax.policies.interface import build, is_built_for
from rbjax.policies.names import LabelledPolicy
from rbjax.problems.model import Problem
from rbjax.relaxation.solution import Relaxation, guide_for, remembering, started

T = TypeVar("T")

_FEWEST_BY_TYPE, _ENTRIES_BY_TYPE = 16, 2**20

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


class Objective(Goal):
    """What is being maximised. To add one, subclass this and return it from `choice.objective_of`."""

    @abstractmethod
    def bound(self, setup: Setup, arms: int) -> Relaxation:
        """The LP that bounds the reward of N arms from the setup's start."""

    @abstractmethod
    def first_run(self, setup: Setup, arms: int, settings: Settings) -> Run:
        """The run to try first: its burn-in, its windows, their steps' weights, and what else is to be recorded."""

    @abstractmethod
    def first_job(self, run: Run, settings: Settings) -> Job:
        """The replications of that run that `measure` asks for first."""

    @abstractmethod
    def measure(self, run: Run, settings: Settings) -> Asking[Measurement]:
        """Asks for replications until the result can be trusted or the work runs out, and judges it."""

    def setup(
        self,
        problem: Problem,
        policy: LabelledPolicy,
        arms: int,
        start: object,
        recording: Mapping[str, Recordable] | None = None,
    ) -> Setup:
        """Builds the policy for N arms of the problem. `start` is as the user gave it."""
        problem, parsed = remembering(begun := started(problem, arms, start), policy.policy.ages_needed(begun.problem))
        controller = build(policy.policy, problem)
        follows_the_lp = controller.followed() is not None or controller.engine_traits.keeps_to_the_lp
        guide = guide_for(problem, may_be_rough=not (follows_the_lp and is_built_for(controller, problem)))
        setup = Setup(problem, guide, controller, parsed, self, policy.label, recording or {})
        if not guide.is_rough:
            _ = setup.relaxation  # While the problem still has it in its memo.
        return setup


def always_wanted(setup: Setup) -> tuple[Wanted, ...]:
    """The user's records, and the reward by type. With many types, only the first replications can keep that."""
    types = setup.problem.types
    by_type = Wanted("reward_by_type", RewardByType, max(_FEWEST_BY_TYPE, _ENTRIES_BY_TYPE // types))
    return (by_type,) * (types > 1) + wanted_by_the_user(setup)
