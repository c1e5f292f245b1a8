"""The hybrid engine for kinds of arm, and any actions and budgets.

An arm's *code* is its group: its kind, its state and its ideal action. The tails of a batch lie at the ends of the rows
of one array [lanes, width], behind padding, whose code is the one after the last group's.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines.counts import engine as counts
from rbjax.engines.counts import model
from rbjax.engines.counts.chain import Chain, Fixed, Lanes, evolve
from rbjax.engines.hybrid import bulk
from rbjax.engines.interface import WORK_OF_A_DRAW, WORK_OF_A_STEP_ON_COUNTS, Batch, Engine, Plan
from rbjax.engines.jobs import Job, Phase, Run, packed, replications_in
from rbjax.engines.limits import cost_table, limits
from rbjax.engines.measures import Totals
from rbjax.engines.schedule import Schedule
from rbjax.engines.setup import Setup
from rbjax.engines.stepping import while_steps
from rbjax.engines.worker import Worker
from rbjax.policies.id import IdRule, first_refused
from rbjax.sampling import alias, dealing
from rbjax.sampling.bits import MASK_SIZE
from rbjax.sampling.fusion import stage
from rbjax.sampling.streams import Purpose, subkey, word_pairs

_WORK_OF_A_TAIL_ARM = 5
_ARMS_PER_BATCH = 2**19
_MOST_TABLE_ENTRIES = 10**8
_REVEALED_AT_ONCE = 4


class GeneralHybridEngine(Engine):
    """The ID policy on any problem from the stationary start, if kinds of arm are shuffled."""

    name = "hybrid"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        problem, controller = setup.problem, setup.controller
        if type(controller) is not IdRule or controller.shuffle != (problem.types > 1):
            return "runs only the ID policy, with any kinds of arm shuffled. Use engine auto."
        if (
            problem.has_individuals
            or problem.P.size * problem.actions**2 * (problem.steps if problem.is_timed else 1) > _MOST_TABLE_ENTRIES
        ):
            return "takes only a few kinds of arm, each with many arms. Use engine auto."
        if setup.derived(bulk.draws_per_step) > model.MAX_DRAWS:
            return f"would need over {model.MAX_DRAWS:,} terms a step. Use engine auto."
        return bulk.start_obstacle(setup)

    def work_per_step(self, setup: Setup, arms: int) -> int:
        on_counts = WORK_OF_A_DRAW * setup.derived(bulk.draws_per_step) + WORK_OF_A_STEP_ON_COUNTS
        return _WORK_OF_A_TAIL_ARM * _width_for(bulk.tail_width(setup, arms)) + on_counts

    def kernels_per_step(self, setup: Setup) -> int:
        return counts.kernels_per_step(setup) + 25

    def kinship(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup, run.arms

    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        run = jobs[0].run
        room = max(_ARMS_PER_BATCH, schedule.arms_at_once) // _width_for(bulk.tail_width(run.setup, run.arms))
        most = counts.lane_count(
            run.setup.derived(bulk.draws_per_step),
            schedule.share(replications_in(jobs)),
            schedule,
            counts.usual_lanes(run),
        )
        # A spare lane would cost a whole tail.
        lanes = 1 << max(1, min(most, room, schedule.share(replications_in(jobs)))).bit_length() - 1
        return [Plan(batch, partial(GeneralHybrid, lanes=lanes)) for batch in packed(jobs, lanes)]


def _width_for(arms: int) -> int:
    """One of four widths in each doubling, so that similar N share a program."""
    unit = max(MASK_SIZE, 1 << max(arms.bit_length() - 3, 0))
    return -(-arms // unit) * unit


class Tail(NamedTuple):
    """What never changes for the tails: each lane's `keys`, the `limits` [L], and the `costs` [codes + 1, L] in their
    unit.

    `moves` is the alias table from a kind, state and action to the next state and ideal action. The arm whose action is
    refused takes `refusals[l]` if limit l was passed.
    """

    keys: Any
    limits: Any
    costs: Any
    moves: Any
    refusals: Any


class Advanced(NamedTuple):
    """The bulk's counts by group, the tails' `codes`, the `visits` [M·S·A + 1, lanes] of both, and the steps `done`."""

    groups: Any
    codes: Any
    visits: Any
    done: Any


def _spent(groups: Any, tail: Tail) -> Any:
    """[lanes, L], by the bulk."""
    return (groups.astype(np.int64)[..., None] * tail.costs[:-1, None]).sum(axis=0)


def advance(start: Advanced, chain: Chain, lanes: Lanes, phase: Phase, tail: Tail, *, fixed: Fixed | None) -> Advanced:
    """Runs the steps of `phase`, or as many as there are before a bulk overflows."""
    obeying = np.tile(np.eye(chain.actions), (chain.kind_states, 1))[..., None]

    def step(so_far: Advanced) -> Advanced:
        clock, rooms = phase.clock + so_far.done, tail.limits - _spent(so_far.groups, tail)
        in_one_lane = partial(_tail_step, tail, chain, clock)
        codes, visits = jax.vmap(in_one_lane, in_axes=(0, 0, 1), out_axes=(0, 1))(so_far.codes, rooms, tail.keys)
        groups = evolve(so_far.groups[:, None] * obeying, chain, lanes, clock, fixed)
        return Advanced(
            groups, codes, so_far.visits + visits + jnp.pad(so_far.groups, [(0, 1), (0, 0)]), so_far.done + 1
        )

    def goes_on(so_far: Advanced) -> jax.Array:
        return (so_far.done < phase.steps) & (_spent(so_far.groups, tail) <= tail.limits).all()

    return while_steps(goes_on, fixed and fixed.length, step, start)


def _tail_step(
    tail: Tail, chain: Chain, clock: jax.Array, codes: jax.Array, room: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """One lane's next codes, and its visits."""
    place, padding = jnp.arange(len(codes), dtype=jnp.int32), chain.groups
    cut, passed = first_refused(tail.costs, codes, room)
    refused = codes - codes % chain.actions + (tail.refusals * passed).max()
    rows = stage(jnp.where((place < cut) | (codes == padding), codes, refused))
    # Words are counted from the tail's end, so that they do not depend on the width.
    first, second = word_pairs(key, jnp.arange(len(codes) // 2 - 1, -1, -1, dtype=jnp.uint32), clock)
    drawn = alias.draw(tail.moves, jnp.minimum(rows, padding - 1), stage(jnp.stack([first, second], axis=1).ravel()))
    per_kind = chain.states * chain.actions
    moved = jnp.where(codes == padding, padding, rows - rows % per_kind + drawn.astype(jnp.int32))
    return moved, jnp.zeros(padding + 1, jnp.int32).at[rows].add(1, mode="promise_in_bounds")


class GeneralHybrid(Batch[counts.CountTally]):
    """Replications of one setup and one N.

    All their arms begin in the bulk, from which the first tails are revealed.
    """

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int) -> None:
        super().__init__(jobs, worker)
        self.run, self.setup, problem = jobs[0].run, jobs[0].run.setup, jobs[0].run.setup.problem
        self.chain = worker.shared(self.setup, bulk.bulk_chain)
        first, self.arms = np.vstack([bulk.first_origins(job) for job in jobs]).T, self.each(lambda run: run.arms)
        draws = self.setup.derived(bulk.draws_per_step) + bulk.tail_width(self.setup, self.run.arms) // WORK_OF_A_DRAW
        self.driver = counts.Driver(worker, self.run, self.chain, counts.lanes_of(self, lanes, first), draws)
        keys = np.pad(subkey(self.keys(), Purpose.MOVES), [(0, 0), (0, lanes - self.count)])
        self.tail = self.setup.derived(_tail, self.run.arms)._replace(keys=keys)
        self.tail_on_device = worker.put(self.tail)
        self.groups, self.codes = np.zeros((self.chain.groups, lanes)), np.zeros((lanes, 0), np.int32)
        self.in_tails = np.zeros(self.count, np.int64)
        self.measured = np.zeros((self.count, problem.r.size), np.int64)

    def advance(self, phase: Phase) -> counts.CountTally:
        visits, rest = np.zeros_like(self.measured), phase
        before = self._at_the_ends()
        if phase.clock == 0:
            self.groups, rest = self.driver.first_groups(), phase.after(1)
            counts.require_every_arm(self.groups, self.arms)
            self._reveal(range(self.count), bulk.tail_width(self.setup, self.run.arms), 0)
        tail = self.tail_on_device._replace(moves=self.worker.shared(self.setup, _moves, self.step))
        while rest.steps:
            while len(crowded := np.flatnonzero((_spent(self.groups, self.tail) > self.tail.limits).any(axis=1))):
                self._reveal(crowded, _REVEALED_AT_ONCE, rest.clock)
            start = Advanced(self.groups, self.codes, np.zeros((len(self.groups) + 1, len(self.codes))), np.int32(0))
            done = self.driver.call(advance, start, next(rest.chunks(self.driver.longest)), tail)
            self.groups, self.codes, rest = np.array(done.groups), done.codes, rest.after(int(done.done))
            visits += np.asarray(done.visits).T[: self.count, :-1].astype(np.int64)
            self.worker.report(int(done.done))
        counts.require_every_arm(self.groups, self.arms, self.in_tails)
        self.measured += visits * phase.measuring
        return counts.CountTally(visits, before - self._at_the_ends())

    def totals(self, tally: counts.CountTally) -> Totals:
        return self.setup.features(self.step).of_counts(*tally)

    def reward_by_type(self) -> np.ndarray:
        return counts.taken_by_type(self.measured, self.setup.problem)

    def histogram(self) -> np.ndarray:
        return counts.over_all_kinds(self._by_state(), self.setup.problem)

    def _at_the_ends(self) -> np.ndarray:
        """The counts for the end terms, which a timed problem does not have."""
        return np.zeros((self.count, 0), np.int64) if self.setup.problem.is_timed else self._by_state()

    def _by_state(self) -> np.ndarray:
        """[R, M·S], over the bulk and the tail."""
        in_tails = [np.bincount(codes, minlength=len(self.groups) + 1)[:-1] for codes in np.asarray(self.codes)]
        return counts.by_state(self.groups + np.transpose(in_tails), self.chain, self.count)

    def _reveal(self, lanes: Sequence[int] | np.ndarray, count: int, clock: int) -> None:
        """Moves so many arms of each of these bulks, chosen at random, to the front of its tail."""
        keys, padding, codes = subkey(self.keys(), Purpose.WIDENING), len(self.groups), np.array(self.codes)
        longest = int((codes[lanes] != padding).sum(axis=1).max()) + count
        if longest > codes.shape[1]:
            codes = np.pad(codes, [(0, 0), (_width_for(longest) - codes.shape[1], 0)], constant_values=padding)
        for lane in lanes:
            size, front = int(self.groups[:, lane].sum()), np.count_nonzero(codes[lane] == padding)
            taken = dealing.picked(self.groups[:, lane], min(count, size), subkey(keys[:, [lane]], size), clock)
            codes[lane, front - len(taken) : front] = taken
            self.groups[:, lane] -= np.bincount(taken, minlength=padding)
            self.in_tails[lane] += len(taken)
        self.codes = codes


def _tail(setup: Setup, arms: int) -> Tail:
    problem = setup.problem
    costs = np.pad(cost_table(problem, arms), [(0, 1), (0, 0)])
    refusals = np.arange(2, dtype=np.int32) if problem.unit_cost else np.zeros(len(problem.c), np.int32)
    return Tail(None, limits(problem, arms), costs, None, refusals)


def _moves(setup: Setup, step: int) -> np.ndarray:
    problem = setup.problem
    chances = problem.P[..., None] * setup.policy_at(step + 1)[:, None, None]
    return alias.alias_table(chances.reshape(problem.r.size, -1))
