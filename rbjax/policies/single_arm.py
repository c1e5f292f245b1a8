"""What the policies that follow a single-arm policy have in common."""

from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import choose
from rbjax.policies.interface import Policy
from rbjax.policies.step import Step
from rbjax.problems import validation
from rbjax.problems.model import Problem
from rbjax.relaxation.solution import relax
from rbjax.relaxation.unvisited import RULES
from rbjax.sampling import alias
from rbjax.sampling.fusion import at_step

_SOLVER_NOISE = 1e-7  # By which a probability that a solver found may lie outside [0, 1].


@dataclass(frozen=True, eq=False, kw_only=True)
class Following(Policy):
    """Follows `single_arm_policy`, or by default the LP's, with the rule `unvisited` where μ(s) = 0.

    `single_arm_policy` is [S, A], or with two actions [S], the chance of the active one. It takes a
    leading M axis when the problem does. With a horizon or a discount it may also be [T, S, A].
    """

    unvisited: str = "return"
    single_arm_policy: ArrayLike | None = None

    def __post_init__(self) -> None:
        choose("rule for unvisited states", self.unvisited, RULES)

    def probabilities(self, problem: Problem) -> np.ndarray:
        """[M, S, A], or [T, M, S, A] for a timed problem."""
        full = (problem.steps, *problem.shape) if problem.is_timed else problem.shape
        if self.single_arm_policy is None:
            return relax(problem, unvisited=self.unvisited).single_arm_policy.reshape(full)
        name, shape = "single_arm_policy", problem.given_shape
        values = validation.numeric(name, self.single_arm_policy)
        validation.reject(name, values, np.abs(values - 0.5) > 0.5 + _SOLVER_NOISE, "A probability lies in [0, 1].")
        values = np.clip(values, 0, 1)
        if problem.actions == 2 and values.shape == shape[:-1]:
            values = np.stack([1 - values, values], axis=-1)
        if not problem.is_timed or values.shape != (problem.steps, *shape):
            values = validation.shaped(name, values, shape, f"[{'M, ' * bool(problem.population)}S, A]")
        if problem.available is not None:
            available = problem.as_given(problem.available)
            validation.reject(name, values, (values > _SOLVER_NOISE) & ~available, "That action is unavailable.")
            values = values * available
        values = validation.distributions(name, values)
        return np.broadcast_to(values if problem.population else values[..., None, :, :], full)


def varies_by_step(policy: np.ndarray | None) -> bool:
    """Whether a single-arm policy has a first axis of steps."""
    return policy is not None and policy.ndim == 4


def on_average(policy: np.ndarray) -> np.ndarray:
    """[M, S, A]: its mean over any steps, which allows each action that some step does."""
    return policy.mean(axis=0) if varies_by_step(policy) else policy


def action_table(policy: np.ndarray) -> np.ndarray:
    """The alias table of a single-arm policy: [T or 1, M·S, columns]."""
    table = alias.alias_table(policy)
    return table.reshape(len(policy) if varies_by_step(policy) else 1, -1, table.shape[1])


def ideal_actions(table: np.ndarray, flat_states: jax.Array, step: Step) -> jax.Array:
    """Draws from an `action_table`. Every policy uses the same words for this."""
    return alias.draw_each(*at_step(table, step.time, flat_states), step.stream(0), step.clock)
