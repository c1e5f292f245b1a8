"""A priority policy's choice of actions.

All the states of all the arms are ranked once, from the highest merit down. At each step, a tree counts how many of the
states in each stretch of the ranking hold their arm. The way down it leads to the *cut*, the rank at which the budget
is used up, and the arms ranked before that are active.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines.distinct.codes import Coding, of_states
from rbjax.engines.per_arm import dynamics, loop
from rbjax.engines.per_arm.loop import Constants
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.policies.step import Step
from rbjax.sampling.fusion import at_clock, lookup, stored

_BRANCHES = 8


class RankTree(NamedTuple):
    """At each step, each state has a `rank` [T, S, width], and each rank a `place` in one step's array of those.

    So many ranks are `willing` to be active. `is_tied` marks those whose merit equals that of the rank before, and is
    None if there are none.
    """

    coding: Coding
    rank: Any
    place: Any
    willing: Any
    is_tied: Any

    @staticmethod
    def usual_actions(setup: Setup) -> np.ndarray:
        """[N, S]: all passive, so that an action is its own offset."""
        return np.zeros(setup.problem.shape[:2], int)

    @classmethod
    def of(cls, setup: Setup, coding: Coding, usual: np.ndarray) -> "RankTree":
        """For a controller with priorities."""
        assert setup.traits.priorities
        order, wanted, is_tied = setup.traits.priorities()
        rank, count = np.empty(order.shape, np.int32), order.shape[1]
        np.put_along_axis(rank, order, np.arange(count), axis=1)
        arm, state = np.divmod(order, coding.states)
        # The tree's last branch is filled up, with ranks that the way down never reaches.
        place = np.pad(state * coding.width + arm, [(0, 0), (0, -count % _BRANCHES)]).astype(np.int32)
        willing = np.where(setup.problem.constraint == "exactly", count, wanted).astype(np.int32)
        by_state = coding.by_state(rank.reshape(len(rank), coding.arms, -1))
        return cls(coding, by_state, place, willing, np.pad(is_tied, [(0, 0), (1, 1)]) if is_tied.any() else None)

    def first_memory(self, constants: Constants, worker: Worker) -> tuple[()]:
        """It needs none."""
        return ()

    def choose(self, constants: Constants, memory: tuple[()], states: jax.Array, clock: jax.Array) -> jax.Array:
        """Each arm's code."""
        budget = loop.limits_at(constants, clock)[:, 0].astype(jnp.int32)
        rank, place, willing = (at_clock(table, clock) for table in (self.rank, self.place, self.willing))
        cut = jnp.where(budget < self.coding.arms, self._rank_after(budget, states, place), willing)
        cut = stored(jnp.minimum(cut, willing))

        def by_rank() -> jax.Array:
            return self.coding.codes(states, of_states(rank, states) < cut)

        def decided(step: Step, held: jax.Array) -> jax.Array:
            return dynamics.decide(constants.controller, (), held.astype(jnp.int32), step)[0]

        def by_the_rule() -> jax.Array:
            actions = loop.in_each_lane(decided, constants, clock, stored(states.T))
            return self.coding.codes(states, stored(actions.astype(states.dtype)).T)

        if self.is_tied is None:
            return by_rank()
        return lax.cond(lookup(at_clock(self.is_tied, clock), cut).any(), by_the_rule, by_rank)

    def _rank_after(self, count: jax.Array, states: jax.Array, place: Any) -> jax.Array:
        """[lanes]: the rank of the arm that has `count` others before it, if there is one."""
        each_state = jnp.arange(self.coding.states, dtype=states.dtype)[:, None]
        held = stored((states.ravel() == each_state).astype(jnp.uint8)).reshape(-1, len(count))
        way = _Way(jnp.zeros_like(count), count)
        for level in reversed(_levels_above(held, place)):
            way = way.down(_of_each_lane(level, way.branches(len(level))))
        return way.down(_of_each_lane(held, lookup(place, way.branches(len(place))))).node


def _levels_above(held: jax.Array, places: jax.Array) -> list[jax.Array]:
    """The levels of the tree, from the lowest up. Each is [nodes, lanes], and counts the arms under its nodes."""
    levels: list[jax.Array] = []
    while len(levels[-1] if levels else places) > _BRANCHES:
        below = levels[-1] if levels else lookup(held, places)
        counter = jnp.uint8 if _BRANCHES ** (len(levels) + 1) < 2**8 else jnp.int32
        sums = stored(below.reshape(-1, _BRANCHES, held.shape[1]).sum(axis=1, dtype=counter))
        levels.append(stored(jnp.pad(sums, [(0, -len(sums) % _BRANCHES), (0, 0)])))
    return levels


def _of_each_lane(level: jax.Array, nodes: jax.Array) -> jax.Array:
    """Each lane's own counts at these `nodes` [..., lanes]."""
    lanes = level.shape[1]
    return stored(lookup(level.ravel(), nodes * lanes + jnp.arange(lanes, dtype=jnp.int32)).astype(jnp.int32))


class _Way(NamedTuple):
    """For each lane: the `node` that the way down has reached, and how many arms under it are `left` to be passed."""

    node: jax.Array
    left: jax.Array

    def branches(self, nodes_below: int) -> jax.Array:
        """[branches, lanes]: the nodes under it."""
        return jnp.minimum(self.node * _BRANCHES + jnp.arange(_BRANCHES, dtype=jnp.int32)[:, None], nodes_below - 1)

    def down(self, sizes: jax.Array) -> "_Way":
        """One level lower, given the arms under each of the `branches`."""
        node, left, passed = self.node * _BRANCHES, self.left, jnp.zeros_like(self.left)
        for size in sizes[:-1]:
            passed += size
            node, left = node + (passed <= self.left), jnp.where(passed <= self.left, self.left - passed, left)
        return stored(_Way(node, left))
