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
from rbjax.errors import InputError, choose, real_number, whole_number
from rbjax.memo import Memo
from rbjax.problems import layout, timing, validation
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.start import StartLike, listed_arms, own_start, start_of_kinds

CONSTRAINTS = ("at_most", "exactly")
REPLACEABLE = ("budget_fraction", "constraint", "horizon", "discount", "start")
POPULATIONS = ("types", "individuals")
# A budget times this lets ten costs of 0.1 fit a budget of 1, and makes 0.29 × 100 = 28.999… into 29.
BUDGET_ALLOWANCE = 1 + 1e-14
_SOLUTIONS_KEPT = 16
_DEFAULT_ARMS = 1000


class Problem:
    """What `RestlessBandit` and `WeaklyCoupledMDP` share. Problems are immutable.

    `P` [M, S, A, S], `r` [M, S, A] and `c` [K, M, S, A] always have the M axis. `transitions`,
    `rewards` and `costs` have the shapes that the user gave.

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
    horizon: int | None = None
    discount: float | None = None
    # The problem's own start, as the user gave it.
    start: str | int | np.ndarray | None = None
    # Set if the states record the past only for so many steps, which no horizon may then pass.
    longest_horizon: int | None = None
    # Where the LP starts: [M, S]. In the long run it is set only if it decides which closed classes the arms can reach.
    start_distribution: np.ndarray | None = None
    # How an ambiguous file was read. Every result of the problem repeats it.
    note: str | None = None
    # Costly things that were worked out for this problem, or for one made from it. Their keys hold its fingerprint.
    solutions: Memo
    last_setup: Memo

    def _set(self, **values: Any) -> None:
        for value in values.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False
        vars(self).update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Problems are immutable, so {name} cannot be set. Make a new problem.")

    def _set_arms(
        self,
        transitions: object,
        rewards: object,
        population: object,
        fractions: object,
        actions: int | None,
        axes: object,
    ) -> None:
        typed = population is not None
        self._set(solutions=Memo(capacity=_SOLUTIONS_KEPT), last_setup=Memo(capacity=1))
        self._set(population=choose("population", population, POPULATIONS) if typed else None)
        self._set(P=layout.transition_array(transitions, axes, typed=typed, actions=actions))
        shape = self.P.shape[:3]
        r = validation.shaped("rewards", rewards, shape[not typed :], f"[{'M, ' * typed}S, A]")
        shares = np.full(self.types, 1 / self.types)
        if fractions is not None:
            if not self.has_shares:
                raise InputError("fractions needs population 'types'. Set that, or remove fractions.")
            shares = validation.shaped("fractions", fractions, (self.types,), "[M]")
            shares = validation.distributions("fractions", shares)
        self._set(r=r.reshape(shape), fractions=shares)

    def _set_objective(self, horizon: object, discount: object, start: object) -> None:
        self._set(horizon=timing.checked_horizon(horizon), discount=timing.checked_discount(discount))
        self._set(start=own_start(start, self))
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
        """[S, A], or [M, S, A] with a population."""
        return self.as_given(self.r)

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
        if self.is_timed or self.start is not None:
            start = np.asarray(self.start if isinstance(self.start, np.ndarray) else str(self.start))
            digest.update(repr((self.horizon, self.discount, start.dtype.kind)).encode() + start.tobytes())
        if self.start_distribution is not None:
            digest.update(np.ascontiguousarray(self.start_distribution).data)
        return digest.hexdigest()

    def replace(
        self,
        *,
        budget_fraction: float | None = None,
        constraint: str | None = None,
        horizon: float | None = None,
        discount: float | None = None,
        start: StartLike | None = None,
    ) -> Self:
        """The same arms with another budget, objective or start. What is None stays as it is.

        `horizon=math.inf` takes the horizon away, and `discount=1` the discount.
        """
        changed = self
        if budget_fraction is not None or constraint is not None:
            changed = changed._with_budget(budget_fraction, constraint)
        if any(value is not None for value in (horizon, discount, start)):
            changed = changed._with(start_distribution=None)
            pairs = ((horizon, self.horizon), (discount, self.discount), (start, self.start))
            changed._set_objective(*(old if new is None else new for new, old in pairs))
        return changed

    def _with_budget(self, fraction: float | None, constraint: str | None) -> Self:
        raise InputError(
            f"budget_fraction and constraint apply to restless bandits, and {self.name} is a weakly "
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

    def noting(self, note: str | None) -> Self:
        """The same problem, with a note that its results will repeat."""
        return self._with(note=note)

    def as_given(self, array: np.ndarray) -> np.ndarray:
        """Drops the leading M axis, unless the problem was stated with one."""
        return array if self.population else array[0]

    def budgets(self, arms: int) -> np.ndarray:
        """What N arms may spend in a step, for each budget."""
        total = self.budgets_per_arm * arms
        return np.minimum(np.floor(total * BUDGET_ALLOWANCE), arms) if self.unit_cost else total

    @property
    def listed_arms(self) -> int | None:
        """How many arms it lists, as individuals or by each one's start, if it does."""
        return self.types if self.has_individuals else listed_arms(self.start, self)

    def arms_or_default(self, arms: object) -> int:
        """N as the user gave it. By default it is the number of arms that the problem lists, or else 1,000."""
        if arms is None:
            return self.listed_arms or _DEFAULT_ARMS
        return whole_number("arms", arms, 1, validation.MAX_ARMS)

    def first(self, arms: int) -> Self:
        """The problem from which the policy for N arms is made."""
        if not self.has_individuals or arms == self.types:
            return self
        if arms > self.types:
            raise InputError(f"arms is {arms:,}, but the problem lists only {self.types:,} individuals.")
        return self.kinds(slice(arms))

    def kinds(self, part: slice) -> Self:
        """The problem with only some kinds of arm."""
        shares = self.fractions[part] if self.has_shares else np.ones(len(self.P[part]))
        start = None if self.start_distribution is None else self.start_distribution[part]
        arrays = {"P": self.P[part], "r": self.r[part], "c": self.c[:, part], "start_distribution": start}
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
        if self.population:
            data["population"] = self.population
        if self.has_shares:
            data["fractions"] = self.fractions
        return data | given(horizon=self.horizon, discount=self.discount, start=self.start)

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
        } | given(horizon=self.horizon, discount=self.discount)

    def __repr__(self) -> str:
        budgets = ", ".join(f"{budget:g}" for budget in self.budgets_per_arm)
        kinds = f"{self.types:,} {self.population}, " if self.population else ""
        timed = "".join(
            f", {name} {value}" for name, value in given(horizon=self.horizon, discount=self.discount).items()
        )
        return (
            f"{type(self).__name__}({self.name!r}: {kinds}{self.states} states, {self.actions} actions, "
            f"{self.constraint} {budgets} per arm{timed})"
        )


class RestlessBandit(Problem):
    """Arms with a passive action 0 and an active action 1, of which ⌊αN⌋ may be active at a step.

    Args:
        transitions: `transitions[s][a][s']` is the chance of going from s to s' under action a.
        rewards: `rewards[s][a]`.
        budget_fraction: α.
        constraint: Whether `at_most` or `exactly` ⌊αN⌋ arms are active.
        population: `types` or `individuals`, if the arrays have a leading axis of M kinds of arm.
        fractions: The share of each type. By default they are equal.
        axes: `sas` or `ass`, the layout of `transitions`. It is needed if there are as many states as actions.
        horizon: The number of steps whose rewards are added up. With no horizon and no discount, the objective is the
            long-run average.
        discount: Step t counts discountᵗ times, from t = 0.
        start: A state, a distribution, `uniform`, `stationary`, or each arm's state. A horizon or a discount needs one,
            here or as an option of the simulation.
        name: What results call the problem.

    Example:
        >>> passive, active = [[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.1, 0.9]]
        >>> rbjax.RestlessBandit([passive, active], [[0, 0], [1, 1]], 0.2, axes="ass")
        RestlessBandit('problem': 2 states, 2 actions, at_most 0.2 per arm)
    """

    def __init__(
        self,
        transitions: ArrayLike,
        rewards: ArrayLike,
        budget_fraction: float,
        constraint: str = "at_most",
        *,
        population: str | None = None,
        fractions: ArrayLike | None = None,
        axes: str | None = None,
        horizon: int | None = None,
        discount: float | None = None,
        start: StartLike | None = None,
        name: str = "problem",
    ) -> None:
        self._set_arms(transitions, rewards, population, fractions, actions=2, axes=axes)
        self._set(c=np.broadcast_to([0.0, 1.0], (1, *self.r.shape)), name=name)
        self._set(**_budget(budget_fraction, constraint))
        self._set_objective(horizon, discount, start)

    @classmethod
    def from_matrices(
        cls,
        *,
        passive: ArrayLike,
        active: ArrayLike,
        rewards: ArrayLike | None = None,
        passive_rewards: ArrayLike | None = None,
        active_rewards: ArrayLike | None = None,
        budget_fraction: float,
        constraint: str = "at_most",
        population: str | None = None,
        fractions: ArrayLike | None = None,
        horizon: int | None = None,
        discount: float | None = None,
        start: StartLike | None = None,
        name: str = "problem",
    ) -> Self:
        """From one [S, S] matrix per action, with `rewards` [S, 2] or one vector of rewards per action."""
        rest = validation.numeric("passive", passive)
        if rest.ndim < 2 or rest.shape[-1] != rest.shape[-2] or rest.size == 0:
            raise InputError(f"passive has shape {list(rest.shape)}, but must be a square matrix.")
        work = validation.shaped("active", active, rest.shape, "the shape of passive")
        matrices = [validation.distributions("passive", rest), validation.distributions("active", work)]
        vectors = {"passive_rewards": passive_rewards, "active_rewards": active_rewards}
        if any((vector is None) == (rewards is None) for vector in vectors.values()):
            raise InputError("Give either rewards[s][a], or both passive_rewards and active_rewards.")
        if rewards is None:
            rewards = np.stack([validation.shaped(k, v, rest.shape[:-1], "[S]") for k, v in vectors.items()], -1)
        transitions = np.stack(matrices, axis=-2)
        return cls(
            transitions,
            rewards,
            budget_fraction,
            constraint,
            population=population,
            fractions=fractions,
            axes="sas",
            horizon=horizon,
            discount=discount,
            start=start,
            name=name,
        )

    @property
    def budget_fraction(self) -> float:
        """α."""
        return float(self.budgets_per_arm[0])

    def _with_budget(self, fraction: float | None, constraint: str | None) -> Self:
        return self._with(
            **_budget(self.budget_fraction if fraction is None else fraction, constraint or self.constraint)
        )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"budget_fraction": self.budget_fraction, "constraint": self.constraint}


class WeaklyCoupledMDP(Problem):
    """Arms with A actions, whose costs share K budgets at every step.

    Args:
        transitions: `transitions[s][a][s']` is the chance of going from s to s' under action a.
        rewards: `rewards[s][a]`.
        costs: `costs[k][s][a]`, with any M axis after k. Action 0 must be free.
        budgets_per_arm: The costs of N arms may total N × `budgets_per_arm[k]`.
        population: `types` or `individuals`, if the arrays have a leading axis of M kinds of arm.
        fractions: The share of each type. By default they are equal.
        axes: `sas` or `ass`, the layout of `transitions`. It is needed if there are as many states as actions.
        horizon: The number of steps whose rewards are added up. With no horizon and no discount, the objective is the
            long-run average.
        discount: Step t counts discountᵗ times, from t = 0.
        start: A state, a distribution, `uniform`, `stationary`, or each arm's state. A horizon or a discount needs one,
            here or as an option of the simulation.
        name: What results call the problem.

    Example:
        >>> rbjax.WeaklyCoupledMDP([[[1], [1], [1]]], rewards=[[0, 1, 3]], costs=[[[0, 1, 4]]], budgets_per_arm=[2])
        WeaklyCoupledMDP('problem': 1 states, 3 actions, at_most 2 per arm)
    """

    def __init__(
        self,
        transitions: ArrayLike,
        rewards: ArrayLike,
        costs: ArrayLike,
        budgets_per_arm: ArrayLike,
        *,
        population: str | None = None,
        fractions: ArrayLike | None = None,
        axes: str | None = None,
        horizon: int | None = None,
        discount: float | None = None,
        start: StartLike | None = None,
        name: str = "problem",
    ) -> None:
        self._set_arms(transitions, rewards, population, fractions, actions=None, axes=axes)
        budgets = np.atleast_1d(validation.numeric("budgets_per_arm", budgets_per_arm))
        if budgets.ndim != 1 or budgets.size == 0:
            raise InputError(f"budgets_per_arm has shape {list(budgets.shape)}. Give one number per budget.")
        validation.reject("budgets_per_arm", budgets, budgets < 0, "A budget cannot be negative.")
        axes = f"[K, {'M, ' * bool(population)}S, A]"
        c = validation.shaped("costs", costs, (len(budgets), *self.rewards.shape), axes)
        validation.reject("costs", c, c < 0, "A cost cannot be negative: model a gain as a reward.")
        paid_rest = (c > 0) & (np.arange(self.actions) == 0)
        validation.reject("costs", c, paid_rest, "Action 0 must be free, since refused arms take it.")
        self._set(c=c.reshape(-1, *self.r.shape), budgets_per_arm=budgets, constraint="at_most", name=name)
        self._set_objective(horizon, discount, start)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"costs": self.costs, "budgets_per_arm": self.budgets_per_arm}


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


def _budget(fraction: object, constraint: object) -> dict[str, Any]:
    return {
        "budgets_per_arm": np.array([real_number("budget_fraction", fraction, 0, 1)]),
        "constraint": choose("constraint", constraint, CONSTRAINTS),
    }
