"""The `per_arm` engine for any controller and any problem: one array entry for each arm.

Values of N share a program when they round up to the same width, in the series 10, 20, 50, 100, ….
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines import dynamics, measures
from rbjax.engines.jobs import Batch, Job, Phase, Run, Setup, features, packed, same_from_any_start
from rbjax.engines.limits import cost_table
from rbjax.engines.tracing import TracedCode, traced_code
from rbjax.engines.worker import Hardware, Worker
from rbjax.errors import InputError
from rbjax.policies.interface import Controller
from rbjax.policies.step import Step
from rbjax.sampling.alias import alias_table
from rbjax.sampling.bits import LANES
from rbjax.sampling.fusion import lookup, stage

_ARM_STEPS_PER_CALL = 2**10  # In batches.
_FEW = 8
_WIDTHS = [digit * 10**power for power in range(1, 10) for digit in (1, 2, 5)]


def width_for(setup: Setup, arms: int) -> int:
    # Individuals have their own tables at each N, so there is no program to share.
    alone = setup.problem.population == "individuals"
    top = arms if alone else min(size for size in _WIDTHS if size >= arms)
    return -(-top // LANES) * LANES


def code_of(run: Run) -> TracedCode:
    """The code of the run's controller, traced at the width at which it runs."""
    return run.setup.derived(_code, width_for(run.setup, min(run.arms, dynamics.MAX_ARMS)))


@same_from_any_start
def _code(setup: Setup, width: int) -> TracedCode:
    problem = setup.problem
    arms = problem.types if problem.population == "individuals" else width
    return traced_code(setup.controller, problem, arms, width)


def kinship(run: Run, hardware: Hardware) -> Any:
    return run.setup.owner(_constants), width_for(run.setup, run.arms)


def plan(jobs: Sequence[Job], hardware: Hardware) -> list[tuple[list[Job], int]]:
    """Batches, and the number of replications that their program holds."""
    lanes = max(1, hardware.arms_at_once // width_for(jobs[0].run.setup, jobs[0].run.arms))
    share = hardware.share(sum(len(job.replications) for job in jobs))
    shrink = _FEW if hardware.staged else 2
    while lanes > 1 and lanes >= 2 * share:
        lanes = max(1, lanes // shrink)
    return [(batch, lanes) for batch in packed(jobs, lanes)]


class Held(NamedTuple):
    """What a batch carries from call to call."""

    states: jax.Array
    memory: Any
    faults: jax.Array


def _over_replications(function: Any, steps: Step, costs: jax.Array, clock: jax.Array, *held: Any) -> Any:
    return jax.vmap(lambda step, *rest: function(dynamics.at(replace(step, costs=costs), clock), *rest))(steps, *held)


def begin(controller: Controller, starts: dynamics.Starts, steps: Step, costs: jax.Array) -> Held:
    def one(step: Step, start: dynamics.Starts) -> Held:
        states = start.draw(step)
        return Held(
            states.astype(np.min_scalar_type(step.states - 1)),
            dynamics.remember(controller, states, step),
            jnp.int32(0),
        )

    return _over_replications(one, steps, costs, jnp.int32(0), starts)


def advance(
    held: Held,
    controller: Controller,
    moves: jax.Array,
    steps: Step,
    costs: jax.Array,
    measured: measures.Features,
    rewards: jax.Array,
    settings: jax.Array,
) -> tuple[Held, jax.Array, jax.Array | None]:
    """Runs some steps. Returns the totals [R, F] and, if there are kinds of arm, the `rewards` [R, W, bands]."""
    clock, count, measuring = settings

    def one(step: Step, held: Held) -> tuple[Held, jax.Array]:
        states, faults = held.states.astype(jnp.int32), held.faults
        actions, memory = dynamics.decide(controller, held.memory, states, step)
        if not controller.feasible_by_construction:
            faults = jnp.where(faults > 0, faults, dynamics.fault(states, actions, step))
            actions = jnp.clip(actions, 0, step.actions - 1)
        rows = stage(step.rows(states, actions))
        moved = dynamics.draw(moves, rows, step).astype(held.states.dtype)
        return Held(moved, memory, faults), or_padding(rows, step, len(rewards))

    def or_padding(index: jax.Array, step: Step, size: int) -> jax.Array:
        return jnp.where(step.present, index, size - 1).astype(np.min_scalar_type(size))

    def places(held: Held) -> jax.Array:
        each = jax.vmap(lambda step, states: or_padding(step.flat(states), step, len(measured.ends)))
        return each(steps, held.states).reshape(-1, LANES)

    def body(index: jax.Array, carried: tuple) -> tuple:
        held, totals, earned = carried
        held, rows = _over_replications(one, steps, costs, clock + index, held)
        if earned is not None:
            earned = earned + lookup(rewards, stage(rows))
        return (held, measures.tally(totals, measured.tables, lambda: rows.reshape(-1, LANES), measuring > 0), earned)

    first = places(held)
    totals = jnp.zeros((len(first), len(measured.unit)), jnp.int64)
    earned = None if steps.types is None else jnp.zeros((*held.states.shape, rewards.shape[1]), jnp.int64)
    held, totals, earned = lax.fori_loop(jnp.int32(0), count, body, (held, totals, earned))
    totals = measures.limbs(measures.with_ends(totals, measured.ends, first, places(held)))
    return held, totals.reshape(len(held.states), -1, *totals.shape[1:]).sum(axis=1), earned


class PerArm(Batch):
    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int) -> None:
        super().__init__(jobs)
        self.worker, self.setup = worker, jobs[0].run.setup
        width, self.features = width_for(self.setup, jobs[0].run.arms), self.setup.derived(features)
        self.code = code_of(jobs[0].run).program_key
        self.longest = _ARM_STEPS_PER_CALL * worker.hardware.arms_at_once // (lanes * width)
        blanks = [
            (self.setup.derived(_blank_step, job.run.arms, width), job.run.setup.derived(_starts, width))
            for job in jobs
        ]
        # Spare lanes repeat the last replication.
        lane = np.minimum(np.arange(lanes), self.count - 1)
        job = np.repeat(np.arange(len(jobs)), [len(job.replications) for job in jobs])[lane]
        steps, starts = jax.tree.map(lambda *values: np.stack(values)[job], *blanks)
        self.types = steps.types
        steps = replace(steps, keys=np.moveaxis(dynamics.stream_keys(self.keys()[:, lane]), 1, 0))
        controller, moves = worker.shared(self.setup, _constants)
        steps, costs = worker.put(steps), worker.shared(self.setup, _costs, width)
        measured, rewards = worker.shared(self.setup, features), worker.shared(self.setup, _reward_bands)
        self.constants = (controller, moves, steps, costs, measured, rewards)
        self.held = worker.call(begin, controller, starts, steps, costs, code=self.code)
        self.earned = None if self.types is None else np.zeros((lanes, width, rewards.shape[1], 2), np.int64)

    def advance(self, phase: Phase) -> np.ndarray:
        if phase.clock == 0:
            phase = phase._replace(clock=1, steps=phase.steps - 1)
        totals = np.zeros((self.count, len(self.features.unit), 2), np.int64)
        for chunk in phase.chunks(self.longest):
            settings = np.array([chunk.clock, chunk.steps, chunk.measuring], np.int32)
            self.held, more, earned = self.worker.call(advance, self.held, *self.constants, settings, code=self.code)
            totals = measures.carried(totals + np.asarray(more)[: self.count])
            if self.earned is not None and phase.measuring:
                self.earned += measures.limbs(np.asarray(earned))
            if (worst := np.asarray(self.held.faults).max()) > 0:
                raise InputError(
                    f"{type(self.setup.controller).__name__} {dynamics.FAULTS[worst]}. "
                    "rbjax.check_policy shows the step at which it does."
                )
            self.worker.report(chunk.steps)
        return totals

    def totals(self, tally: np.ndarray) -> np.ndarray:
        return self.features.of_limbs(tally)

    def reward_by_type(self) -> np.ndarray:
        assert self.earned is not None
        units, kinds = self.features.unit[self.features.feature_of == 0], self.setup.problem.types
        earned = (measures.from_limbs(self.earned[: self.count]) * units).sum(axis=-1)
        return np.array([np.bincount(types, each, kinds) for types, each in zip(self.types, earned, strict=False)])


@same_from_any_start
def _blank_step(setup: Setup, arms: int, width: int) -> Step:
    return dynamics.blank_step(setup.problem, arms, width, bits=64)


@same_from_any_start
def _constants(setup: Setup) -> tuple[Controller, np.ndarray]:
    return setup.controller, alias_table(setup.problem.P)


@same_from_any_start
def _costs(setup: Setup, width: int) -> np.ndarray:
    return cost_table(setup.problem, width)


@same_from_any_start
def _reward_bands(setup: Setup) -> np.ndarray:
    measured = setup.derived(features)
    return np.hstack(measured.tables)[:, measured.feature_of == 0]


def _starts(setup: Setup, width: int) -> dynamics.Starts:
    return dynamics.Starts.of(setup.start, width)
