"""The ID step on a CPU: one step a turn, in stages that each vectorise, with no totals during a burn-in."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import measures
from rbjax.engines.id_kernel import parts
from rbjax.engines.id_kernel.codebook import Tables
from rbjax.engines.id_kernel.parts import Progress, Tile
from rbjax.engines.jobs import Phase
from rbjax.sampling.fusion import lookup, stage

_MOST_ROWS_TO_PAIR = 100  # With more, the table of all their pairs would not stay in cache.


def run_steps(tile: Tile, phase: Phase, progress: Progress) -> Progress:
    """Runs all the steps of `phase`."""
    table = tile.per_step
    by_pair = stage(table[:, None] + table) if len(table) <= _MOST_ROWS_TO_PAIR else None
    return lax.fori_loop(jnp.int32(0), phase.steps, partial(_one_step, tile, by_pair, phase), progress)


def run_timed_steps(tile: Tile, tables: Tables, phase: Phase, progress: Progress) -> Progress:
    """The same where each step has its own layer of the `tables`, and its own row of the totals."""

    def step(index: jax.Array, before: Progress) -> Progress:
        now = tile.using(jax.tree.map(lambda table: lookup(table, index)[None], tables))
        after = _one_step(
            now, None, phase._replace(measuring=True), index, before._replace(totals=jnp.zeros_like(before.totals[0]))
        )
        return after._replace(totals=before.totals.at[index].set(after.totals))

    return lax.fori_loop(jnp.int32(0), phase.steps, step, progress)


def _one_step(tile: Tile, by_pair: jax.Array | None, phase: Phase, index: jax.Array, progress: Progress) -> Progress:
    granted = parts.grant(tile, progress.pairs, index)
    rows = stage(parts.table_rows(tile, progress.pairs, granted.active))
    totals = _tallied(progress.totals, tile, by_pair, rows, phase)
    words = parts.words(tile, tile.key[:, None], phase.clock + index)
    return Progress(parts.moved(tile, rows, words, words), totals, progress.spill.at[index].set(granted.requests))


def _tallied(
    totals: jax.Array, tile: Tile, by_pair: jax.Array | None, rows: list[jax.Array], phase: Phase
) -> jax.Array:
    """With this step's features added. Given their sums `by_pair` of rows, one lookup serves two arms."""
    if by_pair is None:
        return measures.tally(totals, [tile.per_step], lambda: jnp.concatenate(rows).T, phase.measuring)
    (even, odd), table = rows, by_pair.reshape(-1, by_pair.shape[-1])
    return measures.tally(totals, [table], lambda: (even.astype(jnp.uint16) * len(by_pair) + odd).T, phase.measuring)
