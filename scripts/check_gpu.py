"""Checks this machine's GPU: every engine's results against the CPU's, and then its speed. It prints docs/gpu.md's
table.

The status is 1 if any result differs. With no GPU, it checks the GPU's schedule on the CPU, at a small size.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
# The commands below run in processes of their own, which need the card's memory too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import rbjax
from benchmarks.baselines import plain_jax
from benchmarks.kernel import yardstick
from benchmarks.markdown import as_markdown
from benchmarks.rows import race, seconds_of
from rbjax.engines.jobs import Job
from rbjax.objectives.choice import setup_for
from rbjax.objectives.lengths import averaging
from rbjax.runtime.devices import Hardware, Pool
from rbjax.runtime.runner import Runner

ON_CPU = jax.default_backend() == "cpu"
ARMS_AT_ONCE = 2**17 if ON_CPU else 2**25
CARD, HOST = Hardware.local("gpu"), Hardware(Pool.of_cores(tuple(jax.local_devices(backend="cpu"))))
# A problem, a policy, N, an engine, and the replications that fill a card.
CASES = [
    ("flappy-bird", "id", 1000, "per_arm", ARMS_AT_ONCE // 1024),
    ("heterogeneous", "id", 1000, "per_arm", ARMS_AT_ONCE // 4096),
    ("flappy-bird", "lp_index", 1000, "per_arm", ARMS_AT_ONCE // 4096),
    ("three-state", "ftva", 1000, "per_arm", ARMS_AT_ONCE // 4096),
    ("three-state", "set_expansion", 1000, "per_arm", ARMS_AT_ONCE // 4096),
    ("three-state", "random_tiebreak", 10**8, "counts", ARMS_AT_ONCE // 2048),
    ("three-state", "diffusion", 10**8, "counts", ARMS_AT_ONCE // 2048),
    ("three-state", "id", 10**6, "hybrid", ARMS_AT_ONCE // 8192),
]
COMMANDS = ["study flappy-bird", "study three-state --arms 1e2,1e3,1e4,1e5,1e6,1e7,1e8 --rel-error 0.01"]
STEPS = 64 if ON_CPU else 1000


def totals(hardware, run, count):
    return Runner(hardware).fetch([Job(run, range(count))])[0]["payoffs"]


def engine_row(name, policy, arms, engine, count):
    """The host runs only the first few replications, which is enough both to compare and to time."""
    setup = setup_for(rbjax.load(name), policy, arms)
    run, few = averaging(setup, arms, engine, 0, 0, STEPS), min(count, 512)
    on_card, on_host = partial(totals, CARD, run, count), partial(totals, HOST, run, few)
    same = np.array_equal(on_card()[:few], on_host())
    card, host = np.divide(race(on_card, on_host, repeats=2), [count * STEPS, few * STEPS])
    rate = f"{arms / card:.3g} arm-steps/s" if engine == "per_arm" else f"{1 / card:.3g} replication-steps/s"
    return [
        f"{policy} on {name}, N = {arms:,}, {engine}",
        rate,
        f"{host / card:.3g}× the host",
        "yes" if same else "NO",
    ]


def plain_row():
    problem, arms, count, short = rbjax.load("flappy-bird"), 1000, ARMS_AT_ONCE // 1024, 20
    options = {"steps": STEPS, "replications": count, "burn_in": 0, "start": 0, "engine": "per_arm", "schedule": "gpu"}
    ours, plain = race(
        partial(rbjax.simulate, problem, "id", arms, **options), yardstick(plain_jax, problem, arms, short, count)
    )
    rate = f"{arms * count * STEPS / ours:.3g} arm-steps/s"
    return ["the first row, through simulate", rate, f"{plain / short / (ours / STEPS):.3g}× plain JAX", ""]


def command_row(line):
    def seconds(**variables):
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"XDG_CACHE_HOME": cache} | variables
            command = [sys.executable, "-m", "rbjax", *line.split()]
            return seconds_of(
                partial(subprocess.run, command, cwd=ROOT, env=environment, capture_output=True, check=True)
            )

    usual, on_host = seconds(), seconds(JAX_PLATFORMS="cpu")
    return [f"rbjax {line}, cold", f"{usual:.1f} s", f"{on_host / usual:.3g}× the host", ""]


def main():
    warnings.simplefilter("ignore", rbjax.ResultWarning)
    print("There is no GPU here, so these figures are the CPU's." if ON_CPU else jax.devices()[0].device_kind)
    makers = [*(partial(engine_row, *case) for case in CASES), plain_row]
    makers += [partial(command_row, line) for line in COMMANDS if not ON_CPU]
    print(as_markdown([header := ["case", "speed", "against", "same as the CPU"]]))
    rows = []
    for make in makers:  # Each is printed at once, so that a run that is cut short still tells something.
        rows.append(make())
        print(as_markdown([header, rows[-1]]).splitlines()[-1], flush=True)
    return any(row[-1] == "NO" for row in rows)


if __name__ == "__main__":
    sys.exit(main())
