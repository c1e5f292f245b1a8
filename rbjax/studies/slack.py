"""`slack`: how far the LP's bound lies above the optimum, as N grows. docs/true-gap.md derives it."""

import math
from dataclasses import dataclass
from typing import Any

from rbjax.deviations.model import UNSTABLE
from rbjax.errors import Impossible, real_number, seed_number
from rbjax.estimation.estimates import Estimate, as_range
from rbjax.estimation.laws import FARTHEST
from rbjax.objectives.settings import Settings
from rbjax.policies.names import one_policy
from rbjax.problems.model import Problem, require_problem
from rbjax.runtime.devices import Hardware, usable_cores
from rbjax.runtime.progress import progress_bar
from rbjax.runtime.runner import Runner
from rbjax.studies import measuring
from rbjax.studies.cells import Cell, Instance
from rbjax.theory import slack_bounds
from rbjax.theory.slack_bounds import CASES, Bounds, Effort

REL_ERROR, MAX_WORK = 0.01, 1e11
_TO_CHOOSE = 0.05  # The relative error at which policies are compared.
_STILL_GROWING = 1.5
_CLEARLY = 6  # Standard errors.


@dataclass(frozen=True, repr=False)
class Slack:
    """What `slack` found: lim √N·(bound − optimum) lies from `low` to `high`. They are equal where it is known.

    Attributes:
        problem: The problem's name.
        kind: `none`, `unstable` or `degenerate`.
        low: The bottom of the range.
        low_se: Its standard error, from chance or from the spacing of a grid.
        high: The top, which is infinite if no policy gave one.
        high_se: Its standard error.
        policy: The policy that attains the top, if one was found.
        notes: Why the range is no narrower.

    Example:
        >>> found = rbjax.slack(rbjax.load("adherence"))
        >>> found.kind, found.low, found.high
        ('none', 0.0, 0.0)
    """

    problem: str
    kind: str
    low: float
    low_se: float
    high: float
    high_se: float
    policy: str | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dict(vars(self))

    def __repr__(self) -> str:
        ends = as_range(self.low, self.low_se, self.high, self.high_se)
        errors = " (± is a standard error)" * bool(self.low_se or self.high_se)
        lines = [f"lim √N·(bound − optimum) on {self.problem}: {ends}{errors}"]
        lines += [f"The case is {self.kind}: {CASES[self.kind]}.", *self.notes]
        return "\n  ".join(lines + [f"The top is the constant of {self.policy}."] * bool(self.policy))


def slack(
    problem: Problem,
    *,
    rel_error: float = REL_ERROR,
    seed: int = 0,
    max_work: float = MAX_WORK,
    progress: bool | None = None,
) -> Slack:
    """The part of every policy's gap that is the bound's own: lim √N·(bound − optimum), as a range.

    Args:
        problem: Identical arms or a few types, with any actions and budgets.
        rel_error: Works on until the 95% interval of each end that is simulated is within this share of the top.
        seed: Decides every random draw.
        max_work: The cap on the work of foresight, and of each policy that is tried, in the unit of `simulate`.
        progress: As in `simulate`.

    Returns:
        The range with its error bars, and which of the three cases holds.

    Example:
        >>> found = rbjax.slack(rbjax.load("three-state"))
        >>> found.kind, round(found.low, 5), round(found.high, 5)
        ('unstable', 0.01395, 0.01395)
    """
    rel_error = real_number("rel_error", rel_error, 0, 1, ends="()")
    max_work = real_number("max_work", max_work, 0, 1e30, ends="()")
    problem = slack_bounds.in_the_limit(require_problem(problem))
    with progress_bar(progress) as bar:
        return slack_of(problem, Runner(Hardware.local(None), bar), seed_number(seed), rel_error, max_work)


def slack_of(
    problem: Problem, runner: Runner, seed: int, rel_error: float, max_work: float, *, near_enough: float = 1.0
) -> Slack:
    """For a problem that is `in_the_limit`. Policies are tried until the top is `near_enough` times the bottom."""
    effort = Effort(seed, rel_error, max_work, usable_cores())
    found = slack_bounds.bounds(problem, effort)
    if found.high is not None:
        return _in_order(problem, found, "diffusion" if found.case == UNSTABLE and found.high.mean < math.inf else None)
    rough, constants = effort._replace(rel_error=max(rel_error, _TO_CHOOSE)), dict[str, Estimate]()
    for tried, name in enumerate(_promising_policies(problem)):
        is_near = any(each.mean <= near_enough * found.low.ci[1] or each.ci[0] <= 0 for each in constants.values())
        if is_near or (constants and tried * slack_bounds.WORK_OF_COMPILING > max_work):
            break
        if constant := _constant_of(name, problem, runner, rough):
            constants[name] = constant
    if not constants:
        notes = [*found.notes, "No policy that was tried had a gap that shrinks as 1/√N, so there is no top."]
        return Slack(problem.name, found.case, found.low.mean, found.low.se, math.inf, 0.0, None, notes)
    best = min(constants, key=lambda name: constants[name].ci[1])
    high = _sharpened(best, problem, runner, effort) or constants[best]
    found = slack_bounds.sharpened(found._replace(high=high), rel_error * high.mean)
    if high.differs_from_zero() and max(found.low.half_width, high.half_width) > 1.01 * rel_error * high.mean:
        found = found._replace(notes=[*found.notes, "max_work ran out before rel_error was reached."])
    return _in_order(problem, found, best)


def _promising_policies(problem: Problem) -> list[str]:
    """Those that run on counts, the quickest and likeliest first."""
    names = ["lp_index"] * problem.unit_cost + ["random_tiebreak" if problem.is_timed else "diffusion"]
    is_plain = problem.unit_cost and problem.types == 1 and not problem.is_timed
    return [*names, *["set_expansion_lp_index"] * is_plain, "lp_update"]


def _constant_of(name: str, problem: Problem, runner: Runner, effort: Effort) -> Estimate | None:
    """√N·gap at the largest N, unless it is clearly still growing there."""
    last = _scaled_gap(name, problem, FARTHEST, runner, effort)
    earlier = last and _scaled_gap(name, problem, FARTHEST // 100, runner, effort)
    return last if last and earlier and last.ci[0] <= _STILL_GROWING * earlier.ci[1] else None


def _sharpened(name: str, problem: Problem, runner: Runner, effort: Effort) -> Estimate | None:
    """To `rel_error`, and to half of that if a tenth of the work will do, since the ends may lie close."""
    cheaply = effort._replace(rel_error=effort.rel_error / 2, max_work=effort.max_work / 10)
    found = _scaled_gap(name, problem, FARTHEST, runner, cheaply)
    is_enough = found and found.half_width <= effort.rel_error * found.mean
    return found if is_enough else _scaled_gap(name, problem, FARTHEST, runner, effort)


def _scaled_gap(name: str, problem: Problem, arms: int, runner: Runner, effort: Effort) -> Estimate | None:
    """√N·gap. None if the policy fails, does not settle, or would take too long.

    It starts from μ if it may. A policy that is good only from there could be brought there by another.
    """
    start, work = None if problem.start is not None else "stationary", effort.max_work / 4
    settings = Settings(seed=effort.seed, start=start, engine="counts", rel_error=effort.rel_error, max_work=work)
    cell = Cell(Instance(problem.name, problem, {}), *one_policy(name), arms)
    ready = measuring.prepare([cell], settings)
    if sum(job.work for job in measuring.first_jobs(ready).values()) > effort.max_work:
        return None
    outcome = measuring.measure(ready, runner)[cell]
    if not isinstance(outcome, measuring.Measured) or outcome.result.convergence == "failed":
        return None
    gap, root = outcome.result.gap, math.sqrt(arms)
    return Estimate(root * max(gap.mean, 0.0), root * gap.se, gap.dof)


def _in_order(problem: Problem, found: Bounds, policy: str | None) -> Slack:
    """Ends that have crossed by chance are estimates of one number, so both become their weighted mean."""
    low, high = found.low, found.high
    assert high is not None
    if low.mean > high.mean:
        if low.mean - high.mean > _CLEARLY * math.hypot(low.se, high.se):
            raise Impossible(
                f"The slack of {problem.name} came out as at least {low} and at most {high}. Some states or chances "
                f"may be so rare that N = {FARTHEST:,} is still far from the limit. Use study at the N that you need."
            )
        share = high.se**2 / (low.se**2 + high.se**2)
        mean = share * low.mean + (1 - share) * high.mean
        low, high = Estimate(mean, low.se, low.dof), Estimate(mean, high.se, high.dof)
    return Slack(problem.name, found.case, low.mean, low.se, high.mean, high.se, policy, found.notes)
