"""What `record=` takes: users' observers, and the built-in outputs. A new one goes here, and in `BUILT_IN`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sized
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rbjax.arguments import labelled
from rbjax.engines.outputs import Output, RewardByStep
from rbjax.errors import InputError, choose
from rbjax.policies.step import Step


class Move(NamedTuple):
    """One step of one replication, as an `Observer` sees it.

    Attributes:
        states: [N]: each arm's state.
        actions: [N]: what it did.
        rewards: [N]: what it earned, with no discount.
        next_states: [N]: where it went.
        weight: What the step counts for in the result: discountᵗ, or in the long run 1/steps.

    Example:
        >>> rbjax.Move._fields
        ('states', 'actions', 'rewards', 'next_states', 'weight')
    """

    states: jax.Array
    actions: jax.Array
    rewards: jax.Array
    next_states: jax.Array
    weight: jax.Array


class Observer(ABC):
    """Your own output, from pure JAX functions of one replication. It sees the measured steps, and changes nothing.

    Example:
        >>> import jax.numpy as jnp
        >>> class Visits(rbjax.Observer):
        ...     def init(self, states, step):
        ...         return jnp.zeros(step.width)
        ...     def update(self, memory, move, step):
        ...         return memory + (move.states == 0)
        >>> problem = rbjax.load("three-state")
        >>> rbjax.simulate(problem, "id", 100, replications=64, record={"visits": Visits()}).recorded["visits"].shape
        (64, 100)
    """

    @abstractmethod
    def init(self, states: jax.Array, step: Step) -> Any:
        """The memory before the first measured step: any pytree of arrays. Here `step.width` is N."""

    @abstractmethod
    def update(self, memory: Any, move: Move, step: Step) -> Any:
        """The memory after this step, in the same shapes."""

    def result(self, memory: Any) -> Any:
        """What is recorded. By default it is the whole memory."""
        return memory


class ActionsByArm(Observer):
    """The number of steps at which each arm took any action but 0."""

    def init(self, states: jax.Array, step: Step) -> jax.Array:
        return jnp.zeros(step.width, jnp.int32)

    def update(self, memory: jax.Array, move: Move, step: Step) -> jax.Array:
        return memory + (move.actions > 0)


class RewardByArm(Observer):
    """Each arm's reward, as the objective counts it."""

    def init(self, states: jax.Array, step: Step) -> jax.Array:
        return jnp.zeros(step.width)

    def update(self, memory: jax.Array, move: Move, step: Step) -> jax.Array:
        return memory + move.weight * move.rewards


# An observer needs single arms. An `Output` is made from the tallies, and so runs on every engine.
Recordable = Observer | type[Output]
BUILT_IN: dict[str, Recordable] = {
    "actions_by_arm": ActionsByArm(),
    "reward_by_arm": RewardByArm(),
    "reward_by_step": RewardByStep,
}
RecordLike = str | Observer | Iterable[str | Observer] | Mapping[str, str | Observer]


def recording(record: RecordLike) -> dict[str, Recordable]:
    """From one name or observer, a list, or a dict with labels."""
    if isinstance(record, Sized) and not isinstance(record, str) and not len(record):
        return {}
    found = {}
    for label, item in labelled("record", record, _label).items():
        if not isinstance(item, str | Observer):
            raise InputError(
                f"record holds {item!r:.60}. Give an instance of an Observer, or one of: {', '.join(BUILT_IN)}."
            )
        if not label.isidentifier():
            raise InputError(f"record would hold {label!r}. Give a dict, with labels that are like Python's names.")
        found[label] = BUILT_IN[_label(item)] if isinstance(item, str) else item
    return found


def _label(item: object) -> str:
    return choose("output to record", item, BUILT_IN) if isinstance(item, str) else type(item).__name__
