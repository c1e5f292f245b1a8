"""The `hybrid` engine: the ID policy in O(√N) a step, exactly.

Arms that have never been refused follow the single-arm policy and stay exchangeable, so the *bulk* of
low IDs is held as counts. The *tail* is held arm by arm, and needs only the bulk's number of requests.
If the cut would reach the bulk, arms are drawn from it one by one, without replacement, and put in front
of the tail until the rest fits. docs/hybrid.md has the proof.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines import count_model, counts, measures
from rbjax.engines.id_kernel import tiles as id_tiles
from rbjax.engines.jobs import Batch, Job, Phase, Run, Setup, features, packed
from rbjax.engines.limits import limits
from rbjax.engines.worker import Hardware, Worker
from rbjax.relaxation.chains import under
from rbjax.sampling.streams import Purpose, subkey, threefry

# Standard deviations between the bulk's requests and a limit. Any value is exact: a small one widens often.
MARGIN = 5.5
_SETTLING_STEPS = 1000
_ARMS_PER_BATCH = 2**21
_REQUESTS_PER_CALL = 2**19


def request_range(setup: Setup) -> tuple[float, float]:
    """The least and the greatest chance, over time, that an arm which is never refused asks to be active."""
    policy, law = setup.single_arm_policy, setup.start.distribution[0]
    chain, chances = under(policy, setup.problem.P)[0], []
    for _ in range(_SETTLING_STEPS):
        chances.append(min(law @ policy[0, :, 1], 1.0))
        previous, law = law, law @ chain
        if np.abs(law - previous).sum() < 1e-13:
            break
    return min(chances), max(chances)


def tail_width(setup: Setup, arms: int) -> int:
    low, high = setup.derived(request_range)
    bulk = arms - 1
    for limit, chance in zip(limits(setup.problem, arms), (high, 1 - low), strict=True):
        if limit < arms and chance > 0:
            bulk = min(bulk, (limit - MARGIN * np.sqrt(arms * chance * (1 - chance))) / chance)
    return arms - max(0, int(bulk))


def draws_per_step(setup: Setup) -> int:
    """Roughly, as in the counts engine, but only for the actions that the bulk takes."""
    used = (setup.single_arm_policy[0] > 0) & (setup.start.distribution[0, :, None] > 0)
    return int(np.count_nonzero(setup.problem.P[0][used]) - used.sum() + setup.problem.states // 4 + 1)


def kinship(run: Run, hardware: Hardware) -> Any:
    return run.setup, run.arms


def plan(jobs: Sequence[Job], hardware: Hardware) -> list[tuple[list[Job], tuple[int, id_tiles.Shape]]]:
    run = jobs[0].run
    width, share = tail_width(run.setup, run.arms), hardware.share(sum(len(job.replications) for job in jobs))
    room = max(_ARMS_PER_BATCH, hardware.arms_at_once) // (width + 31)
    size = counts.lanes_for(run.setup.derived(draws_per_step), min(share, room), hardware)
    count = max(1, min(size, share, room))
    shape = id_tiles.choose_shape([width + 31], [count], hardware, workers=False)
    return [(batch, (size, shape)) for batch in packed(jobs, count)]


def overflows(groups: Any, limits: Any) -> Any:
    """[R]: whether the bulk alone passes a limit."""
    return (groups[1::2].sum(axis=0) > limits[0]) | (groups[0::2].sum(axis=0) > limits[1])


def _longest_chunk(lanes: int) -> int:
    return max(1, min(measures.LONGEST_CHUNK, _REQUESTS_PER_CALL // lanes))


def advance_bulk(
    groups: jax.Array, model: counts.Chain, lanes: counts.Lanes, settings: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Runs until a bulk overflows. Returns the counts, the visits, each step's requests and the steps done."""
    clock, steps = settings
    asking = jnp.arange(len(groups))[:, None] % 2

    def step(held: tuple) -> tuple:
        groups, visited, requests, index = held
        active = groups * asking
        following = counts.evolve(count_model.as_rows(groups, active), model, lanes, clock + index)
        return (following, visited + groups, requests.at[index].set(active.sum(axis=0).astype(jnp.int32)), index + 1)

    requests = jnp.zeros((_longest_chunk(groups.shape[1]), groups.shape[1]), jnp.int32)
    held = (groups, jnp.zeros_like(groups), requests, jnp.int32(0))
    return lax.while_loop(lambda held: (held[3] < steps) & ~overflows(held[0], lanes.limits).any(), step, held)


class Hybrid(Batch):
    def __init__(self, jobs: Sequence[Job], worker: Worker, layout: tuple[int, id_tiles.Shape]) -> None:
        super().__init__(jobs)
        self.worker, self.setup, (size, shape) = worker, jobs[0].run.setup, layout
        bulk = self.each(lambda run: run.arms - tail_width(run.setup, run.arms))
        self.tail = id_tiles.Tiles(jobs, worker, shape, first_arm=bulk)
        self.model = worker.shared(self.setup, counts.chain, True)
        self.lanes = counts.lanes_of(self, size, bulk[None])
        self.groups = np.zeros((2 * self.setup.problem.states, size))
        draws = size * self.setup.derived(draws_per_step)
        self.longest = min(_longest_chunk(size), counts.DRAWS_PER_CALL * worker.hardware.arms_at_once // draws)

    def advance(self, phase: Phase) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        visits, clock = np.zeros((self.count, len(self.groups)), np.int64), phase.clock
        leaving = np.zeros_like(self.groups)
        while clock < phase.clock + phase.steps:
            if overflows(self.groups, self.lanes.limits).any():
                self._widen(clock)
            rest = phase._replace(clock=clock, steps=phase.clock + phase.steps - clock)
            chunk = next(rest.chunks(min(self.longest, self.tail.longest_feed())))
            settings = np.array([clock, chunk.steps], np.int32)
            output = self.worker.call(advance_bulk, self.groups, self.model, self.lanes, settings)
            after, visited, requests, done = map(np.array, output)
            leaving, self.groups = leaving + self.groups - after, after
            self.tail.run(chunk._replace(steps=int(done)), requests[:done])
            visits += visited.T[: self.count].astype(np.int64)
            clock += int(done)
            self.worker.report(int(done))
        leaving = counts.by_state(leaving, self.setup.problem.states)[: self.count]
        return self.tail.collect(), visits, leaving.astype(np.int64)

    def totals(self, tally: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
        return self.tail.totals(tally[0]) + self.setup.derived(features).of_counts(*tally[1:])

    def _widen(self, clock: int) -> None:
        """Reveals the last arm of each bulk that overflows, again and again until none does."""
        keys, taken = subkey(self.keys(), Purpose.WIDENING), []
        while len(lanes := np.flatnonzero(overflows(self.groups, self.lanes.limits))):
            edges = np.cumsum(self.groups[:, lanes], axis=0)
            ids = edges[-1].astype(np.int64) - 1
            high, low = threefry(keys[:, lanes], ids.astype(np.uint32), np.uint32(clock))
            chosen = np.minimum((high + low * 2.0**-32) * 2.0**-32 * edges[-1], ids)
            group = (edges <= chosen).sum(axis=0)
            self.groups[group, lanes] -= 1
            taken.append((lanes, ids, self.tail.books[0].code_of.ravel()[group]))
        self.tail.prepend(*map(np.concatenate, zip(*taken, strict=True)))
