"""Sends counts through sparse matrices, by splitting them in two again and again.

A row with k nonzeros is a tree of k − 1 *splits*, so zeros cost nothing. Splits of one *level* do not depend on one
another. They are drawn in *rounds* of equal width, so that one compiled sampler serves them all. A split's random words
depend only on its number, so no result depends on the rounds.

Counts wait in *bins* [outcomes + splits, lanes]: one for each outcome, and then one for the input of each split.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from rbjax.sampling.fusion import lookup, stored
from rbjax.schedule import Rounds, Schedule, schedule_in_use

NO_LEVEL = 2**20  # That of a split which is padding, or has nothing to split.
_NO_BIN = 2**30


class Spans(NamedTuple):
    """Each split divides the nonzeros from `low` up to `high` at `middle`. They are numbered through all matrices."""

    low: Any
    middle: Any
    high: Any


class _Sending(NamedTuple):
    """The `bins`, and how many splits are `done`."""

    bins: jax.Array
    done: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Splits:
    """Each row of the first matrix has one of the `inlets`, which is a bin. Splits are numbered level by level.

    Each has one of the `levels`, and sends its two parts to the bins that are its `targets` [2, splits]. The
    last is a spare, to which nothing comes.
    """

    inlets: Any
    levels: Any
    targets: Any
    outcomes: int = field(metadata={"static": True})
    rounds: Rounds = field(metadata={"static": True})

    def filled(self, counts: Sequence[jax.Array]) -> jax.Array:
        """The bins, with the `counts` in their inlets. They come in parts [rows, lanes], and may stop short."""
        bins, first = jnp.zeros((self.outcomes + len(self.levels), counts[0].shape[1])), 0
        for part in counts:
            bins, first = _added(bins, self.inlets[first : first + len(part)], part), first + len(part)
        return bins

    def emptied(self, bins: jax.Array, draw: Callable[[jax.Array, jax.Array], jax.Array], queue: Any) -> jax.Array:
        """[outcomes, lanes]. Given the numbers of some splits and their inputs, `draw` gives their first parts.

        `queue` [2, splits] holds the splits' levels, from the lowest up, and their numbers.
        """
        queue = stored(jnp.pad(queue, [(0, 0), (0, self.rounds.width)], constant_values=NO_LEVEL))

        def one_round(sending: _Sending) -> _Sending:
            levels, numbers = stored(lax.dynamic_slice_in_dim(queue, sending.done, self.rounds.width, axis=1))
            is_ready = (levels == levels[0]) & (levels < NO_LEVEL)
            numbers = stored(jnp.where(is_ready, numbers, len(self.levels) - 1))
            inputs = stored(lookup(sending.bins, self.outcomes + numbers))
            first, targets = draw(numbers, inputs), lookup(self.targets.T, numbers).T.ravel()
            parts = jnp.where(np.array([True, False])[:, None, None], first, inputs - first)
            bins = _added(sending.bins, targets, parts.reshape(len(targets), -1))
            return _Sending(bins, sending.done + is_ready.sum(dtype=jnp.int32))

        def goes_on(sending: _Sending) -> jax.Array:
            return lookup(queue[0], sending.done) < NO_LEVEL

        start = _Sending(bins, jnp.int32(0))
        return schedule_in_use().repeat(goes_on, one_round, start, self.rounds.most).bins[: self.outcomes]

    @property
    def as_numbered(self) -> jax.Array:
        """The plain `queue`."""
        return jnp.stack([self.levels, jnp.arange(len(self.levels), dtype=jnp.int32)])


def _added(bins: jax.Array, targets: jax.Array, counts: jax.Array) -> jax.Array:
    return bins.at[targets].add(stored(counts), mode="drop", wrap_negative_indices=False)


def plan(matrices: Sequence[sparse.csr_array], lanes: int, schedule: Schedule) -> tuple[Splits, Spans]:
    """The splits that send counts through one matrix after another, and their spans."""
    firsts = np.cumsum([0, *(matrix.nnz for matrix in matrices)])
    bounds = [matrix.indptr + first for matrix, first in zip(matrices, firsts, strict=False)]
    by_level = [level for each in bounds for level in _levels(each)]
    spans, outcomes = Spans(*np.hstack([*by_level, np.zeros((3, 1), int)])), matrices[-1].shape[1]
    # Each nonzero has a bin to which it leads. Each gap between two of a row is the middle of one split.
    leads_to, split_at = np.full((2, firsts[-1] + 1), _NO_BIN)
    split_at[spans.middle] = outcomes + np.arange(len(spans.middle))

    def bins_of(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.select([high - low > 1, high > low], [split_at[(low + high) // 2], leads_to[low]], _NO_BIN)

    inlets = np.arange(outcomes)
    for matrix, own in zip(matrices[::-1], bounds[::-1], strict=True):
        leads_to[own[0] : own[-1]] = inlets[matrix.indices]
        inlets = bins_of(own[:-1], own[1:])
    sizes = [level.shape[1] for level in by_level]
    levels = np.repeat(np.array([*range(len(sizes)), NO_LEVEL], np.int32), [*sizes, 1])
    targets = np.array([bins_of(spans.low, spans.middle), bins_of(spans.middle, spans.high)], np.int32)
    return Splits(inlets.astype(np.int32), levels, targets, outcomes, schedule.rounds_for(sizes, lanes)), spans


def _levels(bounds: np.ndarray) -> list[np.ndarray]:
    """The spans [3, splits] of each level, for rows with these `bounds`."""
    levels, low, high = [], bounds[:-1], bounds[1:]
    while (is_wide := high - low > 1).any():
        levels.append(spans := np.stack([low, (low + high) // 2, high])[:, is_wide])
        low, high = spans[:2].T.ravel(), spans[1:].T.ravel()
    return levels
