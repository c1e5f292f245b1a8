"""How far off a mean can be through events that few or no replications saw.

A sample says nothing about what it has not met, and its own variance is then far too small. An event that was never
seen may still be expected about four times in as many steps (the upper end of a Poisson interval). So no standard error
is less than two such events, of the largest likely size. That allowance falls as 1/steps where the sample's own error
falls as 1/√steps, so it matters only when the sample has seen next to nothing.
"""

import math
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from rbjax.engines.jobs import Run
from rbjax.engines.setup import Setup, same_from_any_start, values
from rbjax.estimation.margins import bends, margins
from rbjax.problems.model import Problem
from rbjax.relaxation.chains import block_diagonal, under
from rbjax.relaxation.timed.passes import Passes, by_kind_state

_UNSEEN_EVENTS = 2
_STEPS_LOOKED_AT = 8  # Of a timed problem.
_MOST_STEPS, _ENTRIES_LOOKED_AT = 128, 2**17  # For its bends, which differ more from step to step.
_LONGEST_WAY, _ENTRIES_ON_THE_WAY = 1000, 10**7  # After a longer burn-in, only the stationary law counts.
_SEVERE = 32  # Times the usual size of a payoff. The chance of a larger loss is estimated, not assumed.


class _Hazards(NamedTuple):
    """What one arm can lose at one step, counting the later steps too.

    `overruling` is the mean loss when an arm is forced to act against the single-arm policy, and `severe` [M, S, A]
    holds those losses that are larger. `usual_jumps` [1 + K] is what an ordinary transition does to each control.
    If it `has_larger_jumps`, their chances are estimated.
    """

    overruling: float
    severe: np.ndarray
    usual_jumps: np.ndarray
    has_larger_jumps: bool


class _Crossings(NamedTuple):
    """For each bend of each step: the `losses` per arm of going past it, and the most that its `chances` can be."""

    losses: np.ndarray
    chances: np.ndarray


def allowance(run: Run, replications: int, weights: np.ndarray) -> float:
    """The least standard error of the reward, whose controls have the fitted `weights` [1 + K]."""
    problem = run.setup.problem
    unseen = _UNSEEN_EVENTS / (replications * (1 if problem.is_timed else run.steps))
    by_step = _weighted_steps(problem, _STEPS_LOOKED_AT).items()
    errors = [weight * _allowance_at(run, step, unseen / run.arms, weights) for step, weight in by_step]
    if _chooses_whom_to_overrule(run.setup):
        losses, chances = run.setup.derived(_crossings, run.arms)
        errors.append((losses * np.minimum(unseen, chances)).max(initial=0))
    return float(max(errors))


def _weighted_steps(problem: Problem, most: int) -> dict[int, float]:
    """Some steps with their weights. They are denser early on, where a discount puts the weight."""
    if not problem.is_timed:
        return {0: 1.0}
    steps = np.arange(problem.steps) if problem.steps <= most else np.geomspace(1, problem.steps, most).round() - 1
    weights = problem.weights
    if len(problem.r_by_step) > 1:
        # Where most is at stake, and the move that leads there.
        dearest = int((weights * np.ptp(problem.r_by_step, axis=(1, 2, 3))).argmax())
        steps = np.r_[steps, dearest, max(dearest - 1, 0)]
    return {int(step): weights[int(step)] for step in steps}


def _chooses_whom_to_overrule(setup: Setup) -> bool:
    """One that follows a single-arm policy overrules any arm."""
    return setup.controller.followed() is None


@same_from_any_start
def _crossings(setup: Setup, arms: int) -> _Crossings:
    """The chance is known only for a policy that keeps to a timed problem's LP, and so lies at known depths."""
    problem, solution = setup.problem, setup.relaxation
    keeps_to_the_lp = problem.is_timed and setup.traits.keeps_to_the_lp
    y, prices = solution.y.reshape(-1, *problem.shape), solution.prices.reshape(-1, len(problem.c))
    weights = _weighted_steps(problem, np.clip(_ENTRIES_LOOKED_AT // problem.rows, _STEPS_LOOKED_AT, _MOST_STEPS))
    found = [np.zeros((2, 0))]
    for step, worth in _worth_at_prices(setup, weights):
        shares = y[step] * problem.fractions[:, None, None]
        # The noise is taken as three times that of arms that each toss a coin at every step.
        noise = 1.5 * math.sqrt((step + 1) / arms) if keeps_to_the_lp else math.inf
        for margin in margins(like := problem.at_step(step), shares, worth, prices[step]):
            depths, losses = bends(margin, arms, _SEVERE * _usual_size(like.r, shares))
            found.append(np.stack([weights[step] * losses, special.ndtr(-depths / noise)]))
    return _Crossings(*np.hstack(found))


def _worth_at_prices(setup: Setup, steps: Container[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Each of the `steps`, with what each action is worth [M, S, A] to an arm that pays the LP's prices."""
    problem, prices = setup.problem, setup.relaxation.prices
    if problem.is_timed:
        by_step = Passes(problem).backward(prices)
        yield from ((step, by_kind_state(worth, problem)) for step, worth in by_step if step in steps)
    else:
        solution = setup.derived(values).at(0).folded()
        yield 0, (solution.payoffs + solution.drift) @ np.r_[1, -prices]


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
        _larger_jumps(run, step, unseen) if hazards.has_larger_jumps else 0,
    )
    return float(max(errors))


@same_from_any_start
def _hazards(setup: Setup, step: int) -> _Hazards:
    problem, policy, by_tier = setup.problem.at_step(step), setup.policy_at(step), setup.derived(values).at(step)
    solution = by_tier.folded()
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
    # Among many kinds, the one with the widest span makes few of the transitions.
    ordinary_spans = np.sqrt(problem.fractions @ np.ptp(by_tier.values[..., : len(spans)], axis=1) ** 2)
    has_larger_jumps = spans[0] > limits[0] or np.count_nonzero(by_tier.payoff_of == 0) > 1
    severe = np.where(losses > limits[0], losses, 0)
    shares = solution.stationary[..., None] * (losses > severe)
    usual = (shares * losses).sum() / (shares.sum() or 1)
    return _Hazards(usual, severe, np.minimum(ordinary_spans, limits), bool(has_larger_jumps))


def _usual_size(payoff: np.ndarray, frequencies: np.ndarray) -> float:
    """The mean size under the single-arm policy, but no less than the least that is not zero."""
    sizes = np.abs(payoff)
    return float(max((frequencies * sizes).sum() / frequencies.sum(), sizes[sizes > 0].min() if sizes.any() else 0))


def _shares_on_the_way(setup: Setup, arms: int, measured: range) -> np.ndarray:
    """[M, S]: the largest share in each state over the `measured` steps, of arms that are never overruled."""
    arrivals = block_diagonal(under(setup.policy_at(0), setup.problem.P)).T.tocsr()
    largest = shares = setup.start.shares(setup.problem, arms).ravel()
    for step in range(1, measured.stop):
        shares = arrivals @ shares
        largest = np.maximum(largest, shares) if step > measured.start else shares
    return largest.reshape(-1, setup.problem.states)


def _larger_jumps(run: Run, step: int, unseen: float) -> float:
    """The allowance for them."""
    problem = run.setup.problem
    is_short = run.burn_in <= min(_LONGEST_WAY, _ENTRIES_ON_THE_WAY // problem.mean_P.size)
    remembers_start = is_short and not (problem.is_timed or run.setup.start.is_stationary)
    way = (run.arms, range(run.burn_in, run.burn_in + min(run.steps, _MOST_STEPS))) if remembers_start else ()
    jumps, rates = run.setup.derived(_jumps, step, way)
    return float((jumps * np.minimum(unseen, rates)).max())


def _jumps(setup: Setup, step: int, way: tuple[Any, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Their sizes and rates. Transitions whose rates share a binary exponent count as one, with the largest jump."""
    problem, solution = setup.problem.at_step(step), setup.derived(values).at(step).folded()
    shares = np.maximum(solution.stationary, _shares_on_the_way(setup, *way)) if way else solution.stationary
    frequencies = shares[..., None] * setup.policy_at(step)
    kind, state, action = np.nonzero(frequencies)
    worth = solution.values[..., 0]
    rates = (problem.fractions[kind] * frequencies[kind, state, action])[:, None] * problem.P[kind, state, action]
    jumps = np.abs(worth[kind] - (worth[kind, state] + solution.drift[kind, state, action, 0])[:, None])
    exponents = np.maximum(-np.frexp(rates[rates > 0])[1], 0)
    largest = np.zeros(exponents.max() + 1)
    np.maximum.at(largest, exponents, jumps[rates > 0])
    return largest, np.bincount(exponents, rates[rates > 0])


def _severe_overruling_chances(run: Run, step: int, severe: np.ndarray) -> np.ndarray:
    """[M, S, A]: the chance that a step passes a limit and that an arm which it overrules is forced to do this.

    It takes the arms to be independent. A policy that follows a single-arm policy overrules any arm, and others are
    taken to spare the arms with a `severe` loss for as long as they can.
    """
    setup, problem, chances = run.setup, run.setup.problem.at_step(step), np.zeros_like(severe)
    if not severe.any():
        return chances
    shares = problem.fractions[:, None] * setup.derived(values).at(step).stationary
    budgets = problem.budgets(run.arms)
    pressures = [(0, costs, budget) for costs, budget in zip(problem.c, budgets, strict=True)]
    if problem.spends_exactly:
        pressures.append((1, 1 - problem.c[0], run.arms - budgets[0]))
    for forced, costs, limit in pressures:
        pressing = (severe[..., forced] > 0) | (not _chooses_whom_to_overrule(setup))
        if (loads := shares * pressing * under(setup.policy_at(step), costs)).any():
            largest = costs.max()
            passed = special.bdtrc(min(limit // largest, run.arms), run.arms, min(loads.sum() / largest, 1))
            chances[..., forced] += passed * loads / loads.sum()
    return chances
