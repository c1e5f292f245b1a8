"""Arms that all differ, through `simulate`, beside the Numba loops. Times are per arm-step."""

from functools import partial

import rbjax
from benchmarks import baselines_distinct
from benchmarks.rows import Row, race

ARM_STEPS, REPLICATIONS = 2 * 10**8, 64


def compare(case, problem, policy, make_loop):
    steps = min(max(20, ARM_STEPS // (problem.types * REPLICATIONS)), 5000)
    options = {"steps": steps, "replications": REPLICATIONS, "burn_in": 0, "start": 0, "engine": "per_arm"}
    compiling = rbjax.simulate(problem, policy, **options).compile_seconds
    (loop := make_loop(steps))()
    ours, numba = race(lambda: rbjax.simulate(problem, policy, **options), loop)
    work = problem.types * steps * REPLICATIONS
    return Row(f"{case}, N = {problem.types:,}", ours / work, "Numba", numba / work, 1.5, compiling)


def id_policy(arms):
    problem = rbjax.load("heterogeneous", arms=arms)
    tables = (problem.P, problem.r, problem.c, rbjax.relax(problem).single_arm_policy, problem.budgets(arms))
    return compare(
        "id, heterogeneous", problem, "id", lambda steps: baselines_distinct.numba_id(*tables, steps, REPLICATIONS)
    )


def priority(arms, states):
    source = rbjax.load("heterogeneous", arms=arms, states=states, actions=2, budgets=1)
    problem = rbjax.RestlessBandit(source.P, source.r, 0.2, population="individuals", axes="sas")
    tables = (problem.P, problem.r, scores := problem.r[..., 1], arms // 5)
    policy = rbjax.policies.Priority(scores=scores)
    return compare(
        f"priority, S = {states}",
        problem,
        policy,
        lambda steps: baselines_distinct.numba_priority(*tables, steps, REPLICATIONS),
    )


def flatness():
    """The same arm-steps at each N would leave the larger one few steps, so that setting up would count for more."""
    options = {"steps": 1000, "replications": REPLICATIONS, "burn_in": 0, "start": 0}
    runs = [partial(rbjax.simulate, rbjax.load("heterogeneous", arms=arms), "id", **options) for arms in (1000, 20_000)]
    small, large = (min(run().run_seconds for _ in range(3)) / (1000 * REPLICATIONS) for run in runs)
    return Row("id, N = 20,000, over 1,000 steps", large / 20_000, "N = 1,000", small / 1000, 1 / 1.5)


def distinct():
    yield from map(id_policy, (100, 1000, 20_000))
    yield from (priority(*size) for size in ((200, 2), (5000, 2), (50_000, 2), (5000, 8)))
    yield flatness()
