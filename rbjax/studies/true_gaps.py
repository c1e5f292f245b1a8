"""What a study finds out about each instance's optimum: the bound's slack as N grows, and the optimum at small N."""

import contextlib
from collections.abc import Mapping
from typing import Any

from rbjax.errors import Failure, InputError
from rbjax.estimation.rows import gathered
from rbjax.objectives.settings import Settings
from rbjax.problems.model import Problem
from rbjax.runtime.runner import Runner
from rbjax.studies import measuring, slack
from rbjax.studies.cells import Cell
from rbjax.studies.far_runs import LEAST_WORK
from rbjax.studies.limits import ALWAYS_AFFORDABLE, SHARE_OF_THE_WORK
from rbjax.studies.measuring import Measured
from rbjax.theory import slack_bounds
from rbjax.theory.exact import optimum

_FOR_A_TINY_STUDY = 1e8
_ROUGH_ERROR, _ROUGH_TOP = 0.02, 2.0


def checked(true_gap: object) -> bool | None:
    """The option of that name."""
    if true_gap not in (None, True, False):
        raise InputError(f"true_gap must be True or False, or be left out, but got {true_gap!r}.")
    return None if true_gap is None else bool(true_gap)


def columns(
    outcomes: Mapping[Cell, Measured | Failure], settings: Settings, runner: Runner, is_wanted: bool | None
) -> dict[Cell, dict[str, Any]]:
    """For each cell that has a result. Unless it `is_wanted`, only what takes little time beside the rows is found."""
    results = {cell: each for cell, each in outcomes.items() if isinstance(each, Measured) and is_wanted is not False}
    by_instance, found = gathered(results, lambda cell: cell.instance.title), {}
    spare = ALWAYS_AFFORDABLE if sum(each.work for each in results.values()) >= LEAST_WORK else _FOR_A_TINY_STUDY
    for title, cells in by_instance.items():
        problem, sizes = cells[0].problem, sorted({cell.arms for cell in cells})
        cheap = max(spare / len(by_instance), SHARE_OF_THE_WORK * sum(results[cell].work for cell in cells))
        work = max(cheap, slack.MAX_WORK) if is_wanted else cheap
        runner.progress.begin_part(f"The true gap of {title}", len(outcomes) - 1, 1, len(outcomes))
        optima, of_slack = _optima(problem, sizes, settings.start, work), {}
        try:
            if is_wanted or len(sizes) > 1:
                of_slack = _slack_columns(problem, settings, runner, work, is_rough=not is_wanted)
        except Failure as failure:
            measuring.warn([f"The slack of {title} was not found: {failure}"] * bool(is_wanted))
        for cell in cells:
            found[cell] = of_slack | _true_gap(results[cell], optima.get(cell.arms))
    return found


def _optima(problem: Problem, sizes: list[int], start: object, work: float) -> dict[int, float]:
    """From the least N on, for as long as the `work` lasts."""
    found = {}
    with contextlib.suppress(Failure):
        for arms in (arms for arms in sizes if arms <= optimum.MAX_ARMS):
            found[arms] = optimum.best_reward(problem, arms, start, work)
            work -= optimum.usual_work(problem, arms)
    return found


def _true_gap(measured: Measured, best: float | None) -> dict[str, float]:
    if best is None:
        return {}
    reward, has_settled = measured.result.reward, measured.result.convergence != "failed"
    return {"optimum": best} | ({"true_gap": best - reward.mean, "true_gap_se": reward.se} if has_settled else {})


def _slack_columns(
    problem: Problem, settings: Settings, runner: Runner, work: float, *, is_rough: bool
) -> dict[str, Any]:
    problem = slack_bounds.in_the_limit(problem.replace(start=settings.start))
    if is_rough and (slack_bounds.work_to_tell_the_case(problem) > work or slack_bounds.least_work(problem) > work):
        return {}
    rel_error, near_enough = (_ROUGH_ERROR, _ROUGH_TOP) if is_rough else (slack.REL_ERROR, 1.0)
    found = slack.slack_of(problem, runner, settings.seed, rel_error, work, near_enough=near_enough)
    return {f"slack_{name}": getattr(found, name) for name in ("kind", "low", "low_se", "high", "high_se", "notes")}
