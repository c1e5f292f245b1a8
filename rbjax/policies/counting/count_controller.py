"""The class from which users make a policy that looks only at the counts by state, and so runs at any N."""

import threading
from abc import abstractmethod
from dataclasses import field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.errors import InputError, users_code
from rbjax.policies.counting.count_rule import Context
from rbjax.policies.counting.host import call_host
from rbjax.policies.counting.lane_rule import CountStep, LaneRule, Terms
from rbjax.policies.interface import Controller, Frozen, checked_memory
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem

_WORK_ON_HOST = 10**6  # About a millisecond.
# Users' Python need not be safe for threads, and a cvxpy problem is not.
_ONE_AT_A_TIME = threading.RLock()


class CountController(Frozen):
    """A policy that decides how many arms in each state take each action. Its cost does not depend on N.

    Subclasses become frozen dataclasses, as those of `Controller` do. By default the methods run under `jit`. With
    `on_host = True` they get NumPy arrays and may call any Python, and the fields may hold anything.

    Example:
        >>> import jax.numpy as jnp
        >>> class Neediest(rbjax.policies.CountController):
        ...     def allocate(self, memory, counts, step):
        ...         active = jnp.diff(jnp.minimum(jnp.cumsum(counts), step.budget), prepend=0)
        ...         return jnp.stack([counts - active, active], axis=-1), memory
        >>> rbjax.Agent(rbjax.load("three-state"), Neediest(), arms=5).act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    on_host: ClassVar[bool] = False

    def init(self, counts: Any, step: CountStep) -> Any:
        """The memory before the first step: any pytree of arrays, whose shapes never change."""
        return ()

    @abstractmethod
    def allocate(self, memory: Any, counts: Any, step: CountStep) -> tuple[Any, Any]:
        """The arms by state and action, and the new memory. `counts` is [S], or [M, S] with a population."""

    def as_controller(self, problem: Problem) -> Controller:
        common: dict[str, Any] = {
            "terms": Terms.of(problem),
            "shape": problem.given_shape,
            "unit_cost": problem.unit_cost,
        }
        return _OnHost(_Held(self), **common) if self.on_host else _Compiled(self, **common)


class _UsersRule(LaneRule):
    """Runs a `CountController`. `shape` is that of its rows as the user writes them."""

    shape: tuple[int, ...] = field(kw_only=True, metadata={"static": True})
    unit_cost: bool = field(kw_only=True, metadata={"static": True})

    @property
    def engine_traits(self) -> Traits:
        return super().engine_traits._replace(runs_users_code=True)

    def _arguments(self, groups: jax.Array, context: Context) -> tuple[jax.Array, CountStep]:
        budgets = context.limits[:1].astype(int) if self.unit_cost else context.limits
        step = CountStep(context.arms.astype(int), budgets, context.clock, context.keys)
        return groups.astype(int).reshape(self.shape[:-1]), step

    def _unpacked(self, output: object, array: Any) -> tuple[Any, Any]:
        """The rows, made by the function `array`, and the memory."""
        if not isinstance(output, tuple) or len(output) != 2:
            raise InputError(f"{self.display_name}.allocate must return a pair: (counts by state and action, memory).")
        if (rows := array(output[0], dtype=float)).shape != self.shape:
            raise InputError(
                f"{self.display_name}.allocate returned counts of shape {list(rows.shape)}. "
                f"Return one for each state and action: {list(self.shape)}."
            )
        return rows.reshape(-1, self.shape[-1]), output[1]


class _Compiled(_UsersRule):
    user: CountController

    @property
    def display_name(self) -> str:
        return type(self.user).__name__

    def start_memory(self, groups: jax.Array, context: Context) -> Any:
        with users_code(f"{self.display_name}.init"):
            return jax.tree.map(jnp.asarray, self.user.init(*self._arguments(groups, context)))

    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        with users_code(f"{self.display_name}.allocate"):
            rows, changed = self._unpacked(self.user.allocate(memory, *self._arguments(groups, context)), jnp.asarray)
        return rows, checked_memory(f"{self.display_name}.allocate", memory, changed)


class _Held:
    """A controller that compiled code knows only by its identity, whatever its fields hold."""

    def __init__(self, user: CountController) -> None:
        self.user = user


class _OnHost(_UsersRule):
    held: _Held = field(metadata={"static": True})

    @property
    def engine_traits(self) -> Traits:
        return super().engine_traits._replace(work_of_a_step=_WORK_ON_HOST)

    @property
    def display_name(self) -> str:
        return type(self.held.user).__name__

    def start_memory(self, groups: jax.Array, context: Context) -> Any:
        # The memory's shapes are found from a system with one arm in each state.
        counts, budgets = np.ones(self.shape[:-1], int), np.ones(self.terms.budgets, int)
        with _ONE_AT_A_TIME, users_code(f"{self.display_name}.init"):
            like = self.held.user.init(counts, CountStep(counts.size, budgets, 0, np.zeros(2, np.uint32)))
        if not jax.tree.leaves(like):
            return like
        return self._in_each_lane("init", self.held.user.init, like, *self._arguments(groups, context))

    def rows_for(self, memory: Any, groups: jax.Array, context: Context) -> tuple[jax.Array, Any]:
        def allocate(memory: Any, counts: np.ndarray, step: CountStep) -> tuple[np.ndarray, Any]:
            rows, changed = self._unpacked(self.held.user.allocate(memory, counts, step), np.asarray)
            if jax.tree.map(np.shape, changed) != jax.tree.map(np.shape, memory):
                raise InputError(f"{self.display_name}.allocate changed its memory's shapes. Keep those of init.")
            return rows, changed

        like = (jnp.zeros((len(groups), self.shape[-1])), memory)
        return self._in_each_lane("allocate", allocate, like, memory, *self._arguments(groups, context))

    def _in_each_lane(self, method: str, function: Any, like: Any, *arguments: Any) -> Any:
        """Calls the user's code for each lane that has arms."""
        what, nothing = f"{self.display_name}.{method}", jax.tree.map(lambda leaf: np.zeros(jnp.shape(leaf)), like)

        def one_lane(*given: Any) -> Any:
            if not given[-2].any():
                return nothing
            with _ONE_AT_A_TIME, users_code(what):
                return function(*given)

        def all_lanes(*given: Any) -> Any:
            found = [
                one_lane(*jax.tree.map(lambda array, lane=lane: array[lane].copy(), given))
                for lane in range(len(given[-2]))
            ]
            return jax.tree.map(lambda *lanes: np.stack(lanes), *found)

        return call_host(all_lanes, like, *arguments)
