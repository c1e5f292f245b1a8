"""A policy in use: states in, actions out."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from rbjax.engines import dynamics
from rbjax.engines.environment import Environment, State
from rbjax.engines.tracing import traced_code
from rbjax.engines.worker import Hardware, Worker
from rbjax.errors import InputError
from rbjax.objectives.settings import Settings
from rbjax.policies.interface import Controller, build
from rbjax.problems import validation
from rbjax.problems.model import Problem
from rbjax.sampling.streams import replication_keys
from rbjax.studies import cells as grid


class Agent:
    """Runs a policy on real arms. Call `act` once a step: the agent keeps the policy's memory.

    Arms of several kinds are listed kind by kind, as in `types`.
    """

    def __init__(self, problem: Problem, policy: Any = "id", arms: int | None = None, *, seed: int = 0) -> None:
        cell = grid.single(problem, policy, arms)
        self.problem, self.arms = cell.problem.first(cell.arms), cell.arms
        self.types = self.problem.arm_types(self.arms)
        worker, self._keys = one_replication(seed, self.arms)
        with jax.enable_x64(True):
            constants = worker.put((Environment(self.problem, self.arms, "uniform"), build(cell.policy, self.problem)))
        self._call, self._constants = worker.call, constants
        self._clock, self._memory = 0, None
        self._code: Hashable = None

    def act(self, states: ArrayLike) -> np.ndarray:
        """This step's action for each arm, given each arm's state."""
        checked = validation.states("states", states, self.arms, self.problem.states)
        state: Any = partial(State, checked, self._keys)
        with jax.enable_x64(True):
            if self._clock == 0:
                self._code = traced_code(self._constants[1], self.problem, self.arms, self.arms).program_key
                self._memory = self._call(first_memory, *self._constants, state(np.uint32(0)), code=self._code)
            now = state(np.uint32(self._clock + 1))
            actions, memory, fault = self._call(act, *self._constants, now, self._memory, code=self._code)
        if fault:
            raise InputError(f"{type(self._constants[1]).__name__} {dynamics.FAULTS[int(fault)]}.")
        self._clock, self._memory = self._clock + 1, memory
        return np.array(actions)


def one_replication(seed: int, arms: int) -> tuple[Worker, Any]:
    """A worker on the first device, and the keys of the streams of replication 0."""
    hardware, root = Hardware.local(), replication_keys(Settings.of({"seed": seed}).seed, arms, [0])[:, 0]
    return Worker(hardware, hardware.devices[0]), dynamics.stream_keys(root)


def first_memory(environment: Environment, controller: Controller, state: State) -> Any:
    return dynamics.remember(controller, state.states, dynamics.at(environment.context(state), 0))


def act(
    environment: Environment, controller: Controller, state: State, memory: Any
) -> tuple[jax.Array, Any, jax.Array]:
    """The actions, the new memory, and the fault if there is one."""
    step = environment.context(state)
    actions, memory = dynamics.decide(controller, memory, state.states, step)
    return actions, memory, dynamics.fault(state.states, actions, step)
