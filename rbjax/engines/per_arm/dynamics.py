"""How the arms of one replication start and move, under any actions."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines.limits import cost_table, limits
from rbjax.engines.setup import Setup
from rbjax.errors import InputError, users_code
from rbjax.policies import faults
from rbjax.policies.faults import Fault
from rbjax.policies.interface import Controller, checked_memory
from rbjax.policies.step import Step
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.sampling import alias, streams
from rbjax.sampling.dealing import Deal
from rbjax.sampling.fusion import at_step, lookup, stored
from rbjax.sampling.streams import POLICY_STREAMS, Purpose

MAX_ARMS = 10**8


class Starts(NamedTuple):
    """One replication's start: each arm's `given` state or −1, and whether the others' is the uniform one.

    If it is not, they draw from the usual start of a `start_table`, which all replications share.
    """

    given: np.ndarray
    is_uniform: np.bool_

    @classmethod
    def of(cls, start: Start, width: int) -> "Starts":
        """The start of arrays of that width, before any dealing."""
        given = np.full(width, -1 if start.state is None else start.state, np.int16)
        if start.states is not None:
            given[: len(start.states)] = start.states
        return cls(given, np.bool_(start.is_uniform))

    @classmethod
    def by_lane(cls, setup: Setup, arms: int, width: int, roots: np.ndarray) -> "Starts":
        """With a leading axis of lanes, for the replications of N arms with the root keys `roots` [2, lanes]."""
        starts = jax.tree.map(lambda each: np.repeat(each[None], roots.shape[1], axis=0), cls.of(setup.start, width))
        if setup.start.is_dealt:
            starts.given[:, :arms] = Deal.of(setup.problem, setup.start, arms).states(roots)
        return starts

    def draw(self, table: Any, step: Step) -> jax.Array:
        """Each arm's first state."""
        kinds = jnp.zeros(step.width, jnp.int32) if step.types is None else step.types
        drawn = draw(table, jnp.where(self.is_uniform, len(table) - 1, kinds), step)
        return jnp.where(self.given < 0, drawn, self.given)


def start_table(usual: Start) -> np.ndarray:
    """The alias table of the usual start, with a row for each kind of arm, and then a row for the uniform start."""
    states = usual.distribution.shape[1]
    return alias.alias_table(np.vstack([usual.distribution, np.full(states, 1 / states)]))


def draw(table: Any, rows: jax.Array, step: Step) -> jax.Array:
    """Each arm's next state, from its row of an alias table."""
    return alias.draw_each(table, rows, step.keys[:, Purpose.MOVES], step.clock).astype(jnp.int32)


def move_table(moves: np.ndarray) -> np.ndarray:
    """The alias table [T or 1, M·S·A, columns] of the transitions by step."""
    table = alias.alias_table(moves)
    return table.reshape(len(moves), -1, table.shape[1])


def move(table: Any, rows: jax.Array, step: Step) -> jax.Array:
    """Each arm's next state, from its row of a `move_table`."""
    return draw(*at_step(table, step.time, rows), step)


def blank_step(problem: Problem, arms: int, width: int, bits: int = 64) -> Step:
    """A `Step` that still lacks its keys and clock."""
    types = np.pad(problem.arm_types(arms), (0, width - arms)) if problem.types > 1 else None
    arrays: dict[str, Any] = {"arms": np.int32(arms), "limits_by_step": limits(problem, arms, width, bits)}
    arrays |= {"types": types, "costs": cost_table(problem, width, bits), "keys": None, "clock": None}
    return Step(**arrays, width=width, states=problem.states, actions=problem.actions, unit_cost=problem.unit_cost)


def stream_keys(root: Any) -> Any:
    """[2, ..., streams] from root keys [2, ...]."""
    return streams.subkey(root[..., None], np.arange(Purpose.POLICY + POLICY_STREAMS))


def first_replication_keys(seed: int, arms: int) -> Any:
    """The `stream_keys` of replication 0."""
    return stream_keys(streams.replication_keys(seed, arms, [0])[:, 0])


def at(step: Step, clock: jax.Array | int) -> Step:
    """The same replication at another clock."""
    return replace(step, clock=jnp.asarray(clock).astype(jnp.uint32))


def remember(controller: Controller, states: jax.Array, step: Step) -> object:
    """`controller.init`, with its memory made into arrays."""
    with users_code(f"{controller.display_name}.init"):
        return jax.tree.map(jnp.asarray, controller.init(states, step))


def decide(controller: Controller, memory: object, states: jax.Array, step: Step) -> tuple[jax.Array, object]:
    """`controller.act`, with its output checked for shape and the padding's actions set to 0."""
    name = controller.display_name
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
    return jnp.where(step.present, actions.astype(jnp.int32), 0), checked_memory(f"{name}.act", memory, output[1])


def fault(states: jax.Array, actions: jax.Array, step: Step) -> Fault:
    """What is wrong with these actions, if anything."""
    unknown = ((actions < 0) | (actions >= step.actions)).any()
    rows = stored(step.rows(states, jnp.clip(actions, 0, step.actions - 1)))
    costs = jnp.where(step.present[:, None], lookup(step.costs, rows), 0)
    spent = costs.sum(axis=0)
    kind = jnp.where((spent > step.limits).any(), faults.BROKEN_BUDGET, faults.NO_FAULT)
    kind = jnp.where(unknown, faults.UNKNOWN_ACTION, kind)
    kind = jnp.where(~unknown & (costs[:, 0] < 0).any(), faults.UNAVAILABLE, kind)
    kind = jnp.where((actions == faults.MISCOUNTED_ACTION).any(), faults.MISCOUNTED, kind)
    return Fault(kind.astype(jnp.int32), step.time)
