"""Checks this machine's GPU: first its results against the CPU's, then its speed beside plain JAX.

The status is 1 if any result differs. With no GPU, it checks the GPU's schedule on the CPU, at a small size.
"""

import sys
import warnings
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import jax
import numpy as np

import rbjax
from benchmarks.baselines import plain_jax
from benchmarks.kernel import yardstick
from benchmarks.rows import race
from rbjax.engines.choice import pick
from rbjax.engines.jobs import Job, Run
from rbjax.objectives.choice import setup_for
from rbjax.runtime.devices import Hardware
from rbjax.runtime.runner import Runner

CASES = [
    ("flappy-bird", "id", 1001, "per_arm"),
    ("three-state", "id", 10**6, "hybrid"),
    ("three-state", "lp_index", 10**8, "counts"),
    ("three-state", "ftva", 777, "per_arm"),
    ("three-state", "set_expansion", 777, "per_arm"),
    ("typed", "id", 777, "per_arm"),
]


def same_results():
    card = Hardware.local("gpu")
    host, agreed = replace(Hardware.local("cpu"), devices=tuple(jax.devices("cpu"))), []
    for name, policy, arms, engine in CASES:
        setup = setup_for(rbjax.load(name), policy, arms)
        run = Run(setup, arms, pick(engine, setup, arms), 0, 11, 100)
        first, second = (Runner(each).fetch([Job(run, range(100))])[0].features for each in (card, host))
        agreed.append(np.array_equal(first, second))
        print(f"{policy} on {name}, N = {arms:,}, {engine}: {'identical' if agreed[-1] else 'DIFFERENT'}", flush=True)
    return all(agreed)


def speed(arms_at_once):
    problem, steps, plain_steps = rbjax.load("flappy-bird"), 1000, 20
    for arms in (10**2, 10**3, 10**5):
        count = arms_at_once // arms
        options = {"steps": steps, "replications": count, "burn_in": 0, "start": 0, "engine": "per_arm"}
        ours, plain = race(
            lambda arms=arms, options=options: rbjax.simulate(problem, "id", arms, schedule="gpu", **options),
            yardstick(plain_jax, problem, arms, plain_steps, count),
        )
        rate, plain_rate = arms * count * steps / ours, arms * count * plain_steps / plain
        print(f"N = {arms:,}, {count:,} runs: {rate:.3g} arm-steps/s, {rate / plain_rate:.1f}× plain JAX", flush=True)


warnings.simplefilter("ignore", rbjax.ResultWarning)
on_cpu = jax.default_backend() == "cpu"
print("There is no GPU here, so these figures are the CPU's." if on_cpu else jax.devices()[0].device_kind)
agree = same_results()
speed(2**18 if on_cpu else 2**25)
sys.exit(not agree)
