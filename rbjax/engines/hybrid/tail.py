"""The tail for kinds of arm, and any actions and budgets.

An arm's *code* is its group: its kind, its state and its ideal action. The tails of a batch lie at the ends of the rows
of one array [lanes, width], behind padding, whose code is the one after the last group's.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines import tallies
from rbjax.engines.counts.batches import CountingBatch
from rbjax.engines.hybrid.bulk import Budgets
from rbjax.engines.interface import Call
from rbjax.engines.jobs import Job, Phase
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.policies.id import first_refused
from rbjax.sampling import alias
from rbjax.sampling.bits import MASK_SIZE
from rbjax.sampling.fusion import at_clock, at_step, stored
from rbjax.sampling.streams import Purpose, subkey, word_pairs
from rbjax.schedule import rounded_up, schedule_in_use


def width_for(arms: int) -> int:
    """Of the arrays that hold so many arms."""
    return -(-rounded_up(arms) // MASK_SIZE) * MASK_SIZE


class _Rules(NamedTuple):
    """The `budgets`, with a last row of costs for padding. An arm that passes limit l takes the action `refusals[l]`.

    `moves` [T, codes, columns] is the alias table from a kind, state and action to the next state and ideal action.
    """

    budgets: Budgets
    refusals: Any
    moves: Any


def advance_tails(
    codes: jax.Array, rules: _Rules, keys: jax.Array, spent: jax.Array, phase: Phase, *, slots: int, shape: Any
) -> tuple[jax.Array, jax.Array]:
    """The next codes, and the visits [slots, M·S·A, lanes]. `shape` is (S, A), and the bulks have `spent` so much."""

    def step(index: jax.Array, carried: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        in_one_lane = jax.vmap(partial(_step, rules, shape, phase.clock + index), in_axes=(0, 0, 1), out_axes=(0, 1))
        moved, visits = in_one_lane(
            carried[0], at_clock(rules.budgets.limits, phase.clock + index) - spent[index], keys
        )
        return moved, tallies.added(carried[1], index, visits[:-1])

    no_visits = jnp.zeros((slots, rules.moves.shape[1], len(codes)), jnp.int64)
    return schedule_in_use().for_steps(phase.steps, step, (codes, no_visits))


def _step(
    rules: _Rules, shape: tuple[int, int], clock: jax.Array, codes: jax.Array, room: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """One lane's next codes, and its visits."""
    (states, actions), padding = shape, rules.moves.shape[1]
    cut, passed = first_refused(rules.budgets.costs, codes, room)
    refused = codes - codes % actions + (rules.refusals * passed).max()
    rows = stored(jnp.where((jnp.arange(len(codes), dtype=jnp.int32) < cut) | (codes == padding), codes, refused))
    # Words are counted from the tail's end, so that they do not depend on the width.
    pairs = word_pairs(key, jnp.arange(len(codes) // 2 - 1, -1, -1, dtype=jnp.uint32), clock)
    moves, own_rows = at_step(rules.moves, clock - 1, jnp.minimum(rows, padding - 1))
    drawn = alias.draw(moves, own_rows, stored(jnp.stack(pairs, axis=1).ravel()))
    moved = jnp.where(codes == padding, padding, rows - rows % (states * actions) + drawn.astype(jnp.int32))
    return moved, jnp.zeros(padding + 1, jnp.int32).at[rows].add(1, mode="promise_in_bounds")


class Tails(CountingBatch):
    """The last arms of replications with one N, whose groups are `first` [R, arms held]."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int, first: np.ndarray) -> None:
        super().__init__(jobs, worker)
        self.rules = worker.shared(self.setup, _rules, self.run.arms)
        self.own_keys = worker.put(np.pad(subkey(self.keys(), Purpose.MOVES), [(0, 0), (0, lanes - self.count)]))
        self.padding, spare = self.setup.problem.rows, width_for(first.shape[1]) - first.shape[1]
        self.codes = np.pad(first.astype(np.int32), [(0, lanes - self.count), (spare, 0)], constant_values=self.padding)

    def begin(self) -> None:
        """They have begun in the bulk."""

    def advance(self, phase: Phase, spent: np.ndarray | None = None) -> Call:
        """The bulks have `spent` [steps or more, lanes, L]."""
        before, given = self.at_an_end(), (self.codes, self.rules, self.own_keys, spent, phase.as_argument())
        shape = self.setup.problem.shape[1:]
        self.codes, visits = self.worker.call(advance_tails, *given, slots=self.slots, shape=shape)
        return self.as_call(phase, visits, before)

    def by_state(self) -> np.ndarray:
        by_code = [np.bincount(each, minlength=self.padding + 1)[:-1] for each in np.asarray(self.codes)[: self.count]]
        return np.reshape(by_code, (self.count, -1, self.setup.problem.actions)).sum(axis=-1)

    def prepend(self, replications: np.ndarray, ids: np.ndarray, groups: np.ndarray) -> None:
        """Takes in arms with IDs just below those that their replications hold."""
        more = max(width_for(int(self.run.arms - ids.min())) - self.codes.shape[1], 0)
        self.codes = np.pad(self.codes, [(0, 0), (more, 0)], constant_values=self.padding)
        self.codes[replications, ids - self.run.arms] = groups


def _rules(setup: Setup, arms: int) -> _Rules:
    budgets = setup.derived(Budgets.of, arms)
    refusals = np.arange(budgets.limits.shape[1], dtype=np.int32) * setup.problem.unit_cost
    return _Rules(budgets._replace(costs=np.pad(budgets.costs, [(0, 1), (0, 0)])), refusals, setup.derived(_moves))


def _moves(setup: Setup) -> np.ndarray:
    following = tallies.from_step(setup.policy_by_step, 1, setup.table_steps)
    chances = setup.problem.P_by_step[..., None] * following[:, :, None, None]
    table = alias.alias_table(chances.reshape(len(following), setup.problem.rows, -1))
    return table.reshape(len(following), -1, table.shape[1])
