"""Checks `slack` and `diffusion` against each other and against the other policies, on random problems.

Its status is 1 if a check fails. Name `unstable`, `degenerate` or `stable` to run only some parts.
"""

import itertools
import math
import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

import rbjax
from rbjax.deviations.steering import Steering
from tests.theory.problems import degenerate, with_modes

COUNT, ARMS, SIGMAS = 30, 10**7, 4
RIVALS = "id random_tiebreak lp_index whittle myopic uniform_random ftva set_expansion set_expansion_lp_index"
RIVALS += " set_optimization lp_update"
QUIET = {"true_gap": False, "progress": False}


def scaled(rows):
    """√N·gap and its standard error, for the rows that have a result."""
    rows = [row for row in rows if row["status"] == "ok" and row["convergence"] != "failed"]
    return {
        (row["problem"], row["policy"], row["arms"]): math.sqrt(row["arms"]) * np.array([row["gap"], row["gap_se"]])
        for row in rows
    }


def unstable():
    """The runs from other starts are part of `diffusion`'s convergence check."""
    problems = [*itertools.islice(with_modes(1), COUNT - 12), *itertools.islice(with_modes(2), 12)]
    own = scaled(rbjax.study(problems, "diffusion", ARMS, rel_error=0.005, **QUIET).rows)
    short = {"replications": 8, "burn_in": 100, "steps": 100, "start": "stationary"}
    others, failures = scaled(rbjax.study(problems, RIVALS.split(), ARMS, **short, **QUIET).rows), 0
    for problem in problems:
        found = rbjax.slack(problem)
        ratio, error = own.get((problem.name, "diffusion", ARMS), np.full(2, np.nan)) / found.low
        rivals = {key[1]: value for key, value in others.items() if key[0] == problem.name}
        best = min(rivals, key=lambda name: rivals[name][0])
        is_right = abs(ratio - 1) <= 0.02 and all(gap + SIGMAS * se >= found.low for gap, se in rivals.values())
        failures += not is_right
        growth = np.abs(modes := eigenvalues(problem)).round(3)
        print(
            f"{problem.name}: growth {growth}{' (complex)' * bool(modes.imag.any())}, slack {found.low:.5g} ± "
            f"{found.low_se:.1g}, diffusion {ratio:.4f} ± {error:.4f} of it, best of {len(rivals)} others "
            f"{rivals[best][0] / found.low:.3g} ({best}){'  WRONG' * (not is_right)}"
        )
    return failures


def eigenvalues(problem):
    values = np.linalg.eigvals(Steering.of(problem).dynamics)
    return values[np.abs(values) > 1]


def degenerate_ranges():
    """Ends that cross clearly are an error. Those that cross by chance are joined, and are counted here."""
    joined = 0
    for problem in itertools.islice(degenerate(), COUNT):
        found = rbjax.slack(problem, rel_error=0.02, max_work=5e9, progress=False)
        assert found.kind == "degenerate" and 0 <= found.low <= found.high < math.inf
        joined += found.low == found.high
        print(
            f"{problem.name}: {found.low:.5g} to {found.high:.5g} ({found.policy}), ratio {found.low / found.high:.3f}"
        )
    print(f"The ends were joined on {joined} of {COUNT}.")
    return 0


def stable():
    problems = [*itertools.islice(with_modes(0), 12), rbjax.load("conveyor-belt").replace(budget_fraction=0.45)]
    sizes, failures = [30, 100, 1000, 10**4], 0
    found = scaled(rbjax.study(problems, ["diffusion", "two_set"], sizes, replications=32, steps=400, **QUIET).rows)
    for problem, arms in itertools.product(problems, sizes):
        own, other = (found.get((problem.name, name, arms), np.full(2, np.nan)) for name in ("diffusion", "two_set"))
        is_worse = np.isnan(own[0]) or own[0] - other[0] > SIGMAS * math.hypot(own[1], other[1])
        failures += is_worse
        print(f"{problem.name}, N = {arms:,}: √N·gap {own[0]:.5f}, two_set {other[0]:.5f}{'  WORSE' * bool(is_worse)}")
    return failures


PARTS = {"unstable": unstable, "degenerate": degenerate_ranges, "stable": stable}

if __name__ == "__main__":
    warnings.simplefilter("ignore", rbjax.ResultWarning)
    sys.exit(any([PARTS[name]() for name in sys.argv[1:] or PARTS]))
