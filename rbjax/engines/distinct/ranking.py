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
from rbjax.engines.per_arm.loop import Model
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.policies.priority import PriorityRule
from rbjax.sampling.fusion import lookup, stage

_BRANCHES = 8


class Ranking(NamedTuple):
    """For each rank, its `arm` and its `state`, and for each state its `rank` [S, width]. So many ranks are `asking`.

    `is_tied` marks the ranks whose merit equals that of the rank before. It is None if a tie can decide nothing.
    """

    coding: Coding
    arm: Any
    state: Any
    rank: Any
    asking: Any
    is_tied: Any

    @staticmethod
    def usual_actions(setup: Setup) -> np.ndarray:
        """[N, S]: all passive, so that an action is its own offset."""
        return np.zeros(setup.problem.r.shape[:2], int)

    @classmethod
    def of(cls, setup: Setup, coding: Coding) -> "Ranking":
        """For a setup whose controller is a `PriorityRule`."""
        rule = setup.controller
        assert isinstance(rule, PriorityRule)
        order = np.argsort(-rule.merit, kind="stable")
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order))
        (arm, state), spare = np.divmod(order, coding.states), _BRANCHES - len(order) % _BRANCHES
        is_tied = np.pad(np.diff(rule.merit[order]) == 0, (1, spare))
        # Spare ranks fill the tree's last branch, with a state that no arm is in.
        state = np.pad(state, (0, spare), constant_values=coding.states).astype(np.min_scalar_type(coding.states))
        arm, rank = np.pad(arm, (0, spare)).astype(np.int32), coding.by_state(rank.reshape(coding.arms, -1))
        asking = np.int32(np.count_nonzero(rule.policy[..., 1]))
        return cls(coding, arm, state, rank, asking, is_tied if is_tied.any() else None)

    def first_memory(self, model: Model, worker: Worker) -> tuple[()]:
        """It needs none."""
        return ()

    def choose(self, model: Model, memory: tuple[()], states: jax.Array, clock: jax.Array) -> jax.Array:
        """Each arm's code."""
        limits, arms = model.steps.limits.astype(jnp.int32), self.coding.arms
        counts = jnp.stack([arms - limits[:, 1], limits[:, 0]])
        fewest, most = jnp.where(counts < arms, _cuts(self._tree(states), counts), arms * self.coding.states)
        cut = stage(jnp.clip(self.asking, fewest, most))

        def by_rank() -> jax.Array:
            return self.coding.codes(states, of_states(self.rank, states) < cut)

        def by_the_rule() -> jax.Array:
            actions = loop.in_each_lane(
                lambda step, held: dynamics.decide(model.controller, (), held.astype(jnp.int32), step)[0],
                model,
                clock,
                stage(states.T),
            )
            return self.coding.codes(states, stage(actions.astype(states.dtype)).T)

        return by_rank() if self.is_tied is None else lax.cond(lookup(self.is_tied, cut).any(), by_the_rule, by_rank)

    def _tree(self, states: jax.Array) -> list[jax.Array]:
        """Each level [nodes, lanes] counts the arms under its nodes. The first has a node for each rank."""
        levels = [stage((stage(lookup(states, self.arm)) == self.state[:, None]).astype(jnp.uint8))]
        while len(levels[-1]) > _BRANCHES:
            nodes = levels[-1].reshape(-1, _BRANCHES, states.shape[1])
            counter = jnp.uint8 if _BRANCHES ** len(levels) < 2**8 else jnp.int32
            sums = stage(sum((nodes[:, branch] for branch in range(_BRANCHES)), start=jnp.zeros((), counter)))
            levels.append(stage(jnp.pad(sums, [(0, -len(sums) % _BRANCHES), (0, 0)])))
        return levels


def _cuts(tree: list[jax.Array], counts: jax.Array) -> jax.Array:
    """For each of `counts` [..., lanes]: the rank of the arm that follows so many others, if there is one."""
    lanes, node = counts.shape[-1], jnp.zeros_like(counts)
    for level in reversed(tree):
        first = jnp.minimum(node * _BRANCHES, len(level) - _BRANCHES)
        branches = first + jnp.arange(_BRANCHES, dtype=jnp.int32)[:, None, None]
        sizes = stage(lookup(level.ravel(), branches * lanes + jnp.arange(lanes, dtype=jnp.int32)).astype(jnp.int32))
        node, left, passed = first, counts, jnp.zeros_like(counts)
        for size in sizes[:-1]:
            passed += size
            node, left = node + (passed <= counts), jnp.where(passed <= counts, counts - passed, left)
        node, counts = stage((node, left))
    return node
