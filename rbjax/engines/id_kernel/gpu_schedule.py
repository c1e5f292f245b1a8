"""The ID step on a GPU: fused, so that random words never reach memory, and two steps a turn.

With two steps a turn, the arms move to a second array and back with no copy, and one kernel tallies both steps.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines.id_kernel import parts
from rbjax.engines.id_kernel.parts import Progress, Tile
from rbjax.engines.jobs import Phase
from rbjax.sampling.fusion import disguised, lookup


def run_steps(tile: Tile, phase: Phase, progress: Progress, *, length: int) -> Progress:
    """Runs all the steps of `phase`, in a loop of the fixed `length`, which is even."""
    return lax.fori_loop(0, length // 2, partial(_two_steps, tile, phase), progress)


def _two_steps(tile: Tile, phase: Phase, turn: jax.Array, progress: Progress) -> Progress:
    index, pairs = 2 * turn.astype(jnp.int32), progress.pairs
    first = parts.grant(tile, pairs, index)
    later = lax.optimization_barrier(_moved(tile, pairs, first.active, phase, index))
    second = parts.grant(tile, later, index + 1)
    by_step = (
        parts.table_rows(tile, disguised(pairs, 1), disguised(first.active, 1)),
        parts.table_rows(tile, later, second.active),
    )
    # The steps past the end look up the last row, which is zero.
    rows = [
        jnp.where(index + step < phase.steps, half, tile.rows_per_book - 1)
        for step, both in enumerate(by_step)
        for half in both
    ]
    totals = progress.totals + jnp.sum(sum(lookup(tile.per_step, half) for half in rows), axis=0)
    later, active, totals = lax.optimization_barrier((later, second.active, totals))
    spill = progress.spill.at[index].set(first.requests).at[index + 1].set(second.requests)
    return Progress(_moved(tile, later, active, phase, index + 1), totals, spill)


def _moved(tile: Tile, pairs: jax.Array, active: jax.Array, phase: Phase, index: jax.Array) -> jax.Array:
    """Gives each use of the words its own copy of the generator, or XLA would write them to memory."""
    both, for_even, for_odd = (
        parts.words(tile, disguised(tile.key[:, None], tile.offsets(copy).astype(jnp.uint32)), phase.clock + index)
        for copy in range(3)
    )
    moved = parts.moved(tile, parts.table_rows(tile, pairs, active), both, (for_even[0], for_odd[1]))
    return jnp.where(index < phase.steps, moved, pairs)
