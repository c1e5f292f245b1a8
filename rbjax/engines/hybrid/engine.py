"""Lays out batches of a bulk and a tail, and advances the two together."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rbjax.engines import tallies
from rbjax.engines.counts import engine as counts
from rbjax.engines.counts.model import MAX_DRAWS
from rbjax.engines.hybrid.bulk import Bulk, Shadows
from rbjax.engines.hybrid.controls import controls_of
from rbjax.engines.hybrid.sizes import draws_per_step, frequencies, tail_width
from rbjax.engines.hybrid.tail import Tails, width_for
from rbjax.engines.id_kernel.engine import IdKernelEngine, Tiles
from rbjax.engines.id_kernel.layout import TileShape, choose_shape
from rbjax.engines.interface import Batch, Call, Engine, Recipe, observers_obstacle
from rbjax.engines.jobs import Job, Phase, Run, evenly, packed, replications_in
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.schedule import Schedule

_ARMS_IN_TILES, _ARMS_IN_TAILS = 2**21, 2**19  # In a batch.
_SPARE_ARMS = 31  # In tiles, a tail can begin anywhere in a block.
_WORK_OF_A_TAIL_ARM = 5  # Unless it is in tiles.
_MOST_TABLE_ENTRIES = 10**8
_ARM_STEPS_PER_CALL = 2**14  # In units of the arms that a batch holds at once.
_CONTROL_UNIT = 2.0**-32
_KERNEL, _COUNTS = IdKernelEngine(), counts.CountsEngine()


class HybridEngine(Engine):
    """The ID policy on identical arms or a few shuffled kinds, from the start for which the LP plans."""

    name = "hybrid"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        problem, traits = setup.problem, setup.traits
        if not traits.has_fixed_order or traits.shuffles != (problem.types > 1):
            return "runs only the ID policy, with any kinds of arm shuffled. Use engine auto."
        entries = problem.mean_P.size * problem.actions**2 * setup.table_steps
        if _KERNEL.obstacle(setup, arms) and (problem.has_individuals or entries > _MOST_TABLE_ENTRIES):
            return "takes only a few kinds of arm, each with many arms. Use engine auto."
        if not len(setup.derived(frequencies)):
            return f"needs the stationary start, but start is {setup.start.name}. Leave start out, or use engine auto."
        if setup.start.states is not None:
            return "cannot start from each arm's own state. Use engine auto."
        if _KERNEL.obstacle(setup, arms) and setup.derived(draws_per_step) > MAX_DRAWS:
            return f"would need over {MAX_DRAWS:,} terms a step. Use engine auto."
        return observers_obstacle(setup)

    def work_per_step(self, setup: Setup, arms: int) -> int:
        width = tail_width(setup, arms)
        tail = _WORK_OF_A_TAIL_ARM * width_for(width) if _KERNEL.obstacle(setup, arms) else width
        return tail + counts.WORK_OF_A_DRAW * setup.derived(draws_per_step) + counts.WORK_OF_A_STEP

    def kernels_per_step(self, setup: Setup) -> int:
        """The host takes the bulk if that is sooner."""
        return 25 if _KERNEL.obstacle(setup, 1) else _KERNEL.kernels_per_step(setup)

    def batch_key(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup, run.arms

    def recipes(self, jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
        run, share = jobs[0].run, schedule.share(replications_in(jobs))
        width, in_tiles = tail_width(run.setup, run.arms), not _KERNEL.obstacle(run.setup, run.arms)
        room, each = (_ARMS_IN_TILES, width + _SPARE_ARMS) if in_tiles else (_ARMS_IN_TAILS, width_for(width))
        most = max(1, min(share, max(room, schedule.arms_at_once) // each))
        draws, shape = run.setup.derived(draws_per_step), None
        if in_tiles:
            lanes = counts.lane_count(run, draws, most, schedule)
            shape = choose_shape([each], [evenly(share, min(lanes, most))], replace(schedule, processors=1))
        else:  # A spare lane would cost a whole tail.
            lanes = 1 << min(most, counts.most_lanes(run, draws, schedule)).bit_length() - 1
        return [
            Recipe(batch, schedule, partial(Hybrid, lanes=lanes, shape=shape))
            for batch in packed(jobs, evenly(share, min(lanes, most)))
        ]


class HybridTally(NamedTuple):
    """The tallies of both parts, and the sums of the `controls` [slots, R, any]."""

    bulk: Any
    tail: Any
    controls: np.ndarray


class Hybrid(Batch[HybridTally]):
    """Replications of one setup and one N. Their tails lie in tiles of that `shape`, if there is one.

    Each arm that widening takes from a bulk leaves a *shadow*, which goes on as if it were never refused. A bulk with
    its shadows then keeps the law that the first bulk would have had, so the controls keep their known means.
    """

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int, shape: TileShape | None) -> None:
        super().__init__(jobs, worker)
        self._lanes, self._shape, self._draws = lanes, shape, self.setup.derived(draws_per_step)
        work, kernels = lanes * self._draws * counts.WORK_OF_A_DRAW, _COUNTS.kernels_per_step(self.setup)
        host_is_sooner = Schedule().seconds_for(work, kernels) < worker.schedule.seconds_for(work, kernels)
        self._bulk_worker = worker.on_cpu(worker.host_device) if worker.host_device and host_is_sooner else worker
        self.shadows: Shadows | None = None

    def begin(self) -> None:
        """Tiles can draw their own start. Any other tail is revealed from a bulk of all the arms."""
        arms, width = self.run.arms, tail_width(self.setup, self.run.arms)
        is_revealed = self._shape is None or self.setup.start.is_dealt
        self.bulk = Bulk(self.jobs, self._bulk_worker, arms if is_revealed else arms - width, self._lanes, self._draws)
        self.bulk.begin()
        first: Any = self.bulk.reveal(width) if is_revealed else None
        if self._shape is None:
            self.tail: Tiles | Tails = Tails(self.jobs, self.worker, self._lanes, first)
        else:
            self.tail = Tiles(self.jobs, self.worker, self._shape, arms - width, first)
        self.tail.begin()
        self.controls = controls_of(self.bulk)
        # Few enough steps that Ctrl-C is answered soon.
        affordable = _ARM_STEPS_PER_CALL * self.worker.schedule.arms_at_once // (self.count * width)
        self.longest = max(1, min(self.bulk.longest, self.tail.longest, affordable))

    def advance(self, phase: Phase) -> Call:
        """The bulk goes ahead until it would overflow, and then the tail catches up."""
        if taken := self.bulk.make_fit(phase.clock):
            self._widen(*taken)
        bulk = self.bulk.advance(phase)
        tail = self.tail.advance(bulk.phase, self.bulk.spent)
        return Call(self, bulk.phase, HybridTally(bulk.tally, tail.tally, self._tally_of_controls(bulk.phase)))

    def _widen(self, lanes: np.ndarray, ids: np.ndarray, groups: np.ndarray) -> None:
        self.tail.prepend(lanes, ids, groups)
        if self.controls:
            self.shadows = self.shadows or Shadows(self.jobs, self._bulk_worker, self._lanes, self._draws)
            self.shadows.change(lanes, groups, 1)

    def _tally_of_controls(self, phase: Phase) -> np.ndarray:
        own = np.s_[: phase.steps, : self.count]
        spent = self.bulk.spent[own]
        if self.shadows:
            self.shadows.advance(phase)
            spent = spent + self.shadows.spent[own]
        values = self.controls(spent) if self.controls and phase.measuring else spent[..., :0]
        by_step = np.rint(values / _CONTROL_UNIT).astype(np.int64)
        return by_step if self.run.is_stepwise else by_step.sum(axis=0, keepdims=True)

    def totals(self, step: int, tally: HybridTally) -> tallies.Totals:
        both = map(np.add, self.bulk.totals(step, tally.bulk), self.tail.totals(step, tally.tail))
        return tallies.Totals(*both)._replace(engine_controls=tally.controls * _CONTROL_UNIT)

    def histogram(self) -> np.ndarray:
        return self.bulk.histogram() + self.tail.histogram()

    def reward_by_type(self) -> np.ndarray:
        return self.bulk.reward_by_type() + self.tail.reward_by_type()
