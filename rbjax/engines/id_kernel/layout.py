"""Where each arm of each replication lies: in which stack, tile and block.

A *stack* is the tiles that one call runs, one after the other. A *segment* is the part of one replication that lies in
one tile. An entry of a tile [block size / 2, blocks] holds the code of an even ID in its low half, and the next ID's in
its high half.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rbjax.schedule import Schedule


class TileShape(NamedTuple):
    """`block_size` is in arms, and `codebooks` is the number of problems that may share a tile."""

    block_size: int
    blocks: int
    codebooks: int = 1

    def blocks_for(self, arms: Any) -> Any:
        """How many blocks these arms fill."""
        return -(-arms // self.block_size)


def choose_shape(arms: Sequence[int], counts: Sequence[int], schedule: Schedule) -> TileShape:
    """The shape that runs `counts` replications of so many `arms` soonest on the schedule's processors."""

    def blocks_each(shape: TileShape) -> int:
        return schedule.share(sum(shape.blocks_for(size) * count for size, count in zip(arms, counts, strict=True)))

    costs = {TileShape(*shape): cost for shape, cost in schedule.tile_costs().items()}
    return min(costs, key=lambda shape: -(-blocks_each(shape) // shape.blocks) * costs[shape])


class Replications(NamedTuple):
    """What the kernel must know of each replication. Tiles hold its arms from `first_arm` to N − 1."""

    key_high: Any
    key_low: Any
    first_arm: Any
    arms: Any
    active_limit: Any
    passive_limit: Any
    requesting: Any
    codebook: Any


class Positions(NamedTuple):
    """Where each segment lies. `head` is its first block, and `origin` the ID that the tile's first block would have.

    `outside` is its column of the requests from outside, or −1 if it carries on from the tile before.
    """

    head: Any
    origin: Any
    outside: Any


def split_fields(segments: Any) -> tuple[Replications, Positions]:
    """Names the rows of `segments` [fields, ...].

    They travel as one array, which one lookup spreads over the blocks.
    """
    return Replications(*segments[: len(Replications._fields)]), Positions(*segments[len(Replications._fields) :])


class Layout:
    """Replications laid end to end. The blocks left over extend the last one past its N, as padding.

    `segments` is [stacks, `height`, fields, most segments in a tile], and `filled` marks those that exist. If it
    `is_compact`, there is less room for them, and a tile full of small replications needs a program of its own.
    """

    def __init__(self, replications: Replications, shape: TileShape, height: int, is_compact: bool) -> None:
        self.replications, self.shape = replications, shape
        self.first_block = replications.first_arm // shape.block_size
        self.offsets = np.concatenate([[0], np.cumsum(shape.blocks_for(replications.arms) - self.first_block)])
        stacks = -(-self.offsets[-1] // (height * shape.blocks))
        tops = np.arange(stacks * height).reshape(stacks, height, 1) * shape.blocks
        firsts = np.searchsorted(self.offsets, tops, side="right") - 1
        sizes = np.searchsorted(self.offsets[:-1], tops + shape.blocks) - firsts
        capacity = shape.blocks // 8 if is_compact and sizes.max() <= shape.blocks // 8 else shape.blocks
        self.filled = np.arange(capacity) < sizes
        stack, tile, segment = np.unravel_index(np.flatnonzero(self.filled), self.filled.shape)
        owner = firsts[stack, tile, 0] + segment
        self._first_segment = np.searchsorted(owner, np.arange(len(self.first_block)))
        fields = (*(field[owner] for field in replications), *self._positions(owner, tops[stack, tile, 0]))
        self.segments = np.zeros((stacks, height, len(fields), capacity), np.int32)
        by_field = np.moveaxis(self.segments, 2, 0)
        split_fields(by_field)[1].head[:] = shape.blocks  # Segments that do not exist begin past the tile's end.
        by_field[:, stack, tile, segment] = fields

    def _positions(self, owner: np.ndarray, top: np.ndarray) -> Positions:
        """For segments of the replications `owner`, in the tiles that begin at the blocks `top`."""
        head = self.offsets[owner] - top
        origin = (self.first_block[owner] - head) * self.shape.block_size
        return Positions(np.maximum(head, 0), origin, np.where(head < 0, -1, owner))

    def by_replication(self, by_segment: np.ndarray) -> np.ndarray:
        """Adds up values of the segments that exist, given in order."""
        return np.add.reduceat(by_segment, self._first_segment)

    def position(self, replications: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Where arms lie in a grid that has been flattened."""
        return (self.offsets[replications] - self.first_block[replications]) * self.shape.block_size + ids

    def blank_grid(self, padding: np.generic) -> np.ndarray:
        """A *grid* is all the codes in the order of their IDs: [blocks, block size]."""
        return np.full((self.filled[..., 0].size * self.shape.blocks, self.shape.block_size), padding)

    def as_stacks(self, grid: np.ndarray) -> list[np.ndarray]:
        """A grid in the form that the kernel takes."""
        pairs = grid.view(f"u{2 * grid.itemsize}").reshape(*self.filled.shape[:2], self.shape.blocks, -1)
        return list(pairs.swapaxes(-1, -2).copy())

    def as_grid(self, stacks: Sequence[Any]) -> np.ndarray:
        """Undoes `as_stacks`."""
        pairs = np.swapaxes(stacks, -1, -2).copy()
        return pairs.view(f"u{pairs.itemsize // 2}").reshape(-1, self.shape.block_size)
