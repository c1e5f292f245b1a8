"""A policy in use: states in, actions out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from rbjax.engines.per_arm import dynamics
from rbjax.engines.tracing import trace_controller
from rbjax.engines.worker import Worker
from rbjax.errors import InputError, seed_number, whole_number
from rbjax.policies.faults import Fault
from rbjax.policies.interface import Controller, build
from rbjax.policies.names import PolicyLike, one_policy
from rbjax.policies.step import Step
from rbjax.problems import validation
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.observed import ages_needed, by_name, lengthened
from rbjax.programs import NO_CONTROLLER
from rbjax.relaxation.solution import for_policies


class Agent:
    """Runs a policy on real arms. Call `act` once a step: the agent keeps the policy's memory.

    Arms of several kinds are listed kind by kind, as in its attribute `types`.

    Args:
        problem: The arms and their budgets.
        policy: A policy or its name, as in `simulate`.
        arms: N.
        seed: Decides every random draw.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> rbjax.Agent(problem, "whittle", arms=5).act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def __init__(
        self, problem: Problem, policy: PolicyLike = "id", arms: float | None = None, *, seed: int = 0
    ) -> None:
        self.arms = whole_number("arms", require_problem(problem).arms_or_default(arms), 1, dynamics.MAX_ARMS)
        self._given, self._policy = problem.first(self.arms), one_policy(policy).policy
        self._keys = dynamics.first_replication_keys(seed_number(seed), self.arms)
        self._worker, self._clock, self._memory = Worker.on_first_device(), 0, None
        begun = for_policies(problem, self.arms)
        self.types = begun.arm_types(self.arms)
        self._build_for(lengthened(begun, self._policy.ages_needed(begun)))

    def _build_for(self, problem: Problem) -> None:
        self.problem, self._program_key = problem, NO_CONTROLLER
        with jax.enable_x64(True):
            self._controller = self._worker.put(build(self._policy, problem))
            self._blank = self._worker.put(replace(dynamics.blank_step(problem, self.arms, self.arms), keys=self._keys))

    def act(self, states: ArrayLike | Sequence[str]) -> np.ndarray:
        """This step's action for each arm, given each arm's state by number or by name."""
        if isinstance(states, jax.core.Tracer):
            raise InputError(
                "An Agent keeps its memory on the host, so it cannot run under jit. Use rbjax.Actor there."
            )
        if self.problem.is_timed and self._clock == self.problem.steps:
            raise InputError(
                f"All {self._clock:,} steps that count in {self.problem.name} are over. To go on, make a new Agent "
                "for problem.replace(start=states)."
            )
        checked = self._numbered(states, steps_ahead=0 if self._clock else self.problem.horizon or 0)
        if self._clock == 0:
            self._begin(checked)
        actions, memory, fault = self._call(_act, checked, self._memory, np.uint32(self._clock + 1))
        fault.raise_if_any(self._controller)
        self._clock, self._memory = self._clock + 1, memory
        return np.array(actions)

    def _numbered(self, states: Any, steps_ahead: int = 0) -> np.ndarray:
        """Checked. Chains of beliefs grow until they hold the ages that these states reach in so many steps."""
        if self.problem.hidden and np.shape(states) == (self.arms,):
            states = by_name(states, self._given)
            if self.problem.horizon and (longer := self._with_room_for(states, steps_ahead)) is not self.problem:
                self._build_for(longer)
                self._program_key = trace_controller(self._controller, longer, self.arms, self.arms).program_key
        return validation.states("states", self.problem.numbers_of("states", states), self.arms, self.problem.states)

    def _with_room_for(self, states: Any, steps_ahead: int) -> Problem:
        """A policy's memory may hold the numbers of states, so those stay once it has one."""
        problem, hidden = self.problem, self.problem.hidden
        assert hidden is not None
        if jax.tree.leaves(self._memory) or math.isinf(hidden.oldest(states)):
            return problem
        return lengthened(problem, ages_needed(hidden, problem.fractions, max(steps_ahead - 1, 0), states))

    def _begin(self, states: np.ndarray) -> None:
        """Makes the memory before the first step."""
        self._program_key = trace_controller(self._controller, self.problem, self.arms, self.arms).program_key
        self._memory = self._call(_first_memory, states)

    def _call(self, function: Callable[..., Any], states: np.ndarray, *others: Any) -> Any:
        with jax.enable_x64(True):
            given = (self._controller, self._blank, states, *others)
            return self._worker.call(function, *given, program_key=self._program_key)


def _first_memory(controller: Controller, blank: Step, states: jax.Array) -> Any:
    return dynamics.remember(controller, states, dynamics.at(blank, 0))


def _act(controller: Controller, blank: Step, states: jax.Array, memory: Any, clock: Any) -> tuple[Any, Any, Fault]:
    step = dynamics.at(blank, clock)
    actions, memory = dynamics.decide(controller, memory, states, step)
    return actions, memory, dynamics.fault(states, actions, step)
