"""How fast this machine simulates: the work behind `rbjax bench`."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rbjax import startup, storage
from rbjax.errors import ResultWarning
from rbjax.problems.model import Problem
from rbjax.reports import tables
from rbjax.studies.simulation import simulate

_SECONDS = 0.5
_FEWEST_STEPS, _MOST_STEPS = 8, 10**5


@dataclass(frozen=True, repr=False)
class Throughput:
    """The speed of one problem on one device, with a row for each N and number of replications."""

    problem: str
    device: str
    rows: list[dict[str, Any]]

    def __repr__(self) -> str:
        grid = [["N", "replications", "engine", "steps", "µs per replication-step", "arm-steps/s", "compile (s)"]]
        for row in self.rows:
            rate = f"{row['arm_steps_per_second']:.3g}" if row["engine"] == "per_arm" else ""
            counts = [f"{row['arms']:,}", f"{row['replications']:,}", row["engine"], f"{row['steps']:,}"]
            grid.append([*counts, f"{row['seconds_per_step'] * 1e6:.4g}", rate, f"{row['compile_seconds']:.2f}"])
        return f"{self.problem} on {self.device}\n{tables.as_text(grid)}"

    def export(self, folder: Path) -> None:
        """Writes the table and the figure."""
        from rbjax.reports.figures import speed

        storage.write_text(folder / "bench.csv", tables.as_csv(self.rows))
        speed(self.rows, f"{self.problem} on {self.device}", folder / "bench.png")


def measure(
    problem: Problem,
    arms: Sequence[Any] = (10**2, 10**3, 10**4, 10**5, 10**6),
    replications: Sequence[Any] = (1, 32, 1024),
    *,
    engine: str = "per_arm",
    **options: Any,
) -> Throughput:
    """Times every N with every number of replications. `options` go to `simulate`."""
    # The point is to time the card, so nothing is left to the host.
    options.setdefault("schedule", "cpu" if startup.local_devices()[0].platform == "cpu" else "gpu")
    sizes = itertools.product(arms, replications)
    rows = [timed(problem, size, count, engine=engine, **options) for size, count in sizes]
    return Throughput(problem.name, " and ".join(dict.fromkeys(row["device"] for row in rows)), rows)


def timed(problem: Problem, arms: Any, replications: Any, steps: int = _FEWEST_STEPS, **options: Any) -> dict[str, Any]:
    """Lengthens a whole call to `simulate`, with every step measured, until it lasts about half a second."""
    run = partial(simulate, problem, arms=arms, replications=replications, progress=False, **options)
    compiling = 0.0
    while True:
        with warnings.catch_warnings(action="ignore", category=ResultWarning):
            result = run() if problem.is_timed else run(steps=steps, burn_in=0, start="stationary")
        compiling += result.compile_seconds
        if result.run_seconds > _SECONDS / 2 or steps >= _MOST_STEPS or problem.is_timed:
            break
        steps = min(int(steps * _SECONDS / result.run_seconds), _MOST_STEPS)
    each = result.run_seconds / (result.replications * result.steps)
    row = {
        "arms": result.arms,
        "replications": result.replications,
        "engine": result.engine,
        "device": result.device,
        "steps": result.steps,
    }
    rate = result.arms / each if result.engine == "per_arm" else None
    return row | {"seconds_per_step": each, "arm_steps_per_second": rate, "compile_seconds": compiling}
