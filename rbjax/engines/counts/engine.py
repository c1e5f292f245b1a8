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
from rbjax.engines.measures import Totals
from rbjax.engines.per_arm.engine import code_of
from rbjax.engines.schedule import Schedule, power_of_four
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.stepping import program_length
from rbjax.engines.worker import Worker
from rbjax.errors import Impossible
from rbjax.policies.counting.count_rule import Crowd, real_limits
from rbjax.policies.faults import Fault
from rbjax.problems.model import Problem
from rbjax.sampling.streams import Purpose, subkey

_DRAWS_PER_CALL = 2**7  # In units of the arms that a batch holds at once.
_CPU_DRAWS, _CPU_LANES, _LANES_WITH_HOST = 2**19, 64, 256
_STEPWISE_LANES = 1024


class CountsEngine(Engine):
    """Any count rule, at a cost that does not depend on N."""

    name = "counts"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        reason = model.obstacle(setup)
        return reason and f"{reason} Use engine auto."

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return WORK_OF_A_DRAW * setup.derived(model.draws_per_step) + WORK_OF_A_STEP_ON_COUNTS + setup.controller.work

    def kernels_per_step(self, setup: Setup) -> int:
        return kernels_per_step(setup)

    def kinship(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup.owner(_chain)

    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        share = schedule.share(replications_in(jobs))
        setup = jobs[0].run.setup
        lanes = lane_count(setup.derived(model.draws_per_step), share, schedule, usual_lanes(jobs[0].run))
        return [Plan(batch, partial(Counts, lanes=lanes)) for batch in packed(jobs, min(lanes, share))]


def usual_lanes(run: Run) -> int:
    """On a CPU, 64 is as fast as any more, unless the host has a part in each step.

    That costs the same for hundreds.
    """
    return _STEPWISE_LANES if run.is_stepwise else _LANES_WITH_HOST if run.setup.controller.work else _CPU_LANES


def lane_count(draws: int, replications: int, schedule: Schedule, most_on_cpu: int) -> int:
    """The lanes of one program."""
    most = min(most_on_cpu, _CPU_DRAWS // draws) if schedule.staged else schedule.arms_at_once // draws
    return power_of_four(max(4, min(replications, most)))


def kernels_per_step(setup: Setup) -> int:
    """Each round of draws takes about ten, and there are about as many rounds as a row of P has entries."""
    return 10 * (1 + int(np.count_nonzero(setup.problem.P, axis=-1).max()))


class Driver:
    """Calls the programs on counts of one batch, and sees to it that every draw is made."""

    def __init__(self, worker: Worker, run: Run, model: Chain, lanes: Lanes, draws: int) -> None:
        self.chain, self.lanes, self.code = model, worker.put(lanes), code_of(run).program_key
        # Few enough that Ctrl-C is answered soon.
        self.longest = _DRAWS_PER_CALL * worker.schedule.arms_at_once // (len(lanes.crowd.arms) * draws)
        # A rule that calls the host at every step gains nothing from straight-line code.
        self.worker = worker.staged() if model.rule.work else worker
        length = program_length(run, self.worker.schedule, self.longest)
        self.fixed = None if length is None else Fixed(length, tuple(np.asarray(model.splits.bounds).tolist()))
        self.longest = length or self.longest

    def call(self, program: Callable[..., Any], start: Any, chunk: Phase, *more: Any) -> Any:
        """`program` for the steps of `chunk`. Its result begins with the counts by group."""
        arguments = (start, self.chain, self.lanes, chunk.as_argument(), *more)
        return self._with_every_draw(program, arguments, lambda result: result[0])

    def first_groups(self) -> np.ndarray:
        """The counts by group after the step at clock 0. Programs that are not `fixed` can also take that step."""
        return np.array(self._with_every_draw(chain.begin, (self.chain, self.lanes), lambda groups: groups))

    def _with_every_draw(
        self, program: Callable[..., Any], arguments: tuple[Any, ...], groups_in: Callable[[Any], Any]
    ) -> Any:
        if self.fixed:
            result = self.worker.call(program, *arguments, fixed=self.fixed, code=self.code)
            if not np.isnan(groups_in(result)).any():
                return result
        return self.worker.staged().call(program, *arguments, fixed=None, code=self.code)


def lanes_of(batch: Batch[Any], lanes: int, first: np.ndarray) -> Lanes:
    """The batch's replications, with `first` [origins, R] arms. Spare lanes hold none."""
    keys = batch.keys()
    arms, limits = batch.each(lambda run: run.arms), batch.each(lambda run: real_limits(run.setup.problem, run.arms))
    crowd = Crowd(arms.astype(float), limits.T, keys=subkey(keys, Purpose.POLICY))
    filled = Lanes(subkey(keys, Purpose.SPLITS), subkey(keys, Purpose.TIES), crowd, first.astype(float))
    return jax.tree.map(
        lambda values: np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, lanes - batch.count)]), filled
    )


def by_state(groups: Any, model: Chain, count: int) -> np.ndarray:
    """[count, M·S]: the arms of the first lanes, whatever their tags and wishes."""
    return model.rule.visits(np.asarray(groups)[:, None, :count], model.kind_states).T.astype(np.int64)


def require_every_arm(counts: Any, arms: np.ndarray, in_tails: Any = 0) -> None:
    """Refuses `counts` [groups, R or more] unless they and the arms `in_tails` add up to each replication's N."""
    counts = np.asarray(counts)[:, : len(arms)]
    totals, least = counts.sum(axis=0) + in_tails, counts.min(axis=0)
    if (wrong := (totals != arms) | (least < 0)).any():
        at = wrong.argmax()
        found = f"a count of {least[at]:,.0f} arms" if least[at] < 0 else f"{totals[at]:,.0f} arms in all"
        raise Impossible(
            f"A replication with N = {arms[at]:,} came to hold {found}. That is a bug in rbjax: please report it. "
            "Engine per_arm may avoid it."
        )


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
        first, self.arms = np.vstack([model.first_counts(job) for job in jobs]), self.each(lambda run: run.arms)
        draws = self.setup.derived(model.draws_per_step) + self.setup.controller.work // WORK_OF_A_DRAW
        self.driver = Driver(worker, jobs[0].run, self.chain, lanes_of(self, lanes, first.T), draws)
        self.state = chain.Advanced(np.zeros((self.chain.groups, lanes)), (), Fault.none((lanes,)))
        self.measured = np.zeros((self.count, problem.r.size), np.int64)

    def advance(self, phase: Phase) -> CountTally:
        visits, before = np.zeros_like(self.measured), by_state(self.state.groups, self.chain, self.count)
        for chunk in self._begun(phase).chunks(self.driver.longest):
            done = self.driver.call(chain.advance, self.state, chunk)
            done.fault.raise_if_any(self.setup.controller)
            visits += np.asarray(done.visits).T[: self.count].astype(np.int64)
            self.state = done._replace(visits=None)
            self.worker.report(chunk.steps)
        require_every_arm(self.state.groups, self.arms)
        self.measured += visits * phase.measuring
        return CountTally(visits, before - by_state(self.state.groups, self.chain, self.count))

    def _begun(self, phase: Phase) -> Phase:
        """Takes the step at clock 0 apart, if the program cannot take it or if the rule has a memory to start."""
        if phase.clock:
            return phase
        if not self.driver.fixed:
            shapes = jax.eval_shape(lambda: chain.first_memory(self.state.groups, self.chain, self.driver.lanes))
            if not jax.tree.leaves(shapes):
                self.state = self.state._replace(memory=shapes)
                return phase
        groups = self.driver.first_groups()
        memory = self.driver.worker.call(
            chain.first_memory, groups, self.chain, self.driver.lanes, code=self.driver.code
        )
        self.state = self.state._replace(groups=groups, memory=memory)
        return phase.after(1)

    def totals(self, tally: CountTally) -> Totals:
        return self.setup.features(self.step).of_counts(*tally)

    def reward_by_type(self) -> np.ndarray:
        return taken_by_type(self.measured, self.setup.problem)

    def histogram(self) -> np.ndarray:
        return over_all_kinds(by_state(self.state.groups, self.chain, self.count), self.setup.problem)


def taken_by_type(visits: np.ndarray, problem: Problem) -> np.ndarray:
    """The reward [R, M] of `visits` [R, M·S·A], which it sets back to zero."""
    rewards = (visits * problem.r.ravel()).reshape(len(visits), problem.types, -1).sum(axis=-1)
    visits[:] = 0
    return rewards


def over_all_kinds(counts: np.ndarray, problem: Problem) -> np.ndarray:
    """[R, S], from `counts` [R, M·S]."""
    return counts.reshape(len(counts), problem.types, problem.states).sum(axis=1)


@same_from_any_start
def _chain(setup: Setup) -> Chain:
    return Chain.of(setup, model.count_rule(setup, "The counts engine"), obedient=False)
