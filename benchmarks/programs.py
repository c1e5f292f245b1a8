"""Users' count rules, and the policies that solve a program at each step. Times are per replication-step."""

import time

import jax.numpy as jnp
import numpy as np

import rbjax
from benchmarks.rows import Row, step_time
from rbjax.policies import CountController
from rbjax.relaxation.lookahead import Lookahead
from rbjax.relaxation.solution import values_at_prices
from tests import plain_programs as plain


class Neediest(CountController):
    def allocate(self, memory, counts, step):
        active = jnp.diff(jnp.minimum(jnp.cumsum(counts), step.budget), prepend=0)
        return jnp.stack([counts - active, active], axis=-1), memory


def _warm_highs(problem, arms):
    """Seconds for a solve from the last basis, at the shares that a run of the policy meets."""
    shares = rbjax.trace(problem, "lp_update", arms, steps=300, frames=300).histogram
    planner = Lookahead(problem, 10, values_at_prices(problem).values)
    planner.solve(np.r_[shares[0], problem.budgets_per_arm])
    began = time.perf_counter()
    for each in shares:
        planner.solve(np.r_[each, problem.budgets_per_arm])
    return (time.perf_counter() - began) / len(shares)


def _plain_step(problem, version, arms):
    policy, rng = version(problem), np.random.default_rng(0)
    plain.mean_reward(problem, policy, arms, 2, 0, rng)
    began = time.perf_counter()
    plain.mean_reward(problem, policy, arms, 200, 0, rng)
    return (time.perf_counter() - began) / 200


def programs():
    three_state, conveyor = rbjax.load("three-state"), rbjax.load("conveyor-belt").replace(budget_fraction=0.45)
    ours, compiling = step_time(three_state, Neediest(), 10**6, 128, "counts")
    built_in = step_time(three_state, "lp_index", 10**6, 128, "counts")[0]
    yield Row("a user's count rule, N = 1e6", ours, "lp_index", built_in, 1 / 2, compiling)
    for name, target in (("three-state", 30), ("dirichlet", 30), ("no-sync-8", 1)):
        problem = rbjax.load(name)
        ours, compiling = step_time(problem, "lp_update", 1000, 256, "counts", 100)
        yield Row(f"lp_update on {name}, N = 1e3", ours, "warm HiGHS", _warm_highs(problem, 1000), target, compiling)
    for name, problem, version in (
        ("set_optimization", three_state, plain.SetOptimization),
        ("two_set", conveyor, plain.TwoSet),
    ):
        ours, compiling = step_time(problem, name, 1000, 64, "counts", 200)
        yield Row(
            f"{name} on {problem.name}, N = 1e3", ours, "cvxpy", _plain_step(problem, version, 1000), 20, compiling
        )
        yield Row(f"{name}, N = 1e8", step_time(problem, name, 10**8, 64, "counts", 200)[0], "N = 1e3", ours, 1)
