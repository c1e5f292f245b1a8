"""A long-run average, measured until the answer can be trusted or the work runs out."""

from dataclasses import replace

from rbjax.engines.jobs import Job, Run
from rbjax.estimation.samples import Samples
from rbjax.objectives import convergence, precision
from rbjax.objectives.convergence import Symptoms
from rbjax.objectives.impossible import require_possible
from rbjax.objectives.interface import Asking, Measurement
from rbjax.objectives.lengths import has_full_burn_in, lengthened, longest_useful_burn_in
from rbjax.objectives.other_starts import compare_starts, likely_work
from rbjax.objectives.precision import Effort
from rbjax.objectives.settings import Settings

_MOST = 1024
_LENGTHENING_ALLOWED = 32  # Times the work of a first run of the fewest replications, if that is over max_work.


def measure(run: Run, bound: float, settings: Settings) -> Asking[Measurement]:
    """Lengthens the run until it has settled, adds work until it is precise, and then tries other starts."""
    count = precision.first_count(run, settings, _MOST)
    first_work = max(4 * count, _LENGTHENING_ALLOWED * min(count, precision.FEWEST)) * run.work
    allowance = max(settings.most_for_convergence, first_work)
    strictness = convergence.FIRST_TRY if settings.burn_in is None else convergence.OWN_BURN_IN
    one_start, later = settings.start is not None or convergence.has_guarantee(run), 0.0
    while True:
        [records] = yield [Job(run, range(count), later + (0 if one_start else likely_work(run, count)))]
        samples = Samples(run, records, settings.control_variates, is_stationary=has_full_burn_in(run))
        require_possible(samples, bound)
        gap = replace(samples.reward, mean=bound - samples.reward.mean)
        found = convergence.symptoms(samples, gap, strictness)
        if settings.burn_in is None and _longer_may_help(run, found, settings):
            longer = lengthened(run, settings.steps)
            planned = precision.first_count(longer, settings, _MOST)
            if longer != run and planned * longer.work <= allowance:
                # A few replications are often enough to show that this is still too short.
                run, count, strictness = longer, min(planned, precision.PILOT), convergence.AFTER_FAILING
                continue
        if (planned := precision.first_count(run, settings, _MOST)) > count:
            count = planned
        elif further := precision.further(Effort(run, count), gap, settings):
            run, count, later = further
        else:
            break
    comparison = None if one_start else (yield from compare_starts(samples, gap.mean))
    verdict = convergence.judge(samples, gap, found, comparison, starts_checked=one_start or comparison is not None)
    standing = precision.standing(gap, settings)
    return Measurement(
        samples, gap, standing, verdict, verdict.warnings + precision.warnings(samples, gap, standing, settings)
    )


def _longer_may_help(run: Run, found: Symptoms, settings: Settings) -> bool:
    can_outlast_memory = settings.steps is None or run.burn_in < longest_useful_burn_in(run)
    return found.drifts or found.beats_bound or (found.remembers and can_outlast_memory)
