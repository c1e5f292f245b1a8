"""The compiled program: some steps of a stack of tiles, under either schedule."""

from collections.abc import Callable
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
    return _each_tile(partial(_advance_tile, length=length), (_tally_columns(tables), 2), stack, tables, feed, phase)


def advance_timed_tiles(stack: Stack, tables: Tables, feed: Feed, phase: Phase) -> Advanced:
    """The same for a timed problem. The tables have a layer for each step, and each segment has totals for each."""
    steps, _, columns = tables.per_step.shape
    return _each_tile(_advance_timed_tile, (steps, columns, 2), stack, tables, feed, phase)


def _each_tile(
    advance: Callable[..., Advanced], shape: tuple[int, ...], stack: Stack, tables: Tables, feed: Feed, phase: Phase
) -> Advanced:
    """`shape` is that of one segment's totals."""

    def one_tile(number: jax.Array | int, done: Advanced) -> Advanced:
        tile = advance(done.pairs[number], stack.segments[number], tables, feed._replace(spill=done.spill), phase)
        return Advanced(done.pairs.at[number].set(tile.pairs), done.totals.at[number].set(tile.totals), tile.spill)

    tiles, _, capacity = stack.segments.shape
    start = Advanced(stack.pairs, jnp.zeros((tiles, capacity, *shape), jnp.int64), feed.spill)
    return lax.fori_loop(jnp.int32(0), stack.used, one_tile, start) if tiles > 1 else one_tile(0, start)


def _advance_timed_tile(pairs: jax.Array, segments: jax.Array, tables: Tables, feed: Feed, phase: Phase) -> Advanced:
    tile = Tile(pairs, segments, jax.tree.map(lambda table: table[:1], tables), feed)
    first = jnp.where(phase.clock == 0, parts.unstarted(tile), pairs)
    no_totals = jnp.zeros((len(tables.per_step), pairs.shape[1], tables.per_step.shape[-1]), jnp.int64)
    last = cpu_schedule.run_timed_steps(tile, tables, phase, Progress(first, no_totals, jnp.zeros_like(feed.spill)))
    by_block = measures.limbs(last.totals.swapaxes(0, 1))
    totals = jax.ops.segment_sum(by_block, tile.segment, segments.shape[-1], indices_are_sorted=True)
    return Advanced(last.pairs, totals, last.spill)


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
