"""The ID policy's fused step, for identical arms with one unit budget.

An arm's *code* stands for its state and its ideal action, so one word and one lookup give both of the
next. Arms lie in *blocks* of consecutive IDs, and blocks of any replications lie end to end in a *tile*
of fixed shape. An arm depends only on lower IDs, and only through their number of requests, so a tile
needs nothing from outside but that number at each step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines import measures
from rbjax.engines.jobs import Setup
from rbjax.sampling import alias, bits
from rbjax.sampling.fusion import disguised, is_staging, lookup, stage
from rbjax.sampling.streams import word_pairs


class Codebook(NamedTuple):
    """Codes below `requesting` ask to be active. The last two are padding and arms not yet started.

    Row 2·code + action of `moves` draws the next code, and `feature_rows` gives that row's features.
    """

    code_of: np.ndarray
    requesting: int
    moves: np.ndarray
    feature_rows: np.ndarray

    @property
    def padding(self) -> int:
        return len(self.moves) // 2 - 2


def code_count(setup: Setup) -> int:
    """The same for every policy that randomises in one state at most, as the LP's does."""
    states = setup.problem.states
    return 2 + (states + 1 if np.count_nonzero(setup.single_arm_policy) <= states + 1 else 2 * states)


def codebook(setup: Setup) -> Codebook:
    policy, count = setup.single_arm_policy[0], code_count(setup)
    passive, state = np.nonzero(policy.T[::-1])
    ideal, used = 1 - passive, len(state)
    code_of = np.zeros(policy.shape, np.int64)
    code_of[state, ideal] = np.arange(used)
    origins = np.vstack([setup.problem.P[0].reshape(-1, len(policy)), setup.start.distribution])
    drawn = alias.alias_table(origins[:, state] * policy[state, ideal], alias.columns_for(count - 1))
    feature_rows = np.full(2 * count, -1)
    feature_rows[: 2 * used] = (2 * state[:, None] + [0, 1]).ravel()
    moves = drawn[feature_rows]
    moves[2 * used : -2] = alias.alias_table(np.eye(1, count - 1, count - 2))  # Padding stays padding.
    return Codebook(code_of, int(ideal.sum()), moves, feature_rows)


class Slots(NamedTuple):
    """For each replication in a tile. `origin` is the ID that the tile's first block would have in it.

    `feed` is its column of the requests from outside, or −1 if it carries on from the tile before.
    """

    key_high: jax.Array
    key_low: jax.Array
    head: jax.Array
    origin: jax.Array
    first_arm: jax.Array
    arms: jax.Array
    active_limit: jax.Array
    passive_limit: jax.Array
    requesting: jax.Array
    book: jax.Array
    feed: jax.Array


def advance_tiles(
    tiles: jax.Array,
    slots: jax.Array,
    moves: jax.Array,
    features: tuple[jax.Array, jax.Array],
    incoming: jax.Array,
    spill: jax.Array,
    settings: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Runs some steps of a stack of tiles. Returns the tiles, each slot's totals, and the new `spill`.

    An entry of a tile [lanes/2, blocks] holds the code of an even ID in its low half, and the next in its high half.
    `slots` is [tiles, fields of Slots, slots]. `moves` and `features` have a layer for each codebook. `incoming`
    holds `stride` numbers a step: the requests from outside. `spill` holds those up to the end of the tile before.
    """

    def one_tile(number: jax.Array | int, held: tuple) -> tuple:
        tiles, totals, spill = held
        pairs, more, spill = _advance(tiles[number], slots[number], moves, features, incoming, spill, settings[1:])
        return tiles.at[number].set(pairs), totals.at[number].set(more), spill

    held = (tiles, jnp.zeros((len(tiles), slots.shape[-1], features[0].shape[-1], 2), jnp.int64), spill)
    return lax.fori_loop(jnp.int32(0), settings[0], one_tile, held) if len(tiles) > 1 else one_tile(0, held)


def _advance(
    pairs: jax.Array,
    slots: jax.Array,
    moves: jax.Array,
    features: tuple[jax.Array, jax.Array],
    incoming: jax.Array,
    spill: jax.Array,
    settings: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    clock, steps, measuring, stride = settings
    (half, blocks), (books, rows_per_book, columns) = pairs.shape, moves.shape
    heads, places = Slots(*slots).head, jnp.arange(blocks, dtype=jnp.int32)
    slot = stage(jnp.cumsum(jnp.zeros_like(places).at[heads[1:]].add(1, mode="drop")))
    own = Slots(*stage(slots[:, slot]))
    key = lax.bitcast_convert_type(jnp.stack([own.key_high, own.key_low]), jnp.uint32)
    first_id = stage(own.origin + 2 * half * places)
    code_bits, row_type = 4 * pairs.dtype.itemsize, np.min_scalar_type(books * rows_per_book - 1)
    requesting, book_row = own.requesting.astype(pairs.dtype), (own.book * rows_per_book).astype(row_type)
    per_step, ends = (table.reshape(books * rows_per_book, -1) for table in features)

    def lanes(parity: int) -> jax.Array:
        return 2 * lax.broadcasted_iota(jnp.int32, pairs.shape, 0) + parity

    def split(pairs: jax.Array) -> tuple[jax.Array, jax.Array]:
        return pairs & ((1 << code_bits) - 1), pairs >> code_bits

    def joined(even: jax.Array, odd: jax.Array) -> jax.Array:
        return even.astype(pairs.dtype) | (odd.astype(pairs.dtype) << code_bits)

    def unstarted(parity: int) -> jax.Array:
        ids = first_id + lanes(parity)
        return ((ids >= own.first_arm) & (ids < own.arms)) + (rows_per_book // 2 - 2)

    def as_rows(pairs: jax.Array, active: jax.Array) -> list[jax.Array]:
        actions = ((active >> lanes(parity).astype(jnp.uint32)) & 1 for parity in (0, 1))
        first_row = book_row if books > 1 else 0
        return [
            first_row + 2 * code.astype(row_type) + action.astype(row_type)
            for code, action in zip(split(pairs), actions, strict=True)
        ]

    def granted(pairs: jax.Array, index: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The masks of the active arms, and the requests up to the end of the tile."""
        requests = bits.pack([code < requesting for pair in pairs for code in split(pair)])
        asked = stage(bits.ones(requests))
        earlier = stage(jnp.cumsum(asked) - asked)
        fed = jnp.where(
            own.feed < 0, lookup(spill, index), lookup(incoming, index * stride + jnp.clip(own.feed, 0, stride))
        )
        earlier = stage(earlier - lookup(earlier, own.head) + fed)
        # Only one limit can be passed. Up to it the requests of that kind are granted, and no others.
        crowded = earlier + asked > own.active_limit
        room = jnp.where(crowded, own.active_limit - earlier, own.passive_limit - (first_id - earlier))
        served = bits.first_ones(jnp.where(crowded, requests, ~requests), room)
        return lax.optimization_barrier(jnp.where(crowded, served, ~served)), earlier[-1] + asked[-1]

    def moved(rows: list[jax.Array], index: jax.Array) -> jax.Array:
        def words(copy: int) -> tuple[jax.Array, jax.Array]:
            own_key = disguised(key[:, None], lanes(copy).astype(jnp.uint32))
            return word_pairs(own_key, (first_id + lanes(0)) >> 1, clock + index)

        both = words(0)
        draws = zip(rows, both, both if is_staging() else (words(1)[0], words(2)[1]), strict=True)
        return joined(*(alias.draw(moves.reshape(-1, columns), *each) for each in draws))

    def one_step(index: jax.Array, held: tuple) -> tuple:
        pairs, totals, outgoing = held
        active, leaving = granted(pairs, index)
        rows = stage(as_rows(pairs, active))
        totals = measures.tally(totals, [per_step], lambda: jnp.concatenate(rows).T, measuring > 0)
        return moved(rows, index), totals, outgoing.at[index].set(leaving)

    def two_steps(turn: jax.Array, held: tuple) -> tuple:
        """For a GPU: the arms move to a second array and back with no copy, and one kernel tallies both steps."""
        (pairs, totals, outgoing), index = held, 2 * turn
        active, leaving = granted(pairs, index)
        later = lax.optimization_barrier(moved(as_rows(pairs, active), index))
        active_later, leaving_later = granted(later, index + 1)
        rows = as_rows(disguised(pairs, 1), disguised(active, 1)) + as_rows(later, active_later)
        totals = totals + jnp.sum(sum(lookup(per_step, half) for half in rows), axis=0)
        later, active_later, totals = lax.optimization_barrier((later, active_later, totals))
        outgoing = outgoing.at[index].set(leaving).at[index + 1].set(leaving_later)
        return moved(as_rows(later, active_later), index + 1), totals, outgoing

    first, done = jnp.where(clock == 0, joined(unstarted(0), unstarted(1)), pairs), jnp.int32(0)
    held = (first, jnp.zeros((blocks, per_step.shape[1]), jnp.int64), jnp.zeros_like(spill))
    if not is_staging():
        held, done = lax.fori_loop(done, steps // 2, two_steps, held), steps - steps % 2
    pairs, totals, outgoing = lax.fori_loop(done, steps, one_step, held)

    def by_slot() -> jax.Array:
        before, after = (jnp.concatenate(as_rows(each, jnp.uint32(0))).T for each in (first, pairs))
        completed = measures.limbs(measures.with_ends(totals, ends, before, after))
        return jax.ops.segment_sum(completed, slot, len(heads), indices_are_sorted=True)

    nothing = jnp.zeros((len(heads), totals.shape[1], 2), jnp.int64)
    return pairs, lax.cond(measuring > 0, by_slot, lambda: nothing), outgoing
