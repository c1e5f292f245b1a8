"""How often the 95% intervals of `passed` results cover the exact gap. It takes about 25 minutes.

    python scripts/coverage_survey.py [--results COUNT] [--seed SEED] [FAMILY ...]

Each result takes the very decisions that `simulate` takes, with its default settings unless a case has fewer
replications. Long runs of priority policies are drawn by tests/count_chains.py, which is many times faster than the
engines.

The status is 1 if a family's coverage is below 93%, if that of the ordinary one is over 98%, if over 2% of the ordinary
results are not `passed`, or if a system that never settles is.
"""

import argparse
import math
import sys
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import rbjax
from benchmarks.markdown import as_markdown
from rbjax.objectives.settings import Settings
from rbjax.policies import LPIndex, Priority, Scoring, Whittle
from rbjax.runtime.devices import Hardware
from rbjax.runtime.runner import Runner
from tests import slow
from tests.count_chains import ChainRunner, measured_together
from tests.faults import problems


class Case(NamedTuple):
    """A simulation whose gap is known exactly."""

    name: str
    problem: object
    policy: object
    arms: int
    gap: float
    replications: int | None = None


def small(name, problem, policy, arms, replications=None):
    """A case whose gap comes from the chain on single arms for the ID policy, and otherwise from that on counts."""
    if policy == "id":
        reward = slow.id_reward(problem, rbjax.relax(problem).single_arm_policy, arms)
    else:
        reward = rbjax.exact_reward(problem, policy, arms)
    gap = rbjax.relax(problem.as_simulated(arms)).upper_bound - reward
    return Case(name, problem, policy, arms, gap, replications)


def needs(need, alpha, policy, arms, replications=None):
    gap = problems.rare_needs_gap(need, alpha, arms)
    return Case(f"needs {need:g}, budget {alpha:g}", problems.rare_needs(need, alpha), policy, arms, gap, replications)


def ordinary():
    yield small("three-state", rbjax.load("three-state"), "id", 5)
    yield small("three-state", rbjax.load("three-state"), Whittle(), 20)
    yield small("dirichlet", rbjax.instances.dirichlet(3, 4), "random_tiebreak", 10, replications=128)
    yield needs(0.3, 0.3, "id", 10**4, replications=32)
    yield needs(0.3, 0.3, LPIndex(), 10**8)


def slow_to_relax():
    for rate, arms in ((0.01, 100), (0.01, 10**4), (0.003, 10**5), (0.001, 10**6)):
        yield Case(f"repair at {rate:g}", problems.repair(rate), LPIndex(), arms, problems.repair_gap(rate, arms))


def bistable():
    for seed, arms in ((53, 40), (53, 70), (231, 20), (231, 30)):
        yield small(f"dirichlet {seed}", problems.two_attractors(seed), Priority(order=[2, 1, 0]), arms)


def rare_events():
    for arms in (100, 900, 1500, 2000):
        yield needs(0.3, 0.5 if arms == 100 else 0.35, LPIndex(), arms)
    yield needs(0.3, 0.302, LPIndex(), 10**6)


def timed():
    """The default would be about 100,000 replications, in which nothing is rare or skewed."""
    three_state = rbjax.load("three-state", start=[0.7, 0.3, 0])
    yield small("three-state, horizon", three_state.replace(horizon=8), "lp_index", 25, 64)
    yield small("three-state, discount", three_state.replace(discount=0.5), "whittle", 12, 64)
    for policy, arms in (("lp_index", 600), ("lp_index", 900), ("whittle", 700)):
        case = needs(0.3, 0.35, policy, arms, 256)
        yield case._replace(problem=case.problem.replace(horizon=9, start=0), gap=8 * case.gap)
    for policy, arms in (("lp_index", 1000), ("myopic", 250)):
        problem, reward = problems.own_needs(arms, horizon=6)
        yield Case("own needs", problem, policy, arms, rbjax.relax(problem, arms=arms).upper_bound - reward, 64)


def many_budgets():
    coupled = rbjax.instances.typed(1, 3, 3, 6).replace(horizon=6, start=0)
    yield small("six budgets", coupled, "random_tiebreak", 6, 32)
    weekly = [0.3, 0.4, 0.2, 0.3, 0.45, 0.25, 0.35, 0.5, 0.4, 0.2]
    for budgets, arms in (([0.3] * 10, 10**8), ([0.35, 0.35, 0.25, 0.25, 0.4] * 2, 900), ([0.15] * 10, 600)):
        gap = problems.weekly_needs_gap(weekly, budgets, arms)
        yield Case("weekly needs", problems.weekly_needs(weekly, budgets), "lp_update", arms, gap, 64)


def split():
    yield Case("dirichlet 53", problems.two_attractors(53), Priority(order=[2, 1, 0]), 10**6, math.nan, 32)


FAMILIES = {
    "ordinary": ordinary, "slow": slow_to_relax, "bistable": bistable, "rare": rare_events, "timed": timed,
    "budgets": many_budgets, "split": split,
}  # fmt: skip
RESULTS_OF_SPLIT = 2  # Each uses all the work that is allowed.


def survey(case, seeds):
    """How many results passed, and how many of those cover the gap."""
    began, problem = time.process_time(), case.problem
    is_quick = isinstance(case.policy, Scoring) and (problem.states == 2 or case.arms < 100)
    runner = ChainRunner(problem, case.policy, case.arms, seeds[0]) if is_quick else Runner(Hardware.local())
    options = [Settings(seed=seed, replications=case.replications) for seed in seeds]
    results = measured_together(problem, case.policy, case.arms, options, runner)
    gaps = [each.gap for each in results if each.verdict.convergence in ("passed", "not_applicable")]
    covered = sum(gap.ci[0] <= case.gap <= gap.ci[1] for gap in gaps)
    outcome = f"{len(gaps)} of {len(seeds)} passed, {covered} cover ({time.process_time() - began:.0f} s)"
    print(f"{case.name}, N = {case.arms:,}: {outcome}", file=sys.stderr, flush=True)
    return len(gaps), covered


def is_sound(family, total, passed, covered):
    if family == "split":
        return not passed
    if family == "ordinary" and (covered > 0.98 * passed or passed < 0.98 * total):
        return False
    return covered >= 0.93 * passed > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=", ".join(FAMILIES))
    parser.add_argument("--results", type=int, default=480, help="at least so many in each family")
    parser.add_argument("--seed", type=int, default=0, help="the first of each case")
    options = parser.parse_args()
    grid, sound = [["family", "results", "passed", "of those, cover"]], True
    for family in options.families or FAMILIES:
        cases = list(FAMILIES[family]())
        each = RESULTS_OF_SPLIT if family == "split" else math.ceil(options.results / len(cases))
        counts = [survey(case, range(options.seed, options.seed + each)) for case in cases]
        (passed, covered), total = map(sum, zip(*counts, strict=True)), len(cases) * each
        share = covered / max(passed, 1)
        coverage = f"{share:.1%} ± {math.sqrt(share * (1 - share) / passed):.1%}" if passed else ""
        grid.append([family, str(total), f"{passed / total:.1%}", coverage])
        sound &= is_sound(family, total, passed, covered)
    print(as_markdown(grid))
    return not sound


if __name__ == "__main__":
    sys.exit(main())
