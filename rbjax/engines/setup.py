"""A setup: all that runs with different N and seeds have in common, and the tables that are made from it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from rbjax.engines import measures
from rbjax.memo import Memo
from rbjax.policies.interface import Controller
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.relaxation.solution import Relaxation, start_matters

T = TypeVar("T")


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
    solve_values: Callable[[Problem, np.ndarray], measures.PoissonSolution]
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
        """[M, S, A]: the controller's, or else the LP's."""
        followed = self.controller.followed()
        return self.relaxation.single_arm_policy.reshape(self.problem.r.shape) if followed is None else followed


@same_from_any_start
def has_closed_classes(setup: Setup) -> bool:
    """Whether the start can decide for ever where an arm ends up."""
    return start_matters(setup.problem)


@same_from_any_start
def poisson_solution(setup: Setup) -> measures.PoissonSolution:
    """The values of the reward and the costs under the single-arm policy."""
    return setup.solve_values(setup.problem, setup.single_arm_policy)


@same_from_any_start
def features(setup: Setup) -> measures.Features:
    """The integer tables of all that engines add up."""
    return measures.Features.of(setup.derived(poisson_solution))
