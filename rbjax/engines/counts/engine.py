"""The `counts` engine: plans batches of lanes, and drives the chain on counts."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from rbjax.engines.counts import chain, model
from rbjax.engines.counts.chain import Chain, Fixed, Lanes
from rbjax.engines.interface import WORK_OF_A_DRAW, WORK_OF_A_STEP_ON_COUNTS, Batch, Engine, Plan
from rbjax.engines.jobs import Job, Phase, Run, packed, replications_in
from rbjax.engines.limits import limits
from rbjax.engines.measures import Totals
from rbjax.engines.schedule import Schedule, power_of_four
from rbjax.engines.setup import Setup, features, same_from_any_start
from rbjax.engines.stepping import program_length
from rbjax.engines.worker import Worker
from rbjax.policies.count_rule import Crowd
from rbjax.sampling.streams import Purpose, subkey

_DRAWS_PER_CALL = 2**7  # In units of the arms that a batch holds at once.
_CPU_DRAWS, _CPU_LANES = 2**19, 64


class CountsEngine(Engine):
    """Any count rule, at a cost that does not depend on N."""

    name = "counts"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        reason = model.obstacle(setup)
        return reason and f"{reason} Use engine auto."

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return WORK_OF_A_DRAW * setup.derived(model.draws_per_step) + WORK_OF_A_STEP_ON_COUNTS

    def kernels_per_step(self, setup: Setup) -> int:
        return kernels_per_step(setup)

    def kinship(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup.owner(_chain)

    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        share = schedule.share(replications_in(jobs))
        lanes = lane_count(jobs[0].run.setup.derived(model.draws_per_step), share, schedule)
        return [Plan(batch, partial(Counts, lanes=lanes)) for batch in packed(jobs, min(lanes, share))]


def lane_count(draws: int, replications: int, schedule: Schedule) -> int:
    """The lanes of one program. On a CPU, 64 is as fast as any more."""
    most = min(_CPU_LANES, _CPU_DRAWS // draws) if schedule.staged else schedule.arms_at_once // draws
    return power_of_four(max(4, min(replications, most)))


def kernels_per_step(setup: Setup) -> int:
    """Each round of draws takes about ten, and there are about as many rounds as a row of P has entries."""
    return 10 * (1 + int(np.count_nonzero(setup.problem.P, axis=-1).max()))


class Driver:
    """Calls the programs on counts of one batch, and sees to it that every draw is made."""

    def __init__(self, worker: Worker, run: Run, model: Chain, lanes: Lanes, draws: int) -> None:
        self.worker, self.chain, self.lanes = worker, model, worker.put(lanes)
        # Few enough that Ctrl-C is answered soon.
        self.longest = _DRAWS_PER_CALL * worker.schedule.arms_at_once // (len(lanes.crowd.arms) * draws)
        length = program_length(run, worker.schedule, self.longest)
        self._fixed = None if length is None else Fixed(length, tuple(np.asarray(model.splits.bounds).tolist()))
        self.longest = length or self.longest

    def call(self, program: Callable[..., Any], groups: Any, chunk: Phase) -> Any:
        """`program` for the steps of `chunk`. Its result begins with the counts by group."""
        arguments = (groups, self.chain, self.lanes, chunk.as_argument())
        if self._fixed and not np.isnan((result := self.worker.call(program, *arguments, fixed=self._fixed))[0]).any():
            return result
        return self.worker.staged().call(program, *arguments, fixed=None)

    def begin(self, groups: Any, phase: Phase) -> tuple[Any, Phase]:
        """Takes the step at clock 0, if the phase has it and the program for the other steps cannot."""
        if self._fixed and phase.clock == 0:
            drawn = np.array(self.worker.call(chain.begin, self.chain, self.lanes, bounds=self._fixed.bounds))
            if np.isnan(drawn).any():
                first = (groups, self.chain, self.lanes, phase._replace(steps=1).as_argument())
                drawn = np.array(self.worker.staged().call(chain.advance, *first, fixed=None).groups)
            return drawn, phase.after(1)
        return groups, phase


def lanes_of(batch: Batch[Any], lanes: int, first: np.ndarray) -> Lanes:
    """The batch's replications, with `first` [origins, R] arms. Spare lanes hold none."""
    keys = batch.keys()
    arms, budgets = batch.each(lambda run: run.arms), batch.each(lambda run: limits(run.setup.problem, run.arms))
    crowd = Crowd(arms.astype(float), budgets.T.astype(float))
    filled = Lanes(subkey(keys, Purpose.SPLITS), subkey(keys, Purpose.TIES), crowd, first.astype(float))
    return jax.tree.map(
        lambda values: np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, lanes - batch.count)]), filled
    )


def by_state(groups: Any, model: Chain, count: int) -> np.ndarray:
    """[count, M·S]: the arms of the first lanes, whatever their tags and wishes."""
    return model.rule.visits(np.asarray(groups)[:, None, :count], model.kind_states).T.astype(np.int64)


class CountTally(NamedTuple):
    """The `visits` [R, M·S·A], and the first less the last counts by state, as `leaving` [R, M·S]."""

    visits: np.ndarray
    leaving: np.ndarray


class Counts(Batch[CountTally]):
    """Replications of one count rule, of any N and from any start."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int) -> None:
        super().__init__(jobs, worker)
        self.setup = jobs[0].run.setup
        self.chain, problem = worker.shared(self.setup, _chain), self.setup.problem
        first = self.each(lambda run: model.first_counts(problem, run.setup.start, run.arms))
        draws = self.setup.derived(model.draws_per_step)
        self.driver = Driver(worker, jobs[0].run, self.chain, lanes_of(self, lanes, first.T), draws)
        self.groups = np.zeros((self.chain.groups, lanes))
        self.measured = np.zeros((self.count, problem.r.size), np.int64)

    def advance(self, phase: Phase) -> CountTally:
        visits, before = np.zeros_like(self.measured), by_state(self.groups, self.chain, self.count)
        self.groups, rest = self.driver.begin(self.groups, phase)
        for chunk in rest.chunks(self.driver.longest):
            self.groups, more = self.driver.call(chain.advance, self.groups, chunk)
            visits += np.asarray(more).T[: self.count].astype(np.int64)
            self.worker.report(chunk.steps)
        self.measured += visits * phase.measuring
        return CountTally(visits, before - by_state(self.groups, self.chain, self.count))

    def totals(self, tally: CountTally) -> Totals:
        return self.setup.derived(features).of_counts(*tally)

    def reward_by_type(self) -> np.ndarray:
        rewards = self.setup.problem.r
        return (self.measured * rewards.ravel()).reshape(self.count, len(rewards), -1).sum(axis=-1)


@same_from_any_start
def _chain(setup: Setup) -> Chain:
    return Chain.of(setup, model.count_rule(setup, "The counts engine"), obedient=False)
