"""Horizons: the cost of a step beside the long run's, the LP over time, and traces."""

from functools import partial

import numpy as np

import rbjax
from benchmarks.rows import Row, seconds_of, step_time


def patients(count, seed=0, **options):
    """Distinct two-state arms, which do better when good and when called."""
    good = np.sort(np.random.default_rng(seed).random((count, 4))).reshape(count, 2, 2)
    rewards = np.broadcast_to([[0, 0], [1, 1]], (count, 2, 2))
    transitions = np.stack([1 - good, good], axis=-1)
    return rbjax.RestlessBandit(
        transitions, rewards, 0.1, population="individuals", axes="sas", name="patients", **options
    )


def horizons():
    """Forty steps from one state and from a dealt start, against the long run. Setting up is counted in all."""
    three, typed = rbjax.load("three-state"), rbjax.load("typed", states=4)
    for problem, policy, arms, engine, replications in [
        (three, "id", 1000, "per_arm", 8192),
        (three, "whittle", 1000, "per_arm", 4096),
        (three, "lp_index", 1000, "per_arm", 4096),
        (patients(20_000), "whittle", 20_000, "per_arm", 256),
        (three, "lp_index", 10**6, "counts", 65_536),
        (three, "random_tiebreak", 10**6, "counts", 32_768),
        (three, "id", 10**6, "hybrid", 1024),
        (typed, "id", 10**6, "hybrid", 256),
    ]:
        against = step_time(problem, policy, arms, min(replications, 256), engine)[0]
        for start in (0, "uniform"):
            seconds, compiling = step_time(problem.replace(horizon=40, start=start), policy, arms, replications, engine)
            case = f"{policy}, {problem.name}, N = {arms:,}, {engine}, from {start}"
            yield Row(case, seconds, "the long run", against, 1 / 1.3, compiling)


def timed_lp():
    """Ten times the steps or the arms, against the smaller problem."""
    for name, make in {
        "three-state, 1,000 and 10,000 steps": lambda scale: rbjax.load("three-state", horizon=1000 * scale, start=0),
        "2,000 patients, 20 and 200 steps": lambda scale: patients(2000, horizon=20 * scale, start="uniform"),
        "5,000 and 50,000 patients, 40 steps": lambda scale: patients(5000 * scale, horizon=40, start="uniform"),
        "`typed`, with 8 and 80 types, 40 steps": lambda scale: rbjax.load(
            "typed", types=8 * scale, horizon=40, start=0
        ),
    }.items():
        small, large = (seconds_of(partial(rbjax.relax, make(scale))) for scale in (1, 10))
        yield Row(name, large, "a tenth of the size", small, 1 / 15)
