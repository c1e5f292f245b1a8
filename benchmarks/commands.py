"""Whole commands in new processes: with an empty compilation cache (cold), and again (warm)."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.rows import Row, race, seconds_of

# A command, and the seconds within which it should finish from cold, if there is such a limit.
COMMANDS = {
    "study flappy-bird --out results": 60,
    "study three-state --arms 1e2,1e3,1e4,1e5,1e6,1e7,1e8 --rel-error 0.01": 60,
    "tune no-sync-12 --unvisited uniform": 120,
    "study machine-maintenance --policy id,whittle,ftva,set_expansion --arms 77,12345": None,
    "simulate gilbert-elliott --policy whittle --arms 123456789": None,
    "simulate dirichlet --set states=2000 --arms 999": None,
    "simulate heterogeneous --arms 777": None,
    "analyze content-moderation": None,
    "analyze dirichlet --set states=1000": None,
    "index age-of-information --set max_age=500": None,
    "index bernoulli --discount 0.99": None,
    "trace flappy-bird --policy id,random_tiebreak --out arms.gif": None,
    "plot kept --kind scaled --out figure.pdf": None,
}


def commands():
    with tempfile.TemporaryDirectory() as folder:
        cache = os.path.join(folder, "cache")

        def python(*arguments):
            environment = os.environ | {"XDG_CACHE_HOME": cache}
            subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True)

        def rbjax(line):
            shutil.rmtree(os.path.join(folder, "results"), ignore_errors=True)
            python("-m", "rbjax", *line.split())

        rbjax("study adherence --arms 10,100 --out kept")
        small = partial(rbjax, "simulate three-state --arms 100 --replications 32")
        helping, warm, imports = race(partial(rbjax, "--help"), small, partial(python, "-c", "import jax, cvxpy"))
        yield Row("--help", helping, "limit", 0.3, 1)
        yield Row("a small simulate, warm", warm, "import jax, cvxpy", imports, 1 / 2)
        for line, limit in COMMANDS.items():
            shutil.rmtree(cache, ignore_errors=True)
            cold = seconds_of(partial(rbjax, line))
            if limit:
                yield Row(f"{line}, cold", cold, "limit", limit, 1)
            else:
                yield Row(f"{line}, warm", seconds_of(partial(rbjax, line)), "cold", cold, 0)
