"""The ID step on a CPU: one step a turn, in pieces that each vectorise, with no tally during a burn-in."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import tallies
from rbjax.engines.id_kernel import parts
from rbjax.engines.id_kernel.parts import Tile, TileState
from rbjax.engines.jobs import Phase
from rbjax.sampling.fusion import stored


def run_steps(tile: Tile, phase: Phase, progress: TileState) -> TileState:
    """Runs all the steps of `phase`."""
    return lax.fori_loop(jnp.int32(0), phase.steps, partial(_one_step, tile, phase), progress)


def _one_step(tile: Tile, phase: Phase, index: jax.Array, progress: TileState) -> TileState:
    granted = parts.grant(tile, progress.pairs, index)
    rows = stored(parts.table_rows(tile, progress.pairs, granted.active))
    tally = _tallied(progress.tally, tile, phase, index, rows)
    words = parts.words(tile, tile.key[:, None], phase.clock + index)
    pairs = parts.moved(tile, phase.step + index, rows, words, words)
    return progress.noting(index, granted.requests, rows)._replace(pairs=pairs, tally=tally)


def _tallied(tally: jax.Array, tile: Tile, phase: Phase, index: jax.Array, rows: list[jax.Array]) -> jax.Array:
    """With this step added. Given the sums by pair of rows, one lookup serves two arms."""
    if (by_pair := tile.tables.by_pair) is None:
        return tallies.with_step(tally, index, phase, [tile.tables.payoffs], lambda: jnp.concatenate(rows).T)
    (even, odd), count = rows, tile.rows_per_codebook
    return tallies.with_step(tally, index, phase, [by_pair], lambda: (even.astype(jnp.uint16) * count + odd).T)
