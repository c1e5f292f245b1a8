"""Shows an observer the moves of a batch.

The engine only writes down each arm's states and actions, and the observer reads them in a program of its own. So it
works alike on every path, sees arrays with no padding, and cannot change a draw.
"""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines.interface import Batch, Call
from rbjax.engines.jobs import Phase, Records, Wanted
from rbjax.engines.observers import Move, Observer, Recordable
from rbjax.engines.outputs import Output
from rbjax.engines.per_arm import dynamics
from rbjax.engines.setup import Setup
from rbjax.engines.tracing import Traced, traced
from rbjax.errors import InputError, users_code
from rbjax.policies.interface import checked_memory
from rbjax.policies.step import Step
from rbjax.problems.model import Problem
from rbjax.programs import Unkeyed
from rbjax.sampling.fusion import at_clock, lookup
from rbjax.sampling.streams import Purpose, subkey
from rbjax.schedule import schedule_in_use

RECORDED = "recorded."  # Sets the names of users' records apart.
_ARMS_AT_ONCE = 2**17


def wanted_by_the_user(setup: Setup) -> tuple[Wanted, ...]:
    """The outputs for all that the setup is recording."""
    return tuple(
        Wanted(RECORDED + name, Observing if isinstance(each, Observer) else each)
        for name, each in setup.recording.items()
    )


class _Scene(NamedTuple):
    """What is the same in every replication: a `blank` step that lacks only its keys, and the `rewards` by step."""

    blank: Step
    rewards: Any

    @classmethod
    def of(cls, problem: Problem, arms: int) -> "_Scene":
        return cls(dynamics.blank_step(problem, arms, arms), problem.r_by_step.reshape(-1, problem.rows))

    def step(self, keys: jax.Array, clock: jax.Array | int) -> Step:
        return dynamics.at(replace(self.blank, keys=keys), clock)


class Observing(Output):
    """Holds the observer's memory for a few replications at a time, in `found`."""

    is_stepwise = reads_states = True

    def __init__(self, batch: Batch[Any], name: str) -> None:
        super().__init__(batch, name)
        setup, arms, label = batch.setup, batch.run.arms, name.removeprefix(RECORDED)
        self._scene, self._observer = batch.worker.shared(setup, _scene, arms), Unkeyed(setup.observers[label])
        self._program_key = setup.derived(traced_observer, label, arms).program_key
        room = max(_ARMS_AT_ONCE, batch.worker.schedule.arms_at_once) // arms
        lanes = min(1 << (batch.count - 1).bit_length(), max(room, 1))
        # Spare lanes repeat the last.
        self._lanes = np.minimum(np.arange(-(-batch.count // lanes) * lanes), batch.count - 1).reshape(-1, lanes)
        # Its random words are neither the policy's nor another observer's.
        roots = subkey(subkey(batch.keys(), Purpose.OBSERVERS), zlib.crc32(label.encode()))
        self._keys = np.moveaxis(dynamics.stream_keys(roots), 1, 0)
        states, clock = batch.states(), np.int32(1 + batch.run.burn_in)
        self.found = [self._call(_first_memories, self._keys[each], states[each], clock) for each in self._lanes]

    def add(self, call: Call) -> None:
        assert call.rows is not None
        batch, steps = self.batch, call.phase.steps
        rows = np.empty((batch.slots + 1, *call.rows.shape[1:]), call.rows.dtype)
        rows[:steps], rows[steps:] = call.rows, batch.states().astype(rows.dtype) * batch.setup.problem.actions
        weights = batch.weights(call.phase) / batch.run.steps_averaged
        self.found = [
            self._call(_updated, self._keys[each], rows[:, each], memories, call.phase.as_argument(), weights)
            for each, memories in zip(self._lanes, self.found, strict=True)
        ]

    def records(self) -> Records:
        parts, count = [self._call(_results, memories) for memories in self.found], self.batch.count
        return Records({self.name + name: np.concatenate([part[name] for part in parts])[:count] for name in parts[0]})

    def _call(self, program: Any, *arguments: Any) -> Any:
        worker, observer = self.batch.worker, self._observer
        return worker.call(program, self._scene, *arguments, observer=observer, program_key=self._program_key)


def _scene(setup: Setup, arms: int) -> _Scene:
    return _Scene.of(setup.problem, arms)


def _first_memories(scene: _Scene, keys: jax.Array, states: jax.Array, clock: jax.Array, *, observer: Unkeyed) -> Any:
    return jax.vmap(lambda own, first: _init(observer.value, first, scene.step(own, clock)))(keys, states)


def _updated(
    scene: _Scene, keys: jax.Array, rows: jax.Array, memories: Any, phase: Phase, weights: Any, *, observer: Unkeyed
) -> Any:
    """`rows` [slots + 1, lanes, N] ends with the states that the last step led to."""

    def one_step(index: jax.Array, before: Any) -> Any:
        def in_one_lane(memory: Any, own: jax.Array, now: jax.Array, following: jax.Array) -> Any:
            step = scene.step(own, phase.clock + index)
            return _update(observer.value, memory, _move(scene, step, now, following, weights[index]), step)

        return jax.vmap(in_one_lane)(before, keys, rows[index], rows[index + 1])

    return schedule_in_use().for_steps(phase.steps, one_step, memories)


def _results(scene: _Scene, memories: Any, *, observer: Unkeyed) -> Any:
    return jax.vmap(lambda memory: _result(observer.value, memory))(memories)


def _move(scene: _Scene, step: Step, now: jax.Array, following: jax.Array, weight: jax.Array) -> Move:
    states, next_states = (each.astype(jnp.int32) // step.actions % step.states for each in (now, following))
    actions = now.astype(jnp.int32) % step.actions
    rewards = lookup(at_clock(scene.rewards, step.clock), step.rows(states, actions))
    return Move(states, actions, rewards, next_states, weight)


def _init(observer: Observer, states: jax.Array, step: Step) -> Any:
    with users_code(f"{type(observer).__name__}.init"):
        return jax.tree.map(jnp.asarray, observer.init(states.astype(jnp.int32), step))


def _update(observer: Observer, memory: Any, move: Move, step: Step) -> Any:
    with users_code(method := f"{type(observer).__name__}.update"):
        return checked_memory(method, memory, observer.update(memory, move, step))


def _result(observer: Observer, memory: Any) -> dict[str, jax.Array]:
    """By the ending of each one's name, which is empty for a single array, and otherwise has its keys after dots."""
    with users_code(method := f"{type(observer).__name__}.result"):
        entries = jax.tree.leaves_with_path(jax.tree.map(jnp.asarray, observer.result(memory)))
    named = {"".join(f".{jax.tree_util.keystr((key,), simple=True)}" for key in path): each for path, each in entries}
    if not 0 < len(named) == len(entries) or any(getattr(each.dtype, "kind", "V") == "V" for each in named.values()):
        found = [f"{each.dtype} at result{jax.tree_util.keystr(path)}" for path, each in entries]
        raise InputError(f"{method} gives {found}. Have it return NumPy's types of number, under names that differ.")
    return named


def _traced(observer: Observer, problem: Problem, arms: int) -> Traced:
    def one_step(scene: _Scene, keys: jax.Array, rows: jax.Array, clock: jax.Array, weight: jax.Array) -> Any:
        step = scene.step(keys, clock)
        first = _init(observer, rows[0], step)
        updated = _update(observer, first, _move(scene, step, rows[1], rows[2], weight), step)
        # All three, or the text would leave out what reaches the result only at a later step.
        return _result(observer, updated), updated, first

    keys, rows = dynamics.stream_keys(np.zeros(2, np.uint32)), jax.ShapeDtypeStruct((3, arms), np.int32)
    scene = _Scene.of(problem, arms)
    return traced(one_step, scene, keys, rows, np.int32(1), np.float64(1))


def traced_observer(setup: Setup, label: str, arms: int) -> Traced:
    """What that observer of the setup computes for N arms."""
    return _traced(setup.observers[label], setup.problem, arms)


def bytes_recorded(recording: Mapping[str, Recordable], problem: Problem, arms: int, steps: int) -> int:
    """For one replication. Observers are traced to find out, so their mistakes show here."""
    observers = [each for each in recording.values() if isinstance(each, Observer)]
    if observers and arms > dynamics.MAX_ARMS:
        raise InputError(f"Single arms can be recorded up to N = {dynamics.MAX_ARMS:,}, not {arms:,}. Use fewer.")
    arrays = jax.tree.leaves([_traced(each, problem.first(arms), arms).shapes[0] for each in observers])
    by_step = 8 * steps * (len(recording) - len(observers))
    return by_step + sum(each.size * each.dtype.itemsize for each in arrays)
