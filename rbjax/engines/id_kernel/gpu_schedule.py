"""The ID step on a GPU: fused, so that random words never reach memory, and two steps a turn.

With two steps a turn, the arms move to a second array and back with no copy, and one kernel tallies both steps.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import measures
from rbjax.engines.id_kernel import parts
from rbjax.engines.id_kernel.parts import Progress, Tile
from rbjax.engines.jobs import Phase
from rbjax.sampling.fusion import disguised, lookup


def run_steps(tile: Tile, phase: Phase, progress: Progress) -> Progress:
    """Runs all the steps of `phase`."""
    progress = lax.fori_loop(jnp.int32(0), phase.steps // 2, partial(_two_steps, tile, phase), progress)
    return lax.fori_loop(phase.steps - phase.steps % 2, phase.steps, partial(_one_step, tile, phase), progress)


def _two_steps(tile: Tile, phase: Phase, turn: jax.Array, progress: Progress) -> Progress:
    index, pairs = 2 * turn, progress.pairs
    first = parts.grant(tile, pairs, index)
    later = lax.optimization_barrier(_moved(tile, pairs, first.active, phase.clock + index))
    second = parts.grant(tile, later, index + 1)
    rows = parts.table_rows(tile, disguised(pairs, 1), disguised(first.active, 1))
    rows += parts.table_rows(tile, later, second.active)
    totals = progress.totals + jnp.sum(sum(lookup(tile.per_step, half) for half in rows), axis=0)
    later, active, totals = lax.optimization_barrier((later, second.active, totals))
    spill = progress.spill.at[index].set(first.requests).at[index + 1].set(second.requests)
    return Progress(_moved(tile, later, active, phase.clock + index + 1), totals, spill)


def _one_step(tile: Tile, phase: Phase, index: jax.Array, progress: Progress) -> Progress:
    granted = parts.grant(tile, progress.pairs, index)
    rows = parts.table_rows(tile, progress.pairs, granted.active)
    totals = measures.tally(progress.totals, [tile.per_step], lambda: jnp.concatenate(rows).T, phase.measuring)
    moved = _moved(tile, progress.pairs, granted.active, phase.clock + index)
    return Progress(moved, totals, progress.spill.at[index].set(granted.requests))


def _moved(tile: Tile, pairs: jax.Array, active: jax.Array, clock: jax.Array) -> jax.Array:
    """Gives each use of the words its own copy of the generator, or XLA would write them to memory."""
    both, for_even, for_odd = (
        parts.words(tile, disguised(tile.key[:, None], tile.offsets(copy).astype(jnp.uint32)), clock)
        for copy in range(3)
    )
    return parts.moved(tile, parts.table_rows(tile, pairs, active), both, (for_even[0], for_odd[1]))
