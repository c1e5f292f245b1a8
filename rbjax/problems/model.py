"""One model for every problem: M kinds of arm, S states, A actions and K budgets.

A restless bandit is the case A = 2, K = 1, in which action 1 costs one unit.
"""

import copy
import hashlib
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rbjax.arguments import given
from rbjax.errors import InputError, choose, whole_number
from rbjax.memo import Memo
from rbjax.problems import names, timing, validation
from rbjax.problems.arms import Given, arms_of
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.rebuilding import rebuilt
from rbjax.problems.start import StartLike, listed_arms, own_start, start_of_kinds

CONSTRAINTS = ("at_most", "exactly")
REPLACEABLE = ("budget_fraction", "budget", "constraint", "horizon", "discount", "start", "draw_start")
POPULATIONS = ("types", "individuals")
# A budget times this lets ten costs of 0.1 fit a budget of 1, and makes 0.29 × 100 = 28.999… into 29.
BUDGET_ALLOWANCE = 1 + 1e-14
_SOLUTIONS_KEPT = 16
_DEFAULT_ARMS = 1000


class Problem:
    """What `RestlessBandit` and `WeaklyCoupledMDP` share. Problems are immutable.

    `P` [M, S, A, S], `r` [M, S, A] and `c` [K, M, S, A] always have the M axis. `transitions`,
    `rewards` and `costs` have it only with a population. `available` [M, S, A] and `has_state` [M, S] are None if they
    would be true everywhere.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> isinstance(problem, rbjax.Problem), problem.states, problem.P.shape
        (True, 3, (1, 3, 2, 3))
    """

    P: np.ndarray
    r: np.ndarray
    c: np.ndarray
    budgets_per_arm: np.ndarray
    fractions: np.ndarray
    constraint: str
    population: str | None
    name: str
    available: np.ndarray | None
    has_state: np.ndarray | None
    state_names: np.ndarray | None
    action_names: np.ndarray | None
    type_names: np.ndarray | None
    # Whether `r` holds the means of rewards that were given for each next state.
    has_rewards_by_move: bool
    # The single values that `load` was given, which become columns of a study.
    parameters: dict[str, Any]
    # A whole number of active arms, whatever N is. `first` turns it into a share.
    budget: int | None = None
    horizon: int | None = None
    discount: float | None = None
    # The problem's own start, as the user gave it.
    start: str | int | np.ndarray | None = None
    # Whether a timed problem's arms draw their starts independently. Otherwise they are dealt out.
    draw_start: bool = False
    # Set if the states record the past only for so many steps, which no horizon may then pass.
    longest_horizon: int | None = None
    # Where the LP starts: [M, S]. In the long run it is set only if it decides which closed classes the arms can reach.
    start_distribution: np.ndarray | None = None
    # Costly things that were worked out for this problem, or for one made from it. Their keys hold its fingerprint.
    solutions: Memo

    def _set(self, **values: Any) -> None:
        for value in values.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Problems are immutable, so {name} cannot be set. Make a new problem.")

    def _set_arms(self, given: Given, population: object, fractions: object, budgets: int | None, name: str) -> None:
        typed = population is not None
        self._set(solutions=Memo(capacity=_SOLUTIONS_KEPT), name=name, parameters={})
        self._set(population=choose("population", population, POPULATIONS) if typed else None)
        self._set(**arms_of(given, typed=typed, budgets=budgets)._asdict())
        shares = np.full(self.types, 1 / self.types)
        if fractions is not None:
            if not self.has_shares:
                raise InputError("fractions needs population 'types'. Set that, or remove fractions.")
            ordered = names.in_order("fractions", fractions, self.type_names)
            shares = validation.distributions("fractions", validation.shaped("fractions", ordered, shares.shape, "[M]"))
        self._set(fractions=shares)

    def _set_objective(self, horizon: object, discount: object, start: object, draw_start: object) -> None:
        self._set(horizon=timing.checked_horizon(horizon), discount=timing.checked_discount(discount))
        self._set(start=own_start(start, self), draw_start=validation.flag("draw_start", draw_start))
        if self.longest_horizon and not (self.is_timed and self.steps <= self.longest_horizon):
            raise InputError(
                f"{self.name} was built for a horizon of {self.longest_horizon}, and has no states for later steps. "
                f'Build it for the horizon that you want: rbjax.load("{self.name}", horizon=...), or --set horizon=....'
            )
        if self.is_timed:
            timing.require_within_limits(self.horizon, self.discount, self.r.size, int(np.count_nonzero(self.P)))

    def _with(self, **values: Any) -> Self:
        changed = copy.copy(self)
        for derived in ("fingerprint", "reward_size"):
            vars(changed).pop(derived, None)
        changed._set(**values)
        return changed

    @property
    def types(self) -> int:
        """M, the number of kinds of arm."""
        return self.P.shape[0]

    @property
    def states(self) -> int:
        """S."""
        return self.P.shape[1]

    @property
    def actions(self) -> int:
        """A."""
        return self.P.shape[2]

    @property
    def transitions(self) -> np.ndarray:
        """[S, A, S], or [M, S, A, S] with a population."""
        return self.as_given(self.P)

    @property
    def rewards(self) -> np.ndarray:
        """[S, A], or [M, S, A] with a population. An unavailable action has −∞."""
        return self.as_given(self.r if self.available is None else np.where(self.available, self.r, -np.inf))

    @property
    def costs(self) -> np.ndarray:
        """[K, S, A], or [K, M, S, A] with a population."""
        return self.c if self.population else self.c[:, 0]

    @property
    def spends_exactly(self) -> bool:
        """Whether the whole budget must be used at every step."""
        return self.constraint == "exactly"

    @property
    def has_individuals(self) -> bool:
        """Whether the kinds are a list of single arms, of which N arms are the first N."""
        return self.population == "individuals"

    @property
    def has_shares(self) -> bool:
        """Whether the kinds come in the shares `fractions`."""
        return self.population == "types"

    @property
    def is_timed(self) -> bool:
        """Whether it has a horizon or a discount. Otherwise the objective is the long-run average."""
        return self.horizon is not None or self.discount is not None

    @property
    def steps(self) -> int:
        """T, the number of steps that count in a timed problem."""
        return timing.steps_that_count(self.horizon, self.discount)

    @property
    def weights(self) -> np.ndarray:
        """[T]: how much each step of a timed problem counts."""
        return (self.discount or 1.0) ** np.arange(self.steps)

    @cached_property
    def unit_cost(self) -> bool:
        """Whether the one budget counts the arms that take action 1 of two."""
        return self.actions == 2 and len(self.c) == 1 and bool((self.c == [0, 1]).all())

    @cached_property
    def reward_size(self) -> float:
        """The size of the largest reward, leaving out prohibitive penalties and the like."""
        return float(ordinary_size(self.r))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two problems just when they are the same mathematically."""
        digest = hashlib.sha256(repr((self.c.shape, self.constraint, self.population)).encode())
        for array in (self.P, self.r, self.c, self.budgets_per_arm, self.fractions):
            digest.update(np.ascontiguousarray(array).data)
        for flags in (self.available, self.has_state):
            digest.update(b"" if flags is None else repr(flags.shape).encode() + flags.tobytes())
        digest.update(b"" if self.budget is None else f"budget {self.budget}".encode())
        if self.is_timed or self.start is not None:
            start = np.asarray(self.start if isinstance(self.start, np.ndarray) else str(self.start))
            digest.update(repr((self.horizon, self.discount, start.dtype.kind)).encode() + start.tobytes())
        digest.update(b"drawn" if self.draw_start and self.is_timed else b"")
        if self.start_distribution is not None:
            digest.update(np.ascontiguousarray(self.start_distribution).data)
        return digest.hexdigest()

    def replace(
        self,
        *,
        transitions: Any = None,
        rewards: Any = None,
        costs: Any = None,
        available: ArrayLike | None = None,
        axes: str | None = None,
        fractions: ArrayLike | None = None,
        budgets_per_arm: ArrayLike | None = None,
        budget_fraction: float | None = None,
        budget: int | None = None,
        constraint: str | None = None,
        horizon: float | None = None,
        discount: float | None = None,
        start: StartLike | None = None,
        draw_start: bool | None = None,
    ) -> Self:
        """A copy with these keywords of its class changed, and checked as the class checks them. What is None stays.

        `horizon=math.inf` takes the horizon away, and `discount=1` the discount. `axes` is the layout of new
        `transitions`, and of new rewards by the next state. An unavailable action stays so unless `available` is given.
        Rewards by the next state are kept only as their means, so new transitions need them again.

        Example:
            >>> problem = rbjax.load("three-state")
            >>> problem.replace(rewards=[0, 1, 2], horizon=5).rewards.tolist()
            [[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]]
        """
        arrays = given(transitions=transitions, rewards=rewards, costs=costs, available=available, axes=axes)
        arrays |= given(fractions=fractions, budgets_per_arm=budgets_per_arm)
        spending = given(budget_fraction=budget_fraction, budget=budget, constraint=constraint)
        objective = given(horizon=horizon, discount=discount, start=start, draw_start=draw_start)
        changed = self._rebuilt(arrays | spending | objective) if arrays else self
        if spending:
            changed = changed._with_budget(budget_fraction, budget, constraint)
        if objective:
            changed = changed._with(start_distribution=None)
            kept = {name: getattr(self, name) for name in ("horizon", "discount", "start", "draw_start")}
            changed._set_objective(**kept | objective)
        return changed

    def _rebuilt(self, changes: dict[str, Any]) -> Self:
        changed = rebuilt(self, changes)
        by_move = (changed if "rewards" in changes else self).has_rewards_by_move
        return changed._with(
            parameters=self.parameters, longest_horizon=self.longest_horizon, has_rewards_by_move=by_move
        )

    def _with_budget(self, fraction: object, budget: object, constraint: object) -> Self:
        raise InputError(
            f"budget, budget_fraction and constraint apply to restless bandits, and {self.name} is a weakly "
            "coupled MDP. Change its budgets_per_arm instead."
        )

    def in_the_long_run(self) -> Self:
        """The same arms and budgets with no horizon, discount or start."""
        if not self.is_timed and self.start is None:
            return self
        return self._with(horizon=None, discount=None, start=None, start_distribution=None)

    def built_for_its_horizon(self) -> Self:
        """The same problem, which refuses any longer horizon."""
        return self._with(longest_horizon=self.horizon)

    def with_rewards(self, rewards: np.ndarray) -> Self:
        """The same problem with other rewards [M, S, A]."""
        return self._with(r=rewards)

    def starting_from(self, distribution: np.ndarray) -> Self:
        """The problem whose LP allows only what arms can reach from `distribution` [M, S]."""
        return self._with(start_distribution=distribution)

    def loaded_with(self, parameters: dict[str, Any]) -> Self:
        """The same problem, which remembers these as its `parameters`."""
        return self._with(parameters=parameters)

    def with_every_state(self) -> Self:
        """The same, where an arm may also start in the copies that stand for the states that its kind lacks."""
        return self if self.has_state is None else self._with(has_state=None)

    def as_given(self, array: np.ndarray) -> np.ndarray:
        """Drops the leading M axis, unless the problem was stated with one."""
        return array if self.population else array[0]

    def budgets(self, arms: int) -> np.ndarray:
        """What N arms may spend in a step, for each budget."""
        total = self.budgets_per_arm * arms if self.budget is None else np.array([float(self.budget)])
        return np.minimum(np.floor(total * BUDGET_ALLOWANCE), arms) if self.unit_cost else total

    @property
    def listed_arms(self) -> int | None:
        """How many arms it lists, as individuals or by each one's start, if it does."""
        return self.types if self.has_individuals else listed_arms(self.start, self)

    def arms_or_default(self, arms: object, start: object = None) -> int:
        """N as the user gave it. By default it is the number of arms that `start` or the problem lists, or 1,000."""
        if arms is not None:
            return whole_number("arms", arms, 1, validation.MAX_ARMS)
        listed = listed_arms(start, self) or self.listed_arms
        if self.budget is not None and not listed:
            raise InputError(
                f"The budget of {self.name} is {self.budget:,} arms, so this needs to know how many arms there are. "
                "Give arms (--arms), or give the budget as budget_fraction."
            )
        return listed or _DEFAULT_ARMS

    def first(self, arms: int) -> Self:
        """The problem from which the policy for N arms is made."""
        if self.has_individuals and arms > self.types:
            raise InputError(f"arms is {arms:,}, but the problem lists only {self.types:,} individuals.")
        problem = self.kinds(slice(arms)) if self.has_individuals and arms < self.types else self
        if self.budget is None:
            return problem
        if self.budget > arms:
            raise InputError(
                f"budget is {self.budget:,}, but there are only {arms:,} arms. Lower it, or use more arms."
            )
        return problem._with(budget=None, budgets_per_arm=np.array([self.budget / arms]))

    def with_budget_per_arm(self, arms: object = None, start: object = None) -> Self:
        """For work that needs N only to turn a whole number of active arms into a share."""
        return self if self.budget is None else self.first(self.arms_or_default(arms, start))

    def kinds(self, part: slice | np.ndarray) -> Self:
        """The problem with only some kinds of arm, or with them in another order."""
        shares = self.fractions[part] if self.has_shares else np.ones(len(self.P[part]))
        by_kind = given(P=self.P, r=self.r, available=self.available, has_state=self.has_state)
        by_kind |= given(start_distribution=self.start_distribution, type_names=self.type_names)
        arrays = {name: array[part] for name, array in by_kind.items()} | {"c": self.c[:, part]}
        return self._with(**arrays, fractions=shares / shares.sum(), start=start_of_kinds(self, part))

    def type_counts(self, arms: int) -> np.ndarray:
        """Whole arms of each kind, by largest remainder."""
        shares = self.fractions * arms
        counts = np.floor(shares + 1e-9).astype(np.int64)
        counts[np.argsort(counts - shares, kind="stable")[: arms - counts.sum()]] += 1
        return counts

    def arm_types(self, arms: int) -> np.ndarray:
        """The kind of each arm, in the user's order."""
        counts = self.first(arms).type_counts(arms)
        return np.repeat(np.arange(len(counts), dtype=np.int32), counts)

    def as_simulated(self, arms: int) -> Self:
        """The problem with the population and budgets that N arms really have: its LP is the valid bound."""
        problem = self.first(arms)
        budgets = problem.budgets(arms) / arms if self.unit_cost else self.budgets_per_arm
        return problem._with(fractions=problem.type_counts(arms) / arms, budgets_per_arm=budgets)

    def to_dict(self) -> dict[str, Any]:
        """The keys and values of the problem's file."""
        data: dict[str, Any] = {"axes": "sas", "transitions": self.transitions, "rewards": self.rewards}
        data |= given(population=self.population, fractions=self.fractions if self.has_shares else None)
        data |= given(has_state=self.has_state, type_names=self.type_names)
        data |= given(state_names=self.state_names, action_names=self.action_names)
        data |= given(horizon=self.horizon, discount=self.discount, start=self.start)
        return data | given(draw_start=self.draw_start or None)

    def summary(self) -> dict[str, Any]:
        """What a result's provenance says of the problem."""
        return {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "types": self.types,
            "states": self.states,
            "actions": self.actions,
            "budgets_per_arm": self.budgets_per_arm.tolist(),
            "constraint": self.constraint,
        } | given(budget=self.budget, horizon=self.horizon, discount=self.discount, draw_start=self.draw_start or None)

    def __repr__(self) -> str:
        budgets = ", ".join(f"{budget:g}" for budget in self.budgets_per_arm) + " per arm"
        budgets = budgets if self.budget is None else f"{self.budget:,} active"
        actions = f"{self.actions} actions" + " (not all available)" * (self.available is not None)
        kinds = f"{self.types:,} {self.population}, " if self.population else ""
        objective = given(horizon=self.horizon, discount=self.discount)
        timed = "".join(f", {name} {value}" for name, value in objective.items())
        return (
            f"{type(self).__name__}({self.name!r}: {kinds}{self.states} states, {actions}, "
            f"{self.constraint} {budgets}{timed})"
        )


def require_problem(problem: object) -> Problem:
    """`problem`, if it is one."""
    if not isinstance(problem, Problem):
        raise InputError(
            f"Expected a problem, but got {problem!r:.60}. Use rbjax.load(name or path), "
            "rbjax.RestlessBandit(...) or rbjax.WeaklyCoupledMDP(...)."
        )
    return problem


def require_bandit(
    problem: Problem, user: str, *, identical: bool = False, remedy: str = "Use id or random_tiebreak."
) -> None:
    """Refuses any other problem, in a message that names the `user` of this function."""
    if not problem.unit_cost:
        raise InputError(
            f"{user} needs a restless bandit (two actions, and one budget that counts active arms), "
            f"and {problem.name} is not one. {remedy}"
        )
    if identical and problem.types > 1:
        raise InputError(f"{user} needs identical arms, and {problem.name} has {problem.types:,} kinds. {remedy}")


def require_long_run(problem: Problem, user: str, remedy: str = "Use id, lp_index or lp_update.") -> None:
    """Refuses a timed problem, in a message that names the `user` of this function."""
    if problem.is_timed:
        has = "a discount" if problem.horizon is None else "a horizon"
        raise InputError(f"{user} is defined only for the long-run average, and {problem.name} has {has}. {remedy}")
