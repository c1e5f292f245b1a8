"""The compiled program: some steps of a stack of tiles, under either schedule."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines import tallies
from rbjax.engines.id_kernel import cpu_schedule, gpu_schedule, parts
from rbjax.engines.id_kernel.codebook import Tables
from rbjax.engines.id_kernel.parts import Feed, Progress, Tile
from rbjax.engines.jobs import Phase
from rbjax.schedule import schedule_in_use


class Stack(NamedTuple):
    """Tiles of `pairs` and their `segments`, of which the first `used` hold any arms."""

    pairs: Any
    segments: Any
    used: Any


def advance_tiles(stack: Stack, tables: Tables, feed: Feed, phase: Phase, *, slots: int, observed: bool) -> Progress:
    """Runs the whole phase on each tile in turn, so that it stays in cache.

    All that it returns has a first axis of tiles, but for the last one's spill. The tally is by segment, as limbs.
    """

    def one_tile(number: jax.Array | int, done: Progress) -> Progress:
        tile = Tile(done.pairs[number], stack.segments[number], tables, feed._replace(spill=done.spill))
        rows = None if done.rows is None else jnp.zeros_like(done.rows[0])
        own = _advance_tile(tile, phase, Progress(done.pairs[number], jnp.zeros_like(done.tally[0]), done.spill, rows))
        rows = None if done.rows is None else done.rows.at[number].set(own.rows)
        return Progress(done.pairs.at[number].set(own.pairs), done.tally.at[number].set(own.tally), own.spill, rows)

    (tiles, _, capacity), columns = stack.segments.shape, tables.payoffs.shape[-1] + tables.ends.shape[-1]
    row_type = np.min_scalar_type(tables.moves.shape[2] - 1)
    rows = jnp.zeros((tiles, slots, 2, *stack.pairs.shape[1:]), row_type) if observed else None
    start = Progress(stack.pairs, jnp.zeros((tiles, capacity, slots, columns, 2), jnp.int64), feed.spill, rows)
    return lax.fori_loop(jnp.int32(0), stack.used, one_tile, start) if tiles > 1 else one_tile(0, start)


def _advance_tile(tile: Tile, phase: Phase, blank: Progress) -> Progress:
    (capacity, slots, *_), schedule = blank.tally.shape, schedule_in_use()
    first = jnp.where(phase.clock == 0, parts.unstarted(tile), blank.pairs)
    by_block = jnp.zeros((slots, first.shape[1], tile.tables.payoffs.shape[-1]), jnp.int64)
    run_steps = gpu_schedule.run_steps if schedule.fuses else cpu_schedule.run_steps
    last = run_steps(tile, phase, Progress(first, by_block, jnp.zeros_like(blank.spill), blank.rows))

    def by_segment() -> jax.Array:
        before, after = (jnp.concatenate(parts.table_rows(tile, each, jnp.uint32(0))).T for each in (first, last.pairs))
        completed = tallies.limbs(tallies.with_ends(last.tally, tile.tables.ends[0], before, after))
        return jax.ops.segment_sum(completed.swapaxes(0, 1), tile.segment, capacity, indices_are_sorted=True)

    return last._replace(tally=schedule.if_needed(phase.measuring, by_segment, lambda: blank.tally))
