"""What a study prints: as much as fits a screen, and what needs attention."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbjax.estimation import laws
from rbjax.estimation.rows import Row, curves, gathered, instance_of
from rbjax.reports import tables
from rbjax.reports.comparison import Comparison

_MOST_ROWS, _MOST_CURVES, _MOST_FITS, _MOST_PAIRS, _MOST_NOTES = 12, 10, 8, 4, 5
_MOST_SIZES = 9


class Section(NamedTuple):
    """One part of a summary, in both the forms in which it is shown."""

    text: str
    html: str

    @classmethod
    def of(cls, title: str, grid: tables.Grid) -> "Section":
        """A table under a title."""
        return cls(f"{title}\n{tables.as_text(grid)}", tables.as_html([[title]]) + tables.as_html(grid))


def sections(rows: Sequence[Row], fits: Sequence[Row], pairs: Sequence[Row], everything: bool) -> list[Section]:
    """The results, the fits and the differences: each in full if it is short, or if `everything` is asked for."""
    found = [_results(rows, everything)]
    if any(len(curve) > 1 for curve in curves(rows).values()):
        in_full = everything or len(fits) <= _MOST_FITS
        found.append(Section.of("Fits (± is a standard error)", tables.fits(fits)) if in_full else _laws(fits))
        found += _true_gaps(fits) if in_full else []
    if pairs and (everything or len(pairs) <= _MOST_PAIRS):
        found.append(Section.of("Paired differences", tables.differences(pairs)))
    return found


def _results(rows: Sequence[Row], everything: bool) -> Section:
    devices = ", ".join(dict.fromkeys(str(row["device"]) for row in rows if row.get("device")))
    if everything or len(rows) <= _MOST_ROWS:
        totals = "totals per arm; " * any("reward_by_step" in row for row in rows)
        return Section.of(f"Results{devices and f' on {devices}'} ({totals}± is a 95% interval)", tables.results(rows))
    if len(curves(rows)) > _MOST_CURVES:
        return _over_instances(rows)
    sizes = sorted({row["arms"] for row in rows})
    shown = {sizes[index] for index in np.linspace(0, len(sizes) - 1, _MOST_SIZES).round().astype(int)}
    table = Comparison([row for row in rows if row["arms"] in shown])
    return Section(table.to_text(), table.to_html())


def _over_instances(rows: Sequence[Row]) -> Section:
    by_policy = gathered((curve[-1] for curve in curves(rows).values()), lambda row: row["policy"])
    grid = [["policy", "N", "results", "least", "lower quartile", "median", "upper quartile", "greatest"]]
    for policy, largest in by_policy.items():
        ratios = [row["ratio"] for row in largest if row["convergence"] != "failed" and np.isfinite(row["ratio"])]
        quartiles = [f"{ratio:.5f}" for ratio in np.quantile(ratios, np.linspace(0, 1, 5))] if ratios else [""] * 5
        size = f"{largest[0]['arms']:,}" if len({row["arms"] for row in largest}) == 1 else "largest"
        grid.append([policy, size, f"{len(ratios):,}", *quartiles])
    return Section.of(f"reward/bound over {len(set(map(instance_of, rows))):,} instances", grid)


def _true_gaps(fits: Sequence[Row]) -> list[Section]:
    """For the curves whose law is C/√N. An instance that has none still shows its slack."""
    shown = []
    for own in gathered((fit for fit in fits if fit["slack_low"] >= 0), instance_of).values():
        shown += [fit for fit in own if fit["true_constant_low"] >= 0] or [{**own[0], "policy": ""}]
    if any(fit["slack_high"] for fit in shown) or (len(set(map(instance_of, fits))) > 1 and shown):
        return [Section.of("True gaps as N grows (± is a standard error)", tables.true_constants(shown))]
    if shown:
        text = "The bound has no slack of order 1/√N, so to that order these are the true gaps."
    elif any(fit["law"] == laws.INVERSE_SQRT for fit in fits):
        text = "These gaps include any slack of the bound itself. true_gap=True (--true-gap) looks for it."
    else:
        return []
    return [Section(text, tables.as_html([[text]]))]


def _laws(fits: Sequence[Row]) -> Section:
    grid = [["policy", "instances by law", "N that would settle the unclear"]]
    for policy, own in gathered(fits, lambda fit: fit["policy"]).items():
        counts = Counter(fit["law"] for fit in own).most_common()
        sizes = sorted({fit["settling_arms"] for fit in own if fit["settling_arms"] > 0})
        span = " to ".join(f"{size:,}" for size in dict.fromkeys(sizes[:1] + sizes[-1:]))
        grid.append([policy, ", ".join(f"{law} {count:,}" for law, count in counts), span])
    return Section.of("Fits", grid if any(line[-1] for line in grid[1:]) else [line[:-1] for line in grid])


def notes(rows: Sequence[Row]) -> list[str]:
    """Each error and warning once for each curve, with the N that it concerns."""
    return [f"{_where(concerned)}: {text}" for (*_, text), concerned in _by_curve(rows).items()]


def attention(rows: Sequence[Row]) -> list[str]:
    """The same in a few lines: those that differ only in their numbers are given once, and the gravest come first."""
    alike: dict[str, list[tuple[str, list[Row]]]] = {}
    for (*_, text), concerned in _by_curve(rows).items():
        alike.setdefault(re.sub(r"-?\d[\d,.e+-]*", "", text), []).append((text, concerned))
    lines = []
    for (text, concerned), *others in sorted(alike.values(), key=lambda same: _gravity(same[0][1][0])):
        more = sum(len(each) for _, each in others)
        lines.append(_where(concerned) + f" (and {more:,} more row{'s' * (more > 1)})" * bool(more) + f": {text}")
    if len(lines) > _MOST_NOTES:
        shown = _MOST_NOTES - 1
        lines[shown:] = [f"There are {len(lines) - shown} more kinds of warning, in the table's column warnings."]
    return lines


def _gravity(row: Row) -> tuple[bool, bool]:
    return row["status"] == "ok", row["convergence"] != "failed"


def _by_curve(rows: Sequence[Row]) -> dict[tuple[str, str, str], list[Row]]:
    found: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        for text in filter(None, [row.get("message"), *row["warnings"]]):
            found.setdefault((instance_of(row), row["policy"], text), []).append(row)
    return found


def _where(rows: list[Row]) -> str:
    return f"{instance_of(rows[0])}, {rows[0]['policy']}, N = " + "; ".join(f"{row['arms']:,}" for row in rows)
