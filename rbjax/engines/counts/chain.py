"""The chain on counts, on the device. A step is a few multinomial and hypergeometric draws, whatever N is.

Counts are float64, which is exact.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import tallies
from rbjax.engines.counts import model
from rbjax.engines.jobs import Phase
from rbjax.engines.setup import Setup
from rbjax.policies.counting.count_rule import Context, CountRule
from rbjax.policies.faults import NO_FAULT, Fault
from rbjax.policies.single_arm import varies_by_step
from rbjax.sampling import discrete
from rbjax.sampling.fusion import lookup
from rbjax.sampling.multinomial import Splits
from rbjax.schedule import schedule_in_use


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chain:
    """A rule with its `tables`, and its matrices as `splits`: the moves, then the start, then the wishing.

    If the wishes vary by step, `wish_chances` [T, rounds, places] take the place of the wishing's own. For loops of
    fixed length, the splits' bounds must be `known_bounds`.
    """

    rule: CountRule
    tables: Any
    splits: Splits
    wish_chances: Any
    states: int = field(metadata={"static": True})
    kind_states: int = field(metadata={"static": True})
    groups: int = field(metadata={"static": True})
    actions: int = field(metadata={"static": True})
    known_bounds: tuple[int, ...] | None = field(default=None, metadata={"static": True})

    @classmethod
    def of(cls, setup: Setup, rule: CountRule, *, obedient: bool) -> "Chain":
        """The chain of `rule`. If its arms are `obedient`, each always gets its wish."""
        problem = setup.problem
        matrices = model.reachable_matrices(problem, rule, setup.start, obedient)
        sizes = (problem.states, problem.types * problem.states, matrices[-1].shape[1], problem.actions)
        splits, policy, chances = Splits.of(matrices), rule.followed(), None
        if policy is not None and varies_by_step(policy):
            chances = splits.chances_of(matrices[-1], policy.reshape(len(policy), -1)[:, matrices[-1].indices])
        return cls(rule, rule.count_tables(problem), splits, chances, *sizes)

    def at(self, clock: jax.Array) -> "Chain":
        """For the step at that clock, which ends by drawing the wishes of the next."""
        if self.wish_chances is None or not self.wish_chances.size:
            return self
        chances = lookup(self.wish_chances, jnp.minimum(clock, len(self.wish_chances) - 1))
        return replace(self, splits=self.splits.with_chances(len(self.splits.last) - 1, chances))


class Lanes(NamedTuple):
    """What sets the replications of a batch apart. `first` holds the arms by origin."""

    split_keys: Any
    tie_keys: Any
    context: Context
    first: Any


class Counted(NamedTuple):
    """The counts by group, the rule's `memory`, its first `fault`, and this call's `visits` [slots, M·S·A, lanes]."""

    groups: Any
    memory: Any
    fault: Fault
    visits: Any = None


class _Passage(NamedTuple):
    """Counts on their way through a step, and the number of the next matrix that they meet."""

    matrix: jax.Array
    counts: jax.Array


def begin(chain: Chain, lanes: Lanes) -> jax.Array:
    """The counts by group after the step at clock 0."""
    if chain.known_bounds:
        return _straight_through([len(chain.splits.last) - 2], lanes.first, chain.at(jnp.int32(0)), lanes, jnp.int32(0))
    return evolve(lanes.first[:0], chain, lanes, jnp.int32(0))


def first_memory(groups: jax.Array, chain: Chain, lanes: Lanes) -> Any:
    """The rule's memory before its first step."""
    return chain.rule.first_memory(groups, lanes.context._replace(clock=jnp.int32(0)))


def advance(chain: Chain, lanes: Lanes, start: Counted, phase: Phase, *, slots: int) -> Counted:
    """Runs the steps of `phase`."""
    rule = chain.rule

    def step(index: jax.Array, done: Counted) -> Counted:
        context, fault = lanes.context._replace(clock=phase.clock + index), done.fault
        allocation, memory = rule.allocate_groups(chain.tables, done.memory, done.groups, context)
        rows = allocation.draw(discrete.Source(lanes.tie_keys, context.clock))
        if not rule.feasible_by_construction:
            # Spare lanes hold no arms, and nor does any lane at clock 0.
            kind = jnp.where(done.groups.any(axis=0), rule.fault_in(rows, done.groups, context), NO_FAULT)
            fault = fault.unless_earlier(Fault(kind, context.clock - 1))
            rows = jnp.where(done.groups.any(axis=0) & (kind == NO_FAULT), rows, 0 * done.groups[:, None])
        visits = tallies.added(done.visits, index, rows)
        return Counted(evolve(rows, chain, lanes, context.clock), memory, fault, visits)

    no_visits = jnp.zeros((slots, chain.groups, chain.actions, start.groups.shape[1]))
    done = schedule_in_use().for_steps(phase.steps, step, start._replace(visits=no_visits))
    return done._replace(visits=jax.vmap(lambda rows: rule.visits(rows, chain.kind_states))(done.visits))


def evolve(rows: jax.Array, chain: Chain, lanes: Lanes, clock: jax.Array) -> jax.Array:
    """The next counts by group, from the counts by row. Unless the bounds are known, clock 0 draws from the start."""
    rows, chain = rows.reshape(rows.size // rows.shape[-1], rows.shape[-1]), chain.at(clock)
    if chain.known_bounds:
        return _straight_through(range(len(chain.splits.last) - 2), rows, chain, lanes, clock)
    wishing = len(chain.splits.last) - 1
    start = wishing - 1

    # One loop serves all the matrices, so that the sampler is compiled once.
    def through_matrix(passage: _Passage) -> _Passage:
        counts = passage.counts
        if chain.rule.retags:
            retagged = partial(_retagged, counts, chain, lanes)
            counts = lax.cond(passage.matrix == wishing, retagged, lambda: passage.counts)
        following = jnp.where(passage.matrix == start - 1, wishing, passage.matrix + 1)
        return _Passage(following, chain.splits.apply(passage.matrix, counts, lanes.split_keys, clock))

    counts = jnp.where(clock == 0, _padded(lanes.first, chain), _padded(rows, chain))
    passage = _Passage(jnp.where(clock == 0, start, 0), counts)
    return lax.while_loop(lambda passage: passage.matrix <= wishing, through_matrix, passage).counts[: chain.groups]


def _straight_through(
    matrices: Iterable[int], counts: jax.Array, chain: Chain, lanes: Lanes, clock: jax.Array
) -> jax.Array:
    """Sends the counts through these matrices and then the wishing, in loops of known length."""
    splits, counts = chain.splits._replace(bounds=chain.known_bounds), _padded(counts, chain)
    for matrix in matrices:
        counts = splits.apply(matrix, counts, lanes.split_keys, clock)
    if chain.rule.retags:
        # A draw that was missed must not be lost from sight.
        counts = _retagged(counts, chain, lanes) + 0 * counts
    return splits.apply(len(splits.last) - 1, counts, lanes.split_keys, clock)[: chain.groups]


def _retagged(counts: jax.Array, chain: Chain, lanes: Lanes) -> jax.Array:
    classes = counts[: chain.rule.tags * chain.kind_states]
    return _padded(model.retag_lanes(chain.rule, classes, lanes.context.arms), chain)


def _padded(counts: jax.Array, chain: Chain) -> jax.Array:
    return jnp.pad(counts, [(0, chain.splits.size - len(counts)), (0, 0)])
