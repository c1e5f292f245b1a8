"""The hybrid engine for a restless bandit with identical arms. Its tail runs on the ID kernel."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines import measures
from rbjax.engines.counts import engine as counts
from rbjax.engines.counts.chain import Chain, Fixed, Lanes, evolve
from rbjax.engines.hybrid.bulk import bulk_chain, draws_per_step, first_origins, start_obstacle, tail_width
from rbjax.engines.hybrid.controls import hinges_for
from rbjax.engines.id_kernel.engine import IdKernelEngine, Tiles
from rbjax.engines.id_kernel.layout import TileShape, choose_shape
from rbjax.engines.interface import WORK_OF_A_DRAW, WORK_OF_A_STEP_ON_COUNTS, Batch, Engine, Plan
from rbjax.engines.jobs import Job, Phase, Run, packed, replications_in
from rbjax.engines.schedule import SECONDS_PER_KERNEL, SECONDS_PER_WORK_ON_A_CORE, Schedule
from rbjax.engines.setup import Setup
from rbjax.engines.stepping import while_steps
from rbjax.engines.worker import Worker
from rbjax.policies.counting.allocation import two_actions
from rbjax.sampling import dealing
from rbjax.sampling.streams import Purpose, subkey

_ARMS_PER_BATCH = 2**21
_REQUESTS_PER_CALL = 2**19
_SPARE_ARMS = 31  # A tail can begin anywhere in a block.


class HybridEngine(Engine):
    """The ID policy on identical arms from the stationary start."""

    name = "hybrid"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        return IdKernelEngine().obstacle(setup, arms) or start_obstacle(setup)

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return tail_width(setup, arms) + WORK_OF_A_DRAW * setup.derived(draws_per_step) + WORK_OF_A_STEP_ON_COUNTS

    def kernels_per_step(self, setup: Setup) -> int:
        return IdKernelEngine().kernels_per_step(setup)

    def kinship(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup, run.arms

    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        run = jobs[0].run
        width = tail_width(run.setup, run.arms) + _SPARE_ARMS
        most = min(schedule.share(replications_in(jobs)), max(_ARMS_PER_BATCH, schedule.arms_at_once) // width)
        lanes = counts.lane_count(run.setup.derived(draws_per_step), most, schedule, counts.usual_lanes(run))
        count = max(1, min(lanes, most))
        shape = choose_shape([width], [count], replace(schedule, processors=1))
        return [Plan(batch, partial(Hybrid, lanes=lanes, shape=shape)) for batch in packed(jobs, count)]


class Bulk(NamedTuple):
    """The counts by group, the `visits` to each, each step's `requests` [steps, lanes], and the steps `done`."""

    groups: Any
    visits: Any
    requests: Any
    done: Any


def _overflows(groups: Any, lanes: Lanes) -> Any:
    """[lanes]: whether the bulk alone passes a limit."""
    most_active, most_passive = lanes.crowd.limits
    return (groups[1::2].sum(axis=0) > most_active) | (groups[0::2].sum(axis=0) > most_passive)


def _longest_chunk(lanes: int) -> int:
    return max(1, min(measures.LONGEST_CHUNK, _REQUESTS_PER_CALL // lanes))


def advance_bulk(groups: jax.Array, chain: Chain, lanes: Lanes, phase: Phase, *, fixed: Fixed | None) -> Bulk:
    """Runs the steps of `phase`, or as many as there are before a bulk overflows."""
    asks = jnp.arange(len(groups))[:, None] % 2

    def step(bulk: Bulk) -> Bulk:
        active = bulk.groups * asks
        following = evolve(two_actions(bulk.groups, active), chain, lanes, phase.clock + bulk.done, fixed)
        requests = bulk.requests.at[bulk.done].set(active.sum(axis=0).astype(jnp.int32))
        return Bulk(following, bulk.visits + bulk.groups, requests, bulk.done + 1)

    def goes_on(bulk: Bulk) -> jax.Array:
        return (bulk.done < phase.steps) & ~_overflows(bulk.groups, lanes).any()

    longest = _longest_chunk(groups.shape[1]) if chain.wish_chances is None else 1
    no_requests = jnp.zeros((fixed.length if fixed else longest, groups.shape[1]), jnp.int32)
    start = Bulk(groups, jnp.zeros_like(groups), no_requests, jnp.int32(0))
    return while_steps(goes_on, fixed and fixed.length, step, start)


class HybridTally(NamedTuple):
    """The tallies of both parts, and the sums of the bulk's `hinges` over so many `steps`."""

    tail: np.ndarray
    bulk: counts.CountTally
    hinges: np.ndarray
    steps: int


class Hybrid(Batch[HybridTally]):
    """Replications of one setup and one N.

    Each arm that widening takes from a bulk leaves a *shadow*, which goes on as if it were never refused. A bulk with
    its shadows then keeps the law that the first bulk would have had, so the hinges keep their known means.
    """

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int, shape: TileShape) -> None:
        super().__init__(jobs, worker)
        self.setup = jobs[0].run.setup
        bulk = self.each(lambda run: run.arms - tail_width(run.setup, run.arms))
        origins, states = self._dealt(int(bulk[0])) if self.setup.start.is_dealt else (bulk[None], None)
        self.tail = Tiles(jobs, worker, shape, first_arm=bulk, states=states)
        draws = self.setup.derived(draws_per_step)
        on_a_core = lanes * draws * WORK_OF_A_DRAW * SECONDS_PER_WORK_ON_A_CORE
        if worker.host_device is not None and on_a_core < counts.kernels_per_step(self.setup) * SECONDS_PER_KERNEL:
            worker = worker.on_host()
        self.chain, self.lanes = worker.shared(self.setup, bulk_chain), counts.lanes_of(self, lanes, origins)
        self.driver = counts.Driver(worker, jobs[0].run, self.chain, self.lanes, draws)
        self.groups = np.zeros((self.chain.groups, lanes))
        self.hinges, self.shadows = self.setup.derived(hinges_for, int(bulk[0])), np.zeros_like(self.groups)
        boundless = self.lanes.crowd._replace(limits=self.lanes.crowd.limits + np.inf)
        shadow_lanes = self.lanes._replace(split_keys=subkey(self.lanes.split_keys, Purpose.SHADOWS), crowd=boundless)
        self.shadow_driver = counts.Driver(worker, jobs[0].run, self.chain, shadow_lanes, draws)
        self.longest = min(_longest_chunk(lanes), self.driver.longest, self.tail.longest_feed())

    def _dealt(self, bulk: int) -> tuple[np.ndarray, np.ndarray]:
        """Picks each tail's states [R, width] from a dealt start. What is left is the bulk, by origin [origins, R]."""
        arms, states = self.jobs[0].run.arms, self.setup.problem.states
        origins, keys = np.vstack([first_origins(job) for job in self.jobs]).T, subkey(self.keys(), Purpose.DEALING)
        tails = np.array(
            [dealing.picked(origins[-states:, lane], arms - bulk, keys[:, [lane]], 0) for lane in range(self.count)]
        )
        origins[-states:] -= np.transpose([np.bincount(tail, minlength=states) for tail in tails])
        return origins, tails

    def advance(self, phase: Phase) -> HybridTally:
        visits, leaving = np.zeros((self.count, len(self.groups)), np.int64), np.zeros_like(self.groups)
        hinges = np.zeros((self.count, len(self.hinges.knots)), np.int64)
        rest = phase
        if phase.clock == 0 and (self.driver.fixed or self.setup.problem.is_timed):
            self.groups, rest = self.driver.first_groups(), phase.after(1)
            self.tail.advance(phase._replace(steps=1))
        while rest.steps:
            if _overflows(self.groups, self.lanes).any():
                self._widen(rest.clock)
            chunk = next(rest.chunks(self.longest))
            bulk = Bulk(*map(np.array, self.driver.call(advance_bulk, self.groups, chunk)))
            chunk, requests = chunk._replace(steps=int(bulk.done)), bulk.requests[: bulk.done, : self.count]
            leaving, self.groups = leaving + self.groups - bulk.groups, bulk.groups
            visits += bulk.visits.T[: self.count].astype(np.int64)
            self.tail.run(chunk, requests)
            requests = requests + self._shadow_requests(chunk)
            hinges += self.hinges.sums(requests) if phase.measuring else 0
            rest = rest.after(chunk.steps)
        self._require_every_arm()
        on_counts = counts.CountTally(visits, counts.by_state(leaving, self.chain, self.count))
        return HybridTally(self.tail.collect(), on_counts, hinges, phase.steps)

    def timed_steps(self, steps: range) -> Iterator[np.ndarray]:
        """The bulk goes ahead by a few steps, or until it overflows, and then the tail catches up."""
        step, no_ends = steps.start, np.zeros((self.count, 0))
        while step < steps.stop:
            if _overflows(self.groups, self.lanes).any():
                self._widen(1 + step)
            first, features, requests = step, [], []
            while (
                step < min(steps.stop, first + self.tail.timed_length) and not _overflows(self.groups, self.lanes).any()
            ):
                bulk = Bulk(*map(np.array, self.driver.call(advance_bulk, self.groups, Phase(1 + step, 1, True))))
                features.append(self.setup.features(step).of_counts(bulk.visits.T[: self.count], no_ends).features)
                requests.append(bulk.requests[0])
                step, self.groups = step + 1, bulk.groups
            self._require_every_arm()
            yield from np.add(features, self.tail.run_timed(Phase(1 + first, step - first, True), np.array(requests)))

    def totals(self, tally: HybridTally) -> measures.Totals:
        tail, bulk = self.tail.totals(tally.tail), self.setup.features().of_counts(*tally.bulk)
        controls = tally.hinges - tally.steps * self.hinges.means
        return measures.Totals(tail.features + bulk.features, np.hstack([tail.extras + bulk.extras, controls]))

    def histogram(self) -> np.ndarray:
        return self.tail.histogram() + counts.by_state(self.groups, self.chain, self.count)

    def _require_every_arm(self) -> None:
        held = self.tail.layout.replications
        counts.require_every_arm(self.groups, held.arms, held.arms - held.first_arm)

    def _shadow_requests(self, chunk: Phase) -> np.ndarray | int:
        """Moves the shadows on, and returns their requests [steps, R]."""
        if not self.shadows.any() or not len(self.hinges.knots):
            return 0
        moved = Bulk(*map(np.array, self.shadow_driver.call(advance_bulk, self.shadows, chunk)))
        self.shadows = moved.groups
        return moved.requests[: chunk.steps, : self.count]

    def _widen(self, clock: int) -> None:
        """Reveals the last arm of each bulk that overflows, again and again until none does."""
        keys, taken = subkey(self.keys(), Purpose.WIDENING), []
        while len(crowded := np.flatnonzero(_overflows(self.groups, self.lanes))):
            edges = np.cumsum(self.groups[:, crowded], axis=0)
            ids = edges[-1].astype(np.int64) - 1
            chosen = dealing.uniform_below(ids + 1, keys[:, crowded], ids, clock)
            group = (edges <= chosen).sum(axis=0)
            self.groups[group, crowded] -= 1
            self.shadows[group, crowded] += 1
            taken.append((crowded, ids, self.tail.books[0].code_of.ravel()[group]))
        self.tail.prepend(*map(np.concatenate, zip(*taken, strict=True)))
