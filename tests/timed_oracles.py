"""Expected rewards at each step of a timed problem, by listing every outcome for every single arm.

They follow the definitions in the manual, and share no code with the package. A *rule* takes the time and the arms'
states, and yields each list of actions with its chance. Arms are listed kind by kind, and `kinds` gives each one's.
`starts` gives the chance of each tuple of the arms' first states. A problem whose data change is a `Model`.
"""

import functools
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from fractions import Fraction

import cvxpy
import numpy as np


@dataclass(frozen=True)
class Model:
    """A problem's raw numbers in ordinary units, with the attributes that the oracles read.

    `by_step` holds any of `P`, `r` and `budgets_per_arm` with a first axis of steps, and `terminal` is [M, S].
    """

    P: np.ndarray = field(repr=False)
    r: np.ndarray = field(repr=False)
    c: np.ndarray = field(repr=False)
    budgets_per_arm: np.ndarray
    constraint: str
    population: str | None
    horizon: int
    discount: float | None
    draw_start: bool
    by_step: dict = field(default_factory=dict, repr=False)
    terminal: np.ndarray | None = field(default=None, repr=False)

    types = property(lambda self: self.P.shape[0])
    states = property(lambda self: self.P.shape[1])
    actions = property(lambda self: self.P.shape[2])


def on_beliefs(model, ages):
    """The model of two-state arms that are seen only when active: bad 1, good 1, bad 2, …, and last unseen."""
    size = 2 * ages + 1
    P, laws = np.zeros((model.types, size, 2, size)), np.zeros((model.types, size, 2))
    for kind, state in np.ndindex(model.types, size):
        passive, active = model.P[kind, :, 0], model.P[kind, :, 1]
        limit = passive[[1, 0], [0, 1]] / (passive[0, 1] + passive[1, 0])
        laws[kind, state] = (
            active[state % 2] @ np.linalg.matrix_power(passive, state // 2) if state < size - 1 else limit
        )
        P[kind, state, 0, min(state + 2, size - 1)], P[kind, state, 1, :2] = 1, laws[kind, state]
    by_step = {name: laws @ table if name == "r" else table for name, table in model.by_step.items()}
    ending = None if model.terminal is None else np.einsum("msh,mh->ms", laws, model.terminal)
    costs = np.broadcast_to([0.0, 1.0], (1, *P.shape[:3]))
    return replace(model, P=P, r=laws @ model.r, c=costs, by_step=by_step, terminal=ending)


def at(problem, time):
    changes = getattr(problem, "by_step", {})
    return replace(problem, **{name: table[time] for name, table in changes.items()}) if changes else problem


def terminal(problem):
    found = getattr(problem, "terminal", None)
    return np.zeros((problem.types, problem.states)) if found is None else found


def starts_from(problem, kinds, distribution):
    """The `starts` of a distribution [S] or [M, S], dealt or drawn as the problem says."""
    laws = np.broadcast_to(distribution, (problem.types, problem.states))[kinds]
    are_individuals = problem.population == "individuals"
    if problem.draw_start or (are_individuals and (laws != laws[0]).any()):
        return dict(_products(laws))
    hands = [laws] if are_individuals else [laws[np.equal(kinds, kind)] for kind in sorted(set(kinds))]
    return {
        sum((states for states, _ in way), ()): float(math.prod(chance for _, chance in way))
        for way in itertools.product(*(_dealt(hand[0], len(hand)).items() for hand in hands))
    }


def _dealt(law, size):
    """The arms take the quantiles at u/size, (1 + u)/size, …, for one uniform u, in any order. It is in fractions."""
    weights = [Fraction(each).limit_denominator(10**15) for each in law]
    tops = [top * size / sum(weights) for top in itertools.accumulate(weights)]
    starts = defaultdict(Fraction)
    for low, high in itertools.pairwise(sorted({0, 1, *(top % 1 for top in tops)})):
        states = [sum(top <= arm + low for top in tops) for arm in range(size)]
        for order in itertools.permutations(states):
            starts[order] += Fraction(high - low, math.factorial(size))
    return starts


def rewards_by_step(problem, kinds, starts, rule):
    """Per arm. The last includes the terminal reward."""
    law, rewards = starts, np.zeros(problem.horizon)
    for time in range(problem.horizon):
        following = defaultdict(float)
        for states, weight in law.items():
            choices = defaultdict(float)
            for chance, actions in rule(time, states):
                choices[tuple(actions)] += chance
            for actions, chance in choices.items():
                rewards[time] += weight * chance * at(problem, time).r[kinds, states, actions].mean()
                for targets, moving in _products(at(problem, time).P[kinds, states, actions]):
                    following[targets] += weight * chance * moving
        law = following
    ending = sum(chance * terminal(problem)[kinds, states].mean() for states, chance in law.items())
    rewards[-1] += (problem.discount or 1) * ending
    return rewards


def optimum(problem, kinds, starts):
    @functools.cache
    def value(time, states):
        if time == problem.horizon:
            return terminal(problem)[kinds, states].mean()
        now = at(problem, time)
        return max(
            now.r[kinds, states, actions].mean()
            + (problem.discount or 1)
            * sum(p * value(time + 1, to) for to, p in _products(now.P[kinds, states, actions]))
            for actions in itertools.product(range(problem.actions), repeat=len(kinds))
            if _fits(now, kinds, states, actions)
            and (problem.constraint == "at_most" or sum(actions) == budget(now, kinds))
        )

    return sum(chance * value(0, states) for states, chance in starts.items())


def _products(laws):
    for outcome in itertools.product(*(np.flatnonzero(law).tolist() for law in laws)):
        yield outcome, math.prod(law[each] for law, each in zip(laws, outcome, strict=True))


def budget(problem, kinds):
    return math.floor(problem.budgets_per_arm[0] * len(kinds) + 1e-9)


def _fits(problem, kinds, states, actions):
    return (problem.c[:, kinds, states, actions].sum(axis=1) <= problem.budgets_per_arm * len(kinds) + 1e-9).all()


def fluid_program(problem, shares, steps, budgets, first=0):
    """The value, y [steps, M, S, A] and the prices [steps, K] of the LP from `shares` [M, S] of all the arms.

    It begins at step `first`, and `budgets` is [K] or [steps, K].
    """
    y, discount = cvxpy.Variable((steps, problem.r.size), nonneg=True), problem.discount or 1
    leaving, each = (
        np.repeat(np.eye(shares.size), problem.actions, axis=0),
        [at(problem, first + t) for t in range(steps)],
    )
    arriving = [np.einsum("msat,mn->msant", now.P, np.eye(now.types)).reshape(now.r.size, -1) for now in each]
    use, limits = y @ problem.c.reshape(len(problem.c), -1).T, np.broadcast_to(budgets, (steps, len(problem.c)))
    spending = use == limits if problem.constraint == "exactly" else use <= limits
    flow = [y[0] @ leaving == shares.ravel(), *(y[t + 1] @ leaving == y[t] @ arriving[t] for t in range(steps - 1))]
    weights = discount ** np.arange(steps)
    total = sum(weight * y[t] @ each[t].r.ravel() for t, weight in enumerate(weights))
    total += discount**steps * y[-1] @ (arriving[-1] @ terminal(problem).ravel())
    program = cvxpy.Problem(cvxpy.Maximize(total), [spending, *flow])
    program.solve(solver=cvxpy.HIGHS)
    return program.value, y.value.reshape(steps, *problem.r.shape), spending.dual_value / weights[:, None]


def action_values(problem, prices):
    """Q [T, M, S, A], with the prices paid."""
    values, by_step = terminal(problem), []
    for time, price in reversed(list(enumerate(prices))):
        ahead = (problem.discount or 1) * np.einsum("msat,mt->msa", at(problem, time).P, values)
        by_step.insert(0, at(problem, time).r - np.tensordot(price, problem.c, 1) + ahead)
        values = by_step[0].max(axis=-1)
    return np.array(by_step)


def single_arm_policy(problem, y, prices):
    mass, best = y.sum(axis=-1, keepdims=True), np.eye(problem.actions)[action_values(problem, prices).argmax(axis=-1)]
    return np.where(mass > 1e-12, y / np.maximum(mass, 1e-12), best)


def in_order(problem, kinds, policy, orders):
    """The ID policy under one order, or random tie-breaking under all."""

    def rule(time, states):
        now = at(problem, time)
        for (ideal, chance), order in itertools.product(_products(policy[time, kinds, states]), orders):
            actions = [0] * len(kinds)
            for place, arm in enumerate(order):
                actions[arm] = ideal[arm]
                if not _fits(now, kinds, states, actions):
                    actions[arm] = 0
                    break
                if problem.constraint == "exactly" and sum(actions) + len(kinds) - place - 1 < budget(now, kinds):
                    actions = [1 if each in order[place:] else actions[each] for each in range(len(kinds))]
                    break
            yield chance / len(orders), actions

    return rule


def _first(problem, kinds, queue, wanted):
    count = budget(problem, kinds) if problem.constraint == "exactly" else min(wanted, budget(problem, kinds))
    return [int(arm in queue[:count]) for arm in range(len(kinds))]


def by_scores(problem, kinds, scores):
    orders = list(itertools.permutations(range(len(kinds))))

    def rule(time, states):
        own, now = (scores[time] if scores.ndim == 3 else scores)[kinds, states], at(problem, time)
        for order in orders:
            yield 1 / len(orders), _first(now, kinds, sorted(order, key=lambda arm: -own[arm]), (own >= 0).sum())

    return rule


def lp_index(problem, kinds, y, prices):
    worth = action_values(problem, prices)

    def rule(time, states):
        surplus = (worth[time, kinds, states, 1] - worth[time, kinds, states, 0]).round(9)
        places = list(zip(kinds, states, strict=True))
        passive, active = np.transpose([y[time][place] for place in places])
        quotas = np.where(passive > 1e-9, (active * len(kinds)).round(), np.inf)
        in_quota = [active[arm] > 1e-9 and places[:arm].count(place) < quotas[arm] for arm, place in enumerate(places)]
        queue = sorted(
            range(len(kinds)),
            key=lambda arm: (-surplus[arm], not in_quota[arm], passive[arm] > 1e-9, active[arm] <= 1e-9, places[arm]),
        )
        yield 1, _first(at(problem, time), kinds, queue, ((surplus + prices[time] > 1e-9) | in_quota).sum())

    return rule


def lp_update(problem, kinds):
    @functools.cache
    def plan(time, places):
        shares = np.zeros(problem.P.shape[:2])
        np.add.at(shares, tuple(np.transpose(places)), 1 / len(kinds))
        budgets = [[budget(at(problem, later), kinds) / len(kinds)] for later in range(time, problem.horizon)]
        y = fluid_program(problem, shares, len(budgets), budgets, time)[1]
        wanted = (y[0, ..., 1] * len(kinds)).round(6).ravel()
        counts = np.floor(wanted)
        counts[np.argsort(counts - wanted, kind="stable")[: math.floor(wanted.sum() + 0.5001 - counts.sum())]] += 1
        return counts.reshape(shares.shape)

    def rule(time, states):
        places = list(zip(kinds, states, strict=True))
        counts = plan(time, tuple(sorted(places)))
        yield 1, [int(places[:arm].count(place) < counts[place]) for arm, place in enumerate(places)]

    return rule


def round_robin(problem, kinds):
    def rule(time, states):
        *before, now = (budget(at(problem, each), kinds) for each in range(time + 1))
        served = (sum(before) + np.arange(now)) % len(kinds)
        yield 1, [int(arm in served) for arm in range(len(kinds))]

    return rule
