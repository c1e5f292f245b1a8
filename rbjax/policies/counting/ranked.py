"""The count rule behind the classic policies for restless bandits: rank the arms, and fill the budget rank by rank.

An arm's wish is its ideal action. Groups are ranked by whether they ask to be active, then by protection (a protected
arm is the last to be overruled), then by an order on states. As many arms as asked are activated, as far as the limits
allow, with ties at random. The ranking is stated once, and serves single arms and counts alike.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rbjax.policies.counting.allocation import Allocation, Settled, Tie, two_actions
from rbjax.policies.counting.count_rule import Context, CountRule, block_diagonal
from rbjax.policies.premises import Premise
from rbjax.policies.single_arm import action_table, ideal_actions, on_average, varies_by_step
from rbjax.policies.step import Step
from rbjax.problems.model import Problem
from rbjax.sampling import bits
from rbjax.sampling.fusion import lookup, running_totals, stored
from rbjax.schedule import rounded_up


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GroupRanks:
    """`order` lists the groups from the highest rank down. In it, group g's rank runs from `first[g]` to `stop[g]`.

    The first `asking_count` groups ask to be active. Those of one rank that can hold arms have different
    `seats`, of which there are `seat_count`. So there are ties only if that is more than 1.
    """

    order: np.ndarray
    first: np.ndarray
    stop: np.ndarray
    asking_count: np.int32
    seats: np.ndarray
    seat_count: int = field(metadata={"static": True})


class Decision(NamedTuple):
    """What each arm does, and what it wished to do."""

    actions: jax.Array
    ideal: jax.Array


class RankedRule(CountRule):
    """`policy` [M, S, 2] gives the ideal actions, and `table` draws them.

    A higher `merit` [M·S] is activated sooner.
    """

    feasible_by_construction = True

    policy: np.ndarray
    table: np.ndarray
    merit: np.ndarray
    merit_bits: int = field(kw_only=True, metadata={"static": True})

    @classmethod
    def of(cls, policy: np.ndarray, scores: np.ndarray | None = None, **others: Any) -> Self:
        """The rule that ranks states by `scores` [M, S], or all alike. `others` are the fields of a subclass."""
        scores = np.zeros(policy.shape[-3:-1]) if scores is None else scores
        merit = np.unique(scores.ravel(), return_inverse=True)[1].astype(np.int32)
        return cls(policy, action_table(policy), merit, merit_bits=int(merit.max()).bit_length(), **others)

    def followed(self) -> np.ndarray | None:
        return self.policy

    def premises(self) -> Premise:
        always = Premise.SIZES | Premise.UNIT_COST | Premise.AVAILABILITY
        return always | Premise.STEPS if varies_by_step(self.policy) else always

    def may_take(self) -> np.ndarray | bool:
        return on_average(self.policy) > 0

    # The ranking, on arrays of arms or of classes.

    def asker(self, state: Any, tag: Any) -> Any:
        """The state whose ideal action the arm takes."""
        return state

    def protected(self, state: Any, tag: Any) -> Any:
        """Whether the arm is the last of its side to be overruled, or None if the rule protects none."""
        return None

    def may_ask(self, state: Any) -> Any:
        """Whether the arm can act, for a rule whose ideal actions do not see to that."""
        return True

    def preferences(self, asks: Any, protected: Any) -> list[Any]:
        """The tests that come before merit, in order, on flags or on masks. The first must be `asks`."""
        return [asks] if protected is None else [asks, ~(asks ^ protected)]

    # On single arms.

    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        return self.decide(step.flat(states), None, step).actions, memory

    def asks(self, askers: jax.Array, step: Step) -> jax.Array:
        """Whether each arm's ideal action is the active one."""
        return ideal_actions(self.table, askers, step) > 0

    def decide(self, state: jax.Array, protected: jax.Array | None, step: Step, tag: Any = None) -> Decision:
        """One step, given the masks of the `protected` arms."""
        asks = stored(self.asks(self.asker(state, tag), step) & step.present)
        masks = self.preferences(bits.marked(asks & self.may_ask(state)), protected)
        if self.merit_bits:
            masks += list(bits.planes(lookup(self.merit, state), self.merit_bits))
        return Decision(stored(step.activate(masks, bits.size(masks[0]))), asks.astype(jnp.int32))

    # On counts.

    def wishing(self, problem: Problem) -> sparse.csr_array:
        tag, state = np.indices((self.tags, len(self.merit))).reshape(2, -1)
        return block_diagonal(on_average(self.policy).reshape(-1, 1, 2)[self.asker(state, tag)])

    def group_labels(self) -> np.ndarray:
        """[3, groups]: each one's tag, state and ideal action."""
        return np.indices((self.tags, len(self.merit), 2)).reshape(3, -1)

    def count_tables(self, problem: Problem) -> GroupRanks:
        tag, state, ideal = self.group_labels()
        rank, asks = np.zeros_like(state), (ideal > 0) & self.may_ask(state)
        for test in self.preferences(asks, self.protected(state, tag)):
            rank = 2 * rank + test
        descending = -((rank << self.merit_bits) + self.merit[state])
        order, is_possible = np.argsort(descending, kind="stable"), self.wishing(problem).sum(axis=0) > 0
        first, stop = (np.searchsorted(descending[order], descending, side) for side in ("left", "right"))
        before = np.cumulative_sum(is_possible[order], include_initial=True)
        seats = (before[np.argsort(order)] - before[first]) * is_possible
        return GroupRanks(order, first, stop, np.int32(asks.sum()), seats, rounded_up(int(seats.max()) + 1))

    def allocate_groups(self, tables: GroupRanks, memory: Any, groups: Any, context: Context) -> tuple[Allocation, Any]:
        xp = groups.__array_namespace__()
        above = stored(running_totals(stored(groups[tables.order])))
        wanted = stored(xp.clip(above[tables.asking_count], context.arms - context.limits[1], context.limits[0]))
        room = wanted - stored(above[tables.first])
        if tables.seat_count == 1:
            return Settled(two_actions(groups, xp.clip(room, 0, groups))), memory
        # For each group: the arms of its rank, and how many of those are activated.
        size = stored(above[tables.stop]) - stored(above[tables.first])
        share = stored(xp.clip(room, 0, size))
        is_cut = (share > 0) & (share < size)
        active, winners = xp.where(share == size, groups, 0), (share * is_cut).max(axis=0)
        return Tie(groups, active, groups * is_cut, winners, tables.seats, tables.seat_count), memory
