"""Seeded random cases, from the cross product of the features. A new feature is drawn here.

Compiling costs far more than simulating. So consecutive seeds share a *design*, which holds all that shapes a program,
and differ in everything else.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

import rbjax
from rbjax.policies import Controller, CountController, Planned, Priority
from tests import timed_oracles as oracles
from tests.timed_oracles import Model

SEEDS_OF_A_DESIGN = 12
FOR_ANY_PROBLEM = ("id", "id", "id", "random_tiebreak", "random_tiebreak", "lp_update", "passive")
BY_SCORES = ("priority", "whittle", "myopic", "uniform_random", "own_on_arms", "own_on_counts", "own_on_host")
FOR_BANDITS = (*BY_SCORES, "lp_index", "lp_index", "round_robin")
FOR_THE_LONG_RUN = ("ftva", "set_expansion", "set_expansion_lp_index", "set_optimization", "two_set")
CAN_BE_PLANNED = ("id", "random_tiebreak", "lp_index", "lp_update", "whittle", "myopic")
ON_ARMS_ALONE = ("round_robin", "own_on_arms")


class OwnOnArms(Controller):
    scores: np.ndarray

    def act(self, memory, states, step):
        own = self.scores.ravel()[step.flat(states)]
        return step.top(own, among=step.available(states) & (own >= 0)), memory


class OwnOnCounts(CountController):
    """Its scores are all different and positive, or else −∞."""

    scores: np.ndarray

    def allocate(self, memory, counts, step):
        numpy, scores = np if self.on_host else jnp, self.scores.ravel()
        ahead = ((scores > scores[:, None]) * counts.ravel()).sum(axis=1).reshape(counts.shape)
        active = numpy.clip(step.budget - ahead, 0, counts) * (self.scores >= 0)
        return numpy.stack([counts - active, active], axis=-1), memory


class OwnOnHost(OwnOnCounts):
    on_host = True


def one_of(random, *choices):
    return choices[random.integers(len(choices))]


@dataclass(frozen=True)
class Design:
    """`size` is `tiny` (brute force can do it), `medium` (every engine can) or `large`.

    A long run that `settles` has the default start and burn-in. Any other is the mean of a few steps from its start.
    """

    objective: str
    population: str | None
    is_coupled: bool
    rows: str
    has_unavailable: bool
    policy: str
    size: str
    states: int
    settles: bool
    schedule: str | None
    records: bool
    number: int

    @property
    def is_observed_when_active(self):
        is_plain = self.states == 2 and self.objective in ("horizon", "both") and self.rows in ("dense", "skewed")
        can_be = is_plain and not (self.is_coupled or self.has_unavailable)
        return bool(can_be and np.random.default_rng([7, self.number]).random() < 0.7)

    @property
    def is_planned(self):
        """Whether the policy is built on a wrong model."""
        can_be = self.policy in CAN_BE_PLANNED and self.rows == "dense" and (self.policy, self.size) != ("id", "large")
        return bool(can_be and np.random.default_rng([8, self.number]).random() < 0.4)

    @property
    def over_time(self):
        """What changes by step, and whether there are terminal rewards. They have a stream of their own."""
        random = np.random.default_rng([5, self.number])
        names = [
            "budgets_per_arm",
            "terminal",
            *["P", "r"][self.is_observed_when_active :] * (self.policy != "whittle"),
        ]
        changes = self.objective in ("horizon", "both") and random.random() < 0.7
        return [name for name in names if changes and random.random() < 0.6]

    @classmethod
    def drawn(cls, number):
        random = np.random.default_rng([1, number])
        objective = one_of(random, "long_run", "long_run", "horizon", "horizon", "discount", "both")
        population, is_coupled = one_of(random, None, None, "types", "individuals"), bool(random.random() < 0.25)
        has_unavailable, policies = bool(random.random() < 0.25), FOR_ANY_PROBLEM + FOR_BANDITS * (not is_coupled)
        if objective == "long_run" and population is None:
            policies += ("two_set",) if is_coupled else FOR_THE_LONG_RUN * 2
        policy, rows = one_of(random, *policies), one_of(random, "dense", "dense", "sparse", "skewed", "periodic")
        # From a stream of its own, so that the other designs keep their numbers.
        if (
            objective == "long_run"
            and population != "individuals"
            and np.random.default_rng([4, number]).random() < 0.2
        ):
            policy = "diffusion"
        can_be_large = population != "individuals" and policy not in ON_ARMS_ALONE
        size = one_of(random, "tiny", "tiny", "medium", *["large"] * 2 * can_be_large)
        states = one_of(random, 2, 3, 3) if size == "tiny" else one_of(random, 2, 3, 5)
        settles = objective == "long_run" and rows == "dense" and policy != "own_on_host" and random.random() < 0.6
        schedule = "gpu" if random.random() < 0.05 else None
        shape = (objective, population, is_coupled, rows, has_unavailable, policy, size, states)
        return cls(*shape, settles, schedule, bool(random.random() < 0.3), number)


@dataclass(frozen=True)
class Case:
    """The `model` is handed to rbjax in other units. `outsized` is a reward far from the others, or 0."""

    seed: int
    design: Design
    model: Model
    arms: int
    fractions: np.ndarray
    start: Any
    reward_unit: float
    cost_unit: float
    outsized: float
    has_whole_budget: bool
    scores: np.ndarray = field(repr=False)
    # If the arms are seen only when active: their own two states. The `model` is then that of the beliefs.
    hidden: Model | None = None

    @classmethod
    def drawn(cls, seed):
        design, random = Design.drawn(seed // SEEDS_OF_A_DESIGN), np.random.default_rng([2, seed])
        arms = _arms(design, random)
        kinds = {None: 1, "types": 2, "individuals": arms}[design.population]
        transitions, rewards, costs = _arrays(design, kinds, random)
        outsized = one_of(random, 0, 0, 0, -1e5, -1e12, 1e6)
        if outsized:
            places = np.argwhere(np.isfinite(rewards))
            rewards[tuple(places[random.choice(len(places), 2, replace=False)].T)] = outsized, outsized / 10
        may_be_exact = not (design.is_coupled or design.has_unavailable or design.policy == "passive")
        constraint = "exactly" if may_be_exact and random.random() < 0.5 else "at_most"
        # With so few arms to spare, the ID policy's tail would hold most of a large N.
        nearly_all = 0.99 if (design.policy, design.size) == ("id", "large") else 0.999999
        budgets = np.array([one_of(random, 0, 1, nearly_all, 0.5, *random.uniform(0.1, 0.9, 6)) for _ in costs], float)
        has_whole_budget = not design.is_coupled and random.random() < 0.2
        budgets = np.floor(budgets * arms) / arms if has_whole_budget else budgets
        draws = design.objective == "long_run" or random.random() < 0.3
        model = Model(transitions, rewards, costs, budgets, constraint, design.population, *_timing(design), draws)
        share = one_of(random, 0.5, 0.3, 0.9)
        fractions = np.array([share, 1 - share]) if design.population == "types" else np.full(kinds, 1 / kinds)
        scores = 1.0 + random.permutation(kinds * design.states).reshape(kinds, -1)
        units = one_of(random, 1, 1, 1e-9, 1e9), one_of(random, 1, 1e-9, 1e9) if design.is_coupled else 1
        start, scores = _start(design, arms, random), np.where(np.isfinite(rewards[..., 1]), scores, -np.inf)
        model = _over_time(model, design, arms if has_whole_budget else None, seed)
        start = "uniform" if model.by_step and str(start) == "stationary" else start
        case = cls(seed, design, model, arms, fractions, start, *units, outsized, has_whole_budget, scores)
        return case._on_beliefs() if design.is_observed_when_active else case

    def _on_beliefs(self):
        """Only the number of ages is rbjax's own."""
        case = replace(self, hidden=self.model, start=self.start if str(self.start) in "01" else self.seed % 2)
        model = oracles.on_beliefs(self.model, case.problem().states // 2)
        scores = 1.0 + np.random.default_rng([9, self.seed]).permutation(model.r[..., 0].size)
        return replace(case, model=model, scores=scores.reshape(model.types, -1))

    def believed(self):
        """The case of the model on which the policy is built. Its chances are a fifth of the way to even ones."""
        if not self.design.is_planned:
            return self
        true = self.hidden or self.model
        by_step = {
            name: 0.8 * table + 0.2 / true.states if name == "P" else table for name, table in true.by_step.items()
        }
        wrong = replace(true, P=0.8 * true.P + 0.2 / true.states, by_step=by_step)
        return replace(self, hidden=wrong) if self.hidden else replace(self, model=wrong)

    @property
    def is_timed(self):
        return self.design.objective != "long_run"

    def problem(self):
        model, own = self.hidden or self.model, slice(None) if self.design.population else 0
        keys = {"population": model.population, "axes": "sas"} | ({"observed": "when_active"} if self.hidden else {})
        if model.population == "types":
            keys["fractions"] = self.fractions
        if self.is_timed:
            horizon = None if self.design.objective == "discount" else model.horizon
            keys |= {"horizon": horizon, "discount": model.discount, "start": self.start}
            keys["draw_start"] = model.draw_start
        keys |= self._keyed("transitions", "P", lambda P: P[own])
        keys |= self._keyed("rewards", "r", lambda r: r[own] * self.reward_unit)
        if model.terminal is not None:
            keys["terminal_rewards"] = model.terminal[own] * self.reward_unit
        if self.design.is_coupled:
            keys |= self._keyed("budgets_per_arm", "budgets_per_arm", lambda budgets: budgets * self.cost_unit)
            return rbjax.WeaklyCoupledMDP(costs=model.c[:, own] * self.cost_unit, **keys)
        if self.has_whole_budget:
            keys |= self._keyed("budget", "budgets_per_arm", lambda budgets: round(budgets[0] * self.arms))
        else:
            keys |= self._keyed("budget_fraction", "budgets_per_arm", lambda budgets: float(budgets[0]))
        return rbjax.RestlessBandit(constraint=model.constraint, **keys)

    def _keyed(self, key, name, as_given):
        if name in (model := self.hidden or self.model).by_step:
            return {f"{key}_by_step": list(map(as_given, model.by_step[name]))}
        return {key: as_given(getattr(model, name))}

    def policy(self):
        return (
            Planned(self.plain_policy(), self.believed().problem()) if self.design.is_planned else self.plain_policy()
        )

    def plain_policy(self):
        scores = self.scores if self.design.population else self.scores[0]
        if self.design.policy == "priority":
            return Priority(scores=np.where(np.isfinite(scores), scores // 2 - 1, 0))
        own = {"own_on_arms": OwnOnArms, "own_on_counts": OwnOnCounts, "own_on_host": OwnOnHost}.get(self.design.policy)
        return own(scores) if own else rbjax.policies.names.resolve(self.design.policy)

    def options(self):
        """For `simulate`."""
        is_slow = self.design.policy in ("own_on_host", "lp_update", "set_optimization", "two_set")
        count = 512 if self.design.size == "tiny" and not is_slow else 32
        options = {"replications": count, "seed": self.seed, "schedule": self.design.schedule, "progress": False}
        if self.design.settles:
            return options | {"steps": 64, "replications": 32}
        return options if self.is_timed else options | {"steps": self.model.horizon, "burn_in": 0, "start": self.start}


def _arms(design, random):
    if design.population == "individuals":
        return 1 + design.number % 3 if design.size == "tiny" else 40
    if design.size == "large":
        hybrid_is_slow = design.policy == "id" and (design.settles or design.objective == "discount")
        return one_of(random, 10**6, 1_234_567, *[10**8 + 1, 10**9] * (not hybrid_is_slow))
    return int(random.integers(1, 4) if design.size == "tiny" else random.integers(501, 1001))


def _timing(design):
    """The steps that count, and the discount. Its weight falls below 1e-12 after so many."""
    if design.objective == "discount":
        return (12, 0.09) if design.size == "tiny" or design.policy == "own_on_host" else (40, 0.5)
    return 4, 0.9 if design.objective == "both" else None


def _arrays(design, kinds, random):
    """Transitions, rewards and costs. What is possible or available is the same for all seeds of a design."""
    shared = np.random.default_rng([3, design.number])
    shape, size = (kinds, design.states, 3 if design.is_coupled else 2), design.states
    weights = random.dirichlet(np.full(size, 0.1 if design.rows == "skewed" else 1), shape) + 1e-14
    if design.rows == "dense":
        weights += 0.1
    elif design.rows == "sparse":
        weights *= (shared.random(weights.shape) < 0.3) | np.eye(size, dtype=bool)[shared.integers(size, size=shape)]
    elif design.rows == "periodic":
        weights *= np.add.outer(np.arange(size), np.arange(size))[:, None] % 2
    rewards = random.uniform(-0.5, 1, shape)
    if design.has_unavailable:
        rewards[:, 0, -1] = -np.inf
    costs = random.integers(1, 9, (2, *shape)) / 4 if design.is_coupled else np.ones((1, *shape))
    costs[..., 0] = 0
    return weights / weights.sum(axis=-1, keepdims=True), rewards, costs


def _over_time(model, design, whole_arms, seed):
    """Step 0 stays as it is. Budgets have holidays, moves may be certain, and one outsized reward comes only once."""
    random, names = np.random.default_rng([6, seed]), design.over_time
    steps = [(model.P, model.r, model.budgets_per_arm)]
    for _ in range(1, model.horizon):
        transitions, rewards, _ = _arrays(design, model.types, random)
        budgets = np.array([one_of(random, 0, 1, 0.5, *random.uniform(0.1, 0.9, 3)) for _ in model.c], float)
        budgets = np.floor(budgets * whole_arms) / whole_arms if whole_arms else budgets
        if design.rows == "sparse" and random.random() < 0.3:
            transitions = np.eye(design.states)[transitions.argmax(axis=-1)]
        if np.abs(model.r[np.isfinite(model.r)]).max() > 1 and random.random() < 0.5:
            rewards = np.where(np.abs(model.r) > 1, model.r, rewards)
        steps.append(steps[-1] if random.random() < 0.2 else (transitions, rewards, budgets))
    tables = dict(zip(("P", "r", "budgets_per_arm"), map(np.array, zip(*steps, strict=True)), strict=True))
    terminal = random.uniform(-1, 3, model.r.shape[:2]) if "terminal" in names else None
    return replace(model, by_step={name: tables[name] for name in tables if name in names}, terminal=terminal)


def _start(design, arms, random):
    if design.settles:
        return None
    if design.objective == "long_run" and design.policy == "id" and design.size == "large":
        return "stationary"  # The only one from which the hybrid engine takes a long run.
    starts = [int(random.integers(design.states)), "uniform", "stationary", random.dirichlet(np.ones(design.states))]
    return one_of(random, *starts, *[random.integers(design.states, size=min(arms, 1000))] * (design.size != "large"))
