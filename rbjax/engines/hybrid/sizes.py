"""How large the bulk can be, and what a step of it costs."""

import numpy as np

from rbjax.engines.setup import Setup
from rbjax.policies.counting.count_rule import real_costs, real_limits

# Standard deviations between what the bulk spends and a limit. Any value is exact: a small one widens often.
MARGIN = 5.5


def frequencies(setup: Setup) -> np.ndarray:
    """[steps, M, S, A], for arms that are never refused. There are no steps unless the LP plans for their start."""
    path = setup.objective.planned_path(setup)
    return path[..., None] * setup.policy_by_step


def tail_width(setup: Setup, arms: int) -> int:
    """The arms in the tail at first: so many that the bulk alone hardly ever passes a limit."""
    load, bulk = setup.derived(_load), arms - 1
    largest = real_costs(setup.problem).max(axis=(0, 1))
    for limit, most, mean, variance in zip(real_limits(setup.problem, arms), largest, *load, strict=True):
        if limit < arms * most and mean > 0:
            bulk = min(bulk, (limit - MARGIN * np.sqrt(arms * variance)) / mean)
    return arms - max(0, int(bulk))


def _load(setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """For each limit: the greatest mean over time of what a never refused arm spends, and its variance then."""
    problem = setup.problem
    costs = real_costs(problem).reshape(*problem.r.shape, -1)
    means, squares = np.einsum("m,tmsa,pmsal->ptl", problem.fractions, setup.derived(frequencies), [costs, costs**2])
    mean, square = (np.take_along_axis(each, means.argmax(axis=0)[None], 0)[0] for each in (means, squares))
    return mean, np.maximum(square - mean**2, 0)


def draws_per_step(setup: Setup) -> int:
    """Roughly, as in the counts engine, but only for the actions that the bulk takes."""
    used = np.any(setup.derived(frequencies), axis=0)
    return int(np.count_nonzero(setup.problem.P[used]) - used.sum() + setup.start.distribution.size // 4 + 1)
