"""Sets of arms as bit masks, 32 arms to a mask, and the ways to choose among them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.sampling.fusion import anywhere, stored
from rbjax.sampling.streams import threefry
from rbjax.schedule import schedule_in_use

MASK_SIZE = 32
SPARE_FLIPS = 16


def by_bit(values: jax.Array) -> jax.Array:
    """[32, masks], padded with zeros: arm i is bit i // masks of mask i % masks."""
    return jnp.pad(values, (0, -len(values) % MASK_SIZE)).reshape(MASK_SIZE, -1)


def pack(flags: Sequence[jax.Array]) -> jax.Array:
    """The masks whose bit i is `flags[i]`. Written out bit by bit, this vectorises; a reduction does not."""
    return stored(sum((flag.astype(jnp.uint32) << i for i, flag in enumerate(flags)), start=jnp.uint32(0)))


def unpack(masks: jax.Array, arms: int) -> jax.Array:
    """One 0 or 1 for each arm, undoing `by_bit` and `pack`."""
    return ((stored(masks) >> jnp.arange(MASK_SIZE, dtype=jnp.uint32)[:, None]) & 1).ravel()[:arms]


def marked(flags: jax.Array) -> jax.Array:
    """The masks of the arms whose flag is set."""
    return pack(list(by_bit(stored(flags))))


def planes(values: jax.Array, count: int) -> jax.Array:
    """[count, masks]: the masks of the lowest `count` bits of `values`, the highest bit first."""
    shifts = jnp.arange(count - 1, -1, -1, dtype=values.dtype)[:, None]
    return pack([(row >> shifts) & 1 for row in by_bit(stored(values))])


def classify(values: jax.Array, count: int, among: jax.Array) -> jax.Array:
    """[count, masks]: the masks of the arms `among` that have each value."""
    depth, wanted = max(count - 1, 1).bit_length(), np.arange(count)[:, None]
    masks = among[None]
    for plane, shift in zip(planes(values, depth), reversed(range(depth)), strict=True):
        masks = masks & (plane ^ (((wanted >> shift) & 1) - 1).astype(np.uint32))
    return stored(masks)


def ones(masks: jax.Array) -> jax.Array:
    """The number of arms in each mask."""
    return lax.population_count(masks).astype(jnp.int32)


def size(masks: jax.Array) -> jax.Array:
    """The number of arms in the masks along the last axis."""
    return stored(ones(masks).sum(axis=-1, dtype=jnp.int32))


def weigh(masks: jax.Array, weights: jax.Array) -> jax.Array:
    """The total of `weights` [arms, K] over the arms in the masks."""
    inside = stored(unpack(masks, len(weights)).astype(weights.dtype))
    return stored((weights * inside[:, None]).sum(axis=0, dtype=weights.dtype))


def first_ones(masks: jax.Array, count: jax.Array) -> jax.Array:
    """Each mask with only its lowest `count` set bits kept. `count` may be negative or too large."""
    width, one = jnp.zeros_like(masks), jnp.uint32(1)
    for stride in (16, 8, 4, 2, 1):
        wider = width + stride
        width = jnp.where(ones(masks & ((one << wider) - 1)) <= count, wider, width)
    return jnp.where(ones(masks) <= count, masks, masks & ((one << width) - 1))


class _Search(NamedTuple):
    """For each set: the last `mask` that is known to begin within the count, and the arms `before` it."""

    mask: jax.Array
    before: jax.Array


def leading(masks: jax.Array, counts: jax.Array) -> jax.Array:
    """The masks of the first `counts` arms, mask by mask, of each of the disjoint sets in `masks` [sets, masks]."""
    sizes, length = stored(ones(masks)), masks.shape[1]
    rounds, place = (length - 1).bit_length(), jnp.arange(length, dtype=jnp.int32)

    # XLA's cumulative sum is slower than this bisection.
    def narrow(turn: jax.Array, search: _Search) -> _Search:
        further = stored(search.mask + (1 << (rounds - 1 - turn)))
        before = stored(jnp.where(place < further[:, None], sizes, 0).sum(axis=1, dtype=jnp.int32))
        fits = (before <= counts) & (further < length)
        return _Search(jnp.where(fits, further, search.mask), jnp.where(fits, before, search.before))

    found = lax.fori_loop(jnp.int32(0), jnp.int32(rounds), narrow, _Search(*[jnp.zeros_like(counts)] * 2))
    cut_mask = stored(jnp.take_along_axis(masks, found.mask[:, None], axis=1, mode="clip")[:, 0])
    cut, kept = stored((found.mask[:, None], first_ones(cut_mask, counts - found.before)[:, None]))
    return stored(jnp.where(place < cut, masks, jnp.where(place == cut, kept, 0)).sum(axis=0, dtype=jnp.uint32))


def coin_flips(key: jax.Array, count: int, step: jax.Array, turn: jax.Array) -> jax.Array:
    """`count` masks of fair bits, fresh at each step and each turn."""
    counters = jnp.arange(count, dtype=jnp.uint32) + turn.astype(jnp.uint32) * count
    return threefry(key, counters, step.astype(jnp.uint32))[0]


class _Selection(NamedTuple):
    """The masks of the arms `chosen` and `undecided`, and the numbers still `wanted` and `left` undecided."""

    chosen: jax.Array
    undecided: jax.Array
    wanted: jax.Array
    left: jax.Array

    def split(self, preferred: jax.Array) -> "_Selection":
        """Settles the undecided arms that are `preferred` if they all fit, and otherwise the rest."""
        front = stored(self.undecided & preferred)
        ahead = size(front)
        fits = ahead <= self.wanted
        return _Selection(
            jnp.where(fits, self.chosen | front, self.chosen),
            jnp.where(fits, self.undecided ^ front, front),
            jnp.where(fits, self.wanted - ahead, self.wanted),
            jnp.where(fits, self.left - ahead, ahead),
        )


class _Lottery(NamedTuple):
    selection: _Selection
    turn: jax.Array


def choose(
    candidates: jax.Array, preferences: Sequence[jax.Array], count: jax.Array, key: jax.Array, step: jax.Array
) -> jax.Array:
    """The masks of `count` candidates: by each mask of `preferences` in turn, then uniformly at random.

    This is a radix select. Each mask splits the undecided arms in two, of which one half is settled.
    Coin flips follow the preferences for as long as it takes, so there are no ties.
    """

    def is_open(lottery: _Lottery) -> jax.Array:
        return anywhere((lottery.selection.wanted > 0) & (lottery.selection.wanted < lottery.selection.left))

    def flip(lottery: _Lottery) -> _Lottery:
        return _Lottery(lottery.selection.split(coin_flips(key, len(candidates), step, lottery.turn)), lottery.turn + 1)

    selection = _Selection(jnp.zeros_like(candidates), candidates, count.astype(jnp.int32), size(candidates))
    selection, _ = lax.scan(lambda so_far, mask: (so_far.split(mask), None), selection, jnp.stack(preferences))
    lottery = _Lottery(selection, jnp.uint32(0))
    if schedule_in_use().fuses:
        # A GPU waits for the host at each turn of the loop below, so it first takes more flips than are likely needed.
        flips = (MASK_SIZE * len(candidates)).bit_length() + SPARE_FLIPS
        lottery = lax.fori_loop(0, flips, lambda _, so_far: flip(so_far), lottery)
    selection = lax.while_loop(is_open, flip, lottery).selection
    return jnp.where(selection.wanted > 0, selection.chosen | selection.undecided, selection.chosen)
