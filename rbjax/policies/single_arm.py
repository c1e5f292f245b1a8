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


@dataclass(frozen=True, eq=False, kw_only=True)
class Following(Policy):
    """Follows `single_arm_policy`, or by default the LP's, with the rule `unvisited` where μ(s) = 0.

    `single_arm_policy` is [S, A], or with two actions [S], the chance of the active one. It takes a
    leading M axis when the problem does.
    """

    unvisited: str = "return"
    single_arm_policy: ArrayLike | None = None

    def __post_init__(self) -> None:
        choose("rule for unvisited states", self.unvisited, RULES)

    def probabilities(self, problem: Problem) -> np.ndarray:
        """[M, S, A]."""
        if self.single_arm_policy is None:
            return relax(problem, unvisited=self.unvisited).single_arm_policy.reshape(problem.r.shape)
        name, shape = "single_arm_policy", problem.rewards.shape
        values = validation.numeric(name, self.single_arm_policy)
        if problem.actions == 2 and values.shape == shape[:-1]:
            validation.reject(name, values, (values < 0) | (values > 1), "A probability lies in [0, 1].")
            values = np.stack([1 - values, values], axis=-1)
        values = validation.shaped(name, values, shape, f"[{'M, ' * bool(problem.population)}S, A]")
        return validation.distributions(name, values).reshape(problem.r.shape)


def ideal_actions(table: np.ndarray, flat_states: jax.Array, step: Step) -> jax.Array:
    """Draws from the alias table of a single-arm policy. Every policy uses the same words for this."""
    return alias.draw_each(table, flat_states, step.stream(0), step.clock)
