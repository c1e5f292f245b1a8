"""The other engines and policies. Times are per replication-step."""

import rbjax
from benchmarks import baselines
from benchmarks.kernel import yardstick
from benchmarks.rows import Row, race, step_time
from rbjax.engines.choice import pick
from rbjax.objectives.choice import setup_for
from rbjax.policies import Priority

_COMPILED = (
    "id", "random_tiebreak", "priority", "lp_index", "whittle", "myopic", "uniform_random", "ftva", "set_expansion",
    "set_expansion_lp_index",
)  # fmt: skip


def _policies(problem):
    return {name: Priority(order=range(problem.states)) if name == "priority" else name for name in _COMPILED}


def hybrid():
    for name in ("flappy-bird", "three-state"):
        problem = rbjax.load(name)
        ours, compiling = step_time(problem, "id", 10**6, 128, "hybrid")
        yardstick(baselines.numba_loop, problem, 1, 1, 1)()
        [numba] = race(yardstick(baselines.numba_loop, problem, 10**6, 50, 4))
        yield Row(f"{name}, N = 1e6", ours, "Numba", numba / 200, 40, compiling)
        yield Row(f"{name}, N = 1e8", step_time(problem, "id", 10**8, 128, "hybrid")[0], "N = 1e6", ours, 1 / 15)
    dense = rbjax.load("dirichlet", states=30)
    ours, compiling = step_time(dense, "id", 10**4, 512, "hybrid", 50)
    [numba] = race(yardstick(baselines.numba_loop, dense, 10**4, 100, 64))
    yield Row("dense S = 30, N = 1e4", ours, "Numba", numba / 6400, 1, compiling)


def policies():
    for name, arms, replications in (("three-state", 1000, 256), ("flappy-bird", 1000, 256), ("dirichlet", 31_337, 8)):
        problem = rbjax.load(name)
        for label, policy in list(_policies(problem).items())[1:]:
            ours, compiling = step_time(problem, policy, arms, replications, "per_arm")
            reference = step_time(problem, "id", arms, replications, "per_arm")[0]
            yield Row(f"{label} on {name}, N = {arms:,}", ours, "id", reference, 1 / 5, compiling)


def auto():
    """Sizes on both sides of where `auto` changes its choice. The times leave out compiling, which `auto` counts."""
    problems = [rbjax.load("three-state"), rbjax.load("flappy-bird"), rbjax.load("dirichlet", states=17, seed=3)]
    for problem in problems:
        for policy, other in (
            ("id", "hybrid"),
            ("lp_index", "counts"),
            ("ftva", "counts"),
            ("set_expansion", "counts"),
        ):
            setup = setup_for(problem, policy, 1)
            turn = next(n for n in (int(1.1**k) for k in range(200)) if pick("auto", setup, n).name == other)
            for arms in sorted({max(10, int(turn * factor)) for factor in (0.8, 1.15)}):
                times = {engine: step_time(problem, policy, arms, 256, engine)[0] for engine in ("per_arm", other)}
                chosen, best = pick("auto", setup, arms).name, min(times, key=times.get)
                rival = max(times, key=times.get) if chosen == best else best
                yield Row(
                    f"{policy} on {problem.name}, N = {arms:,}: {chosen}", times[chosen], rival, times[rival], 1 / 1.5
                )


def coupled():
    reference = step_time(rbjax.load("dirichlet"), "id", 1000, 256, "per_arm")[0]
    for name, problem in (("1,000 distinct arms", rbjax.load("heterogeneous")), ("5 types", rbjax.load("typed"))):
        ours, compiling = step_time(problem, "id", 1000, 64, "per_arm")
        yield Row(f"id, {name}, S = 10, A = 4, K = 4", ours, "identical arms", reference, 1 / 10, compiling)
    problem = rbjax.load("typed", types=3, actions=3, budgets=2)
    ours, compiling = step_time(problem, "id", 10**7, 8, "hybrid")
    slow = step_time(problem, "id", 10**7, 2, "per_arm", 20)[0]
    yield Row("hybrid, 3 types, S = 10, A = 3, K = 2, N = 1e7", ours, "per_arm", slow, 50, compiling)
