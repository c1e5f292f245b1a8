"""A study's rows as text, Markdown, LaTeX, HTML and CSV. Users' labels stay plain text in each."""

import csv
import html
import io
import math
import re
from collections.abc import Sequence
from typing import Any

from rbjax import storage
from rbjax.estimation import laws
from rbjax.estimation.estimates import as_range, with_error
from rbjax.estimation.rows import Row, as_columns, value_text, varied
from rbjax.reports import latex

Grid = list[list[str]]

_ENDS = ("low", "low_se", "high", "high_se")
_LAWS = {
    laws.INVERSE_SQRT: "constant/√N",
    laws.POWER: "constant·N^exponent",
    laws.EXPONENTIAL: "exp(−constant·N)",
    laws.LEVELS_OFF: "levels off at constant",
    laws.UNCLEAR: "unclear",
}


def results(rows: Sequence[Row]) -> Grid:
    """The table of results, with a line for each row."""
    header = ["policy", "N", "reward", "gap", "√N·gap", "reward/bound", "runs", "engine", "convergence"]
    grid = [header, *([row["policy"], f"{row['arms']:,}", *_measured(row)] for row in rows)]
    if any("true_gap" in row for row in rows):
        for line, text in zip(grid, ["true gap", *map(_true_gap, rows)], strict=True):
            line.insert(4, text)
    grid = _with_instances(rows, grid)
    return [line[:-1] for line in grid] if all(line[-1] == "not_applicable" for line in grid[1:]) else grid


def _with_instances(rows: Sequence[Row], grid: Grid) -> Grid:
    """A grid with a line for each of `rows`, behind columns for the problem and for each parameter that varies."""
    names = ["problem", *varied(rows)]
    labels = [names, *([value_text(row.get(name, "")) for name in names] for row in rows)]
    return [[*label, *line] for label, line in zip(labels, grid, strict=True)]


def _measured(row: Row) -> list[str]:
    if row["status"] != "ok":
        return [""] * 6 + [row["status"]]
    bound, root, error = row["upper_bound"], math.sqrt(row["arms"]), row["gap_high"] - row["gap"]
    if row["convergence"] == "failed":
        ends = [
            (end, bound - end, root * (bound - end), end / (bound or math.nan))
            for end in (row["reward_min"], row["reward_max"])
        ]
        numbers = ["{:.5g} to {:.5g}".format(*sorted(pair)) for pair in zip(*ends, strict=True)]
    else:
        numbers = [with_error(row["reward"], error), with_error(row["gap"], error)]
        numbers += [with_error(root * row["gap"], root * error), f"{row['ratio']:.5f}"]
    precision = f", {row['precision']}" if row["precision"] in ("capped", "zero") else ""
    return [*numbers, f"{row['replications']:,}", row["engine"], row["convergence"] + precision]


def _true_gap(row: Row) -> str:
    return with_error(row["true_gap"], row["gap_high"] - row["gap"]) if "true_gap" in row else ""


def law_text(fit: Row) -> str:
    """The law that a curve follows, with its constant."""
    constant, exponent = f"{fit['constant']:.3g}", f"{fit['exponent']:.2f}".replace("-", "−")
    return {
        laws.INVERSE_SQRT: f"{constant}/√N",
        laws.POWER: f"{constant}·N^{exponent}",
        laws.EXPONENTIAL: f"∝ exp(−{constant}·N)",
        laws.LEVELS_OFF: f"levels off at {constant}",
        laws.UNCLEAR: "law unclear",
    }[fit["law"]]


def fits(fitted: Sequence[Row]) -> Grid:
    """The table of fits. Its errors are standard errors."""
    numbers = ["constant", "exponent", *["limit"] * any(math.isfinite(fit["limit"]) for fit in fitted)]
    grid = [["policy", "law", *numbers, "points", "evidence"]]
    for fit in fitted:
        texts = (with_error(fit[name], fit[f"{name}_se"]).replace("nan", "") for name in numbers)
        grid.append([fit["policy"], _LAWS[fit["law"]], *texts, str(fit["points"]), _evidence(fit)])
    return _with_instances(fitted, grid)


def true_constants(fitted: Sequence[Row]) -> Grid:
    """For fits that have a slack: that, and their constant less it. Its errors are standard errors."""
    grid = [["policy", "√N·(bound − optimum)", "√N·(optimum − policy)"]]
    for fit in fitted:
        slack, own = ([fit[f"{name}_{end}"] for end in _ENDS] for name in ("slack", "true_constant"))
        grid.append([fit["policy"], as_range(*slack), as_range(*own) if math.isfinite(own[0]) else ""])
    return _with_instances(fitted, grid)


def _evidence(fit: Row) -> str:
    """How far a law is known to hold, or what would settle an unclear one."""
    if fit["checked_to"] > 0:
        return "theory" if math.isinf(fit["checked_to"]) else f"up to N = {fit['checked_to']:,.0f}"
    if not (arms := fit["settling_arms"]) > 0:
        return ""
    return f"add N = {arms:,}, and perhaps more" if fit["needs_more"] else f"N = {arms:,} would settle it"


def differences(pairs: Sequence[Row]) -> Grid:
    """The table of paired differences."""
    grid = [["N", "policy", "less", "reward difference"]]
    for pair in pairs:
        text = with_error(pair["difference"], pair["high"] - pair["difference"])
        flag = "" if pair["converged"] else " (convergence failed)"
        grid.append([f"{pair['arms']:,}", pair["policy"], pair["other"], text + flag])
    return _with_instances(pairs, grid)


def as_text(grid: Grid) -> str:
    """In aligned columns."""
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in grid)


def in_markdown(text: str) -> str:
    """As Markdown that prints that very text."""
    return re.sub(r"([\\`*_\[\]<>|$~&])", r"\\\1", _one_line(text))


def in_latex(text: str) -> str:
    """As LaTeX that prints that very text."""
    return latex.escaped(_one_line(text))


def as_html(grid: Grid) -> str:
    """As an HTML table that notebooks do not typeset."""
    return html_table([list(map(html.escape, line)) for line in grid])


def html_table(grid: Grid) -> str:
    """The same for cells that are HTML already."""
    lines = (
        "".join(f"<{tag}>{cell}</{tag}>" for cell in line)
        for tag, line in zip(["th"] + ["td"] * (len(grid) - 1), grid, strict=True)
    )
    return '<table class="tex2jax_ignore mathjax_ignore">' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def as_csv(rows: Sequence[Row]) -> str:
    """With every column, and numbers in full."""
    text, rows = io.StringIO(), as_columns(rows)
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = " ".join(value)
    if isinstance(value, list | dict):
        return storage.to_json(value, indent=None)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # A spreadsheet would run it as a formula.
    return "" if isinstance(value, float) and math.isnan(value) else value


def _one_line(text: str) -> str:
    return " ".join(text.split())
