"""Set expansion (Hong, Xie, Chen and Wang, arXiv 2402.05689).

The policy protects a focus set D, whose state counts z must keep the slack
β(N − |D|) − ½‖z − |D|μ‖₁ at or above zero, with β = min(α, 1 − α). At each step D grows to a largest such
superset or, if its slack is negative, shrinks to a largest such subset. An arm's tag says if it is in D.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.policies.counting.ranked import RankedRule
from rbjax.policies.counting.rounding import largest_remainder
from rbjax.policies.interface import Controller
from rbjax.policies.priority import LPIndex
from rbjax.policies.single_arm import Following
from rbjax.policies.step import Step
from rbjax.problems.model import Problem, require_bandit, require_long_run
from rbjax.relaxation.solution import relax
from rbjax.sampling import bits
from rbjax.sampling.fusion import anywhere, stored
from rbjax.schedule import schedule_in_use

_TOLERANCE = 1e-6  # In arms: a slack of exactly zero must not depend on rounding.


@dataclass(frozen=True, eq=False, kw_only=True)
class SetExpansion(Following):
    """Overrules arms outside the focus set first, chosen at random.

    Args:
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        single_arm_policy: Your own π in place of the LP's: [S, A], or with two actions the chance of being active in
            each state.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.SetExpansion(), arms=5)
        >>> agent.act([2, 0, 2, 0, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def scores(self, problem: Problem) -> np.ndarray | None:
        """By which arms of equal protection are ranked, or None if they are all alike."""
        return None

    def build(self, problem: Problem) -> Controller:
        require_long_run(problem, type(self).__name__)
        require_bandit(problem, type(self).__name__, identical=True)
        mu, alpha = relax(problem).y.sum(axis=-1).ravel(), problem.budgets_per_arm[0]
        beta = np.float64(max(min(alpha, 1 - alpha), 0))
        return FocusRule.of(self.probabilities(problem), self.scores(problem), mu=mu, beta=beta)


@dataclass(frozen=True, eq=False, kw_only=True)
class SetExpansionLPIndex(SetExpansion):
    """Overrules arms outside the focus set first, chosen by LP index.

    Args:
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        single_arm_policy: Your own π in place of the LP's: [S, A], or with two actions the chance of being active in
            each state.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.SetExpansionLPIndex(), arms=5)
        >>> agent.act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def scores(self, problem: Problem) -> np.ndarray:
        return LPIndex().state_scores(problem)


class _Sizes(NamedTuple):
    """A size that `fits`, and the `largest` that still may."""

    fits: jax.Array
    largest: jax.Array


class FocusRule(RankedRule):
    """Protects the arms of a focus set, whose shares by state must stay near `mu`."""

    retags = True

    mu: np.ndarray
    beta: np.float64

    def protected(self, state: Any, tag: Any) -> Any:
        return tag > 0

    @property
    def tags(self) -> int:
        return 2

    def retag(self, classes: jax.Array, arms: jax.Array) -> jax.Array:
        outside, inside = classes.reshape(2, -1)
        focus = self.focus(inside, inside + outside, arms)
        return jnp.concatenate([inside + outside - focus, focus])

    def focus(self, inside: jax.Array, everyone: jax.Array, arms: jax.Array, most_halvings: int = 41) -> jax.Array:
        """The new set's state counts, from the old set's and those of all arms, which are under 2^`most_halvings`."""

        def fits(low: jax.Array, high: jax.Array, size: jax.Array) -> jax.Array:
            too_many, too_few = jnp.maximum(low - size * self.mu, 0).sum(), jnp.maximum(size * self.mu - high, 0).sum()
            distance = jnp.maximum(too_many, too_few)
            return distance <= self.beta * (arms - size) + _TOLERANCE

        def bisect(sizes: _Sizes) -> _Sizes:
            middle = jnp.ceil((sizes.fits + sizes.largest) / 2)
            good = stored(fits(low, high, middle))
            largest = jnp.where(good, sizes.largest, jnp.maximum(middle - 1, sizes.fits))
            return _Sizes(jnp.where(good, middle, sizes.fits), largest)

        grow = fits(inside, inside, inside.sum())
        low, high = stored((jnp.where(grow, inside, 0), jnp.where(grow, everyone, inside)))
        sizes = _Sizes(low.sum(), high.sum())
        repeat = schedule_in_use().repeat
        size = repeat(lambda each: anywhere(each.fits < each.largest), bisect, sizes, most_halvings).fits
        nearest = jnp.clip(size * self.mu, low, high)
        missing = size - nearest.sum()
        room = jnp.where(missing > 0, high - nearest, nearest - low)
        shares = jnp.clip(nearest + missing * room / jnp.maximum(room.sum(), _TOLERANCE), low, high)
        return largest_remainder(stored(shares), size)

    def init(self, states: jax.Array, step: Step) -> jax.Array:
        """The focus set as masks: at first it is empty."""
        return jnp.zeros_like(bits.marked(step.present))

    def act(self, memory: jax.Array, states: jax.Array, step: Step) -> tuple[jax.Array, jax.Array]:
        by_state = bits.classify(states, step.states, bits.marked(step.present))
        inside, everyone = (bits.size(masks).astype(float) for masks in (by_state & memory, by_state))
        change = stored((self.focus(inside, everyone, step.arms, step.width.bit_length()) - inside).astype(jnp.int32))
        # Arms in one state are alike, so it does not matter which of them join or leave.
        growing = stored(change.sum() > 0)
        memory = stored(memory ^ bits.leading(by_state & jnp.where(growing, ~memory, memory), jnp.abs(change)))
        return self.decide(states, memory, step).actions, memory
