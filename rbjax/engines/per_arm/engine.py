"""The `per_arm` engine for any controller and any problem."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines import measures
from rbjax.engines.interface import WORK_OF_AN_ARM, Engine, Plan
from rbjax.engines.jobs import Job, Phase, Run, packed, replications_in
from rbjax.engines.per_arm import dynamics, loop
from rbjax.engines.per_arm.lanes import Lanes, width_for
from rbjax.engines.per_arm.loop import Arms, Model, Move
from rbjax.engines.per_arm.tracing import TracedCode, traced_code
from rbjax.engines.schedule import Schedule
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.stepping import program_length
from rbjax.engines.worker import Worker
from rbjax.policies.counting.count_rule import CountRule
from rbjax.policies.step import Step
from rbjax.sampling.alias import alias_table
from rbjax.sampling.bits import MASK_SIZE
from rbjax.sampling.fusion import lookup, stage

_ARM_STEPS_PER_CALL = 2**10  # In units of the arms that a batch holds at once.
_CPU_SHRINK, _GPU_SHRINK = 8, 2  # Between one number of lanes and the next smaller that has its own program.
_STEPWISE_ARMS = 2**17
_WORK_WORTH_A_PROGRAM = 5 * 10**7
_WORK_OF_DEALING = 60  # For each arm, where a rule's counts are dealt out to them by sorting.


class PerArmEngine(Engine):
    """Any controller on any problem, with one array entry for each arm."""

    name = "per_arm"
    work_of_compiling = 2500

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        if arms <= dynamics.MAX_ARMS:
            return None
        return f"takes at most {dynamics.MAX_ARMS:,} arms with this problem and policy, not {arms:,}. Use fewer."

    def work_per_step(self, setup: Setup, arms: int) -> int:
        controller = setup.controller
        each = _WORK_OF_DEALING if isinstance(controller, CountRule) and controller.deals_arms else WORK_OF_AN_ARM
        return each * width_for(setup, arms) + controller.work

    def kernels_per_step(self, setup: Setup) -> int:
        return 50

    def kinship(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup.owner(_moves), width_for(run.setup, run.arms)

    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        run, width = jobs[0].run, width_for(jobs[0].run.setup, jobs[0].run.arms)
        lanes = max(1, max(schedule.arms_at_once, _STEPWISE_ARMS * run.is_stepwise) // width)
        share, planned = schedule.share(replications_in(jobs)), run.setup.derived(_lanes_planned, width, schedule)
        while lanes > 1 and lanes >= 2 * share:
            if lanes in planned and lanes * run.work < _WORK_WORTH_A_PROGRAM:
                break
            lanes = max(1, lanes // (_CPU_SHRINK if schedule.staged else _GPU_SHRINK))
        planned.add(lanes)
        return [Plan(batch, partial(PerArm, lanes=lanes)) for batch in packed(jobs, lanes)]


@same_from_any_start
def _lanes_planned(setup: Setup, width: int, schedule: Schedule) -> set[int]:
    """The numbers of lanes that have a program by now. A short run sooner wastes lanes than waits for another."""
    return set()


def code_of(run: Run) -> TracedCode:
    """The code of the run's controller, traced at the width at which it runs."""
    return code_for(run.setup, run.arms)


def code_for(setup: Setup, arms: int) -> TracedCode:
    """The same for N arms. What a count rule computes does not depend on the width."""
    on_counts = isinstance(setup.controller, CountRule) and not setup.problem.has_individuals
    return setup.derived(_code, width_for(setup, 1 if on_counts else arms))


class Measured(NamedTuple):
    """The `features`, and of those the bands of the reward alone, as `rewards` [M·S·A + 1, bands]."""

    features: measures.Features
    rewards: Any


class Sums(NamedTuple):
    """The `features` by block of arms or by lane and, if there are kinds of arm, the reward that each arm `earned`."""

    features: jax.Array
    earned: jax.Array | None


def advance(
    arms: Arms, model: Model, measured: Measured, phase: Phase, *, earners: int, length: int | None
) -> tuple[Arms, Sums]:
    """Runs the steps of `phase`, and adds up each lane's features as limbs. The first `earners` lanes keep `earned`."""
    tables, ends = measured.features.tables, measured.features.ends

    def look(move: Move) -> jax.Array:
        return _or_padding(move.rows, move.step, len(measured.rewards))

    def add(totals: Sums, rows: jax.Array) -> Sums:
        earned = None if totals.earned is None else totals.earned + lookup(measured.rewards, stage(rows[:earners]))
        return Sums(
            measures.tally(totals.features, tables, lambda: rows.reshape(-1, MASK_SIZE), phase.measuring), earned
        )

    first = _end_rows(arms, model, len(ends))
    earned = jnp.zeros((earners, model.steps.width, measured.rewards.shape[1]), jnp.int64) if earners else None
    totals = Sums(jnp.zeros((len(first), len(measured.features.unit)), jnp.int64), earned)
    checked = not model.controller.feasible_by_construction
    arms, totals = loop.run_steps(arms, model, phase, look, add, totals, checked=checked, length=length)
    by_block = measures.limbs(measures.with_ends(totals.features, ends, first, _end_rows(arms, model, len(ends))))
    return arms, Sums(by_block.reshape(len(arms.states), -1, *by_block.shape[1:]).sum(axis=1), totals.earned)


def _end_rows(arms: Arms, model: Model, size: int) -> jax.Array:
    """[blocks, arms of a block]: each arm's row in a table over kinds and states."""
    rows = loop.in_each_lane(
        lambda step, states: _or_padding(step.flat(states), step, size), model, jnp.int32(0), arms.states
    )
    return rows.reshape(-1, MASK_SIZE)


def _or_padding(rows: jax.Array, step: Step, size: int) -> jax.Array:
    """Sends the entries that hold no arm to the last row of a table of that size, which is zero."""
    return jnp.where(step.present, rows, size - 1).astype(np.min_scalar_type(size))


class PerArm(Lanes):
    """Replications of one controller at one width."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int) -> None:
        super().__init__(jobs, worker, lanes)
        self.code, work = code_of(jobs[0].run).program_key, lanes * (self.width + self.setup.controller.work)
        self.longest = _ARM_STEPS_PER_CALL * worker.schedule.arms_at_once // work
        self.length = program_length(jobs[0].run, worker.schedule, self.longest)
        self.model = self.model._replace(moves=worker.shared(self.setup, _moves))
        self.measured = worker.shared(self.setup, _measured)
        self.arms = self.begin(self.model, self.code)

    def _measured_now(self) -> Measured:
        """With this step's tables for the controls."""
        if not self.step:
            return self.measured
        features, controls = self.measured.features, self.worker.shared(self.setup, _control_tables, self.step)
        return self.measured._replace(features=features._replace(tables=features.tables[: len(controls)] + controls))

    def advance(self, phase: Phase) -> np.ndarray:
        tally = np.zeros((self.count, self.setup.features().tally_columns, 2), np.int64)
        for chunk in (phase.after(1) if phase.clock == 0 else phase).chunks(self.length or self.longest):
            arguments = (self.arms, self.model, self._measured_now(), chunk.as_argument())
            self.arms, totals = self.worker.call(
                advance, *arguments, earners=self.earners, length=self.length, code=self.code
            )
            tally = measures.carried(tally + np.asarray(totals.features)[: self.count])
            if len(self.earned) and phase.measuring:
                self.earned += measures.limbs(np.asarray(totals.earned))
            self.arms.fault.raise_if_any(self.setup.controller)
            self.worker.report(chunk.steps)
        return tally

    def states_by_lane(self) -> np.ndarray:
        return np.asarray(self.arms.states)


@same_from_any_start
def _code(setup: Setup, width: int) -> TracedCode:
    problem = setup.problem
    return traced_code(setup.controller, problem, problem.types if problem.has_individuals else width, width)


@same_from_any_start
def _moves(setup: Setup) -> np.ndarray:
    return alias_table(setup.problem.P)


@same_from_any_start
def _measured(setup: Setup) -> Measured:
    measured = setup.features()
    return Measured(measured, np.hstack(measured.tables)[:, measured.feature_of == 0])


@same_from_any_start
def _control_tables(setup: Setup, step: int) -> tuple[np.ndarray, ...]:
    tables = setup.features(step).tables
    return tables[len(tables) // 2 :]
