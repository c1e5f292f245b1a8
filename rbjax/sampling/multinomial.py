"""Multinomial draws for every row of a sequence of sparse stochastic matrices.

A row with k nonzeros takes k − 1 conditional binomial draws, and what remains goes to its last outcome.
The draws of all rows are dealt into rounds of equal width, at most one to a row in each round, so that
zeros cost nothing and one compiled sampler serves every matrix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from rbjax.sampling import discrete
from rbjax.sampling.fusion import lookup


class _Rounds(NamedTuple):
    """Draws as [rounds, places]: from which of the `rows`, with what `chances`, and to which of the `outcomes`."""

    rows: np.ndarray
    chances: Any
    outcomes: np.ndarray


class _Sending(NamedTuple):
    """The counts that are `left` in each row, and that have `arrived` at each outcome."""

    left: jax.Array
    arrived: jax.Array


class Splits(NamedTuple):
    """Matrix i has the `rounds` from `bounds[i]` to `bounds[i + 1]`.

    `last` [matrices, size] is each row's last outcome. All matrices are padded to `size` rows and columns.
    """

    bounds: Any
    rounds: _Rounds
    last: np.ndarray

    @classmethod
    def of(cls, matrices: Sequence[sparse.csr_array]) -> "Splits":
        """The draws of these matrices, in rounds just wide enough that the longest row sets their number."""
        draws = [np.maximum(np.diff(matrix.indptr) - 1, 0) for matrix in matrices]
        places = max(1, *(-(-each.sum() // max(each.max(), 1)) for each in draws))
        size = max(max(matrix.shape) for matrix in matrices)
        each_dealt = [
            _deal(matrix, own, places, size, matrix.data) for matrix, own in zip(matrices, draws, strict=True)
        ]
        dealt, last = zip(*each_dealt, strict=True)
        bounds = np.cumsum([0, *(len(each.rows) for each in dealt)]).astype(np.int32)
        # Padded to a power of two, so that similar problems share a program.
        spare = [(0, (1 << int(bounds[-1]).bit_length()) - bounds[-1]), (0, 0)]
        rounds = _Rounds(*(np.pad(np.concatenate(tables), spare) for tables in zip(*dealt, strict=True)))
        return cls(bounds, rounds, np.array(last))

    def chances_of(self, matrix: sparse.csr_array, entries: np.ndarray) -> np.ndarray:
        """[versions, rounds, places]: the chances of one matrix, with each row of `entries` as its nonzeros."""
        draws = np.maximum(np.diff(matrix.indptr) - 1, 0)
        rounds, _ = _deal(matrix, draws, self.rounds.rows.shape[1], self.size, entries.T)
        return np.ascontiguousarray(np.moveaxis(rounds.chances, -1, 0))

    def with_chances(self, index: int, chances: jax.Array) -> "Splits":
        """With one version of the `chances_of` matrix number `index`."""
        table = lax.dynamic_update_slice_in_dim(self.rounds.chances, chances, self.bounds[index], axis=0)
        return self._replace(rounds=self.rounds._replace(chances=table))

    @property
    def size(self) -> int:
        """The rows and columns to which every matrix is padded."""
        return self.last.shape[1]

    def apply(self, index: jax.Array | int, counts: jax.Array, key: jax.Array, step: jax.Array) -> jax.Array:
        """Sends `counts` [size, lanes] through one matrix. If its bounds are Python's, the loop has a known length."""

        def one_round(turn: jax.Array, sending: _Sending) -> _Sending:
            rows, chances, outcomes = (table[turn] for table in self.rounds)
            source = discrete.Source(key, step, turn * len(rows))
            drawn = discrete.binomial(source, lookup(sending.left, rows), chances[:, None])
            return _Sending(sending.left.at[rows].add(-drawn), sending.arrived.at[outcomes].add(drawn))

        start = _Sending(counts, jnp.zeros_like(counts))
        sent = lax.fori_loop(self.bounds[index], self.bounds[index + 1], one_round, start)
        return sent.arrived.at[self.last[index]].add(sent.left)


def _deal(
    matrix: sparse.csr_array, draws: np.ndarray, places: int, size: int, entries: np.ndarray
) -> tuple[_Rounds, np.ndarray]:
    """The rounds and the last outcomes. A row that wraps round to the next place is too short to meet itself.

    The matrix's nonzeros are `entries`, whose further axes the chances get too.
    """
    count = max(draws.max(), -(-draws.sum() // places))
    row = np.repeat(np.arange(len(draws)), draws)
    place, turn = np.divmod(np.arange(len(row)), max(count, 1))
    entry = np.arange(len(row)) + (matrix.indptr[:-1] - (np.cumsum(draws) - draws))[row]
    shape = (count, places)
    rounds = _Rounds(np.zeros(shape, np.int32), np.zeros(shape + entries.shape[1:]), np.zeros(shape, np.int32))
    for table, values in zip(rounds, (row, entries[entry], matrix.indices[entry]), strict=True):
        table[turn, place] = values
    filled = np.flatnonzero(np.diff(matrix.indptr))
    last_entry = matrix.indptr[filled + 1] - 1
    last, ahead = np.zeros(size, np.int32), np.zeros((size, *entries.shape[1:]))
    last[filled], ahead[filled] = matrix.indices[last_entry], entries[last_entry]
    # Each chance becomes a share of what is still ahead in its row, summed from the end so that nothing cancels.
    for rows, chances in zip(rounds.rows[::-1], rounds.chances[::-1], strict=True):
        np.add.at(ahead, rows, chances)
        np.divide(chances, ahead[rows], out=chances, where=chances > 0)
    return rounds, last
