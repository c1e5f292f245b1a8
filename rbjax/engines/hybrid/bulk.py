"""The bulk: a chain on counts in which no arm is overruled. Its groups are (kind, state, ideal action)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.engines import tallies
from rbjax.engines.counts.batches import ChainBatch
from rbjax.engines.counts.chain import Chain, Lanes, evolve
from rbjax.engines.counts.model import first_counts
from rbjax.engines.interface import Call
from rbjax.engines.jobs import Job, Phase
from rbjax.engines.limits import cost_table, limits
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.policies.id import RandomOrderRule
from rbjax.problems.timetable import at
from rbjax.sampling import dealing
from rbjax.sampling.fusion import at_clock, stored
from rbjax.sampling.streams import Purpose, subkey
from rbjax.schedule import Schedule, schedule_in_use

_ENTRIES_PER_CALL = 2**19  # Steps times lanes.


class Budgets(NamedTuple):
    """The `costs` [groups, L] and the `limits` [T or 1, L], as integers."""

    costs: Any
    limits: Any

    @classmethod
    def of(cls, setup: Setup, arms: int) -> "Budgets":
        """For N arms."""
        return cls(cost_table(setup.problem, arms), limits(setup.problem, arms))

    def spent(self, groups: Any) -> Any:
        """[lanes, L], by `groups` [groups, lanes]."""
        by_limit = stored(self.costs.T[..., None] * groups.astype(self.costs.dtype)).sum(axis=1)
        return by_limit.astype(np.int64).T

    def overflow(self, groups: Any, step: int) -> Any:
        """[lanes]: whether those alone pass a limit."""
        return (self.spent(groups) > at(self.limits, step)).any(axis=1)


class _Obeyed(NamedTuple):
    """The counts, and what they have `asked` for [lanes, L].

    For the steps that are `done`, it holds the `visits` [slots, groups, lanes] and what was `spent` [steps, lanes, L].
    """

    groups: Any
    asked: Any
    visits: Any
    spent: Any
    done: Any


def advance_bulk(
    chain: Chain, lanes: Lanes, groups: jax.Array, budgets: Budgets, phase: Phase, *, slots: int, most_steps: int
) -> _Obeyed:
    """Runs the steps of `phase`, or as many as there are before a bulk overflows."""

    def step(bulk: _Obeyed) -> _Obeyed:
        following = stored(evolve(bulk.groups, chain, lanes, phase.clock + bulk.done))
        spent, visits = bulk.spent.at[bulk.done].set(bulk.asked), tallies.added(bulk.visits, bulk.done, bulk.groups)
        return _Obeyed(following, budgets.spent(following), visits, spent, bulk.done + 1)

    def goes_on(bulk: _Obeyed) -> jax.Array:
        return (bulk.done < phase.steps) & (bulk.asked <= at_clock(budgets.limits, phase.clock + bulk.done)).all()

    nothing_spent = jnp.zeros((most_steps, groups.shape[1], budgets.limits.shape[1]), jnp.int64)
    start = _Obeyed(groups, budgets.spent(groups), jnp.zeros((slots, *groups.shape)), nothing_spent, jnp.int32(0))
    return schedule_in_use().while_steps(goes_on, step, start)


class Bulk(ChainBatch):
    """The first `size` arms of replications with one N. After each call, `spent` [steps or more, lanes, L] is theirs.

    Only identical arms that draw their start can be fewer than N at first.
    """

    def __init__(self, jobs: Sequence[Job], worker: Worker, size: int, lanes: int, draws: int) -> None:
        setup, arms = jobs[0].run.setup, jobs[0].run.arms
        by_kind = [np.tile(setup.problem.type_counts(size), (len(job.replications), 1)) for job in jobs]
        first = np.vstack([first_counts(job) for job in jobs] if setup.start.is_dealt else by_kind)
        super().__init__(jobs, worker, _chain, first, lanes, draws)
        self.held, self.budgets = np.full(self.count, size), setup.derived(Budgets.of, arms)
        if setup.problem.unit_cost:  # Floats are exact then, and much faster.
            self.budgets = self.budgets._replace(costs=self.budgets.costs.astype(float))
        usual = self.slots if self.run.is_stepwise else min(tallies.LONGEST_CALL, max(_ENTRIES_PER_CALL // lanes, 1))
        self._most_steps = self.worker.schedule.length or usual
        self.longest = min(self.longest, self._most_steps)

    def advance(self, phase: Phase) -> Call:
        given = (self.chain_for(phase), self.lanes, self.state.groups, self.budgets, phase.as_argument())
        before = self.at_an_end()
        done = self.worker.call(advance_bulk, *given, slots=self.slots, most_steps=self._most_steps)
        self.move_to(self.state._replace(groups=np.asarray(done.groups)))
        self.spent = np.asarray(done.spent)
        return self.as_call(phase.first(int(done.done)), done.visits, before)

    def change(self, lanes: Any, groups: Any, by: int) -> None:
        """Adds so many arms to each of these `groups`, in those `lanes`."""
        counts, held = np.array(self.state.groups), self.held
        entries = np.ravel(groups * counts.shape[1] + lanes)
        counts += by * np.bincount(entries, minlength=counts.size).reshape(counts.shape)
        self.held = held + by * np.bincount(np.broadcast_to(lanes, groups.shape).ravel(), minlength=self.count)
        self.move_to(self.state._replace(groups=counts))

    def reveal(self, count: int) -> np.ndarray:
        """[R, count]: takes so many arms from each bulk, at random, and gives their groups."""
        groups = np.asarray(self.state.groups).T[: self.count]
        keys = subkey(subkey(self.keys(), Purpose.WIDENING), self.run.arms)
        taken = np.array([dealing.picked(each, count, keys[:, [lane]], 0) for lane, each in enumerate(groups)])
        self.change(np.arange(self.count)[:, None], taken, -1)
        return taken

    def make_fit(self, clock: int) -> list[np.ndarray]:
        """Takes the last arm of each bulk that overflows, until none does. It gives their lanes, IDs and groups."""
        taken = []
        while len(crowded := np.flatnonzero(self.budgets.overflow(groups := np.asarray(self.state.groups), clock - 1))):
            edges, keys = np.cumsum(groups[:, crowded], axis=0), subkey(self.keys(), Purpose.WIDENING)
            ids = self.held[crowded] - 1
            group = (edges <= dealing.uniform_below(ids + 1, keys[:, crowded], ids, clock)).sum(axis=0)
            self.change(crowded, group, -1)
            taken.append((crowded, ids, group))
        return [np.concatenate(each) for each in zip(*taken, strict=True)]


class Shadows(Bulk):
    """An empty bulk with random words of its own and no limits, into which arms can be put."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int, draws: int) -> None:
        super().__init__(jobs, worker, 0, lanes, draws)
        self.lanes = self.lanes._replace(split_keys=subkey(np.asarray(self.lanes.split_keys), Purpose.SHADOWS))
        self.budgets = self.budgets._replace(limits=np.full_like(self.budgets.limits, np.iinfo(np.int64).max))


def _chain(setup: Setup, lanes: int, schedule: Schedule) -> Chain:
    policy = setup.policy_by_step
    rule = RandomOrderRule.of(policy if len(policy) > 1 else policy[0])
    return Chain.of(setup, rule, lanes, schedule, obedient=True)
