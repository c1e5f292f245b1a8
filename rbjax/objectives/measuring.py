"""A long-run average, measured until the answer can be trusted or the work runs out."""

import math
from dataclasses import replace

from rbjax.engines.jobs import Job, Run
from rbjax.estimation.estimates import Estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives import convergence
from rbjax.objectives.convergence import Symptoms
from rbjax.objectives.interface import Asking, Measurement
from rbjax.objectives.lengths import lengthened, longest_useful_burn_in
from rbjax.objectives.other_starts import compare_starts
from rbjax.objectives.settings import MAX_REPLICATIONS, Settings

_DEFAULT_WORK = 8e9
_FEWEST, _PILOT, _MOST = 32, 64, 1024
_FEWEST_FOR_REL_ERROR = 16  # Fewer could stop on a variance that is small by luck.
_LENGTHENING_ALLOWED = 32  # Times the work of a first run of the fewest replications, if that is over max_work.


def measure(run: Run, bound: float, settings: Settings) -> Asking[Measurement]:
    """Lengthens the run until it has settled, adds replications until it is precise, and then tries other starts."""
    count = _replications(run, settings)
    allowance = max(settings.max_work, max(4 * count, _LENGTHENING_ALLOWED * min(count, _FEWEST)) * run.work)
    strictness = convergence.FIRST_TRY if settings.burn_in is None else convergence.OWN_BURN_IN
    while True:
        [records] = yield [Job(run, range(count))]
        samples = Samples(run, records, settings.control_variates)
        gap = replace(samples.reward, mean=bound - samples.reward.mean)
        found = convergence.symptoms(samples, gap, strictness)
        if settings.burn_in is None and _longer_may_help(run, found, settings):
            longer = lengthened(run, settings.steps)
            planned = _replications(longer, settings)
            if longer != run and planned * longer.work <= allowance:
                # A few replications are often enough to show that this is still too short.
                run, count, strictness = longer, min(planned, _PILOT), convergence.AFTER_FAILING
                continue
        precision, wanted = _precision(samples, gap, settings)
        if (wanted := max(wanted, _replications(run, settings))) <= count:
            break
        count = wanted
    one_start = settings.start is not None or convergence.has_guarantee(run)
    comparison = None if one_start else (yield from compare_starts(samples, gap.mean))
    verdict = convergence.judge(samples, gap, found, comparison, starts_checked=one_start or comparison is not None)
    return Measurement(samples, gap, precision, verdict, verdict.warnings + _warnings(samples, precision, settings))


def _longer_may_help(run: Run, found: Symptoms, settings: Settings) -> bool:
    can_outlast_memory = settings.steps is None or run.burn_in < longest_useful_burn_in(run)
    return found.drifts or found.beats_bound or (found.remembers and can_outlast_memory)


def _replications(run: Run, settings: Settings) -> int:
    """How many to run before `rel_error` has its say."""
    affordable = 2 ** int(math.log2(max(_DEFAULT_WORK / run.work, 1)))
    count = settings.replications or min(max(affordable, _FEWEST), _PILOT if settings.rel_error else _MOST)
    return max(count, _FEWEST_FOR_REL_ERROR) if settings.rel_error else count


def _precision(samples: Samples, gap: Estimate, settings: Settings) -> tuple[str | None, int]:
    """How the error target stands, and how many replications to go on to."""
    count = len(samples.rewards)
    if settings.rel_error is None:
        return None, count
    if gap.half_width <= settings.rel_error * abs(gap.mean):
        return "reached", count
    most = min(int(settings.max_work / samples.run.work), MAX_REPLICATIONS // 10)
    shortfall = gap.half_width / max(settings.rel_error * abs(gap.mean), gap.half_width / 4)
    wanted = 16 * math.ceil(count * min(1.1 * shortfall**2, 8) / 16)
    return "capped" if gap.differs_from_zero() else "zero", min(wanted, most)


def _warnings(samples: Samples, precision: str | None, settings: Settings) -> list[str]:
    notes, count = [], len(samples.rewards)
    if count == 1:
        notes.append("One replication gives no error bar.")
    elif samples.rests_on_unseen:
        notes.append("The error bar is an allowance for events that are too rare to have been seen.")
    if precision in ("capped", "zero"):
        outcome = "cannot be told from zero" if precision == "zero" else "is less precise than rel_error asks"
        cap = "the most there may be" if count >= MAX_REPLICATIONS // 10 else f"max_work is {settings.max_work:g}"
        notes.append(f"The gap {outcome} after {count:,} replications ({cap}).")
    return notes
