"""What `record=` costs, beside the same run on the same engine without it. Times are per replication-step."""

from functools import partial

import rbjax
from benchmarks.horizons import patients
from benchmarks.rows import Row, race

BY_ARM = ["actions_by_arm", "reward_by_arm"]
STEPS = 400


def recording():
    three = rbjax.load("three-state")
    for problem, policy, arms, engine, replications, record in [
        (three, "id", 1000, "per_arm", 512, BY_ARM),
        (three, "whittle", 1000, "per_arm", 256, BY_ARM),
        (patients(5000), "whittle", 5000, "per_arm", 64, BY_ARM),
        (three, "whittle", 10**6, "counts", 2048, ["reward_by_step"]),
    ]:
        options = {"engine": engine, "replications": replications, "steps": STEPS, "burn_in": 0, "start": 0}
        plain = partial(rbjax.simulate, problem, policy, arms, **options)
        times = [each / (replications * STEPS) for each in race(partial(plain, record=record), plain)]
        yield Row(f"{' and '.join(record)}: {policy}, {problem.name}, N = {arms:,}", times[0], "no record", times[1], 0)
