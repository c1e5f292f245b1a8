"""What many tests share: tolerances, small problems, and ways to run the command."""

import math
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import rbjax
from rbjax import cli
from rbjax.engines.id_kernel import engine as id_kernel
from rbjax.engines.jobs import Job
from rbjax.engines.observers import recording
from rbjax.objectives.choice import objective_of, setup_for
from rbjax.objectives.settings import Settings
from rbjax.runtime import parts
from rbjax.runtime.devices import Hardware
from rbjax.runtime.runner import Runner

# A true statement fails a statistical check about once in 10⁵ seeds.
SIGMAS, LEVEL = 4.5, 1e-5


def tolerating(*messages):
    """Marks a test in which these warnings are beside the point. Any other warning fails it."""
    return pytest.mark.filterwarnings(*(f"ignore:.*{message}:rbjax.ResultWarning" for message in messages))


def long(*values):
    """A case that only scripts/test_long runs."""
    return pytest.param(*values, marks=pytest.mark.long)


UNSETTLED = ("still drifts", "above the bound", "still remember")
NO_LOSS_SEEN = "too rare to have been seen"


def assert_near(estimate, truth, truth_se=0.0):
    if hasattr(truth, "se"):
        truth, truth_se = truth.mean, truth.se
    assert abs(estimate.mean - truth) <= SIGMAS * math.hypot(estimate.se, truth_se) + 1e-12, (estimate, truth)


def assert_follows(draws, law):
    """A chi-squared test on up to 40 bins of about equal mass."""
    edges = np.unique(law.ppf(np.linspace(0, 1, 41)[1:-1]))
    edges = edges[law.sf(edges) * len(draws) > 20]
    expected = np.diff([0, *law.cdf(edges), 1]) * len(draws)
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(expected))
    assert stats.chisquare(seen, expected).pvalue > LEVEL


def run_of(problem, policy, arms, engine, *, steps=20, burn_in=0, start=None, seed=0, record=()):
    """As its objective would make it. A timed problem has its own steps."""
    setup = replace(setup_for(problem, policy, arms, start), recording=recording(record))
    lengths = {} if problem.is_timed else {"steps": steps, "burn_in": burn_in}
    return objective_of(problem).first_run(setup, arms, Settings(engine=engine, seed=seed, **lengths))


def fetched(run, count=8, schedule=None, threads=None):
    """The records of its first replications."""
    pool = Hardware.local(schedule).main
    if threads:
        pool = replace(pool, threads=threads, schedule=replace(pool.schedule, processors=threads))
    return Runner(Hardware(pool)).fetch([Job(run, range(count))])[0]


def assert_same_records(first, second):
    assert first.keys() == second.keys()
    for name in first:
        assert np.array_equal(first[name], second[name]), name


def records(problem, policy, arms, engine, *, count=8, schedule=None, threads=None, **options):
    """Raw totals [R, windows, any]: the payoffs, and then their martingales."""
    found = fetched(run_of(problem, policy, arms, engine, **options), count, schedule, threads)
    return np.dstack([found["payoffs"], found["martingales"]])


def saved_replications(folder):
    """How many were run and saved in a study's folder, by any release."""
    parts = [np.load(path) for path in folder.glob("parts/*")]
    return sum(len(part[name]) for part in parts for name in part if name.endswith((".features", ".payoffs")))


def bandit(seed=0, states=3, **options):
    return rbjax.instances.dirichlet(states, seed, **options)


def mixed_bandit(population, **options):
    arms = [bandit(seed) for seed in (4, 5, 6)]
    arrays = ([getattr(arm, name) for arm in arms] for name in ("transitions", "rewards"))
    return rbjax.RestlessBandit(*arrays, 0.4, population=population, **options)


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def command(*arguments):
    return [sys.executable, "-m", "rbjax", *map(str, arguments)]


def saving_often(arguments):
    """The command with small batches and no pause between saves, so that a kill is likely to find it writing."""
    parts._SHORTEST_PAUSE, parts._PAUSE_PER_SAVE, id_kernel._TILES_PER_BATCH = 0, 1, 1
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv[1:] = arguments
    cli.main()


def run_command(*arguments, env=None, **options):
    return subprocess.run(
        command(*arguments), capture_output=True, text=True, timeout=300, env=os.environ | (env or {}), **options
    )
