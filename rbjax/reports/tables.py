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
from rbjax.estimation.estimates import with_error
from rbjax.estimation.rows import Row, as_columns

Grid = list[list[str]]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}"}
_LATEX |= {">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "α": r"$\alpha$", "√": r"$\surd$", "·": r"$\cdot$", "−": "$-$"}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
_LAWS = {
    laws.INVERSE_SQRT: "constant/√N",
    laws.POWER: "constant·N^exponent",
    laws.EXPONENTIAL: "exp(−constant·N)",
    laws.LEVELS_OFF: "levels off at constant",
    laws.UNCLEAR: "unclear",
}


def results(rows: Sequence[Row]) -> Grid:
    """The table of results, with a line for each row."""
    header = ["problem", "policy", "N", "reward", "gap", "√N·gap", "reward/bound", "runs", "engine", "convergence"]
    return [header, *([row["problem"], row["policy"], f"{row['arms']:,}", *_measured(row)] for row in rows)]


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
    grid = [["problem", "policy", "law", *numbers, "note"]]
    for fit in fitted:
        texts = (with_error(fit[name], fit[f"{name}_se"]).replace("nan", "") for name in numbers)
        grid.append([fit["problem"], fit["policy"], _LAWS[fit["law"]], *texts, fit["note"]])
    return grid


def differences(pairs: Sequence[Row]) -> Grid:
    """The table of paired differences."""
    grid = [["problem", "N", "policy", "less", "reward difference"]]
    for pair in pairs:
        text = with_error(pair["difference"], pair["high"] - pair["difference"])
        flag = "" if pair["converged"] else " (convergence failed)"
        grid.append([pair["problem"], f"{pair['arms']:,}", pair["policy"], pair["other"], text + flag])
    return grid


def as_text(grid: Grid) -> str:
    """In aligned columns."""
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in grid)


def as_markdown(grid: Grid) -> str:
    """As a Markdown table."""
    lines = [[re.sub(r"([\\`*_\[\]<>|$~&])", r"\\\1", _one_line(cell)) for cell in line] for line in grid]
    lines.insert(1, ["---"] * len(grid[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_latex(grid: Grid) -> str:
    """As a LaTeX tabular."""
    header, *body = (
        " & ".join(_one_line(cell).translate(str.maketrans(_LATEX)) for cell in line) + r" \\" for line in grid
    )
    lines = [r"\begin{tabular}{" + "l" * len(grid[0]) + "}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_html(grid: Grid) -> str:
    """As an HTML table that notebooks do not typeset."""
    lines = (
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in line)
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
