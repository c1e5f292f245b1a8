"""How far off a mean can be through events that few or no replications saw.

A sample says nothing about what it has not met, and its own variance is then far too small. An event that was never
seen may still be expected about four times in as many steps (the upper end of a Poisson interval). So no standard error
is less than two such events, of the largest likely size. That allowance falls as 1/steps where the sample's own error
falls as 1/√steps, so it matters only when the sample has seen next to nothing.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from rbjax.engines.jobs import Run
from rbjax.engines.measures import PoissonSolution
from rbjax.engines.setup import Setup, same_from_any_start, values
from rbjax.policies.lp_update import PlanningRule
from rbjax.policies.planned_priority import PlannedPriority
from rbjax.problems.model import Problem
from rbjax.relaxation.chains import under
from rbjax.relaxation.timed import advantages

_UNSEEN_EVENTS = 2
_TIE = 1e-8
_STEPS_LOOKED_AT = 8  # Of a timed problem.
_SEVERE = 32  # Times the usual size of a payoff. The chance of a larger loss is estimated, not assumed.


class _Hazards(NamedTuple):
    """What one arm can lose at one step, counting the later steps too.

    `overruling` is the mean loss when an arm is forced to act against the single-arm policy, and `severe` [M, S, A]
    holds those losses that are larger. `usual_jumps` [1 + K] is what an ordinary transition does to each control.
    Severe transitions are grouped by their chance: each group has the largest `jumps` and the total `rates`.
    """

    overruling: float
    severe: np.ndarray
    usual_jumps: np.ndarray
    jumps: np.ndarray
    rates: np.ndarray


def allowance(run: Run, replications: int, weights: np.ndarray) -> float:
    """The least standard error of the reward, whose controls have the fitted `weights` [1 + K]."""
    problem, unseen = run.setup.problem, _UNSEEN_EVENTS / (run.arms * replications)
    if not problem.is_timed:
        return _allowance_at(run, 0, unseen / run.steps, weights)
    # Denser early on, where a discount puts the weight.
    steps = np.unique(np.geomspace(1, run.steps, _STEPS_LOOKED_AT).round().astype(int) - 1).tolist()
    by_step = (problem.weights[step] * _allowance_at(run, step, unseen, weights) for step in steps)
    return max(*by_step, _leaving_the_path(run, unseen) if _chooses_whom_to_overrule(run.setup) else 0.0)


def _chooses_whom_to_overrule(setup: Setup) -> bool:
    """Whether it ranks the arms by a timed problem's LP, and so overrules those that lose least."""
    return (
        setup.problem.is_timed
        and setup.problem.unit_cost
        and isinstance(setup.controller, PlannedPriority | PlanningRule)
    )


def _leaving_the_path(run: Run, unseen: float) -> float:
    """For such a policy. It loses nothing until the states that tie at the price can no longer absorb the arms' noise.

    A step at which that was never seen is about four standard deviations from it. It would then go past by a quarter of
    one, which is taken as √N/4 arms, and those lose the reduced cost of the next class in the ranking.
    """
    problem, solution, excess = run.setup.problem, run.setup.relaxation, math.sqrt(run.arms) / 4
    y = (solution.y.reshape(-1, *problem.r.shape) * problem.fractions[:, None, None]).reshape(run.steps, -1, 2)
    losses = np.abs(advantages(problem, solution.prices).reshape(run.steps, -1) - solution.prices)
    is_tied, errors = losses <= _TIE * problem.reward_size, []
    # The noise is taken as three times that of arms that each toss a coin at every step.
    noise = 1.5 * np.sqrt(np.arange(1, run.steps + 1) / run.arms)
    for action in (0, 1):
        untied = y[..., action] * ~is_tied
        next_loss = np.where(untied * run.arms >= excess, losses, np.inf).min(axis=1)
        mean_loss = (untied * losses).sum(axis=1) / np.maximum(untied.sum(axis=1), 1e-300)
        loss, room = np.where(np.isinf(next_loss), mean_loss, next_loss), (y[..., action] * is_tied).sum(axis=1)
        if not problem.spends_exactly:
            # A budget may be left unspent, at its price.
            room = room + action * (problem.budgets_per_arm - solution.budget_use)[:, 0]
            loss = loss if action else np.minimum(loss, solution.prices[:, 0])
        errors.append(problem.weights * excess * loss * np.minimum(unseen, special.ndtr(-room / noise) / run.arms))
    return float(np.max(errors))


def _allowance_at(run: Run, step: int, unseen: float, weights: np.ndarray) -> float:
    """For events at that step, which may come at the rate `unseen` for each arm."""
    hazards = run.setup.derived(_hazards, step)
    # When a limit is passed, it is passed by up to about √N arms.
    overruled = math.sqrt(run.arms)
    severe_rates = _severe_overruling_chances(run, step, hazards.severe) / run.arms
    errors = (
        unseen * overruled * hazards.overruling * (not _chooses_whom_to_overrule(run.setup)),
        unseen * max(hazards.usual_jumps[0], np.abs(weights) @ hazards.usual_jumps),
        overruled * (hazards.severe * np.minimum(unseen, severe_rates)).max(),
        (hazards.jumps * np.minimum(unseen, hazards.rates)).max(initial=0),
    )
    return float(max(errors))


@same_from_any_start
def _hazards(setup: Setup, step: int) -> _Hazards:
    problem, policy, banded = setup.problem, setup.policy_at(step), setup.derived(values).at(step)
    solution = banded.folded()
    frequencies = solution.stationary[..., None] * policy
    sizes = [_usual_size(payoff, frequencies) for payoff in np.moveaxis(solution.payoffs, -1, 0)]
    limits = _SEVERE * np.array(sizes)
    worth = solution.payoffs[..., 0] + solution.drift[..., 0]
    # Under `at_most`, an arm is only ever forced to be passive.
    forced = np.arange(problem.actions) == 0
    if problem.spends_exactly:
        forced = np.array([problem.budgets_per_arm[0] < 1, problem.budgets_per_arm[0] > 0])
    losses = np.abs(worth - under(policy, worth)[..., None]) * forced * (solution.stationary > 0)[..., None]
    spans = np.ptp(solution.values, axis=1).max(axis=0)
    ordinary_spans = np.ptp(banded.values[..., : len(spans)], axis=1).max(axis=0)
    jumps, rates = _transition_groups(problem, solution, frequencies) if spans[0] > limits[0] else np.zeros((2, 0))
    severe = np.where(losses > limits[0], losses, 0)
    shares = solution.stationary[..., None] * (losses > severe)
    usual = (shares * losses).sum() / (shares.sum() or 1)
    return _Hazards(usual, severe, np.minimum(ordinary_spans, limits), jumps, rates)


def _usual_size(payoff: np.ndarray, frequencies: np.ndarray) -> float:
    """The mean size under the single-arm policy, but no less than the least that is not zero."""
    sizes = np.abs(payoff)
    return float(max((frequencies * sizes).sum() / frequencies.sum(), sizes[sizes > 0].min() if sizes.any() else 0))


def _transition_groups(
    problem: Problem, solution: PoissonSolution, frequencies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The largest jump in value and the total rate, of the transitions whose rates share a binary exponent."""
    kind, state, action = np.nonzero(frequencies)
    worth = solution.values[..., 0]
    rates = (problem.fractions[kind] * frequencies[kind, state, action])[:, None] * problem.P[kind, state, action]
    jumps = np.abs(worth[kind] - (worth[kind, state] + solution.drift[kind, state, action, 0])[:, None])
    groups = np.maximum(-np.frexp(rates[rates > 0])[1], 0)
    largest = np.zeros(groups.max() + 1)
    np.maximum.at(largest, groups, jumps[rates > 0])
    return largest, np.bincount(groups, rates[rates > 0])


def _severe_overruling_chances(run: Run, step: int, severe: np.ndarray) -> np.ndarray:
    """[M, S, A]: the chance that a step passes a limit and that an arm which it overrules is forced to do this.

    It takes the arms to be independent. A policy that follows a single-arm policy overrules any arm, and others are
    taken to spare the arms with a `severe` loss for as long as they can.
    """
    setup, problem, chances = run.setup, run.setup.problem, np.zeros_like(severe)
    if not severe.any():
        return chances
    shares = problem.fractions[:, None] * setup.derived(values).at(step).stationary
    budgets = problem.budgets(run.arms)
    pressures = [(0, costs, budget) for costs, budget in zip(problem.c, budgets, strict=True)]
    if problem.spends_exactly:
        pressures.append((1, 1 - problem.c[0], run.arms - budgets[0]))
    for forced, costs, limit in pressures:
        pressing = (severe[..., forced] > 0) | (setup.controller.followed() is not None)
        if (loads := shares * pressing * under(setup.policy_at(step), costs)).any():
            largest = costs.max()
            passed = special.bdtrc(min(limit // largest, run.arms), run.arms, min(loads.sum() / largest, 1))
            chances[..., forced] += passed * loads / loads.sum()
    return chances
