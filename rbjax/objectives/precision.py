"""How to reach `rel_error`: by more replications, or by longer ones where the burn-in would waste too much."""

import math
from dataclasses import replace

from rbjax.engines.jobs import Job, Run
from rbjax.estimation.estimates import Estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives.interface import Measurement, Verdict
from rbjax.objectives.lengths import windows
from rbjax.objectives.settings import MAX_REPLICATIONS, MAX_STEPS, Settings

_DEFAULT_WORK, _WORK_OF_A_PILOT = 8e9, 1e9  # A pilot is often enough, and more can be added to it.
RESTS_ON_UNSEEN = "The error bar is an allowance for events that are too rare to have been seen."
FEWEST, PILOT = 32, 64
_FEWEST_FOR_REL_ERROR = 16  # Fewer could stop on a variance that is small by luck.
_MOST_REPLICATIONS = MAX_REPLICATIONS // 10
_MOST_GROWTH = 8  # In one round.
_LONG_REPLICATIONS = 128  # Enough for every control and check.
_WORTH_STARTING_AGAIN = 0.9
_PLAINLY_SEEN = 0.05  # A gap that is known to this share is no upper limit, whatever sets its error bar.


def first_count(run: Run, settings: Settings, most: int, pilot: int = PILOT) -> int:
    """How many replications to run before `rel_error` has its say: by default, up to `most` or else `pilot`."""
    work = _WORK_OF_A_PILOT if settings.rel_error else _DEFAULT_WORK
    affordable = 2 ** int(math.log2(max(work / run.work, 1)))
    count = settings.replications or min(max(affordable, FEWEST), pilot if settings.rel_error else most)
    return max(count, _FEWEST_FOR_REL_ERROR) if settings.rel_error else count


def _standing(gap: Estimate, settings: Settings) -> str | None:
    """`reached`, `capped` or `zero`, or None if no `rel_error` was asked for."""
    if settings.rel_error is None:
        return None
    if gap.half_width <= settings.rel_error * abs(gap.mean):
        return "reached"
    return "capped" if gap.differs_from_zero() else "zero"


def further(samples: Samples, gap: Estimate, settings: Settings) -> Job | None:
    """What to go on to. None if the gap is precise enough, or if no more work is allowed."""
    if settings.rel_error is None or _standing(gap, settings) == "reached":
        return None
    run, count = samples.run, len(samples.rewards)
    affordable = settings.most_for_precision / run.work
    target = max(settings.rel_error * abs(gap.mean), 1e-9 * gap.half_width)
    needed = min(1.1 * count * (gap.half_width / target) ** 2, affordable)
    # Only a gap that is roughly known says how much work is needed.
    is_known = gap.half_width < abs(gap.mean) / 4
    if settings.steps is None and is_known and (longer := _longer(run, count, needed)):
        return longer
    wanted = min(16 * math.ceil(min(needed, _MOST_GROWTH * count) / 16), int(affordable), _MOST_REPLICATIONS)
    later = max(min(needed, _MOST_REPLICATIONS) - wanted, 0)
    return Job(run, range(wanted), later * run.work) if wanted > count else None


def _longer(run: Run, count: int, needed: float) -> Job | None:
    """Fewer and longer replications that measure nearly as many steps as `needed` of these, if they cost less.

    They begin afresh, and more of them can then make up what is lacking.
    """
    # Most of the way, since the variance is known only roughly.
    times = min(int(0.7 * needed / _LONG_REPLICATIONS), MAX_STEPS // run.steps)
    longer = replace(run, windows=windows(max(times, 1) * run.steps))
    if times < 2 or needed / times * longer.work > _WORTH_STARTING_AGAIN * (needed - count) * run.work:
        return None
    return Job(longer, range(_LONG_REPLICATIONS))


def concluded(samples: Samples, gap: Estimate, verdict: Verdict, settings: Settings) -> Measurement:
    """The measurement, with how `rel_error` stands and what should be known about the error bar."""
    precision, notes, count = _standing(gap, settings), [], len(samples.rewards)
    if count == 1:
        notes.append("One replication gives no error bar.")
    elif samples.rests_on_unseen and gap.half_width > _PLAINLY_SEEN * abs(gap.mean):
        notes.append(RESTS_ON_UNSEEN)
    if precision in ("capped", "zero"):
        outcome = "cannot be told from zero" if precision == "zero" else "is less precise than rel_error asks"
        cap = "the most there may be" if count >= _MOST_REPLICATIONS else f"max_work is {settings.most_for_precision:g}"
        notes.append(f"The gap {outcome} after {count:,} replications ({cap}).")
    return Measurement(samples, gap, precision, verdict, verdict.warnings + notes)
