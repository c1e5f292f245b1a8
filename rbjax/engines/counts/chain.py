"""The chain on counts, on the device. A step is a few multinomial and hypergeometric draws, whatever N is.

Counts are float64, which is exact.
"""

import itertools
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rbjax.engines import tallies
from rbjax.engines.counts import model
from rbjax.engines.jobs import Phase
from rbjax.engines.setup import Setup
from rbjax.policies.counting.count_rule import Context, CountRule
from rbjax.policies.faults import NO_FAULT, Fault
from rbjax.policies.single_arm import varies_by_step
from rbjax.problems.model import Problem
from rbjax.sampling import discrete
from rbjax.sampling.fusion import at_clock, stored
from rbjax.sampling.multinomial import Multinomial, alike
from rbjax.schedule import Schedule, schedule_in_use

_OFFSET_OF_THE_WISHES = 2**31  # The number of their first draw, if they are drawn apart.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Chain:
    """A rule with its `tables`, and the draws of a step: `moving`, or at clock 0 `starting`.

    Those end by drawing the next step's wishes, unless the rule retags first. Then `wishing` does.
    """

    rule: CountRule
    tables: Any
    moving: Multinomial
    starting: Multinomial
    wishing: Multinomial | None
    kind_states: int = field(metadata={"static": True})
    groups: int = field(metadata={"static": True})
    actions: int = field(metadata={"static": True})

    @classmethod
    def of(cls, setup: Setup, rule: CountRule, lanes: int, schedule: Schedule, *, obedient: bool) -> "Chain":
        """The chain of `rule`. If its arms are `obedient`, each always gets its wish, so a group is one row."""
        problem, policy = setup.problem, rule.followed()
        *moves, first, wishing = model.reachable_matrices(problem, rule, setup.start, obedient)
        wishes = wishing.data[None]
        if policy is not None and varies_by_step(policy):
            wishes = policy.reshape(len(policy), -1)[:, wishing.indices]
        onward = [_moves_by_clock(problem, moves[1]), *(matrix.data[None] for matrix in moves[2:])]
        if obedient:
            groups = np.arange(wishing.shape[1])
            moves[0] = moves[0][groups * problem.actions + groups % problem.actions]
        # Both are given the counts by row and then those by origin, and each ignores one of the two.
        moves[0], first = (
            sparse.vstack([moves[0], sparse.csr_array((first.shape[0], moves[0].shape[1]))], "csr"),
            sparse.vstack([sparse.csr_array((moves[0].shape[0], first.shape[1])), first], "csr"),
        )
        draws = partial(Multinomial.of, lanes=lanes, schedule=schedule)
        if rule.retags:
            moving, starting, apart = (
                draws(moves, versions=_versions(*onward)),
                draws([first]),
                draws([wishing], versions=_versions(wishes)),
            )
        else:
            moving = draws([*moves, wishing], versions=_versions(*onward, wishes))
            starting, apart = draws([first, wishing], versions=_versions(wishes)), None
        if not schedule.fuses:
            moving, starting = alike([moving, starting])
        sizes = (problem.types * problem.states, wishing.shape[1], 1 if obedient else problem.actions)
        return cls(rule, rule.count_tables(problem), moving, starting, apart, *sizes)

    def at_the_start(self) -> "Chain":
        """For the step at clock 0."""
        return replace(self, moving=self.starting)


def _moves_by_clock(problem: Problem, matrix: sparse.csr_array) -> np.ndarray:
    """[T + 1 or 1, nonzeros]: those of the arms' own move. At clock 0 there are no arms to move."""
    if len(table := problem.P_by_step) == 1:
        return matrix.data[None]
    rows, columns = matrix.tocoo().coords
    by_step = table.reshape(len(table), problem.rows, -1)[:, rows % problem.rows, columns % problem.states]
    return np.vstack([by_step[:1], by_step])


def _versions(*by_clock: np.ndarray) -> np.ndarray | None:
    """The nonzeros of some matrices side by side, from the first that varies on."""
    varying = list(itertools.dropwhile(lambda table: len(table) == 1, by_clock))
    clocks = max(map(len, by_clock))
    return np.hstack([tallies.from_step(table, 0, clocks) for table in varying]) if varying else None


class Lanes(NamedTuple):
    """What sets the replications of a batch apart. `first` holds the arms by origin.

    The limits of the `context` are by step: [T or 1, L, lanes or 1].
    """

    split_keys: Any
    tie_keys: Any
    context: Context
    first: Any

    def context_at(self, clock: jax.Array) -> Context:
        """What the rule is told."""
        limits = at_clock(self.context.limits, clock)
        return self.context._replace(clock=clock, limits=jnp.broadcast_to(limits, (len(limits), self.first.shape[1])))


class Counted(NamedTuple):
    """The counts by group, the rule's `memory`, its first `fault`, and this call's `visits` [slots, M·S·A, lanes]."""

    groups: Any
    memory: Any
    fault: Fault
    visits: Any = None


def begin(chain: Chain, lanes: Lanes) -> jax.Array:
    """The counts by group after the step at clock 0."""
    return evolve(
        jnp.zeros((chain.groups, chain.actions, len(lanes.context.arms))), chain.at_the_start(), lanes, jnp.int32(0)
    )


def first_memory(groups: jax.Array, chain: Chain, lanes: Lanes) -> Any:
    """The rule's memory before its first step."""
    return chain.rule.first_memory(groups, lanes.context_at(jnp.int32(0)))


def advance(chain: Chain, lanes: Lanes, start: Counted, phase: Phase, *, slots: int) -> Counted:
    """Runs the steps of `phase`."""
    rule = chain.rule

    def step(index: jax.Array, done: Counted) -> Counted:
        context, fault = lanes.context_at(phase.clock + index), done.fault
        allocation, memory = rule.allocate_groups(chain.tables, done.memory, done.groups, context)
        rows = allocation.draw(discrete.Source(lanes.tie_keys, context.clock))
        if not rule.feasible_by_construction:
            # Spare lanes hold no arms, and nor does any lane at clock 0.
            kind = jnp.where(done.groups.any(axis=0), rule.fault_in(rows, done.groups, context), NO_FAULT)
            fault = fault.unless_earlier(Fault(kind, context.clock - 1))
            rows = jnp.where(done.groups.any(axis=0) & (kind == NO_FAULT), rows, 0 * done.groups[:, None])
        rows = stored(rows)
        visits = tallies.added(done.visits, index, rows)
        return Counted(evolve(rows, chain, lanes, context.clock), memory, fault, visits)

    no_visits = jnp.zeros((slots, chain.groups, chain.actions, start.groups.shape[1]))
    done = schedule_in_use().for_steps(phase.steps, step, start._replace(visits=no_visits))
    return done._replace(visits=jax.vmap(lambda rows: rule.visits(rows, chain.kind_states))(done.visits))


def evolve(rows: jax.Array, chain: Chain, lanes: Lanes, clock: jax.Array) -> jax.Array:
    """The next counts by group, from the counts by row, or at clock 0 from those by origin."""
    source = discrete.Source(lanes.split_keys, clock)
    counts = chain.moving.draw(source, rows.reshape(-1, rows.shape[-1]), lanes.first)
    if chain.wishing is None:
        return counts
    classes = model.retag_lanes(chain.rule, counts, lanes.context.arms)
    return chain.wishing.draw(source._replace(offset=_OFFSET_OF_THE_WISHES), classes)
