"""The table for a paper: one quantity, with a line for each policy and a column for each N."""

import html
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rbjax.errors import choose
from rbjax.estimation.rows import Row, instance_of
from rbjax.reports import tables


class _Quantity(NamedTuple):
    """Its `name` in a caption, and how it is found from a row and a gap."""

    name: str
    of: Callable[[Row, float], float]
    is_loss: bool = True


QUANTITIES = {
    "gap": _Quantity("gap", lambda row, gap: gap),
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

    def text(self) -> str:
        """Such as 4.712(35)e-5."""
        return self.value + f"({self.error})" * bool(self.error) + f"e{self.power}" * (self.power is not None)


class _Slot(NamedTuple):
    """A place in the table, with its `row` if it has one."""

    row: Row | None
    is_best: bool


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


def _needs_powers(column: Sequence[_Slot], quantity: _Quantity) -> bool:
    """If one number in a column needs a power of ten, all get one, so that they can be compared at a glance."""
    powers = (_entry(slot.row, quantity, with_power=True).power for slot in column)
    return any(power is not None and power not in _PLAIN_POWERS for power in powers)


def _entry(row: Row | None, quantity: _Quantity, with_power: bool) -> _Entry:
    if row is None or row["status"] != "ok":
        return _Entry("" if row is None else row["status"])
    if row["convergence"] == "failed":
        return _Entry("not converged")
    value, end = quantity.of(row, row["gap"]), quantity.of(row, row["gap_high"])
    if quantity.is_loss and row["gap_low"] <= 0 < end:
        return _upper_limit(end, with_power)
    return _number(value, abs(end - value), with_power)


def _slots(rivals: dict[str, Row], policies: list[str]) -> list[_Slot]:
    best = _best(list(rivals.values()))
    return [_Slot(rivals.get(policy), policy in best) for policy in policies]


def _best(rows: Sequence[Row]) -> list[str]:
    """Among rivals: the policy with the least gap, and those that cannot be told from it."""
    usable = [row for row in rows if row["status"] == "ok" and row["convergence"] != "failed"]
    if len(rows) < 2 or not usable:
        return []
    first = min(usable, key=lambda row: row["gap"])

    def is_behind(row: Row) -> bool:
        noise = math.hypot(*(each["gap_high"] - each["gap"] for each in (row, first)))
        return row["gap"] - first["gap"] > (0 if math.isnan(noise) else noise)

    return [row["policy"] for row in usable if not is_behind(row)]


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
        policies, sizes = list(dict.fromkeys(row["policy"] for row in rows)), sorted({row["arms"] for row in rows})
        rivals: dict[str, dict[int, dict[str, Row]]] = {}
        for row in rows:
            rivals.setdefault(instance_of(row), {size: {} for size in sizes})[row["arms"]][row["policy"]] = row
        labels = (policies, [f"{size:,}" for size in sizes])
        self._lines, self._columns = labels[transpose], labels[not transpose]
        self._corner, self._blocks = "N" if transpose else "policy, N =", dict[str, list[list[_Slot]]]()
        for instance, by_size in rivals.items():
            by_column = [_slots(each, policies) for each in by_size.values()]
            self._blocks[instance] = by_column if transpose else list(map(list, zip(*by_column, strict=True)))
        columns = zip(*itertools.chain(*self._blocks.values()), strict=True)
        self._with_power = [_needs_powers(column, self._quantity) for column in columns]

    def _entries(self, line: list[_Slot]) -> list[_Entry]:
        return [
            _entry(slot.row, self._quantity, with_power)._replace(is_best=slot.is_best)
            for slot, with_power in zip(line, self._with_power, strict=True)
        ]

    def _grid(self, plain: Callable[[str], str], shown: Callable[[_Entry], str]) -> tables.Grid:
        """With a first column of instances if there are several."""
        grid = [["problem", plain(self._corner), *map(plain, self._columns)]]
        for instance, block in self._blocks.items():
            for label, entries in zip(self._lines, map(self._entries, block), strict=True):
                grid.append([plain(instance) * (label == self._lines[0]), plain(label), *map(shown, entries)])
        return [line[len(self._blocks) < 2 :] for line in grid]

    def _heading(self, mark: str) -> str:
        where = f" on {next(iter(self._blocks))}" if len(self._blocks) == 1 else ""
        return f"{self._quantity.name}{where}. Brackets: 95% ± in the last digits. {mark}: best, or tied with it."

    def to_text(self) -> str:
        """In aligned columns, where * marks the best."""
        return (
            f"{self._heading('*')}\n{tables.as_text(self._grid(str, lambda entry: entry.text() + '*' * entry.is_best))}"
        )

    def __repr__(self) -> str:
        return self.to_text()

    def to_markdown(self) -> str:
        """The best is in bold."""

        def shown(entry: _Entry) -> str:
            return ("**{}**" if entry.is_best else "{}").format(tables.in_markdown(entry.text()))

        header, *body = self._grid(tables.in_markdown, shown)
        rule = ["---"] * (len(header) - len(self._columns)) + ["---:"] * len(self._columns)
        return "".join(f"| {' | '.join(line)} |\n" for line in [header, rule, *body])

    def to_html(self) -> str:
        """The best is in bold."""
        grid = self._grid(
            html.escape,
            lambda entry: ("<strong>{}</strong>" if entry.is_best else "{}").format(html.escape(entry.text())),
        )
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
            "$N$" if self._corner == "N" else r"Policy \hfill $N={}$",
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


def _in_latex(entry: _Entry) -> str:
    """Two cells, which meet at the decimal point."""
    if not any(map(str.isdigit, entry.value)):
        return rf"\multicolumn{{2}}{{c}}{{{entry.value}}}"
    whole, point, decimals = entry.value.replace("< ", "{<}\\,").partition(".")
    rest = (
        point
        + decimals
        + f"({entry.error})" * bool(entry.error)
        + rf"{{\times}}10^{{{entry.power}}}" * (entry.power is not None)
    )
    bold = r"{{\boldmath${}$}}" if entry.is_best else "${}$"
    return " & ".join(bold.format(part) if part else "" for part in (whole, rest))
