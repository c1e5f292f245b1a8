"""Policies on counts, through `simulate`. Times are per replication-step."""

from functools import partial

import numpy as np

import rbjax
from benchmarks.baselines_counts import numba_counts
from benchmarks.rows import Row, race, step_time

DRAWS = 4 * 10**7  # Of one timing.
OTHERS = ("random_tiebreak", "uniform_random", "ftva", "set_expansion", "set_expansion_lp_index")


def problems():
    """Others than those on which the sampler was tuned."""
    yield rbjax.load("dirichlet", states=3, seed=11)
    yield rbjax.load("no-sync-8")
    yield rbjax.load("dirichlet", states=17, seed=11)
    yield rbjax.load("gilbert-elliott")
    yield rbjax.load("dirichlet", states=37, seed=11)


def compare(problem, arms, replications):
    """Exactly the budget is active, in a random order of the states."""
    problem, order = problem.replace(constraint="exactly"), np.random.default_rng(0).permutation(problem.states)
    steps = int(np.clip(DRAWS // (replications * np.count_nonzero(problem.P)), 20, 5000))
    options = {"steps": steps, "replications": replications, "burn_in": 0, "start": "uniform", "engine": "counts"}
    ours = partial(rbjax.simulate, problem, rbjax.policies.Priority(order=order), arms, **options)
    loop = partial(numba_counts, problem.transitions, problem.rewards, order, arms, int(problem.budgets(arms)[0]))
    compiling, _ = ours().compile_seconds, loop(1, 2)()
    seconds, numba = np.divide(race(ours, loop(steps, replications), repeats=2), steps * replications)
    case = f"{problem.name}, S = {problem.states}, N = {arms:.0e}, {replications:,} runs"
    return Row(case, seconds, "Numba", numba, 2, compiling)


def counts(replications=2048):
    for problem in problems():
        yield from (compare(problem, arms, replications) for arms in (10**3, 10**6, 10**9))


def few_counts():
    """With few replications, more of the time goes to launching kernels."""
    return counts(128)


def count_policies():
    """No loop on counts runs these, so they stand beside a priority policy."""
    problem = rbjax.load("three-state")
    for arms in (10**3, 10**6):
        priority = step_time(problem, "lp_index", arms, 512, "counts")[0]
        for policy in OTHERS:
            seconds, compiling = step_time(problem, policy, arms, 512, "counts")
            yield Row(f"{policy}, N = {arms:.0e}", seconds, "lp_index", priority, 0, compiling)
