"""The table for a paper: one quantity, with a line for each policy and a column for each N."""

import html
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rbjax.errors import InputError, choose
from rbjax.estimation.rows import Row, gathered, instance_of, key_of
from rbjax.reports import tables


class _Quantity(NamedTuple):
    """Its `name` in a caption, and how it is found from a row and a gap."""

    name: str
    of: Callable[[Row, float], float]
    is_loss: bool = True


QUANTITIES = {
    "gap": _Quantity("gap", lambda row, gap: gap),
    "true_gap": _Quantity("true gap", lambda row, gap: gap - row["upper_bound"] + row.get("optimum", math.nan)),
    "scaled": _Quantity("√N·gap", lambda row, gap: math.sqrt(row["arms"]) * gap),
    "total_gap": _Quantity("N·gap", lambda row, gap: row["arms"] * gap),
    "reward": _Quantity("reward", lambda row, gap: row["upper_bound"] - gap, is_loss=False),
    "ratio": _Quantity("reward/bound", lambda row, gap: 1 - gap / (row["upper_bound"] or math.nan), is_loss=False),
}
_MOST_DECIMALS = 6
_PLAIN_POWERS = range(-3, 5)  # Numbers of these sizes need no power of ten.


class _Entry(NamedTuple):
    """A `value`, with the `error` in its last digits and any `power` of ten, or a text that stands for it."""

    value: str
    error: str = ""
    power: int | None = None
    is_best: bool = False

    def marked(self, plain: Callable[[str], str], best: str) -> str:
        """Such as 4.712(35)e-5, made `plain`. The best is put into the pattern `best`."""
        text = plain(self.value + f"({self.error})" * bool(self.error) + f"e{self.power}" * (self.power is not None))
        return best.format(text) if self.is_best else text


def _number(value: float, error: float, with_power: bool) -> _Entry:
    """To the second digit of the error, which follows in brackets."""
    size = max(abs(value), error if error > 0 else 0)
    if not math.isfinite(value) or not size:
        return _Entry("0" if value == 0 else "n/a")
    power = math.floor(math.log10(size)) if with_power else None
    value, error = value / 10.0 ** (power or 0), error / 10.0 ** (power or 0)
    if not error > 0:
        return _Entry(f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}", power=power)
    decimals = min(max(1 - math.floor(math.log10(1.011 * error)), 0), _MOST_DECIMALS)
    return _Entry(f"{value:.{decimals}f}", str(math.ceil(round(error * 10**decimals, 6))), power)


def _upper_limit(end: float, with_power: bool) -> _Entry:
    """Rounded up to two digits."""
    power = math.floor(math.log10(end)) if with_power else None
    end /= 10.0 ** (power or 0)
    decimals = 1 - math.floor(math.log10(end))
    return _Entry(f"< {math.ceil(end * 10**decimals) / 10**decimals:.{max(decimals, 0)}f}", power=power)


def _needs_powers(column: Sequence[Row], quantity: _Quantity) -> bool:
    """If one number in a column needs a power of ten, all get one, so that they can be compared at a glance."""
    powers = (_entry(row, quantity, with_power=True).power for row in column)
    return any(power is not None and power not in _PLAIN_POWERS for power in powers)


def _entry(row: Row, quantity: _Quantity, with_power: bool) -> _Entry:
    if row["status"] != "ok":
        return _Entry(row["status"])
    if row["convergence"] == "failed":
        return _Entry("not converged")
    value, end = quantity.of(row, row["gap"]), quantity.of(row, row["gap_high"])
    if quantity.is_loss and quantity.of(row, row["gap_low"]) <= 0 < end:
        return _upper_limit(end, with_power)
    return _number(value, abs(end - value), with_power)


def _best(rows: Sequence[Row]) -> list[Row]:
    """Among rivals: the row with the least gap, and those that cannot be told from it."""
    usable = [row for row in rows if row["status"] == "ok" and row["convergence"] != "failed"]
    if len(rows) < 2 or not usable:
        return []
    first = min(usable, key=lambda row: row["gap"])

    def is_behind(row: Row) -> bool:
        noise = math.hypot(*(each["gap_high"] - each["gap"] for each in (row, first)))
        return row["gap"] - first["gap"] > (0 if math.isnan(noise) else noise)

    return [row for row in usable if not is_behind(row)]


class Comparison:
    """One quantity by policy and N, with a block for each instance. It prints as text, and as HTML in a notebook.

    The digits in brackets are the half-width of the 95% interval, in the last places. The best policy at each N is
    marked, and so is any that cannot be told from it. A gap that cannot be told from zero is given as an upper limit.

    Example:
        >>> study = rbjax.study(rbjax.load("three-state"), "id", [100, 1000], replications=64)
        >>> "toprule" in study.compare("ratio").to_latex(caption="Reward over the bound.", label="tab:ratio")
        True
    """

    def __init__(self, rows: Sequence[Row], quantity: str = "gap", transpose: bool = False) -> None:
        self._quantity = QUANTITIES[choose("quantity", quantity, QUANTITIES)]
        if self._quantity is QUANTITIES["true_gap"] and not any("optimum" in row for row in rows):
            raise InputError("No row has its exact optimum. Study a smaller N, or give true_gap=True (--true-gap).")
        self._instances, self._transpose = list(dict.fromkeys(map(instance_of, rows))), transpose
        policies, sizes = list(dict.fromkeys(row["policy"] for row in rows)), sorted({row["arms"] for row in rows})
        self._lines, self._columns = (sizes, policies) if transpose else (policies, sizes)
        rivals = gathered(rows, lambda row: (instance_of(row), row["arms"]))
        best = {key_of(row) for each in rivals.values() for row in _best(each)}
        self._entries: dict[tuple[str, str, int], _Entry] = {}
        for column in gathered(rows, lambda row: row["policy" if transpose else "arms"]).values():
            with_power = _needs_powers(column, self._quantity)
            for row in column:
                entry = _entry(row, self._quantity, with_power)
                self._entries[key_of(row)] = entry._replace(is_best=key_of(row) in best and entry.value != "n/a")

    def _grid(self, plain: Callable[[str], str], shown: Callable[[_Entry], str]) -> tables.Grid:
        """With a first column of instances if there are several."""
        corner = "N" if self._transpose else "policy, N ="
        grid = [["problem", plain(corner), *(plain(_label(column)) for column in self._columns)]]
        for instance, line in itertools.product(self._instances, self._lines):
            keys = [(instance, each, line) if self._transpose else (instance, line, each) for each in self._columns]
            entries = [self._entries.get(key, _Entry("")) for key in keys]
            grid.append([plain(instance) * (line == self._lines[0]), plain(_label(line)), *map(shown, entries)])
        return [line[len(self._instances) < 2 :] for line in grid]

    def _heading(self, mark: str) -> str:
        where = f" on {self._instances[0]}" if len(self._instances) == 1 else ""
        return f"{self._quantity.name}{where}. Brackets: 95% ± in the last digits. {mark}: best, or tied with it."

    def to_text(self) -> str:
        """In aligned columns, where * marks the best."""
        grid = self._grid(str, lambda entry: entry.marked(str, "{}*"))
        return f"{self._heading('*')}\n{tables.as_text(grid)}"

    def __repr__(self) -> str:
        return self.to_text()

    def to_markdown(self) -> str:
        """The best is in bold."""
        header, *body = self._grid(tables.in_markdown, lambda entry: entry.marked(tables.in_markdown, "**{}**"))
        rule = ["---"] * (len(header) - len(self._columns)) + ["---:"] * len(self._columns)
        return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *body])

    def to_html(self) -> str:
        """The best is in bold."""
        grid = self._grid(html.escape, lambda entry: entry.marked(html.escape, "<strong>{}</strong>"))
        return f"<p>{html.escape(self._heading('Bold'))}</p>{tables.html_table(grid)}"

    def _repr_html_(self) -> str:
        return self.to_html()

    def to_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """A `tabular` for the package booktabs, aligned on the decimal points. The best is in bold.

        With a `caption` or a `label` it is inside a `table`. Those two are LaTeX, and are written as they are given.
        """
        header, *body = self._grid(tables.in_latex, _in_latex)
        labels = len(header) - len(self._columns)
        header[labels - 1 :] = [
            "$N$" if self._transpose else r"Policy \hfill $N={}$",
            *(rf"\multicolumn{{2}}{{c}}{{{name}}}" for name in header[labels:]),
        ]
        lines = [
            rf"\begin{{tabular}}{{{'l' * labels}{'r@{}l' * len(self._columns)}}}",
            r"\toprule",
            " & ".join(header) + r" \\",
        ]
        for number, line in enumerate(body):
            lines += [r"\midrule"] * (number % len(self._lines) == 0) + [" & ".join(line) + r" \\"]
        lines += [r"\bottomrule", r"\end{tabular}"]
        if caption is not None or label is not None:
            text = tables.in_latex(self._heading("Bold")) if caption is None else caption
            marks = [rf"\caption{{{text}}}", *([] if label is None else [rf"\label{{{label}}}"])]
            lines = [r"\begin{table}", r"\centering", *marks, *lines, r"\end{table}"]
        return "\n".join(lines) + "\n"


def _label(name: str | int) -> str:
    return name if isinstance(name, str) else f"{name:,}"


def _in_latex(entry: _Entry) -> str:
    """Two cells, which meet at the decimal point."""
    if not any(map(str.isdigit, entry.value)):
        return rf"\multicolumn{{2}}{{c}}{{{entry.value}}}"
    whole, point, decimals = entry.value.replace("< ", "{<}\\,").partition(".")
    error = f"({entry.error})" if entry.error else ""
    power = "" if entry.power is None else rf"{{\times}}10^{{{entry.power}}}"
    bold = r"{{\boldmath${}$}}" if entry.is_best else "${}$"
    return " & ".join(bold.format(part) if part else "" for part in (whole, point + decimals + error + power))
