"""A setup: all that runs with different N and seeds have in common, and the tables that are made from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from rbjax.engines.poisson import PoissonSolution
from rbjax.engines.tallies import PayoffTables
from rbjax.engines.timed_values import TimedValues
from rbjax.memo import Memo
from rbjax.policies.interface import Controller, is_built_for, is_built_in
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.relaxation.solution import Guide, Relaxation, relax, start_matters

if TYPE_CHECKING:
    from rbjax.engines.observers import Observer, Recordable

T = TypeVar("T")
Values = PoissonSolution | TimedValues


class Goal(ABC):
    """All that engines ask of an objective."""

    @abstractmethod
    def solve_values(self, setup: "Setup") -> Values:
        """The values under the setup's single-arm policy, from which the control variates are made."""

    @abstractmethod
    def planned_path(self, setup: "Setup") -> np.ndarray:
        """[steps, M, S]: the law of an arm that is never overruled, up to the last step or until it has settled.

        It has no steps unless the LP plans for the setup's start.
        """


def same_from_any_start(make: Callable[..., T]) -> Callable[..., T]:
    """Marks a table that setups which differ only in their start can share."""
    vars(make)["ignores_start"] = True
    return make


@dataclass(frozen=True, eq=False)
class Setup:
    """A problem with its `guide` and its `objective`, a controller, a start, and what the user is `recording`.

    `label` is the policy's name in the study. `parent` is the setup from which this one differs only in its start.
    """

    problem: Problem
    guide: Guide
    controller: Controller
    start: Start
    objective: Goal
    label: str = ""
    recording: Mapping[str, "Recordable"] = field(default_factory=dict)
    parent: "Setup | None" = None
    _tables: Memo = field(default_factory=Memo, init=False, repr=False)

    def derived(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(self, *arguments)`, worked out once."""
        owner = self.owner(make)
        return owner._tables.get((make, arguments), lambda: make(owner, *arguments))

    def owner(self, make: Callable[..., Any]) -> "Setup":
        """The setup that keeps what `make` gives for this one."""
        return self.parent if self.parent is not None and getattr(make, "ignores_start", False) else self

    def starting(self, start: Start) -> "Setup":
        """The same from another start, where nothing is recorded."""
        return replace(self, start=start, recording={}, parent=self)

    @property
    def relaxation(self) -> Relaxation:
        """The problem's LP. Engines never ask for it, so they can run while it is being solved."""
        return self.derived(_relaxation)

    @property
    def traits(self) -> Traits:
        """The controller's. A user's subclass may act otherwise, so it inherits no fast path."""
        traits = self.controller.engine_traits
        if traits.keeps_to_the_lp and not is_built_for(self.controller, self.problem):
            traits = traits._replace(keeps_to_the_lp=False)
        return traits if is_built_in(self.controller) else traits._replace(has_fixed_order=False, priorities=None)

    @property
    def observers(self) -> dict[str, "Observer"]:
        """What is recorded of single arms."""
        return {name: each for name, each in self.recording.items() if not isinstance(each, type)}

    @property
    def table_steps(self) -> int:
        """T, the length of the tables' first axis. The last step's hold from then on, so in the long run it is 1."""
        return len(self.guide.policy)

    @property
    def policy_by_step(self) -> np.ndarray:
        """[T, M, S, A]: the controller's single-arm policy, or else the guide's."""
        followed = self.controller.followed()
        return self.guide.policy if followed is None else np.broadcast_to(followed, self.guide.policy.shape)

    def policy_at(self, step: int) -> np.ndarray:
        """[M, S, A]: that policy at one step."""
        return self.policy_by_step[min(step, self.table_steps - 1)]

    @property
    def payoff_tables(self) -> PayoffTables:
        """The integer tables of all that engines add up."""
        return self.derived(payoff_tables)


@same_from_any_start
def _relaxation(setup: Setup) -> Relaxation:
    return relax(setup.problem)


@same_from_any_start
def has_closed_classes(setup: Setup) -> bool:
    """Whether the start can decide for ever where an arm ends up."""
    return start_matters(setup.problem)


@same_from_any_start
def values(setup: Setup) -> Values:
    """The values of the reward and the costs under the single-arm policy."""
    return setup.objective.solve_values(setup)


@same_from_any_start
def payoff_tables(setup: Setup) -> PayoffTables:
    """Of those values."""
    return setup.derived(values).tables()
