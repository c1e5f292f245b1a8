"""The diffusion policy, which near the LP's optimum does what is best at N = ∞. docs/true-gap.md derives it.

It *steers* by the local control, with the pushes that hold the unstable modes, if that leads somewhere safe or clearly
nearer to μ. Otherwise it *returns*: each state's arms follow π up to the LP's own number, which can only bring the arms
nearer to μ.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import ndimage

from rbjax.deviations import model
from rbjax.deviations.steering import Steering
from rbjax.policies.counting import rounding, service
from rbjax.policies.counting.allocation import two_actions
from rbjax.policies.counting.count_rule import Context
from rbjax.policies.counting.lane_rule import LaneRule, Terms
from rbjax.policies.interface import FROM_THE_PROBLEM, Controller, Policy
from rbjax.problems.model import Problem, require_long_run
from rbjax.relaxation import fluid
from rbjax.relaxation.solution import relax

_CLEARLY_NEARER = 0.95
_URGENT = 1e3  # Times the ordinary rewards.
_STEPS_FORESEEN = 256
_DRAWS_FOR_AN_ACTION, _PRODUCTS_IN_A_DRAW = 3, 64


@dataclass(frozen=True)
class Diffusion(Policy):
    """Has the least √N·gap that any policy can have, on problems for which `slack` gives one number and no range.

    It takes identical arms or a few types, with any actions and budgets, in the long run.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.Diffusion(), arms=500)
        >>> int(agent.act([0] * 500).sum())
        200
    """

    def build(self, problem: Problem) -> Controller:
        require_long_run(problem, "diffusion")
        model.require_few_classes(problem, "diffusion", "Use id, lp_index or lp_update.")
        steering = Steering.of(problem)
        local = None if steering.case == model.DEGENERATE else _local(problem, steering)
        return DiffusionRule(_returning(problem, steering.stage), local, problem.unit_cost, terms=Terms.of(problem))


class _Returning(NamedTuple):
    """Up to their share `mu` [M, S] of their kind, arms follow the `policy` [C, A].

    So do all in a class that `is_urgent` [C], where refusal means a prohibitive penalty or a trap. The others have
    the `wishes` [C, A], which are served in the `order`.
    """

    mu: Any
    is_urgent: Any
    policy: Any
    wishes: Any
    order: Any


class _Pushing(NamedTuple):
    """The `amounts` [J, points, ...] at the point Z·`to_points` + `origin` each make their `changes` [J, C·A].

    The `values` [points, ...] are what holding the modes will still cost, if that is where they are expected.
    """

    to_points: Any
    origin: Any
    amounts: Any
    values: Any
    changes: Any


class _Local(NamedTuple):
    """Arms follow the `policy` [C, A], and row k of `spending` [K, C·A] uses up each unit that is left of budget k.

    The budgets that are `loose` [K] are not used up. Arms lose `losses` [C, A] against their best action, and move by
    `moves` [M, S·A, S]. Shares that lie e from μ are *safe* if e·`tests` ≤ 1 and the table of pushes covers them,
    since they can then be steered for ever. With no tests, none are.
    """

    policy: Any
    spending: Any
    loose: Any
    losses: Any
    moves: Any
    pushing: _Pushing | None
    tests: Any


def _returning(problem: Problem, stage: model.Stage) -> _Returning:
    solution, needs = relax(problem), service.needs(problem).reshape(stage.y.shape)
    policy = wishes = solution.single_arm_policy.reshape(stage.y.shape)
    if problem.unit_cost:
        wishes = np.where(stage.is_visited[:, None], np.eye(2)[(needs[:, 1] > 0).astype(int)], policy)
    is_urgent = (needs * policy).sum(axis=1) > _URGENT * problem.reward_size
    # Next come arms that have strayed, and the nearest of them before the others, so that none waits for ever.
    way_back = model.steps_from(stage.is_visited, model.chain_of(problem, policy).T.tocsr())
    turn = np.where(is_urgent, -1, np.where(stage.is_visited, np.inf, way_back))
    order = np.lexsort((-needs.ravel(), np.repeat(turn, problem.actions))).astype(np.int32)
    return _Returning(solution.y.sum(axis=-1).reshape(problem.shape[:2]), is_urgent, policy, wishes, order)


def _local(problem: Problem, steering: Steering) -> _Local:
    stage, spending, pushing = steering.stage, np.zeros((len(problem.c), problem.rows)), None
    spending[stage.tight] = stage.shifts.spending / fluid.cost_units(problem)[stage.tight, None]
    if holding := steering.holding:
        table, changes = holding.table, holding.pushes.changes
        pushing = _Pushing(holding.modes @ table.to_points, table.origin, table.amounts, table.values, changes)
    tests = _tests(problem, steering) if holding or not len(steering.growth) else None
    moves, worth = problem.P.reshape(problem.types, -1, problem.states), service.worth(problem).reshape(stage.y.shape)
    return _Local(stage.policy, spending, ~stage.tight, worth.max(axis=1, keepdims=True) - worth, moves, pushing, tests)


def _tests(problem: Problem, steering: Steering) -> np.ndarray:
    """[C, tests]: the share of each split action, and of each loose budget, that the stable modes take by step."""
    stage, settling = steering.stage, steering.settling()
    is_split = (stage.is_free & (stage.is_free.sum(axis=1, keepdims=True) > 1)).ravel()
    rooms = (problem.budgets_per_arm - relax(problem).budget_use)[~stage.tight]
    loose_costs = problem.c[~stage.tight].reshape(len(rooms), stage.y.size)
    taken = [-steering.response[:, is_split] / stage.y.ravel()[is_split], steering.response @ loose_costs.T / rooms]
    found = [settling @ np.hstack(taken)]
    # No shares lie so far from μ that a smaller test could fail.
    while len(found) < _STEPS_FORESEEN and np.abs(found[-1]).max(initial=0) > 0.1:
        found.append(settling @ (steering.dynamics @ found[-1]))
    tests = np.hstack(found)
    return np.pad(tests, [(0, 0), (0, 4 ** -(-tests.shape[1].bit_length() // 2) - tests.shape[1])])  # Fewer programs.


class DiffusionRule(LaneRule):
    """Steers by its `local` tables where it can. A degenerate problem has none, so there it always returns."""

    returning: _Returning = field(metadata=FROM_THE_PROBLEM)
    local: _Local | None = field(metadata=FROM_THE_PROBLEM)
    unit_cost: bool = field(metadata={"static": True})

    def draws(self, branches: int) -> int:
        """Its own arithmetic counts too, as the draws that would take as long."""
        products = sum(np.size(table) for table in (self.local.moves, self.local.tests)) if self.local else 0
        return branches + _DRAWS_FOR_AN_ACTION * self.returning.policy.size + products // _PRODUCTS_IN_A_DRAW

    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        mu = self.returning.mu
        targets = (groups.reshape(mu.shape).sum(axis=1, keepdims=True) * mu).ravel()
        plan = self._returning_plan(groups, targets, context.limits)
        if (local := self.local) is not None:
            wanted, least = self._steering(local, groups, targets, context), jnp.array(jnp.inf)
            # Where there are too few arms to steer as wanted, neither way of making do is always the better.
            for steered in (self._mixed(local, wanted, plan, context.limits), self._cut(wanted, context.limits)):
                loss = _loss(local, steered, targets, context.arms)
                plan, least = jnp.where(loss < least, steered, plan), jnp.minimum(loss, least)
        if self.unit_cost:
            asked = two_actions(groups, rounding.rounded_activity(plan[:, 1], groups, context.limits[0]))
        else:
            asked = rounding.rounded_down(plan, groups)
        return self._served(asked, context.limits, whole=True), memory

    def _served(self, wishes: jax.Array, limits: jax.Array, *, whole: bool) -> jax.Array:
        order, costs = self.returning.order, self.terms.costs
        return service.served(wishes, order, costs, limits, unit_cost=self.unit_cost, whole=whole).sum(axis=1)

    def _spent(self, plan: jax.Array) -> jax.Array:
        return (plan[..., None] * self.terms.costs).sum(axis=(0, 1))

    def _returning_plan(self, groups: jax.Array, targets: jax.Array, limits: jax.Array) -> jax.Array:
        kept = jnp.where(self.returning.is_urgent, groups, jnp.minimum(groups, targets))
        following, wishes = kept[:, None] * self.returning.policy, (groups - kept)[:, None] * self.returning.wishes
        return following + self._served(wishes, jnp.maximum(limits - self._spent(following), 0), whole=False)

    def _unspent(self, plan: jax.Array, limits: jax.Array) -> jax.Array:
        return (limits - self._spent(plan))[: self.terms.budgets]

    def _steering(self, local: _Local, groups: jax.Array, targets: jax.Array, context: Context) -> jax.Array:
        """It may ask for fewer than no arms, or overspend a loose budget."""
        following, root = groups[:, None] * local.policy, jnp.sqrt(jnp.maximum(context.arms, 1))
        changes = self._unspent(following, context.limits) @ local.spending
        if pushing := local.pushing:
            point = _point(pushing, (groups - targets) / root)
            changes += root * jnp.stack([_read(each, point) for each in pushing.amounts]) @ pushing.changes
        return following + changes.reshape(following.shape)

    def _mixed(self, local: _Local, wanted: jax.Array, returning: jax.Array, limits: jax.Array) -> jax.Array:
        """With as little of the `returning` plan as makes it feasible."""
        spare, left = (jnp.append(each, self._unspent(each, limits) * local.loose) for each in (returning, wanted))
        is_short, spare = left < -rounding.NEARLY_WHOLE * (jnp.arange(len(left)) < wanted.size), jnp.maximum(spare, 0)
        return returning + jnp.where(is_short, spare / (spare - left), 1).min() * (wanted - returning)

    def _cut(self, wanted: jax.Array, limits: jax.Array) -> jax.Array:
        """Cut down to the arms that there are, and then to the budgets."""
        wishes = jnp.maximum(wanted, 0)
        shares = wishes / jnp.maximum(wishes.sum(axis=1, keepdims=True), rounding.NEARLY_WHOLE)
        return self._served(shares * wanted.sum(axis=1, keepdims=True), limits, whole=False)


def _point(pushing: _Pushing, deviation: jax.Array) -> jax.Array:
    return deviation @ pushing.to_points + pushing.origin


def _read(table: jax.Array, point: jax.Array) -> jax.Array:
    return ndimage.map_coordinates(table, list(point), order=1, mode="nearest")


def _loss(local: _Local, plan: jax.Array, targets: jax.Array, arms: jax.Array) -> jax.Array:
    """What the plan loses now and in later pushes.

    It is infinite unless the arms can expect to be safe, or clearly nearer to μ, or as near as the noise leaves them.
    """
    away = jnp.einsum("mr,mrs->ms", plan.reshape(len(local.moves), -1), local.moves).ravel() - targets
    loss, is_safe = (plan * local.losses).sum(), False if local.tests is None else (away @ local.tests <= arms).all()
    if pushing := local.pushing:
        point = _point(pushing, away / (root := jnp.sqrt(jnp.maximum(arms, 1))))
        loss += root * _read(pushing.values, point)
        is_safe &= ((point >= 0) & (point <= len(pushing.values) - 1)).all()
    near_enough = jnp.maximum(_CLEARLY_NEARER * jnp.abs(plan.sum(axis=1) - targets).sum(), jnp.sqrt(targets).sum())
    return jnp.where(is_safe | (jnp.abs(away).sum() <= near_enough), loss, jnp.inf)
