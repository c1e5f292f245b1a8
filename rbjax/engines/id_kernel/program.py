"""The compiled program: some steps of a stack of tiles, under either schedule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import tallies
from rbjax.engines.id_kernel import parts
from rbjax.engines.id_kernel.codes import KernelTables
from rbjax.engines.id_kernel.parts import OutsideRequests, Tile, TileState
from rbjax.engines.id_kernel.steps import run_steps
from rbjax.engines.jobs import Phase
from rbjax.schedule import schedule_in_use


class Stack(NamedTuple):
    """Tiles of `pairs` and their `segments`, of which the first `used` hold any arms.

    Any `limits` [T, 2] by step take the place of the segments' own.
    """

    pairs: Any
    segments: Any
    used: Any
    limits: Any = None


def advance_tiles(
    stack: Stack, tables: KernelTables, outside: OutsideRequests, phase: Phase, *, slots: int, observed: bool
) -> TileState:
    """Runs the whole phase on each tile in turn, so that it stays in cache.

    All that it returns has a first axis of tiles, but for the last one's carry. The tally is by segment, as halves.
    """

    def one_tile(number: jax.Array | int, done: TileState) -> TileState:
        tile = Tile(
            done.pairs[number], stack.segments[number], tables, outside._replace(carry=done.carry), stack.limits
        )
        rows = None if done.rows is None else jnp.zeros_like(done.rows[0])
        own = _advance_tile(tile, phase, TileState(done.pairs[number], jnp.zeros_like(done.tally[0]), done.carry, rows))
        rows = None if done.rows is None else done.rows.at[number].set(own.rows)
        return TileState(done.pairs.at[number].set(own.pairs), done.tally.at[number].set(own.tally), own.carry, rows)

    (tiles, _, capacity), columns = stack.segments.shape, tables.payoffs.shape[-1] + tables.ends.shape[-1]
    rows = jnp.zeros((tiles, slots, *stack.pairs.shape[:0:-1], 2), tables.sources.dtype) if observed else None
    start = TileState(stack.pairs, jnp.zeros((tiles, capacity, slots, columns, 2), jnp.int64), outside.carry, rows)
    return lax.fori_loop(jnp.int32(0), stack.used, one_tile, start) if tiles > 1 else one_tile(0, start)


def _advance_tile(tile: Tile, phase: Phase, blank: TileState) -> TileState:
    (capacity, slots, *_), schedule = blank.tally.shape, schedule_in_use()
    first = jnp.where(phase.clock == 0, parts.unstarted(tile), blank.pairs)
    by_block = jnp.zeros((slots, first.shape[1], tile.tables.payoffs.shape[-1]), jnp.int64)
    last = run_steps(tile, phase, TileState(first, by_block, jnp.zeros_like(blank.carry), blank.rows))

    def by_segment() -> jax.Array:
        before, after = (jnp.concatenate(parts.table_rows(tile, each, jnp.uint32(0))).T for each in (first, last.pairs))
        completed = tallies.halves(tallies.with_ends(last.tally, tile.tables.ends[0], before, after))
        return jax.ops.segment_sum(completed.swapaxes(0, 1), tile.segment, capacity, indices_are_sorted=True)

    return last._replace(tally=schedule.if_needed(phase.measuring, by_segment, lambda: blank.tally))
