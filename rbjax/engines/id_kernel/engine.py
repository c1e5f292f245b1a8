"""The `per_arm` engine's fast path: plans batches of tiles, and drives them."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from rbjax.engines import measures
from rbjax.engines.id_kernel import codebook, layout
from rbjax.engines.id_kernel.layout import Layout, Replications, TileShape
from rbjax.engines.id_kernel.parts import Feed
from rbjax.engines.id_kernel.program import Stack, advance_tiles, advance_timed_tiles
from rbjax.engines.interface import Batch, Engine, Plan
from rbjax.engines.jobs import Job, Phase, Run, packed
from rbjax.engines.limits import limits
from rbjax.engines.schedule import Schedule
from rbjax.engines.setup import Setup
from rbjax.engines.stepping import program_length
from rbjax.engines.worker import Worker
from rbjax.policies.id import IdRule
from rbjax.sampling.dealing import Deal
from rbjax.sampling.streams import Purpose, subkey, threefry

_BOOK_BYTES, _MOST_BOOKS = 2**22, 64
_ARM_STEPS_PER_BATCH = 2**30
_FEED_ENTRIES = 2**16
_LEAST_WORK = 16
_STEPWISE_STACKS = 4
_TIMED_STEPS_PER_CALL = 8
_MOST_TIMED_ENTRIES = 10**8


class IdKernelEngine(Engine):
    """The ID policy on identical arms with one unit budget, arm by arm."""

    name = "per_arm"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        problem = setup.problem
        if type(setup.controller) is not IdRule or not problem.unit_cost or problem.types > 1:
            return "runs only the ID policy on a restless bandit with identical arms. Use engine auto."
        if problem.is_timed and 4 * problem.steps * problem.P.size > _MOST_TIMED_ENTRIES:
            return "would need too large a table for each step. Use engine auto."
        return None

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return max(arms, _LEAST_WORK)

    def kernels_per_step(self, setup: Setup) -> int:
        return 12

    def kinship(self, run: Run, schedule: Schedule) -> Hashable:
        if run.setup.start.is_dealt or run.setup.start.states is not None:
            return run.setup, run.arms
        # A card is filled with several problems at once, if their tables have one shape.
        alone = schedule.staged or run.is_stepwise or run.setup.features().is_banded
        return run.setup if alone else codebook.code_count(run.setup)

    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        setups = list(dict.fromkeys(job.run.setup for job in jobs))
        fitting = _BOOK_BYTES // (8 * codebook.code_count(setups[0]) ** 2)
        books = 1 if schedule.staged or len(setups) == 1 else min(_MOST_BOOKS, max(1, fitting))
        plans = []
        for first in range(0, len(setups), books):
            together = set(setups[first : first + books])
            plans += _plan_tiles([job for job in jobs if job.run.setup in together], schedule, books)
        return plans


def _plan_tiles(jobs: Sequence[Job], schedule: Schedule, books: int) -> list[Plan]:
    """Batches of equal size, in a number that the processors can share evenly."""
    arms, counts = [job.run.arms for job in jobs], [len(job.replications) for job in jobs]
    shape = layout.choose_shape(arms, counts, schedule)._replace(books=books)
    sizes, length = [shape.blocks_for(each) for each in arms], jobs[0].run.burn_in + jobs[0].run.steps
    # Batches are the unit of saving and of sharing out, so long runs get small ones.
    most_tiles = min(_ARM_STEPS_PER_BATCH // (length * shape.block_size * shape.blocks), layout.TILES_PER_STACK)
    most_tiles *= _STEPWISE_STACKS if jobs[0].run.is_stepwise else 1
    blocks_each = schedule.share(int(np.dot(sizes, counts)))
    batches_each = -(-blocks_each // (shape.blocks * max(1, most_tiles)))
    # Large replications do not fill a batch to the brim, so it is sized in whole ones.
    unit = max(sizes) if max(sizes) > shape.blocks // 8 else 1
    blocks = -(-blocks_each // (batches_each * unit)) * unit
    capacity = -(-blocks // shape.blocks) * shape.blocks
    batches = packed(jobs, capacity, lambda run: shape.blocks_for(run.arms))
    return [Plan(batch, partial(Tiles, shape=shape)) for batch in batches]


class Tiles(Batch[np.ndarray]):
    """Holds arms `first_arm` to N − 1 of each replication, which by default is all of them. A tally is in limbs.

    Unless their first `states` [R or 1, arms held] are given, they begin from the setup's start.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        worker: Worker,
        shape: TileShape,
        first_arm: np.ndarray | None = None,
        states: np.ndarray | None = None,
    ) -> None:
        super().__init__(jobs, worker)
        self.setups = list(dict.fromkeys(job.run.setup for job in jobs))
        self.books = [setup.derived(codebook.codebook, 0) for setup in self.setups]
        self.tables = self._tables(shape.books)
        self.padding = np.min_scalar_type(self.books[0].padding + 1).type(self.books[0].padding)
        self._lay_out(self._replications(first_arm), shape)
        self.no_requests = worker.shared(self.setups[0], _zeros, max(_FEED_ENTRIES, 4 * shape.blocks))
        self.tally = np.zeros((self.count, self.setups[0].features().tally_columns, 2), np.int64)
        self.length = program_length(jobs[0].run, worker.schedule)
        at_once = 1 if jobs[0].run.steps <= len(jobs[0].run.frames) else _TIMED_STEPS_PER_CALL
        self.timed_length = (
            min(at_once, max(1, len(self.no_requests) // self.count)) if first_arm is not None else at_once
        )
        self.given_states = self._first_states() if states is None else states
        if self.given_states is None:
            size = (self.layout.filled.shape[1], shape.block_size // 2, shape.blocks)
            self.stacks: list[Any] = [np.zeros(size, f"u{2 * self.padding.itemsize}")] * len(self.layout.segments)
        else:
            self.stacks = self.layout.as_stacks(self._grid_of(self.given_states))

    def advance(self, phase: Phase) -> np.ndarray:
        if phase.clock == 0 and self.given_states is not None:
            phase = phase.after(1)
        if self.setups[0].problem.is_timed:
            self.run_timed(phase)
            return self.collect()
        for chunk in phase.chunks(self.length or measures.LONGEST_CHUNK):
            self.run(chunk)
        return self.collect()

    def totals(self, tally: np.ndarray) -> measures.Totals:
        if len(self.setups) == 1:
            return self.setups[0].features().of_limbs(tally)
        books, features, extras = self.layout.replications.book, np.empty((self.count, 4)), np.empty((self.count, 2))
        for book, setup in enumerate(self.setups):
            features[books == book], extras[books == book] = setup.features().of_limbs(tally[books == book])
        return measures.Totals(features, extras)

    def histogram(self) -> np.ndarray:
        grid, book = self.layout.as_grid(self.stacks), self.books[0]
        by_code = [
            np.bincount(grid[first:stop].ravel(), minlength=book.padding + 2)
            for first, stop in itertools.pairwise(self.layout.offsets)
        ]
        return np.array(by_code) @ (book.feature_rows[::2, None] // 2 == np.arange(len(book.code_of)))

    def longest_feed(self) -> int:
        """The most steps for which `run` can take `requests`."""
        return min(len(self.no_requests) // self.count, self.length or measures.LONGEST_CHUNK)

    def run(self, chunk: Phase, requests: np.ndarray | None = None) -> None:
        """Runs one chunk. `requests` [steps, R or more] come from the arms before `first_arm`."""
        tally = self._call(advance_tiles, self.tables, chunk, requests, length=self.length)
        self.tally = measures.carried(self.tally + tally)

    def timed_steps(self, steps: range) -> Iterator[np.ndarray]:
        for chunk in Phase(1 + steps.start, len(steps), measuring=True).chunks(self.timed_length):
            yield from self.run_timed(chunk)

    def run_timed(self, chunk: Phase, requests: np.ndarray | None = None) -> list[np.ndarray]:
        """The same for up to `timed_length` steps of a timed problem. It returns the features of each."""
        if not chunk.steps:
            return []
        setup, first = self.setups[0], max(chunk.clock - 1, 0)
        tables = self.worker.shared(setup, codebook.timed_tables, first, self.timed_length)
        tally = self._call(advance_timed_tiles, tables, chunk, requests)
        return [setup.features(first + step).of_limbs(tally[:, step]).features for step in range(chunk.steps)]

    def _call(self, program: Any, tables: Any, chunk: Phase, requests: np.ndarray | None, **static: Any) -> np.ndarray:
        """Runs the program on every stack, and returns each replication's totals."""
        feed = Feed(self.no_requests, np.int32(0), np.zeros(measures.LONGEST_CHUNK, np.int32))
        if requests is not None:
            feed = Feed(np.zeros(len(self.no_requests), np.int32), np.int32(self.count), feed.spill)
            feed.incoming[: chunk.steps * self.count] = requests[:, : self.count].ravel()
        by_segment, tiles = [], self.layout.filled[..., 0].sum()
        for number, (segments, filled) in enumerate(zip(self.segments, self.layout.filled, strict=True)):
            stack = Stack(self.stacks[number], segments, filled[:, 0].sum(dtype=np.int32))
            done = self.worker.call(program, stack, tables, feed, chunk.as_argument(), **static)
            self.stacks[number], feed = done.pairs, feed._replace(spill=done.spill)
            by_segment.append(np.asarray(done.totals)[filled])
            self.worker.report(chunk.steps * filled[:, 0].sum() / tiles)
        return self.layout.by_replication(np.concatenate(by_segment))

    def collect(self) -> np.ndarray:
        """The tally since the last call."""
        tally, self.tally = self.tally, np.zeros_like(self.tally)
        return tally

    def prepend(self, replications: np.ndarray, ids: np.ndarray, codes: np.ndarray) -> None:
        """Takes in arms with IDs just below those that their replications hold."""
        held, sizes = self.layout.as_grid(self.stacks), np.diff(self.layout.offsets)
        first_arm = self.layout.replications.first_arm.copy()
        np.minimum.at(first_arm, replications, ids)
        wider = self.layout.replications._replace(first_arm=first_arm)
        self._lay_out(wider, self.layout.shape)
        # The blocks that a replication held are the last of those that it holds now.
        shifts = np.repeat(self.layout.offsets[1:] - np.cumsum(sizes), sizes)
        grid = self.layout.blank_grid(self.padding)
        grid[np.arange(sizes.sum()) + shifts] = held[: sizes.sum()]
        grid.ravel()[self.layout.position(replications, ids)] = codes
        self.stacks = self.layout.as_stacks(grid)

    def _lay_out(self, replications: Replications, shape: TileShape) -> None:
        staged = self.worker.schedule.staged
        self.layout = Layout(replications, shape, staged)
        self.segments = self.layout.segments if staged else self.worker.put(list(self.layout.segments))

    def _replications(self, first_arm: np.ndarray | None) -> Replications:
        arms, book = self.each(lambda run: run.arms), self.each(lambda run: self.setups.index(run.setup))
        key_high, key_low = subkey(self.keys(), Purpose.MOVES)
        active_limit, passive_limit = self.each(lambda run: limits(run.setup.problem, run.arms)).T
        requesting = np.array([each.requesting for each in self.books])[book]
        first_arm = np.zeros_like(arms) if first_arm is None else first_arm
        return Replications(key_high, key_low, first_arm, arms, active_limit, passive_limit, requesting, book)

    def _first_states(self) -> np.ndarray | None:
        problem, start = self.setups[0].problem, self.setups[0].start
        if start.is_dealt:
            return Deal.of(problem, start, self.jobs[0].run.arms).states(self.keys())
        return None if start.states is None else start.states[None]

    def _grid_of(self, states: np.ndarray) -> np.ndarray:
        """The codes of arms in these states, whose ideal actions take the words of clock 0."""
        grid, owners = self.layout.blank_grid(self.padding), self.layout.replications
        ids, keys = owners.first_arm[0] + np.arange(states.shape[1]), np.stack([owners.key_high, owners.key_low])
        pairs = threefry(keys[..., None], np.arange(ids[0] // 2, ids[-1] // 2 + 1, dtype=np.uint32), np.uint32(0))
        words = np.stack(pairs, axis=-1).reshape(self.count, -1)[:, ids[0] % 2 :][:, : len(ids)]
        asks = words < (self.setups[0].policy_at(0)[0, :, 1] * 2**32).take(states)
        codes = self.books[0].code_of.astype(grid.dtype).take(2 * states + asks)
        # All the replications have the same N, and so the same blocks.
        rows = grid[: self.layout.offsets[-1]].reshape(self.count, -1)
        rows[:, ids[0] % grid.shape[1] :][:, : len(ids)] = codes
        return grid

    def _tables(self, books: int) -> codebook.Tables:
        """One layer for each codebook, and as many more as the shape has room for."""
        if books == 1:
            return self.worker.shared(self.setups[0], codebook.tables, 0)
        spare = [(0, books - len(self.setups)), (0, 0), (0, 0)]
        layers = [setup.derived(codebook.tables, 0) for setup in self.setups]
        return self.worker.put(jax.tree.map(lambda *tables: np.pad(np.concatenate(tables), spare), *layers))


def _zeros(setup: Setup, size: int) -> np.ndarray:
    return np.zeros(size, np.int32)
