"""The bound's slack, exact optima, and a step of the policy that attains the slack."""

from functools import partial

import rbjax
from benchmarks.rows import Row, race, seconds_of
from tests.theory.problems import with_modes

_ARMS, _REPLICATIONS, _STEPS = 10**6, 1024, 500


def true_gap():
    """No other tool finds a slack, so it is set beside a default `simulate` of the ID policy at N = 10⁴."""
    problems = {name: rbjax.load(name) for name in ("three-state", "flappy-bird", "no-sync-8")}
    problems["two unstable modes"] = next(with_modes(2))
    for name, problem in problems.items():
        simulating = seconds_of(partial(rbjax.simulate, problem, "id", 10**4, progress=False))
        yield Row(
            f"slack of {name}", seconds_of(partial(rbjax.slack, problem, progress=False)), "simulate", simulating, 0
        )
    for name in ("three-state", "two unstable modes", "flappy-bird"):
        options = {"replications": _REPLICATIONS, "steps": _STEPS, "burn_in": 0, "start": "stationary"}
        runs = (partial(rbjax.simulate, problems[name], each, _ARMS, **options) for each in ("diffusion", "lp_index"))
        own, other = (seconds / (_REPLICATIONS * _STEPS) for seconds in race(*runs))
        yield Row(f"a step of diffusion on {name}", own, "lp_index", other, 0)
    simulating = seconds_of(partial(rbjax.simulate, problems["three-state"], "id", 100, progress=False))
    for arms in (100, 200):
        exact = seconds_of(partial(rbjax.exact_optimum, problems["three-state"], arms))
        yield Row(f"exact optimum of three-state, N = {arms}", exact, "simulate at N = 100", simulating, 0)
