"""A count rule: a policy that looks only at how many arms are in each situation, never at which arms they are.

The counts are then a Markov chain, so the `counts` engine, exact values and the mean field all run the rule, and use
nothing but what is declared here. One step of that chain is:

1. An arm's *class* is its kind and state, and a *tag* that the rule keeps. `retag` may change the tags.
2. Each arm draws a private *wish*, such as its ideal action, by `wishing`. Its class and wish make its *group*.
3. `allocate_groups` says how many of each group take each action. A group and an action make a *row*.
4. Each arm goes from its row to its next class, by `moves`.

Classes are numbered by (tag, kind, state), groups by (class, wish), and rows by (group, action). Counts have a last
axis of *lanes*, one for each replication.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from scipy import sparse

from rbjax.policies.counting.allocation import Allocation
from rbjax.policies.interface import Controller
from rbjax.policies.premises import Premise
from rbjax.policies.single_arm import varies_by_step
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem
from rbjax.relaxation import chains


class Context(NamedTuple):
    """What a count rule is told beside the counts: N as `arms` [lanes], and that step's `real_limits` [L, lanes].

    A simulation also tells it the `clock`, and the `keys` [2, lanes] of a random stream of its own.
    """

    arms: Any
    limits: Any
    clock: Any = None
    keys: Any = None


def real_limits(problem: Problem, arms: int) -> np.ndarray:
    """[T or 1, L]: what N arms may spend. A restless bandit has two limits: on its active arms, and on the others."""
    return _limits(problem, problem.total_budgets(arms), arms)


def limits_per_arm(problem: Problem) -> np.ndarray:
    """The same for each of very many arms."""
    return _limits(problem, problem.b_by_step, 1)


def _limits(problem: Problem, budgets: np.ndarray, arms: int) -> np.ndarray:
    return np.hstack([budgets, arms - budgets * problem.spends_exactly]) if problem.unit_cost else budgets


def real_costs(problem: Problem) -> np.ndarray:
    """[M·S, A, L]: what each action spends of each of those limits."""
    costs = np.moveaxis(problem.c, 0, -1).reshape(-1, problem.actions, len(problem.c))
    return np.concatenate([costs, 1 - costs], axis=-1) if problem.unit_cost else costs


class CountRule(Controller):
    """A controller that can also run on counts."""

    retags: ClassVar[bool] = False
    # If it is False, `allocate_groups` also takes fractions of one arm, in NumPy.
    in_whole_arms: ClassVar[bool] = False

    @property
    def engine_traits(self) -> Traits:
        return Traits(count_rule=self)

    def premises(self) -> Premise:
        return Premise.ALL

    @property
    def tags(self) -> int:
        """How many different tags there are."""
        return 1

    def first_tags(self) -> np.ndarray:
        """The chance of each tag at the start."""
        return np.eye(1, self.tags)[0]

    def retag(self, classes: jax.Array, arms: Any) -> jax.Array:
        """If the rule `retags`: one lane's counts by class, after it has changed tags and before it acts."""
        return classes

    @abstractmethod
    def wishing(self, problem: Problem) -> sparse.csr_array:
        """The stochastic matrix from classes to groups.

        If the policy that it follows varies by step, this is its mean.
        """

    def wishing_at(self, problem: Problem, step: int) -> sparse.csr_array:
        """The same at one step."""
        if (policy := self.followed()) is None or not varies_by_step(policy):
            return self.wishing(problem)
        return block_diagonal(policy[step].reshape(-1, 1, problem.actions))

    def count_tables(self, problem: Problem) -> Any:
        """Any pytree that `allocate_groups` needs, and that single arms do not. It is made once, on the host."""
        return ()

    def first_memory(self, groups: jax.Array, context: Context) -> Any:
        """The memory before the first step: any pytree of arrays with a leading axis of lanes."""
        return ()

    @abstractmethod
    def allocate_groups(self, tables: Any, memory: Any, groups: Any, context: Context) -> tuple[Allocation, Any]:
        """This step's decisions and the new memory, given the counts by group [groups, lanes]."""

    def fault_in(self, rows: Any, groups: Any, context: Context) -> Any:
        """[lanes]: what is wrong with the rows, for a rule that is not `feasible_by_construction`."""
        raise NotImplementedError

    def moves(self, problem: Problem) -> list[sparse.csr_array]:
        """Stochastic matrices whose product takes a row to the next class. By default an arm keeps its tag.

        The second is `for_each` of the arms' own move. If that varies by step, this is its mean.
        """
        classes, groups = self.wishing(problem).shape
        own_class, _, action = np.indices((classes, groups // classes, problem.actions))
        forget_wish = merging(problem.actions * own_class + action, problem.actions * classes)
        move = block_diagonal(problem.mean_P.reshape(problem.types, -1, problem.states))
        return [forget_wish, for_each(self.tags, move)]

    def draws(self, branches: int) -> int:
        """About how many draws `moves` needs, if P needs `branches`."""
        return self.tags * branches

    def visits(self, rows: Any, kind_states: int) -> Any:
        """[M·S·A, lanes]: `rows` [groups, A, lanes] added up over tags and wishes, for M·S `kind_states`."""
        return rows.reshape(self.tags, kind_states, -1, *rows.shape[1:]).sum(axis=(0, 2)).reshape(-1, rows.shape[-1])


def merging(targets: np.ndarray, size: int) -> sparse.csr_array:
    """The matrix that sends each index to its target."""
    return sparse.csr_array((np.ones(targets.size), targets.ravel(), np.arange(targets.size + 1)), (targets.size, size))


def for_each(count: int, matrix: Any) -> sparse.csr_array:
    """`matrix` applied within each of `count` blocks."""
    return sparse.kron(sparse.eye_array(count), sparse.csr_array(matrix), format="csr")


def block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    """The matrix with `blocks` [count, height, width] along its diagonal."""
    return chains.block_diagonal(blocks).tocsr()
