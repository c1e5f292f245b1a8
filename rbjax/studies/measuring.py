"""Measures cells together, and makes a `Result` of each. `simulate` and `study` both come here."""

import contextlib
import functools
import platform
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import metadata
from typing import Any, NamedTuple

import jax
import numpy as np

from rbjax import __version__, storage
from rbjax.engines.jobs import Job, Run
from rbjax.engines.observing import RECORDED, bytes_recorded
from rbjax.engines.setup import Setup
from rbjax.errors import Failure, ResultWarning
from rbjax.estimation.samples import Samples
from rbjax.estimation.totals import TimedSamples
from rbjax.objectives.choice import objective_of
from rbjax.objectives.precision import FEWEST
from rbjax.objectives.settings import Settings
from rbjax.policies import names
from rbjax.relaxation.timed import rewards_by_step
from rbjax.reports.outcomes import ArmNames
from rbjax.runtime.runner import Runner, Task, require_room
from rbjax.runtime.signature import STREAMS_VERSION
from rbjax.sampling.streams import GENERATOR
from rbjax.studies.cells import Cell
from rbjax.studies.result import Result

_WORK_OF_AN_ENTRY = 10**4  # Of a table. It is set high, so that large tables are not all held at once.


class Measured(NamedTuple):
    """A `result`, with what a paired difference needs too: its `controls` [R, p] and its least standard error.

    `work` is that of its last run's replications.
    """

    result: Result
    controls: np.ndarray
    floor: float
    run: Run | None
    work: int


class _Prepared(NamedTuple):
    """A cell's `task`, and the `job` that the task will ask for first."""

    task: Task
    job: Job


Ready = dict[Cell, _Prepared | Failure]


def prepare(cells: list[Cell], settings: Settings, earlier: Mapping[Cell, Setup] | None = None) -> Ready:
    """Makes cells of one policy ready to be measured in step. They may share the setups of `earlier` ones."""
    ready, setups = Ready(), {_setup_key(cell): setup for cell, setup in (earlier or {}).items()}
    for cell in cells:
        objective = objective_of(cell.problem)
        try:
            setup, began = _shared_setup(cell, settings, setups), time.perf_counter()
            run = objective.first_run(setup, cell.arms, settings)
            seconds = time.perf_counter() - began
            if not setup.guide.is_rough:
                objective.bound(setup, cell.arms)
        except Failure as error:
            ready[cell] = error
            continue
        own = replace(settings, start=cell.problem.start) if settings.start is None else settings
        ready[cell] = _Prepared(Task(objective.measure(run, own), seconds), objective.first_job(run, own))
    return ready


def _setup_key(cell: Cell) -> tuple[str, int]:
    """Cells that differ only in N share a setup, and so their tables and batches, unless each N has its own LP."""
    own_lp = cell.problem.is_timed or cell.problem.has_individuals or cell.problem.has_whole_budget
    return cell.instance.title, cell.arms * own_lp


def _shared_setup(cell: Cell, settings: Settings, made: dict[tuple[str, int], Setup]) -> Setup:
    key = _setup_key(cell)
    if key not in made or made[key].start.states is not None:
        made[key] = cell.setup(settings.start, settings.record)
    return made[key]


def first_jobs(ready: Ready) -> dict[Cell, Job]:
    """Of the cells that have not failed."""
    return {cell: each.job for cell, each in ready.items() if isinstance(each, _Prepared)}


def first_work(ready: Ready) -> float:
    """About what their tables and their first runs will take."""
    return sum(job.work + _WORK_OF_AN_ENTRY * cell.problem.timetable.P.size for cell, job in first_jobs(ready).items())


def measure(ready: Ready, runner: Runner) -> dict[Cell, Measured | Failure]:
    """A cell that fails leaves the others alone."""
    tasks = [each.task for each in ready.values() if isinstance(each, _Prepared)]
    runner.drive(tasks, meanwhile=lambda: _find_bounds(ready))
    return {cell: _outcome(cell, each) if isinstance(each, _Prepared) else each for cell, each in ready.items()}


def _find_bounds(ready: Ready) -> None:
    """Those that are not yet known. A task whose LP fails finds that out for itself."""
    for cell, job in first_jobs(ready).items():
        with contextlib.suppress(Exception):
            objective_of(cell.problem).bound(job.run.setup, cell.arms)


def _outcome(cell: Cell, prepared: _Prepared) -> Measured | Failure:
    task, measured = prepared.task, prepared.task.outcome
    assert measured is not None
    if isinstance(measured, Failure):
        return measured
    samples, bound = measured.samples, objective_of(cell.problem).bound(prepared.job.run.setup, cell.arms)
    by_type, by_type_se = samples.reward_by_type() or (None, None)
    recorded = {
        name.removeprefix(RECORDED): each for name, each in samples.records.items() if name.startswith(RECORDED)
    }
    result = Result(
        problem=cell.instance.label,
        policy=cell.policy_label,
        arms=cell.arms,
        upper_bound=bound.upper_bound,
        reward=samples.reward,
        gap=measured.gap,
        plain_reward=samples.plain_reward,
        convergence=measured.verdict.convergence,
        precision=measured.precision,
        reward_range=measured.verdict.reward_range,
        rewards_by_start=measured.verdict.rewards_by_start,
        budgets=(cell.problem.on_average(cell.problem.total_budgets(cell.arms)) / cell.arms).tolist(),
        budget_use=samples.budget_use(),
        prices=(cell.problem.weights @ bound.prices if cell.problem.is_timed else bound.prices).tolist(),
        reward_by_type=by_type,
        reward_by_type_se=by_type_se,
        engine=samples.run.engine.name,
        device=" and ".join(sorted(task.devices)),
        start=samples.run.setup.start.name,
        burn_in=samples.run.burn_in,
        steps=samples.run.steps,
        seed=samples.run.seed,
        compile_seconds=task.compile_seconds,
        run_seconds=task.run_seconds,
        warnings=list(measured.warnings),
        rewards=samples.rewards.copy(),
        recorded=recorded,
        arm_names=ArmNames.of(cell.problem, cell.arms, recorded),
        **_over_time(samples),
    )
    return Measured(result, samples.controls, samples.unseen, samples.run, samples.run.work * result.replications)


def _over_time(samples: Samples) -> dict[str, Any]:
    """The fields of a result that only a timed problem has."""
    if not isinstance(samples, TimedSamples):
        return {}
    problem, (rewards, errors) = samples.run.setup.problem, samples.reward_by_step()
    planned = rewards_by_step(problem, samples.run.setup.relaxation.y)
    by_step = {"reward_by_step": rewards, "reward_by_step_se": errors, "lp_reward_by_step": planned}
    return by_step | {"horizon": problem.horizon, "discount": problem.discount}


def require_room_to_record(cells: list[Cell], settings: Settings) -> None:
    """Refuses at once what could not fit even with the fewest replications, and any observer that does not work."""
    sizes = Counter((cell.problem, cell.arms) for cell in cells)
    each = sum(count * bytes_recorded(settings.record, *key, settings.steps or 1) for key, count in sizes.items())
    require_room(each * (settings.replications or FEWEST))


def provenance(cells: list[Cell], settings: Settings) -> dict[str, Any]:
    """All that it takes to get the same numbers again, as plain values."""
    problems = {cell.instance.title: cell.problem for cell in cells}
    policies = {cell.policy_label: cell.policy for cell in cells}
    record = {
        "problems": {label: problem.summary() for label, problem in problems.items()},
        "policies": {label: {"policy": names.label_of(one)} | names.options_of(one) for label, one in policies.items()},
        "settings": vars(settings) | {"record": list(settings.record)},
        "versions": {"rbjax": __version__, "python": platform.python_version()} | _library_versions(),
        "generator": GENERATOR,
        "streams": STREAMS_VERSION,
        "device": jax.local_devices()[0].device_kind,
    }
    return storage.plain(record)


@functools.cache
def _library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy", "cvxpy", "highspy")}


def warn(notes: Iterable[str]) -> None:
    """Issues each as a `ResultWarning`, at the line that called `simulate` or `study`."""
    for note in notes:
        warnings.warn(note, ResultWarning, stacklevel=4)
