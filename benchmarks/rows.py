"""What every section reports, and how it times things."""

import time
from dataclasses import dataclass

from rbjax.studies.throughput import timed

REPEATS = 3


@dataclass
class Row:
    """`seconds` against a yardstick's `against`. The target is met if against / seconds is at least `target`.

    A target of 0 means that the row is for scale only.
    """

    case: str
    seconds: float
    yardstick: str
    against: float
    target: float
    compile_seconds: float | None = None

    @property
    def speedup(self):
        return self.against / self.seconds

    @property
    def margin(self):
        return self.speedup / self.target if self.target else float("inf")


def seconds_of(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def race(*functions, repeats=REPEATS):
    """The best time of each. They take turns, so that a noisy machine treats them alike."""
    rounds = [[seconds_of(function) for function in functions] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def step_time(problem, policy, arms, replications, engine, steps=300):
    """Seconds per replication-step through `simulate`, over at least `steps`, and the seconds spent compiling."""
    rows = [timed(problem, arms, replications, steps, policy=policy, engine=engine)]
    rows.append(timed(problem, arms, replications, rows[0]["steps"], policy=policy, engine=engine))
    return min(row["seconds_per_step"] for row in rows), rows[0]["compile_seconds"]
