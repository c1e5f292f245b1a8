"""Count rules that are written for one lane, and the one adapter that runs any of them on single arms."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rbjax.errors import InputError
from rbjax.policies import faults
from rbjax.policies.counting.allocation import Allocation, Settled
from rbjax.policies.counting.count_rule import Context, CountRule, real_costs
from rbjax.policies.interface import changed
from rbjax.policies.step import Step
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem
from rbjax.sampling import streams
from rbjax.sampling.fusion import at_clock, lookup
from rbjax.sampling.streams import POLICY_STREAMS

_BUDGET_ROUNDING = 1e-12
_WORK_OF_DEALING = 60  # For each arm, since the counts are dealt out to them by sorting.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CountStep:
    """What a `CountController` is told at each step: N as `arms`, and the `budgets` [K] that all arms may spend
    in it.

    Example:
        >>> class Spy(rbjax.policies.CountController):
        ...     on_host = True
        ...     def allocate(self, memory, counts, step):
        ...         print(step.arms, step.budget, step.time)
        ...         return [[count, 0] for count in counts], memory
        >>> _ = rbjax.Agent(rbjax.load("adherence"), Spy(), arms=10).act([0] * 10)
        10 2 0
    """

    arms: Any
    budgets: Any
    clock: Any
    stream: Any

    @property
    def budget(self) -> Any:
        """B, in a restless bandit."""
        return self.budgets[0]

    @property
    def time(self) -> Any:
        """0 at the first `allocate`, burn-in included."""
        return _known(self.clock) - 1

    def key(self) -> jax.Array:
        """A fresh key for `jax.random`."""
        return jax.random.wrap_key_data(streams.subkey(_known(self.stream), self.clock), impl="threefry2x32")

    def generator(self) -> np.random.Generator:
        """A fresh NumPy generator, for a controller that runs `on_host`."""
        return np.random.default_rng([*_known(self.stream).tolist(), int(self.clock)])


def _known(value: Any) -> Any:
    if value is None:
        raise InputError(
            "An exact answer needs a policy that uses no random numbers, and in the long run not the time either. "
            "Use simulate."
        )
    return value


class Terms(NamedTuple):
    """What a rule must know of its problem: the `costs` [M·S, A, L] on each limit, the `budgets_per_arm` [T or 1, K],
    and which of M·S·A are `unavailable`, if any.
    """

    costs: Any
    budgets_per_arm: Any
    unavailable: Any

    @classmethod
    def of(cls, problem: Problem) -> "Terms":
        """Those of this problem."""
        unavailable = None if problem.available is None else ~problem.available.ravel()
        return cls(real_costs(problem), problem.b_by_step, unavailable)

    @property
    def budgets(self) -> int:
        """K."""
        return self.budgets_per_arm.shape[1]


class _OnArms(NamedTuple):
    """Each arm's tag if the rule `retags`, and the rule's own memory."""

    tags: jax.Array | None
    own: Any


class LaneRule(CountRule):
    """A count rule that leaves no ties to chance, and is written for one replication. Every step is checked.

    `context` holds one lane's values in the methods that a subclass defines.
    """

    in_whole_arms = True

    terms: Terms = field(kw_only=True)

    @property
    def engine_traits(self) -> Traits:
        return Traits(count_rule=self, work_of_an_arm=_WORK_OF_DEALING)

    def as_controller(self, problem: Problem) -> "LaneRule":
        """It keeps to the terms of the problem that it runs on, even if it was built for another."""
        return changed(self, terms=Terms.of(problem))

    def start_memory(self, groups: jax.Array, context: Context) -> Any:
        """The memory before the first step."""
        return ()

    @abstractmethod
    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        """The counts by group and action [groups, A], and the new memory."""

    def draw_wishes(self, classes: jax.Array, step: Step) -> jax.Array | int:
        """Each arm's wish, as `wishing` would draw it. By default there is only one."""
        return 0

    @property
    def wishes(self) -> int:
        """How many different ones there are."""
        return 1

    # On counts.

    def wishing(self, problem: Problem) -> sparse.csr_array:
        return sparse.eye_array(self.tags * len(self.terms.costs), format="csr")

    def first_memory(self, groups: jax.Array, context: Context) -> Any:
        return jax.vmap(self.start_memory, in_axes=(-1, _LANES_OF_A_CONTEXT))(groups, context)

    def allocate_groups(self, tables: Any, memory: Any, groups: Any, context: Context) -> tuple[Allocation, Any]:
        in_each_lane = jax.vmap(self.rows_for, in_axes=(0, -1, _LANES_OF_A_CONTEXT), out_axes=(-1, 0))
        rows, memory = in_each_lane(memory, groups, context)
        return Settled(rows), memory

    def fault_in(self, rows: Any, groups: Any, context: Context) -> Any:
        visits = self.visits(rows, len(self.terms.costs))
        spent = (visits[:, None] * self.terms.costs.reshape(len(visits), -1, 1)).sum(axis=0)
        overspent = (spent > context.limits * (1 + _BUDGET_ROUNDING)).any(axis=0)
        kind = jnp.where(overspent, faults.BROKEN_BUDGET, faults.NO_FAULT)
        if self.terms.unavailable is not None:
            kind = jnp.where((visits * self.terms.unavailable[:, None]).any(axis=0), faults.UNAVAILABLE, kind)
        return jnp.where(_adds_up(rows, groups), kind, faults.MISCOUNTED)

    # On single arms. Those of one class are alike, so it does not matter which of them take which action.

    def init(self, states: jax.Array, step: Step) -> _OnArms:
        tags = jnp.zeros(step.width, jnp.int32) if self.retags else None
        return _OnArms(tags, self.start_memory(self._count(self.wishes * step.flat(states), step), self._context(step)))

    def act(self, memory: _OnArms, states: jax.Array, step: Step) -> tuple[jax.Array, _OnArms]:
        places, size, tags, context = step.flat(states), len(self.terms.costs), memory.tags, self._context(step)
        if tags is not None:
            by_class = self._count(self.wishes * (tags * size + places), step)[:: self.wishes]
            tags = _dealt(places, self.retag(by_class, context.arms).reshape(self.tags, size).T, step)
        classes = places if tags is None else tags * size + places
        group = self.wishes * classes + self.draw_wishes(classes, step)
        groups = self._count(group, step)
        rows, own = self.rows_for(memory.own, groups, context)
        actions = jnp.where(_adds_up(rows, groups), _dealt(group, rows, step), faults.MISCOUNTED_ACTION)
        return actions, _OnArms(tags, own)

    def _count(self, groups: jax.Array, step: Step) -> jax.Array:
        length = self.tags * len(self.terms.costs) * self.wishes
        return jnp.bincount(groups, step.present.astype(jnp.int32), length=length).astype(float)

    def _context(self, step: Step) -> Context:
        arms = step.arms.astype(float)
        limits = (
            step.limits.astype(float) if step.unit_cost else arms * at_clock(self.terms.budgets_per_arm, step.clock)
        )
        clock = None if step.clock is None else step.clock.astype(jnp.int32)
        return Context(arms, limits, clock, step.stream(POLICY_STREAMS - 2))


_LANES_OF_A_CONTEXT = Context(arms=0, limits=-1, clock=None, keys=-1)


def _adds_up(rows: Any, groups: Any) -> Any:
    """For each lane, or for the one: whether the rows are whole numbers that share out each group."""
    return ((rows >= 0) & (rows == jnp.floor(rows))).all(axis=(0, 1)) & (rows.sum(axis=1) == groups).all(axis=0)


def _dealt(labels: jax.Array, shares: jax.Array, step: Step) -> jax.Array:
    """An outcome for each arm, so that `shares[label, outcome]` arms of each label get each."""
    order = jnp.argsort(jnp.where(step.present, labels, len(shares)), stable=True)
    ends = jnp.cumsum(shares.ravel().astype(jnp.int32))
    place = jnp.zeros(step.width, jnp.int32).at[order].set(jnp.arange(step.width, dtype=jnp.int32))
    passed = lookup(ends.reshape(shares.shape)[:, :-1], labels) <= place[:, None]
    return passed.sum(axis=1, dtype=jnp.int32)
