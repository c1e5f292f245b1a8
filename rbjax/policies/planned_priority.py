"""The LP index of a timed problem (Brown and Smith, 2020; Zhang and Frazier, 2021).

At each step the states are ranked by the advantage of acting, at the LP's prices. The LP splits some states between
the actions, and those tie at the step's price. Each first gets its *quota*, the LP's own number of active arms:
sharing the budget among them in any other way would send the arms off the LP's path, and lose a constant.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.policies.counting.allocation import two_actions
from rbjax.policies.counting.count_rule import Context
from rbjax.policies.counting.lane_rule import LaneRule, Terms
from rbjax.policies.premises import Premise
from rbjax.policies.step import Step
from rbjax.policies.traits import Priorities, Traits
from rbjax.problems.model import Problem
from rbjax.relaxation.solution import relax
from rbjax.relaxation.timed import advantages
from rbjax.sampling import bits
from rbjax.sampling.fusion import lookup, stored

_TIE, _CERTAIN = 1e-10, 1 - 1e-6
_MOST_QUOTAS = 16  # In one step. A vertex of the LP splits about one state a step.


class StepRanking(NamedTuple):
    """One step's: the classes in `order`, and each one's `rank` in it.

    So many come `ahead` of the quotas, and so many are `wanted` if the budget allows. The classes `split` have
    `quotas`, as shares of all arms.
    """

    order: Any
    rank: Any
    ahead: Any
    wanted: Any
    split: Any
    quotas: Any


class PlannedPriority(LaneRule):
    """Fills the budget by each step's ranking. Classes with equal claims are served in the order of their numbers."""

    feasible_by_construction = True

    rankings: StepRanking

    @classmethod
    def of(cls, problem: Problem) -> "PlannedPriority":
        """From the problem's LP."""
        return cls(_rankings(problem), terms=Terms.of(problem))

    @property
    def engine_traits(self) -> Traits:
        has_quotas = self.rankings.split.shape[1] > 0
        return Traits(count_rule=self, keeps_to_the_lp=True, priorities=None if has_quotas else self._priorities)

    def _priorities(self) -> Priorities:
        return Priorities(self.rankings.order, self.rankings.wanted, np.zeros_like(self.rankings.order[:1, 1:], bool))

    def premises(self) -> Premise:
        return Premise.ALL & ~Premise.SLACK

    def _ranking_at(self, time: jax.Array) -> StepRanking:
        return jax.tree.map(lambda table: lookup(table, jnp.clip(time, 0, len(table) - 1)), self.rankings)

    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        ranking, places = self._ranking_at(context.clock - 1), jnp.arange(len(groups))
        quotas = jnp.minimum(lookup(groups, ranking.split), jnp.round(ranking.quotas * context.arms))
        in_turn = lookup(groups.at[ranking.split].add(-quotas), ranking.order)
        wanted = quotas.sum() + (in_turn * (places < ranking.wanted)).sum()
        total = jnp.clip(wanted, context.arms - context.limits[1], context.limits[0])
        quotas = _served(quotas, total - (in_turn * (places < ranking.ahead)).sum())
        active = lookup(_served(in_turn, total - quotas.sum()), ranking.rank).at[ranking.split].add(quotas)
        return two_actions(groups, active), memory

    def init(self, states: jax.Array, step: Step) -> Any:
        return ()

    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        ranking, classes = self._ranking_at(step.time), step.flat(states)
        rank, count = stored(lookup(ranking.rank, classes)), len(ranking.rank)
        ahead, wanted = (bits.marked((rank < first) & step.present) for first in (ranking.ahead, ranking.wanted))
        in_quota = jnp.zeros_like(ahead)
        if len(ranking.split):
            members = jnp.stack([bits.marked((classes == each) & step.present) for each in ranking.split])
            in_quota = bits.leading(members, jnp.round(ranking.quotas * step.arms).astype(jnp.int32))
        preferences = [ahead, in_quota, *bits.planes(count - 1 - rank, max(count - 1, 1).bit_length())]
        return stored(step.activate(preferences, bits.size(wanted | in_quota))), memory


def _served(requests: jax.Array, room: jax.Array) -> jax.Array:
    """What each request gets when they are served in turn."""
    return jnp.clip(room - (jnp.cumsum(requests) - requests), 0, requests)


def _rankings(problem: Problem) -> StepRanking:
    """With a first axis of steps."""
    solution, steps = relax(problem), problem.steps
    y = (solution.y.reshape(steps, *problem.shape) * problem.fractions[:, None, None]).reshape(steps, -1, 2)
    gains, tolerance = advantages(problem, solution.prices).reshape(steps, -1), _TIE * problem.reward_size
    is_visited, chance = y.any(axis=-1), y[..., 1] / np.maximum(y.sum(axis=-1), 1e-300)
    # Where the solver's last digits disagree with the LP's own actions, the actions decide.
    surplus = np.where(np.abs(gains - solution.prices) > tolerance, gains - solution.prices, 0)
    surplus = np.where(chance > 1 - _CERTAIN, np.maximum(surplus, 0), surplus)
    surplus = np.where(is_visited & (chance < _CERTAIN), np.minimum(surplus, 0), surplus)
    split, quotas = _quotas(y, (chance > 1 - _CERTAIN) & (chance < _CERTAIN) & (not problem.has_individuals))
    # Beyond its quota, a class is wanted only if acting is worth something in itself.
    when, slot = np.nonzero(quotas)
    chance[when, split[when, slot]] = 0.25
    order = np.lexsort((-chance, -surplus)).astype(np.int32)
    rank = np.empty_like(order)
    np.put_along_axis(rank, order, np.arange(order.shape[1]), axis=1)
    ahead = (surplus > 0) | (chance >= _CERTAIN)
    wanted = (surplus + solution.prices > tolerance) | (surplus > 0) | (chance >= 0.5)
    return StepRanking(order, rank, ahead.sum(axis=1), wanted.sum(axis=1), split, quotas)


def _quotas(y: np.ndarray, is_split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[T, quotas]: the classes that are split the most, and their active shares. Spare entries have a share of 0."""
    count = min(int(is_split.sum(axis=1).max()), _MOST_QUOTAS)
    if not count:
        return np.zeros((len(y), 0), np.int32), np.zeros((len(y), 0))
    split = np.argsort(-y.min(axis=-1) * is_split, axis=1, kind="stable")[:, :count]
    return split.astype(np.int32), np.take_along_axis(y[..., 1] * is_split, split, axis=1)
