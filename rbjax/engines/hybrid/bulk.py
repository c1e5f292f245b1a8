"""The bulk's chain on counts, and how large the bulk can be."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbjax.engines.counts.chain import Chain
from rbjax.engines.counts.model import first_counts
from rbjax.engines.jobs import Job
from rbjax.engines.setup import Setup
from rbjax.policies.counting.count_rule import real_costs, real_limits
from rbjax.policies.id import RandomOrderRule
from rbjax.policies.single_arm import on_average

# Standard deviations between what the bulk spends and a limit. Any value is exact: a small one widens often.
MARGIN = 5.5
_SETTLING_STEPS = 1000


class _Load(NamedTuple):
    """For each limit: the greatest `mean` over time of what a never refused arm spends, and its `variance`."""

    mean: np.ndarray
    variance: np.ndarray


def start_obstacle(setup: Setup) -> str | None:
    """Why the hybrid engine cannot take this start, if it cannot."""
    if setup.problem.is_timed:
        return None if setup.start.states is None else "cannot start from each arm's own state. Use engine auto."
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


def _frequencies(setup: Setup) -> Iterator[np.ndarray]:
    """[M, S, A] at each step, for arms that are never refused, until the problem ends or they settle."""
    problem, law = setup.problem, setup.start.distribution
    for step in range(problem.steps if problem.is_timed else _SETTLING_STEPS):
        yield (y := law[..., None] * setup.policy_at(step))
        previous, law = law, np.einsum("msa,msat->mt", y, problem.P)
        if not problem.is_timed and np.abs(law - previous).sum(axis=1).max() < 1e-13:
            return


def _load(setup: Setup) -> _Load:
    problem = setup.problem
    costs = real_costs(problem).reshape(*problem.r.shape, -1)
    seen = [np.einsum("m,msa,pmsal->pl", problem.fractions, y, [costs, costs**2]) for y in _frequencies(setup)]
    means, squares = np.stack(seen, axis=1)
    mean, square = (np.take_along_axis(each, means.argmax(axis=0)[None], 0)[0] for each in (means, squares))
    return _Load(mean, np.maximum(square - mean**2, 0))


def draws_per_step(setup: Setup) -> int:
    """Roughly, as in the counts engine, but only for the actions that the bulk takes."""
    used = (on_average(setup.single_arm_policy) > 0) & (
        setup.start.distribution[..., None] + setup.problem.is_timed > 0
    )
    return int(np.count_nonzero(setup.problem.P[used]) - used.sum() + setup.start.distribution.size // 4 + 1)


def bulk_chain(setup: Setup) -> Chain:
    """The bulk's groups are (kind, state, ideal action), as under random tie-breaking, and no arm is overruled."""
    return Chain.of(setup, RandomOrderRule.of(setup.single_arm_policy), obedient=True)


def first_origins(job: Job) -> np.ndarray:
    """[R, origins]: all the arms of each replication, by the origins of `bulk_chain`."""
    run = job.run
    if run.setup.start.is_dealt:
        return first_counts(job)
    return np.tile(run.setup.problem.type_counts(run.arms), (len(job.replications), 1))
