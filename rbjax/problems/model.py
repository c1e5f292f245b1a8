"""One model for every problem: M kinds of arm, S states, A actions and K budgets.

A restless bandit is the case A = 2, K = 1, in which action 1 costs one unit.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rbjax.arguments import given
from rbjax.errors import InputError, choose, whole_number
from rbjax.memo import Memo
from rbjax.problems import beliefs, names, observed, timetable, timing, validation
from rbjax.problems.arms import Given, arms_of
from rbjax.problems.data import ProblemData
from rbjax.problems.rebuilding import rebuilt
from rbjax.problems.start import StartLike, listed_arms, own_start, start_of_kinds
from rbjax.problems.timetable import BUDGET_KEYS, Timetable, keyed

CONSTRAINTS = ("at_most", "exactly")
_OVER_TIME = ("transitions_by_step", "rewards_by_step", "budgets_per_arm_by_step", "terminal_rewards")
_OBJECTIVE = ("horizon", "discount", "start", "draw_start")
REPLACEABLE = (*BUDGET_KEYS, "constraint", *_OBJECTIVE, *_OVER_TIME)
POPULATIONS = ("types", "individuals")
# A budget times this lets ten costs of 0.1 fit a budget of 1, and makes 0.29 × 100 = 28.999… into 29.
BUDGET_ALLOWANCE = 1 + 1e-14
_SOLUTIONS_KEPT = 16
_DEFAULT_ARMS = 1000


class Problem(ProblemData):
    """What `RestlessBandit` and `WeaklyCoupledMDP` share. Problems are immutable.

    `P` [M, S, A, S], `r` [M, S, A] and `c` [K, M, S, A] always have the M axis. `transitions`,
    `rewards` and `costs` have it only with a population. `available` [M, S, A] and `has_state` [M, S] are None if they
    would be true everywhere. Where the steps differ, read `transitions_by_step`, `rewards_by_step` and the like.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> isinstance(problem, rbjax.Problem), problem.states, problem.P.shape
        (True, 3, (1, 3, 2, 3))
    """

    state_names: np.ndarray | None
    action_names: np.ndarray | None
    type_names: np.ndarray | None
    # Each individual's label, by which outcomes can be summed up. It changes no number.
    groups: np.ndarray | None = None
    # How many individuals there were before `first` took some.
    individuals_listed: int | None = None
    # Whether `r` holds the means of rewards that were given for each next state.
    has_rewards_by_move: bool
    # The single values that `load` was given, which become columns of a study.
    parameters: dict[str, Any]
    # Set if the states record the past only for so many steps, which no horizon may then pass.
    longest_horizon: int | None = None
    # Costly things that were worked out for this problem, or for one made from it. Their keys hold its fingerprint.
    solutions: Memo

    def _set_arms(self, given: Given, population: object, fractions: object, budgets: int | None, name: str) -> None:
        typed = population is not None
        self._set(solutions=Memo(capacity=_SOLUTIONS_KEPT), name=name, parameters={})
        self._set(population=choose("population", population, POPULATIONS) if typed else None)
        arms = arms_of(given, typed=typed, budgets=budgets)._asdict()
        no_budgets = np.zeros((1, budgets or 1))
        self._set(timetable=Timetable(arms.pop("P"), arms.pop("r"), no_budgets, None, arms.pop("terminal")), **arms)
        shares = np.full(self.types, 1 / self.types)
        if fractions is not None:
            if not self.has_shares:
                raise InputError("fractions needs population 'types'. Set that, or remove fractions.")
            ordered = names.in_order("fractions", fractions, self.type_names)
            shares = validation.distributions("fractions", validation.shaped("fractions", ordered, shares.shape, "[M]"))
        self._set(fractions=shares)

    def _set_groups(self, groups: Any) -> None:
        if groups is None:
            return
        if not self.has_individuals:
            raise InputError("groups needs population 'individuals'. Set that, or remove groups.")
        labels = validation.unconverted("groups", names.listed(names.in_order("groups", groups, self.type_names)))
        if labels.shape != (self.types,):
            raise InputError(
                f"groups has shape {list(labels.shape)}. Give a label for each of {self.types:,} individuals."
            )
        self._set(groups=labels.astype(str))

    def _set_objective(self, horizon: object, discount: object, start: object, draw_start: object) -> None:
        self._set(horizon=timing.checked_horizon(horizon), discount=timing.checked_discount(discount))
        self._set(start=own_start(start, self), draw_start=validation.flag("draw_start", draw_start))
        if self.longest_horizon and not (self.is_timed and self.steps <= self.longest_horizon):
            raise InputError(
                f"{self.name} was built for a horizon of {self.longest_horizon}, and has no states for later steps. "
                f'Build it for the horizon that you want: rbjax.load("{self.name}", horizon=...), or --set horizon=....'
            )
        if self.timetable.steps > 1:
            timetable.require_length(self.keys_over_time()[0], self.timetable.steps, self.horizon)
        if self.timetable.terminal is not None and self.horizon is None:
            raise InputError("terminal_rewards are earned after the last step, so they need a horizon. Give one.")
        if self.is_timed:
            timing.require_within_limits(self.horizon, self.discount, self.rows, int(np.count_nonzero(self.mean_P)))
            timetable.require_negligible_ending(self.timetable, self.horizon, self.discount)

    def keys_over_time(self) -> list[str]:
        """Those of its keys that are by step."""
        budget = "budget" if self.has_whole_budget else "budget_fraction" if self.unit_cost else "budgets_per_arm"
        tables = zip(
            ("transitions", "rewards", budget), (self.timetable.P, self.timetable.r, self.timetable.b), strict=True
        )
        return [key + timetable.BY_STEP for key, table in tables if len(table) > 1]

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
        transitions_by_step: Any = None,
        rewards_by_step: Any = None,
        budgets_per_arm_by_step: ArrayLike | None = None,
        budget_fraction_by_step: ArrayLike | None = None,
        budget_by_step: ArrayLike | None = None,
        terminal_rewards: Any = None,
    ) -> Self:
        """A copy with these keywords of its class changed, and checked as the class checks them. What is None stays.

        `horizon=math.inf` takes the horizon away, and `discount=1` the discount. `axes` is the layout of new
        `transitions`, and of new rewards by the next state. An unavailable action stays so unless `available` is given.
        Rewards by the next state are kept only as their means, so new transitions need them again. A key that is by
        step takes the place of the plain one, and the other way round.

        Example:
            >>> problem = rbjax.load("three-state")
            >>> problem.replace(rewards=[0, 1, 2], horizon=5).rewards.tolist()
            [[0.0, 0.0], [1.0, 1.0], [2.0, 2.0]]
        """
        arrays = given(transitions=transitions, rewards=rewards, costs=costs, available=available, axes=axes)
        arrays |= given(fractions=fractions, budgets_per_arm=budgets_per_arm)
        arrays |= given(transitions_by_step=transitions_by_step, rewards_by_step=rewards_by_step)
        arrays |= given(budget_by_step=budget_by_step, budget_fraction_by_step=budget_fraction_by_step)
        arrays |= given(budgets_per_arm_by_step=budgets_per_arm_by_step, terminal_rewards=terminal_rewards)
        spending = given(budget_fraction=budget_fraction, budget=budget, constraint=constraint)
        objective = given(horizon=horizon, discount=discount, start=start, draw_start=draw_start)
        if self.hidden and (arrays or objective):
            # The horizon and the start decide how long its chains are.
            return self._rebuilt(arrays | spending | objective | given(start=observed.by_name(start, self)))
        if arrays:
            changed = self._rebuilt(arrays | spending | objective)
        else:
            changed = self._with_budget(budget_fraction, budget, constraint) if spending else self
        if arrays or objective:
            changed = changed._with(start_distribution=None)
            changed._set_objective(**{name: getattr(changed, name) for name in _OBJECTIVE} | objective)
        return changed

    def _rebuilt(self, changes: dict[str, Any]) -> Self:
        changed = rebuilt(self, changes)
        by_move = (changed if {"rewards", "rewards_by_step"} & set(changes) else self).has_rewards_by_move
        return changed._with(
            parameters=self.parameters, longest_horizon=self.longest_horizon, has_rewards_by_move=by_move
        )

    def _with_budget(self, fraction: object, budget: object, constraint: object) -> Self:
        raise InputError(
            f"budget, budget_fraction and constraint apply to restless bandits, and {self.name} is a weakly "
            "coupled MDP. Change its budgets_per_arm instead."
        )

    def in_the_long_run(self) -> Self:
        """The same arms and budgets with no horizon, discount, start or terminal rewards."""
        if self.timetable.steps > 1:
            raise InputError(
                f"{self.name} has {self.keys_over_time()[0]}, so it has no long run and no stationary start. As start, "
                "give a state, a distribution or uniform."
            )
        if not self.is_timed and self.start is None:
            return self
        table = self.timetable._replace(terminal=None)
        return self._with(timetable=table, horizon=None, discount=None, start=None, start_distribution=None)

    def built_for_its_horizon(self) -> Self:
        """The same problem, which refuses any longer horizon."""
        return self._with(longest_horizon=self.horizon)

    def with_rewards(self, rewards: np.ndarray) -> Self:
        """The same problem with these rewards [..., M, S, A] in place of its `r_by_step`."""
        return self._with(timetable=self.timetable._replace(r=rewards.reshape(-1, *self.shape), terminal=None))

    def starting_from(self, distribution: np.ndarray) -> Self:
        """The problem whose LP allows only what arms can reach from `distribution` [M, S]."""
        return self._with(start_distribution=distribution)

    def loaded_with(self, parameters: dict[str, Any]) -> Self:
        """The same problem, which remembers these as its `parameters`."""
        return self._with(parameters=parameters)

    def numbers_of(self, what: str, states: Any) -> Any:
        """`states`, with each name turned into its number. Messages call them `what`."""
        named = self.hidden.as_named(states, beliefs.ages_in(self.states)) if self.hidden else states
        return names.positions(what, named, self.state_names)

    def is_state_name(self, text: str) -> bool:
        """In any letter case."""
        return names.is_name(text, self.state_names) or bool(self.hidden and self.hidden.sighting(text))

    def with_every_step(self) -> Self:
        """The same with no discount, so that its tables by step reach to the horizon."""
        return self._with(discount=None)

    def with_every_state(self) -> Self:
        """The same, where an arm may also start in the copies that stand for the states that its kind lacks."""
        return self if self.has_state is None else self._with(has_state=None)

    def budgets(self, arms: int) -> np.ndarray:
        """[K]: what N arms may spend in a step."""
        return self._only(self.total_budgets(arms), "budgets_per_arm")

    def total_budgets(self, arms: int) -> np.ndarray:
        """[T or 1, K]: what N arms may spend at each step."""
        whole = self.timetable.whole
        total = self.b_by_step * arms if whole is None else self._counting(whole)[:, None].astype(float)
        return self._in_whole_arms(total, arms)

    def _in_whole_arms(self, total: np.ndarray, arms: int) -> np.ndarray:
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
        if self.timetable.whole is not None and not listed:
            raise InputError(
                f"The budget of {self.name} is {_span(self.timetable.whole, ',')} arms, so this needs to know how many "
                "arms there are. Give arms (--arms), or give the budget as budget_fraction."
            )
        return listed or _DEFAULT_ARMS

    def first(self, arms: int) -> Self:
        """The problem from which the policy for N arms is made."""
        if self.has_individuals and arms > self.types:
            raise InputError(f"arms is {arms:,}, but the problem lists only {self.types:,} individuals.")
        problem = self
        if self.has_individuals and arms < self.types:
            problem = self.kinds(slice(arms))._with(individuals_listed=self.individuals_listed or self.types)
        if (whole := self.timetable.whole) is None:
            return problem
        if whole.max() > arms:
            name = "budget" if len(whole) == 1 else f"budget_by_step[{whole.argmax()}]"
            raise InputError(
                f"{name} is {whole.max():,}, but there are only {arms:,} arms. Lower it, or use more arms."
            )
        return problem._with(timetable=problem.timetable._replace(b=whole[:, None] / arms, whole=None))

    def with_budget_per_arm(self, arms: object = None, start: object = None) -> Self:
        """For work that needs N only to turn a whole number of active arms into a share."""
        return self.first(self.arms_or_default(arms, start)) if self.has_whole_budget else self

    def kinds(self, part: slice | np.ndarray) -> Self:
        """The problem with only some kinds of arm, or with them in another order."""
        shares = self.fractions[part] if self.has_shares else np.ones(len(self.fractions[part]))
        by_kind = given(available=self.available, has_state=self.has_state)
        by_kind |= given(start_distribution=self.start_distribution, type_names=self.type_names, groups=self.groups)
        arrays = {name: array[part] for name, array in by_kind.items()} | {"c": self.c[:, part]}
        arrays |= {"timetable": self.timetable.of_kinds(part), "hidden": self.hidden and self.hidden.of_kinds(part)}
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
        table = problem.timetable
        if self.unit_cost:
            table = table._replace(b=self._in_whole_arms(table.b * arms, arms) / arms)
        return problem._with(fractions=problem.type_counts(arms) / arms, timetable=table)

    def to_dict(self) -> dict[str, Any]:
        """The keys and values of the problem's file."""
        if self.hidden:
            start = given(start=observed.by_name(self.start, self))
            return observed.as_stated(self).to_dict() | {"observed": beliefs.WHEN_ACTIVE} | start
        data: dict[str, Any] = {"axes": "sas"} | keyed("transitions", self.as_given_by_step(self.timetable.P))
        data |= keyed("rewards", self.as_given_by_step(self.barred(self.timetable.r)))
        data |= given(terminal_rewards=self.terminal_rewards)
        data |= given(population=self.population, fractions=self.fractions if self.has_shares else None)
        data |= given(has_state=self.has_state, type_names=self.type_names, groups=self.groups)
        data |= given(state_names=self.state_names, action_names=self.action_names)
        data |= given(horizon=self.horizon, discount=self.discount, start=self.start)
        return data | given(draw_start=self.draw_start or None)

    def summary(self) -> dict[str, Any]:
        """What a result's provenance says of the problem."""
        whole = {} if self.timetable.whole is None else keyed("budget", self.timetable.whole.tolist())
        return {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "types": self.types,
            "states": self.states,
            "actions": self.actions,
            **keyed("budgets_per_arm", self.timetable.b.tolist()),
            "constraint": self.constraint,
            **whole,
        } | given(horizon=self.horizon, discount=self.discount, draw_start=self.draw_start or None)

    def __repr__(self) -> str:
        budgets = ", ".join(_span(budget, "g") for budget in self.timetable.b.T) + " per arm"
        budgets = budgets if self.timetable.whole is None else f"{_span(self.timetable.whole, ',')} active"
        actions = f"{self.actions} actions" + " (not all available)" * (self.available is not None)
        kinds = f"{self.types:,} {self.population}, " if self.population else ""
        objective = given(horizon=self.horizon, discount=self.discount)
        timed = "".join(f", {name} {value}" for name, value in objective.items())
        keys = self.keys_over_time() + ["terminal_rewards"] * (self.timetable.terminal is not None)
        timed += "".join(f", {key}" for key in keys)
        return (
            f"{type(self).__name__}({self.name!r}: {kinds}{self.states} states, {actions}, "
            f"{self.constraint} {budgets}{timed})"
        )


def _span(values: np.ndarray, form: str) -> str:
    return " to ".join(dict.fromkeys(format(value, form) for value in (values.min(), values.max())))


def require_problem(problem: object) -> Problem:
    """`problem`, if it is one."""
    if not isinstance(problem, Problem):
        if isinstance(getattr(problem, "problem", None), Problem):
            raise InputError(f"Expected a problem, but got a {type(problem).__name__}. Give its attribute problem.")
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


def require_unchanging_arms(problem: Problem, user: str) -> None:
    """Refuses transitions or rewards that change by step, in a message that names the `user` of this function."""
    if keys := [key for key in problem.keys_over_time() if not key.startswith("budget")]:
        raise InputError(
            f"{user} needs arms that are the same at every step, and {problem.name} has {keys[0]}. Use lp_index "
            "(for a table, --kind lp), which ranks the states anew at each step."
        )


def require_long_run(problem: Problem, user: str, remedy: str = "Use id, lp_index or lp_update.") -> None:
    """Refuses a timed problem, in a message that names the `user` of this function."""
    if problem.is_timed:
        has = "a discount" if problem.horizon is None else "a horizon"
        raise InputError(f"{user} is defined only for the long-run average, and {problem.name} has {has}. {remedy}")
