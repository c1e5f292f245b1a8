"""One replication, watched step by step."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines import agent, dynamics
from rbjax.engines.environment import Environment, State
from rbjax.engines.tracing import traced_code
from rbjax.errors import InputError, whole_number
from rbjax.objectives.settings import MAX_STEPS
from rbjax.policies.interface import Controller
from rbjax.policies.single_arm import ideal_actions
from rbjax.problems.model import Problem
from rbjax.sampling.alias import alias_table
from rbjax.studies import cells as grid

MAX_FRAMES = 10_000
_BANDS = 500
_ARM_STEPS_PER_CALL = 2**24


@dataclass(frozen=True, repr=False)
class Trace:
    """Each frame averages the steps from its entry of `times` to the next. Shares are of all N arms.

    `histogram` and `following` are [frames, S]: the arms in each state, and those of them whose action was
    their ideal one, as drawn from the single-arm policy. `following_by_id` is [frames, bands]: the share that
    follow, in each of up to 500 bands of consecutive IDs. `budget_use` is [frames, K].
    """

    problem: str
    policy: str
    arms: int
    steps: int
    upper_bound: float
    times: np.ndarray
    histogram: np.ndarray
    following: np.ndarray
    following_by_id: np.ndarray
    reward: np.ndarray
    budget_use: np.ndarray

    @property
    def share_following(self) -> np.ndarray:
        return self.following.sum(axis=1)

    def __repr__(self) -> str:
        return (
            f"Trace of {self.policy} on {self.problem}: N = {self.arms:,}, {self.steps:,} steps in {len(self.times)} "
            f"frames. In the last, the reward is {self.reward[-1]:.4g} and {self.share_following[-1]:.1%} follow."
        )


def trace(
    problem: Problem,
    policy: Any = "id",
    arms: int | None = None,
    *,
    steps: int = 1000,
    frames: int = 200,
    start: Any = None,
    seed: int = 0,
    unvisited: str | None = None,
) -> Trace:
    """Simulates one replication arm by arm, with no burn-in. Memory depends on `frames`, not on `steps`."""
    cell, steps = grid.single(problem, policy, arms, unvisited), whole_number("steps", steps, 1, MAX_STEPS)
    edges = np.linspace(0, steps, min(whole_number("frames", frames, 1, MAX_FRAMES), steps) + 1).round().astype(int)
    setup, arms, bands = cell.setup(start), cell.arms, min(cell.arms, _BANDS)
    worker, keys = agent.one_replication(seed, arms)
    longest, recorded = max(1, _ARM_STEPS_PER_CALL // arms), []
    with jax.enable_x64(True):
        environment = Environment(setup.problem, arms, "stationary" if start is None else start)
        costs = setup.problem.c.reshape(len(setup.problem.c), -1).T
        constants = worker.put((environment, setup.controller, alias_table(setup.single_arm_policy), costs))
        code = traced_code(setup.controller, setup.problem, arms, arms).program_key
        held = worker.call(_begin, *constants[:2], keys, code=code)
        for length in np.diff(edges):
            totals: Any = 0
            for done in range(0, length, longest):
                held, more, (fault, when) = worker.call(
                    _watch, held, *constants, min(longest, int(length) - done), bands=bands, code=code
                )
                if fault:
                    raise InputError(
                        f"At step {when} with N = {arms:,}, {cell.policy_label} {dynamics.FAULTS[int(fault)]}."
                    )
                totals = totals + np.asarray(more)
            recorded.append(totals / length)
    states = setup.problem.states
    counts, by_band, reward, use = np.split(np.array(recorded), np.cumsum([2 * states, bands, 1]), axis=1)
    counts = counts.reshape(-1, states, 2) / arms
    return Trace(
        problem=cell.problem_label,
        policy=cell.policy_label,
        arms=arms,
        steps=steps,
        upper_bound=setup.bound(arms).upper_bound,
        times=edges[:-1],
        histogram=counts.sum(axis=-1),
        following=counts[..., 1],
        following_by_id=by_band / np.diff(-(-np.arange(bands + 1) * arms // bands)),
        reward=reward[:, 0] / arms,
        budget_use=use / arms,
    )


def _begin(environment: Environment, controller: Controller, keys: jax.Array) -> tuple[State, Any]:
    state = environment.from_keys(keys)
    return state, agent.first_memory(environment, controller, state)


def _watch(
    held: tuple[State, Any],
    environment: Environment,
    controller: Controller,
    ideal_table: np.ndarray,
    costs: jax.Array,
    steps: int,
    *,
    bands: int,
) -> tuple[tuple[State, Any], jax.Array, jax.Array]:
    """Also returns the totals side by side, and the first fault with its step."""
    shape = environment.context(held[0])

    def step(_: jax.Array, carried: tuple) -> tuple:
        (state, memory), totals, first_fault = carried
        context = environment.context(state)
        actions, memory, fault = agent.act(environment, controller, state, memory)
        follows = (actions == ideal_actions(ideal_table, context.flat(state.states), context)).astype(jnp.int32)
        moved, rewards = environment.step(state, actions)
        seen = [
            jnp.bincount(2 * state.states + follows, length=2 * shape.states),
            jnp.bincount(
                controller.places(memory, context).astype(jnp.int64) * bands // shape.width, follows, length=bands
            ),
            rewards.sum(keepdims=True),
            costs[context.rows(state.states, actions)].sum(axis=0),
        ]
        first_fault = jnp.where(first_fault[0] > 0, first_fault, jnp.stack([fault, context.time]))
        return (moved, memory), totals + jnp.concatenate(seen), first_fault

    totals = jnp.zeros(2 * shape.states + bands + 1 + costs.shape[1])
    return lax.fori_loop(0, steps, step, (held, totals, jnp.zeros(2, jnp.int32)))
