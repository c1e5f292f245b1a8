"""The ID policy's choice of actions.

Nearly all arms are served, and nearly all have one ideal action in each state. So it adds up what all of them ask for,
in the order of their tables, and then refuses arms from the end of each lane's own order until the rest fit.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines.distinct.codes import ARMS_PER_SUM, Block, Coding, in_blocks, of_states, sums_over_arms
from rbjax.engines.limits import cost_table
from rbjax.engines.per_arm import loop
from rbjax.engines.per_arm.loop import Constants
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.policies.id import shuffling_words
from rbjax.policies.single_arm import action_table
from rbjax.sampling import alias, streams
from rbjax.sampling.fusion import at_clock, at_step, lookup, stored


class Order(NamedTuple):
    """[width, lanes]: the `arms` in the order of service, and each arm's `places` in it. Padding comes last."""

    arms: Any
    places: Any


class _Refusing(NamedTuple):
    """The places before `stop` are still open, and ask for `spent` [lanes, K]. None before `cut` is refused."""

    stop: jax.Array
    spent: jax.Array
    cut: jax.Array


class Prefix(NamedTuple):
    """The `usual` actions [S, width] and the `costs`. If some step's likeliest actions are others, `offsets`
    [T, S, width] leads to them.

    The arms `drawing` have more than one ideal action somewhere, and `table` is the action table of those alone.
    """

    coding: Coding
    usual: Any
    offsets: Any
    costs: Any
    drawing: Any
    table: Any

    @staticmethod
    def usual_actions(setup: Setup) -> np.ndarray:
        """[N, S]: the likeliest ideal actions."""
        return setup.policy_by_step.sum(axis=0).argmax(axis=-1)

    @classmethod
    def of(cls, setup: Setup, coding: Coding, usual: np.ndarray) -> "Prefix":
        """For a controller with a fixed order."""
        policy, kind = setup.policy_by_step, coding.nothing.dtype
        drawing = np.flatnonzero((np.count_nonzero(policy, axis=-1) > 1).any(axis=(0, 2))).astype(np.int32)
        table = action_table(policy[:, drawing]) if len(drawing) else None
        offsets = coding.by_state(((policy.argmax(axis=-1) - usual) % coding.actions).astype(kind))
        costs = np.pad(cost_table(setup.problem, coding.width), [(0, 1), (0, 0)])[coding.sources(usual)]
        by_state = coding.by_state(usual.astype(kind))
        return cls(coding, by_state, offsets if offsets.any() else None, costs, drawing, table)

    def first_memory(self, constants: Constants, worker: Worker) -> Order:
        """Each lane's order. It is sorted on the host, which does that many times faster than XLA."""
        numbers = np.arange(self.coding.width, dtype=np.min_scalar_type(self.coding.width))
        arms = np.broadcast_to(numbers, (len(constants.steps.arms), len(numbers)))
        if constants.controller.engine_traits.shuffles:
            numbered = worker.call(_words_and_numbers, constants._replace(controller=None))
            arms = np.sort(np.asarray(numbered)).astype(arms.dtype)
        places = np.empty(arms.shape, arms.dtype)
        for lane, order in zip(places, arms, strict=True):
            lane[order] = numbers
        return worker.put(Order(arms.T.copy(), places.T.copy()))

    def choose(self, constants: Constants, order: Order, states: jax.Array, clock: jax.Array) -> jax.Array:
        """Each arm's code."""
        ideal, limits = stored(self._ideal_codes(constants, states, clock)), loop.limits_at(constants, clock)
        asked = self._total_costs(ideal)
        cut = stored(self._first_refused(ideal, order, asked, limits).astype(order.places.dtype))
        # In a restless bandit, the second limit is on the passive arms.
        refusal = stored((asked[:, 1] > limits[:, 1]).astype(ideal.dtype)) if constants.steps.unit_cost else 0
        refused = self.coding.codes(states, self._offsets(refusal, of_states(self.usual, states)))
        return jnp.where(order.places < cut, ideal, refused)

    def _offsets(self, actions: Any, usual: jax.Array) -> jax.Array:
        return jnp.where(actions < usual, self.coding.actions - usual, -usual) + actions

    def _ideal_codes(self, constants: Constants, states: jax.Array, clock: jax.Array) -> jax.Array:
        likeliest = 0 if self.offsets is None else of_states(at_clock(self.offsets, clock), states)
        codes = self.coding.codes(states, likeliest)
        if not len(self.drawing):
            return codes
        held, arms = stored(lookup(states, self.drawing).astype(jnp.int32)), self.drawing[:, None]
        key = jax.vmap(lambda step: step.stream(0), out_axes=1)(constants.steps)
        rows = jnp.arange(len(held), dtype=jnp.int32)[:, None] * self.coding.states + held
        words = stored(streams.words_at(key, self.coding.width, arms, clock))
        actions = alias.draw(*at_step(self.table, clock - 1, rows), words)
        usual = lookup(self.usual.ravel(), held * self.coding.width + arms)
        drawn = self.coding.codes(held, self._offsets(actions.astype(usual.dtype), usual))
        return codes.at[self.drawing].set(stored(drawn), unique_indices=True, mode="promise_in_bounds")

    def _total_costs(self, codes: jax.Array) -> jax.Array:
        """[lanes, K]."""

        def add(block: Block, total: jax.Array) -> jax.Array:
            return total + sums_over_arms(self.costs, block.own_rows(self.coding, codes)).sum(axis=0)

        width, lanes = codes.shape
        return in_blocks(width, lanes, add, jnp.zeros((lanes, self.costs.shape[1]), self.costs.dtype))

    def _first_refused(self, codes: jax.Array, order: Order, asked: jax.Array, limits: jax.Array) -> jax.Array:
        """[lanes]: a place in the order. If all fit, it lies past the last arm."""
        lanes = codes.shape[1]

        def goes_on(so_far: _Refusing) -> jax.Array:
            return (so_far.spent > limits).any()

        def refuse_some(so_far: _Refusing) -> _Refusing:
            arms = lax.dynamic_slice_in_dim(order.arms, so_far.stop - ARMS_PER_SUM, ARMS_PER_SUM).astype(jnp.int32)
            held = stored(lookup(codes.ravel(), arms * lanes + jnp.arange(lanes, dtype=jnp.int32)))
            costs = stored(lookup(self.costs, stored(self.coding.rows(held, arms))))
            spent = [so_far.spent]
            for place in reversed(range(ARMS_PER_SUM)):
                spent.append(spent[-1] - costs[place])
            # For each budget, the places among these up to which too much is spent. They are its last ones.
            over = stored(sum((each > limits for each in spent[:-1]), start=jnp.int64(0)))
            return _Refusing(so_far.stop - ARMS_PER_SUM, spent[-1], so_far.cut - over.max(axis=1))

        stop = -(-self.coding.arms // ARMS_PER_SUM) * ARMS_PER_SUM
        return lax.while_loop(goes_on, refuse_some, _Refusing(jnp.int32(stop), asked, jnp.full(lanes, stop))).cut


def _words_and_numbers(constants: Constants) -> jax.Array:
    """[lanes, width]: each arm's shuffling word, above its number."""
    words = loop.in_each_lane(shuffling_words, constants, jnp.int32(0))
    return (words.astype(jnp.uint64) << 32) | jnp.arange(words.shape[1], dtype=jnp.uint64)
