"""How far off a mean can be through events that few or no replications saw.

A sample says nothing about what it has not met, and its own variance is then far too small. An event that was never
seen may still be expected about four times in as many steps (the upper end of a Poisson interval). So two such events,
of the largest likely size, are added to every standard error. They fall as 1/steps where the rest of the error falls as
1/√steps, so they matter only when the sample has seen next to nothing.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from rbjax.engines.jobs import Run, Setup, poisson_solution, same_from_any_start
from rbjax.relaxation.chains import under

_UNSEEN_EVENTS = 2
_SEVERE = 32  # Times the usual size of a payoff. The chance of a larger loss is estimated, not assumed.


class _Hazards(NamedTuple):
    """What one arm can lose at one step, counting the later steps too.

    `overruling` is the usual loss when an arm is forced to act against the single-arm policy, and `severe` [M, S, A]
    holds those losses that are larger. `usual_jumps` [1 + K] is what an ordinary transition does to each control.
    Severe transitions are grouped by their chance: each group has the largest `jumps` and the total `rates`.
    """

    overruling: float
    severe: np.ndarray
    usual_jumps: np.ndarray
    jumps: np.ndarray
    rates: np.ndarray


def allowance(run: Run, replications: int, weights: np.ndarray) -> float:
    """The standard error to add for the mean reward, whose controls have the fitted `weights` [1 + K]."""
    hazards, steps = run.setup.derived(_hazards), replications * run.steps
    one_event = 1 / (run.arms * steps)
    # When a limit is passed, it is passed by up to about √N arms.
    overruled_arms = math.sqrt(run.arms)
    usual = overruled_arms * hazards.overruling + hazards.usual_jumps[0] + np.abs(weights) @ hazards.usual_jumps
    severe_transitions = (hazards.jumps * np.minimum(_UNSEEN_EVENTS * one_event, hazards.rates)).max(initial=0)
    severe_steps = min(_UNSEEN_EVENTS, steps * _chance_of_severe_overruling(run, hazards.severe))
    severe_overruling = severe_steps * one_event * overruled_arms * hazards.severe.max()
    return float(max(_UNSEEN_EVENTS * one_event * usual, severe_transitions, severe_overruling))


@same_from_any_start
def _hazards(setup: Setup) -> _Hazards:
    problem, policy, solution = setup.problem, setup.single_arm_policy, setup.derived(poisson_solution).folded()
    frequencies = solution.stationary[..., None] * policy
    sizes = [_usual_size(payoff, frequencies) for payoff in np.moveaxis(solution.payoffs, -1, 0)]
    limits = _SEVERE * np.array(sizes)
    worth = solution.payoffs[..., 0] + solution.drift[..., 0]
    # Under `at_most`, an arm is only ever forced to be passive.
    forced = (np.arange(problem.actions) == 0) | (problem.constraint == "exactly")
    losses = np.abs(worth - under(policy, worth)[..., None]) * forced * (solution.stationary > 0)[..., None]
    spans = np.ptp(solution.values, axis=1).max(axis=0)
    jumps, rates = _transition_groups(setup, frequencies) if spans[0] > limits[0] else np.zeros((2, 0))
    severe = np.where(losses > limits[0], losses, 0)
    return _Hazards(min(losses.max(), limits[0]), severe, np.minimum(spans, limits), jumps, rates)


def _usual_size(payoff: np.ndarray, frequencies: np.ndarray) -> float:
    """The mean size under the single-arm policy or, if that is next to nothing, the lower quartile of all sizes."""
    sizes = np.abs(payoff)
    quartile = np.quantile(sizes[sizes > 0], 0.25, method="lower") if sizes.any() else 0.0
    return float(max((frequencies * sizes).sum() / frequencies.sum(), quartile))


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


def _chance_of_severe_overruling(run: Run, severe: np.ndarray) -> float:
    """In one step, if the arms were independent: the chance that a limit forces an action with a `severe` loss.

    A policy that follows a single-arm policy overrules any arm. Others are taken to spare these arms while they can.
    """
    if not severe.any():
        return 0.0
    setup, problem = run.setup, run.setup.problem
    frequencies = (problem.fractions[:, None] * setup.derived(poisson_solution).stationary)[..., None]
    frequencies, budgets = frequencies * setup.single_arm_policy, problem.budgets(run.arms)
    pressures = [(0, costs, budget) for costs, budget in zip(problem.c, budgets, strict=True)]
    if problem.constraint == "exactly":
        pressures.append((1, 1 - problem.c[0], run.arms - budgets[0]))
    chance = 0.0
    for forced, costs, limit in pressures:
        if severe[..., forced].any() and costs.any():
            pressing = (severe[..., forced] > 0) | (setup.controller.followed() is not None)
            load = min((frequencies * costs)[pressing].sum() / costs.max(), 1)
            chance += special.bdtrc(min(limit // costs.max(), run.arms), run.arms, load)
    return float(chance)
