"""Policies that look at nothing, against which the others are measured."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.errors import InputError
from rbjax.policies.counting.count_rule import Context
from rbjax.policies.counting.lane_rule import LaneRule, Terms
from rbjax.policies.interface import Controller, Policy
from rbjax.policies.premises import Premise
from rbjax.policies.step import Step
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem, require_bandit


@dataclass(frozen=True)
class RoundRobin(Policy):
    """Activates the next B arms in ID order at each step, and starts again after the last. It passes over those that
    cannot act.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.RoundRobin(), arms=5)
        >>> [agent.act([0] * 5).tolist() for _ in range(3)]
        [[1, 1, 0, 0, 0], [0, 0, 1, 1, 0], [1, 0, 0, 0, 1]]
    """

    def build(self, problem: Problem) -> Controller:
        require_bandit(problem, "RoundRobin")
        return _TakingTurns() if problem.available is None else _TakingTurnsWhereAble()


class _TakingTurns(Controller):
    """Its memory is the ID of the next arm to serve."""

    feasible_by_construction = True

    def premises(self) -> Premise:
        return Premise.UNIT_COST | Premise.AVAILABILITY

    def end_of_queue(self, memory: jax.Array) -> int:
        return int(memory)

    def carried(self, memory: jax.Array, fresh: jax.Array, sources: np.ndarray) -> np.int32:
        """The first arm to stay of those whose turn was still to come. If none does, the round begins again."""
        return np.int32(np.argmax(sources >= int(memory)))

    def init(self, states: jax.Array, step: Step) -> jax.Array:
        return jnp.int32(0)

    def act(self, memory: jax.Array, states: jax.Array, step: Step) -> tuple[jax.Array, jax.Array]:
        ids, budget = jnp.arange(step.width, dtype=jnp.int32), step.budget.astype(jnp.int32)
        wait = jnp.where(ids < memory, ids + step.arms, ids) - memory
        return wait < budget, (memory + budget) % step.arms


class _TakingTurnsWhereAble(_TakingTurns):
    """Slower, since it must count the arms that can act."""

    def premises(self) -> Premise:
        return Premise.UNIT_COST

    def act(self, memory: jax.Array, states: jax.Array, step: Step) -> tuple[jax.Array, jax.Array]:
        ids, able = jnp.arange(step.width, dtype=jnp.int32), step.available(states)
        place = jnp.cumsum(able, dtype=jnp.int32) - 1 - (able & (ids < memory)).sum(dtype=jnp.int32)
        served = able & (jnp.where(ids < memory, place + able.sum(dtype=jnp.int32), place) < step.budget)
        passed = jnp.where(served, jnp.where(ids < memory, ids + step.arms, ids) + 1, memory).max()
        return served, passed % step.arms


@dataclass(frozen=True)
class Passive(Policy):
    """Gives every arm action 0: what happens if nothing is done.

    Example:
        >>> rbjax.Agent(rbjax.load("adherence"), rbjax.policies.Passive(), arms=5).act([0] * 5).tolist()
        [0, 0, 0, 0, 0]
    """

    def build(self, problem: Problem) -> Controller:
        if problem.spends_exactly and problem.has_budget:
            raise InputError(
                f"passive spends nothing, but {problem.name} must spend its budget. Use constraint at_most."
            )
        return _Resting(terms=Terms.of(problem))


class _Resting(LaneRule):
    feasible_by_construction = True

    @property
    def engine_traits(self) -> Traits:
        return Traits(count_rule=self)

    def premises(self) -> Premise:
        return Premise.SLACK

    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        return groups[:, None] * (jnp.arange(self.terms.costs.shape[1]) == 0), memory

    def init(self, states: jax.Array, step: Step) -> Any:
        return ()

    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        return jnp.zeros_like(states), memory
