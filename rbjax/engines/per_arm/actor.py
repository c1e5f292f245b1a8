"""Policies as pure functions, for users' own loops over an `Environment`."""

from typing import Any

import jax
import jax.numpy as jnp

from rbjax.engines.per_arm import dynamics
from rbjax.engines.per_arm.environment import Environment, State
from rbjax.policies.interface import Controller, build
from rbjax.policies.names import PolicyLike, one_policy
from rbjax.problems.model import Problem, require_problem
from rbjax.relaxation.solution import for_policies


@jax.tree_util.register_pytree_node_class
class Actor:
    """Any policy as a pytree with pure `init` and `act`, which work under `jit`, `vmap` and `scan`.

    Its random numbers come from the environment's state, so the key of `reset` decides them too.

    Args:
        problem: The environment's problem.
        policy: A policy or its name, as in `simulate`.
        arms: N. It matters only if the problem lists individuals, or has a horizon or a discount.

    Example:
        >>> import jax
        >>> problem = rbjax.load("three-state")
        >>> environment, actor = rbjax.Environment(problem, arms=5), rbjax.Actor(problem, "whittle")
        >>> state = environment.reset(jax.random.key(0))
        >>> actions, memory = jax.jit(actor.act)(actor.init(environment, state), environment, state)
        >>> int(actions.sum())
        2
    """

    def __init__(self, problem: Problem, policy: PolicyLike = "id", arms: float | None = None) -> None:
        problem = for_policies(require_problem(problem), problem.arms_or_default(arms))
        self._controller = jax.tree.map(jnp.asarray, build(one_policy(policy).policy, problem))

    def init(self, environment: Environment, state: State) -> Any:
        """The policy's memory before its first step."""
        return dynamics.remember(self._controller, state.states, dynamics.at(environment.context(state), 0))

    def act(self, memory: Any, environment: Environment, state: State) -> tuple[jax.Array, Any]:
        """Each arm's action in this state, and the new memory."""
        return dynamics.decide(self._controller, memory, state.states, environment.context(state))

    def tree_flatten(self) -> tuple[tuple[Controller], None]:
        """For JAX."""
        return (self._controller,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Controller]) -> "Actor":
        """For JAX."""
        actor = cls.__new__(cls)
        (actor._controller,) = children
        return actor
