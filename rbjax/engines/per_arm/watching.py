"""Runs one replication arm by arm, with no padding, and records more of it than a simulation does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines.jobs import Phase
from rbjax.engines.per_arm import dynamics, loop
from rbjax.engines.per_arm.loop import ArmState, Constants
from rbjax.engines.setup import Setup
from rbjax.engines.tallies import LONGEST_CALL
from rbjax.engines.tracing import trace_controller
from rbjax.engines.worker import Worker
from rbjax.policies.single_arm import action_table, ideal_actions
from rbjax.policies.step import Step
from rbjax.programs import ProgramKey
from rbjax.sampling.fusion import at_step, lookup
from rbjax.sampling.streams import replication_keys

_ARM_STEPS_PER_CALL = 2**24


class Sights(NamedTuple):
    """Means over steps: `counts` [2·S] by state and by whether they follow, and those `following` by range of IDs.

    An arm follows if it takes its ideal action. `payoffs` [1 + K] are the reward and the costs.
    """

    counts: Any
    following: Any
    payoffs: Any


def watch(setup: Setup, arms: int, seed: int, lengths: Sequence[int], ranges: int) -> Iterator[Sights]:
    """The mean sights in one stretch of steps after another, with no burn-in. It needs 64-bit types on."""
    problem, worker, longest = setup.problem, Worker.on_first_device(), max(_ARM_STEPS_PER_CALL // arms, 1)
    worker = worker.using(worker.schedule.for_calls(max(lengths), longest))
    call = partial(worker.call, program_key=setup.derived(_program_key, arms))
    blank = replace(dynamics.blank_step(problem, arms, arms), keys=dynamics.first_replication_keys(seed, arms))
    steps = jax.tree.map(lambda array: np.asarray(array)[None], replace(blank, costs=None))  # type: ignore[arg-type]
    starts = dynamics.Starts.by_lane(setup, arms, arms, replication_keys(seed, arms, [0]))
    moves = dynamics.move_table(problem.P_by_step)
    constants = worker.put(Constants(setup.controller, moves, steps, {"costs": blank.costs}))
    payoffs = np.stack(np.broadcast_arrays(problem.r_by_step, *problem.c), axis=-1)
    tables = worker.put((action_table(setup.policy_by_step), payoffs.reshape(len(payoffs), problem.rows, -1)))
    state, clock = call(loop.begin, constants, starts, dynamics.start_table(setup.start)), 1
    for length in lengths:
        parts, rest = [], Phase(clock, length, measuring=True)
        while rest.steps:
            part = rest.first(worker.schedule.length or min(longest, LONGEST_CALL))
            state, totals = call(_watch, state, constants, *tables, part.as_argument(), ranges=ranges)
            rest = rest.after(part.steps)
            state.fault.raise_if_any(setup.controller)
            parts.append(totals)
        clock += length
        yield Sights(*(np.sum(each, axis=0) / length for each in zip(*parts, strict=True)))


def _program_key(setup: Setup, arms: int) -> ProgramKey:
    return trace_controller(setup.controller, setup.problem, arms, arms).program_key


def _watch(
    arms: ArmState, constants: Constants, ideal: Any, payoffs: Any, phase: Phase, *, ranges: int
) -> tuple[ArmState, Any]:
    """With the totals behind `Sights`."""
    nothing = [jnp.zeros(2 * constants.steps.states, int), jnp.zeros(ranges, int), jnp.zeros(payoffs.shape[2])]

    def look(step: Step, rows: jax.Array, memory: Any) -> list[jax.Array]:
        kind_states, actions = jnp.divmod(rows, step.actions)
        follows = (actions == ideal_actions(ideal, kind_states, step)).astype(jnp.int32)
        id_range = constants.controller.places(memory, step).astype(jnp.int64) * ranges // step.width
        by_state = jnp.bincount(2 * (kind_states % step.states) + follows, length=2 * step.states)
        paid = lookup(*at_step(payoffs, step.time, rows)).sum(axis=0)
        return [by_state, jnp.bincount(id_range, follows, length=ranges), paid]

    def add(_: jax.Array, totals: list[jax.Array], seen: list[jax.Array]) -> list[jax.Array]:
        return [total + by_lane[0] for total, by_lane in zip(totals, seen, strict=True)]

    return loop.run_steps(arms, constants, phase, look, add, nothing, checked=True)
