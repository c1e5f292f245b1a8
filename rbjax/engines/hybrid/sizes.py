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
    (mean, variance), limits = setup.derived(_load), real_limits(setup.problem, arms)
    can_bind = (limits < arms * real_costs(setup.problem).max(axis=(0, 1))) & (mean > 0)
    with np.errstate(all="ignore"):
        fitting = (limits - MARGIN * np.sqrt(arms * variance)) / mean
    return arms - int(max(0, fitting.min(where=can_bind, initial=arms - 1)))


def _load(setup: Setup) -> tuple[np.ndarray, np.ndarray]:
    """[steps, L] twice: the mean of what a never refused arm spends of each limit, and its variance."""
    problem = setup.problem
    costs = real_costs(problem).reshape(*problem.shape, -1)
    mean, square = np.einsum("m,tmsa,pmsal->ptl", problem.fractions, setup.derived(frequencies), [costs, costs**2])
    return mean, np.maximum(square - mean**2, 0)


def draws_per_step(setup: Setup) -> int:
    """Roughly, as in the counts engine, but only for the actions that the bulk takes."""
    used = np.any(setup.derived(frequencies), axis=0)
    return int(np.count_nonzero(setup.problem.mean_P[used]) - used.sum() + setup.start.distribution.size // 4 + 1)
