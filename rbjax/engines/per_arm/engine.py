"""The `per_arm` engine for any controller and any problem."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines import tallies
from rbjax.engines.interface import Call, Engine, Recipe, lanes_planned
from rbjax.engines.jobs import Job, Phase, Run, packed, replications_in
from rbjax.engines.per_arm import dynamics, loop
from rbjax.engines.per_arm.lanes import ArmBatch, width_for
from rbjax.engines.per_arm.loop import ArmState, Constants
from rbjax.engines.setup import Setup, payoff_tables, same_from_any_start
from rbjax.engines.tallies import PayoffTables
from rbjax.engines.tracing import Traced, trace_controller
from rbjax.engines.worker import Worker
from rbjax.policies.step import Step
from rbjax.sampling.bits import MASK_SIZE
from rbjax.sampling.fusion import at_step, lookup, stored
from rbjax.schedule import Schedule

_ARM_STEPS_PER_CALL = 2**10  # In units of the arms that a batch holds at once.
_ARMS_IN_SHORT_CALLS = 2**17
_WORK_WORTH_A_PROGRAM = 5 * 10**7


class PerArmEngine(Engine):
    """Any controller on any problem, with one array entry for each arm."""

    name = "per_arm"
    work_of_compiling = 2500

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        if arms <= dynamics.MAX_ARMS:
            return None
        return f"takes at most {dynamics.MAX_ARMS:,} arms with this problem and policy, not {arms:,}. Use fewer."

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return setup.traits.work_of_an_arm * width_for(setup, arms) + setup.traits.work_of_a_step

    def kernels_per_step(self, setup: Setup) -> int:
        return 50

    def batch_key(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup.owner(_moves), width_for(run.setup, run.arms)

    def recipes(self, jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
        run, width = jobs[0].run, width_for(jobs[0].run.setup, jobs[0].run.arms)
        lanes = max(1, max(schedule.arms_at_once, _ARMS_IN_SHORT_CALLS * run.has_short_calls) // width)
        share, planned = schedule.share(replications_in(jobs)), lanes_planned(run.setup, schedule, width)
        while lanes > 1 and lanes >= 2 * share:
            if lanes in planned and lanes * run.work < _WORK_WORTH_A_PROGRAM:
                break
            lanes = max(1, lanes // schedule.lane_ratio)
        planned.add(lanes)
        return [Recipe(batch, schedule, partial(PerArm, lanes=lanes)) for batch in packed(jobs, lanes)]


def traced_controller(run: Run) -> Traced:
    """The code of the run's controller, traced at the width at which it runs."""
    return traced_for(run.setup, run.arms)


def traced_for(setup: Setup, arms: int) -> Traced:
    """The same for N arms. What a count rule computes does not depend on the width."""
    on_counts = setup.traits.count_rule and not setup.problem.has_individuals
    return setup.derived(_traced, width_for(setup, 1 if on_counts else arms))


class Sums(NamedTuple):
    """The `tally` by block of arms or by lane. If asked for: what each arm `earned`, and its `rows` at each step."""

    tally: jax.Array
    earned: jax.Array | None
    rows: jax.Array | None


def advance(
    arms: ArmState,
    constants: Constants,
    tables: PayoffTables,
    rewards: Any,
    weights: Any,
    phase: Phase,
    *,
    slots: int,
    earners: int,
    observed: bool,
) -> tuple[ArmState, Sums]:
    """Runs the steps of `phase`, and adds up each lane's tally as halves.

    The first `earners` lanes keep each arm's `rewards` [T or 1, M·S·A + 1, tiers], with the steps' `weights`.
    """
    (lanes, width), row_type = arms.states.shape, np.min_scalar_type(rewards.shape[1])

    def look(step: Step, rows: jax.Array, memory: Any) -> jax.Array:
        return _or_padding(rows, step, rewards.shape[1])

    def add(index: jax.Array, sums: Sums, rows: jax.Array) -> Sums:
        tally = tallies.with_step(sums.tally, index, phase, tables.parts, lambda: rows.reshape(-1, MASK_SIZE))
        earned, weight = sums.earned, None if weights is None else weights[index]
        if earned is not None:
            earned += tallies.weighted(lookup(*at_step(rewards, phase.step + index, stored(rows[:earners]))), weight)
        return Sums(tally, earned, None if sums.rows is None else sums.rows.at[index].set(rows))

    first = _end_rows(arms, constants, len(tables.ends))
    sums = Sums(
        jnp.zeros((slots, len(first), tables.unit.shape[1]), jnp.int64),
        jnp.zeros((earners, width, rewards.shape[2]), jnp.int64) if earners else None,
        jnp.zeros((slots, lanes, width), row_type) if observed else None,
    )
    checked = not constants.controller.feasible_by_construction
    arms, sums = loop.run_steps(arms, constants, phase, look, add, sums, checked=checked)
    last = _end_rows(arms, constants, len(tables.ends))
    by_block = tallies.halves(tallies.with_ends(sums.tally, tables.ends, first, last))
    return arms, sums._replace(tally=by_block.reshape(slots, lanes, -1, *by_block.shape[2:]).sum(axis=2))


def _end_rows(arms: ArmState, constants: Constants, size: int) -> jax.Array:
    """[blocks, arms of a block]: each arm's row in a table over kinds and states."""
    rows = loop.in_each_lane(
        lambda step, states: _or_padding(step.flat(states), step, size), constants, jnp.int32(0), arms.states
    )
    return rows.reshape(-1, MASK_SIZE)


def _or_padding(rows: jax.Array, step: Step, size: int) -> jax.Array:
    """Sends the entries that hold no arm to the last row of a table of that size, which is zero."""
    return jnp.where(step.present, rows, size - 1).astype(np.min_scalar_type(size))


class PerArm(ArmBatch):
    """Replications of one controller at one width."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int) -> None:
        run = jobs[0].run
        work = lanes * (width_for(run.setup, run.arms) + run.setup.traits.work_of_a_step)
        super().__init__(jobs, worker, lanes, _ARM_STEPS_PER_CALL * worker.schedule.arms_at_once // work)
        self.program_key = traced_controller(run).program_key
        self.constants = self.constants._replace(moves=worker.shared(self.setup, _moves))
        self.tables = (worker.shared(self.setup, payoff_tables), worker.shared(self.setup, _rewards))

    def begin(self) -> None:
        self.arms = self.first_arms(self.constants, self.program_key)

    def advance(self, phase: Phase) -> Call:
        weights = self.weights(phase) if self.run.weights != (1,) else None
        arguments = (self.arms, self.constants, *self.tables, weights, phase.as_argument())
        static: dict[str, Any] = {"slots": self.slots, "earners": self.earners, "observed": bool(self.setup.observers)}
        self.arms, sums = self.worker.call(advance, *arguments, program_key=self.program_key, **static)
        self.arms.fault.raise_if_any(self.setup.controller)
        if len(self.earned) and phase.measuring:
            self.earned += tallies.halves(np.asarray(sums.earned))
        return self.as_call(phase, sums.tally, sums.rows)

    def states(self) -> np.ndarray:
        return np.asarray(self.arms.states)[: self.count, : self.run.arms]


@same_from_any_start
def _traced(setup: Setup, width: int) -> Traced:
    problem = setup.problem
    return trace_controller(setup.controller, problem, problem.types if problem.has_individuals else width, width)


@same_from_any_start
def _moves(setup: Setup) -> np.ndarray:
    return dynamics.move_table(setup.problem.P_by_step)


@same_from_any_start
def _rewards(setup: Setup) -> np.ndarray:
    tables, steps = setup.payoff_tables, len(setup.problem.r_by_step)
    return np.dstack([part[:steps] for part in tables.parts])[..., np.flatnonzero(tables.payoff_of == 0)]
