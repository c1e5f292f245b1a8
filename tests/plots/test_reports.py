"""Figures, tables, summaries and progress, from made-up rows."""

import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure

import rbjax
from rbjax.reports import kinds
from rbjax.runtime.progress import Progress
from rbjax.studies.study_result import empty_row


def row(policy, arms, gap, error=None, **parameters):
    error = gap / 100 if error is None else error
    numbers = {"upper_bound": 1.0, "reward": 1 - gap, "ratio": 1 - gap, "gap": gap, "gap_se": error / 2}
    numbers |= {"gap_low": gap - error, "gap_high": gap + error, "convergence": "passed", "precision": None}
    others = {"replications": 64, "engine": "counts", "parameters": parameters, **parameters}
    return empty_row("toy", policy, arms, "ok") | numbers | others


def study_of(rows):
    return rbjax.Study(rows, [np.zeros(0)] * len(rows), [], {})


def grid(policies=3, sizes=(100,), **parameters):
    combinations = [dict(zip(parameters, each, strict=True)) for each in itertools.product(*parameters.values())]
    return study_of([
        row(f"policy_{number}", arms, (1 + number + sum(each.values()) / 100) / arms**0.5 / 10, **each)
        for each in combinations for number in range(policies) for arms in sizes
    ])  # fmt: skip


@pytest.mark.parametrize(
    ("study", "kind"),
    [
        (grid(sizes=(10, 100)), "gap"),
        (grid(problem_seed=range(30)), "cdf"),
        (grid(budget_fraction=[0.1, 0.2]), "budget"),
    ],
)
def test_the_usual_figure_shows_what_varies(study, kind):
    assert kinds.usual_kind(study.rows) == kind
    assert study.plot().axes[0].get_xlabel() == study.plot(kind).axes[0].get_xlabel()


def test_the_cdf_and_the_budget_draw_the_rows():
    study = grid(1, problem_seed=range(4))
    line = study.plot("cdf").axes[0].lines[0]
    assert line.get_xdata()[1:].tolist() == sorted(study.table.ratio) and line.get_ydata().tolist() == [
        0,
        0.25,
        0.5,
        0.75,
        1,
    ]
    study = grid(1, budget=[3, 1, 2])
    assert study.plot().axes[0].lines[0].get_xydata() == pytest.approx(
        study.table.sort_values("budget")[["budget", "reward"]].to_numpy()
    )


@pytest.mark.parametrize("kind", ["gap", "semilog", "cdf", "budget"])
def test_a_figure_goes_on_the_users_axes_and_its_legend_covers_no_data(kind):
    figure = Figure(layout="constrained")
    left, right = figure.subplots(1, 2)
    assert grid(4, (10, 100), budget=[1, 2]).plot(kind, ax=right) is figure
    figure.draw_without_rendering()
    assert right.lines and not left.lines and not right.get_legend().get_window_extent().overlaps(right.bbox)


def test_curves_that_coincide_differ_in_look_and_a_vanishing_gap_is_an_upper_limit():
    rows = [row(policy, arms, 1e-3 / arms, 2e-6) for policy in "abcdefgh" for arms in (100, 1000)]
    axes = study_of(rows).plot().axes[0]
    handles = axes.get_legend().legend_handles[:8]
    assert len({each.get_marker() for each in handles}) == len({each.get_color() for each in handles}) == 8
    assert np.isnan(axes.lines[0].get_ydata()[1]) and axes.lines[1].get_xydata().tolist() == [
        [1000, pytest.approx(3e-6)]
    ]


def test_upper_limits_suggest_no_law():
    """Error bars fall as 1/√N, whatever the gap does."""
    sizes = [10**power for power in range(1, 7)]
    axes = study_of([row("a", arms, 10.0 ** -(arms / 30), 1e-4 / arms**0.5) for arms in sizes]).plot().axes[0]
    _, limits, arrows, guide = axes.lines
    assert limits.get_xdata().tolist() == sizes[2:] and guide.get_xdata().tolist() == sizes[:2]
    assert [*limits.get_ydata(), *arrows.get_ydata()] == pytest.approx([1e-4 / 1000**0.5] * 8)


def test_a_column_of_a_table_has_one_notation():
    gaps = {"a": (0.5, 1.8e-3, 4e-6), "b": (0.012, 7.903e-4, 2.7e-6), "c": (2, 1.5, 0.02), "d": (0.1, 0, 2e-3)}
    rows = [each for name, (first, *then) in gaps.items() for each in (row(name, 10, first), row(name, 100, *then))]
    lines = study_of(rows).compare().to_text().replace("*", "").splitlines()[2:]
    assert [line.split(maxsplit=2)[1:] for line in lines] == [
        ["0.5000(50)", "1.8000(40)e-3"],
        ["0.01200(12)", "7.903(27)e-4"],
        ["2.000(20)", "1.500(20)e0"],
        ["0.1000(10)", "< 2.0e-3"],
    ]
    assert study_of(rows).compare(transpose=True).to_text().replace("*", "").splitlines()[2].split()[1:3] == [
        "0.5000(50)",
        "1.200(12)e-2",
    ]


def test_the_summary_says_how_far_a_law_holds_or_what_would_settle_it():
    sizes = [100, 300, 1000, 3000, 10_000]
    curves = {"plain": lambda n: n**-0.5, "bent": lambda n: 0.01 + n**-0.5}
    study = study_of([row(name, n, gap(n), gap(n) / 250) for name, gap in curves.items() for n in sizes])
    plain, bent, _, hint = study.summary().splitlines()[-4:]
    assert "true_gap=True" in hint
    assert plain.endswith("up to N = 10,000")
    assert bent.endswith(f"N = {study.fit().settling_arms[1]:,.0f} would settle it")


TABLE = study_of([
    row("a_1", 10, 0.04712, 0.00035), row("a_1", 10**6, 4.7e-5, 3.1e-6), row("b", 10, 0.0473, 0.0004),
    row("b", 10**6, 1.05e-9, 2e-9), row("c", 10, 0.5, 0.02), row("c", 10**6, 0.3) | {"convergence": "failed"},
])  # fmt: skip


def test_a_table_marks_the_best_and_those_tied_with_it():
    assert TABLE.to_markdown().splitlines()[2:] == [
        r"| a\_1 | **0.04712(35)** | 4.70(31)e-5 |",
        r"| b | **0.04730(40)** | **\< 3.1e-9** |",
        "| c | 0.500(20) | not converged |",
    ]
    assert TABLE.compare("total_gap", transpose=True).to_text().splitlines()[-1].split()[:2] == [
        "1,000,000",
        "47.0(31)",
    ]
    assert TABLE.compare()._repr_html_().count("<strong>") == 3


def test_a_latex_table_is_aligned_on_the_decimal_point():
    text = TABLE.to_latex(caption="Gaps at $N$.", label="tab:gap")
    assert r"a\_1 & {\boldmath$0$} & {\boldmath$.04712(35)$} & $4$ & $.70(31){\times}10^{-5}$ \\" in text
    assert all(part in text for part in (r"{lr@{}lr@{}l}", r"\toprule", r"\caption{Gaps at $N$.}", r"\label{tab:gap}"))
    assert r"\begin{table}" not in TABLE.to_latex()


@pytest.mark.parametrize("study", [grid(7, [10**k for k in range(1, 9)]), grid(3, (10, 100), problem_seed=range(40))])
def test_a_large_study_prints_one_screen(study):
    for number, each in enumerate(study.rows):
        each["warnings"] = [f"Fault {'abcdefg'[number % 7]} at {number}."]
    assert len(repr(study).splitlines()) <= 34 < len(study.rows) < len(study.summary(everything=True).splitlines())


def test_the_time_left_comes_from_the_recent_rate():
    now = [0.0]
    progress = Progress(lambda: now[0])
    progress.begin_part("first", done=0, now=1, rows=3)
    progress.expect(1000)
    progress.foresee(100)
    now[0] = 7  # Setting up and compiling.
    assert progress.status() == "first: 7 s so far, setting up"
    for _ in range(30):
        now[0] += 0.1
        progress.advance(1)
    assert progress.seconds_left() == pytest.approx(107 + 2 * 117)
