"""The `per_arm` engine's fast path: lays replications out in tiles, and advances them."""

import itertools
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from rbjax.engines import tallies
from rbjax.engines.id_kernel import codes, layout
from rbjax.engines.id_kernel.layout import Layout, Replications, TileShape
from rbjax.engines.id_kernel.parts import OutsideRequests
from rbjax.engines.id_kernel.program import Stack, advance_tiles
from rbjax.engines.interface import Batch, Call, Engine, Recipe
from rbjax.engines.jobs import START, Job, Phase, Run, packed, replications_in
from rbjax.engines.limits import limits
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.sampling.dealing import Deal
from rbjax.sampling.streams import Purpose, subkey, threefry
from rbjax.schedule import Schedule

_CODEBOOK_BYTES, _MOST_CODEBOOKS = 2**22, 64
_ARM_STEPS_PER_BATCH = 2**30
_ARM_STEPS_OBSERVED = 2**27  # Of one replication in one call. A few bytes are held for each.
_REQUEST_ENTRIES = 2**16
_LEAST_WORK = 16
_TILES_PER_BATCH, _MORE_IN_SHORT_CALLS = 16, 4
_MOST_TABLE_ENTRIES = 10**8


class IdKernelEngine(Engine):
    """The ID policy on identical arms with one unit budget, arm by arm."""

    name = "per_arm"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        problem = setup.problem
        if not setup.traits.has_fixed_order or not problem.unit_cost or problem.types > 1:
            return "runs only the ID policy on a restless bandit with identical arms. Use engine auto."
        if 4 * (setup.table_steps - 1) * problem.mean_P.size > _MOST_TABLE_ENTRIES:
            return "would need too large a table for each step. Use engine auto."
        return None

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return max(arms, _LEAST_WORK)

    def kernels_per_step(self, setup: Setup) -> int:
        return 12

    def batch_key(self, run: Run, schedule: Schedule) -> Hashable:
        if run.setup.start.is_dealt or run.setup.start.states is not None:
            return run.setup, run.arms
        # A card is filled with several problems at once, if their tables have one shape.
        alone = not schedule.fuses or run.has_short_calls or run.setup.payoff_tables.has_outsized
        return run.setup if alone else codes.code_count(run.setup)

    def recipes(self, jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
        setups = list(dict.fromkeys(job.run.setup for job in jobs))
        fitting = _CODEBOOK_BYTES // (8 * codes.code_count(setups[0]) ** 2)
        codebooks = 1 if len(setups) == 1 else min(_MOST_CODEBOOKS, max(1, fitting))
        recipes = []
        for first in range(0, len(setups), codebooks):
            together = set(setups[first : first + codebooks])
            recipes += _recipes([job for job in jobs if job.run.setup in together], schedule, codebooks)
        return recipes


def _recipes(jobs: Sequence[Job], schedule: Schedule, codebooks: int) -> list[Recipe]:
    """Batches of equal size, in a number that the processors can share evenly."""
    arms, counts = [job.run.arms for job in jobs], [len(job.replications) for job in jobs]
    shape = layout.choose_shape(arms, counts, schedule)._replace(codebooks=codebooks)
    sizes, length = [shape.blocks_for(each) for each in arms], jobs[0].run.burn_in + jobs[0].run.steps
    # Batches are the unit of saving and of sharing out, so long runs get small ones.
    most_tiles = min(_ARM_STEPS_PER_BATCH // (length * shape.block_size * shape.blocks), _TILES_PER_BATCH)
    most_tiles *= _MORE_IN_SHORT_CALLS if jobs[0].run.has_short_calls else 1
    blocks_each = schedule.share(int(np.dot(sizes, counts)))
    batches_each = -(-blocks_each // (shape.blocks * max(1, most_tiles)))
    # Large replications do not fill a batch to the brim, so it is sized in whole ones.
    unit = max(sizes) if max(sizes) > shape.blocks // 8 else 1
    blocks = -(-blocks_each // (batches_each * unit)) * unit
    capacity = -(-blocks // shape.blocks) * shape.blocks
    batches = packed(jobs, capacity, lambda run: shape.blocks_for(run.arms))
    return [Recipe(batch, schedule, partial(Tiles, shape=shape)) for batch in batches]


class Tiles(Batch[np.ndarray]):
    """Holds arms `first_arm` to N − 1 of each replication, which by default is all of them. A tally is in halves.

    Unless their `first` 2·state + ideal action [R, arms held] are given, they begin from the setup's start.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        worker: Worker,
        shape: TileShape,
        first_arm: int | None = None,
        first: np.ndarray | None = None,
    ) -> None:
        entries, run = max(_REQUEST_ENTRIES, 4 * shape.blocks), jobs[0].run
        longest = tallies.LONGEST_CALL if first_arm is None else entries // replications_in(jobs)
        self.first_arm, self.first = first_arm or 0, first
        fitting = (_ARM_STEPS_OBSERVED if run.setup.observers else _ARM_STEPS_PER_BATCH) // (run.arms - self.first_arm)
        super().__init__(jobs, worker, min(longest, fitting) if run.is_stepwise else longest)
        self.setups = list(dict.fromkeys(job.run.setup for job in jobs))
        self.codebook, self.tables = self.setup.derived(codes.codebook_of), self._tables(shape.codebooks)
        self.padding = np.min_scalar_type(self.codebook.padding + 1).type(self.codebook.padding)
        self._lay_out(self._replications(), shape)
        by_step = limits(self.setup.problem, run.arms).astype(np.int32) if run.has_changing_limits else None
        self.limits = worker.put(by_step)
        self.no_requests = worker.put(np.zeros(entries, np.int32))

    def begin(self) -> None:
        first, shape = self._from_given_states() if self.first is None else self.first, self.layout.shape
        if first is None:
            size = (self.layout.filled.shape[1], shape.block_size // 2, shape.blocks)
            self.stacks: list[Any] = [np.zeros(size, f"u{2 * self.padding.itemsize}")] * len(self.layout.segments)
            self.advance(START)
        else:
            grid, skipped = self.layout.blank_grid(self.padding), self.first_arm % shape.block_size
            held = self._by_replication(grid)[:, skipped : skipped + first.shape[1]]
            held[:] = self.codebook.code_of.astype(grid.dtype).take(first)
            self.stacks = self.layout.as_stacks(grid)

    def advance(self, phase: Phase, spent: np.ndarray | None = None) -> Call:
        """The arms before `first_arm` have `spent` [steps or more, R or more, limits]."""
        outside = OutsideRequests(self.no_requests, np.int32(0), np.zeros(tallies.LONGEST_CALL, np.int32))
        if spent is not None:
            outside = OutsideRequests(np.zeros(len(self.no_requests), np.int32), np.int32(self.count), outside.carry)
            outside.incoming[: phase.steps * self.count] = spent[: phase.steps, : self.count, 0].ravel()
        static: dict[str, Any] = {"slots": self.slots, "observed": bool(self.setup.observers)}
        by_segment, rows = [], []
        for number, (segments, filled) in enumerate(zip(self.segments, self.layout.filled, strict=True)):
            stack = Stack(self.stacks[number], segments, filled[:, 0].sum(dtype=np.int32), self.limits)
            done = self.worker.call(advance_tiles, stack, self.tables, outside, phase.as_argument(), **static)
            self.stacks[number], outside = done.pairs, outside._replace(carry=done.carry)
            by_segment.append(np.asarray(done.tally)[filled])
            rows.append(done.rows)
            self.worker.report(phase.step + phase.steps * (number + 1) / len(self.segments))
        tally = self.layout.by_replication(np.concatenate(by_segment)).swapaxes(0, 1)[: phase.steps]
        observed = self._rows(rows, phase) if self.setup.observers and phase.measuring else None
        return Call(self, phase, tallies.with_carry(tally), observed)

    def totals(self, step: int, tally: np.ndarray) -> tallies.Totals:
        totals = self.setup.payoff_tables.of_halves(step, tally)
        for number, setup in enumerate(self.setups[1:], 1):
            own = self.layout.replications.codebook == number
            for whole, part in zip(totals, setup.payoff_tables.of_halves(step, tally[:, own]), strict=True):
                whole[:, own] = part
        return totals

    def histogram(self) -> np.ndarray:
        grid, codebook = self.layout.as_grid(self.stacks), self.codebook
        by_code = [
            np.bincount(grid[first:stop].ravel(), minlength=codebook.padding + 2)
            for first, stop in itertools.pairwise(self.layout.offsets)
        ]
        return np.array(by_code) @ (codebook.sources[::2, None] // 2 == np.arange(len(codebook.code_of)))

    def states(self) -> np.ndarray:
        held = self._by_replication(self.layout.as_grid(self.stacks))[:, : self.run.arms]
        return (self.codebook.sources[::2] // 2).astype(held.dtype).take(held)

    def _rows(self, by_stack: list[Any], phase: Phase) -> np.ndarray:
        """Those of `Call`, from the program's [tiles, slots, blocks, block size / 2, 2]."""
        by_step = np.concatenate([tile[: phase.steps] for stack in by_stack for tile in np.asarray(stack)], axis=1)
        return self._by_replication(by_step.reshape(phase.steps, -1, self.layout.shape.block_size))[
            ..., : self.run.arms
        ]

    def _by_replication(self, grid: np.ndarray) -> np.ndarray:
        """A view [..., R, any] of a grid whose replications all hold the same arms."""
        return grid[..., : self.layout.offsets[-1], :].reshape(*grid.shape[:-2], self.count, -1)

    def prepend(self, replications: np.ndarray, ids: np.ndarray, groups: np.ndarray) -> None:
        """Takes in arms with IDs just below those that their replications hold, given as 2·state + ideal action."""
        held, sizes = self.layout.as_grid(self.stacks), np.diff(self.layout.offsets)
        first_arm = self.layout.replications.first_arm.copy()
        np.minimum.at(first_arm, replications, ids)
        wider = self.layout.replications._replace(first_arm=first_arm)
        self._lay_out(wider, self.layout.shape)
        # The blocks that a replication held are the last of those that it holds now.
        shifts = np.repeat(self.layout.offsets[1:] - np.cumsum(sizes), sizes)
        grid = self.layout.blank_grid(self.padding)
        grid[np.arange(sizes.sum()) + shifts] = held[: sizes.sum()]
        grid.ravel()[self.layout.position(replications, ids)] = self.codebook.code_of.take(groups)
        self.stacks = self.layout.as_stacks(grid)

    def _lay_out(self, replications: Replications, shape: TileShape) -> None:
        schedule = self.worker.schedule
        self.layout = Layout(replications, shape, schedule.tiles_per_call, schedule.fuses or self.run.is_stepwise)
        self.segments = self.worker.put(list(self.layout.segments))

    def _replications(self) -> Replications:
        arms, codebook = self.each(lambda run: run.arms), self.each(lambda run: self.setups.index(run.setup))
        key_high, key_low = subkey(self.keys(), Purpose.MOVES)
        active_limit, passive_limit = self.each(lambda run: limits(run.setup.problem, run.arms)[0]).T
        requesting = self.each(lambda run: run.setup.derived(codes.codebook_of).requesting)
        first_arms = np.full_like(arms, self.first_arm)
        return Replications(key_high, key_low, first_arms, arms, active_limit, passive_limit, requesting, codebook)

    def _from_given_states(self) -> np.ndarray | None:
        """2·state + ideal action [R, N], unless the arms are to draw their states. It takes the words of clock 0."""
        start, arms = self.setup.start, self.run.arms
        states = Deal.of(self.setup.problem, start, arms).states(self.keys()) if start.is_dealt else start.states
        if states is None:
            return None
        counters = np.arange((arms + 1) // 2, dtype=np.uint32)
        pairs = threefry(subkey(self.keys(), Purpose.MOVES)[..., None], counters, np.uint32(0))
        words = np.stack(pairs, axis=-1).reshape(self.count, -1)[:, :arms]
        return 2 * states + (words < (self.setup.policy_at(0)[0, :, 1] * 2**32).take(states))

    def _tables(self, codebooks: int) -> codes.KernelTables:
        """With each codebook, and as many more as the shape has room for."""
        if codebooks == 1:
            return self.worker.shared(self.setup, codes.tables)
        spare = [(0, 0), (0, codebooks - len(self.setups)), (0, 0), (0, 0)]
        own = [setup.derived(codes.tables)._replace(by_pair=None) for setup in self.setups]
        return self.worker.put(jax.tree.map(lambda *tables: np.pad(np.concatenate(tables, axis=1), spare), *own))
