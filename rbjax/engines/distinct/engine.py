"""Lays individuals out in batches, and advances them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rbjax.engines import tallies
from rbjax.engines.distinct import program
from rbjax.engines.distinct.codes import Coding
from rbjax.engines.distinct.measuring import STEPS_TOGETHER, Carry, DistinctTables, most_steps
from rbjax.engines.distinct.prefix import Prefix
from rbjax.engines.distinct.program import Rule
from rbjax.engines.distinct.ranking import RankTree
from rbjax.engines.interface import Call, Recipe
from rbjax.engines.jobs import Job, Phase, packed, replications_in
from rbjax.engines.per_arm.dynamics import move_table
from rbjax.engines.per_arm.engine import PerArmEngine
from rbjax.engines.per_arm.lanes import ArmBatch, width_for
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.worker import Worker
from rbjax.sampling.alias import alias_table
from rbjax.schedule import Schedule

_FEWEST_LANES, _MOST_LANES = 16, 32
_FEWEST_REPLICATIONS = 8  # For each processor. With fewer, the spare lanes cost more than this path saves.
_MOST_ENTRIES = 2**24  # Arms times lanes.
_ARM_STEPS_PER_CALL = 2**26
_STEPS_BETWEEN_EARNINGS = 2 ** (62 - tallies.ENTRY_BITS)


class DistinctEngine(PerArmEngine):
    """The ID policy and priority policies on individuals. It leaves to the general path what that runs faster."""

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        problem, traits = setup.problem, setup.traits
        applies = problem.has_individuals and problem.types > 1 and (traits.has_fixed_order or traits.priorities)
        if not applies or setup.payoff_tables.has_outsized:
            return "runs only the ID policy and priority policies on individuals. Use engine auto."
        return super().obstacle(setup, arms)

    def recipes(self, jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
        run, share = jobs[0].run, schedule.share(replications_in(jobs))
        room = _MOST_ENTRIES // width_for(run.setup, run.arms)
        if schedule.fuses or max(run.windows) == 1 or share < _FEWEST_REPLICATIONS or room < _FEWEST_LANES:
            return super().recipes(jobs, schedule)
        lanes = _MOST_LANES if share > _FEWEST_LANES and room >= _MOST_LANES else _FEWEST_LANES
        return [Recipe(batch, schedule, partial(Individuals, lanes=lanes)) for batch in packed(jobs, lanes)]


class Individuals(ArmBatch):
    """Replications of one controller on the same individuals."""

    def __init__(self, jobs: Sequence[Job], worker: Worker, lanes: int) -> None:
        run = jobs[0].run
        self.rule, self.tables = worker.shared(run.setup, _rule_and_tables)
        rounds = 1 if run.is_stepwise else max(1, _ARM_STEPS_PER_CALL // (STEPS_TOGETHER * lanes * run.arms))
        super().__init__(jobs, worker, lanes, min(STEPS_TOGETHER * rounds, most_steps(self.rule.coding)))
        self.tables = self.tables if self.setup.observers else self.tables._replace(sources=None)
        self.earning, self.steps_of_earning = np.zeros((self.width, lanes), np.int64), 0

    def begin(self) -> None:
        self.memory = self.rule.first_memory(self.constants, self.worker)
        self.held = np.asarray(self.first_arms(self.constants._replace(controller=None)).states).T.copy()

    def advance(self, phase: Phase) -> Call:
        weights = self.weights(phase) * bool(len(self.earned))
        given = (self.rule, self.memory, self.constants, self.tables, weights, phase.as_argument())
        done = self.worker.call(program.advance, Carry(self.held, None, self.earning, None), *given, slots=self.slots)
        self.held, self.earning, self.steps_of_earning = done.states, done.earned, self.steps_of_earning + phase.steps
        if self.steps_of_earning > _STEPS_BETWEEN_EARNINGS:
            self._collect_earnings()
        return self.as_call(phase, done.tally, done.history)

    def _collect_earnings(self) -> None:
        """Moves them into halves before they could overflow."""
        self.earned[:, :, 0] += tallies.halves(np.asarray(self.earning).T[: len(self.earned)])
        self.earning, self.steps_of_earning = np.zeros_like(self.earning), 0

    def states(self) -> np.ndarray:
        return np.asarray(self.held).T[: self.count, : self.run.arms]

    def reward_by_type(self) -> np.ndarray:
        self._collect_earnings()
        return super().reward_by_type()


@same_from_any_start
def _rule_and_tables(setup: Setup) -> tuple[Rule, DistinctTables]:
    (arms, states, actions), payoffs = setup.problem.shape, setup.payoff_tables
    coding = Coding(arms, width_for(setup, arms), states, actions)
    rule: type[Rule] = Prefix if setup.traits.has_fixed_order else RankTree
    usual = rule.usual_actions(setup)
    sources = coding.sources(usual)
    own = move_table(setup.problem.P_by_step)
    padding = np.broadcast_to(alias_table(np.eye(1, states)), (len(own), 1, own.shape[2]))
    moves = np.hstack([own, padding]).take(sources, axis=1)
    ends = np.pad(payoffs.ends, [(0, len(sources) - len(payoffs.ends)), (0, 0)])
    parts = tuple(part.take(sources, axis=1) for part in payoffs.parts)
    own_rows = (sources % (states * actions)).astype(np.min_scalar_type(states * actions))
    return rule.of(setup, coding, usual), DistinctTables(moves, parts, ends, own_rows)
