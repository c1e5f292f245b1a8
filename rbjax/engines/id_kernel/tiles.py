"""The `per_arm` engine's fast path: lays replications of the ID policy out in tiles, and drives them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rbjax.engines import measures
from rbjax.engines.id_kernel import parts as id_step
from rbjax.engines.id_kernel.parts import Slots
from rbjax.engines.jobs import Batch, Job, Phase, Run, Setup, features, packed, power_of_four
from rbjax.engines.limits import limits
from rbjax.engines.worker import Hardware, Worker
from rbjax.policies.id import IdRule
from rbjax.sampling.streams import Purpose, subkey, threefry

_TILES_PER_BATCH = 16
_BOOK_BYTES, _MOST_BOOKS = 2**22, 64
_ARM_STEPS_PER_BATCH = 2**30
_FEED = 2**16


class Shape(NamedTuple):
    """`books` is the number of problems that may share a tile."""

    lanes: int
    blocks: int
    books: int = 1


# Measured microseconds for one step of a tile. Short blocks waste less on small N.
_CPU_SHAPES = {Shape(32, 256): 25.0, Shape(32, 64): 7.1, Shape(20, 256): 17.5, Shape(10, 256): 10.8}


def applies(setup: Setup) -> bool:
    return type(setup.controller) is IdRule and setup.problem.unit_cost and setup.problem.types == 1


def choose_shape(widths: Sequence[int], counts: Sequence[int], hardware: Hardware, workers: bool = True) -> Shape:
    """For `counts` replications of `widths` arms, spread over all workers or given to one."""

    def blocks(lanes: int) -> int:
        total = sum(-(-width // lanes) * count for width, count in zip(widths, counts, strict=True))
        return hardware.share(total) if workers else total

    if hardware.staged:
        return min(_CPU_SHAPES, key=lambda shape: -(-blocks(shape.lanes) // shape.blocks) * _CPU_SHAPES[shape])
    return Shape(32, min(hardware.arms_at_once // 32, max(32, 1 << (blocks(32) - 1).bit_length())))


def kinship(run: Run, hardware: Hardware) -> Any:
    """Equal for runs that can share a tile."""
    alone = hardware.staged or run.setup.start.states is not None or run.setup.derived(features).is_banded
    return run.setup if alone else id_step.code_count(run.setup)


def plan(jobs: Sequence[Job], hardware: Hardware) -> list[tuple[list[Job], Shape]]:
    setups = list(dict.fromkeys(job.run.setup for job in jobs))
    fitting = _BOOK_BYTES // (8 * id_step.code_count(setups[0]) ** 2)
    books = 1 if hardware.staged else min(_MOST_BOOKS, max(1, fitting))
    groups = [set(setups[first : first + books]) for first in range(0, len(setups), books)]
    return [
        batch for group in groups for batch in _plan([job for job in jobs if job.run.setup in group], hardware, books)
    ]


def _plan(jobs: Sequence[Job], hardware: Hardware, books: int) -> list[tuple[list[Job], Shape]]:
    counts, run = [len(job.replications) for job in jobs], jobs[0].run
    shape = choose_shape([job.run.arms for job in jobs], counts, hardware)._replace(books=books)

    def size(run: Run) -> int:
        return -(-run.arms // shape.lanes)

    # Batches are the unit of saving and of sharing out, so long runs get small ones.
    affordable = _ARM_STEPS_PER_BATCH // ((run.burn_in + run.steps) * shape.lanes * shape.blocks)
    sizes = [size(job.run) for job in jobs]
    share = hardware.share(int(np.dot(sizes, counts)))
    rounds = -(-share // (shape.blocks * max(1, min(affordable, _TILES_PER_BATCH))))
    even = -(-share // (rounds * max(sizes))) * max(sizes)
    tiles = -(-even // shape.blocks) if max(sizes) > shape.blocks // 8 else -(-share // (rounds * shape.blocks))
    return [(batch, shape) for batch in packed(jobs, tiles * shape.blocks, size)]


class Tiles(Batch):
    """Holds arms `first_arm` to N − 1 of each replication, which by default is all of them."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, shape: Shape, first_arm: np.ndarray | None = None) -> None:
        super().__init__(jobs)
        self.worker, self.shape = worker, shape
        self.setups = list(dict.fromkeys(job.run.setup for job in jobs))
        self.books = [setup.derived(id_step.codebook) for setup in self.setups]
        self.book = self.each(lambda run: self.setups.index(run.setup))
        self.moves, self.features = self._tables()
        self.arms, self.move_keys = self.each(lambda run: run.arms), subkey(self.keys(), Purpose.MOVES)
        self.limits = self.each(lambda run: limits(run.setup.problem, run.arms)).T
        self.code_type = np.min_scalar_type(self.books[0].padding + 1)
        self._lay_out(np.zeros_like(self.arms) if first_arm is None else first_arm)
        blank = np.zeros((self.slots.shape[1], shape.lanes // 2, shape.blocks), f"u{2 * self.code_type.itemsize}")
        self.stacks = [blank] * len(self.slots)
        self.no_requests = worker.shared(self.setups[0], _zeros, max(_FEED, shape.blocks))
        self.tally = np.zeros((self.count, len(self.setups[0].derived(features).unit), 2), np.int64)
        if (states := self.setups[0].start.states) is not None:
            self._start_from(states)

    def advance(self, phase: Phase) -> np.ndarray:
        if phase.clock == 0 and self.setups[0].start.states is not None:
            phase = phase._replace(clock=1, steps=phase.steps - 1)
        for chunk in phase.chunks(measures.LONGEST_CHUNK):
            self.run(chunk)
            self.worker.report(chunk.steps)
        return self.collect()

    def longest_feed(self) -> int:
        """The most steps for which `run` can take `requests`."""
        return len(self.no_requests) // self.count

    def run(self, chunk: Phase, requests: np.ndarray | None = None) -> None:
        """`requests` [steps, R] come from the arms before `first_arm`."""
        incoming, spill, parts = self.no_requests, np.zeros(measures.LONGEST_CHUNK, np.int32), []
        if requests is not None:
            incoming = np.zeros(len(incoming), np.int32)
            incoming[: chunk.steps * self.count] = requests[:, : self.count].ravel()
        for number, (slots, filled) in enumerate(zip(self.slots, self.filled, strict=True)):
            stride = 0 if requests is None else self.count
            settings = np.array([filled[:, 0].sum(), chunk.clock, chunk.steps, chunk.measuring, stride], np.int32)
            arguments = (self.stacks[number], slots, self.moves, self.features, incoming, spill, settings)
            self.stacks[number], totals, spill = self.worker.call(id_step.advance_tiles, *arguments)
            parts.append(np.asarray(totals)[filled])
        self.tally = measures.carried(self.tally + np.add.reduceat(np.concatenate(parts), self.first_slot))

    def collect(self) -> np.ndarray:
        """The tally since the last call."""
        tally, self.tally = self.tally, np.zeros_like(self.tally)
        return tally

    def totals(self, tally: np.ndarray) -> np.ndarray:
        totals = np.empty((self.count, 4))
        for book, setup in enumerate(self.setups):
            totals[self.book == book] = setup.derived(features).of_limbs(tally[self.book == book])
        return totals

    def prepend(self, replications: np.ndarray, ids: np.ndarray, codes: np.ndarray) -> None:
        """Takes in arms with IDs just below those that their replications hold."""
        held, sizes, first_arm = self.read(), np.diff(self.offsets), self.first_arm.copy()
        np.minimum.at(first_arm, replications, ids)
        self._lay_out(first_arm)
        grid = self._blank_grid()
        grid[np.arange(sizes.sum()) + np.repeat(self.offsets[1:] - np.cumsum(sizes), sizes)] = held[: sizes.sum()]
        grid.ravel()[self.position(replications, ids)] = codes
        self._write(grid)

    def read(self) -> np.ndarray:
        """[blocks, lanes]: the codes in ID order."""
        return np.swapaxes(self.stacks, -1, -2).copy().view(self.code_type).reshape(-1, self.shape.lanes)

    def position(self, replications: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Where arms lie in `read().ravel()`."""
        lanes = self.shape.lanes
        return (self.offsets[replications] - self.first_arm[replications] // lanes) * lanes + ids

    def _write(self, grid: np.ndarray) -> None:
        pairs = grid.view(f"u{2 * self.code_type.itemsize}").reshape(*self.slots.shape[:2], self.shape.blocks, -1)
        self.stacks = list(pairs.swapaxes(-1, -2).copy())

    def _blank_grid(self) -> np.ndarray:
        size = (self.filled[..., 0].size * self.shape.blocks, self.shape.lanes)
        return np.full(size, self.books[0].padding, self.code_type)

    def _start_from(self, states: np.ndarray) -> None:
        ids, grid = np.arange(len(states)), self._blank_grid()
        even, odd = threefry(self.move_keys[..., None], (ids // 2).astype(np.uint32), np.uint32(0))
        asks = np.where(ids % 2, odd, even) < self.setups[0].single_arm_policy[0, states, 1] * 2**32
        places = self.position(np.arange(self.count)[:, None], ids)
        grid.ravel()[places] = self.books[0].code_of[states, asks.astype(int)]
        self._write(grid)

    def _lay_out(self, first_arm: np.ndarray) -> None:
        """Finds the replications in each tile. The blocks left over extend the last one past its N, as padding."""
        (lanes, blocks, _), staged = self.shape, self.worker.hardware.staged
        self.first_arm, first_block, height = first_arm, first_arm // lanes, _TILES_PER_BATCH if staged else 1
        self.offsets = np.concatenate([[0], np.cumsum(-(-self.arms // lanes) - first_block)])
        tops = np.arange(-(-self.offsets[-1] // (height * blocks)) * height).reshape(-1, height, 1) * blocks
        starts = np.searchsorted(self.offsets, tops, side="right") - 1
        stops = np.searchsorted(self.offsets[:-1], tops + blocks)
        capacity = blocks if staged else min(blocks, power_of_four(int((stops - starts).max())))
        self.filled = np.arange(capacity) < stops - starts
        stack, level, slot = np.unravel_index(np.flatnonzero(self.filled), self.filled.shape)
        member, top = starts[stack, level, 0] + slot, tops[stack, level, 0]
        self.first_slot, head = np.searchsorted(member, np.arange(self.count)), self.offsets[member] - top
        requesting = np.array([book.requesting for book in self.books])[self.book]
        columns = (first_arm, self.arms, *self.limits, requesting, self.book)
        places = (np.maximum(head, 0), (first_block[member] - head) * lanes)
        feed = np.where(head < 0, -1, member)
        fields = Slots._make((*self.move_keys[:, member], *places, *(each[member] for each in columns), feed))
        self.slots = np.zeros((*tops.shape[:2], len(fields), capacity), np.int32)
        by_field = np.moveaxis(self.slots, 2, 0)
        Slots(*by_field).head[:] = blocks
        by_field[:, stack, level, slot] = fields

    def _tables(self) -> Any:
        """One layer for each codebook, and as many more as the shape has room for."""
        if self.shape.books == 1:
            return self.worker.shared(self.setups[0], _layer)
        spare = [(0, self.shape.books - len(self.setups)), (0, 0), (0, 0)]
        layers = [setup.derived(_layer) for setup in self.setups]
        return self.worker.put(jax.tree.map(lambda *tables: np.pad(np.concatenate(tables), spare), *layers))


def _zeros(setup: Setup, size: int) -> np.ndarray:
    return np.zeros(size, np.int32)


def _layer(setup: Setup) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    book, measured = setup.derived(id_step.codebook), setup.derived(features)
    per_step = np.hstack(measured.tables)
    return book.moves[None], (per_step[None, book.feature_rows], measured.ends[None, book.feature_rows // 2])
