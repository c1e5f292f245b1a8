"""A setup: all that runs with different N and seeds have in common, and the tables that are made from it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from rbjax.engines import measures
from rbjax.engines.timed_values import TimedValues
from rbjax.memo import Memo
from rbjax.policies.interface import Controller
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.relaxation.solution import Relaxation, start_matters

T = TypeVar("T")
Values = measures.PoissonSolution | TimedValues


def same_from_any_start(make: Callable[..., T]) -> Callable[..., T]:
    """Marks a table that setups which differ only in their start can share."""
    vars(make)["ignores_start"] = True
    return make


@dataclass(frozen=True, eq=False)
class Setup:
    """A problem with its `relaxation`, a controller and a start.

    `solve_values` comes from the objective, and gives the values from which the control variates are made. `label` is
    the policy's name in the study. `origin` is the setup from which this one differs only in its start, if any.
    """

    problem: Problem
    relaxation: Relaxation
    controller: Controller
    start: Start
    solve_values: Callable[["Setup"], Values]
    label: str = ""
    origin: "Setup | None" = None
    _tables: Memo = field(default_factory=Memo, init=False, repr=False)

    def derived(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(self, *arguments)`, worked out once."""
        owner = self.owner(make)
        return owner._tables.get((make, arguments), lambda: make(owner, *arguments))

    def owner(self, make: Callable[..., Any]) -> "Setup":
        """The setup that keeps what `make` gives for this one."""
        return self.origin if self.origin is not None and getattr(make, "ignores_start", False) else self

    def starting(self, start: Start) -> "Setup":
        """The same from another start."""
        return replace(self, start=start, origin=self)

    @property
    def single_arm_policy(self) -> np.ndarray:
        """[M, S, A], or [T, M, S, A] if the problem is timed: the controller's, or else the LP's."""
        followed, problem = self.controller.followed(), self.problem
        if followed is None:
            return self.relaxation.single_arm_policy.reshape((-1,) * problem.is_timed + problem.r.shape)
        return np.broadcast_to(followed, (problem.steps, *problem.r.shape)) if problem.is_timed else followed

    def policy_at(self, step: int) -> np.ndarray:
        """[M, S, A]: that policy at one step. The last one goes on past the end."""
        policy = self.single_arm_policy
        return policy[min(step, len(policy) - 1)] if self.problem.is_timed else policy

    def features(self, step: int = 0) -> measures.Features:
        """The integer tables of all that engines add up at a step. In the long run, step 0 stands for all."""
        return self.derived(_features, step)


@same_from_any_start
def has_closed_classes(setup: Setup) -> bool:
    """Whether the start can decide for ever where an arm ends up."""
    return start_matters(setup.problem)


@same_from_any_start
def values(setup: Setup) -> Values:
    """The values of the reward and the costs under the single-arm policy."""
    return setup.solve_values(setup)


@same_from_any_start
def _features(setup: Setup, step: int) -> measures.Features:
    return setup.derived(values).features(step)
