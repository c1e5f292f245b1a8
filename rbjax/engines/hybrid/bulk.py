"""The bulk's chain on counts, and how large the bulk can be."""

from typing import NamedTuple

import numpy as np

from rbjax.engines.counts.chain import Chain
from rbjax.engines.setup import Setup
from rbjax.policies.counting.count_rule import real_costs, real_limits
from rbjax.policies.id import RandomOrderRule
from rbjax.relaxation.chains import under

# Standard deviations between what the bulk spends and a limit. Any value is exact: a small one widens often.
MARGIN = 5.5
_SETTLING_STEPS = 1000


class _Load(NamedTuple):
    """For each limit: the greatest `mean` over time of what a never refused arm spends, and its `variance`."""

    mean: np.ndarray
    variance: np.ndarray


def start_obstacle(setup: Setup) -> str | None:
    """Why the hybrid engine cannot take this start, if it cannot."""
    if setup.start.is_stationary:
        return None
    return f"needs the stationary start, but start is {setup.start.name}. Leave start out, or use engine auto."


def tail_width(setup: Setup, arms: int) -> int:
    """The arms in the tail at first: so many that the bulk alone hardly ever passes a limit."""
    load, bulk = setup.derived(_load), arms - 1
    largest = real_costs(setup.problem).max(axis=(0, 1))
    for limit, most, mean, variance in zip(real_limits(setup.problem, arms), largest, *load, strict=True):
        if limit < arms * most and mean > 0:
            bulk = min(bulk, (limit - MARGIN * np.sqrt(arms * variance)) / mean)
    return arms - max(0, int(bulk))


def _load(setup: Setup) -> _Load:
    problem, policy, law = setup.problem, setup.single_arm_policy, setup.start.distribution
    costs = real_costs(problem).reshape(*problem.r.shape, -1)
    chain, moments, seen = under(policy, problem.P), np.stack([under(policy, costs), under(policy, costs**2)]), []
    for _ in range(_SETTLING_STEPS):
        seen.append(np.einsum("m,ms,pmsl->pl", problem.fractions, law, moments))
        previous, law = law, np.einsum("ms,mst->mt", law, chain)
        if np.abs(law - previous).sum(axis=1).max() < 1e-13:
            break
    means, squares = np.stack(seen, axis=1)
    mean, square = (np.take_along_axis(each, means.argmax(axis=0)[None], 0)[0] for each in (means, squares))
    return _Load(mean, np.maximum(square - mean**2, 0))


def draws_per_step(setup: Setup) -> int:
    """Roughly, as in the counts engine, but only for the actions that the bulk takes."""
    used = (setup.single_arm_policy > 0) & (setup.start.distribution[..., None] > 0)
    return int(np.count_nonzero(setup.problem.P[used]) - used.sum() + setup.start.distribution.size // 4 + 1)


def bulk_chain(setup: Setup) -> Chain:
    """The bulk's groups are (kind, state, ideal action), as under random tie-breaking, and no arm is overruled."""
    return Chain.of(setup, RandomOrderRule.of(setup.single_arm_policy), obedient=True)
