"""What each command does: it turns text into a library call, and prints the answer."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import rbjax
from rbjax import files, instances, storage
from rbjax.arguments import given
from rbjax.cli import cache, logs
from rbjax.cli.output import show
from rbjax.errors import InputError, choose, spelling
from rbjax.files import keys
from rbjax.files.saved import to_text
from rbjax.problems.model import Problem, require_bandit
from rbjax.problems.timetable import BUDGETS_BY_STEP

_OF_ESTIMATE = ("steps", "burn_in", "replications", "seed", "rel_error", "max_work", "control_variates")
_SETTINGS = (*_OF_ESTIMATE, "engine", "schedule", "scheduler", "progress")


def run(options: Namespace) -> None:
    """Runs the command that `options` names."""
    if options.command in ("study", "simulate", "act", "limit", "slack", "tune", "trace", "bench"):
        cache.keep_compilations()
    COMMANDS[options.command](options)


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that were typed, as keywords."""
    return given(**{name: getattr(options, name, None) for name in names})


def _items(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def _counts(name: str, text: str | None) -> list[str] | None:
    if text is not None and re.search(r"\d,0\d\d\b", text):
        raise InputError(f"{name} {text} has a comma inside a number, but commas separate values. Write 1000 or 1e3.")
    return _items(text)


def _numbers(name: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(item) for item in _items(text) or []]
    except ValueError:
        raise InputError(f"{name} must be numbers with commas between them, but got {text!r}.") from None


def _parameters(options: Namespace) -> dict[str, str]:
    pairs = [item.partition("=") for item in options.set or []]
    if wrong := [name for name, equals, _ in pairs if not equals]:
        raise InputError(f"--set {wrong[0]} has no value. Write --set {wrong[0]}=VALUE.")
    return {name: value for name, _, value in pairs} | _given(options, "axes") | _objective(options)


def _objective(options: Namespace) -> dict[str, Any]:
    """The discount of `rbjax index` is the index's own."""
    return _given(options, "horizon") if options.command == "index" else _given(options, "horizon", "discount")


def _start(options: Namespace) -> Any:
    return keys.from_text("start", options.start)


def _problems(options: Namespace, source: str) -> list[Problem]:
    """A file may lack its budget, so the first that the options give goes in with the file's own keys."""
    parameters, budgets = _parameters(options), _given(options, "budget", "budget_fraction")
    if budgets and (rivals := [name for name in parameters if spelling(name) in BUDGETS_BY_STEP]):
        raise InputError(
            f"--set {rivals[0]} and --{next(iter(budgets)).replace('_', '-')} both give the budget. Keep one."
        )
    if Path(source).suffix:
        parameters |= {name: (_items(text) or [text])[0] for name, text in budgets.items()}
    return files.sweep(source, **parameters)


def _problem(options: Namespace) -> Problem:
    problem, *others = _problems(options, options.problem)
    if others:
        raise InputError(
            f"A list in --set makes several problems, and {options.command} takes one. Use study. For a budget at each "
            "step, give budget_by_step or budget_fraction_by_step."
        )
    return problem.replace(**_given(options, "budget_fraction", "budget", "constraint"), start=_start(options))


def _policies(options: Namespace, default: str = "id") -> dict[str, Any]:
    from rbjax.policies.names import labelled_policies

    names = _items(default if options.policy is None else options.policy)
    order, scores = _items(options.order), _numbers("--scores", options.scores)
    return labelled_policies(names, order=order, scores=scores, **_given(options, "unvisited", "shuffle"))


def _show(options: Namespace, data: Any, text: str) -> None:
    show(storage.to_json(data) if options.json else text)


def simulate(options: Namespace) -> None:
    """`rbjax simulate`."""
    problem, policies, keywords = _problem(options), _policies(options), _given(options, *_SETTINGS)
    if options.model:
        policies = logs.planned(policies, options.model, problem)
    if options.by_arm:
        keywords["record"] = logs.recording(options.by_arm)
    result = rbjax.simulate(problem, policies, options.arms, **keywords)
    _show_with_outcomes(options, result, result.to_dict(), result.summary())


def _show_with_outcomes(options: Namespace, result: Any, data: Any, text: str) -> None:
    """The result is shown even if the outcomes cannot be written."""
    try:
        text += logs.write_by_arm(result, options.by_arm) if options.by_arm else ""
    finally:
        _show(options, data, text)


def study(options: Namespace) -> None:
    """`rbjax study`."""
    from rbjax.studies import study_file

    keywords = _given(options, "constraint", "out", "min_arms", "true_gap", *_SETTINGS)
    keywords |= given(arms=_counts("--arms", options.arms), budgets=_counts("--budget", options.budget))
    keywords |= given(budget_fractions=_items(options.budget_fraction), start=_start(options))
    if any(source.lower().endswith(".toml") for source in options.problem):
        others = _given(options, "set", "axes", "policy", "unvisited", "order", "scores", "shuffle", "model")
        if len(options.problem) > 1 or others:
            raise InputError("A .toml file lists its own problems and policies. Edit it, and give no others beside it.")
        keywords = study_file.read_study(options.problem[0]) | keywords | _objective(options)
    else:
        keywords["problems"] = [problem for source in options.problem for problem in _problems(options, source)]
        keywords["policies"] = _policies(options)
        if options.model:
            keywords["policies"] = logs.planned(keywords["policies"], options.model, keywords["problems"][0])
    if options.by_arm:
        keywords["record"] = logs.recording(options.by_arm, keywords.get("record"))
    if options.dry_run:
        expected = rbjax.forecast(**keywords)
        _show(options, expected.to_dict(), repr(expected))
        if all(row["error"] for row in expected.rows):
            raise InputError("Every row would fail, for the reasons above.")
        return
    result = rbjax.study(**keywords)
    min_arms = keywords.get("min_arms", 1)
    has_results = any(row["status"] == "ok" for row in result.rows)
    data, text = (result.to_dict(min_arms), "") if options.json else (None, _study_text(result, options, min_arms))
    if not has_results:
        _show(options, data, text)
        raise InputError("No row has a result, for the reasons above.")
    _show_with_outcomes(options, result, data, text)


def _study_text(result: "rbjax.Study", options: Namespace, min_arms: int) -> str:
    """The summary, and where the rest is."""
    if options.out:
        figures = ", ".join(f"{kind}.png" for kind in result.exported_kinds())
        files = f"In {options.out}: {figures}, table.csv, table.tex, fits.csv and more. rbjax plot makes other kinds."
    else:
        files = "Nothing was saved. Add --out DIR for the tables and figures, or --all to print every row."
    return f"{result.summary(min_arms, everything=options.all)}\n\n{files}"


def analyze(options: Namespace) -> None:
    """`rbjax analyze`."""
    result = rbjax.analyze(_problem(options), **_given(options, "unvisited", "arms"))
    _show(options, result.to_dict(), repr(result))


def act(options: Namespace) -> None:
    """`rbjax act`."""
    from rbjax.cli import acting
    from rbjax.policies.names import one_policy
    from rbjax.reports import tables

    def deliver(rows: acting.Rows) -> None:
        _show(options, rows, tables.as_csv(rows).rstrip())

    problem, policy = _problem(options), one_policy(_policies(options, default="whittle"))
    request = acting.Request.of(problem, policy, options.arms, options.seed or 0)
    if options.policy is None:
        remedy = "Use --policy lp_update, or --policy id with --memory FILE."
        require_bandit(problem, "The default policy, whittle,", remedy=remedy)
    if options.memory is None:
        deliver(acting.alone(request))
    else:
        acting.in_series(request, Path(options.memory).expanduser(), deliver)


def from_log(options: Namespace) -> None:
    """`rbjax from-log`."""
    if options.out:
        choose("file ending", Path(options.out).suffix, files.SAVED_AS)
        logs.require_new(options.out)
    keywords: dict[str, Any] = _parameters(options)
    keywords |= _given(options, "budget", "budget_fraction", "constraint", "start", "population", "every")
    logged = rbjax.from_log(options.problem, **keywords)
    if options.out:
        files.save(logged.problem, options.out)
    _show(
        options,
        logged.to_dict(),
        f"{logged!r}\n" + (f"Saved as {options.out}." if options.out else "Add --out FILE to save it."),
    )


def limit(options: Namespace) -> None:
    """`rbjax limit`."""
    result = rbjax.limit(_problem(options), **_given(options, "rel_error", "unvisited", "seed", "max_work"))
    _show(options, result.to_dict(), repr(result))


def slack(options: Namespace) -> None:
    """`rbjax slack`."""
    result = rbjax.slack(_problem(options), **_given(options, "rel_error", "seed", "max_work", "progress"))
    _show(options, result.to_dict(), repr(result))


def index(options: Namespace) -> None:
    """`rbjax index`."""
    from rbjax.cli import index_tables

    if (name := options.problem.strip().lower()) in index_tables.POSTERIORS:
        _show(options, *index_tables.posterior(name, options.discount or 0.9, options.size or 10))
    else:
        kind = choose("kind of index", options.kind or "whittle", index_tables.KINDS)
        _show(options, *index_tables.of_problem(options.problem, lambda: _problem(options), kind, options.discount))


def tune(options: Namespace) -> None:
    """`rbjax tune`."""
    if options.out:
        choose("ending for a policy file", Path(options.out).suffix, [".json"])
    result = rbjax.tune(_problem(options), **_given(options, "arms", "unvisited", "seed", "iterations", "progress"))
    try:
        _show(options, result.to_dict(), repr(result))
    finally:
        if options.out:
            result.save(options.out)


def trace(options: Namespace) -> None:
    """`rbjax trace`."""
    from rbjax import plots
    from rbjax.reports.style import FORMATS

    if not options.out:
        raise InputError("trace needs a file to draw to, such as --out arms.gif.")
    drawers = {"histogram": plots.histograms, "ids": plots.following_by_id, "series": plots.over_time}
    kind = choose("kind of figure", options.kind or ("series" if options.replications else "histogram"), drawers)
    problem = _problem(options)
    endings = [*FORMATS, ".gif"] if kind == "histogram" else FORMATS
    ending = choose(f"ending for --kind {kind}", Path(options.out).suffix, endings)
    keywords = _given(options, "arms", "steps", "frames", "replications", "seed")
    traces = {label: rbjax.trace(problem, policy, **keywords) for label, policy in _policies(options).items()}
    draw: Any = plots.histogram_animation if ending == ".gif" else drawers[kind]
    draw(traces, path=options.out)
    show(options.out)


def plot(options: Namespace) -> None:
    """`rbjax plot`."""
    from rbjax.reports import kinds, tables
    from rbjax.reports.style import FORMATS

    saved = rbjax.load_study(options.problem)
    if not any(row["status"] == "ok" for row in saved.rows):
        raise InputError(f"{options.problem} has no finished rows yet. Run its study again to carry on.")
    kind = choose("kind of plot", options.kind or kinds.usual_kind(saved.rows), kinds.KINDS)
    path = Path(options.out or Path(options.problem) / f"{kind}.png").expanduser()
    table = saved.compare(options.quantity or "gap", transpose=options.transpose)
    texts = {".md": table.to_markdown, ".html": table.to_html, ".csv": lambda: tables.as_csv(saved.rows)}
    texts[".tex"] = lambda: table.to_latex(options.caption, options.label)
    if (ending := choose("file ending", path.suffix, [*FORMATS, *texts])) in texts:
        storage.write_text(path, texts[ending]())
    else:
        saved.plot(kind, min_arms=options.min_arms or 1, path=path)
    show(path)


def list_instances(options: Namespace) -> None:
    """`rbjax instances`."""
    if options.problem is None:
        if options.out:
            raise InputError("Name the problem to write out: rbjax instances NAME --out FILE.")
        listed = {name: instances.describe(name) for name in instances.BUILT_IN}
        lines = [
            f"{name}\n    {about['summary']}\n"
            + "".join(f"    --set {k}={v}" for k, v in about["parameters"].items() if v is not None)
            for name, about in listed.items()
        ]
        _show(options, listed, "\n".join(line.rstrip() for line in lines))
    elif not options.out:
        show(to_text(_problem(options).to_dict()), end="")
    else:
        logs.require_new(options.out)
        files.save(_problem(options), options.out)
        show(options.out)


def bench(options: Namespace) -> None:
    """`rbjax bench`."""
    from rbjax.studies import throughput

    counts = given(arms=_counts("--arms", options.arms), replications=_counts("--replications", options.replications))
    measured = throughput.measure(_problem(options), **counts, **_given(options, "policy", "engine", "schedule"))
    try:
        _show(options, vars(measured), repr(measured))
    finally:
        if options.out:
            measured.export(Path(options.out).expanduser())


COMMANDS = {
    action.__name__: action for action in (simulate, study, analyze, act, limit, slack, index, tune, trace, plot, bench)
}
COMMANDS |= {"instances": list_instances, "from-log": from_log}
