"""What a study will cost, told before it runs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from rbjax.engines.jobs import Job
from rbjax.engines.per_arm.engine import traced_controller
from rbjax.errors import Failure
from rbjax.objectives.settings import Settings
from rbjax.reports import tables
from rbjax.runtime.devices import Hardware
from rbjax.runtime.placement import expected_seconds
from rbjax.runtime.progress import duration
from rbjax.studies.cells import Cell
from rbjax.studies.measuring import Ready, first_jobs


@dataclass(frozen=True, repr=False)
class Forecast:
    """What `forecast` returns.

    Attributes:
        rows: One for each row of the study, with its `problem`, `policy` and `arms`. It has the `engine`, `burn_in`,
            `steps`, `replications` and expected `seconds` of its first run, or else the `error` that would stop it.
        most_for_precision: The further seconds that `rel_error` may take before `max_work` stops it, or 0.
        hardware: What the times are for, in words.

    Example:
        >>> forecast = rbjax.forecast(rbjax.load("three-state"), "id", [100, 10**6])
        >>> [row["engine"] for row in forecast.rows]
        ['per_arm', 'hybrid']
    """

    rows: list[dict[str, Any]]
    most_for_precision: float
    hardware: str

    @classmethod
    def of(cls, by_policy: Iterable[Ready], settings: Settings, hardware: Hardware) -> "Forecast":
        """For cells that have been prepared. It holds on to none of their tables."""
        rows, further = [], 0.0
        for ready in by_policy:
            failures = _failures(ready)
            jobs = {cell: job for cell, job in first_jobs(ready).items() if cell not in failures}
            seconds = expected_seconds(list(jobs.values()), hardware)
            plans = dict(zip(jobs, map(_plan, jobs.values(), seconds), strict=True))
            rows += [_labels(cell) | (plans.get(cell) or _no_plan(failures[cell])) for cell in ready]
            if settings.rel_error:
                longest = [replace(job, foreseen=job.foreseen + settings.most_for_precision) for job in jobs.values()]
                further += sum(expected_seconds(longest, hardware)) - sum(seconds)
        return cls(rows, further, _in_words(hardware))

    @property
    def seconds(self) -> float:
        """For all the rows. It is a rough figure."""
        return sum(row["seconds"] for row in self.rows)

    def sentence(self, times: float = 1) -> str:
        """The time for the study, or for so many `times` its rows."""
        if not (rows := round(times * sum(not row["error"] for row in self.rows))):
            return "No row would run."
        time, further = duration(max(times * self.seconds, 1)), duration(times * self.most_for_precision)
        text = f"{rows:,} row{'s' * (rows > 1)} should take about {time} on {self.hardware}, or more if slow to settle."
        return text + f" Reaching rel_error may add up to {further}." * bool(self.most_for_precision)

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        return {"seconds": self.seconds} | vars(self)

    def __repr__(self) -> str:
        grid = [["problem", "policy", "N", "engine", "burn-in", "steps", "runs", "time"]]
        for row in self.rows:
            sizes = ["" if row["error"] else f"{row[name]:,}" for name in ("burn_in", "steps", "replications")]
            time = "" if row["error"] else duration(row["seconds"]) if row["seconds"] >= 1 else "under 1 s"
            grid.append([row["problem"], row["policy"], f"{row['arms']:,}", row["engine"] or "error", *sizes, time])
        errors = dict.fromkeys(f"{row['policy']}: {row['error']}" for row in self.rows if row["error"])
        return "\n\n".join([tables.as_text(grid), *errors, self.sentence()])


def _failures(ready: Ready) -> dict[Cell, Failure]:
    """Of building each cell's policy, or of tracing it."""
    failures = {cell: each for cell, each in ready.items() if isinstance(each, Failure)}
    for cell, job in first_jobs(ready).items():
        try:
            traced_controller(job.run)
        except Failure as failure:
            failures[cell] = failure
    return failures


def _labels(cell: Cell) -> dict[str, Any]:
    return {"problem": cell.instance.title, "policy": cell.policy_label, "arms": cell.arms}


def _plan(job: Job, seconds: float) -> dict[str, Any]:
    sizes = {"burn_in": job.run.burn_in, "steps": job.run.steps, "replications": len(job.replications)}
    return {"engine": job.run.engine.name, **sizes, "seconds": seconds, "error": None}


def _no_plan(error: Failure) -> dict[str, Any]:
    return dict.fromkeys(("engine", "burn_in", "steps", "replications")) | {"seconds": 0.0, "error": str(error)}


def _in_words(hardware: Hardware) -> str:
    device, count = hardware.main.devices[0], hardware.main.schedule.processors
    return f"{count} core{'s' * (count > 1)}" if device.platform == "cpu" else f"{count} × {device.device_kind}"
