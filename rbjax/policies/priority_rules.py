"""The controllers of priority policies: with one ranking of the states, or with one for each step."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rbjax.policies.counting.allocation import Allocation
from rbjax.policies.counting.count_rule import Context, CountRule
from rbjax.policies.counting.ranked import GroupRanks, RankedRule
from rbjax.policies.interface import changed
from rbjax.policies.premises import Premise
from rbjax.policies.step import Step
from rbjax.policies.traits import Priorities, Traits
from rbjax.problems.model import Problem
from rbjax.problems.timetable import at
from rbjax.sampling import alias
from rbjax.sampling.fusion import at_clock, lookup


def rule_for(scores: np.ndarray) -> CountRule:
    """For `scores` [T or 1, M, S]. Those below zero are activated only when they must be."""
    wishes = np.stack([scores < 0, scores >= 0], axis=-1).astype(float)
    if (scores == scores[0]).all():
        return PriorityRule.of(wishes[0], scores[0])
    rules = list(map(PriorityRule.of, wishes, scores))
    bits = max(rule.merit_bits for rule in rules)
    return PriorityByStep(_stacked([changed(rule, merit_bits=bits) for rule in rules]))


def _stacked(by_step: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *by_step)


def _at(stacked: Any, clock: Any) -> Any:
    """Undoes `_stacked` for one step, on the host if the clock is a plain number."""
    if isinstance(clock, int):
        return jax.tree.map(lambda table: at(table, clock - 1), stacked)
    return jax.tree.map(lambda table: at_clock(table, clock), stacked)


class PriorityRule(RankedRule):
    """A ranked rule whose wishes only say which states may be activated, so it follows no single-arm policy."""

    @property
    def engine_traits(self) -> Traits:
        return Traits(count_rule=self, priorities=self._priorities)

    def _priorities(self) -> Priorities:
        order, wanted = np.argsort(-self.merit, kind="stable"), np.count_nonzero(self.policy[..., 1])
        return Priorities(order[None], np.array([wanted]), np.diff(self.merit[order])[None] == 0)

    def followed(self) -> None:
        return None

    def wishing(self, problem: Problem) -> sparse.csr_array:
        """Each class has one wish, and so is one group."""
        return sparse.eye_array(len(self.merit), format="csr")

    def group_labels(self) -> np.ndarray:
        return np.vstack([np.indices((1, len(self.merit))).reshape(2, -1), self.policy[..., 1].ravel() > 0])

    def asks(self, askers: jax.Array, step: Step) -> jax.Array:
        # Each wish is certain, so any word draws it.
        return lookup(alias.draw(self.table[0], jnp.arange(len(self.merit)), jnp.uint32(0)) > 0, askers)


class PriorityByStep(CountRule):
    """Runs each step's own rule. The arrays of `rules` have a first axis of steps."""

    feasible_by_construction = True

    rules: PriorityRule

    @property
    def engine_traits(self) -> Traits:
        return Traits(count_rule=self, priorities=self._priorities)

    def _each(self) -> list[PriorityRule]:
        return [_at(self.rules, step + 1) for step in range(len(self.rules.merit))]

    def _priorities(self) -> Priorities:
        return Priorities(*map(np.concatenate, zip(*(rule._priorities() for rule in self._each()), strict=True)))

    def premises(self) -> Premise:
        return Premise.ALL & ~Premise.SLACK

    def may_take(self) -> np.ndarray:
        return self.rules.may_take()  # type: ignore[return-value]

    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        return _at(self.rules, step.clock).act(memory, states, step)

    def wishing(self, problem: Problem) -> sparse.csr_array:
        return _at(self.rules, 1).wishing(problem)

    def count_tables(self, problem: Problem) -> GroupRanks:
        tables = [rule.count_tables(problem) for rule in self._each()]
        seats = max(each.seat_count for each in tables)
        return _stacked([replace(each, seat_count=seats) for each in tables])

    def allocate_groups(self, tables: GroupRanks, memory: Any, groups: Any, context: Context) -> tuple[Allocation, Any]:
        return self.rules.allocate_groups(_at(tables, context.clock), memory, groups, context)
