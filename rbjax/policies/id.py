"""The ID policy, and its twin with a fresh random order at each step.

Each arm draws an ideal action from the single-arm policy. The longest prefix of the order whose ideal
actions fit every limit takes them. The rest take action 0, or action 1 if too many wanted to be passive.
Hong, Xie, Chen and Wang, arXiv 2402.05689; with K budgets, Zhang, Hong and Wang, arXiv 2502.06072. The
latter reassign the IDs by intervals. Here they are shuffled, as in the blog post of Hong et al.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from rbjax.policies.counting.allocation import Allocation, RandomOrder
from rbjax.policies.counting.count_rule import Context, CountRule, block_diagonal, real_costs
from rbjax.policies.counting.ranked import RankedRule
from rbjax.policies.interface import Controller
from rbjax.policies.premises import Premise
from rbjax.policies.single_arm import Following, action_table, ideal_actions, on_average
from rbjax.policies.step import Step
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem
from rbjax.sampling import bits
from rbjax.sampling.fusion import lookup, stored

_HALVINGS = 25  # About as many as it takes to find the cut in a random order.


@dataclass(frozen=True, eq=False, kw_only=True)
class ID(Following):
    """Grants ideal actions in ID order.

    Args:
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        single_arm_policy: Your own π in place of the LP's: [S, A], or with two actions the chance of being active in
            each state.
        shuffle: Whether arms of several kinds are shuffled first, once in each replication.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.ID(), arms=5)
        >>> agent.act([0, 0, 0, 0, 0]).tolist()
        [1, 1, 0, 0, 0]
    """

    shuffle: bool = True

    def build(self, problem: Problem) -> Controller:
        policy = self.probabilities(problem)
        return IdRule(policy, action_table(policy), shuffle=bool(self.shuffle) and problem.types > 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomTiebreak(Following):
    """Grants ideal actions in a new random order at each step.

    Args:
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        single_arm_policy: Your own π in place of the LP's: [S, A], or with two actions the chance of being active in
            each state.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.RandomTiebreak(), arms=5)
        >>> agent.act([2, 0, 2, 0, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def build(self, problem: Problem) -> Controller:
        policy = self.probabilities(problem)
        return RankedRule.of(policy) if problem.unit_cost else RandomOrderRule.of(policy)


class _PrefixRule(Controller):
    """Follows `policy` [M, S, A], whose alias `table` draws the ideal actions."""

    feasible_by_construction = True

    policy: np.ndarray
    table: np.ndarray

    def followed(self) -> np.ndarray:
        return self.policy

    def premises(self) -> Premise:
        return Premise.SIZES | Premise.STEPS | Premise.AVAILABILITY

    def may_take(self) -> np.ndarray:
        return on_average(self.policy) > 0


class _Order(NamedTuple):
    """The `arms` in the order of service, and each arm's `places` in it."""

    arms: jax.Array
    places: jax.Array


class IdRule(_PrefixRule):
    """Serves the arms in one order, which it draws at the start if it is to `shuffle`."""

    shuffle: bool = field(metadata={"static": True})

    @property
    def engine_traits(self) -> Traits:
        return Traits(has_fixed_order=True, shuffles=self.shuffle)

    def init(self, states: jax.Array, step: Step) -> Any:
        if not self.shuffle:
            return ()
        places = jnp.arange(step.width, dtype=jnp.int32)
        order = lax.sort((shuffling_words(step), places))[1]
        narrow = np.min_scalar_type(step.width)
        return _Order(order.astype(narrow), jnp.zeros_like(order).at[order].set(places).astype(narrow))

    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        # Written out in one byte, since it is used twice and is costly to draw.
        ideal = ideal_actions(self.table, step.flat(states), step).astype(np.min_scalar_type(step.actions))
        ideal = lax.optimization_barrier(ideal).astype(jnp.int32)
        rows = stored(step.rows(states, ideal))
        if self.shuffle:
            rows = stored(lookup(rows, memory.arms.astype(jnp.int32)))
        cut, exceeded = first_refused(step.costs, jnp.pad(rows, (0, -step.width % bits.MASK_SIZE)), step.limits)
        refusal = exceeded[1].astype(jnp.int32) if step.unit_cost else 0
        return jnp.where(self.places(memory, step) < cut, ideal, refusal), memory

    def places(self, memory: Any, step: Step) -> jax.Array:
        return memory.places.astype(jnp.int32) if self.shuffle else super().places(memory, step)

    def carried(self, memory: _Order, fresh: _Order, sources: np.ndarray) -> _Order:
        """Newcomers take their places in the fresh order, and the others fill the rest in their old order."""
        arms, stayed = np.array(fresh.arms), np.flatnonzero(sources >= 0)
        arms[sources[arms] >= 0] = stayed[np.argsort(memory.places[sources[stayed]])]
        return _Order(jnp.asarray(arms), jnp.asarray(np.argsort(arms).astype(arms.dtype)))


def shuffling_words(step: Step) -> jax.Array:
    """Arms are served in the order of these, and of their own numbers where two are equal. So padding comes last."""
    return jnp.where(step.present, step.words(1), jnp.uint32(2**32 - 1))


def first_refused(costs: Any, rows: jax.Array, limits: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The place of the first arm that does not fit, or the end, and the limits that it passes.

    The arms ask for these `rows` of `costs`, and fill whole blocks. Only the block that holds the cut is searched.
    """
    blocks = rows.reshape(-1, bits.MASK_SIZE)
    block, room, _ = _first_overflow(lookup(costs, blocks).sum(axis=1, dtype=costs.dtype), limits)
    offset, _, exceeded = _first_overflow(lookup(costs, blocks[block]), room)
    return stored(jnp.where(exceeded.any(), block * bits.MASK_SIZE + offset, len(rows))), exceeded


def _first_overflow(costs: jax.Array, limits: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The first row of `costs` that does not fit, the room left before it, and the limits it exceeds."""
    spent = stored(jnp.cumsum(stored(costs), axis=0))
    row = stored(jnp.minimum((spent <= limits).all(axis=1).sum(dtype=jnp.int32), len(costs) - 1))
    return row, limits - spent[row] + costs[row], spent[row] > limits


class _Halving(NamedTuple):
    """The masks of the arms `granted` and `undecided`, the `room` left in each budget, and the number of the `turn`."""

    granted: jax.Array
    undecided: jax.Array
    room: jax.Array
    turn: jax.Array


class RandomOrderRule(_PrefixRule, CountRule):
    """Serves the arms in a new random order at each step, under any costs."""

    @classmethod
    def of(cls, policy: np.ndarray) -> "RandomOrderRule":
        """The rule that follows `policy` [M, S, A]."""
        return cls(policy, action_table(policy))

    def premises(self) -> Premise:
        return super().premises() | Premise.SLACK

    def wishing(self, problem: Problem) -> sparse.csr_array:
        return block_diagonal(on_average(self.policy).reshape(-1, 1, problem.actions))

    def count_tables(self, problem: Problem) -> np.ndarray:
        """The costs of each group's wish."""
        return real_costs(problem).reshape(problem.rows, -1)

    def allocate_groups(self, tables: Any, memory: Any, groups: Any, context: Context) -> tuple[Allocation, Any]:
        return RandomOrder(groups, tables, context.limits, self.policy.shape[-1]), memory

    def draws(self, branches: int) -> int:
        return branches + _HALVINGS * math.prod(self.policy.shape[-3:])

    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        """Reveals only as much of the order as it takes: coin flips halve the arms still undecided."""
        ideal = ideal_actions(self.table, step.flat(states), step).astype(jnp.int32)
        costs = stored(lookup(step.costs, stored(step.rows(states, ideal))))
        present = bits.marked(step.present)

        def halve(so_far: _Halving) -> _Halving:
            front = so_far.undecided & bits.coin_flips(step.stream(1), len(present), step.clock, so_far.turn)
            left = so_far.room - bits.weigh(front, costs)
            if_fits = (so_far.granted | front, so_far.undecided ^ front, left)
            otherwise = (so_far.granted, front, so_far.room)
            granted, undecided, room = (
                jnp.where((left >= 0).all(), *pair) for pair in zip(if_fits, otherwise, strict=True)
            )
            return _Halving(granted, undecided, room, so_far.turn + 1)

        # The undecided arms never all fit, so the last one left is the first to be refused.
        undecided = jnp.where((bits.weigh(present, costs) <= step.limits).all(), 0, present)
        start = _Halving(present ^ undecided, undecided, step.limits, jnp.uint32(0))
        granted = lax.while_loop(lambda so_far: bits.size(so_far.undecided) > 1, halve, start).granted
        return jnp.where(bits.unpack(granted, step.width) > 0, ideal, 0), memory
