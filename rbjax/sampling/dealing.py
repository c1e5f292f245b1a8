"""Draws without replacement, on the host: shuffles, and arms picked from counts."""

from typing import Any

import numpy as np

from rbjax.sampling.streams import threefry

_STATE_BITS = 13  # Leaves 51 random bits to sort by.


def uniform_below(size: Any, key: np.ndarray, counters: np.ndarray, clock: int) -> np.ndarray:
    """A whole number below `size` for each counter, from two words."""
    high, low = threefry(key, counters.astype(np.uint32), np.uint32(clock))
    return np.minimum((high + low * 2.0**-32) * 2.0**-32 * size, size - 1).astype(np.int64)


def picked(counts: np.ndarray, number: int, key: np.ndarray, clock: int) -> np.ndarray:
    """The groups of `number` arms, picked one after another from groups of these `counts`. `key` is [2, 1]."""
    edges = np.cumsum(counts).astype(np.int64)
    size = int(edges[-1])
    # Uniform draws, of which repeats are passed over. About this many are needed.
    draws = 16 + int(-1.1 * size * np.log1p(-number / (size + 0.5)))
    while True:
        arms = uniform_below(size, key, np.arange(draws), clock)
        ordered = np.sort(arms << 32 | np.arange(draws))
        is_first = np.ones(draws, bool)
        is_first[ordered[1:][np.diff(ordered >> 32) == 0] & (2**32 - 1)] = False
        if is_first.sum() >= number:
            return np.searchsorted(edges, arms[is_first][:number], "right")
        draws *= 4


def in_order(counts: np.ndarray) -> np.ndarray:
    """Each arm's state, for `counts` [groups, S], group by group and state by state."""
    return np.repeat(np.tile(np.arange(counts.shape[1], dtype=np.int16), len(counts)), counts.ravel())


def shuffled(counts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[R, N]: the same in a random order within each group, for each of `keys` [2, R]."""
    states, ends = in_order(counts), np.cumsum(counts.sum(axis=1))
    high, low = threefry(keys[..., None], np.arange(len(states), dtype=np.uint32), np.uint32(0))
    cards = high.astype(np.uint64) << 32 | (low >> _STATE_BITS << _STATE_BITS | states.astype(np.uint32))
    for group in np.flatnonzero(np.count_nonzero(counts, axis=1) > 1):
        cards[:, ends[group] - counts[group].sum() : ends[group]].sort(axis=1)
    return (cards & (2**_STATE_BITS - 1)).astype(np.int16)
