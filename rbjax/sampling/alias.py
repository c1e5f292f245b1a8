"""Walker's alias method in integers: one 32-bit word and one lookup per draw.

Probabilities are rounded to multiples of 2⁻³², each by less than that, and a zero stays zero.
The low bits of a word pick a column and the high bits decide between it and its alias. An entry holds
the threshold in its high bits and, in its low bits, the alias xor the complement of the column.
"""

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.sampling import streams
from rbjax.sampling.fusion import Table, lookup, stored
from rbjax.schedule import schedule_in_use

_ENTRIES_AT_ONCE = 2**17


def columns_for(outcomes: int) -> int:
    """The width of a table for so many outcomes: a power of two."""
    return max(2, 1 << (outcomes - 1).bit_length())


def alias_table(probabilities: np.ndarray, columns: int | None = None) -> np.ndarray:
    """[rows, columns] of uint32, for distributions along the last axis."""
    rows = probabilities.reshape(-1, probabilities.shape[-1])
    table = np.empty((len(rows), columns or columns_for(rows.shape[1])), np.uint32)
    height = max(1, _ENTRIES_AT_ONCE // table.shape[1])
    for top in range(0, len(rows), height):
        table[top : top + height] = _entries(rows[top : top + height], table.shape[1])
    return table


def draw(table: Table, rows: jax.Array, words: jax.Array, same_words: jax.Array | None = None) -> jax.Array:
    """An outcome (uint32) from each of `rows`. The lookup takes `same_words` if given: see `fusion.disguised`."""
    columns = table.shape[1]
    column = (words if same_words is None else same_words) & (columns - 1)
    entry = stored(lookup(table.ravel(), (rows.astype(jnp.uint32) * columns + column).astype(jnp.int32)))
    return outcome(entry, words, columns)


def outcome(entry: jax.Array, words: jax.Array, columns: int) -> jax.Array:
    """Given the `entry` in each word's column: that column if the word is below the threshold, and else the alias."""
    return (jnp.minimum(words | (columns - 1), entry) ^ ~words) & (columns - 1)


def draw_each(table: Table, rows: jax.Array, key: jax.Array, step: jax.Array) -> jax.Array:
    """An outcome (uint32) from each of `rows` [count], with the words of the stream `key` at a step."""
    words = streams.words(key, len(rows), step)
    return draw(table, rows, words, streams.words(key, len(rows), step, copy=1) if schedule_in_use().fuses else words)


def _entries(rows: np.ndarray, columns: int) -> np.ndarray:
    """Lays all deficits end to end beside all excesses; each short column borrows where it begins."""
    edges = np.cumsum(rows, axis=1)
    weights = np.zeros((len(rows), columns), np.int64)
    weights[:, : rows.shape[1]] = np.diff(np.rint(edges / edges[:, -1:] * 2**32), prepend=0)
    keep, capacity = weights.ravel(), 2**32 // columns
    short, tall = np.flatnonzero(keep < capacity), np.flatnonzero(keep >= capacity)
    deficits = np.concatenate([[0], np.cumsum(capacity - keep[short])])
    excesses = np.cumsum(keep[tall] - capacity)
    alias = np.empty_like(keep)
    alias[short] = tall[np.searchsorted(excesses, deficits[:-1], side="right")]
    # A tall column that lent more than its excess is short in turn, and borrows from the next.
    overdraft = deficits[np.searchsorted(deficits, excesses)] - excesses
    alias[tall] = np.where(overdraft > 0, np.roll(tall, -1), tall)
    keep[tall] = (capacity - overdraft) % capacity
    return (keep * columns + ((alias ^ ~np.arange(len(alias))) & (columns - 1))).reshape(-1, columns)
