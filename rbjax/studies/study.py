"""`study`: every combination of some problems, policies and N, saved as it goes."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rbjax import storage
from rbjax.arguments import names_its_options, require_options_of
from rbjax.engines.observers import RecordLike
from rbjax.errors import Failure
from rbjax.estimation import fits
from rbjax.estimation.estimates import estimate
from rbjax.estimation.rows import gathered, instance_columns
from rbjax.objectives.settings import Settings
from rbjax.policies.names import PolicyLike, labelled_policies
from rbjax.problems.model import Problem
from rbjax.problems.start import StartLike
from rbjax.reports.outcomes import ArmNames
from rbjax.reports.summary import attention
from rbjax.runtime.cluster import connected
from rbjax.runtime.devices import Hardware
from rbjax.runtime.progress import progress_bar
from rbjax.runtime.runner import Runner
from rbjax.studies import folder, measuring, true_gaps
from rbjax.studies.cells import Cell, all_cells, instances_of, require_one_meaning, with_budgets
from rbjax.studies.forecasts import Forecast
from rbjax.studies.limits import columns_past_the_rows
from rbjax.studies.measuring import Measured, Ready, first_work
from rbjax.studies.study_result import Study, empty_row

_QUICK_WORK = 4e10  # About a minute on one core.
_PROBLEMS_AT_ONCE = 64
_LONG_SECONDS, _ENTRIES_LOOKED_AT = 60, 10**7


@names_its_options
def study(
    problems: Problem | Iterable[Problem] | Mapping[str, Problem | Iterable[Problem]],
    policies: PolicyLike | Iterable[PolicyLike] | Mapping[str, PolicyLike] = "id",
    arms: float | Iterable[float] | None = None,
    *,
    budget_fractions: float | Iterable[float] | None = None,
    budgets: int | Iterable[int] | None = None,
    constraint: str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    unvisited: str | None = None,
    steps: int | None = None,
    burn_in: int | None = None,
    replications: int | None = None,
    seed: int = 0,
    start: StartLike | None = None,
    engine: str = "auto",
    rel_error: float | None = None,
    max_work: float | None = None,
    control_variates: bool = True,
    record: RecordLike | None = None,
    true_gap: bool | None = None,
    schedule: str | None = None,
    scheduler: Any = None,
    out: storage.PathLike | None = None,
    min_arms: int = 1,
    progress: bool | None = None,
) -> Study:
    """Simulates every problem, budget, policy and N. A cell that fails becomes a row with the status `error`.

    Args:
        problems: One problem, a list such as `sweep` gives, or a dict of either with labels.
        policies: One policy or name, a list, or a dict with labels.
        arms: The values of N. By default they are 100, 300, 1,000, 3,000 and 10,000, or as many as a problem lists.
        budget_fractions: Values of α, in place of each problem's own.
        budgets: Whole numbers of active arms, likewise.
        constraint: As in `simulate`.
        horizon: As in `simulate`.
        discount: As in `simulate`.
        unvisited: As in `simulate`.
        steps: As in `simulate`.
        burn_in: As in `simulate`.
        replications: As in `simulate`.
        seed: As in `simulate`. Policies share their random numbers, so their differences are paired.
        start: As in `simulate`.
        engine: As in `simulate`.
        rel_error: As in `simulate`.
        max_work: As in `simulate`, for each row.
        control_variates: As in `simulate`.
        record: As in `simulate`.
        true_gap: Whether to find the bound's `slack`, and the exact optimum at small N. By default it does where that
            is cheap.
        schedule: As in `simulate`.
        scheduler: As in `simulate`.
        out: A folder for the tables and the figure. Work is saved there as it goes, and the same call carries on.
        min_arms: The least N in the fits that are written to `out`.
        progress: As in `simulate`.

    Returns:
        The rows, with their fits, tables and figures.

    Example:
        >>> study = rbjax.study(rbjax.load("three-state"), "id", [100, 1000], replications=64)
        >>> study.table.arms.tolist()
        [100, 1000]
    """
    design = _Design.of(
        problems, policies, arms, budget_fractions=budget_fractions, budgets=budgets, constraint=constraint,
        horizon=horizon, discount=discount, unvisited=unvisited, min_arms=min_arms, steps=steps, burn_in=burn_in,
        replications=replications, seed=seed, start=start, engine=engine, rel_error=rel_error, max_work=max_work,
        control_variates=control_variates, record=record, true_gap=true_gap, schedule=schedule,
    )  # fmt: skip
    given, variants, _, settings, min_arms, _ = design
    with contextlib.ExitStack() as stack:
        cluster, saved = stack.enter_context(connected(scheduler, settings.schedule)), None
        if out is not None:
            saved = stack.enter_context(folder.writing(out, given, variants))
        bar = stack.enter_context(progress_bar(progress))
        runner = Runner(Hardware.local(settings.schedule), bar, saved.parts if saved else None, cluster)
        result = _run(design, runner, saved)
        if saved:
            saved.finish(result, min_arms)
    measuring.warn(attention(result.rows))
    return result


def forecast(
    problems: Problem | Iterable[Problem] | Mapping[str, Problem | Iterable[Problem]],
    policies: PolicyLike | Iterable[PolicyLike] | Mapping[str, PolicyLike] = "id",
    arms: float | Iterable[float] | None = None,
    **options: Any,
) -> Forecast:
    """Says what `study` would run, and about how long that would take here. It simulates nothing and writes nothing.

    Args:
        problems: As in `study`.
        policies: As in `study`.
        arms: As in `study`.
        options: Any others of `study`. It only checks `out`, and ignores `scheduler` and `progress`.

    Returns:
        Each row's engine, length and time.

    Example:
        >>> rbjax.forecast(rbjax.load("three-state"), "id", 1000, replications=64).rows[0]["steps"]
        1000
    """
    require_options_of(study, options)
    own = {name: value for name, value in options.items() if name not in ("out", "scheduler", "progress")}
    design = _Design.of(problems, policies, arms, **own)
    if (out := options.get("out")) is not None:
        folder.require_usable(Path(out).expanduser(), design.given, design.variants)
    return Forecast.of(
        _prepared(design.cells, design.settings), design.settings, Hardware.local(design.settings.schedule)
    )


class _Design(NamedTuple):
    """A study's checked arguments. The `variants` are the problems that were `given`, with each of the budgets."""

    given: dict[str, Problem]
    variants: list[Problem]
    cells: list[Cell]
    settings: Settings
    min_arms: int
    true_gap: bool | None

    @classmethod
    def of(cls, problems: Any, policies: Any, arms: Any, **options: Any) -> "_Design":
        objective = {name: options.pop(name, None) for name in ("constraint", "horizon", "discount")}
        budgets, unvisited = (
            [options.pop(name, None) for name in ("budget_fractions", "budgets")],
            options.pop("unvisited", None),
        )
        min_arms, start = fits.checked_min_arms(options.pop("min_arms", 1)), options.get("start")
        true_gap = true_gaps.checked(options.pop("true_gap", None))
        settings, given = Settings.checked(**options), instances_of(problems, **objective)
        instances = with_budgets(given, *budgets)
        cells = all_cells(instances, labelled_policies(policies, unvisited=unvisited), arms, start)
        require_one_meaning(settings.start, cells)
        measuring.require_room_to_record(cells, settings)
        return cls(
            {each.title: each.problem for each in given},
            [each.problem for each in instances],
            cells,
            settings,
            min_arms,
            true_gap,
        )


def _prepared(cells: list[Cell], settings: Settings) -> Iterator[Ready]:
    return (measuring.prepare(each, settings) for each in _by_policy(cells))


def _announced(by_policy: Iterator[Ready], rows: int, settings: Settings, runner: Runner) -> Iterator[Ready]:
    """The same cells, after a word on what a long study will cost. It looks ahead only while the tables are small."""
    ahead, entries = deque[Ready](), 0
    while entries < _ENTRIES_LOOKED_AT and (ready := next(by_policy, None)) is not None:
        ahead.append(ready)
        entries += sum(each.mean_P.size * (each.steps if each.is_timed else 1) for each in (c.problem for c in ready))
    expected = Forecast.of(ahead, settings, runner.hardware)
    if expected.seconds * rows > _LONG_SECONDS * len(expected.rows) and not runner.cluster:
        runner.progress.say(expected.sentence(rows / len(expected.rows)))
    while ahead:
        yield ahead.popleft()
    yield from by_policy


def _run(design: _Design, runner: Runner, saved: folder.Folder | None) -> Study:
    cells, settings = design.cells, design.settings
    provenance, outcomes = measuring.provenance(cells, settings), dict[Cell, Measured | Failure]()
    past: dict[Cell, dict[str, Any]] = {}
    if saved:
        saved.save(_so_far(cells, outcomes, past, provenance))
    for ready in _joined(_announced(_prepared(cells, settings), len(cells), settings, runner)):
        first, *others = dict.fromkeys(cell.policy_label for cell in ready)
        text = first + f" and {len(others)} more" * bool(others) + f" ({len(outcomes):,} of {len(cells):,} rows done)"
        runner.progress.begin_part(text, len(outcomes), len(ready), len(cells))
        measured = measuring.measure(ready, runner)
        past |= columns_past_the_rows(measured, settings, runner)
        # A run holds its tables, which can be large.
        outcomes |= {
            cell: each._replace(run=None) if isinstance(each, Measured) else each for cell, each in measured.items()
        }
        if saved and len(outcomes) < len(cells):
            saved.save(_so_far(cells, outcomes, past, provenance))
    for cell, columns in true_gaps.columns(outcomes, settings, runner, design.true_gap).items():
        past[cell] = past.get(cell, {}) | columns
    return replace(_so_far(cells, outcomes, past, provenance), pairs=_differences(cells, outcomes))


def _joined(by_policy: Iterable[Ready]) -> Iterator[Ready]:
    """Joins policies for as long as they are quick, so that some compile while others run.

    A long one goes alone, so that each policy's rows are there as soon as can be.
    """
    joined = Ready()
    for ready in by_policy:
        if joined and first_work(joined) + first_work(ready) > _QUICK_WORK:
            yield joined
            joined = {}
        joined |= ready
        if first_work(joined) > _QUICK_WORK:
            yield joined
            joined = {}
    if joined:
        yield joined


def _by_policy(cells: list[Cell]) -> Iterator[list[Cell]]:
    """Cells that run in step, so that they can share batches."""
    by_problem = list(gathered(cells, lambda cell: cell.instance.title).values())
    for first in range(0, len(by_problem), _PROBLEMS_AT_ONCE):
        chosen = itertools.chain(*by_problem[first : first + _PROBLEMS_AT_ONCE])
        yield from gathered(chosen, lambda cell: cell.policy_label).values()


def _so_far(
    cells: list[Cell],
    outcomes: Mapping[Cell, Measured | Failure],
    past: Mapping[Cell, dict[str, Any]],
    provenance: dict[str, Any],
) -> Study:
    """Each cell's row, with the columns on what lies `past` its curve, and what is kept of its replications."""
    rows, rewards, recorded, names = [], [], [], []
    for cell in cells:
        outcome, labels = outcomes.get(cell), (cell.instance.label, cell.policy_label, cell.arms)
        result = outcome.result if isinstance(outcome, Measured) else None
        if result:
            row = empty_row(*labels, "ok")
        else:
            row = empty_row(*labels, "unfinished") if outcome is None else empty_row(*labels, "error", str(outcome))
        rows.append(row | cell.columns() | (result.row() if result else {}) | past.get(cell, {}))
        rewards.append(result.rewards if result else np.empty(0))
        recorded.append(result.recorded if result else {})
        names.append(result.arm_names if result else ArmNames())
    return Study(rows, rewards, [], provenance, recorded, names)


def _differences(cells: list[Cell], outcomes: Mapping[Cell, Measured | Failure]) -> list[dict[str, Any]]:
    measured = {cell: outcome for cell in cells if isinstance(outcome := outcomes.get(cell), Measured)}
    return [
        instance_columns({"problem": one.instance.label, "parameters": one.instance.parameters})
        | _difference(measured[one], measured[other])
        for rivals in gathered(measured, lambda cell: (cell.instance.title, cell.arms)).values()
        for one, other in itertools.combinations(rivals, 2)
    ]


def _difference(first: Measured, second: Measured) -> dict[str, Any]:
    one, other = first.result, second.result
    count = min(one.replications, other.replications)
    # In turn, since each has its most useful controls first.
    columns = itertools.chain(*itertools.zip_longest(first.controls[:count].T, second.controls[:count].T))
    controls = np.reshape([column for column in columns if column is not None], (-1, count)).T
    change = estimate(one.rewards[:count] - other.rewards[:count], controls, max(first.floor, second.floor))
    labels = {"arms": one.arms, "policy": one.policy, "other": other.policy}
    numbers = {"difference": change.mean, "se": change.se, "low": change.ci[0], "high": change.ci[1]}
    return labels | numbers | {"replications": count, "converged": "failed" not in (one.convergence, other.convergence)}
