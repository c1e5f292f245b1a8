"""LP-update: plan a few steps ahead from the shares that the arms have now, and play the first step.

From Gast, Gaujal and Yan, and for the long run from Gast and Narasimha, arXiv 2410.06307.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.errors import choose, whole_number
from rbjax.policies.counting import rounding
from rbjax.policies.counting.allocation import two_actions
from rbjax.policies.counting.count_rule import Crowd
from rbjax.policies.counting.host import call_host
from rbjax.policies.counting.lane_rule import LaneRule, Terms
from rbjax.policies.interface import Controller, Policy
from rbjax.problems.model import Problem
from rbjax.relaxation.lookahead import FEASIBLE, CommonBases, Lookahead
from rbjax.relaxation.solution import relax, values_at_prices
from rbjax.sampling.fusion import anywhere

_BIAS, _NONE = _TERMINALS = ("bias", "none")
_LONGEST = 10**4


@dataclass(frozen=True, kw_only=True)
class LPUpdate(Policy):
    """Solves the fluid LP from the present shares at every step, with the budgets at each step, and plays its first.

    A restless bandit's plan is rounded to whole arms by largest remainder. Otherwise costly actions are rounded down.

    Args:
        lookahead: How many steps it plans.
        terminal: `bias` values the states after those steps as the long-run LP does, and `none` ignores them.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.LPUpdate(lookahead=5), arms=5)
        >>> agent.act([2, 0, 2, 0, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    lookahead: int = 10
    terminal: str = _BIAS

    def __post_init__(self) -> None:
        whole_number("lookahead", self.lookahead, 1, _LONGEST)
        choose("terminal value", self.terminal, _TERMINALS)

    def build(self, problem: Problem) -> Controller:
        steps = whole_number("lookahead", self.lookahead, 1, _LONGEST)
        with_bias = choose("terminal value", self.terminal, _TERMINALS) == _BIAS
        terminal = values_at_prices(problem).values if with_bias else np.zeros(problem.P.shape[:2])
        planner = _Planner(problem, steps, terminal)
        return PlanningRule(planner, steps, with_bias, problem.unit_cost, terms=Terms.of(problem))


class _Planner(Lookahead):
    """Tries the common bases in compiled code, since a call to the host costs far more than they do."""

    @cached_property
    def _common(self) -> CommonBases | None:
        return self.common_bases(np.maximum(relax(self.problem).y.sum(axis=-1), 0).ravel())

    def plan(self, parameters: jax.Array) -> jax.Array:
        """`first_steps`, for one lane."""
        like = jnp.zeros(self.problem.r.size)
        if (common := self._common) is None:
            return call_host(self.first_steps, like, parameters)
        fits = (common.tests @ parameters).min(axis=1) >= -FEASIBLE
        known = (parameters[:, None] * jnp.asarray(common.first_steps)[fits.argmax()]).sum(axis=0)
        asked = lax.cond(anywhere(~fits.any()), lambda: call_host(self.first_steps, like, parameters), lambda: like)
        return jnp.where(fits.any(), known, asked)


class PlanningRule(LaneRule):
    """Plays the first step of the `planner`'s plan, in whole arms."""

    saved_as = "LPUpdate"
    work = 4000

    planner: _Planner = field(metadata={"static": True})
    lookahead: int = field(metadata={"static": True})
    with_bias: bool = field(metadata={"static": True})
    unit_cost: bool = field(metadata={"static": True})

    def rows_for(self, memory: Any, groups: jax.Array, crowd: Crowd) -> tuple[jax.Array, Any]:
        budgets = crowd.limits[: len(self.terms.budgets_per_arm)]
        # Where there are no arms yet, there is no budget either.
        parameters = jnp.concatenate([groups, budgets * groups.any()]) / jnp.maximum(crowd.arms, 1)
        plan = crowd.arms * self.planner.plan(parameters).reshape(len(groups), -1)
        if self.unit_cost:
            active = jnp.clip(plan[:, 1], 0, groups)
            total = jnp.minimum(jnp.floor(active.sum() + 0.5 + rounding.NEARLY_WHOLE), budgets[0])
            return two_actions(groups, rounding.largest_remainder(active, total)), memory
        rows = rounding.rounded_down(plan, groups)
        acting = rounding.granted(rows.ravel(), self.terms.costs.reshape(rows.size, -1), crowd.limits).reshape(
            rows.shape
        )
        return acting.at[:, 0].add(groups - acting.sum(axis=1)), memory
