"""Short runs from other starts, which show whether the long-run reward depends on where the arms begin."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbjax.engines import choice
from rbjax.engines.jobs import Job, Run
from rbjax.engines.setup import Setup
from rbjax.estimation.estimates import critical
from rbjax.estimation.samples import Samples
from rbjax.objectives.interface import Asking
from rbjax.objectives.lengths import averaging, default_burn_in, lengthened
from rbjax.problems.start import spread_states
from rbjax.relaxation.solution import start_of

_STATES_TRIED = 8
_LEVEL = 1e-6
_LEAST_ALLOWANCE = 2e9
_MOST_LENGTHENINGS = 6
_CORRELATED_WINDOWS = 8  # The most by which a run that has settled varies more than its windows suggest.
_MATERIAL = 0.02  # Of the gap: a cycle's phase alone can set two starts apart by less.


class ByStart(NamedTuple):
    """The reward from each start. If they disagree, `span` runs from the lowest interval's end to the highest's."""

    rewards: dict[str, float]
    span: tuple[float, float] | None


class _Spread(NamedTuple):
    """The variance of the mean reward of one replication of one step, if every start leads to the same law."""

    variance: float
    dof: int

    def error(self, samples: Samples) -> float:
        """The standard error of a run's mean reward."""
        sampling = math.sqrt(self.variance / (len(samples.rewards) * samples.run.steps))
        return math.hypot(sampling, samples.plain_unseen)


def _allowance(main: Run, replications: int) -> float:
    """The work that all the runs from other starts may take."""
    return max(_LEAST_ALLOWANCE, 2 * replications * main.work)


def _first_jobs(main: Run, replications: int) -> list[Job]:
    """Empty if they would cost too much, or if there is no spread to judge them by."""
    jobs = [Job(run, range(min(max(replications // 64, 2), 16))) for run in _runs(main)]
    return jobs if replications > 1 and sum(job.work for job in jobs) <= _allowance(main, replications) else []


def likely_work(main: Run, replications: int) -> float:
    """What `compare_starts` will take, if the starts agree."""
    return sum(job.work for job in _first_jobs(main, replications))


def compare_starts(main: Samples, gap: float) -> Asking[ByStart | None]:
    """Runs from other starts, and again for longer where they disagree. None if that would cost too much."""
    if not (jobs := _first_jobs(main.run, len(main.rewards))):
        return None
    allowance = _allowance(main.run, len(main.rewards))
    others, spreads = dict[str, Samples](), _spreads(main)
    for _ in range(_MOST_LENGTHENINGS + 1):
        allowance -= sum(job.work for job in jobs)
        for job, records in zip(jobs, (yield jobs), strict=True):
            others[job.run.setup.start.name] = Samples(job.run, records, False)
        disputed = _disputed(main, list(others.values()), spreads, _MATERIAL * abs(gap))
        jobs = [Job(lengthened(other.run, other.run.steps), range(len(other.rewards))) for other in disputed]
        if not jobs or sum(job.work for job in jobs) > allowance:
            break
    everyone = {main.run.setup.start.name: main} | others
    rewards = {name: samples.reward.mean for name, samples in everyone.items()}
    return ByStart(rewards, _span(list(everyone.values()), min(spreads)) if jobs else None)


def _runs(main: Run) -> list[Run]:
    """From the uniform start and from some single states. Empty if the chain is too slow for any burn-in."""
    states = spread_states(main.setup.problem, _STATES_TRIED)
    setups = [main.setup.derived(_starting, name) for name in ["uniform", *states.tolist()]]
    if (burn_in := default_burn_in(setups[0], main.arms)) is None:
        return []
    burn_in, steps = max(burn_in, main.burn_in), min(main.steps, max(256, main.steps // 4))
    engine = choice.AUTO if main.engine.obstacle(setups[0], main.arms) else main.engine.name
    return [averaging(setup, main.arms, engine, main.seed, burn_in, steps) for setup in setups]


def _starting(setup: Setup, name: str | int) -> Setup:
    return setup.starting(start_of(name, setup.problem.with_every_state(), None))


def _spreads(main: Samples) -> list[_Spread]:
    """From the differences between replications and, if the run is long enough, from those within them.

    If the replications split between attractors, the first is huge and would hide any difference between starts.
    """
    run, windows = main.run, main.window_rewards
    spreads = [_Spread(main.rewards.var(ddof=1) * run.steps, main.plain_reward.dof)]
    if len(run.windows) > 2 and run.steps >= (default_burn_in(run.setup, run.arms) or math.inf):
        within = windows.var(axis=1, ddof=1).mean() * run.steps / windows.shape[1]
        spreads.append(_Spread(_CORRELATED_WINDOWS * within, main.plain_reward.dof))
    return spreads


def _disputed(main: Samples, others: list[Samples], spreads: Sequence[_Spread], material: float) -> list[Samples]:
    """Those of `others` that differ clearly from the main run or from each other, by any of the `spreads`."""

    def differ(first: Samples, second: Samples) -> bool:
        errors = {spread: math.hypot(spread.error(first), spread.error(second)) for spread in spreads}
        noise = min(critical(_LEVEL, spread.dof) * error for spread, error in errors.items())
        return abs(first.reward.mean - second.reward.mean) > max(noise, material)

    pairs = [pair for pair in itertools.combinations([main, *others], 2) if differ(*pair)]
    return [other for other in others if any(other is one for pair in pairs for one in pair)]


def _span(runs: Sequence[Samples], spread: _Spread) -> tuple[float, float]:
    errors = [2 * math.sqrt(spread.variance / (len(each.rewards) * each.run.steps)) for each in runs]
    means = np.array([each.reward.mean for each in runs])
    return float((means - errors).min()), float((means + errors).max())
