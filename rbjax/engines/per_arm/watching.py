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
from rbjax.engines.per_arm.loop import ArmState, Constants, Decided
from rbjax.engines.setup import Setup
from rbjax.engines.tallies import LONGEST_CALL
from rbjax.engines.tracing import trace_controller
from rbjax.engines.worker import Worker
from rbjax.policies.single_arm import action_table, ideal_actions
from rbjax.programs import ProgramKey
from rbjax.sampling.alias import alias_table
from rbjax.sampling.streams import replication_keys

_ARM_STEPS_PER_CALL = 2**24


class Sights(NamedTuple):
    """Means over steps: `counts` [2·S] by state and by whether they follow, and those `following` in each range of IDs.

    `payoffs` [1 + K] are the totals of the reward and the costs. An arm follows if it takes its ideal action.
    """

    counts: Any
    following: Any
    payoffs: Any


class _Counted(NamedTuple):
    """The same as totals in integers, with the `visits` to each kind, state and action in place of the payoffs."""

    counts: jax.Array
    following: jax.Array
    visits: jax.Array


def watch(setup: Setup, arms: int, seed: int, lengths: Sequence[int], ranges: int) -> Iterator[Sights]:
    """The mean sights in one stretch of steps after another, with no burn-in. It needs 64-bit types on."""
    problem, worker, longest = setup.problem, Worker.on_first_device(), max(_ARM_STEPS_PER_CALL // arms, 1)
    worker = worker.using(worker.schedule.for_calls(max(lengths), longest))
    call = partial(worker.call, program_key=setup.derived(_program_key, arms))
    blank = replace(dynamics.blank_step(problem, arms, arms), keys=dynamics.first_replication_keys(seed, arms))
    steps = jax.tree.map(lambda array: np.asarray(array)[None], replace(blank, costs=None))
    starts = dynamics.Starts.by_lane(setup, arms, arms, replication_keys(seed, arms, [0]))
    constants = worker.put(Constants(setup.controller, alias_table(problem.P), steps, blank.costs))
    payoffs = np.stack([problem.r, *problem.c], axis=-1).reshape(problem.r.size, -1)
    ideal = worker.put(action_table(setup.policy_by_step))
    state, clock = call(loop.begin, constants, starts, dynamics.start_table(setup.start)), 1
    for length in lengths:
        parts, rest = [], Phase(clock, length, measuring=True)
        while rest.steps:
            part = rest.first(worker.schedule.length or min(longest, LONGEST_CALL))
            state, counted = call(_watch, state, constants, ideal, part.as_argument(), ranges=ranges)
            rest = rest.after(part.steps)
            state.fault.raise_if_any(setup.controller)
            parts.append((counted.counts, counted.following, np.asarray(counted.visits) @ payoffs))
        clock += length
        yield Sights(*(np.sum(each, axis=0) / length for each in zip(*parts, strict=True)))


def _program_key(setup: Setup, arms: int) -> ProgramKey:
    return trace_controller(setup.controller, setup.problem, arms, arms).program_key


def _watch(arms: ArmState, constants: Constants, ideal: Any, phase: Phase, *, ranges: int) -> tuple[ArmState, _Counted]:

    def look(move: Decided) -> _Counted:
        step = move.step
        follows = (move.actions == ideal_actions(ideal, step.flat(move.states), step)).astype(jnp.int32)
        id_range = constants.controller.places(move.memory, step).astype(jnp.int64) * ranges // step.width
        return _Counted(
            jnp.bincount(2 * move.states + follows, length=2 * step.states),
            jnp.bincount(id_range, follows, length=ranges),
            jnp.bincount(move.rows, length=len(constants.moves)),
        )

    def add(_: jax.Array, totals: _Counted, seen: _Counted) -> _Counted:
        return jax.tree.map(lambda total, by_lane: total + by_lane[0], totals, seen)

    sizes = (2 * constants.steps.states, ranges, len(constants.moves))
    nothing = _Counted(*(jnp.zeros(size, jnp.int64) for size in sizes))
    return loop.run_steps(arms, constants, phase, look, add, nothing, checked=True)
