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
from rbjax.engines.setup import Setup, poisson_solution, same_from_any_start
from rbjax.relaxation.chains import under

_UNSEEN_EVENTS = 2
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
    """The least standard error of the mean reward, whose controls have the fitted `weights` [1 + K]."""
    hazards = run.setup.derived(_hazards)
    unseen = _UNSEEN_EVENTS / (run.arms * replications * run.steps)
    # When a limit is passed, it is passed by up to about √N arms.
    overruled = math.sqrt(run.arms)
    severe_rates = _severe_overruling_chances(run, hazards.severe) / run.arms
    errors = (
        unseen * overruled * hazards.overruling,
        unseen * max(hazards.usual_jumps[0], np.abs(weights) @ hazards.usual_jumps),
        overruled * (hazards.severe * np.minimum(unseen, severe_rates)).max(),
        (hazards.jumps * np.minimum(unseen, hazards.rates)).max(initial=0),
    )
    return float(max(errors))


@same_from_any_start
def _hazards(setup: Setup) -> _Hazards:
    problem, policy, solution = setup.problem, setup.single_arm_policy, setup.derived(poisson_solution).folded()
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
    ordinary_spans = np.ptp(setup.derived(poisson_solution).values[..., : len(spans)], axis=1).max(axis=0)
    jumps, rates = _transition_groups(setup, frequencies) if spans[0] > limits[0] else np.zeros((2, 0))
    severe = np.where(losses > limits[0], losses, 0)
    shares = solution.stationary[..., None] * (losses > severe)
    usual = (shares * losses).sum() / (shares.sum() or 1)
    return _Hazards(usual, severe, np.minimum(ordinary_spans, limits), jumps, rates)


def _usual_size(payoff: np.ndarray, frequencies: np.ndarray) -> float:
    """The mean size under the single-arm policy, but no less than the least that is not zero."""
    sizes = np.abs(payoff)
    return float(max((frequencies * sizes).sum() / frequencies.sum(), sizes[sizes > 0].min() if sizes.any() else 0))


def _transition_groups(setup: Setup, frequencies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest jump in value and the total rate, of the transitions whose rates share a binary exponent."""
    problem, solution = setup.problem, setup.derived(poisson_solution).folded()
    kind, state, action = np.nonzero(frequencies)
    values = solution.values[..., 0]
    rates = (problem.fractions[kind] * frequencies[kind, state, action])[:, None] * problem.P[kind, state, action]
    jumps = np.abs(values[kind] - (values[kind, state] + solution.drift[kind, state, action, 0])[:, None])
    groups = np.maximum(-np.frexp(rates[rates > 0])[1], 0)
    largest = np.zeros(groups.max() + 1)
    np.maximum.at(largest, groups, jumps[rates > 0])
    return largest, np.bincount(groups, rates[rates > 0])


def _severe_overruling_chances(run: Run, severe: np.ndarray) -> np.ndarray:
    """[M, S, A]: the chance that a step passes a limit and that an arm which it overrules is forced to do this.

    It takes the arms to be independent. A policy that follows a single-arm policy overrules any arm, and others are
    taken to spare the arms with a `severe` loss for as long as they can.
    """
    setup, problem, chances = run.setup, run.setup.problem, np.zeros_like(severe)
    if not severe.any():
        return chances
    shares = problem.fractions[:, None] * setup.derived(poisson_solution).stationary
    budgets = problem.budgets(run.arms)
    pressures = [(0, costs, budget) for costs, budget in zip(problem.c, budgets, strict=True)]
    if problem.spends_exactly:
        pressures.append((1, 1 - problem.c[0], run.arms - budgets[0]))
    for forced, costs, limit in pressures:
        pressing = (severe[..., forced] > 0) | (setup.controller.followed() is not None)
        if (loads := shares * pressing * under(setup.single_arm_policy, costs)).any():
            largest = costs.max()
            passed = special.bdtrc(min(limit // largest, run.arms), run.arms, min(loads.sum() / largest, 1))
            chances[..., forced] += passed * loads / loads.sum()
    return chances
