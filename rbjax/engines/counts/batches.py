"""Batches whose tallies are counts of arms."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rbjax.engines import tallies
from rbjax.engines.counts import chain
from rbjax.engines.counts.chain import Chain, Counted, Lanes
from rbjax.engines.interface import Batch, Call
from rbjax.engines.jobs import START, Job, Phase
from rbjax.engines.per_arm.engine import traced_controller
from rbjax.engines.setup import Setup
from rbjax.engines.worker import Worker
from rbjax.errors import Impossible
from rbjax.policies.counting.count_rule import Context, real_limits
from rbjax.policies.faults import Fault
from rbjax.sampling.streams import Purpose, subkey
from rbjax.schedule import Schedule

ChainMaker = Callable[[Setup, int, Schedule], Chain]  # It is told the lanes.

_DRAWS_PER_CALL = 2**9  # In units of the arms that a batch holds at once. Few enough that Ctrl-C is answered soon.


class CountTally(NamedTuple):
    """The `visits` [slots, R, M·S·A] and, for the end terms, the first less the last counts by state, as `leaving`."""

    visits: np.ndarray
    leaving: np.ndarray


class CountingBatch(Batch[CountTally]):
    """Its programs count the visits to each kind, state and action."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, longest: int = tallies.LONGEST_CALL) -> None:
        super().__init__(jobs, worker, longest)
        # The visits since the rewards last changed, and what was earned before that.
        self._visited, self._earned = np.zeros((2, self.count, self.setup.problem.rows))

    @abstractmethod
    def by_state(self) -> np.ndarray:
        """[R, M·S]: the arms that it holds now."""

    def at_an_end(self) -> np.ndarray:
        """What the end terms need to know of them, if there are any."""
        return self.by_state() if self.setup.payoff_tables.ends.size else np.zeros((self.count, 0), np.int64)

    def as_call(self, phase: Phase, visits: Any, before: np.ndarray) -> Call:
        """From a program's `visits` [slots, M·S·A, lanes], and from `at_an_end` `before` it."""
        visits = np.asarray(visits)[: phase.steps, :, : self.count].swapaxes(1, 2).astype(np.int64, order="C")
        if phase.measuring and self.setup.problem.types > 1:
            rewards = self.setup.problem.r_by_step
            for step, (weight, each) in enumerate(zip(self.weights(phase), visits, strict=False), phase.step):
                self._visited += weight * each
                if step < len(rewards) - 1:
                    self._earned += self._visited * rewards[step].ravel()
                    self._visited[:] = 0
        return Call(self, phase, CountTally(visits, tallies.in_first_slot(before - self.at_an_end(), len(visits))))

    def totals(self, step: int, tally: CountTally) -> tallies.Totals:
        return self.setup.payoff_tables.of_counts(step, *tally)

    def reward_by_type(self) -> np.ndarray:
        problem = self.setup.problem
        earned = self._earned + self._visited * problem.r_by_step[-1].ravel()
        return earned.reshape(self.count, problem.types, -1).sum(axis=-1)

    def histogram(self) -> np.ndarray:
        return self.by_state().reshape(self.count, -1, self.setup.problem.states).sum(axis=1)


class ChainBatch(CountingBatch):
    """Replications of one chain, of any N and from any start. `first` [R, origins] holds their arms at first.

    A step takes so many `draws` in each of the `lanes`. Spare lanes hold no arms. `make` gives a setup's chain.
    """

    def __init__(
        self, jobs: Sequence[Job], worker: Worker, make: ChainMaker, first: np.ndarray, lanes: int, draws: int
    ) -> None:
        longest, run = _DRAWS_PER_CALL * worker.schedule.arms_at_once // (lanes * draws), jobs[0].run
        # A rule that calls the host at every step gains nothing from straight-line code.
        worker = worker.using(Schedule()) if run.setup.traits.work_of_a_step else worker
        super().__init__(jobs, worker, longest)
        self.chain = worker.shared(self.setup, make, lanes, worker.schedule)
        self.program_key = traced_controller(run).program_key
        self.held = self.each(lambda run: run.arms)
        self.lanes = self.worker.put(self._lanes(first, lanes))
        self.state = Counted(np.zeros((self.chain.groups, lanes)), (), Fault.none((lanes,)))

    def _lanes(self, first: np.ndarray, lanes: int) -> Lanes:
        def padded(array: np.ndarray) -> np.ndarray:
            return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, lanes - self.count)])

        if self.run.has_changing_limits:
            limits = real_limits(self.setup.problem, self.run.arms)[..., None]
        else:
            limits = padded(self.each(lambda run: real_limits(run.setup.problem, run.arms)[0]).T[None])
        own, splits, ties = (
            padded(subkey(self.keys(), each)) for each in (Purpose.POLICY, Purpose.SPLITS, Purpose.TIES)
        )
        context = Context(padded(self.each(lambda run: float(run.arms))), limits, keys=own)
        return Lanes(splits, ties, context, padded(first.T.astype(float)))

    def begin(self) -> None:
        """With no memory to start, and loops of any length, the usual program can take the step at clock 0."""
        memory = jax.eval_shape(lambda: chain.first_memory(self.state.groups, self.chain, self.lanes))
        self.state = self.state._replace(memory=memory)
        if not self.worker.schedule.fuses and not jax.tree.leaves(memory):
            self.advance(START)
            return
        groups = self.worker.call(chain.begin, self.chain, self.lanes, program_key=self.program_key)
        memory = self.worker.call(chain.first_memory, groups, self.chain, self.lanes, program_key=self.program_key)
        self.state = self.state._replace(groups=groups, memory=memory)

    def advance(self, phase: Phase) -> Call:
        before, given = self.at_an_end(), (self.chain_for(phase), self.lanes, self.state, phase.as_argument())
        done = self.worker.call(chain.advance, *given, program_key=self.program_key, slots=self.slots)
        done.fault.raise_if_any(self.setup.controller)
        self.move_to(done._replace(visits=None))
        return self.as_call(phase, done.visits, before)

    def chain_for(self, phase: Phase) -> Chain:
        """The one that takes those steps."""
        assert phase.clock or phase.steps == 1
        return self.chain if phase.clock else self.chain.at_the_start()

    def move_to(self, state: Counted) -> None:
        """Refuses counts that do not add up to the arms that each replication should have `held`."""
        self.state, counts = state, np.asarray(state.groups)[:, : self.count]
        totals, least = counts.sum(axis=0), counts.min(axis=0)
        if (wrong := (totals != self.held) | (least < 0)).any():
            at, arms = wrong.argmax(), self.each(lambda run: run.arms)
            in_all = totals[at] + arms[at] - self.held[at]
            found = f"a count of {least[at]:,.0f} arms" if least[at] < 0 else f"{in_all:,.0f} arms in all"
            raise Impossible(
                f"A replication with N = {arms[at]:,} came to hold {found}. That is a bug in rbjax: please report it. "
                "Engine per_arm may avoid it."
            )

    def by_state(self) -> np.ndarray:
        groups = np.asarray(self.state.groups)[:, None, : self.count]
        return self.chain.rule.visits(groups, self.chain.kind_states).T.astype(np.int64)
