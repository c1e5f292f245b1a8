"""Adds the ID policy's limit of √N·gap to a study's curves, where that takes little time beside them."""

import contextlib
from collections.abc import Mapping

from rbjax.errors import Failure, InputError
from rbjax.estimation.estimates import Estimate
from rbjax.objectives.convergence import has_guarantee
from rbjax.studies.cells import Cell
from rbjax.studies.measuring import Measured
from rbjax.theory.limit import limit_of

_REL_ERROR = 0.01
_SHARE_OF_THE_WORK = 0.25
_ALWAYS_AFFORDABLE = 3e9  # About two seconds.
_LEAST_WORK = 5e7  # A curve that took less would spend most of its time compiling for the limit.


def limits_of(outcomes: Mapping[Cell, Measured | Failure], seed: int) -> dict[Cell, Estimate]:
    """The limit of each cell's curve, if it has one and it is cheap enough."""
    curves: dict[tuple[str, str], dict[Cell, Measured]] = {}
    for cell, outcome in outcomes.items():
        # Each N of a list of individuals, or under a whole number of active arms, is another problem.
        if isinstance(outcome, Measured) and not cell.problem.has_individuals and cell.problem.budget is None:
            curves.setdefault((cell.instance.title, cell.policy_label), {})[cell] = outcome
    found: dict[Cell, Estimate] = {}
    for curve in curves.values():
        runs = {each.run: each.result.replications for each in curve.values() if each.run}
        work, largest = sum(run.work * count for run, count in runs.items()), max(runs, key=lambda run: run.arms)
        if len(curve) > 1 and work >= _LEAST_WORK and has_guarantee(largest):
            with contextlib.suppress(InputError):
                limit = limit_of(largest.setup, _REL_ERROR, seed, max(_ALWAYS_AFFORDABLE, _SHARE_OF_THE_WORK * work))
                found |= dict.fromkeys(curve, limit.constant)
    return found
