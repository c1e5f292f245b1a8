"""Sets of arms as bit masks, 32 arms to a word, and the ways to choose among them."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.sampling.fusion import anywhere, stage
from rbjax.sampling.streams import threefry

LANES = 32


def as_lanes(values: jax.Array) -> jax.Array:
    """[32, words], padded with zeros: arm i is lane i // words of word i % words."""
    return jnp.pad(values, (0, -len(values) % LANES)).reshape(LANES, -1)


def pack(flags: Sequence[jax.Array]) -> jax.Array:
    """The masks whose bit i is `flags[i]`. Written out lane by lane, this vectorises; a reduction does not."""
    return stage(sum((flag.astype(jnp.uint32) << i for i, flag in enumerate(flags)), start=jnp.uint32(0)))


def unpack(masks: jax.Array, arms: int) -> jax.Array:
    """One 0 or 1 for each arm, undoing `as_lanes` and `pack`."""
    return ((stage(masks) >> jnp.arange(LANES, dtype=jnp.uint32)[:, None]) & 1).ravel()[:arms]


def marked(flags: jax.Array) -> jax.Array:
    """The masks of the arms whose flag is set."""
    return pack(list(as_lanes(stage(flags))))


def planes(values: jax.Array, count: int) -> jax.Array:
    """[count, words]: the masks of the lowest `count` bits of `values`, the highest bit first."""
    shifts = jnp.arange(count - 1, -1, -1, dtype=values.dtype)[:, None]
    return pack([(lane >> shifts) & 1 for lane in as_lanes(stage(values))])


def classify(values: jax.Array, count: int, among: jax.Array) -> jax.Array:
    """[count, words]: the masks of the arms `among` that have each value."""
    depth, wanted = max(count - 1, 1).bit_length(), np.arange(count)[:, None]
    masks = among[None]
    for plane, shift in zip(planes(values, depth), reversed(range(depth)), strict=True):
        masks = masks & (plane ^ (((wanted >> shift) & 1) - 1).astype(np.uint32))
    return stage(masks)


def ones(masks: jax.Array) -> jax.Array:
    return lax.population_count(masks).astype(jnp.int32)


def size(masks: jax.Array) -> jax.Array:
    """The number of arms in the masks along the last axis."""
    return stage(ones(masks).sum(axis=-1, dtype=jnp.int32))


def weigh(masks: jax.Array, weights: jax.Array) -> jax.Array:
    """The total of `weights` [arms, K] over the arms in the masks."""
    inside = stage(unpack(masks, len(weights)).astype(weights.dtype))
    return stage((weights * inside[:, None]).sum(axis=0, dtype=weights.dtype))


def first_ones(masks: jax.Array, count: jax.Array) -> jax.Array:
    """Each mask with only its lowest `count` set bits kept. `count` may be negative or too large."""
    width, one = jnp.zeros_like(masks), jnp.uint32(1)
    for stride in (16, 8, 4, 2, 1):
        wider = width + stride
        width = jnp.where(ones(masks & ((one << wider) - 1)) <= count, wider, width)
    return jnp.where(ones(masks) <= count, masks, masks & ((one << width) - 1))


def leading(masks: jax.Array, counts: jax.Array) -> jax.Array:
    """The masks of the first `counts` arms, word by word, of each of the disjoint sets in `masks` [sets, words]."""
    sizes, words = stage(ones(masks)), masks.shape[1]
    rounds = (words - 1).bit_length()

    # XLA's cumulative sum is slower than this bisection.
    def narrow(turn: jax.Array, held: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        further = stage(held[0] + (1 << (rounds - 1 - turn)))
        before = stage(
            jnp.where(jnp.arange(words, dtype=jnp.int32) < further[:, None], sizes, 0).sum(axis=1, dtype=jnp.int32)
        )
        fits = (before <= counts) & (further < words)
        return jnp.where(fits, further, held[0]), jnp.where(fits, before, held[1])

    word, before = lax.fori_loop(jnp.int32(0), jnp.int32(rounds), narrow, (jnp.zeros_like(counts),) * 2)
    kept = first_ones(stage(jnp.take_along_axis(masks, word[:, None], axis=1, mode="clip")[:, 0]), counts - before)
    word, kept, place = *stage((word[:, None], kept[:, None])), jnp.arange(words, dtype=jnp.int32)
    return stage(jnp.where(place < word, masks, jnp.where(place == word, kept, 0)).sum(axis=0, dtype=jnp.uint32))


def coin_flips(key: jax.Array, count: int, step: jax.Array, turn: jax.Array) -> jax.Array:
    """`count` masks of fair bits, fresh at each step and each turn."""
    lanes = jnp.arange(count, dtype=jnp.uint32) + turn.astype(jnp.uint32) * count
    return threefry(key, lanes, step.astype(jnp.uint32))[0]


def choose(
    candidates: jax.Array, preferences: Sequence[jax.Array], count: jax.Array, key: jax.Array, step: jax.Array
) -> jax.Array:
    """The masks of `count` candidates: by each mask of `preferences` in turn, then uniformly at random.

    This is a radix select. Each mask splits the undecided arms in two, of which one half is settled.
    Coin flips follow the preferences for as long as it takes, so there are no ties.
    """

    def split(state: tuple, preferred: jax.Array) -> tuple:
        chosen, undecided, wanted, left = state
        front = stage(undecided & preferred)
        ahead = size(front)
        fits = ahead <= wanted
        return (
            jnp.where(fits, chosen | front, chosen),
            jnp.where(fits, undecided ^ front, front),
            jnp.where(fits, wanted - ahead, wanted),
            jnp.where(fits, left - ahead, ahead),
        )

    state = (jnp.zeros_like(candidates), candidates, count.astype(jnp.int32), size(candidates))
    state = lax.scan(lambda held, mask: (split(held, mask), None), state, jnp.stack(preferences))[0]
    (chosen, undecided, wanted, _), _ = lax.while_loop(
        lambda held: anywhere((held[0][2] > 0) & (held[0][2] < held[0][3])),
        lambda held: (split(held[0], coin_flips(key, len(candidates), step, held[1])), held[1] + 1),
        (state, jnp.uint32(0)),
    )
    return jnp.where(wanted > 0, chosen | undecided, chosen)
