"""What every section reports, and how it times things."""

import time
from dataclasses import dataclass

from rbjax.experiments.throughput import timed

REPEATS = 3


@dataclass
class Row:
    """`seconds` against a yardstick's `against`. The target is met if against / seconds is at least `target`."""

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
        return self.speedup / self.target


def seconds_of(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def race(*functions, repeats=REPEATS):
    """The best time of each. They take turns, so that a noisy machine treats them alike."""
    rounds = [[seconds_of(function) for function in functions] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def step_time(problem, policy, arms, replications, engine, seconds=0.6):
    """Seconds per replication-step through `simulate`, and the seconds spent compiling."""
    row = timed(problem, arms, replications, seconds, policy=policy, engine=engine)
    return row["seconds_per_step"], row["compile_seconds"]
