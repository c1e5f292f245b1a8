"""N arms that users drive themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax import startup
from rbjax.engines.limits import cost_table, limits
from rbjax.engines.per_arm import dynamics
from rbjax.engines.tallies import halves
from rbjax.errors import InputError, whole_number
from rbjax.policies.counting.lane_rule import Terms
from rbjax.policies.premises import Outline
from rbjax.policies.step import Step
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import StartLike
from rbjax.relaxation.solution import started
from rbjax.sampling.dealing import Deal, Deck
from rbjax.sampling.fusion import at_clock

_LAST_CLOCK = 2**32 - 1


class State(NamedTuple):
    """`states` holds each arm's state. The rest is the random stream and the place in it."""

    states: Any
    keys: jax.Array
    clock: jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Tables:
    moves: Any
    starts: dynamics.Starts
    start_table: Any
    deck: Deck | None
    rewards: Any
    # With the last step's discount, by kind and state.
    terminal_rewards: Any
    horizon: Any
    blank: Step
    # With all 64 bits, in halves. Those of `blank` are rounded far more coarsely if JAX has only 32-bit types.
    costs: Any
    limits: Any
    terms: Terms
    outline: Outline = field(metadata={"static": True})


@jax.tree_util.register_pytree_node_class
class Environment:
    """N arms that you drive yourself: a pytree with pure `reset` and `step`, which work under `jit`, `vmap` and `scan`.

    It ends at the problem's horizon, if that has one: see `done`.

    Args:
        problem: The arms and their budgets.
        arms: N.
        start: Where the arms start, as in `simulate`.

    Example:
        >>> import jax
        >>> environment = rbjax.Environment(rbjax.load("flappy-bird"), arms=2, start=4)
        >>> state, rewards = environment.step(environment.reset(jax.random.key(0)), [0, 0])
        >>> state.states.tolist()
        [5, 5]
    """

    def __init__(self, problem: Problem, arms: float, start: StartLike | None = None) -> None:
        startup.local_devices()
        arms = whole_number("arms", arms, 1, dynamics.MAX_ARMS)
        problem, parsed = started(require_problem(problem), arms, start)
        bits = 64 if jax.config.read("jax_enable_x64") else 32
        terminal, whole = problem.timetable.terminal, problem.with_every_step()
        blank = dynamics.blank_step(whole, arms, arms, bits)
        deck = Deck.of(Deal.of(problem, parsed, arms)) if parsed.is_dealt else None
        starts = (dynamics.Starts.of(parsed, arms), dynamics.start_table(parsed), deck)
        rewards = problem.barred(problem.timetable.r).reshape(-1, problem.rows)
        terminal = None if terminal is None else (problem.discount or 1) * terminal.ravel()
        horizon = problem.horizon and np.uint32(min(problem.horizon, _LAST_CLOCK))
        costs, most = (halves(each).astype(np.uint32) for each in (cost_table(whole, arms), limits(whole, arms)))
        moves, for_actors = dynamics.move_table(whole.P_by_step), (Terms.of(whole), Outline.of(problem))
        tables = _Tables(moves, *starts, rewards, terminal, horizon, blank, costs, most, *for_actors)
        self._tables = jax.tree.map(jnp.asarray, tables)

    def reset(self, key: jax.Array) -> State:
        """The arms at the start. `key` is a JAX random key, and decides all that happens afterwards too."""
        keys = dynamics.stream_keys(jax.random.bits(key, (2,), jnp.uint32))
        tables = self._tables
        if tables.deck is None:
            first = tables.starts.draw(tables.start_table, dynamics.at(replace(tables.blank, keys=keys), 0))
        else:
            first = tables.deck.states(jax.random.fold_in(key, 1))
        return State(first, keys, jnp.uint32(1))

    def step(self, state: State, actions: jax.Array) -> tuple[State, jax.Array]:
        """The next state, and each arm's reward. Budgets are not enforced: see `feasible`.

        An arm given an action that does not exist earns NaN. One that is unavailable earns −∞, and acts as action 0.
        The last step's reward includes any terminal one, discounted by one step. A step after that is an error. Under
        `jit` it cannot be, so the arms stand still and earn NaN.
        """
        tables, step, is_over = self._tables, self.context(state), self.done(state)
        if not isinstance(is_over, jax.core.Tracer) and is_over:
            raise InputError(f"All {int(tables.horizon):,} steps of the horizon are over. Call reset to start again.")
        rows, exists = self._rows(state, actions)
        moved = State(dynamics.move(tables.moves, rows, step), state.keys, state.clock + 1)
        rewards = at_clock(tables.rewards, state.clock)[rows]
        if tables.terminal_rewards is not None:
            rewards += jnp.where(self.done(moved), tables.terminal_rewards[step.flat(moved.states)], 0)
        moved = jax.tree.map(partial(jnp.where, is_over), state, moved)
        return moved, jnp.where(exists & ~is_over, rewards, jnp.nan)

    def done(self, state: State) -> jax.Array:
        """Whether all the steps of the horizon have been taken. With no horizon, that is never so."""
        return jnp.zeros_like(state.clock, bool) if self._tables.horizon is None else state.clock > self._tables.horizon

    def feasible(self, state: State, actions: jax.Array) -> jax.Array:
        """Whether the actions exist, are available and keep to all of that step's budgets."""
        rows, exists = self._rows(state, actions)
        high, low = lax.reduce(
            tuple(jnp.moveaxis(self._tables.costs[rows], -1, 0)), (jnp.uint32(0),) * 2, _add_with_carry, (0,)
        )
        most_high, most_low = at_clock(self._tables.limits, state.clock).T
        fits = (high < most_high) | ((high == most_high) & (low <= most_low))
        return fits.all() & (self._tables.blank.costs[rows] >= 0).all() & exists.all()

    def context(self, state: State) -> Step:
        """What a `Controller` needs in `init` and `act`."""
        return dynamics.at(replace(self._tables.blank, keys=state.keys), state.clock)

    def _rows(self, state: State, actions: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each arm's row of the tables, and whether its action exists."""
        actions = jnp.asarray(actions)
        if actions.shape != state.states.shape or jnp.issubdtype(actions.dtype, jnp.floating):
            raise InputError(
                f"actions is {actions.dtype}{list(actions.shape)}. Give {len(state.states):,} integers, one per arm."
            )
        blank, actions = self._tables.blank, actions.astype(jnp.int32)
        nearest = jnp.clip(actions, 0, blank.actions - 1)
        return blank.rows(state.states, nearest), nearest == actions

    def tree_flatten(self) -> tuple[tuple[_Tables], None]:
        return (self._tables,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[_Tables]) -> "Environment":
        environment = cls.__new__(cls)
        (environment._tables,) = children
        return environment


def _add_with_carry(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The sum of two 64-bit numbers, each held as its high and low halves."""
    low = left[1] + right[1]
    return left[0] + right[0] + (low < left[1]).astype(jnp.uint32), low
