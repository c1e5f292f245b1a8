"""Set expansion (Hong, Xie, Chen and Wang, arXiv 2402.05689).

The policy protects a focus set D, whose state counts z must keep the slack
β(N − |D|) − ½‖z − |D|μ‖₁ at or above zero, with β = min(α, 1 − α). At each step D grows to a largest such
superset or, if its slack is negative, shrinks to a largest such subset. An arm's tag says if it is in D.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.policies.interface import Controller, require_bandit
from rbjax.policies.priority import LPIndex
from rbjax.policies.ranked import RankedRule
from rbjax.policies.single_arm import Following
from rbjax.policies.step import Step
from rbjax.problems.model import Problem
from rbjax.relaxation.solution import relax
from rbjax.sampling import bits
from rbjax.sampling.fusion import anywhere, stage

_TOLERANCE = 1e-6  # In arms: a slack of exactly zero must not depend on rounding.
_PAIRWISE_STATES = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class SetExpansion(Following):
    """Overrules arms outside the focus set first, chosen at random."""

    def scores(self, problem: Problem) -> np.ndarray | None:
        return None

    def build(self, problem: Problem) -> Controller:
        require_bandit(problem, type(self).__name__, identical=True)
        mu, alpha = relax(problem).y.sum(axis=-1).ravel(), problem.budgets_per_arm[0]
        beta = np.float64(max(min(alpha, 1 - alpha), 0))
        return FocusRule.of(self.probabilities(problem), self.scores(problem), mu=mu, beta=beta)


@dataclass(frozen=True, eq=False, kw_only=True)
class SetExpansionLPIndex(SetExpansion):
    """Overrules arms outside the focus set first, chosen by LP index."""

    def scores(self, problem: Problem) -> np.ndarray:
        return LPIndex().state_scores(problem)


class FocusRule(RankedRule):
    saved_as = "FocusRule"
    retags = True

    mu: np.ndarray
    beta: np.float64

    def protected(self, state: Any, tag: Any) -> Any:
        return tag > 0

    @property
    def tags(self) -> int:
        return 2

    def retag(self, counts: jax.Array, arms: jax.Array) -> jax.Array:
        outside, inside = counts.reshape(2, -1)
        focus = self.focus(inside, inside + outside, arms)
        return jnp.concatenate([inside + outside - focus, focus])

    def focus(self, inside: jax.Array, everyone: jax.Array, arms: jax.Array) -> jax.Array:
        """The new set's state counts, from the old set's and those of all arms."""

        def fits(low: jax.Array, high: jax.Array, size: jax.Array) -> jax.Array:
            distance = jnp.maximum(
                jnp.maximum(low - size * self.mu, 0).sum(), jnp.maximum(size * self.mu - high, 0).sum()
            )
            return distance <= self.beta * (arms - size) + _TOLERANCE

        def bisect(ends: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            middle = jnp.ceil((ends[0] + ends[1]) / 2)
            good = stage(fits(low, high, middle))
            return jnp.where(good, middle, ends[0]), jnp.where(good, ends[1], jnp.maximum(middle - 1, ends[0]))

        grow = fits(inside, inside, inside.sum())
        low, high = stage((jnp.where(grow, inside, 0), jnp.where(grow, everyone, inside)))
        size = lax.while_loop(lambda ends: anywhere(ends[0] < ends[1]), bisect, (low.sum(), high.sum()))[0]
        nearest = jnp.clip(size * self.mu, low, high)
        missing = size - nearest.sum()
        room = jnp.where(missing > 0, high - nearest, nearest - low)
        shares = jnp.clip(nearest + missing * room / jnp.maximum(room.sum(), _TOLERANCE), low, high)
        return _largest_remainder(stage(shares), size)

    def init(self, states: jax.Array, step: Step) -> jax.Array:
        """The focus set as masks: at first it is empty."""
        return jnp.zeros_like(bits.marked(step.present))

    def act(self, memory: jax.Array, states: jax.Array, step: Step) -> tuple[jax.Array, jax.Array]:
        by_state = bits.classify(states, step.states, bits.marked(step.present))
        inside, everyone = (bits.size(masks).astype(float) for masks in (by_state & memory, by_state))
        change = stage((self.focus(inside, everyone, step.arms) - inside).astype(jnp.int32))
        # Arms in one state are alike, so it does not matter which of them join or leave.
        growing = stage(change.sum() > 0)
        memory = stage(memory ^ bits.leading(by_state & jnp.where(growing, ~memory, memory), jnp.abs(change)))
        return self.decide(states, memory, step)[0], memory


def _largest_remainder(shares: jax.Array, total: jax.Array) -> jax.Array:
    whole = jnp.floor(shares)
    # Coarse remainders with the state's number below them: no ties, and no dependence on the last bits.
    order = stage(
        jnp.round((shares - whole) * 2**17).astype(jnp.int32) * 2**13 - jnp.arange(len(shares), dtype=jnp.int32)
    )
    if len(shares) <= _PAIRWISE_STATES:  # XLA's sort is slow on short rows.
        ahead = sum((other > order).astype(jnp.int32) for other in order)
    else:
        ahead = len(shares) - 1 - jnp.searchsorted(jnp.sort(order), order)
    return whole + (ahead < total - whole.sum())
