"""The loop over steps for any controller, on the device. Simulations and single traces both run it.

Arrays over arms have a leading axis of *lanes*, one for each replication.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines.jobs import Phase
from rbjax.engines.per_arm import dynamics
from rbjax.engines.per_arm.dynamics import Starts
from rbjax.policies.faults import Fault
from rbjax.policies.interface import Controller
from rbjax.policies.step import Step
from rbjax.sampling.fusion import stage
from rbjax.schedule import schedule_in_use

Seen = TypeVar("Seen")


class Model(NamedTuple):
    """What never changes: the controller, the alias table of `moves`, each lane's blank step, and the `costs`."""

    controller: Any
    moves: Any
    steps: Step
    costs: Any
    # Where all lanes have the same kinds of arm, those are here once, and not in `steps`.
    types: Any = None


class Arms(NamedTuple):
    """What is carried from step to step: the `states`, the controller's `memory`, and its first `fault`."""

    states: Any
    memory: Any
    fault: Fault


class Decided(NamedTuple):
    """One step of one lane: each arm's state, action and row of the tables, and the new memory."""

    step: Step
    states: jax.Array
    actions: jax.Array
    rows: jax.Array
    memory: Any


def in_each_lane(function: Callable[..., Any], model: Model, clock: jax.Array, *arguments: Any) -> Any:
    """Calls `function` with each lane's `Step` at `clock`, and with that lane's part of the arguments."""

    def in_one_lane(blank: Step, *own: Any) -> Any:
        types = blank.types if model.types is None else model.types
        return function(dynamics.at(replace(blank, costs=model.costs, types=types), clock), *own)

    return jax.vmap(in_one_lane)(model.steps, *arguments)


def begin(model: Model, starts: Starts, start_table: Any) -> Arms:
    """Draws the arms from each lane's start. A model with no controller gets no memory."""

    def draw(step: Step, start: Starts) -> Arms:
        states = start.draw(start_table, step)
        memory = () if model.controller is None else dynamics.remember(model.controller, states, step)
        return Arms(states.astype(np.min_scalar_type(step.states - 1)), memory, Fault.none())

    return in_each_lane(draw, model, jnp.int32(0), starts)


def run_steps(
    arms: Arms,
    model: Model,
    phase: Phase,
    look: Callable[[Decided], Any],
    add: Callable[[jax.Array, Seen, Any], Seen],
    seen: Seen,
    *,
    checked: bool,
) -> tuple[Arms, Seen]:
    """Runs `phase`. At each step, `look` is shown each lane, and `add` puts what it saw in them all into `seen`.

    Only if the steps are `checked` is a fault noticed.
    """

    def in_one_lane(step: Step, arms: Arms) -> tuple[Arms, Any]:
        move, fault = _decide(model.controller, arms, step, checked)
        moved = dynamics.draw(model.moves, move.rows, step).astype(arms.states.dtype)
        return Arms(moved, move.memory, fault), look(move)

    def one_step(index: jax.Array, carried: tuple[Arms, Seen]) -> tuple[Arms, Seen]:
        arms, seen = carried
        arms, sights = in_each_lane(in_one_lane, model, phase.clock + index, arms)
        return arms, add(index, seen, sights)

    return schedule_in_use().for_steps(phase.steps, one_step, (arms, seen))


def _decide(controller: Controller, arms: Arms, step: Step, checked: bool) -> tuple[Decided, Fault]:
    states, fault = arms.states.astype(jnp.int32), arms.fault
    actions, memory = dynamics.decide(controller, arms.memory, states, step)
    if checked:
        fault = fault.unless_earlier(dynamics.fault(states, actions, step))
        actions = jnp.clip(actions, 0, step.actions - 1)
    return Decided(step, states, actions, stage(step.rows(states, actions)), memory), fault
