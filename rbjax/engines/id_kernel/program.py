"""The compiled program: some steps of a stack of tiles, under either schedule."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import measures
from rbjax.engines.id_kernel import cpu_schedule, gpu_schedule, parts
from rbjax.engines.id_kernel.codebook import Tables
from rbjax.engines.id_kernel.parts import Feed, Progress, Tile
from rbjax.engines.jobs import Phase


class Stack(NamedTuple):
    """Tiles of `pairs` and their `segments`, of which the first `used` hold any arms."""

    pairs: Any
    segments: Any
    used: Any


class Advanced(NamedTuple):
    """The tiles' new `pairs`, each segment's `totals` as limbs, and the `spill` of the last tile."""

    pairs: jax.Array
    totals: jax.Array
    spill: jax.Array


def advance_tiles(stack: Stack, tables: Tables, feed: Feed, phase: Phase, *, length: int | None) -> Advanced:
    """Runs the whole phase on each tile in turn, so that it stays in cache. A fixed `length` is for a GPU."""

    def one_tile(number: jax.Array | int, done: Advanced) -> Advanced:
        pairs, segments = done.pairs[number], stack.segments[number]
        tile = _advance_tile(pairs, segments, tables, feed._replace(spill=done.spill), phase, length)
        return Advanced(done.pairs.at[number].set(tile.pairs), done.totals.at[number].set(tile.totals), tile.spill)

    tiles, _, capacity = stack.segments.shape
    start = Advanced(stack.pairs, jnp.zeros((tiles, capacity, _tally_columns(tables), 2), jnp.int64), feed.spill)
    return lax.fori_loop(jnp.int32(0), stack.used, one_tile, start) if tiles > 1 else one_tile(0, start)


def _advance_tile(
    pairs: jax.Array, segments: jax.Array, tables: Tables, feed: Feed, phase: Phase, length: int | None
) -> Advanced:
    tile, columns, capacity = Tile(pairs, segments, tables, feed), tables.per_step.shape[-1], segments.shape[-1]
    first = jnp.where(phase.clock == 0, parts.unstarted(tile), pairs)
    no_totals = jnp.zeros((pairs.shape[1], columns), jnp.int64)
    run_steps = cpu_schedule.run_steps if length is None else partial(gpu_schedule.run_steps, length=length)
    last = run_steps(tile, phase, Progress(first, no_totals, jnp.zeros_like(feed.spill)))

    def by_segment() -> jax.Array:
        before, after = (jnp.concatenate(parts.table_rows(tile, each, jnp.uint32(0))).T for each in (first, last.pairs))
        completed = measures.limbs(measures.with_ends(last.totals, tile.ends, before, after))
        return jax.ops.segment_sum(completed, tile.segment, capacity, indices_are_sorted=True)

    if length is not None:  # A branch would stall a GPU.
        return Advanced(last.pairs, by_segment(), last.spill)
    totals = lax.cond(phase.measuring, by_segment, lambda: jnp.zeros((capacity, _tally_columns(tables), 2), jnp.int64))
    return Advanced(last.pairs, totals, last.spill)


def _tally_columns(tables: Tables) -> int:
    return tables.per_step.shape[-1] + tables.ends.shape[-1]
