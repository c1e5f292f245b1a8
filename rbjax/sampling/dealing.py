"""Draws without replacement: starts that are dealt out, and arms picked from counts."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.sampling.streams import Purpose, subkey, threefry

_STATE_BITS = 13  # Leaves 51 random bits to sort by.
_ROUNDING = 1e-14  # So that 0.29 × 100 = 28.999… is 29 arms with no remainder.
_CLOCK_OF_THE_ORDER, _CLOCK_OF_THE_REMAINDER = 0, 1


class Deal(NamedTuple):
    """How N arms are dealt out, so that each arm's chances are exactly its distribution.

    A *hand* is the arms that are dealt together: those of one type, or all the individuals. Each state gets the whole
    part of its share of a hand. The arms that remain go by systematic sampling: the states' remainders are laid end to
    end, and the arms fall at u, u + 1, …, for one uniform number u for each hand. Then the hand is shuffled.

    So `ends` [hands, S] arms are in the states up to each one, and one more if u is below its `chances` [hands, S].
    """

    ends: Any
    chances: Any

    @classmethod
    def of(cls, problem: Problem, start: Start, arms: int) -> "Deal":
        """For a start that `is_dealt`."""
        sizes = (np.array([arms]) if problem.has_individuals else problem.type_counts(arms))[:, None]
        laws = start.distribution[: len(sizes)]
        wanted = sizes * (laws / laws.sum(axis=1, keepdims=True))
        whole = np.floor(wanted * (1 + _ROUNDING))
        edges = np.cumsum(np.where(wanted - whole > _ROUNDING * wanted, wanted - whole, 0), axis=1)
        # Whatever rounding has done, the last edge must be the number of arms that remain.
        edges = edges / np.where(edges[:, -1:] > 0, edges[:, -1:], 1) * (sizes - whole.sum(axis=1, keepdims=True))
        return cls((np.cumsum(whole, axis=1) + np.floor(edges)).astype(np.int64), edges % 1)

    def counts_at(self, numbers: Any) -> Any:
        """[..., hands, S], if u is each of `numbers` [..., hands]."""
        ends = self.ends + (numbers[..., None] < self.chances)
        return (np if isinstance(ends, np.ndarray) else jnp).diff(ends, axis=-1, prepend=0)

    def counts(self, roots: np.ndarray) -> np.ndarray:
        """[R, hands, S], for the replications with the root keys `roots` [2, R]."""
        keys = subkey(roots, Purpose.DEALING)[..., None]
        return self.counts_at(_uniform(keys, np.arange(len(self.ends)), _CLOCK_OF_THE_REMAINDER))

    def states(self, roots: np.ndarray) -> np.ndarray:
        """[R, N]: each arm's state in the same replications."""
        counts, keys = self.counts(roots), subkey(roots, Purpose.DEALING)[..., None]
        labels = np.broadcast_to(np.arange(counts.shape[-1], dtype=np.uint32), counts.shape)
        states, bounds = np.repeat(labels, counts.ravel()).reshape(len(counts), -1), np.r_[0, self.ends[:, -1].cumsum()]
        high, low = threefry(keys, np.arange(bounds[-1], dtype=np.uint32), np.uint32(_CLOCK_OF_THE_ORDER))
        cards = high.astype(np.uint64) << 32 | (low >> _STATE_BITS << _STATE_BITS | states)
        for hand in np.flatnonzero((np.count_nonzero(counts, axis=-1) > 1).any(axis=0)):
            cards[:, bounds[hand] : bounds[hand + 1]].sort(axis=1)
        return (cards & (2**_STATE_BITS - 1)).astype(np.int16)

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Every way in which the counts can fall [ways, hands, S], and the chance of each."""
        stretches = [itertools.pairwise(np.unique([0, *chances, 1])) for chances in self.chances]
        ways = list(itertools.product(*stretches))
        chances = [math.prod(high - low for low, high in way) for way in ways]
        return self.counts_at(np.array(ways)[..., 0]), np.array(chances)


class Deck(NamedTuple):
    """A `deal` for compiled code, with its chances in units of 2⁻³², and the hand of each arm in `hands`."""

    deal: Deal
    hands: Any

    @classmethod
    def of(cls, deal: Deal) -> "Deck":
        """The same deal."""
        hands = np.repeat(np.arange(len(deal.ends)), deal.ends[:, -1])
        return cls(deal._replace(chances=(deal.chances * 2**32).astype(np.uint32)), hands)

    def states(self, key: jax.Array) -> jax.Array:
        """Each arm's state, from a JAX random key."""
        order_key, remainder_key = jax.random.split(key)
        counts = self.deal.counts_at(jax.random.bits(remainder_key, (len(self.deal.ends),), jnp.uint32))
        labels = lax.broadcasted_iota(jnp.int32, counts.shape, 1)
        states = jnp.repeat(labels.ravel(), counts.ravel(), total_repeat_length=len(self.hands))
        words = jax.random.bits(order_key, (2, len(self.hands)), jnp.uint32)
        return lax.sort((self.hands, *words, states), num_keys=3)[-1]


def _uniform(key: np.ndarray, counters: np.ndarray, clock: int) -> np.ndarray:
    """A number from 0 to 1 for each counter, from two words."""
    high, low = threefry(key, counters.astype(np.uint32), np.uint32(clock))
    return (high + low * 2.0**-32) * 2.0**-32


def uniform_below(size: Any, key: np.ndarray, counters: np.ndarray, clock: int) -> np.ndarray:
    """A whole number below `size` for each counter."""
    return np.minimum(_uniform(key, counters, clock) * size, size - 1).astype(np.int64)


def picked(counts: np.ndarray, number: int, key: np.ndarray, clock: int) -> np.ndarray:
    """The groups of `number` arms, picked one after another from groups of these `counts`. `key` is [2, 1]."""
    edges = np.cumsum(counts).astype(np.int64)
    size = int(edges[-1])
    # Uniform draws, of which repeats are passed over. About this many are needed.
    draws = 16 + int(-1.1 * size * np.log1p(-number / (size + 0.5)))
    if draws > 16 + 2 * size:  # Most would be repeats, so it is quicker to shuffle all the arms.
        return np.searchsorted(edges, np.argsort(_uniform(key, np.arange(size), clock))[:number], "right")
    while True:
        arms = uniform_below(size, key, np.arange(draws), clock)
        ordered = np.sort(arms << 32 | np.arange(draws))
        is_first = np.ones(draws, bool)
        is_first[ordered[1:][np.diff(ordered >> 32) == 0] & (2**32 - 1)] = False
        if is_first.sum() >= number:
            return np.searchsorted(edges, arms[is_first][:number], "right")
        draws *= 4
