"""LP-update: plan a few steps ahead from the shares that the arms have now, and play the first step.

From Gast, Gaujal and Yan, and for the long run from Gast and Narasimha, arXiv 2410.06307.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.errors import InputError, choose, whole_number
from rbjax.memo import ByContent, Memo
from rbjax.policies.counting import rounding
from rbjax.policies.counting.allocation import two_actions
from rbjax.policies.counting.count_rule import Context
from rbjax.policies.counting.host import call_host
from rbjax.policies.counting.lane_rule import LaneRule, Terms
from rbjax.policies.interface import Controller, Policy
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem
from rbjax.problems.timetable import at
from rbjax.relaxation.fluid import fine_reward
from rbjax.relaxation.lookahead import FEASIBLE, Lookahead, ingredients, work_of_a_plan
from rbjax.relaxation.solution import relax, values_at_prices
from rbjax.relaxation.timed import values_by_step
from rbjax.sampling.fusion import anywhere

_BIAS, _NONE = _TERMINALS = ("bias", "none")
_USUAL, _LONGEST = 10, 10**4
_MOST_ENTRIES_OVER_TIME, _ENTRIES_OF_A_SOLVER = 2 * 10**7, 2000


@dataclass(frozen=True, kw_only=True)
class LPUpdate(Policy):
    """Solves the fluid LP from the present shares at every step, with the budgets at each step, and plays its first.

    A restless bandit's plan is rounded to whole arms by largest remainder. Otherwise costly actions are rounded down.

    Args:
        lookahead: How many steps it plans. By default it plans to the end of a horizon, and otherwise 10.
        terminal: `bias` values the states after those steps as the problem's own LP does, and `none` ignores them.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.LPUpdate(lookahead=5), arms=5)
        >>> agent.act([2, 0, 2, 0, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    lookahead: int | None = None
    terminal: str = _BIAS

    def __post_init__(self) -> None:
        if self.lookahead is not None:
            object.__setattr__(self, "lookahead", whole_number("lookahead", self.lookahead, 1, _LONGEST))
        object.__setattr__(self, "terminal", choose("terminal value", self.terminal, _TERMINALS))

    def build(self, problem: Problem) -> Controller:
        to_the_end = problem.is_timed and problem.steps == problem.horizon
        steps, with_bias = self.lookahead or (problem.steps if to_the_end else _USUAL), self.terminal == _BIAS
        planner = (_TimedPlanner if problem.is_timed else _Planner)(problem, steps, with_bias)
        return PlanningRule(planner, steps, with_bias, problem.unit_cost, terms=Terms.of(problem))


class _Planner(ByContent):
    """Tries the common bases in compiled code, since a call to the host costs far more than they do."""

    def __init__(self, problem: Problem, lookahead: int, with_bias: bool) -> None:
        terminal = values_at_prices(problem).values if with_bias else np.zeros(problem.shape[:2])
        shares = np.maximum(relax(problem).y.sum(axis=-1), 0).ravel()
        super().__init__(*ingredients(problem), lookahead, terminal, problem.budgets_per_arm, shares)
        self._program = Lookahead(problem, lookahead, terminal)
        self._common, share_solved = self._program.pilot(shares)
        self.work = work_of_a_plan(problem, lookahead, share_solved)

    def plan(self, parameters: jax.Array, clock: Any) -> jax.Array:
        """The best first step, for one lane."""
        like, first_steps = jnp.zeros(self._program.problem.rows), self._program.first_steps
        if (common := self._common) is None:
            return call_host(first_steps, like, parameters)
        fits = (common.tests @ parameters).min(axis=1) >= -FEASIBLE
        known = (parameters[:, None] * jnp.asarray(common.first_steps)[fits.argmax()]).sum(axis=0)
        asked = lax.cond(anywhere(~fits.any()), lambda: call_host(first_steps, like, parameters), lambda: like)
        return jnp.where(fits.any(), known, asked)


class _TimedPlanner(ByContent):
    """Has an LP for each step, which ends with the values of the problem's own LP if the problem goes on after it."""

    def __init__(self, problem: Problem, lookahead: int, with_bias: bool) -> None:
        values = values_by_step(problem, relax(problem).prices) * with_bias
        # Far from both ends, the steps' values differ only by a constant, and so their LPs are the same.
        unit, least = 1e-9 * fine_reward(problem), np.abs(values).argmin(axis=-1, keepdims=True)
        values = np.round((values - np.take_along_axis(values, least, -1)) / unit) * unit + 0.0
        ends = np.minimum(np.arange(problem.steps) + lookahead, problem.steps)
        firsts = _earliest_alike(problem, ends)
        self._keys = [(firsts[step], int(end - step), values[end].tobytes()) for step, end in enumerate(ends)]
        nonzeros = int(np.count_nonzero(problem.mean_P))
        entries = sum(steps * nonzeros + _ENTRIES_OF_A_SOLVER for _, steps, _ in set(self._keys))
        if entries > _MOST_ENTRIES_OVER_TIME:
            raise InputError(
                f"lp_update would keep LPs of {entries:,} entries in all for the {problem.steps:,} steps of "
                f"{problem.name}, and the limit is {_MOST_ENTRIES_OVER_TIME:,}. Use a shorter lookahead, or lp_index."
            )
        super().__init__(*ingredients(problem), ends, values[ends])
        self.work = round(np.mean([work_of_a_plan(problem, steps) for _, steps, _ in self._keys]))
        self._problem, self._programs = problem, Memo()
        self._program(0)

    def _program(self, step: int) -> Lookahead:
        first, steps, terminal = key = at(self._keys, max(step, 0))
        values = np.frombuffer(terminal).reshape(self._problem.shape[:2])
        return self._programs.get(key, lambda: Lookahead(self._problem.during(first, first + steps), steps, values))

    def plan(self, parameters: jax.Array, clock: Any) -> jax.Array:
        """The best first step at that clock, for one lane."""

        def on_host(lanes: np.ndarray, clocks: np.ndarray) -> np.ndarray:
            steps = np.empty((len(lanes), self._problem.rows))
            for each in np.unique(clocks):
                steps[clocks == each] = self._program(int(each) - 1).first_steps(lanes[clocks == each])
            return steps

        return call_host(on_host, jnp.zeros(self._problem.rows), parameters, clock)


def _earliest_alike(problem: Problem, ends: np.ndarray) -> list[int]:
    """For the stretch from each step to its end: itself or, if nothing changes in it, where such data began."""
    began = dict[Problem, int]()
    steps = [began.setdefault(problem.at_step(step), step) for step in range(len(ends))]
    return [steps[step] if steps[step] == steps[end - 1] else step for step, end in enumerate(ends)]


class PlanningRule(LaneRule):
    """Plays the first step of the `planner`'s plan, in whole arms."""

    planner: _Planner | _TimedPlanner = field(metadata={"static": True})
    lookahead: int = field(metadata={"static": True})
    with_bias: bool = field(metadata={"static": True})
    unit_cost: bool = field(metadata={"static": True})

    @property
    def engine_traits(self) -> Traits:
        return super().engine_traits._replace(keeps_to_the_lp=True, calls_host=True, work_of_a_step=self.planner.work)

    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        budgets = context.limits[: self.terms.budgets]
        # Where there are no arms yet, there is no budget either.
        parameters = jnp.concatenate([groups, budgets * groups.any()]) / jnp.maximum(context.arms, 1)
        plan = context.arms * self.planner.plan(parameters, context.clock).reshape(len(groups), -1)
        if self.unit_cost:
            return two_actions(groups, rounding.rounded_activity(plan[:, 1], groups, budgets[0])), memory
        rows = rounding.rounded_down(plan, groups)
        costs = self.terms.costs.reshape(rows.size, -1)
        acting = rounding.granted(rows.ravel(), costs, context.limits).reshape(rows.shape)
        return acting.at[:, 0].add(groups - acting.sum(axis=1)), memory
