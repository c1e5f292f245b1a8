"""Set optimisation (Hong, Xie, Chen and Wang, arXiv 2402.05689).

It acts as set expansion does, but chooses its focus set afresh at each step, by a small cone program. So it has no
memory. With Q = P_π − 1μ and W = Σₖ Qᵏ(Qᵏ)ᵀ, the set z of size m minimises ‖z − mμ‖_W + (2‖W‖₂ + 0.1)(1 − m), among the
sets that keep set expansion's slack.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.errors import InputError
from rbjax.policies.counting.host import call_host
from rbjax.policies.counting.rounding import solved_set
from rbjax.policies.interface import Controller
from rbjax.policies.set_expansion import FocusRule
from rbjax.policies.single_arm import Following
from rbjax.policies.step import Step
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem, require_bandit, require_long_run
from rbjax.relaxation.chains import under
from rbjax.relaxation.cones import BestFocus, gauge
from rbjax.relaxation.diagnostics import diagnose
from rbjax.relaxation.solution import relax


@dataclass(frozen=True, eq=False, kw_only=True)
class SetOptimization(Following):
    """Protects the set of arms that best trades its size against its distance from stationary.

    Args:
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        single_arm_policy: Your own π in place of the LP's: [S, A], or the chance of being active in each state.

    Example:
        >>> agent = rbjax.Agent(rbjax.load("three-state"), rbjax.policies.SetOptimization(), arms=5)
        >>> agent.act([2, 0, 2, 0, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def build(self, problem: Problem) -> Controller:
        require_long_run(problem, "SetOptimization")
        require_bandit(problem, "SetOptimization", identical=True)
        policy, alpha = self.probabilities(problem), problem.budgets_per_arm[0]
        mu = relax(problem).y.sum(axis=-1).ravel()
        if warning := diagnose(problem, policy).warning:
            raise InputError(f"set_optimization has no norm to use on {problem.name}. {warning} Use set_expansion.")
        weights, scaling = gauge(under(policy, problem.P)[0] - mu, mu)
        beta = np.float64(min(alpha, 1 - alpha))
        program = BestFocus(scaling, mu, beta, 2 * np.linalg.norm(weights, 2) + 0.1)
        return BestFocusRule.of(policy, mu=mu, beta=beta, program=program)


class BestFocusRule(FocusRule):
    """Solves the `program` on the host."""

    program: BestFocus = field(metadata={"static": True})

    @property
    def engine_traits(self) -> Traits:
        return super().engine_traits._replace(calls_host=True, work_of_a_step=10**5)

    def focus(self, inside: jax.Array, everyone: jax.Array, arms: jax.Array, most_halvings: int = 0) -> jax.Array:
        program = self.program

        def solve(counts: np.ndarray) -> list[np.ndarray]:
            return [each.sum() * program.within(each / each.sum()) if each.sum() > 0 else each for each in counts]

        return solved_set(call_host(solve, everyone, everyone), everyone)

    def act(self, memory: jax.Array, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        return super().act(jnp.zeros_like(memory), states, step)
