"""How the arms of one replication start and move, under any actions."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines.limits import limits
from rbjax.errors import InputError, users_code
from rbjax.policies.interface import Controller, is_random_key
from rbjax.policies.step import Step
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.sampling import alias, streams
from rbjax.sampling.fusion import lookup, stage
from rbjax.sampling.streams import POLICY_STREAMS, Purpose

MAX_ARMS = 10**8
FAULTS = {
    1: "returned an action that the problem does not have",
    2: "broke a budget (under `exactly`, too few active arms break it too)",
}


class Starts(NamedTuple):
    """An alias table with a row for each kind of arm, and each arm's `given` state or −1."""

    table: np.ndarray
    given: np.ndarray

    @classmethod
    def of(cls, start: Start, width: int) -> "Starts":
        given = np.full(width, -1, np.int16)
        if start.states is not None:
            given[: len(start.states)] = start.states
        return cls(alias.alias_table(start.distribution), given)

    def draw(self, step: Step) -> jax.Array:
        kinds = jnp.zeros(step.width, jnp.int32) if step.types is None else step.types
        return jnp.where(self.given < 0, draw(self.table, kinds, step), self.given)


def draw(table: Any, rows: jax.Array, step: Step) -> jax.Array:
    """Each arm's next state, from its row of an alias table."""
    words = streams.words(step.keys[:, Purpose.MOVES], step.width, step.clock)
    return alias.draw(table, rows, words).astype(jnp.int32)


def blank_step(problem: Problem, arms: int, width: int, bits: int) -> Step:
    """A `Step` that still lacks its keys, costs and clock."""
    types = np.pad(problem.arm_types(arms), (0, width - arms)) if problem.types > 1 else None
    arrays: dict[str, Any] = {"arms": np.int32(arms), "limits": limits(problem, arms, width, bits), "types": types}
    arrays |= dict.fromkeys(("keys", "costs", "clock"))
    return Step(**arrays, width=width, states=problem.states, actions=problem.actions, unit_cost=problem.unit_cost)


def stream_keys(root: Any) -> Any:
    """[2, ..., streams] from root keys [2, ...]."""
    return streams.subkey(root[..., None], np.arange(Purpose.POLICY + POLICY_STREAMS))


def at(step: Step, clock: jax.Array | int) -> Step:
    return replace(step, clock=jnp.asarray(clock).astype(jnp.uint32))


def remember(controller: Controller, states: jax.Array, step: Step) -> object:
    with users_code(f"{type(controller).__name__}.init"):
        return jax.tree.map(jnp.asarray, controller.init(states, step))


def decide(controller: Controller, memory: object, states: jax.Array, step: Step) -> tuple[jax.Array, object]:
    """`controller.act`, with its output checked for shape and the padding's actions set to 0."""
    name = type(controller).__name__
    with users_code(f"{name}.act"):
        output = controller.act(memory, states, step)
    if not isinstance(output, tuple) or len(output) != 2:
        raise InputError(f"{name}.act must return a pair: (actions, memory).")
    actions = jnp.asarray(output[0])
    if actions.shape != states.shape or jnp.issubdtype(actions.dtype, jnp.floating):
        raise InputError(
            f"{name}.act returned actions of {actions.dtype}{list(actions.shape)}. "
            f"Return one integer for each entry of states, which has shape {list(states.shape)}."
        )
    old, new = (jax.tree.map(jnp.shape, held) for held in (memory, output[1]))
    if old != new:
        raise InputError(f"{name}.act changed its memory's shapes from {old} to {new}. Keep those of init.")
    kept = jax.tree.map(lambda before, after: _same_type(name, before, after), memory, output[1])
    return jnp.where(step.present, actions.astype(jnp.int32), 0), kept


def _same_type(name: str, before: jax.Array, after: jax.Array) -> jax.Array:
    wanted, got = (each.dtype if is_random_key(each) else jnp.result_type(each) for each in (before, after))
    has_key = is_random_key(before) or is_random_key(after)
    if not (wanted == got if has_key else np.can_cast(got, wanted, "same_kind")):
        raise InputError(f"{name}.act changed its memory from {wanted} to {got}. Have init return {got}.")
    return after if has_key else jnp.asarray(after, wanted)


def fault(states: jax.Array, actions: jax.Array, step: Step) -> jax.Array:
    """0 if the actions are allowed, and otherwise a key of FAULTS."""
    unknown = ((actions < 0) | (actions >= step.actions)).any()
    rows = stage(step.rows(states, jnp.clip(actions, 0, step.actions - 1)))
    spent = jnp.where(step.present[:, None], lookup(step.costs, rows), 0).sum(axis=0)
    return jnp.where(unknown, 1, jnp.where((spent > step.limits).any(), 2, 0)).astype(jnp.int32)
