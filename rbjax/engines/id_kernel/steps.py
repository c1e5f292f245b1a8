"""The ID steps of one call on one tile, in the order that suits the schedule.

A CPU takes one step a turn, in pieces that each vectorise, with no tally during a burn-in. A GPU's step is fused, so
that random words never reach memory. It takes two a turn, so that the arms move to a second array and back with no
copy, and one kernel tallies both steps.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import tallies
from rbjax.engines.id_kernel import parts
from rbjax.engines.id_kernel.parts import Tile, TileState
from rbjax.engines.jobs import Phase
from rbjax.sampling.fusion import at_step, disguised, lookup, stored
from rbjax.schedule import schedule_in_use


def run_steps(tile: Tile, phase: Phase, progress: TileState) -> TileState:
    """Runs all the steps of `phase`. A fixed length of loop is even."""
    if length := schedule_in_use().length:
        return lax.fori_loop(0, length // 2, partial(_two_steps, tile, phase), progress)
    return lax.fori_loop(jnp.int32(0), phase.steps, partial(_one_step, tile, phase), progress)


def _one_step(tile: Tile, phase: Phase, index: jax.Array, progress: TileState) -> TileState:
    granted = parts.grant(tile, progress.pairs, phase, index)
    rows = stored(parts.table_rows(tile, progress.pairs, granted.active))
    tally = _tallied(progress.tally, tile, phase, index, rows)
    words = parts.words(tile, tile.key[:, None], phase.clock + index)
    pairs = parts.moved(tile, phase.step + index, rows, words, words)
    return progress.noting(tile, index, granted.requests, rows)._replace(pairs=pairs, tally=tally)


def _tallied(tally: jax.Array, tile: Tile, phase: Phase, index: jax.Array, rows: list[jax.Array]) -> jax.Array:
    """With this step added. Given the sums by pair of rows, one lookup serves two arms."""
    if (by_pair := tile.tables.by_pair) is None:
        return tallies.with_step(tally, index, phase, [tile.tables.payoffs], lambda: jnp.concatenate(rows).T)
    (even, odd), count = rows, tile.rows_per_codebook
    return tallies.with_step(tally, index, phase, [by_pair], lambda: (even.astype(jnp.uint16) * count + odd).T)


def _two_steps(tile: Tile, phase: Phase, turn: jax.Array, progress: TileState) -> TileState:
    index, pairs = 2 * turn.astype(jnp.int32), progress.pairs
    first = parts.grant(tile, pairs, phase, index)
    later = lax.optimization_barrier(_moved(tile, pairs, first.active, phase, index))
    second = parts.grant(tile, later, phase, index + 1)
    by_step = (
        parts.table_rows(tile, disguised(pairs, 1), disguised(first.active, 1)),
        parts.table_rows(tile, later, second.active),
    )
    one, other = (_payoffs(tile, phase, index + step, rows) for step, rows in enumerate(by_step))
    if len(progress.tally) == 1:
        tally = progress.tally + jnp.sum(one + other, axis=0)
    else:
        tally = progress.tally.at[index].set(one.sum(axis=0)).at[index + 1].set(other.sum(axis=0))
    later, active, tally = lax.optimization_barrier((later, second.active, tally))
    noted = progress.noting(tile, index, first.requests, by_step[0]).noting(
        tile, index + 1, second.requests, by_step[1]
    )
    return noted._replace(pairs=_moved(tile, later, active, phase, index + 1), tally=tally)


def _payoffs(tile: Tile, phase: Phase, index: jax.Array, rows: list[jax.Array]) -> jax.Array:
    """Of each pair of arms. The steps past the end look up the last row, which is zero."""
    counted = (jnp.where(index < phase.steps, each, tile.rows_per_codebook - 1) for each in rows)
    return jnp.add(*(lookup(*at_step(tile.tables.payoffs, phase.step + index, each)) for each in counted))


def _moved(tile: Tile, pairs: jax.Array, active: jax.Array, phase: Phase, index: jax.Array) -> jax.Array:
    """Gives each use of the words its own copy of the generator, or XLA would write them to memory."""
    both, for_even, for_odd = (
        parts.words(tile, disguised(tile.key[:, None], tile.offsets(copy).astype(jnp.uint32)), phase.clock + index)
        for copy in range(3)
    )
    rows = parts.table_rows(tile, pairs, active)
    moved = parts.moved(tile, phase.step + index, rows, both, (for_even[0], for_odd[1]))
    return jnp.where(index < phase.steps, moved, pairs)
