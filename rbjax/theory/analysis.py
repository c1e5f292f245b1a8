"""What can be known about a problem without simulating it."""

import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rbjax.errors import InputError
from rbjax.indices.problems import whittle_of
from rbjax.objectives.choice import setup_for
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.names import name_of
from rbjax.problems.start import spread_states
from rbjax.relaxation.diagnostics import diagnose
from rbjax.relaxation.local_control import local_control
from rbjax.relaxation.solution import Relaxation, relax, started
from rbjax.theory import slack_bounds
from rbjax.theory.exact import exact_optimum
from rbjax.theory.mean_field import flows

_PRIORITIES = ("lp_index", "whittle", "myopic")
_CORNERS, _RANDOM_STARTS = 24, 24
_FEWEST_STEPS, _MOST_STEPS, _MOST_WORK = 2000, 20_000, 2e9
_MOST_WORK_ON_THE_SLACK = 5e10
_NEAR = 1e-3
_LONGEST_LISTING = 40


@dataclass(frozen=True)
class Attraction:
    """Of `starts` mean-field runs, how many `reached` the LP's optimum, and their least and greatest reward."""

    starts: int
    reached: int
    worst_reward: float
    best_reward: float


@dataclass(frozen=True, repr=False)
class Analysis:
    """The fields from `mixing_time` on are None where they do not apply.

    With a horizon or a discount, the arrays have a first axis of steps.

    The LP is `degenerate` if it splits too few states between actions to keep its tight budgets tight.
    `spectral_radius` is that of the local control, which keeps them so near the optimum: below 1 is locally stable.
    `slack_kind` is the `kind` that `slack` would find.

    Example:
        >>> sorted(rbjax.analyze(rbjax.load("three-state")).guarantees)
        ['ftva', 'id', 'lp_update', 'set_expansion', 'set_optimization']
    """

    problem: str
    upper_bound: float
    single_arm_policy: np.ndarray
    y: np.ndarray
    prices: np.ndarray
    budget_use: np.ndarray
    duality_gap: float
    mixing_time: int | None = None
    unichain: bool | None = None
    aperiodic: bool | None = None
    indexable: bool | None = None
    degenerate: bool | None = None
    spectral_radius: float | None = None
    locally_stable: bool | None = None
    slack_kind: str | None = None
    mean_field: dict[str, Attraction] = field(default_factory=dict)
    exact: dict[str, float] | None = None
    guarantees: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    state_names: np.ndarray | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return vars(self) | {"mean_field": {name: vars(runs) for name, runs in self.mean_field.items()}}

    def __repr__(self) -> str:
        answer = {True: "yes", False: "no"}
        lines = {"upper bound": f"{self.upper_bound:.8g}"}
        for name, values in {"price": self.prices, "budget use": self.budget_use}.items():
            if values.ndim == 1:
                lines[name] = ", ".join(f"{value:.6g}" for value in values)
            else:
                by_budget = (np.array2string(each, 200, 5, threshold=8, suppress_small=True) for each in values.T)
                lines[f"{name}s"] = f"by step, {', '.join(by_budget)}"
        if self.unichain is not None:
            lines["mixing time"] = "none" if self.mixing_time is None else f"{self.mixing_time:,}"
        for name in ("unichain", "aperiodic", "indexable", "degenerate", "locally_stable"):
            if (value := getattr(self, name)) is not None:
                lines[name.replace("_", " ")] = answer[value]
        if self.spectral_radius is not None:
            lines["spectral radius"] = f"{self.spectral_radius:.4g}"
        if self.slack_kind:
            lines["bound's slack"] = f"{self.slack_kind}: {slack_bounds.CASES[self.slack_kind]}"
        if self.exact:
            lines[f"N = {self.exact['arms']}"] = "optimum {optimum:.8g}, bound {upper_bound:.8g}".format(**self.exact)
        parts = [self.problem, *(f"  {name:<16} {text}" for name, text in lines.items()), *self._policy_lines()]
        if self.mean_field:
            parts.append("Mean field (N = ∞)")
        for name, runs in self.mean_field.items():
            rewards = f"rewards {runs.worst_reward:.6g} to {runs.best_reward:.6g}"
            parts.append(f"  {name:<16} reaches the optimum from {runs.reached} of {runs.starts} starts; {rewards}")
        parts += [*(f"Note: {note}" for note in self.notes), "Guarantees"]
        parts += [f"  {name:<16} {text}" for name, text in self.guarantees.items()] or ["  None holds here."]
        return "\n".join(parts)

    def _policy_lines(self) -> list[str]:
        listed = list(itertools.islice(np.ndindex(self.y.shape[:-1]), _LONGEST_LISTING))
        axes = "step, " * (self.prices.ndim > 1) + "kind, " * (self.y.ndim > self.prices.ndim + 1)
        lines = [f"Single-arm policy ({axes}state, μ, then the chance of each action)"]
        for entry in listed:
            label = " ".join([*map(str, entry[:-1]), name_of(self.state_names, entry[-1])])
            chances = "  ".join(f"{chance:6.4f}" for chance in self.single_arm_policy[entry])
            lines.append(f"  {label:<8} {self.y[entry].sum():8.6f}   {chances}")
        return lines + ["  ... (the rest is in single_arm_policy)"] * (len(listed) < self.y[..., 0].size)


def analyze(problem: Problem, *, unvisited: str = "return", arms: int | None = None) -> Analysis:
    """Solves the LP, studies its chain, and says which policies carry a guarantee.

    Args:
        problem: The arms and their budgets.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        arms: A small N, for which to find the exact optimum too. If the budget is a whole number of arms, it is the N
            that turns that into a share.

    Returns:
        The findings, which print as a report.

    Example:
        >>> rbjax.analyze(rbjax.load("three-state")).locally_stable
        False
    """
    found: dict[str, Any] = {"notes": [], "state_names": require_problem(problem).state_names}
    if problem.has_whole_budget:
        problem, arms = problem.with_budget_per_arm(arms), None
    if arms is not None:
        optimum, arms = exact_optimum(problem, arms), problem.arms_or_default(arms)
        simulated = started(problem, arms).problem if problem.is_timed else problem.as_simulated(arms)
        found["exact"] = {"arms": arms, "optimum": optimum, "upper_bound": relax(simulated).upper_bound}
    solution = relax(problem, unvisited=unvisited)
    with contextlib.suppress(InputError):
        if (
            slack_bounds.work_to_tell_the_case(limiting := slack_bounds.in_the_limit(problem))
            <= _MOST_WORK_ON_THE_SLACK
        ):
            found["slack_kind"] = slack_bounds.case_of(limiting)
    if problem.is_timed:
        policies = ["id", *["lp_index"] * problem.unit_cost, "lp_update"]
        guarantees = dict.fromkeys(policies, "gap O(1/√N) over a fixed horizon")
        return Analysis(problem.name, **vars(solution), **found, guarantees=guarantees)
    problem = problem.in_the_long_run()
    chain = diagnose(problem, solution.single_arm_policy)
    found["notes"] += filter(None, [chain.warning])
    if problem.unit_cost:
        try:
            whittle = whittle_of(problem)
            found["indexable"] = bool(np.all(whittle.indexable))
            found["notes"] += filter(None, [whittle.message])
        except InputError as error:
            found["notes"].append(f"Indexability is unknown. {error}")
    if problem.types == 1:
        found |= stability(problem, solution)
    if problem.unit_cost and problem.types == 1:
        usable = [name for name in _PRIORITIES if name != "whittle" or found.get("indexable")]
        found["mean_field"] = {name: attraction(problem, name, chain.settling_time) for name in usable}
    fields = {name: getattr(chain, name) for name in ("mixing_time", "unichain", "aperiodic")} | vars(solution) | found
    return Analysis(problem.name, **fields, guarantees=_guarantees(problem, Analysis(problem.name, **fields)))


def stability(problem: Problem, solution: Relaxation) -> dict[str, Any]:
    """Of the local control. For a restless bandit that is what a priority policy does near the optimum."""
    if (control := local_control(problem, solution)) is None:
        return {"degenerate": True}
    radius = control.spectral_radius
    return {"degenerate": False, "spectral_radius": radius, "locally_stable": radius < 1 - 1e-9}


def attraction(problem: Problem, policy: str, settling_time: int | None) -> Attraction:
    """Runs a policy's mean field from corners and from random starts, and sees where each ends."""
    states, solution = problem.states, relax(problem)
    corners = np.eye(states)[spread_states(problem, _CORNERS)]
    drawn = np.random.default_rng(0).dirichlet([0.5] * states, _RANDOM_STARTS)
    starts = np.vstack([corners, np.full(states, 1 / states), drawn])
    affordable = _MOST_WORK / (len(starts) * min(int(np.count_nonzero(problem.P)), problem.P.size / 20))
    steps = int(max(200, min(max(_FEWEST_STEPS, 20 * (settling_time or _MOST_STEPS)), _MOST_STEPS, affordable)))
    total, counted, previous = 0.0, 0, np.zeros(())
    for time, visits in enumerate(flows(setup_for(problem, policy, 1), starts.T[None])):
        still = np.abs(visits - previous).max() < 1e-14
        if still or time == steps // 2:
            total, counted = 0.0, 0
        total, counted, previous = total + visits[0], counted + 1, visits
        if still or time == steps - 1:
            break
    rewards = np.tensordot(problem.r[0], total / counted, 2)
    # Where the LP's optimum is tied, any steady state that earns the bound will do.
    at_optimum = np.abs(visits[0].sum(axis=1).T - solution.y.reshape(-1, 2).sum(axis=1)).sum(axis=1) < _NEAR
    reached = at_optimum | (np.abs(visits[0] - total / counted).sum(axis=(0, 1)) < _NEAR)
    tolerance = 1e-4 * np.abs(solution.y * problem.r).sum() + 1e-12 * problem.reward_size
    reached &= np.abs(rewards - solution.upper_bound) <= tolerance
    return Attraction(len(starts), int(reached.sum()), float(rewards.min()), float(rewards.max()))


def _guarantees(problem: Problem, found: Analysis) -> dict[str, str]:
    guarantees, root_n = {}, "gap O(1/√N): the single-arm chain is unichain and aperiodic"
    identical = problem.unit_cost and problem.types == 1
    if found.unichain and found.aperiodic:
        guarantees = dict.fromkeys(["id", *["set_expansion", "set_optimization"] * identical], root_n)
        if found.locally_stable:
            rate = "exponentially small gap if αN is whole" if identical else "gap O(1/N)"
            guarantees["two_set"] = f"{rate}: the problem is also non-degenerate and locally stable"
        if identical and problem.available is None and _synchronises(problem, found.single_arm_policy.reshape(-1, 2)):
            guarantees["ftva"] = "gap O(1/√N): an arm that copies its twin's actions always meets it"
    if identical and _couples(problem):
        faster = ", and exponentially small if αN is whole" * bool(found.locally_stable)
        guarantees["lp_update"] = f"gap O(1/√N) with a long lookahead{faster}: any arm can meet a passive one in a step"
    for name, runs in found.mean_field.items():
        if runs.reached == runs.starts:
            gap = "exponentially small gap" if found.locally_stable else "vanishing gap"
            guarantees[name] = f"{gap} if the optimum attracts every start, as it did all that were tried (not a proof)"
    return guarantees


def _couples(problem: Problem) -> bool:
    """Gast and Narasimha's mixing condition, in one step: any state and action share a successor with any passive
    state.
    """
    possible = (problem.P[0] > 0).astype(np.float32)
    return bool((possible.reshape(-1, problem.states) @ possible[:, 0].T > 0).all())


def _synchronises(problem: Problem, policy: np.ndarray) -> bool:
    """Whether, from every pair of states, an arm and its twin can reach the same one under the twin's actions."""
    possible, met = (problem.P[0] > 0).astype(np.float32), np.eye(problem.states, dtype=bool)
    for _ in range(max(2, int(_MOST_WORK * 100 / problem.states**3))):
        more = met.copy()
        for action in (0, 1):
            more |= (possible[:, action] @ met @ possible[:, action].T > 0) & (policy[:, action] > 0)
        if more.all() or (more == met).all():
            break
        met = more
    return bool(more.all())
