"""Plans batches of individuals, and drives them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rbjax.engines import measures
from rbjax.engines.distinct import program
from rbjax.engines.distinct.codes import Coding
from rbjax.engines.distinct.prefix import Prefix
from rbjax.engines.distinct.program import Rule, Tables
from rbjax.engines.distinct.ranking import Ranking
from rbjax.engines.interface import Plan
from rbjax.engines.jobs import Job, Phase, packed, replications_in
from rbjax.engines.per_arm.engine import PerArmEngine
from rbjax.engines.per_arm.lanes import Lanes, width_for
from rbjax.engines.schedule import Schedule
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.worker import Worker
from rbjax.policies.id import IdRule
from rbjax.policies.interface import Controller
from rbjax.policies.priority import PriorityRule
from rbjax.sampling.alias import alias_table

_RULES: dict[type[Controller], type[Rule]] = {IdRule: Prefix, PriorityRule: Ranking}
_FEWEST_LANES, _MOST_LANES = 16, 32
_FEWEST_REPLICATIONS = 8  # For each processor. With fewer, the spare lanes cost more than this path saves.
_MOST_ENTRIES = 2**24  # Arms times lanes.
_ARM_STEPS_PER_CALL = 2**26
_STEPS_BETWEEN_EARNINGS = 2 ** (62 - measures.FEATURE_BITS)


class DistinctEngine(PerArmEngine):
    """The ID policy and priority policies on individuals, in the long run. It leaves to the general path what that
    runs faster.
    """

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        problem = setup.problem
        applies = problem.has_individuals and problem.types > 1 and type(setup.controller) in _RULES
        if not applies or problem.is_timed or setup.features().is_banded:
            return "runs only the ID policy and priority policies on individuals in the long run. Use engine auto."
        return super().obstacle(setup, arms)

    def plan(self, jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
        run, share = jobs[0].run, schedule.share(replications_in(jobs))
        room = _MOST_ENTRIES // width_for(run.setup, run.arms)
        has_short_frames = min(run.frames, default=program.ROUND) < program.ROUND
        if not schedule.staged or has_short_frames or share < _FEWEST_REPLICATIONS or room < _FEWEST_LANES:
            return super().plan(jobs, schedule)
        lanes = _MOST_LANES if share > _FEWEST_LANES and room >= _MOST_LANES else _FEWEST_LANES
        return [Plan(batch, partial(Individuals, lanes=lanes)) for batch in packed(jobs, lanes)]


class Individuals(Lanes):
    """Replications of one controller on the same individuals."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int) -> None:
        super().__init__(jobs, worker, lanes)
        self.rule, self.tables = worker.shared(self.setup, _rule), worker.shared(self.setup, _tables)
        self.memory = self.rule.first_memory(self.model, worker)
        self.states = np.asarray(self.begin(self.model._replace(controller=None)).states).T.copy()
        self.longest = program.ROUND * max(1, _ARM_STEPS_PER_CALL // (program.ROUND * self.states.size))
        self.earning, self.steps_of_earning = np.zeros(self.states.shape, np.int64), 0

    def advance(self, phase: Phase) -> np.ndarray:
        tally = np.zeros((self.count, self.setup.features().tally_columns, 2), np.int64)
        for chunk in (phase.after(1) if phase.clock == 0 else phase).chunks(self.longest):
            given = (self.rule, self.memory, self.model, self.tables, chunk.as_argument())
            self.states, totals, self.earning = self.worker.call(program.advance, self.states, self.earning, *given)
            tally = measures.carried(tally + np.asarray(totals)[: self.count])
            self.steps_of_earning += chunk.steps
            if self.steps_of_earning > _STEPS_BETWEEN_EARNINGS:
                self._collect_earnings()
            self.worker.report(chunk.steps)
        return tally

    def _collect_earnings(self) -> None:
        """Moves them into limbs before they could overflow."""
        self.earned[:, :, 0] += measures.limbs(np.asarray(self.earning).T[: len(self.earned)])
        self.earning, self.steps_of_earning = np.zeros(self.states.shape, np.int64), 0

    def states_by_lane(self) -> np.ndarray:
        return np.asarray(self.states).T

    def reward_by_type(self) -> np.ndarray:
        self._collect_earnings()
        return super().reward_by_type()


@same_from_any_start
def _coding(setup: Setup) -> Coding:
    arms, states, actions = setup.problem.r.shape
    return Coding(arms, width_for(setup, arms), states, actions)


@same_from_any_start
def _rule(setup: Setup) -> Rule:
    return _RULES[type(setup.controller)].of(setup, setup.derived(_coding))


@same_from_any_start
def _tables(setup: Setup) -> Tables:
    coding, features = setup.derived(_coding), setup.features()
    lay_out = partial(coding.laid_out, usual=_RULES[type(setup.controller)].usual_actions(setup))
    ends = np.pad(features.ends, [(0, coding.actions * coding.width * coding.states + 1 - len(features.ends)), (0, 0)])
    moves = lay_out(alias_table(setup.problem.P), padding=alias_table(np.eye(1, coding.states)))
    return Tables(moves, tuple(map(lay_out, features.tables)), ends)
