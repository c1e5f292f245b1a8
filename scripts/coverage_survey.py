"""How often the 95% intervals of `passed` results cover the exact gap, with default settings. It takes about an hour.

    python scripts/coverage_survey.py [--seeds COUNT] [--replications COUNT] [FAMILY ...]

The status is 1 if a family's coverage is outside 92–98% (rare events may be higher), or if over 2% of the ordinary
results are not `passed`.
"""

import argparse
import math
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import rbjax
from rbjax.policies import Priority
from rbjax.reports.tables import as_markdown
from tests import slow
from tests.faults import problems


class Case(NamedTuple):
    """A simulation whose long-run gap is known exactly."""

    name: str
    problem: object
    policy: object
    arms: int
    gap: float


def small(name, problem, policy, arms):
    """A case whose gap comes from the chain on single arms for the ID policy, and otherwise from that on counts."""
    if policy == "id":
        reward = slow.id_reward(problem, rbjax.relax(problem).single_arm_policy, arms)
    else:
        reward = rbjax.exact_reward(problem, policy, arms)
    return Case(name, problem, policy, arms, rbjax.relax(problem.as_simulated(arms)).upper_bound - reward)


def needs(need, alpha, policy, arms):
    gap = problems.rare_needs_gap(need, alpha, arms)
    return Case(f"needs {need:g}, budget {alpha:g}", problems.rare_needs(need, alpha), policy, arms, gap)


def ordinary():
    yield small("three-state", rbjax.load("three-state"), "id", 5)
    yield small("three-state", rbjax.load("three-state"), "whittle", 20)
    yield small("dirichlet", rbjax.instances.dirichlet(3, 4), "random_tiebreak", 10)
    yield needs(0.3, 0.3, "id", 10**4)
    yield needs(0.3, 0.3, "lp_index", 10**8)


def slow_to_relax():
    for rate, arms in ((0.01, 100), (0.01, 10**4), (0.003, 10**5), (0.001, 10**6)):
        yield Case(f"repair at {rate:g}", problems.repair(rate), "lp_index", arms, problems.repair_gap(rate, arms))


def bistable():
    """Found by a search: under these orders, each mean field has two attractors. At large N no result should pass."""
    for seed, order, arms in ((53, [2, 1, 0], 40), (53, [2, 1, 0], 70), (231, [2, 1, 0], 20), (231, [2, 1, 0], 30)):
        yield small(
            f"dirichlet {seed}", rbjax.instances.dirichlet(3, seed, 0.15, 0.5, "exactly"), Priority(order=order), arms
        )
    yield Case(
        "dirichlet 53",
        rbjax.instances.dirichlet(3, 53, 0.15, 0.5, "exactly"),
        Priority(order=[2, 1, 0]),
        10**6,
        math.nan,
    )


def rare_events():
    for arms in (100, 900, 1500, 2000):
        yield needs(0.3, 0.5 if arms == 100 else 0.35, "lp_index", arms)
    yield needs(0.3, 0.302, "lp_index", 10**6)


FAMILIES = {"ordinary": ordinary, "slow": slow_to_relax, "bistable": bistable, "rare": rare_events}


def survey(case, seeds, replications):
    """How many results passed, and how many of those cover the gap."""
    passed = covered = 0
    for seed in range(seeds):
        result = rbjax.simulate(case.problem, case.policy, case.arms, seed=seed, replications=replications)
        if result.convergence == "passed":
            passed, covered = passed + 1, covered + (result.gap.ci[0] <= case.gap <= result.gap.ci[1])
    print(f"{case.name}, N = {case.arms:,}: {passed} of {seeds} passed, {covered} cover", file=sys.stderr, flush=True)
    return passed, covered


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--seeds", type=int, default=50, help="for each case")
    parser.add_argument("--replications", type=int, help="in place of the default")
    options = parser.parse_args()
    warnings.simplefilter("ignore", rbjax.ResultWarning)
    grid, sound = [["family", "results", "passed", "of those, cover"]], True
    for family in options.families or FAMILIES:
        counts = [survey(case, options.seeds, options.replications) for case in FAMILIES[family]()]
        (passed, covered), total = map(sum, zip(*counts, strict=True)), len(counts) * options.seeds
        grid.append([family, str(total), f"{passed / total:.1%}", f"{covered / passed:.1%}"])
        sound &= 0.92 <= covered / passed <= (1 if family == "rare" else 0.98)
        sound &= family != "ordinary" or passed >= 0.98 * total
    print(as_markdown(grid))
    return not sound


if __name__ == "__main__":
    sys.exit(main())
