"""The pieces of one step of one tile, which both schedules share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines.id_kernel.codes import KernelTables
from rbjax.engines.id_kernel.layout import split_fields
from rbjax.engines.jobs import Phase
from rbjax.sampling import alias, bits
from rbjax.sampling.fusion import at_clock, at_step, lookup, stored
from rbjax.sampling.streams import word_pairs
from rbjax.schedule import schedule_in_use

PARITIES = (0, 1)


class OutsideRequests(NamedTuple):
    """The requests of lower IDs that lie outside a tile, for each step of a call.

    `incoming` holds `stride` numbers a step, one for each replication. `carry` holds those up to the end of the tile
    before, for the replication that carries on from there.
    """

    incoming: Any
    stride: Any
    carry: Any


class TileState(NamedTuple):
    """What a tile carries from step to step: its `pairs` of codes, its `tally` by block, and its own carry.

    For observers it keeps the sources of each step's `rows`, by ID: [slots, blocks, block size / 2, 2].
    """

    pairs: jax.Array
    tally: jax.Array
    carry: jax.Array
    rows: jax.Array | None

    def noting(self, tile: "Tile", index: jax.Array, requests: jax.Array, rows: list[jax.Array]) -> "TileState":
        """With the `requests` up to the end of the tile, and the `rows`, of the step of that index."""
        if (kept := self.rows) is not None:
            kept = kept.at[index].set(lookup(tile.tables.sources.ravel(), stored(jnp.stack(rows).T)))
        return self._replace(carry=self.carry.at[index].set(requests), rows=kept)


class Grant(NamedTuple):
    """The mask of the `active` arms in each block, and the `requests` up to the end of the tile."""

    active: jax.Array
    requests: jax.Array


class Tile:
    """What stays the same for a tile during a call, spread over its blocks. It exists only while tracing."""

    def __init__(
        self, pairs: jax.Array, segments: jax.Array, tables: KernelTables, outside: OutsideRequests, limits: Any
    ) -> None:
        self.shape, self.pair_type, self.outside, self._limits = pairs.shape, pairs.dtype, outside, limits
        block = jnp.arange(pairs.shape[1], dtype=jnp.int32)
        heads = split_fields(segments)[1].head
        self.segment = stored(jnp.cumsum(jnp.zeros_like(block).at[heads[1:]].add(1, mode="drop")))
        self.owner, self.position = split_fields(stored(segments[:, self.segment]))
        self.key = lax.bitcast_convert_type(jnp.stack([self.owner.key_high, self.owner.key_low]), jnp.uint32)
        self.first_id = stored(self.position.origin + 2 * pairs.shape[0] * block)
        _, codebooks, self.rows_per_codebook, _ = tables.moves.shape
        self.tables = jax.tree.map(lambda table: lax.collapse(table, 1, 3), tables)
        self.row_type = np.min_scalar_type(codebooks * self.rows_per_codebook - 1)
        self.first_row = (self.owner.codebook * self.rows_per_codebook).astype(self.row_type) if codebooks > 1 else 0
        self.requesting = self.owner.requesting.astype(pairs.dtype)

    def limits_at(self, clock: jax.Array) -> Any:
        """On the active arms, and on the passive ones."""
        own = self.owner.active_limit, self.owner.passive_limit
        return own if self._limits is None else at_clock(self._limits, clock)

    def offsets(self, parity: int) -> jax.Array:
        """The place in its block of each arm in the low (0) or high (1) half of the pairs."""
        return 2 * lax.broadcasted_iota(jnp.int32, self.shape, 0) + parity


def split(pairs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The codes of the even IDs and of the odd ones."""
    code_bits = 4 * pairs.dtype.itemsize
    return pairs & ((1 << code_bits) - 1), pairs >> code_bits


def joined(tile: Tile, even: jax.Array, odd: jax.Array) -> jax.Array:
    """Undoes `split`."""
    return even.astype(tile.pair_type) | (odd.astype(tile.pair_type) << (4 * tile.pair_type.itemsize))


def unstarted(tile: Tile) -> jax.Array:
    """The pairs before the first step: every arm has the code that draws from the start, and the rest is padding."""
    padding = tile.rows_per_codebook // 2 - 2
    ids = (tile.first_id + tile.offsets(parity) for parity in PARITIES)
    return joined(tile, *(padding + ((each >= tile.owner.first_arm) & (each < tile.owner.arms)) for each in ids))


def grant(tile: Tile, pairs: jax.Array, phase: Phase, index: jax.Array) -> Grant:
    """Serves the requests in ID order, at step `index` of the call."""
    requests = bits.pack([code < tile.requesting for pair in pairs for code in split(pair)])
    asked = stored(bits.ones(requests))
    earlier = stored(schedule_in_use().running_sums(asked) - asked)
    earlier = stored(earlier - lookup(earlier, tile.position.head) + _requests_from_outside(tile, index))
    # Only one limit can be passed. Up to it the requests of that kind are granted, and no others.
    active_limit, passive_limit = tile.limits_at(phase.clock + index)
    crowded = earlier + asked > active_limit
    room = jnp.where(crowded, active_limit - earlier, passive_limit - (tile.first_id - earlier))
    served = bits.first_ones(jnp.where(crowded, requests, ~requests), room)
    return Grant(lax.optimization_barrier(jnp.where(crowded, served, ~served)), earlier[-1] + asked[-1])


def _requests_from_outside(tile: Tile, index: jax.Array) -> jax.Array:
    outside, column = tile.outside, tile.position.outside
    fed = lookup(
        outside.incoming,
        jnp.minimum(index * outside.stride + jnp.maximum(column, 0) * (outside.stride > 0), len(outside.incoming) - 1),
    )
    return jnp.where(column < 0, lookup(outside.carry, index), fed)


def table_rows(tile: Tile, pairs: jax.Array, active: jax.Array) -> list[jax.Array]:
    """For each parity, each arm's row of the tables: from its codebook, its code and its action."""
    actions = ((active >> tile.offsets(parity).astype(jnp.uint32)) & 1 for parity in PARITIES)
    return [
        tile.first_row + 2 * code.astype(tile.row_type) + action.astype(tile.row_type)
        for code, action in zip(split(pairs), actions, strict=True)
    ]


def words(tile: Tile, key: jax.Array, clock: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A random word for each arm of each parity. `key` is the tile's, as [2, 1 or block size / 2, blocks]."""
    return word_pairs(key, (tile.first_id + tile.offsets(0)) >> 1, clock)


def moved(tile: Tile, step: jax.Array, rows: list[jax.Array], words: Any, same_words: Any) -> jax.Array:
    """The next pairs. The lookups take `same_words`: see `alias.draw`."""
    by_parity = zip(rows, words, same_words, strict=True)
    return joined(tile, *(alias.draw(*at_step(tile.tables.moves, step, each), *both) for each, *both in by_parity))
