"""Priority policies: activate arms by a score of their state, ties at random.

Under `at_most`, a state whose score is below zero is never activated.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rbjax import indices
from rbjax.errors import InputError
from rbjax.policies.counting.ranked import RankedRule
from rbjax.policies.interface import Controller, Policy
from rbjax.policies.planned_priority import PlannedPriority
from rbjax.policies.step import Step
from rbjax.policies.traits import Priorities, Traits
from rbjax.problems import names, validation
from rbjax.problems.model import Problem, require_bandit
from rbjax.problems.timing import checked_discount
from rbjax.relaxation.bellman import expected
from rbjax.sampling import alias
from rbjax.sampling.fusion import lookup

_ROUNDING = 1e-11


class PriorityRule(RankedRule):
    """A ranked rule whose wishes only say which states may be activated, so it follows no single-arm policy."""

    @property
    def engine_traits(self) -> Traits:
        return Traits(count_rule=self, priorities=self._priorities)

    def _priorities(self) -> Priorities:
        order, wanted = np.argsort(-self.merit, kind="stable"), np.count_nonzero(self.policy[..., 1])
        return Priorities(order[None], np.array([wanted]), np.diff(self.merit[order]) == 0)

    def followed(self) -> None:
        return None

    def wishing(self, problem: Problem) -> sparse.csr_array:
        """Each class has one wish, and so is one group."""
        return sparse.eye_array(len(self.merit), format="csr")

    def group_labels(self) -> np.ndarray:
        return np.vstack([np.indices((1, len(self.merit))).reshape(2, -1), self.policy[..., 1].ravel() > 0])

    def asks(self, askers: jax.Array, step: Step) -> jax.Array:
        # Each wish is certain, so any word draws it.
        return lookup(alias.draw(self.table[0], jnp.arange(len(self.merit)), jnp.uint32(0)) > 0, askers)


class Scoring(Policy):
    """A priority policy. Subclass it and define `state_scores` to get every engine for your own index.

    Example:
        >>> class ActiveReward(rbjax.policies.Scoring):
        ...     def state_scores(self, problem):
        ...         return problem.rewards[:, 1]
        >>> agent = rbjax.Agent(rbjax.load("three-state"), ActiveReward(), arms=5)
        >>> agent.act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    @abstractmethod
    def state_scores(self, problem: Problem) -> ArrayLike:
        """[S], or [M, S] if the problem has a population."""

    def build(self, problem: Problem) -> Controller:
        require_bandit(problem, type(self).__name__)
        scores, shape = np.asarray(self.state_scores(problem), float), problem.rewards.shape[:-1]
        if scores.shape != shape:
            raise InputError(f"The scores have shape {list(scores.shape)}. Give one for each state: {list(shape)}.")
        validation.reject("scores", scores, np.isnan(scores), "A score must be a number.")
        if problem.available is not None:
            scores = np.where(problem.as_given(problem.available[..., 1]), scores, -np.inf)
        wanted = scores.reshape(problem.r.shape[:2]) >= 0
        return PriorityRule.of(np.stack([~wanted, wanted], axis=-1).astype(float), scores)


@dataclass(frozen=True, eq=False, kw_only=True)
class Priority(Scoring):
    """Activates arms by your own ranking of the states. Give one of the two arguments.

    Args:
        order: The states, by number or by name, most urgent first. Those left out are activated only when `exactly`
            forces it.
        scores: One for each state. Under `at_most`, a state that scores below zero is never activated.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.Priority(order=[1, 0]), arms=5)
        >>> agent.act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    order: ArrayLike | Sequence[str] | None = None
    scores: ArrayLike | None = None

    def __post_init__(self) -> None:
        if (self.order is None) == (self.scores is None):
            raise InputError(
                "The priority policy needs either an order or scores: Priority(order=[3, 2, 1, 0]) in Python, "
                "or --order 3,2,1,0 on the command line."
            )

    def state_scores(self, problem: Problem) -> ArrayLike:
        if self.scores is not None:
            return validation.numeric("scores", names.in_order("scores", self.scores, problem.state_names))
        order = validation.numeric("order", names.positions("order", self.order, problem.state_names))
        if order.ndim != 1:
            raise InputError(f"order has shape {list(order.shape)}, but must be a list of states.")
        unknown = ~np.isin(order, np.arange(problem.states))
        validation.reject("order", order, unknown, f"The states are 0 to {problem.states - 1}.")
        repeated = np.ones(len(order), bool)
        repeated[np.unique(order, return_index=True)[1]] = False
        validation.reject("order", order, repeated, "List each state once.")
        scores = np.full(problem.rewards.shape[:-1], -1.0)
        scores[..., order.astype(int)] = np.arange(len(order), 0, -1)
        return scores


@dataclass(frozen=True)
class LPIndex(Scoring):
    """By the advantage of acting at the LP's price (Gast, Gaujal and Yan, 2023).

    With a horizon or a discount, each step has its own price and ranking. States that tie at the price first get the
    LP's own amounts (Zhang and Frazier, 2021).

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.LPIndex(), arms=5)
        >>> agent.act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def state_scores(self, problem: Problem) -> np.ndarray:
        return without_rounding(indices.lp(problem).values, problem)

    def build(self, problem: Problem) -> Controller:
        require_bandit(problem, "LPIndex")
        return PlannedPriority.of(problem) if problem.is_timed else super().build(problem)


@dataclass(frozen=True, kw_only=True)
class Whittle(Scoring):
    """By the Whittle index (Whittle, 1988). Every kind of arm must be indexable.

    Args:
        discount: Of the index, where 1 is the average reward. By default it is the problem's, or else 1.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.Whittle(discount=0.9), arms=5)
        >>> agent.act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    discount: float | None = None

    def __post_init__(self) -> None:
        checked_discount(self.discount)

    def state_scores(self, problem: Problem) -> np.ndarray:
        discount = self.discount or problem.discount or 1
        result = indices.whittle(problem.transitions, problem.rewards, discount, axes="sas")
        if not np.all(result.indexable):
            how = " Whittle(discount=0.9) discounts the index alone, and --discount the problem too." * (discount == 1)
            raise InputError(
                f"{problem.name} has no Whittle index. {result.message}{how} The policy lp_index always exists."
            )
        return without_rounding(result.values, problem)


@dataclass(frozen=True)
class Myopic(Scoring):
    """By the immediate gain r(s, 1) − r(s, 0).

    Where an arm's rewards do not depend on the action, that is zero. Then it is by the gain in the next step's reward.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.Myopic(), arms=5)
        >>> agent.act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def state_scores(self, problem: Problem) -> np.ndarray:
        can_act = True if problem.available is None else problem.available[..., 1]
        now = without_rounding((problem.r[..., 1] - problem.r[..., 0]) * can_act, problem)
        next_step = expected(np.diff(problem.P, axis=2), problem.r[..., 0])[..., 0]
        return problem.as_given(without_rounding(np.where(now.any(axis=1, keepdims=True), now, next_step), problem))


@dataclass(frozen=True)
class UniformRandom(Scoring):
    """Activates B arms chosen uniformly at random.

    Example:
        >>> int(rbjax.Agent(rbjax.load("three-state"), rbjax.policies.UniformRandom(), arms=5).act([0] * 5).sum())
        2
    """

    def state_scores(self, problem: Problem) -> np.ndarray:
        return np.zeros(problem.rewards.shape[:-1])


def without_rounding(scores: np.ndarray, problem: Problem) -> np.ndarray:
    """Makes scores equal, or zero, where only rounding sets them apart."""
    levels, places = np.unique(np.append(scores, 0.0), return_inverse=True)
    # The median of the ordinary rewards, because prohibitive penalties must not blur all the other scores.
    paid = np.abs(problem.r[(problem.r != 0) & (np.abs(problem.r) <= problem.reward_size)])
    scale = (np.median(paid) if len(paid) else 0) + np.minimum(np.abs(levels[1:]), np.abs(levels[:-1]))
    apart = np.r_[True, np.diff(levels) > _ROUNDING * scale]
    cluster = np.cumsum(apart) - 1
    merged = np.where(cluster == cluster[places[-1]], 0.0, levels[apart][cluster])
    return merged[places[:-1]].reshape(scores.shape)
