"""Short runs on counts far past a curve's largest N, which cost no more there. They show whether its law lasts."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rbjax.engines import choice
from rbjax.engines.counts import model
from rbjax.engines.counts.engine import CountsEngine
from rbjax.engines.jobs import Run
from rbjax.errors import Failure
from rbjax.estimation import fits, laws
from rbjax.objectives.precision import FEWEST
from rbjax.objectives.settings import Settings
from rbjax.runtime.runner import Runner
from rbjax.runtime.signature import is_opaque
from rbjax.studies.cells import Cell
from rbjax.studies.measuring import Measured, Ready, measure, prepare
from rbjax.studies.study_result import empty_row

# One N would give the height of the curve there. Two give its slope too.
FAR_ARMS = (laws.FARTHEST // 100, laws.FARTHEST)
_SHARE_OF_THE_WORK = 0.05  # For each.
_ALWAYS_AFFORDABLE = 1e8  # Under a tenth of a second.
LEAST_WORK = 3e7  # A curve that took less would spend most of its time compiling further programs.
_COUNTS = CountsEngine()

Curve = Mapping[Cell, Measured]


def far_columns(curves: Iterable[Curve], settings: Settings, runner: Runner) -> dict[Cell, dict[str, Any]]:
    """Makes the far runs of all the curves together, and gives each cell those of its curve as columns."""
    by_curve, together = [(curve, _far_runs(curve, settings)) for curve in curves], Ready()
    for _, own in by_curve:
        together |= own
    outcomes, columns = measure(together, runner), dict[Cell, dict[str, Any]]()
    for curve, own in by_curve:
        if rows := [_row(cell, outcomes[cell]) for cell in own]:
            columns |= dict.fromkeys(curve, fits.as_far_columns(rows))
    return columns


def _row(cell: Cell, outcome: Measured | Failure) -> dict[str, Any]:
    """A run that ended in an error counts as one that failed, and so leaves the law unclear."""
    if isinstance(outcome, Measured):
        return outcome.result.row()
    return empty_row(cell.instance.label, cell.policy_label, cell.arms, "error") | {"convergence": "failed"}


def work_of(curve: Curve) -> list[int]:
    """That of each row."""
    return [each.work for each in curve.values()]


def _far_runs(curve: Curve, settings: Settings) -> Ready:
    """They have the study's own settings but for their number of replications."""
    cell = max(curve, key=lambda cell: cell.arms)
    run, works = curve[cell].run, work_of(curve)
    points = sum(not fits.why_left_out({"status": "ok"} | each.result.row()) for each in curve.values())
    if run is None or points < laws.FEWEST_POINTS or not _can_go_far(run, sum(works), settings):
        return {}
    each, usual = replace(run, engine=_COUNTS).work, min(one.result.replications for one in curve.values())
    affordable = int(max(_ALWAYS_AFFORDABLE, _SHARE_OF_THE_WORK * sum(works)) / each)
    count, most = min(usual, max(FEWEST, affordable // FEWEST * FEWEST)), max(_ALWAYS_AFFORDABLE, *works)
    cells = [replace(cell, arms=arms) for arms in FAR_ARMS if arms > cell.arms and count * each <= most]
    own = replace(settings, replications=count, engine=_COUNTS.name, rel_error=None, max_work=most, record={})
    return prepare(cells, own, None if run.setup.recording else {cell: run.setup})


def _can_go_far(run: Run, work: float, settings: Settings) -> bool:
    """Whether the counts engine can take the policy, and is worth compiling for a curve of that `work`."""
    # A user's Python need not be able to bear a billion arms.
    if settings.engine not in (choice.AUTO, _COUNTS.name) or is_opaque(run):
        return False
    return not model.obstacle(run.setup) and (run.engine.name == _COUNTS.name or work >= LEAST_WORK)
