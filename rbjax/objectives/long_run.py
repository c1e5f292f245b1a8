"""The long-run average reward per arm. Every measured step counts alike, after a burn-in."""

from dataclasses import replace

import numpy as np

from rbjax.engines.jobs import Job, Run
from rbjax.engines.poisson import PoissonSolution
from rbjax.engines.setup import Setup
from rbjax.errors import InputError
from rbjax.estimation.samples import Samples
from rbjax.objectives import convergence, lengths, precision
from rbjax.objectives.bounds import bounding_problem
from rbjax.objectives.impossible import require_possible
from rbjax.objectives.interface import Asking, Measurement, Objective
from rbjax.objectives.other_starts import compare_starts, likely_work
from rbjax.objectives.settings import Settings
from rbjax.relaxation.chains import under
from rbjax.relaxation.solution import Relaxation, relax

_MOST = 1024
_LENGTHENING_ALLOWED = 32  # Times the work of a first run of the fewest replications, if that is over max_work.
_SETTLING_STEPS, _SETTLED = 1000, 1e-12


class LongRun(Objective):
    """Bounded by the stationary LP, and checked for convergence."""

    def bound(self, setup: Setup, arms: int) -> Relaxation:
        return setup.derived(_bound, arms)

    def solve_values(self, setup: Setup) -> PoissonSolution:
        return PoissonSolution.of(setup.problem, setup.policy_at(0))

    def planned_path(self, setup: Setup) -> np.ndarray:
        if not setup.start.is_stationary:
            return np.zeros((0, *setup.start.distribution.shape))
        path, moves = [setup.start.distribution], under(setup.policy_at(0), setup.problem.P)
        while len(path) < _SETTLING_STEPS:
            following = np.einsum("ms,mst->mt", path[-1], moves)
            if np.abs(following - path[-1]).sum(axis=1).max() <= _SETTLED:
                break
            path.append(following)
        return np.array(path)

    def first_run(self, setup: Setup, arms: int, settings: Settings) -> Run:
        """The lengths that `settings` leaves open are taken from one arm's mixing time."""
        usual = lengths.default_burn_in(setup, arms)
        burn_in = usual if settings.burn_in is None else settings.burn_in
        if burn_in is None:
            settling = setup.derived(lengths.diagnostics).settling_time
            raise InputError(
                f"The single-arm chain of {setup.problem.name} takes {f'{settling:.2g}' if settling else 'over 1e15'} "
                "steps to mix (it is nearly decomposable or nearly periodic), which is too long for a default burn-in. "
                "Set burn_in and steps yourself: the result is then an average over that horizon."
            )
        steps = settings.steps or max(1000, usual or 0)
        return lengths.averaging(setup, arms, settings.engine, settings.seed, burn_in, steps)

    def first_job(self, run: Run, settings: Settings) -> Job:
        count = precision.first_count(run, settings, _MOST)
        return Job(run, range(count), 0 if _has_one_start(run, settings) else likely_work(run, count))

    def measure(self, run: Run, settings: Settings) -> Asking[Measurement]:
        """Lengthens the run until it has settled, adds work until it is precise, and then tries other starts."""
        count, bound = len(self.first_job(run, settings).replications), self.bound(run.setup, run.arms).upper_bound
        first_work = max(4 * count, _LENGTHENING_ALLOWED * min(count, precision.FEWEST)) * run.work
        allowance = max(settings.most_for_convergence, first_work)
        strictness = convergence.FIRST_TRY if settings.burn_in is None else convergence.OWN_BURN_IN
        one_start, later = _has_one_start(run, settings), 0.0
        while True:
            [records] = yield [Job(run, range(count), later + (0 if one_start else likely_work(run, count)))]
            samples = Samples(run, records, settings.control_variates, is_stationary=lengths.has_full_burn_in(run))
            require_possible(samples, bound)
            gap = replace(samples.reward, mean=bound - samples.reward.mean)
            found = convergence.symptoms(samples, gap, strictness)
            if settings.burn_in is None and _longer_may_help(run, found, settings):
                longer = lengths.lengthened(run, settings.steps)
                usual = precision.first_count(longer, settings, _MOST)
                if longer != run and usual * longer.work <= allowance:
                    # A few replications are often enough to show that this is still too short.
                    run, count, strictness = longer, min(usual, precision.PILOT), convergence.AFTER_FAILING
                    continue
            if (usual := precision.first_count(run, settings, _MOST)) > count:
                count = usual
            elif job := precision.further(samples, gap, settings):
                run, count, later = job.run, len(job.replications), job.foreseen
            else:
                break
        by_start = None if one_start else (yield from compare_starts(samples, gap.mean))
        verdict = convergence.judge(samples, gap, found, by_start, starts_checked=one_start or by_start is not None)
        return precision.concluded(samples, gap, verdict, settings)


def _bound(setup: Setup, arms: int) -> Relaxation:
    return relax(bounding_problem(setup, arms))


def _has_one_start(run: Run, settings: Settings) -> bool:
    return settings.start is not None or convergence.has_guarantee(run)


def _longer_may_help(run: Run, found: convergence.Symptoms, settings: Settings) -> bool:
    can_outlast_memory = settings.steps is None or run.burn_in < lengths.longest_useful_burn_in(run)
    return found.drifts or found.beats_bound or (found.remembers and can_outlast_memory)
