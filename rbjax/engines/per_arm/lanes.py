"""What all batches that hold every arm of their replications have in common.

Arrays are padded to a *width*. Values of N share a program when they round up to the same one, in the series 10, 20,
50, 100, ….
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from rbjax.engines import tallies
from rbjax.engines.interface import Batch, Call
from rbjax.engines.jobs import Job, Phase
from rbjax.engines.limits import cost_table
from rbjax.engines.outputs import RewardByType
from rbjax.engines.per_arm import dynamics, loop
from rbjax.engines.per_arm.loop import ArmState, Constants
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.worker import Worker
from rbjax.policies.interface import Controller
from rbjax.policies.step import Step
from rbjax.programs import NO_CONTROLLER, ProgramKey
from rbjax.sampling.bits import MASK_SIZE
from rbjax.sampling.streams import replication_keys

_WIDTHS = [digit * 10**power for power in range(1, 10) for digit in (1, 2, 5)]


def width_for(setup: Setup, arms: int) -> int:
    """The length of the arrays that hold N arms."""
    # Individuals have their own tables at each N, so there is no program to share.
    top = arms if setup.problem.has_individuals else min(size for size in _WIDTHS if size >= arms)
    return -(-top // MASK_SIZE) * MASK_SIZE


class ArmBatch(Batch[np.ndarray]):
    """Replications of one controller at one width, each in a lane. Spare lanes repeat the last. A tally is in halves.

    The `constants` still lack the moves. The first `earners` lanes add up what each arm earns, which a subclass puts
    into `earned` [lanes that keep it, width, tiers, 2], as halves.
    """

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int, longest: int) -> None:
        super().__init__(jobs, worker, longest)
        self.width = width_for(self.setup, self.run.arms)
        steps, self.starts, shared = self._by_lane(lanes)
        controller, costs, self.start_table = worker.shared(self.setup, _same_in_each_lane, self.width)
        self.constants = Constants(controller, None, worker.put(steps), worker.put(shared) | {"costs": costs})
        self.types = np.broadcast_to(shared["types"], (lanes, self.width)) if "types" in shared else steps.types
        # Only a run's first replications keep their reward by type, and in one job those are the first lanes.
        by_type = sum(each.replications for each in self.run.wanted if each.output is RewardByType)
        self.earners = lanes if by_type and len(jobs) > 1 else min(lanes, by_type)
        kept = self.earners * any(job.replications.start < by_type for job in jobs)
        tiers = np.count_nonzero(self.setup.payoff_tables.payoff_of == 0)
        self.earned = np.zeros((kept, self.width, tiers, 2), np.int64)

    def _by_lane(self, lanes: int) -> tuple[Step, dynamics.Starts, dict[str, Any]]:
        """Each lane's blank step and its start, and the large fields of a step that they all share."""
        blanks = [self.setup.derived(_blank_step, job.run.arms, self.width) for job in self.jobs]
        shares_types = self.setup.problem.has_individuals and blanks[0].types is not None
        names = ["types"] * shares_types + ["limits_by_step"] * self.run.has_changing_limits
        shared, blanks = {name: getattr(blanks[0], name) for name in names}, [_without(each, names) for each in blanks]
        replication = np.minimum(np.arange(lanes), self.count - 1)
        job = np.repeat(np.arange(len(self.jobs)), [len(job.replications) for job in self.jobs])[replication]
        steps = jax.tree.map(lambda *values: np.stack(values)[job], *blanks)
        starts = jax.tree.map(lambda *values: np.concatenate(values)[replication], *map(self._starts_of, self.jobs))
        keys = np.moveaxis(dynamics.stream_keys(self.keys()[:, replication]), 1, 0)
        return replace(steps, keys=keys), starts, shared

    def _starts_of(self, job: Job) -> dynamics.Starts:
        roots = replication_keys(job.run.seed, job.run.arms, job.replications)
        return dynamics.Starts.by_lane(job.run.setup, job.run.arms, self.width, roots)

    def first_arms(self, constants: Constants, program_key: ProgramKey = NO_CONTROLLER) -> ArmState:
        """The arms at the start, with the first memory of any controller in `constants`."""
        return self.worker.call(loop.begin, constants, self.starts, self.start_table, program_key=program_key)

    def histogram(self) -> np.ndarray:
        return np.array([np.bincount(states, minlength=self.setup.problem.states) for states in self.states()])

    def as_call(self, phase: Phase, tally: Any, rows: Any) -> Call:
        """From a program's `tally` [slots, lanes, columns, 2] and `rows` [slots, lanes, width], without the padding."""
        own = np.s_[: phase.steps, : self.count]
        rows = None if rows is None else np.asarray(rows)[own][..., : self.run.arms]
        return Call(self, phase, tallies.with_carry(np.asarray(tally)[own]), rows)

    def totals(self, step: int, tally: np.ndarray) -> tallies.Totals:
        return self.setup.payoff_tables.of_halves(step, tally)

    def reward_by_type(self) -> np.ndarray:
        assert self.types is not None
        tables, kinds = self.setup.payoff_tables, self.setup.problem.types
        unit = tables.unit[0, np.flatnonzero(tables.payoff_of == 0)]
        earned = (tallies.from_halves(self.earned[: self.count]) * unit).sum(axis=-1)
        by_lane = [np.bincount(types, each, kinds) for types, each in zip(self.types, earned, strict=False)]
        return np.reshape(by_lane, (-1, kinds))


@same_from_any_start
def _blank_step(setup: Setup, arms: int, width: int) -> Step:
    return _without(dynamics.blank_step(setup.problem, arms, width), ["costs"])


def _without(step: Step, names: list[str]) -> Step:
    return replace(step, **dict.fromkeys(names))  # type: ignore[arg-type]


@same_from_any_start
def _same_in_each_lane(setup: Setup, width: int) -> tuple[Controller, np.ndarray, np.ndarray]:
    return setup.controller, cost_table(setup.problem, width), dynamics.start_table(setup.start)
