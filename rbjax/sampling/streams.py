"""Counter-based random words: each is a function of (seed, N, replication, purpose, step, arm).

The generator is Threefry-2x32 (Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", SC11)
with 13 rounds. That count is from the header of their Random123 library, which says only that no statistical flaw was
known in 2011 with 13 rounds or more. It runs on NumPy and JAX arrays alike.
"""

from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.sampling.fusion import disguised, stored
from rbjax.schedule import schedule_in_use

GENERATOR = "threefry2x32-13"
POLICY_STREAMS = 8
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)


class Purpose(IntEnum):
    """Independent streams within one replication. A policy has the numbers from `POLICY` on."""

    MOVES = 0
    POLICY = 1
    SPLITS = POLICY + POLICY_STREAMS
    TIES = SPLITS + 1
    WIDENING = SPLITS + 2
    SHADOWS = SPLITS + 3
    DEALING = SPLITS + 4
    OBSERVERS = SPLITS + 5


def threefry(key: Any, first: Any, second: Any, rounds: int = 13) -> tuple[Any, Any]:
    """Two words for the counter (`first`, `second`). All are uint32, and `key` has a leading axis of 2."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    first, second = first + schedule[0], second + schedule[1]
    for done in range(1, rounds + 1):
        turn = _ROTATIONS[(done - 1) % 8]
        first = first + second
        second = ((second << turn) | (second >> (32 - turn))) ^ first
        if done % 4 == 0:
            added = done // 4
            first, second = first + schedule[added % 3], second + (schedule[(added + 1) % 3] + added)
    return first, second


def replication_keys(seed: int, arms: int, replications: Any) -> np.ndarray:
    """[2, R]: the root key of each replication."""
    base = np.random.SeedSequence(seed, spawn_key=(arms,)).generate_state(2)
    return subkey(base[:, None], np.asarray(replications, np.uint32))


def subkey(key: Any, number: Any) -> Any:
    """An independent key for each number."""
    xp = np if isinstance(key, np.ndarray) else jnp
    return xp.stack(threefry(key, xp.asarray(number, np.uint32), np.uint32(0), rounds=20))


def word_pairs(key: jax.Array, counters: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two words for each of `counters` at a step."""
    pair = threefry(key, counters.astype(jnp.uint32), step.astype(jnp.uint32))
    if schedule_in_use().fuses:
        return pair
    # XLA would run the generator once for each output, so both words leave as the bits of one complex
    # number. A 64-bit integer would halve the vector width.
    packed = stored(lax.complex(*(lax.bitcast_convert_type(word, jnp.float32) for word in pair)))
    return lax.bitcast_convert_type(packed.real, jnp.uint32), lax.bitcast_convert_type(packed.imag, jnp.uint32)


def words(key: jax.Array, count: int, step: jax.Array, copy: int = 0) -> jax.Array:
    """[count] words at a step: the first words of half as many counters, and then their second ones.

    Where the code is fused, each `copy` is the same words from a generator of its own: see `fusion.disguised`.
    """
    half = (count + 1) // 2
    if not schedule_in_use().fuses:
        first, second = word_pairs(key, jnp.arange(half, dtype=jnp.uint32), step)
        return stored(jnp.where(jnp.arange(2)[:, None] == 0, first, second)).ravel()[:count]
    # Each word runs the generator for itself, so that none needs to reach memory.
    place = jnp.arange(count, dtype=jnp.uint32)
    return words_at(disguised(key[:, None], place + copy), count, place, step)


def words_at(key: jax.Array, count: int, places: jax.Array, step: jax.Array) -> jax.Array:
    """Those of `count` words that are at these places."""
    half = (count + 1) // 2
    return jnp.where(places < half, *word_pairs(key, jnp.where(places < half, places, places - half), step))
