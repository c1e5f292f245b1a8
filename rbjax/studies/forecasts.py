"""What a study will cost, told before it runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rbjax.engines.jobs import Job
from rbjax.engines.per_arm.engine import traced_controller
from rbjax.errors import Failure
from rbjax.reports import tables
from rbjax.runtime.devices import Hardware
from rbjax.runtime.placement import expected_seconds
from rbjax.runtime.progress import duration
from rbjax.studies.cells import Cell
from rbjax.studies.measuring import Ready, first_jobs

_MAY_ADD = "Checks of convergence, rel_error and the fit of a law can add to that. Saved work takes some away."


@dataclass(frozen=True, repr=False)
class Forecast:
    """What `forecast` returns.

    Attributes:
        rows: One for each row of the study, with its `problem`, `policy` and `arms`. It has the `engine`, `burn_in`,
            `steps`, `replications` and expected `seconds` of its first run, or else the `error` that would stop it.
        hardware: What the times are for, in words.

    Example:
        >>> forecast = rbjax.forecast(rbjax.load("three-state"), "id", [100, 10**6])
        >>> [row["engine"] for row in forecast.rows]
        ['per_arm', 'hybrid']
    """

    rows: list[dict[str, Any]]
    hardware: str

    @classmethod
    def of(cls, by_policy: Iterable[Ready], hardware: Hardware) -> "Forecast":
        """For cells that have been prepared. It holds on to none of their tables."""
        rows = []
        for ready in by_policy:
            failures = {cell: each for cell, each in ready.items() if isinstance(each, Failure)}
            for cell, job in first_jobs(ready).items():
                try:
                    traced_controller(job.run)
                except Failure as failure:
                    failures[cell] = failure
            jobs = {cell: job for cell, job in first_jobs(ready).items() if cell not in failures}
            seconds = expected_seconds(list(jobs.values()), hardware)
            plans = dict(zip(jobs, map(_plan, jobs.values(), seconds), strict=True))
            rows += [_labels(cell) | (plans.get(cell) or _failure(failures[cell])) for cell in ready]
        return cls(rows, _in_words(hardware))

    @property
    def seconds(self) -> float:
        """For all the rows. It is a rough figure."""
        return sum(row["seconds"] for row in self.rows)

    def sentence(self, rows: int | None = None) -> str:
        """The time for the study. If that has more `rows`, they are taken to be like these."""
        if all(row["error"] for row in self.rows):
            return "No row would run."
        rows = rows or len(self.rows)
        time = duration(max(self.seconds * rows / len(self.rows), 1))
        return f"{rows:,} row{'s' * (rows > 1)} should take about {time} on {self.hardware}. {_MAY_ADD}"

    def to_dict(self) -> dict[str, Any]:
        """As `--json` prints it."""
        return {"seconds": self.seconds, "hardware": self.hardware, "rows": self.rows}

    def __repr__(self) -> str:
        grid = [["problem", "policy", "N", "engine", "burn-in", "steps", "runs", "time"]]
        for row in self.rows:
            sizes = ["" if row["error"] else f"{row[name]:,}" for name in ("burn_in", "steps", "replications")]
            time = "" if row["error"] else duration(row["seconds"]) if row["seconds"] >= 1 else "under 1 s"
            grid.append([row["problem"], row["policy"], f"{row['arms']:,}", row["engine"] or "error", *sizes, time])
        errors = dict.fromkeys(f"{row['policy']}: {row['error']}" for row in self.rows if row["error"])
        return "\n\n".join([tables.as_text(grid), *errors, self.sentence()])


def _labels(cell: Cell) -> dict[str, Any]:
    return {"problem": cell.instance.title, "policy": cell.policy_label, "arms": cell.arms}


def _plan(job: Job, seconds: float) -> dict[str, Any]:
    sizes = {"burn_in": job.run.burn_in, "steps": job.run.steps, "replications": len(job.replications)}
    return {"engine": job.run.engine.name, **sizes, "seconds": seconds, "error": None}


def _failure(error: Failure) -> dict[str, Any]:
    return dict.fromkeys(("engine", "burn_in", "steps", "replications")) | {"seconds": 0.0, "error": str(error)}


def _in_words(hardware: Hardware) -> str:
    device, count = hardware.main.devices[0], hardware.main.schedule.processors
    return f"{count} core{'s' * (count > 1)}" if device.platform == "cpu" else f"{count} × {device.device_kind}"
