"""An agent whose steps are each taken in a process of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.acting.agent import Agent
from rbjax.engines.per_arm import dynamics
from rbjax.errors import InputError, users_code
from rbjax.policies.faults import Fault
from rbjax.policies.interface import Controller, checked_memory, is_built_in, is_random_key
from rbjax.policies.premises import Premise
from rbjax.policies.step import Step
from rbjax.sampling import bits


class Checkpoint(NamedTuple):
    """The `steps` taken, the `leaves` of the policy's memory, and where newcomers join: its `end_of_queue`."""

    steps: int
    leaves: list[np.ndarray]
    end_of_queue: int | None


class LoneStep(NamedTuple):
    """Each arm's action, and whether the random breaking of a tie had a say in them."""

    actions: np.ndarray
    has_tie: bool


class ResumableAgent(Agent):
    """It can hand its checkpoint to another, or take a step that owes nothing to earlier ones."""

    def checkpoint(self) -> Checkpoint:
        """All that the next step needs."""
        with jax.enable_x64(True), users_code(f"{self._controller.display_name}.end_of_queue"):
            end = self._controller.end_of_queue(self._memory)
            return Checkpoint(self._clock, _plain_leaves(self._memory), None if end is None else int(end))

    def resume(self, checkpoint: Checkpoint, states: np.ndarray, sources: np.ndarray | None) -> None:
        """Goes on where another agent stopped. `sources` is as in `Controller.carried`, or None for the same arms."""
        self._begin(self._numbered(states))
        self._clock = checkpoint.steps
        with jax.enable_x64(True):
            fresh = _plain_leaves(self._memory)
            if sources is None:
                self._require_same(_forms(checkpoint.leaves), _forms(fresh))
                self._memory = self._worker.put(_like(self._memory, checkpoint.leaves))
            elif checkpoint.leaves and fresh:
                self._require_same(len(checkpoint.leaves), len(fresh))
                self._memory = self._worker.put(self._carried(_like(self._memory, checkpoint.leaves), sources))

    def _require_same(self, saved: object, expected: object) -> None:
        if saved != expected:
            raise InputError(f"{self._controller.display_name} now keeps a memory of another form.")

    def _carried(self, memory: Any, sources: np.ndarray) -> Any:
        name = self._controller.display_name
        with users_code(f"{name}.carried"):
            carried = self._controller.carried(memory, self._memory, sources)
        if carried is None:
            raise InputError(
                f"Arms have joined or left, and {name} has no method `carried` that adapts its memory to that."
            )
        return checked_memory(f"{name}.carried", self._memory, carried)

    def act_alone(self, states: np.ndarray) -> LoneStep | None:
        """The actions at any step, but for ties. None if the policy has a memory, or fails when it is told no step."""
        self._begin(states := self._numbered(states))
        controller = self._controller
        plans_by_step = self.problem.is_timed and is_built_in(controller) and Premise.STEPS in controller.premises()
        if plans_by_step or len(self.problem.b_by_step) > 1 or jax.tree.leaves(self._memory):
            return None
        try:
            usual, contrary = (self._without_clock(states, np.bool_(flag)) for flag in (False, True))
        except InputError:
            return None
        return LoneStep(usual, bool((usual != contrary).any()))

    def _without_clock(self, states: np.ndarray, contrary: np.bool_) -> np.ndarray:
        actions, fault = self._call(_act_without_clock, states, self._memory, contrary)
        fault.raise_if_any(self._controller)
        return np.array(actions)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Clockless(Step):
    """Has no clock, so a policy that asks for the time or for random numbers fails.

    Ties are broken as at the first step or, if it is `contrary`, as differently as can be.
    """

    contrary: jax.Array

    def activate(self, preferences: list[jax.Array], wanted: jax.Array) -> jax.Array:
        first = dynamics.at(Step(**{each.name: getattr(self, each.name) for each in fields(Step)}), 1)
        usual = first.activate(preferences, wanted) > 0
        return first.activate([*preferences, bits.marked(usual != self.contrary)], wanted)


def _act_without_clock(
    controller: Controller, blank: Step, states: jax.Array, memory: Any, contrary: jax.Array
) -> tuple[jax.Array, Fault]:
    actions, _ = dynamics.decide(controller, memory, states, _Clockless(**vars(blank), contrary=contrary))
    return actions, dynamics.fault(states, actions, dynamics.at(blank, 1))


def _plain_leaves(memory: Any) -> list[np.ndarray]:
    return [np.asarray(jax.random.key_data(leaf) if is_random_key(leaf) else leaf) for leaf in jax.tree.leaves(memory)]


def _like(memory: Any, plain: Sequence[np.ndarray]) -> Any:
    """Undoes `_plain_leaves`, for a memory of this structure."""

    def restored(old: Any, new: jax.Array) -> jax.Array:
        return jax.random.wrap_key_data(new, impl=jax.random.key_impl(old)) if is_random_key(old) else new

    return jax.tree.map(restored, memory, jax.tree.unflatten(jax.tree.structure(memory), map(jnp.asarray, plain)))


def _forms(leaves: Sequence[np.ndarray]) -> list[tuple[Any, ...]]:
    return [(leaf.dtype, leaf.shape) for leaf in leaves]
