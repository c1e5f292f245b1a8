"""The two classes by which users state a problem."""

from collections.abc import Iterable
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError, choose, real_number, whole_number
from rbjax.problems import beliefs, names, timing, validation
from rbjax.problems.arms import Given
from rbjax.problems.model import CONSTRAINTS, Problem
from rbjax.problems.observed import ages_needed, hidden_of, on_beliefs
from rbjax.problems.start import StartLike
from rbjax.problems.timetable import BY_STEP, Listed, Timetable, horizon_of, keyed

NamesLike = Iterable[object] | None


class Options(TypedDict, total=False):
    """The keywords that `from_matrices` and `two_state` pass on to `RestlessBandit`."""

    budget_fraction: float
    budget: int
    budget_fraction_by_step: ArrayLike
    budget_by_step: ArrayLike
    rewards_by_step: Any
    terminal_rewards: Any
    constraint: str
    population: str | None
    fractions: ArrayLike | None
    available: ArrayLike | None
    horizon: int | None
    discount: float | None
    start: StartLike | None
    draw_start: bool
    state_names: NamesLike
    action_names: NamesLike
    type_names: NamesLike
    groups: NamesLike
    observed: str
    name: str


class RestlessBandit(Problem):
    """Arms with a passive action 0 and an active action 1, of which only so many may be active at a step.

    Arrays may be lists, NumPy or JAX arrays, SciPy sparse matrices or pandas frames, whose labels are respected.

    Args:
        transitions: `transitions[s][a][s']` is the chance of going from s to s' under action a.
        rewards: `rewards[s]`, `rewards[s][a]` or `rewards[s][a][s']`. Kinds of arm may share them or have their own.
        budget_fraction: α: with N arms, ⌊αN⌋ may be active.
        constraint: Whether `at_most` or `exactly` that many are active.
        budget: A whole number of arms that may be active, in place of `budget_fraction`.
        population: `types` or `individuals`, if `transitions` has a leading axis of M kinds of arm, or is a list of
            them.
        fractions: The share of each type. By default they are equal.
        axes: `sas`, `ass` or `ssa`, the layout of `transitions`. It is needed if there are as many states as actions.
        available: `available[s][a]` is false if action a cannot be taken in state s. A reward of −∞ says the same.
        has_state: `has_state[m][s]` is false if state s is only padding for kind m.
        horizon: The number of steps whose rewards are added up. With no horizon and no discount, the objective is the
            long-run average.
        discount: Step t counts discountᵗ times, from t = 0.
        start: A state, a distribution, `uniform`, `stationary`, or each arm's state. A horizon or a discount needs one,
            here or as an option of the simulation.
        draw_start: With a horizon or a discount, whether each arm draws its start from the distribution independently.
            By default the arms are dealt out, as nearly in its proportions as whole arms can be.
        transitions_by_step: In place of `transitions`, with a first axis of steps. Their number is the default horizon.
        rewards_by_step: Likewise.
        budget_fraction_by_step: Likewise.
        budget_by_step: Likewise.
        terminal_rewards: `terminal_rewards[s]` is earned in the state that is reached after the last step.
        observed: `when_active` if the arms have two states, which are seen only when they are acted on. The problem's
            states are then what was last seen and how long ago, such as `good 3`, and `unseen`.
        state_names: What to call the states. A name is accepted wherever a state's number is.
        action_names: What to call the actions.
        type_names: What to call the kinds of arm, such as patients' IDs.
        groups: A label for each individual, by which `by_group` sums up their outcomes.
        name: What results call the problem.

    Example:
        >>> passive, active = [[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.1, 0.9]]
        >>> rbjax.RestlessBandit([passive, active], [0, 1], 0.2, axes="ass")
        RestlessBandit('problem': 2 states, 2 actions, at_most 0.2 per arm)
    """

    def __init__(
        self,
        transitions: Any = None,
        rewards: Any = None,
        budget_fraction: float | None = None,
        constraint: str = "at_most",
        *,
        budget: int | None = None,
        population: str | None = None,
        fractions: ArrayLike | None = None,
        axes: str | None = None,
        available: ArrayLike | None = None,
        has_state: ArrayLike | None = None,
        horizon: int | None = None,
        discount: float | None = None,
        start: StartLike | None = None,
        draw_start: bool = False,
        transitions_by_step: Any = None,
        rewards_by_step: Any = None,
        budget_fraction_by_step: ArrayLike | None = None,
        budget_by_step: ArrayLike | None = None,
        terminal_rewards: Any = None,
        observed: str = "always",
        state_names: NamesLike = None,
        action_names: NamesLike = None,
        type_names: NamesLike = None,
        groups: NamesLike = None,
        name: str = "problem",
    ) -> None:
        moves = Listed.of(transitions=transitions, transitions_by_step=transitions_by_step)
        earned = Listed.of(rewards=rewards, rewards_by_step=rewards_by_step)
        budgets = _one_budget(budget, budget_fraction, budget_by_step, budget_fraction_by_step)
        length, labels = horizon_of(horizon, moves, earned, budgets), (state_names, action_names, type_names)
        given = Given(moves, earned, terminal_rewards, None, available, has_state, axes, *labels)
        self._set_arms(given, population, fractions, None, name)
        self._set_groups(groups)
        self._set(constraint=self._checked_constraint(constraint))
        if choose("observed", observed, beliefs.OBSERVED) == beliefs.WHEN_ACTIVE:
            steps = timing.checked_horizon(length)
            start = beliefs.UNSEEN if start is None and (steps or timing.checked_discount(discount)) else start
            self._set(**on_beliefs(self, ages_needed(hidden_of(self), self.fractions, steps, start)))
        self._set_objective(length, discount, start, draw_start)
        self._set(timetable=self._timetable_with(budgets))

    @classmethod
    def from_matrices(
        cls,
        *,
        passive: Any,
        active: Any,
        rewards: Any = None,
        passive_rewards: ArrayLike | None = None,
        active_rewards: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> Self:
        """From one [S, S] matrix per action, with `rewards` or one vector of rewards per action.

        The `options` are the keywords of the class itself, such as `budget_fraction`.
        """
        options["state_names"] = states = names.listed(options.get("state_names"), passive)
        rest = validation.numeric("passive", names.in_order("passive", passive, states))
        if rest.ndim < 2 or rest.shape[-1] != rest.shape[-2] or rest.size == 0:
            raise InputError(f"passive has shape {list(rest.shape)}, but must be a square matrix.")
        work = validation.shaped("active", names.in_order("active", active, states), rest.shape, "the shape of passive")
        # The rows of an unavailable action may be empty.
        validation.distributions("active", np.where(work.any(axis=-1, keepdims=True), work, 1 / work.shape[-1]))
        vectors = {"passive_rewards": passive_rewards, "active_rewards": active_rewards}
        has_rewards = rewards is not None or options.get("rewards_by_step") is not None
        if any((vector is None) != has_rewards for vector in vectors.values()):
            raise InputError("Give either rewards[s][a], or both passive_rewards and active_rewards.")
        if not has_rewards:
            rewards = np.stack([_by_state(*each, states, rest.shape[:-1]) for each in vectors.items()], axis=-1)
        return cls(np.stack([validation.distributions("passive", rest), work], axis=-2), rewards, axes="sas", **options)

    @classmethod
    def two_state(
        cls,
        *,
        bad_passive: ArrayLike,
        bad_active: ArrayLike,
        good_passive: ArrayLike,
        good_active: ArrayLike,
        rewards: Any = None,
        **options: Unpack[Options],
    ) -> Self:
        """Arms that are `bad` (state 0) or `good` (state 1). By default an arm earns 1 at each step at which it is
        good.

        Each of the four is the chance of being good at the next step, from that state under that action. It is one
        number, or one for each arm, or for each type if `fractions` are given. The `options` are the keywords of the
        class itself, such as `budget`.
        """
        given = {
            "bad_passive": bad_passive,
            "bad_active": bad_active,
            "good_passive": good_passive,
            "good_active": good_active,
        }
        options["type_names"] = kinds = names.listed(options.get("type_names"), list(given.values()))
        good = _chances({name: names.in_order(name, value, kinds) for name, value in given.items()})
        usual: Options = {"state_names": ("bad", "good"), "action_names": ("passive", "active")}
        if good.ndim == 3:
            usual["population"] = "individuals" if options.get("fractions") is None else "types"
        rewards = [0, 1] if rewards is None and options.get("rewards_by_step") is None else rewards
        return cls(np.stack([1 - good, good], axis=-1), rewards, axes="sas", **usual | options)

    @property
    def budget_fraction(self) -> float:
        """α."""
        return float(self._only(self.with_budget_per_arm().timetable.b, "budget_fraction")[0])

    @property
    def budget_fraction_by_step(self) -> np.ndarray:
        """α, with a first axis of steps."""
        return self.with_budget_per_arm().budgets_per_arm_by_step[:, 0]

    def _with_budget(self, fraction: object, budget: object, constraint: object) -> Self:
        is_kept = fraction is None and budget is None
        table = self.timetable if is_kept else self._timetable_with(_one_budget(budget, fraction))
        return self._with(timetable=table, constraint=self._checked_constraint(constraint or self.constraint))

    def _checked_constraint(self, constraint: object) -> str:
        if (chosen := choose("constraint", constraint, CONSTRAINTS)) == "exactly" and self.available is not None:
            raise InputError(
                "constraint exactly cannot be kept if actions are unavailable, since too few arms may be able to act. "
                "Use at_most."
            )
        return chosen

    def _timetable_with(self, budgets: Listed) -> Timetable:
        is_share, most = "fraction" in budgets.key, self.types if self.has_individuals else validation.MAX_ARMS
        key = budgets.key.removesuffix(BY_STEP)

        def checked(value: Any) -> float:
            # As a table with one column gives it.
            value = next(iter(value)) if budgets.is_by_step and getattr(value, "shape", None) == (1,) else value
            try:
                return real_number(key, value, 0, 1) if is_share else whole_number(key, value, 0, most)
            except InputError as error:
                if budgets.is_by_step:
                    raise
                other = "a number of arms, give budget" if is_share else "a share of the arms, give budget_fraction"
                if validation.is_list(value) or hasattr(value, "axes") or str(value).count(",") > 1:
                    other = f"a budget at each step, give {key}{BY_STEP}"
                raise InputError(f"{error} For {other} instead.") from None

        table = budgets.mapped(checked).table()
        if is_share:
            return self.timetable._replace(b=table[:, None], whole=None)
        return self.timetable._replace(b=table[:, None] / (self.listed_arms or np.nan), whole=table)

    def to_dict(self) -> dict[str, Any]:
        b, whole = self.timetable.b[:, 0], self.timetable.whole
        budget = keyed("budget_fraction", b.tolist()) if whole is None else keyed("budget", whole.tolist())
        return super().to_dict() | budget | {"constraint": self.constraint}


def _one_budget(count: object, share: object, counts: object = None, shares: object = None) -> Listed:
    if counts is None and shares is None and (count is None) == (share is None):
        raise InputError("Give one of budget, the number of arms that may be active, and budget_fraction, their share.")
    return Listed.of(budget=count, budget_fraction=share, budget_by_step=counts, budget_fraction_by_step=shares)


class WeaklyCoupledMDP(Problem):
    """Arms with A actions, whose costs share K budgets at every step.

    Args:
        transitions: `transitions[s][a][s']` is the chance of going from s to s' under action a.
        rewards: `rewards[s]`, `rewards[s][a]` or `rewards[s][a][s']`. Kinds of arm may share them or have their own.
        costs: `costs[k][a]` or `costs[k][s][a]`, with any M axis after k. With one budget, k may be left out. Action 0
            must be free.
        budgets_per_arm: The costs of N arms may total N × `budgets_per_arm[k]`.
        population: `types` or `individuals`, if `transitions` has a leading axis of M kinds of arm, or is a list of
            them.
        fractions: The share of each type. By default they are equal.
        axes: `sas`, `ass` or `ssa`, the layout of `transitions`. It is needed if there are as many states as actions.
        available: `available[s][a]` is false if action a cannot be taken in state s. A reward of −∞ says the same.
        has_state: `has_state[m][s]` is false if state s is only padding for kind m.
        horizon: The number of steps whose rewards are added up. With no horizon and no discount, the objective is the
            long-run average.
        discount: Step t counts discountᵗ times, from t = 0.
        start: A state, a distribution, `uniform`, `stationary`, or each arm's state. A horizon or a discount needs one,
            here or as an option of the simulation.
        draw_start: With a horizon or a discount, whether each arm draws its start from the distribution independently.
            By default the arms are dealt out, as nearly in its proportions as whole arms can be.
        transitions_by_step: In place of `transitions`, with a first axis of steps. Their number is the default horizon.
        rewards_by_step: Likewise.
        budgets_per_arm_by_step: Likewise.
        terminal_rewards: `terminal_rewards[s]` is earned in the state that is reached after the last step.
        state_names: What to call the states. A name is accepted wherever a state's number is.
        action_names: What to call the actions.
        type_names: What to call the kinds of arm, such as patients' IDs.
        groups: A label for each individual, by which `by_group` sums up their outcomes.
        name: What results call the problem.

    Example:
        >>> rbjax.WeaklyCoupledMDP([[[1], [1], [1]]], rewards=[[0, 1, 3]], costs=[0, 1, 4], budgets_per_arm=2)
        WeaklyCoupledMDP('problem': 1 states, 3 actions, at_most 2 per arm)
    """

    def __init__(
        self,
        transitions: Any = None,
        rewards: Any = None,
        costs: Any = None,
        budgets_per_arm: ArrayLike | None = None,
        *,
        population: str | None = None,
        fractions: ArrayLike | None = None,
        axes: str | None = None,
        available: ArrayLike | None = None,
        has_state: ArrayLike | None = None,
        horizon: int | None = None,
        discount: float | None = None,
        start: StartLike | None = None,
        draw_start: bool = False,
        transitions_by_step: Any = None,
        rewards_by_step: Any = None,
        budgets_per_arm_by_step: ArrayLike | None = None,
        terminal_rewards: Any = None,
        state_names: NamesLike = None,
        action_names: NamesLike = None,
        type_names: NamesLike = None,
        groups: NamesLike = None,
        name: str = "problem",
    ) -> None:
        moves = Listed.of(transitions=transitions, transitions_by_step=transitions_by_step)
        earned = Listed.of(rewards=rewards, rewards_by_step=rewards_by_step)
        budgets = Listed.of(budgets_per_arm=budgets_per_arm, budgets_per_arm_by_step=budgets_per_arm_by_step)
        if costs is None:
            raise InputError("A weakly coupled MDP needs costs. Give them, or use RestlessBandit.")
        length, labels = horizon_of(horizon, moves, earned, budgets), (state_names, action_names, type_names)
        given = Given(moves, earned, terminal_rewards, costs, available, has_state, axes, *labels)
        b = budgets.mapped(_budgets_per_arm).table()
        self._set_arms(given, population, fractions, b.shape[1], name)
        self._set_groups(groups)
        self._set(timetable=self.timetable._replace(b=b), constraint="at_most")
        self._set_objective(length, discount, start, draw_start)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"costs": self.costs} | keyed("budgets_per_arm", self.timetable.b)


def _budgets_per_arm(values: object) -> np.ndarray:
    budgets = np.atleast_1d(validation.numeric("budgets_per_arm", values))
    if budgets.ndim != 1 or budgets.size == 0:
        raise InputError(
            f"budgets_per_arm has shape {list(budgets.shape)}. Give one number per budget. For a row of them at each "
            "step, give budgets_per_arm_by_step."
        )
    validation.reject("budgets_per_arm", budgets, budgets < 0, "A budget cannot be negative.")
    return budgets


def _by_state(name: str, vector: object, states: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = validation.numeric(name, names.in_order(name, vector, states), may_be_missing=True)
    if array.shape not in (shape, shape[-1:]):
        raise InputError(f"{name} has shape {list(array.shape)}, but this problem needs [S] = {list(shape)}.")
    return np.broadcast_to(array, shape)


def _chances(given: dict[str, Any]) -> np.ndarray:
    """[2, 2] or [M, 2, 2], by state and action."""
    arrays = {name: validation.numeric(name, value) for name, value in given.items()}
    for name, array in arrays.items():
        validation.reject(name, array, (array < 0) | (array > 1), "A chance lies from 0 to 1: write 85% as 0.85.")
    shapes = {array.shape for array in arrays.values()} - {()}
    if len(shapes) > 1 or any(len(shape) > 1 for shape in shapes):
        found = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
        raise InputError(f"The shapes are {found}. Give each as one number, or as one for each arm.")
    chances = np.stack(np.broadcast_arrays(*arrays.values()), axis=-1)
    return chances.reshape(*chances.shape[:-1], 2, 2)
