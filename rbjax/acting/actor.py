"""Policies as pure functions, for users' own loops over an `Environment`."""

import operator
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from rbjax import startup
from rbjax.acting.environment import Environment, State
from rbjax.engines.per_arm import dynamics
from rbjax.errors import InputError
from rbjax.policies.counting.lane_rule import LaneRule
from rbjax.policies.interface import Controller, build, changed, with_parts
from rbjax.policies.names import PolicyLike, one_policy
from rbjax.policies.premises import Outline, Premise, misfit
from rbjax.problems.beliefs import ages_in
from rbjax.problems.model import Problem, require_problem
from rbjax.relaxation.solution import for_policies


class _Needs(NamedTuple):
    """The `premises` of an actor's controller, and the `outline` of its problem."""

    premises: Premise
    outline: Outline


@jax.tree_util.register_pytree_node_class
class Actor:
    """Any policy as a pytree with pure `init` and `act`, which work under `jit`, `vmap` and `scan`.

    Its random numbers come from the environment's state, so the key of `reset` decides them too.

    Args:
        problem: The environment's problem, or a model of it that has other transitions and rewards.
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
        startup.local_devices()
        problem = for_policies(require_problem(problem), problem.arms_or_default(arms))
        policy = one_policy(policy).policy
        if (ages := policy.ages_needed(problem)) > ages_in(problem.states):
            raise InputError(
                f"This policy remembers what it saw for {ages:,} steps, but an Environment of {problem.name} tells it "
                f"only {ages_in(problem.states):,}. Use simulate or Agent, which remember for as long as the policy."
            )
        controller = build(policy, problem)
        premises = reduce(operator.or_, (part.premises() for part in with_parts(controller)))
        self._controller, self._needs = jax.tree.map(jnp.asarray, controller), _Needs(premises, Outline.of(problem))

    def init(self, environment: Environment, state: State) -> Any:
        """The policy's memory before its first step."""
        return dynamics.remember(self._fitted(environment), state.states, dynamics.at(environment.context(state), 0))

    def act(self, memory: Any, environment: Environment, state: State) -> tuple[jax.Array, Any]:
        """Each arm's action in this state, and the new memory."""
        return dynamics.decide(self._fitted(environment), memory, state.states, environment.context(state))

    def _fitted(self, environment: Environment) -> Controller:
        """The controller, keeping to the environment's own costs and budgets."""
        tables, controller = environment._tables, self._controller
        if reason := misfit(*self._needs, tables.outline):
            raise InputError(
                f"The Actor's controller does not fit the problem of this Environment: {reason}. Make both from the "
                "same problem and arms, or from two that differ only in their transitions and rewards."
            )
        return changed(controller, terms=tables.terms) if isinstance(controller, LaneRule) else controller

    def tree_flatten(self) -> tuple[tuple[Controller], _Needs]:
        """For JAX."""
        return (self._controller,), self._needs

    @classmethod
    def tree_unflatten(cls, needs: _Needs, children: tuple[Controller]) -> "Actor":
        """For JAX."""
        actor = cls.__new__(cls)
        (actor._controller,), actor._needs = children, needs
        return actor
