"""`simulate` and `study`."""

import contextlib
import itertools
import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rbjax import storage
from rbjax.engines.jobs import Setup
from rbjax.engines.worker import Hardware
from rbjax.errors import InputError, ResultWarning
from rbjax.estimation import fits
from rbjax.estimation.estimates import estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives import long_run as cells
from rbjax.objectives.lengths import first_run
from rbjax.objectives.settings import Settings
from rbjax.policies import names
from rbjax.policies.interface import built_in_key
from rbjax.problems.model import Problem
from rbjax.relaxation.solution import Relaxation, relax
from rbjax.runtime import cluster
from rbjax.runtime.progress import progress_bar
from rbjax.runtime.runner import Runner, Timing
from rbjax.runtime.signature import identity
from rbjax.studies import cells as grid
from rbjax.studies import folder as store
from rbjax.studies.cells import Cell
from rbjax.studies.result import Result, environment
from rbjax.studies.study import Study, empty_row

_PROBLEMS_AT_ONCE = 64
_LARGEST_KEPT = 10**7
_last_setup: dict[Any, Setup] = {}


def simulate(
    problem: Problem,
    policy: Any = "id",
    arms: int | None = None,
    *,
    budget_fraction: float | None = None,
    constraint: str | None = None,
    unvisited: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Result:
    """Estimates the long-run reward and gap of one policy with N arms (by default 1,000, or all individuals).

    `options` are steps, burn_in, replications, seed, start, engine, rel_error, max_work, control_variates
    and schedule. `unvisited` applies to a policy that is given by name.
    """
    settings = Settings.of(options)
    cell = grid.single(problem, policy, arms, unvisited, budget_fraction=budget_fraction, constraint=constraint)
    with progress_bar(progress) as bar:
        outcome = _measure([cell], settings, Runner(Hardware.local(settings.schedule), bar))[cell]
    if outcome.error:
        raise outcome.error
    assert outcome.result
    outcome.result.provenance.update(_provenance([cell], settings))
    _warn(outcome.result.warnings)
    return outcome.result


def study(
    problems: Any,
    policies: Any = "id",
    arms: Any = None,
    *,
    budget_fractions: Any = None,
    constraint: str | None = None,
    unvisited: str | None = None,
    out: storage.PathLike | None = None,
    min_arms: int = 1,
    progress: bool | None = None,
    **options: Any,
) -> Study:
    """Simulates every problem, budget, policy and N. Each takes one, a list, or (not N) a dict of labels.

    A cell that fails becomes a row with the status `error`. With `out`, the work is saved there as it goes,
    and the same call carries on from it. `min_arms` is for the fits that are exported there. The `options`
    are those of `simulate`.
    """
    settings, labelled = Settings.of(options), grid.labelled_problems(problems, constraint)
    table = grid.cells(
        grid.with_budgets(labelled, budget_fractions), grid.labelled_policies(policies, unvisited=unvisited), arms
    )
    grid.require_one_meaning(settings.start, table)
    provenance, outcomes = _provenance(table, settings), dict[Cell, _Outcome]()
    min_arms = fits.checked_min_arms(min_arms)  # Before the work, not after.
    fingerprints = {label: problem.fingerprint for label, problem in labelled.items()}
    variants = {cell.problem.fingerprint for cell in table}
    saves = out is not None and cluster.leads()
    saving = store.writing(out, fingerprints, variants) if saves and out is not None else contextlib.nullcontext()
    with saving as saved, progress_bar(progress if cluster.leads() else False) as bar:
        runner = Runner(Hardware.local(settings.schedule), bar, saved)
        for group in _groups(table):
            if saved:
                saved.save(_assemble(table, outcomes, provenance, paired=False))
            bar.describe(f"{group[0].policy_label} ({len(outcomes)} of {len(table)} rows done)")
            outcomes |= _measure(group, settings, runner)
        result = _assemble(table, outcomes, provenance, paired=True)
        if saved:
            _keep_earlier_times(result, saved.earlier)
            saved.save(result)
            result.export(saved.folder, min_arms)
    _warn(result.notes())
    return result


@dataclass
class _Outcome:
    result: Result | None = None
    error: InputError | None = None
    controls: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    floor: float = 0.0


def _keep_earlier_times(result: Study, earlier: Study) -> None:
    """A row that reuses all of an earlier row's replications took at least as long as that did."""
    before = {
        (row["problem"], row["policy"], row["arms"]): (row.get("run_seconds"), rewards)
        for row, rewards in zip(earlier.rows, earlier.rewards, strict=True)
    }
    for row, rewards in zip(result.rows, result.rewards, strict=True):
        seconds, reused = before.get((row["problem"], row["policy"], row["arms"]), (None, rewards))
        if isinstance(seconds, float) and len(rewards) and np.array_equal(rewards[: len(reused)], reused):
            row["run_seconds"] = max(row["run_seconds"], seconds)


def _reused(setup: Setup) -> Setup:
    """The last setup if it is the same, so that a loop over N or seeds builds its tables once."""
    if not built_in_key(setup.controller):
        return setup  # Its code may have changed, so it is traced again.
    key = (identity(setup), setup.problem.name)
    setup = _last_setup.get(key, setup)
    _last_setup.clear()
    if setup.problem.P.size <= _LARGEST_KEPT:
        _last_setup[key] = setup
    return setup


def _groups(table: list[Cell]) -> Iterable[list[Cell]]:
    """Cells that run in step, so that they can share batches."""
    problems = list(dict.fromkeys(cell.problem_label for cell in table))
    for first in range(0, len(problems), _PROBLEMS_AT_ONCE):
        chosen = set(problems[first : first + _PROBLEMS_AT_ONCE])
        for policy in dict.fromkeys(cell.policy_label for cell in table):
            yield [cell for cell in table if cell.policy_label == policy and cell.problem_label in chosen]


def _measure(group: list[Cell], settings: Settings, runner: Runner) -> dict[Cell, _Outcome]:
    setups: dict[tuple[str, int], Setup] = {}
    bounds, timings, measuring, outcomes = {}, {}, {}, {}
    for cell in group:
        try:
            problem = cell.problem.first(cell.arms)
            relax(problem)  # Solved before the clock starts.
            began = time.perf_counter()
            key = (cell.problem_label, problem.types)
            if key not in setups or setups[key].start.states is not None:
                setups[key] = _reused(cell.setup(settings.start))
            run = first_run(setups[key], cell.arms, settings)
            timings[cell] = Timing(time.perf_counter() - began)
            bounds[cell] = run.setup.bound(cell.arms)
            measuring[cell] = cells.measure(run, bounds[cell].upper_bound, settings)
        except InputError as error:
            outcomes[cell] = _Outcome(error=error)
    for cell, measured in runner.drive(measuring, timings).items():
        if isinstance(measured, InputError):
            outcomes[cell] = _Outcome(error=measured)
        else:
            result = _result(cell, measured, bounds[cell], timings[cell])
            outcomes[cell] = _Outcome(result, None, measured.samples.controls, measured.samples.unseen)
    return outcomes


def _result(cell: Cell, measured: cells.Measurement, bound: Relaxation, timing: Timing) -> Result:
    samples: Samples = measured.samples
    by_type, by_type_se = samples.reward_by_type() or (None, None)
    return Result(
        problem=cell.problem_label,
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
        budgets=(cell.problem.budgets(cell.arms) / cell.arms).tolist(),
        budget_use=samples.budget_use(),
        prices=bound.prices.tolist(),
        reward_by_type=by_type,
        reward_by_type_se=by_type_se,
        engine=samples.run.engine,
        start=samples.run.setup.start.name,
        burn_in=samples.run.burn_in,
        steps=samples.run.steps,
        seed=samples.run.seed,
        compile_seconds=timing.compile_seconds,
        run_seconds=timing.run_seconds,
        warnings=[*filter(None, [cell.problem.note]), *measured.warnings],
        rewards=samples.rewards.copy(),
    )


def _assemble(table: list[Cell], outcomes: Mapping[Cell, _Outcome], provenance: dict[str, Any], paired: bool) -> Study:
    rows, rewards, rivals = [], [], dict[tuple[str, int], list[_Outcome]]()
    for cell in table:
        outcome = outcomes.get(cell, _Outcome())
        status = "ok" if outcome.result else "error" if outcome.error else "unfinished"
        row = empty_row(cell.problem_label, cell.policy_label, cell.arms, status, str(outcome.error or "") or None)
        rows.append(row | cell.budget() | (outcome.result.row() if outcome.result else {}))
        rewards.append(outcome.result.rewards if outcome.result else np.empty(0))
        if outcome.result and paired:
            rivals.setdefault((cell.problem_label, cell.arms), []).append(outcome)
    pairs = [_difference(*pair) for each in rivals.values() for pair in itertools.combinations(each, 2)]
    return Study(rows, rewards, pairs, provenance)


def _difference(first: _Outcome, second: _Outcome) -> dict[str, Any]:
    one, other = first.result, second.result
    assert one and other
    count = min(one.replications, other.replications)
    controls = np.hstack([first.controls[:count], second.controls[:count]])
    change = estimate(one.rewards[:count] - other.rewards[:count], controls, max(first.floor, second.floor))
    labels = {"problem": one.problem, "arms": one.arms, "policy": one.policy, "other": other.policy}
    numbers = {"difference": change.mean, "se": change.se, "low": change.ci[0], "high": change.ci[1]}
    return labels | numbers | {"replications": count, "converged": "failed" not in (one.convergence, other.convergence)}


def _provenance(table: list[Cell], settings: Settings) -> dict[str, Any]:
    problems = {cell.problem_label: cell.problem for cell in table}
    policies = {cell.policy_label: cell.policy for cell in table}
    record = {
        "problems": {label: problem.summary() for label, problem in problems.items()},
        "policies": {label: {"policy": names.label_of(one)} | names.options_of(one) for label, one in policies.items()},
        "settings": vars(settings),
    }
    return storage.plain(record) | environment()


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, ResultWarning, stacklevel=3)
