"""Results that cannot be true. They are errors, never numbers.

A sample's own standard error cannot say what is impossible: with few replications, or skewed ones, it may be far too
small. So the limits here come from the problem alone, and hold for any policy and any number of replications.

A reward is what the policy's actions were worth, plus the *luck* of the arms' moves. Luck is a sum of bounded terms of
mean zero, so the Azuma–Hoeffding inequality limits it. What is left is limited by weak duality.
"""

import math

import numpy as np
from scipy import linalg

from rbjax.engines.setup import Setup, same_from_any_start, values
from rbjax.errors import Impossible
from rbjax.estimation.samples import Samples
from rbjax.estimation.totals import TimedSamples, timed_values
from rbjax.objectives.bounds import bounding_problem
from rbjax.relaxation.bellman import expected
from rbjax.relaxation.solution import relax, values_at_prices

_CHANCE = 1e-11  # Of a false alarm on one side, at one look. A result takes a few dozen looks at most.
_BUDGET_ROUNDING, _VALUE_ROUNDING, _LP_ACCURACY = 1e-11, 1e-9, 2e-6


def require_possible(samples: Samples, bound: float) -> None:
    """Raises `Impossible` for a broken budget, a reward clearly above the `bound`, or luck that no run could have."""
    if flaw := _broken_budget(samples) or _above_the_bound(samples, bound) or _beyond_luck(samples):
        run = samples.run
        raise Impossible(
            f"The result for {run.setup.problem.name} with {run.arms:,} arms cannot be true: {flaw}. This is a fault "
            "in rbjax, or in saved work that it reused. Run it again with no saved work, and report it if it remains."
        )


def _broken_budget(samples: Samples) -> str | None:
    problem, arms = samples.run.setup.problem, samples.run.arms
    budgets = problem.on_average(problem.total_budgets(arms)) / arms
    spent, rounding = (each[..., 1:] / samples.total_weight for each in samples.payoffs)
    excess = np.abs(spent - budgets) if problem.spends_exactly else spent - budgets
    is_kept = excess <= rounding + _BUDGET_ROUNDING * budgets
    if is_kept.all():
        return None
    replication, budget = np.argwhere(~is_kept)[0]
    return (
        f"replication {replication} spends {spent[replication, budget]:.12g} per arm of budget {budget}, which is "
        f"{problem.constraint.replace('_', ' ')} {budgets[budget]:.12g}"
    )


def _above_the_bound(samples: Samples, bound: float) -> str | None:
    size = abs(bound) + samples.total_weight * samples.run.setup.problem.reward_size
    ceiling = bound + _LP_ACCURACY * size + samples.payoffs.resolution[0]
    if isinstance(samples, TimedSamples):
        reward = samples.reward_without_luck
        is_possible = reward <= ceiling or reward <= ceiling + timed_values(samples.run.setup).most_gained()
    else:
        reward = min(samples.rewards.mean(), samples.reward.mean)
        is_possible = reward <= ceiling or reward <= ceiling + _head_start(samples)
    return None if is_possible else f"its reward of {reward:.8g} is clearly above the bound of {bound:.8g}"


def _head_start(samples: Samples) -> float:
    """The most by which a mean over the measured steps can pass the long-run bound.

    The arms may begin where their relative values are highest, or in the best closed class, and then be lucky.
    """
    problem = bounding_problem(samples.run.setup, samples.run.arms)
    gains, worth = values_at_prices(problem)
    net_rewards = problem.r - np.tensordot(relax(problem).prices, problem.c, 1)
    best_gains = (net_rewards + expected(problem.P, worth) - worth[..., None]).max(axis=(1, 2))
    spans = np.ptp(worth, axis=1)
    by_kind = best_gains - gains.min(axis=1) + spans / samples.run.steps + _VALUE_ROUNDING * np.abs(worth).max(axis=1)
    return float(problem.fractions @ by_kind) + _most_luck(samples, spans)


def _beyond_luck(samples: Samples) -> str | None:
    """Such arms did not start or move as the problem says, whichever way the reward is off."""
    (spans, largest), (means, resolution) = samples.run.setup.derived(_value_spans), samples.martingales
    limit = _most_luck(samples, spans) + _VALUE_ROUNDING * samples.total_weight * largest + resolution[0]
    if abs(luck := -means[:, 0].mean()) <= limit:
        return None
    return f"the arms' starts and moves changed its reward by {luck:.3g}, where chance allows at most {limit:.3g}"


@same_from_any_start
def _value_spans(setup: Setup) -> tuple[np.ndarray, float]:
    """The spans over the states of the values behind the reward's control, [M] or [T, M], and the largest value."""
    worth = setup.derived(values).of_reward()
    return np.ptp(worth, axis=-1), float(np.abs(worth).max())


def _most_luck(samples: Samples, spans: np.ndarray) -> float:
    """The limit on the mean luck, if each move changes an arm's value within the `spans` [M] or [T, M] of its kind."""
    run, problem = samples.run, samples.run.setup.problem
    # The ranges of independent terms add in squares. These are of one replication's total over its arms.
    by_kind = np.sqrt(problem.type_counts(run.arms)) * spans
    if problem.is_timed:
        # A shuffle counts as two draws for each arm, and the arms left over from dealing may all move together.
        left_over = min(run.arms, problem.states * (1 if problem.has_individuals else problem.types))
        start = spans[0].max() * (2 * math.sqrt(run.arms) + left_over)
        ranges = np.r_[start, (problem.weights[:, None] * by_kind)[1:].ravel()]
    else:
        ranges = by_kind / math.sqrt(run.steps)
    spread = linalg.norm(ranges, check_finite=False) / run.arms
    return float(spread * math.sqrt(-math.log(_CHANCE) / (2 * len(samples.rewards))))
