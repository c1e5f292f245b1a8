"""Arms that all differ, through `simulate`, beside the Numba loops. Times are per arm-step."""

from functools import partial

import rbjax
from benchmarks import baselines_distinct
from benchmarks.rows import Row, race

ARM_STEPS, REPLICATIONS = 2 * 10**8, 64


def compare(case, problem, policy, make_loop, replications=REPLICATIONS):
    steps = problem.horizon or min(max(20, ARM_STEPS // (problem.types * replications)), 5000)
    options = {"steps": steps, "replications": replications, "burn_in": 0, "start": 0, "engine": "per_arm"}
    compiling = rbjax.simulate(problem, policy, **options).compile_seconds
    (loop := make_loop(steps, replications))()
    ours, numba = race(lambda: rbjax.simulate(problem, policy, **options), loop)
    work = problem.types * steps * replications
    return Row(f"{case}, N = {problem.types:,}, {steps:,} steps", ours / work, "Numba", numba / work, 2, compiling)


def id_policy(arms):
    problem = rbjax.load("heterogeneous", arms=arms)
    tables = (problem.P, problem.r, problem.c, rbjax.relax(problem).single_arm_policy, problem.budgets(arms))
    return compare("id, heterogeneous", problem, "id", partial(baselines_distinct.numba_id, *tables))


def priority(arms, states, horizon=None):
    source = rbjax.load("heterogeneous", arms=arms, states=states, actions=2, budgets=1)
    timed = {"horizon": horizon, "start": 0} if horizon else {}
    problem = rbjax.RestlessBandit(source.P, source.r, 0.2, population="individuals", axes="sas", **timed)
    loop = partial(baselines_distinct.numba_priority, problem.P, problem.r, scores := problem.r[..., 1], arms // 5)
    case = f"priority, S = {states}" + ", with a horizon" * bool(horizon)
    return compare(case, problem, rbjax.policies.Priority(scores=scores), loop, 1024 if horizon else REPLICATIONS)


def flatness():
    """The same arm-steps at each N would leave the larger one few steps, so that setting up would count for more."""
    options = {"steps": 1000, "replications": REPLICATIONS, "burn_in": 0, "start": 0}
    runs = [partial(rbjax.simulate, rbjax.load("heterogeneous", arms=arms), "id", **options) for arms in (1000, 20_000)]
    small, large = (min(run().run_seconds for _ in range(3)) / (1000 * REPLICATIONS) for run in runs)
    return Row("id, N = 20,000, over 1,000 steps", large / 20_000, "N = 1,000", small / 1000, 1 / 1.5)


def distinct():
    yield from map(id_policy, (100, 1000, 20_000))
    yield from (priority(*size) for size in ((200, 2), (5000, 2), (50_000, 2), (5000, 8), (5000, 2, 40)))
    yield flatness()
