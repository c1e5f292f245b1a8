"""The rule behind every policy that ignores identity: rank the arms, and fill the budget rank by rank.

An arm's *class* is its state and a tag that the policy keeps; its *group* adds its ideal action. Groups
are ranked by whether they ask to be active, then by protection (a protected arm is the last to be
overruled), then by an order on states. As many arms as asked are activated, as far as the limits allow,
with ties at random. The rule is stated here once, and runs on arms, on counts and on fractions.
"""

from dataclasses import field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rbjax.policies.interface import Controller
from rbjax.policies.single_arm import ideal_actions
from rbjax.policies.step import Step
from rbjax.problems.model import Problem
from rbjax.sampling import bits
from rbjax.sampling.alias import alias_table
from rbjax.sampling.fusion import lookup, stage


class RankedRule(Controller):
    """`policy` [M, S, 2] gives the ideal actions. A higher `merit` [M·S] is activated sooner."""

    saved_as = "RankedRule"
    feasible_by_construction = True
    retags: ClassVar[bool] = False

    policy: np.ndarray
    table: np.ndarray
    merit: np.ndarray
    merit_bits: int = field(kw_only=True, metadata={"static": True})

    @classmethod
    def of(cls, policy: np.ndarray, scores: np.ndarray | None = None, **others: Any) -> Self:
        merit = np.zeros(policy[..., 0].size, np.int32) if scores is None else _merits(scores.ravel())
        return cls(policy, alias_table(policy), merit, merit_bits=int(merit.max()).bit_length(), **others)

    def followed(self) -> np.ndarray | None:
        return self.policy

    # The rule, on arrays of arms or of classes.

    def asker(self, state: Any, tag: Any) -> Any:
        """The state whose ideal action the arm takes."""
        return state

    def protected(self, state: Any, tag: Any) -> Any:
        return None

    def preferences(self, asks: Any, protected: Any) -> list[Any]:
        """The tests that come before merit, in order, on flags or on masks."""
        return [asks] if protected is None else [asks, ~(asks ^ protected)]

    # The rule on single arms.

    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        return self.decide(step.flat(states), None, step)[0], memory

    def decide(
        self, state: jax.Array, protected: jax.Array | None, step: Step, tag: Any = None
    ) -> tuple[jax.Array, jax.Array]:
        """The actions and the ideal actions, given the masks of the `protected` arms."""
        asks = stage((ideal_actions(self.table, self.asker(state, tag), step) > 0) & step.present)
        masks = self.preferences(bits.marked(asks), protected)
        if self.merit_bits:
            masks += list(bits.planes(lookup(self.merit, state), self.merit_bits))
        return stage(step.activate(masks, bits.size(masks[0]))), asks.astype(jnp.int32)

    # The rule on counts. Classes are numbered (tag, state), groups (class, ideal action), and rows
    # (group, action).

    @property
    def tags(self) -> int:
        return 1

    def draws(self, branches: int) -> int:
        """About how many draws `moves` needs, if P needs `branches`."""
        return self.tags * branches

    def first_tags(self) -> np.ndarray:
        return np.eye(1, self.tags)[0]

    def retag(self, counts: jax.Array, arms: Any) -> jax.Array:
        """If the rule `retags`: the counts by class after it has changed tags, before it acts."""
        return counts

    def ranks(self) -> np.ndarray:
        """For each group; the highest is activated first."""
        tag, state, ideal = np.indices((self.tags, len(self.merit), 2)).reshape(3, -1)
        rank = np.zeros_like(state)
        for test in self.preferences(ideal > 0, self.protected(state, tag)):
            rank = 2 * rank + test
        return (rank << self.merit_bits) + self.merit[state]

    def asking(self) -> sparse.csr_array:
        """The matrix from classes to groups."""
        tag, state = np.indices((self.tags, len(self.merit))).reshape(2, -1)
        return block_diagonal(self.policy.reshape(-1, 1, 2)[self.asker(state, tag)])

    def moves(self, problem: Problem) -> list[sparse.csr_array]:
        """Stochastic matrices whose product takes a row to the next class."""
        place, _, action = np.indices((self.tags * len(self.merit), 2, 2))
        move = block_diagonal(problem.P.reshape(problem.types, -1, problem.states))
        return [merging(2 * place + action, 2 * len(place)), for_each(self.tags, move)]


def merging(targets: np.ndarray, size: int) -> sparse.csr_array:
    """The matrix that sends each index to its target."""
    return sparse.csr_array((np.ones(targets.size), targets.ravel(), np.arange(targets.size + 1)), (targets.size, size))


def for_each(count: int, matrix: Any) -> sparse.csr_array:
    """`matrix` applied within each of `count` blocks."""
    return sparse.kron(sparse.eye_array(count), sparse.csr_array(matrix), format="csr")


def block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    block, row, column = np.nonzero(blocks)
    count, height, width = blocks.shape
    places = (block * height + row, block * width + column)
    return sparse.csr_array((blocks[block, row, column], places), shape=(count * height, count * width))


def _merits(scores: np.ndarray) -> np.ndarray:
    return np.unique(scores, return_inverse=True)[1].astype(np.int32)
