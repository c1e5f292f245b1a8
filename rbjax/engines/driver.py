"""The one loop over the phases of a run, for every engine and objective."""

import itertools
from collections.abc import Iterator
from typing import Any

from rbjax.engines.interface import Batch, Call
from rbjax.engines.jobs import Job, Phase, Records, Wanted
from rbjax.engines.outputs import WindowTotals


def complete(batch: Batch[Any]) -> list[Records]:
    """Runs the burn-in and the windows, and returns the records of each job."""
    run, first = batch.run, min(job.replications.start for job in batch.jobs)
    batch.begin()
    for _ in _calls(batch, Phase(1, run.burn_in, measuring=False)):
        pass
    wanted = [each for each in (Wanted("", WindowTotals), *run.wanted) if first < each.replications]
    outputs = [each.output(batch, each.name) for each in wanted]
    for steps, end in zip(run.windows, itertools.accumulate(run.windows), strict=True):
        for call in _calls(batch, Phase(1 + run.burn_in + end - steps, steps, measuring=True)):
            for output in outputs:
                output.add(call)
        for output in outputs:
            output.close_window()
    found = [(each, output.records()) for each, output in zip(wanted, outputs, strict=True)]
    starts = itertools.accumulate((len(job.replications) for job in batch.jobs), initial=0)
    return [_records_of(job, start, found) for job, start in zip(batch.jobs, starts, strict=False)]


def _calls(batch: Batch[Any], phase: Phase) -> Iterator[Call]:
    while phase.steps:
        call = batch.advance(phase.first(batch.longest))
        phase = phase.after(call.phase.steps)
        batch.worker.report(phase.step)
        yield call


def _records_of(job: Job, start: int, found: list[tuple[Wanted, Records]]) -> Records:
    """The job's part of a batch's records, in which it begins at `start`."""
    own = Records()
    for wanted, records in found:
        if (count := min(job.replications.stop, wanted.replications) - job.replications.start) > 0:
            own |= records.between(start, start + count)
    return own
