"""What a study finds out about each curve past its largest N: from the ID policy's theory, or else from far runs."""

import contextlib
from collections.abc import Mapping
from typing import Any

from rbjax.engines.jobs import Run
from rbjax.errors import Failure, InputError
from rbjax.estimation import laws
from rbjax.objectives.convergence import has_guarantee
from rbjax.objectives.lengths import has_full_burn_in
from rbjax.objectives.settings import Settings
from rbjax.runtime.runner import Runner
from rbjax.studies.cells import Cell
from rbjax.studies.far_runs import LEAST_WORK, Curve, far_columns, work_of
from rbjax.studies.measuring import Measured
from rbjax.theory.limit import limit_of
from rbjax.theory.limit_model import binding_limits

_REL_ERROR = 0.01
SHARE_OF_THE_WORK = 0.25
ALWAYS_AFFORDABLE = 3e9  # About two seconds.


def columns_past_the_rows(
    outcomes: Mapping[Cell, Measured | Failure], settings: Settings, runner: Runner
) -> dict[Cell, dict[str, Any]]:
    """For each cell, what was found for its curve. The rows keep it, since a fit is made from them alone."""
    columns, without_theory = dict[Cell, dict[str, Any]](), []
    for curve in _curves(outcomes):
        largest = max((each.run for each in curve.values() if each.run), key=lambda run: run.arms)
        if has_guarantee(largest):
            columns |= dict.fromkeys(curve, _from_theory(largest, sum(work_of(curve)), settings.seed))
        else:
            without_theory.append(curve)
    return columns | far_columns(without_theory, settings, runner)


def _curves(outcomes: Mapping[Cell, Measured | Failure]) -> list[Curve]:
    curves: dict[tuple[str, str], dict[Cell, Measured]] = {}
    for cell, outcome in outcomes.items():
        # Each N of a list of individuals, or under a whole number of active arms, is another problem.
        if isinstance(outcome, Measured) and not (cell.problem.has_individuals or cell.problem.has_whole_budget):
            curves.setdefault((cell.instance.title, cell.policy_label), {})[cell] = outcome
    return [curve for curve in curves.values() if len(curve) > 1]


def _from_theory(run: Run, work: float, seed: int) -> dict[str, Any]:
    """The ID policy's law, and its limit of √N·gap if that takes little time beside the curve's `work`.

    The law is that of the long run, which a burn-in that was cut short does not measure.
    """
    # If no budget binds, it takes a large deviation for any arm to be refused.
    law = laws.INVERSE_SQRT if len(binding_limits(run.setup).refusals) else laws.EXPONENTIAL
    columns: dict[str, Any] = {"law_in_theory": law} if has_full_burn_in(run) else {}
    if work >= LEAST_WORK:
        with contextlib.suppress(InputError):
            limit = limit_of(run.setup, _REL_ERROR, seed, max(ALWAYS_AFFORDABLE, SHARE_OF_THE_WORK * work)).constant
            columns |= {"limit": limit.mean, "limit_se": limit.se}
    return columns
