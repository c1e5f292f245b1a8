"""Multinomial draws for every row of a sequence of sparse stochastic matrices.

A row with k nonzeros takes k − 1 conditional binomial draws, and what remains goes to its last outcome.
The draws of all rows are dealt into rounds of equal width, at most one to a row in each round, so that
zeros cost nothing and one compiled sampler serves every matrix.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from rbjax.sampling import discrete
from rbjax.sampling.fusion import lookup


class Splits(NamedTuple):
    """Matrix i has rounds `bounds[i]` to `bounds[i + 1]` of `rows`, `chances` and `outcomes` [rounds, lanes].

    `last` [matrices, slots] is each row's last outcome. All matrices are padded to `slots` rows and columns.
    """

    bounds: np.ndarray
    rows: np.ndarray
    chances: np.ndarray
    outcomes: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, matrices: Sequence[sparse.csr_array]) -> "Splits":
        draws = [np.maximum(np.diff(matrix.indptr) - 1, 0) for matrix in matrices]
        lanes = max(1, *(-(-each.sum() // max(each.max(), 1)) for each in draws))
        slots = max(max(matrix.shape) for matrix in matrices)
        dealt = [_deal(matrix, each, lanes, slots) for matrix, each in zip(matrices, draws, strict=True)]
        *tables, last = zip(*dealt, strict=True)
        bounds = np.cumsum([0, *map(len, tables[0])]).astype(np.int32)
        spare = [(0, (1 << int(bounds[-1]).bit_length()) - bounds[-1]), (0, 0)]
        rows, chances, outcomes = (np.pad(np.concatenate(table), spare) for table in tables)
        return cls(bounds, rows, chances, outcomes, np.array(last))

    def apply(self, index: jax.Array, counts: jax.Array, key: jax.Array, step: jax.Array) -> jax.Array:
        """Sends `counts` [slots, R] through one matrix."""

        def one_round(turn: jax.Array, held: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            left, arrived = held
            source = discrete.Source(key, step, turn * self.rows.shape[1])
            drawn = discrete.binomial(source, lookup(left, self.rows[turn]), self.chances[turn][:, None])
            return left.at[self.rows[turn]].add(-drawn), arrived.at[self.outcomes[turn]].add(drawn)

        left, arrived = lax.fori_loop(
            self.bounds[index], self.bounds[index + 1], one_round, (counts, jnp.zeros_like(counts))
        )
        return arrived.at[self.last[index]].add(left)


def _deal(matrix: sparse.csr_array, draws: np.ndarray, lanes: int, slots: int) -> tuple[np.ndarray, ...]:
    """Fills lane after lane. A row that wraps round to the next lane is too short to meet itself."""
    rounds = max(draws.max(), -(-draws.sum() // lanes))
    row = np.repeat(np.arange(len(draws)), draws)
    lane, turn = np.divmod(np.arange(len(row)), max(rounds, 1))
    entry = np.arange(len(row)) + (matrix.indptr[:-1] - (np.cumsum(draws) - draws))[row]
    rows, outcomes = np.zeros((2, rounds, lanes), np.int32)
    chances = np.zeros((rounds, lanes))
    rows[turn, lane], outcomes[turn, lane], chances[turn, lane] = (row, matrix.indices[entry], matrix.data[entry])
    filled = np.flatnonzero(np.diff(matrix.indptr))
    last, ahead = np.zeros(slots, np.int32), np.zeros(slots)
    last[filled], ahead[filled] = (
        matrix.indices[matrix.indptr[filled + 1] - 1],
        matrix.data[matrix.indptr[filled + 1] - 1],
    )
    # Summed from the end, so that nothing cancels.
    for here, chance in zip(rows[::-1], chances[::-1], strict=True):
        np.add.at(ahead, here, chance)
        np.divide(chance, ahead[here], out=chance, where=chance > 0)
    return rows, chances, outcomes, last
