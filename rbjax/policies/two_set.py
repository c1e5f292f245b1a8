"""The two-set policy (Hong, Xie, Chen and Wang, arXiv 2405.17882), for any number of actions and budgets.

The *first* set holds as many arms as are near enough to μ for the local control to steer them with no loss. A *second*
set, small enough that the budgets can always serve it, follows the single-arm policy, and so drifts towards μ until it
can join the first. The other arms make the budgets hold. An arm's tag says which set it is in.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from rbjax.errors import InputError, choose
from rbjax.policies.counting import rounding, service
from rbjax.policies.counting.count_rule import Context, block_diagonal
from rbjax.policies.counting.host import call_host
from rbjax.policies.counting.lane_rule import LaneRule, Terms
from rbjax.policies.interface import FROM_THE_PROBLEM, Controller, Policy
from rbjax.policies.single_arm import action_table, ideal_actions
from rbjax.policies.step import Step
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem, require_long_run
from rbjax.relaxation.cones import LargestSet
from rbjax.relaxation.local_control import LocalControl, local_control, reach
from rbjax.relaxation.solution import Relaxation, relax
from rbjax.relaxation.unvisited import RULES
from rbjax.sampling.fusion import anywhere

_OUTSIDE, _SECOND, _FIRST = _TAGS = range(3)
_STABLE = 1 - 1e-9


@dataclass(frozen=True, kw_only=True)
class TwoSet(Policy):
    """Steers as many arms as it can by the LP's local control. It needs a problem that is non-degenerate and stable.

    Args:
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("adherence"), rbjax.policies.TwoSet(), arms=500)
        >>> int(agent.act([0] * 500).sum())
        100
    """

    unvisited: str = "return"

    def __post_init__(self) -> None:
        choose("rule for unvisited states", self.unvisited, RULES)

    def build(self, problem: Problem) -> Controller:
        require_long_run(problem, "TwoSet")
        solution = relax(problem, unvisited=self.unvisited)
        control, policy = _stable_control(problem, solution), solution.single_arm_policy.reshape(problem.shape)
        scaling, radius = reach(problem, solution, control)
        budgets, largest_costs = problem.budgets_per_arm, problem.c.max(axis=(1, 2, 3))
        served = (budgets / np.maximum(largest_costs, budgets + 1e-300)).min()
        beta = min(budgets[0], 1 - budgets[0]) if problem.unit_cost else served
        return TwoSetRule(
            policy, action_table(policy), control.response, scaling, np.float64(radius), np.float64(beta),
            _order_of_service(problem), LargestSet(scaling, radius), problem.unit_cost, terms=Terms.of(problem),
        )  # fmt: skip


def _stable_control(problem: Problem, solution: Relaxation) -> LocalControl:
    if problem.types > 1:
        raise InputError(
            f"two_set needs identical arms, and {problem.name} has {problem.types:,} kinds. Use lp_update."
        )
    if (control := local_control(problem, solution)) is None:
        raise InputError(
            f"two_set needs a non-degenerate problem, and the LP of {problem.name} splits too few states between "
            "actions to keep its budgets tight. Change a budget slightly, or use lp_update or id."
        )
    if control.spectral_radius >= _STABLE:
        raise InputError(
            f"two_set needs a locally stable problem, and the local control of {problem.name} has a spectral radius "
            f"of {control.spectral_radius:.4g}, not below 1. Use lp_update or id."
        )
    return control


def _order_of_service(problem: Problem) -> np.ndarray:
    """The triples (tag, state, action) by number: the first set first, and then those that most need their action."""
    within = np.argsort(-service.needs(problem).ravel(), kind="stable")
    return np.concatenate([tag * len(within) + within for tag in reversed(_TAGS)]).astype(np.int32)


class TwoSetRule(LaneRule):
    """A set z is feasible if ‖z·`gauge`‖ ≤ `radius`·Σz, less a margin of one arm. It then takes the actions
    z·`response`.

    The second set holds the share `beta` of the other arms. Wishes are granted in the `order` of service.
    """

    retags = True

    policy: np.ndarray
    table: np.ndarray
    response: np.ndarray = field(metadata=FROM_THE_PROBLEM)
    gauge: np.ndarray = field(metadata=FROM_THE_PROBLEM)
    radius: np.float64 = field(metadata=FROM_THE_PROBLEM)
    beta: np.float64
    order: np.ndarray = field(metadata=FROM_THE_PROBLEM)
    program: LargestSet = field(metadata={"static": True})
    unit_cost: bool = field(metadata={"static": True})

    @property
    def engine_traits(self) -> Traits:
        return super().engine_traits._replace(calls_host=True, work_of_a_step=10**4)

    @property
    def tags(self) -> int:
        return len(_TAGS)

    @property
    def wishes(self) -> int:
        return self.policy.shape[-1]

    def followed(self) -> np.ndarray:
        return self.policy

    def wishing(self, problem: Problem) -> sparse.csr_array:
        """The first set's arms are told what to do, so they all wish for action 0."""
        told = np.broadcast_to(np.eye(1, self.wishes), self.policy.shape)
        return block_diagonal(np.concatenate([self.policy, self.policy, told]).reshape(-1, 1, self.wishes))

    def draw_wishes(self, classes: jax.Array, step: Step) -> jax.Array:
        tags, states = jnp.divmod(classes, step.states)
        return jnp.where(tags == _FIRST, 0, ideal_actions(self.table, states, step).astype(jnp.int32))

    def retag(self, classes: jax.Array, arms: Any) -> jax.Array:
        outside, second, first = classes.reshape(len(_TAGS), -1)
        everyone = outside + second + first
        first = self._first_set(first, everyone)
        others = everyone - first
        kept, size = jnp.minimum(second, others), jnp.floor(self.beta * others.sum() + rounding.NEARLY_WHOLE)
        grown = kept + rounding.in_proportion(others - kept, jnp.maximum(size - kept.sum(), 0))
        second = jnp.where(kept.sum() > size, rounding.in_proportion(kept, jnp.minimum(size, kept.sum())), grown)
        return jnp.concatenate([others - second, second, first])

    def _first_set(self, last: jax.Array, everyone: jax.Array) -> jax.Array:
        program, margin = self.program, jnp.linalg.norm(self.gauge, axis=1).max()

        def is_feasible(counts: jax.Array) -> jax.Array:
            distance = jnp.linalg.norm((counts[:, None] * self.gauge).sum(axis=0))
            return (distance <= self.radius * counts.sum() - margin) | ~counts.any()

        def largest(low: np.ndarray, high: np.ndarray, margin: float, must_shrink: bool) -> np.ndarray:
            arms = high.sum()
            if must_shrink:
                low = arms * program.between(0 * low, low / arms, margin / arms)
            return arms * program.between(low / arms, high / arms, margin / arms)

        def solve(done: np.ndarray, *lanes: np.ndarray) -> np.ndarray:
            found = lanes[1].copy()
            for lane in np.flatnonzero(~done):
                found[lane] = largest(*(each[lane] for each in lanes))
            return found

        done = is_feasible(everyone) | jnp.isnan(everyone).any()
        arguments = (done, last, everyone, margin, ~is_feasible(last))
        found = lax.cond(anywhere(~done), lambda: call_host(solve, everyone, *arguments), lambda: everyone)
        return rounding.solved_set(found, everyone)

    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        wished, costs = groups.reshape(len(_TAGS), -1, self.wishes), self.terms.costs
        first = wished[_FIRST, :, 0]
        steered = rounding.rounded_down((first[:, None] * self.response).sum(axis=0).reshape(len(first), -1), first)
        asked, every_cost = wished.at[_FIRST].set(steered), jnp.tile(costs, (len(_TAGS), 1, 1))
        rows = service.served(asked, self.order, every_cost, context.limits, unit_cost=self.unit_cost)
        rows = rows.at[_FIRST].set(np.eye(self.wishes, 1) * rows[_FIRST].sum(axis=1, keepdims=True))
        return rows.reshape(len(groups), -1), memory
