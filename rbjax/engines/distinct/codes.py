"""Codes: one small number for an arm's state and its action, and the tables that they look up.

Each state of each arm has a *usual* action, and a code holds the action's *offset* from that one, above the state's
bits. Tables are [offset, arm, state], so the rows that nearly every step needs lie together in memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.sampling.fusion import Table, lookup, stored

Carried = TypeVar("Carried")

ARMS_PER_SUM = 16  # Arms that one sum takes. Widths and blocks are multiples of it.
_ENTRIES_OF_A_BLOCK = 2**13
MOST_OPTIONS = 12  # With more than this, a lookup is faster than a choice among them all.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Coding:
    """For N `arms` in arrays of that `width`."""

    arms: int
    width: int
    states: int
    actions: int

    @property
    def state_bits(self) -> int:
        """How many of a code's low bits hold the state."""
        return (self.states - 1).bit_length()

    @property
    def nothing(self) -> np.unsignedinteger:
        """The code that finds a table's last row, which is zero. Its type is that of all codes."""
        code = self.actions << self.state_bits
        return np.min_scalar_type(code).type(code)

    def codes(self, states: jax.Array, offsets: Any) -> jax.Array:
        """Of arms in these states, whose actions have these offsets."""
        return states.astype(self.nothing.dtype) | (jnp.asarray(offsets).astype(self.nothing.dtype) << self.state_bits)

    def rows(self, codes: jax.Array, arms: jax.Array) -> jax.Array:
        """The rows of the tables for the codes of these arms."""
        codes, layer = codes.astype(jnp.int32), self.width * self.states
        rows = (codes >> self.state_bits) * layer + arms * self.states + (codes & ((1 << self.state_bits) - 1))
        return jnp.minimum(rows, self.actions * layer)

    def sources(self, usual: np.ndarray) -> np.ndarray:
        """For each of the `rows`: its number by arm, state and action, given the `usual` actions. Padding has −1."""
        sources = np.full(self.actions * self.width * self.states + 1, -1, np.int32)
        for offset, layer in enumerate(np.split(sources[:-1], self.actions)):
            layer[: usual.size] = np.arange(usual.size) * self.actions + (usual.ravel() + offset) % self.actions
        return sources

    def by_state(self, table: np.ndarray) -> np.ndarray:
        """A `table` [..., N, S] as [..., S, width], the form that `of_states` takes."""
        padding = [(0, 0)] * (table.ndim - 1) + [(0, self.width - self.arms)]
        return np.ascontiguousarray(np.pad(table.swapaxes(-1, -2), padding))


def of_states(table: Table, states: jax.Array) -> jax.Array:
    """[width, lanes]: each arm's entry for its state, in a `table` [S, width]."""
    if len(table) > MOST_OPTIONS:
        arms = jnp.arange(len(states), dtype=jnp.int32)[:, None]
        return stored(lookup(table.ravel(), states.astype(jnp.int32) * len(states) + arms))
    return chosen([entries[:, None] for entries in table], states)


def chosen(options: Sequence[jax.Array], numbers: jax.Array) -> jax.Array:
    """The option with each of these numbers. Unlike a lookup, this vectorises."""
    entries = jnp.broadcast_to(options[0], numbers.shape)
    for number, option in enumerate(options[1:], 1):
        entries = jnp.where(numbers == number, option, entries)
    return entries


def in_blocks(arms: int, entries_of_an_arm: int, visit: Callable[..., Carried], carried: Carried) -> Carried:
    """Calls `visit(block, carried)` for blocks of arms that fit in cache, and that cover so many `arms`."""
    count = -(-arms * entries_of_an_arm // _ENTRIES_OF_A_BLOCK)
    size = ARMS_PER_SUM * -(-arms // (count * ARMS_PER_SUM))
    if size == arms:
        return visit(Block(jnp.int32(0), jnp.int32(0), size), carried)

    def one_block(number: jax.Array, so_far: Carried) -> Carried:
        return visit(Block(jnp.minimum(number * size, arms - size), number * size, size), so_far)

    return lax.fori_loop(jnp.int32(0), jnp.int32(-(-arms // size)), one_block, carried)


@dataclass(frozen=True)
class Block:
    """`size` arms from the `first`. The last block may overlap the one before: only those from `new` on are its own."""

    first: jax.Array
    new: jax.Array
    size: int

    @property
    def arms(self) -> jax.Array:
        """[size, 1]: their numbers."""
        return self.first + jnp.arange(self.size, dtype=jnp.int32)[:, None]

    def after(self, arms: int) -> "Block":
        """The block that lies so many arms further on."""
        return Block(self.first + arms, self.new + arms, self.size)

    def of(self, values: jax.Array) -> jax.Array:
        """Its part of `values` [..., arms, any]."""
        return lax.dynamic_slice_in_dim(values, self.first, self.size, values.ndim - 2, allow_negative_indices=False)

    def into(self, values: jax.Array, part: jax.Array) -> jax.Array:
        """`values` with its part replaced."""
        return lax.dynamic_update_slice_in_dim(values, part, self.first, values.ndim - 2, allow_negative_indices=False)

    def own_rows(self, coding: Coding, codes: jax.Array) -> jax.Array:
        """The rows for its part of `codes`, in which the arms of the block before find zeros."""
        return stored(coding.rows(jnp.where(self.arms >= self.new, self.of(codes), coding.nothing), self.arms))


def sums_over_arms(table: Table, rows: jax.Array) -> jax.Array:
    """[sums, lanes, columns]: the sum of the `rows` [arms, lanes] of the table over each few arms."""
    return stored(lookup(table, rows.reshape(-1, ARMS_PER_SUM, rows.shape[-1])).sum(axis=1))
