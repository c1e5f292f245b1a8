"""Whole commands in new processes: with an empty compilation cache (cold), and again (warm)."""

import os
import shutil
import tempfile
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import processes
from benchmarks.rows import Row, race, seconds_of
from rbjax import load

# A command, and the seconds within which it should finish from cold, if there is such a limit.
COMMANDS = {
    "study flappy-bird --out results": 60,
    "study three-state --arms 1e2,1e3,1e4,1e5,1e6,1e7,1e8 --rel-error 0.01": 60,
    "tune no-sync-12 --unvisited uniform": 120,
    "study bernoulli-bandit --horizon 15 --policy lp_index --arms 150,1500,1.5e4,1.5e5,1.5e6,1.5e7,1.5e8 "
    "--replications 32768": 60,
    "study many.csv --budget 5000 --horizon 40 --start uniform --replications 100 --out results "
    "--policy whittle,myopic,round_robin,uniform_random,passive": 60,
    "study dirichlet --set states=5 --set seed=0..199 --arms 100 --replications 64": 60,
    "simulate few.csv --budget 30 --policy whittle --discount 0.9 --start uniform": None,
    "act many.csv --budget 5000 --policy whittle --start 0": None,
    "trace three-state --policy whittle --arms 1e6 --steps 40 --replications 1000 --out band.png": None,
    "simulate gilbert-elliott --policy whittle --arms 123456789": None,
    "simulate heterogeneous --arms 777": None,
    "analyze content-moderation": None,
    "analyze dirichlet --set states=1000": None,
    "index age-of-information --set max_age=500": None,
    "index bernoulli --discount 0.99": None,
    "trace flappy-bird --policy id,random_tiebreak --out arms.gif": None,
    "plot kept --kind scaled --out figure.pdf": None,
}


STUDY = "study three-state --policy id,whittle,ftva --arms 100,1e4 --replications 64"
SCRIPT = "import rbjax; rbjax.study(rbjax.load('three-state'), ['id', 'whittle', 'ftva'], [100, 1e4], replications=64)"


def write_patients(path, count):
    """A two-state table of arms that do better when good and when called."""
    chances = np.sort(np.random.default_rng(count).uniform(0.05, 0.95, (count, 4)))
    np.savetxt(path, chances, "%.4f", ",", header="bad_passive,bad_active,good_passive,good_active", comments="")


def commands():
    with tempfile.TemporaryDirectory() as folder:
        cache = os.path.join(folder, "cache")

        def rbjax(line):
            shutil.rmtree(os.path.join(folder, "results"), ignore_errors=True)
            processes.command(line, folder=folder, cache=cache)

        for name, count in (("few.csv", 300), ("many.csv", 50_000)):
            write_patients(os.path.join(folder, name), count)
        rbjax("study adherence --arms 10,100 --out kept")
        small = partial(rbjax, "simulate three-state --arms 100 --replications 32")
        importing = partial(processes.python, "-c", "import jax, cvxpy")
        helping, warm, imports = race(partial(rbjax, "--help"), small, importing)
        yield Row("--help", helping, "limit", 0.3, 1)
        yield Row("a small simulate, warm", warm, "import jax, cvxpy", imports, 1 / 2)
        for line, limit in COMMANDS.items():
            shutil.rmtree(cache, ignore_errors=True)
            cold = seconds_of(partial(rbjax, line))
            if limit:
                yield Row(f"{line}, cold", cold, "limit", limit, 1)
            else:
                yield Row(f"{line}, warm", seconds_of(partial(rbjax, line)), "cold", cold, 0)


def again():
    """One study, twice. The command keeps its programs, and a script does so only if JAX is given a folder."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        keeping = {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        for case, run in {
            "a second command": partial(processes.command, STUDY, cache=cache),
            "a second Python process": partial(processes.python, "-c", SCRIPT),
            "a second Python process, with a folder": partial(processes.python, "-c", SCRIPT, **keeping),
        }.items():
            first, second = run().seconds, run().seconds
            yield Row(case, second, "the first", first, 0)


def tables():
    """Loading a two-state table, against pandas reading its cells as text."""
    with tempfile.TemporaryDirectory() as folder:
        for count in (1000, 10**6):
            write_patients(path := os.path.join(folder, "patients.csv"), count)
            loading = partial(load, path, budget_fraction=0.1)
            ours, reading = race(loading, partial(pd.read_csv, path, dtype=str), repeats=2)
            yield Row(f"a CSV of {count:,} arms", ours, "pandas.read_csv", reading, 0)
