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
from rbjax.policies.step import Step
from rbjax.sampling.fusion import stored
from rbjax.schedule import schedule_in_use

Seen = TypeVar("Seen")


class Constants(NamedTuple):
    """What never changes: the controller, the alias table of `moves`, and each lane's blank step."""

    controller: Any
    moves: Any
    steps: Step
    # Any fields of a `Step` that all lanes share are here once, and not in `steps`.
    shared: dict[str, Any]


class ArmState(NamedTuple):
    """What is carried from step to step: the `states`, the controller's `memory`, and its first `fault`."""

    states: Any
    memory: Any
    fault: Fault


def in_each_lane(function: Callable[..., Any], constants: Constants, clock: jax.Array, *arguments: Any) -> Any:
    """Calls `function` with each lane's `Step` at `clock`, and with that lane's part of the arguments."""

    def in_one_lane(blank: Step, *own: Any) -> Any:
        return function(dynamics.at(replace(blank, **constants.shared), clock), *own)

    return jax.vmap(in_one_lane)(constants.steps, *arguments)


def limits_at(constants: Constants, clock: jax.Array) -> jax.Array:
    """[lanes, L]."""
    return in_each_lane(lambda step: step.limits, constants, clock)


def begin(constants: Constants, starts: Starts, start_table: Any) -> ArmState:
    """Draws the arms from each lane's start. With no controller there is no memory."""

    def draw(step: Step, start: Starts) -> ArmState:
        states = start.draw(start_table, step)
        memory = () if constants.controller is None else dynamics.remember(constants.controller, states, step)
        return ArmState(states.astype(np.min_scalar_type(step.states - 1)), memory, Fault.none())

    return in_each_lane(draw, constants, jnp.int32(0), starts)


def run_steps(
    arms: ArmState,
    constants: Constants,
    phase: Phase,
    look: Callable[[Step, jax.Array, Any], Any],
    add: Callable[[jax.Array, Seen, Any], Seen],
    seen: Seen,
    *,
    checked: bool,
) -> tuple[ArmState, Seen]:
    """Runs `phase`. At each step, `look` is shown each lane's step, its arms' rows of the tables and its memory.

    Then `add` puts what it saw in all lanes into `seen`. Only if the steps are `checked` is a fault noticed.
    """

    def in_one_lane(step: Step, arms: ArmState) -> tuple[ArmState, Any]:
        states, fault = arms.states.astype(jnp.int32), arms.fault
        actions, memory = dynamics.decide(constants.controller, arms.memory, states, step)
        if checked:
            fault = fault.unless_earlier(dynamics.fault(states, actions, step))
            actions = jnp.clip(actions, 0, step.actions - 1)
        rows = stored(step.rows(states, actions))
        moved = dynamics.move(constants.moves, rows, step).astype(arms.states.dtype)
        return ArmState(moved, memory, fault), look(step, rows, memory)

    def one_step(index: jax.Array, carried: tuple[ArmState, Seen]) -> tuple[ArmState, Seen]:
        arms, seen = carried
        arms, sights = in_each_lane(in_one_lane, constants, phase.clock + index, arms)
        return arms, add(index, seen, sights)

    return schedule_in_use().for_steps(phase.steps, one_step, (arms, seen))
