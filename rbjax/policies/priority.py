"""Priority policies: activate arms by a score of their state, ties at random.

Under `at_most`, a state whose score is below zero is never activated.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rbjax import indices
from rbjax.errors import InputError
from rbjax.indices.problems import whittle_of
from rbjax.policies.interface import Controller, Policy
from rbjax.policies.planned_priority import PlannedPriority
from rbjax.policies.priority_rules import rule_for
from rbjax.problems import names, validation
from rbjax.problems.model import Problem, require_bandit
from rbjax.problems.timing import checked_discount

_ROUNDING = 1e-11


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
        """[S], or [M, S] if the problem has a population. With a horizon or a discount, steps may be a first axis."""

    def build(self, problem: Problem) -> Controller:
        require_bandit(problem, type(self).__name__)
        scores, shape = np.asarray(self.state_scores(problem), float), problem.given_shape[:-1]
        is_by_step = problem.is_timed and scores.shape in [
            (steps, *shape) for steps in (problem.steps, problem.horizon)
        ]
        if scores.shape != shape and not is_by_step:
            by_step = f" For each step's own, give {[problem.steps, *shape]}." if problem.is_timed else ""
            raise InputError(
                f"The scores have shape {list(scores.shape)}. Give one for each state: {list(shape)}.{by_step}"
            )
        validation.reject("scores", scores, np.isnan(scores), "A score must be a number.")
        scores = (scores[: problem.steps] if is_by_step else scores).reshape(-1, *problem.shape[:2])
        if problem.available is not None:
            scores = np.where(problem.available[..., 1], scores, -np.inf)
        return rule_for(scores)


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
        order = validation.numeric("order", problem.numbers_of("order", self.order))
        if order.ndim != 1:
            raise InputError(f"order has shape {list(order.shape)}, but must be a list of states.")
        unknown = ~np.isin(order, np.arange(problem.states))
        validation.reject("order", order, unknown, f"The states are 0 to {problem.states - 1}.")
        repeated = np.ones(len(order), bool)
        repeated[np.unique(order, return_index=True)[1]] = False
        validation.reject("order", order, repeated, "List each state once.")
        scores = np.full(problem.given_shape[:-1], -1.0)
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
    """By the Whittle index (Whittle, 1988). Every kind of arm must be indexable, and the same at every step.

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
        result = whittle_of(problem, discount)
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
        P, r = problem.P_by_step, problem.r_by_step
        following = r[..., 0].take(np.arange(len(r)) + 1, axis=0, mode="clip")
        can_act = True if problem.available is None else problem.available[..., 1]
        now = without_rounding((r[..., 1] - r[..., 0]) * can_act, problem)
        later = ((P[..., 1, :] - P[..., 0, :]) @ following[..., None])[..., 0]
        scores = problem.as_given_by_step(
            without_rounding(np.where(now.any(axis=-1, keepdims=True), now, later), problem)
        )
        return scores if len(scores) > 1 else scores[0]


@dataclass(frozen=True)
class UniformRandom(Scoring):
    """Activates B arms chosen uniformly at random.

    Example:
        >>> int(rbjax.Agent(rbjax.load("three-state"), rbjax.policies.UniformRandom(), arms=5).act([0] * 5).sum())
        2
    """

    def state_scores(self, problem: Problem) -> np.ndarray:
        return np.zeros(problem.given_shape[:-1])


def without_rounding(scores: np.ndarray, problem: Problem) -> np.ndarray:
    """Makes scores equal, or zero, where only rounding sets them apart."""
    levels, places = np.unique(np.append(scores, 0.0), return_inverse=True)
    # The median of the ordinary rewards, because prohibitive penalties must not blur all the other scores.
    sizes = np.abs(problem.r_by_step)
    paid = sizes[(sizes > 0) & (sizes <= problem.reward_size)]
    scale = (np.median(paid) if len(paid) else 0) + np.minimum(np.abs(levels[1:]), np.abs(levels[:-1]))
    apart = np.r_[True, np.diff(levels) > _ROUNDING * scale]
    cluster = np.cumsum(apart) - 1
    merged = np.where(cluster == cluster[places[-1]], 0.0, levels[apart][cluster])
    return merged[places[:-1]].reshape(scores.shape)
