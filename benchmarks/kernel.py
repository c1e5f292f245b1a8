"""The ID policy on `per_arm`, through `simulate`, beside both yardsticks. Times are per arm-step."""

import rbjax
from benchmarks import baselines
from benchmarks.rows import Row, race, seconds_of

ARM_STEPS = 4 * 10**8


def yardstick(kind, problem, arms, steps, replications):
    activate = rbjax.relax(problem).single_arm_policy[:, 1]
    budget = int(problem.budgets(arms)[0])
    return kind(problem.transitions, problem.rewards, activate, arms, budget, steps, replications)


def compare(name, problem, arms, replications, plain=True):
    steps = min(max(10, ARM_STEPS // (arms * replications)), 10**5)
    options = {"steps": steps, "replications": replications, "burn_in": 0, "start": 0, "engine": "per_arm"}
    compiling = rbjax.simulate(problem, "id", arms, **options).compile_seconds
    yardstick(baselines.numba_loop, problem, 1, 1, 1)()
    loop = yardstick(baselines.numba_loop, problem, arms, steps, replications)
    work, case = arms * steps * replications, f"{name}, N = {arms:,}, {replications:,} runs"
    ours, numba = race(lambda: rbjax.simulate(problem, "id", arms, **options), loop)
    yield Row(case, ours / work, "Numba", numba / work, 2, compiling)
    if plain:
        short = max(2, steps // 40)
        run = yardstick(baselines.plain_jax, problem, arms, short, replications)
        run()
        yield Row(case, ours / work, "plain JAX", seconds_of(run) / (arms * short * replications), 8)


def kernel():
    problems = {"flappy-bird": rbjax.load("flappy-bird")}
    problems |= {f"dense S = {states}": rbjax.load("dirichlet", states=states) for states in (10, 100)}
    for name, problem in problems.items():
        for arms, replications in ((10**2, 2000), (10**3, 256), (10**5, 8)):
            yield from compare(name, problem, arms, replications)


def untuned():
    """Other sizes and instances, which the kernel was not tuned on."""
    cases = [
        ("adherence, S = 2", rbjax.load("adherence"), 777, 300),
        ("age-of-information, S = 30", rbjax.load("age-of-information"), 31_337, 10),
        ("dense S = 37", rbjax.load("dirichlet", states=37, seed=5), 10, 10_000),
        ("dense S = 37", rbjax.load("dirichlet", states=37, seed=5), 43, 3000),
        ("dense S = 37", rbjax.load("dirichlet", states=37, seed=5), 1234, 1),
        ("dense S = 37", rbjax.load("dirichlet", states=37, seed=5), 10, 1),
        ("dense S = 37", rbjax.load("dirichlet", states=37, seed=5), 2_345_678, 1),
        ("no-sync-12", rbjax.load("no-sync-12"), 10**8, 2),
        ("dense S = 300", rbjax.load("dirichlet", states=300, seed=5), 5001, 50),
        ("dense S = 2,000", rbjax.load("dirichlet", states=2000, seed=5), 5001, 50),
        ("sparse S = 2,000", rbjax.load("gilbert-elliott", memory=1000), 5001, 50),
    ]
    for case in cases:
        yield from compare(*case, plain=False)
