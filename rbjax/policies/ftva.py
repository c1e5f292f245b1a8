"""Follow the Virtual Advice (Hong, Xie, Chen and Wang, NeurIPS 2023).

Each arm has a virtual twin that starts from μ and follows the single-arm policy with no budget. The arm
asks for its twin's action, and is protected while it shares its twin's state. When state and action both
agree the two move together, and otherwise independently. An arm's tag is its twin's state.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rbjax.policies.counting.count_rule import for_each, merging
from rbjax.policies.counting.ranked import RankedRule
from rbjax.policies.interface import FROM_THE_PROBLEM, Controller
from rbjax.policies.single_arm import Following
from rbjax.policies.step import Step
from rbjax.problems.model import Problem, require_bandit, require_long_run
from rbjax.relaxation.solution import relax
from rbjax.sampling import alias, bits
from rbjax.sampling.fusion import stored


@dataclass(frozen=True, eq=False, kw_only=True)
class FTVA(Following):
    """Each arm copies a virtual twin that has no budget.

    Args:
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        single_arm_policy: Your own π in place of the LP's: [S, A], or with two actions the chance of being active in
            each state.

    Example:
        >>> int(rbjax.Agent(rbjax.load("three-state"), rbjax.policies.FTVA(), arms=5).act([0] * 5).sum())
        2
    """

    def build(self, problem: Problem) -> Controller:
        require_long_run(problem, "FTVA")
        require_bandit(problem, "FTVA", identical=True)
        mu = relax(problem).y.sum(axis=-1).ravel()
        twin_chances = problem.P.reshape(-1, problem.states)
        return TwinRule.of(
            self.probabilities(problem),
            mu=mu,
            twin_chances=twin_chances,
            twin_moves=alias.alias_table(np.vstack([twin_chances, mu])),
            can_act=None if problem.available is None else problem.available[0, :, 1],
        )


class _Twins(NamedTuple):
    """The `rows` from which the twins draw their next states, and whether each moves `together` with its arm."""

    rows: jax.Array
    together: jax.Array


class TwinRule(RankedRule):
    """Twins that are apart from their arms move by `twin_chances` [S·A, S], those of the model that it was built on.

    `twin_moves` is their alias table. Its last row draws from `mu`, their start. An arm whose twin acts stays passive
    where `can_act` [S] is false.
    """

    mu: np.ndarray
    twin_chances: np.ndarray = field(metadata=FROM_THE_PROBLEM)
    twin_moves: np.ndarray
    can_act: np.ndarray | None

    def may_take(self) -> bool:
        """An arm asks by its twin's state, which may be any."""
        return True

    def may_ask(self, state: Any) -> Any:
        return True if self.can_act is None else self.can_act[state]

    def asker(self, state: Any, tag: Any) -> Any:
        return tag

    def protected(self, state: Any, tag: Any) -> Any:
        return state == tag

    def init(self, states: jax.Array, step: Step) -> _Twins:
        return _Twins(jnp.full(step.width, 2 * step.states, jnp.int16), jnp.zeros(step.width, bool))

    def act(self, memory: _Twins, states: jax.Array, step: Step) -> tuple[jax.Array, _Twins]:
        apart = alias.draw_each(self.twin_moves, memory.rows, step.stream(1), step.clock).astype(jnp.int32)
        twins = stored(jnp.where(memory.together, states, apart))
        actions, ideal = self.decide(states, bits.marked(self.protected(states, twins)), step, twins)
        return actions, _Twins((2 * twins + ideal).astype(jnp.int16), _together(states, twins, actions, ideal))

    @property
    def tags(self) -> int:
        return len(self.mu)

    def draws(self, branches: int) -> int:
        """Nearly all pairs of states tie, and breaking that costs about three draws for each."""
        return 2 * self.tags * branches + 3 * self.tags**2

    def first_tags(self) -> np.ndarray:
        return self.mu

    def moves(self, problem: Problem) -> list[sparse.csr_array]:
        """Sorts pairs into those apart and those together, moves the real arms, and then the twins."""
        size, move = self.tags, problem.mean_P.reshape(-1, problem.states)
        twin, state, ideal, action = np.indices((size, size, 2, 2))
        twin_row = np.where(_together(state, twin, action, ideal), 2 * size, 2 * twin + ideal)
        sort = merging(twin_row * 2 * size + 2 * state + action, (2 * size + 1) * 2 * size)
        apart = sparse.kron(sparse.csr_array(self.twin_chances), sparse.eye_array(size), format="csr")
        along = merging(np.arange(size) * (size + 1), size * size)
        return [sort, for_each(2 * size + 1, move), sparse.vstack([apart, along], format="csr")]


def _together(state: Any, twin: Any, action: Any, ideal: Any) -> Any:
    return (state == twin) & (action == ideal)
