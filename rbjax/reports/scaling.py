"""One panel of a study's rows against N."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullFormatter

from rbjax.estimation.fits import slack_in, why_left_out
from rbjax.estimation.rows import Row, gathered, instance_of
from rbjax.reports import kinds, style
from rbjax.reports.tables import law_text

_MOST_WITH_LAWS = 4
_LEAST_SLACK = 1e-6


class Curve(NamedTuple):
    """Some `rows`, with their `label` in the legend and the `number` that sets their look."""

    label: str
    number: int
    rows: list[Row]


def against_arms(axes: Any, in_panel: list[Curve], fits: Sequence[Row], kind: str) -> dict[str, Any]:
    """Draws the curves, and returns the legend's entries."""
    fitted, entries, notes = {(instance_of(fit), fit["policy"]): fit for fit in fits}, {}, dict[str, Any]()
    is_gap, everything = kind in ("gap", "semilog"), [row for curve in in_panel for row in curve.rows]
    for label, number, rows in in_panel:
        rows = sorted(rows, key=lambda row: row["arms"])
        fit, gaps = fitted[instance_of(rows[0]), rows[0]["policy"]], gaps_of(rows)
        arms, bounds = (np.array([row[name] for row in rows], float) for name in ("arms", "upper_bound"))
        if is_gap and np.isfinite(fit["exponent"]) and len(in_panel) <= _MOST_WITH_LAWS:
            label += f" ({law_text(fit)})"
        if kind == "ratio":
            shown = 1 - gaps / np.where(bounds != 0, bounds, np.nan)
        else:
            shown = gaps if is_gap else gaps * arms**0.5
        entries[label] = points(axes, Curve(label, number, rows), arms, shown, notes, limits=kind != "ratio")
        if kind in ("gap", "scaled") and fit["limit"] > 0 and len(in_panel) <= kinds.MOST_PANELS:
            notes |= _limit(axes, arms[[0, -1]], fit["limit"], kind, number)
    if kind in ("gap", "scaled") and len(in_panel) <= kinds.MOST_PANELS:
        by_instance = gathered(in_panel, lambda curve: instance_of(curve.rows[0]))
        for own in by_instance.values():
            colour = style.GUIDE if len(by_instance) == 1 else style.line(own[0].number)["color"]
            notes |= _slack(axes, [row for curve in own for row in curve.rows], kind, colour)
    _scales(axes, everything, kind)
    return entries | (_guide(axes, everything) if kind == "gap" else {}) | notes


def gaps_of(rows: Sequence[Row]) -> np.ndarray:
    """[3, rows]: each gap with the ends of its 95% interval or, if it did not converge, of its range."""
    return np.transpose([
        (row["gap"], row["upper_bound"] - row["reward_max"], row["upper_bound"] - row["reward_min"])
        if row["convergence"] == "failed" else (row["gap"], row["gap_low"], row["gap_high"])
        for row in rows
    ])  # fmt: skip


def points(
    axes: Any, curve: Curve, x: np.ndarray, shown: np.ndarray, notes: dict[str, Any], limits: bool = False
) -> Any:
    """Draws `shown` [3, rows], and adds to `notes` the symbols that need explaining. It returns the line.

    With `limits`, a value that cannot be told from zero is drawn as an upper limit.
    """
    look = style.line(curve.number)
    failed = np.array([row["convergence"] == "failed" for row in curve.rows])
    vanishing = limits & ~failed & (np.fmin(shown[0], shown[1]) <= 0)
    plain, colour = ~failed & ~vanishing, look["color"]
    [line] = axes.plot(x, np.where(plain, shown[0], np.nan), **look)
    errors = np.abs(shown[1:] - shown[0])
    axes.errorbar(x[plain], shown[0, plain], errors[:, plain], fmt="none", color=colour, linewidth=0.8)
    if failed.any():
        axes.plot([x[failed]] * 2, shown[1:, failed], color=colour, linewidth=4, alpha=0.4, solid_capstyle="butt")
        notes["not converged"] = Line2D([], [], color=style.GUIDE, linewidth=4, alpha=0.4)
    if (limited := vanishing & (shown[2] > 0)).any():
        # The arrow hangs from the limit.
        arrow = {"marker": [(0, 0), (0, -1), (-0.22, -0.7), (0, -1), (0.22, -0.7), (0, -1), (0, 0)], "markersize": 22}
        heights = _levelled(shown[2], limited)
        axes.plot(x[limited], heights, **look | {"linewidth": 0})
        axes.plot(x[limited], heights, **look | {"linewidth": 0} | arrow)
        notes["upper limit"] = Line2D([], [], color=style.GUIDE, marker="$↓$", linestyle="none", markeredgewidth=0)
    return line


def _levelled(ends: np.ndarray, limited: np.ndarray) -> list[float]:
    """Neighbouring upper limits all get the height of the highest, which holds for each of them.

    Their own heights fall as the error bars do, by 1/√N, and would pass for a law of the gap.
    """
    stretches = [list(each) for is_limit, each in itertools.groupby(range(len(ends)), limited.__getitem__) if is_limit]
    return [ends[stretch].max() for stretch in stretches for _ in stretch]


def _scales(axes: Any, rows: list[Row], kind: str) -> None:
    axes.set_xscale("linear" if kind == "semilog" else "log")
    axes.set(xlabel="number of arms N", ylabel=kinds.AGAINST_ARMS[kind])
    sizes = sorted({row["arms"] for row in rows})
    if kind == "semilog":
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    elif sizes and sizes[-1] < 30 * sizes[0]:
        # Too narrow a range has too few powers of ten to label.
        ticks = sizes if len(sizes) <= 4 else [sizes[0], sizes[len(sizes) // 2], sizes[-1]]
        axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
        axes.xaxis.set_minor_formatter(NullFormatter())
    if kind == "ratio":
        axes.axhline(1, color=style.GUIDE, linewidth=0.8)
    elif kind == "scaled":
        axes.set_ylim(bottom=min(0, axes.get_ylim()[0]), top=1.1 * axes.get_ylim()[1])
    elif any(row["gap_high"] > 0 or row["gap"] > 0 for row in rows):
        axes.set_yscale("log", nonpositive="clip")
        axes.margins(y=0.1)


def _limit(axes: Any, arms: np.ndarray, limit: float, kind: str, number: int) -> dict[str, Any]:
    """Draws the line that √N·gap tends to, and returns its entry for the legend."""
    heights, label = (limit / np.sqrt(arms), "/√N") if kind == "gap" else (limit + 0 * arms, "")
    [line] = axes.plot(arms, heights, color=style.line(number)["color"], linewidth=3, alpha=0.2)
    return {f"limit {limit:.3g}{label}": line}


def _slack(axes: Any, rows: list[Row], kind: str, colour: str) -> dict[str, Any]:
    """Draws the bound less the optimum, below which no gap can lie: its limit, and its value where that is exact."""
    sizes, entries, power = np.array(sorted({row["arms"] for row in rows}), float), {}, 0.5 * (kind == "scaled")
    low, _, high, _ = slack_in(rows[0]).values()
    if ends := sorted({end for end in (low, high) if 0 < end < np.inf}):
        heights = np.outer(sizes ** (power - 0.5), ends)
        line, *_ = axes.plot(sizes, heights, color=colour, linewidth=0.8, zorder=1)
        axes.fill_between(sizes, heights[:, 0], heights[:, -1], color=colour, alpha=0.2, linewidth=0)
        sign, text = "≤ " * (low == 0) + "≥ " * (high == np.inf), "–".join(dict.fromkeys(f"{end:.3g}" for end in ends))
        entries[f"slack {sign}{text}{'/√N' * (kind == 'gap')}"] = line
    exact = {row["arms"]: row["upper_bound"] - row["optimum"] for row in rows if "optimum" in row}
    # What is left of a slack that the optimum's last digits cannot show would stretch a log axis for nothing.
    if exact := {arms: each for arms, each in exact.items() if each > _LEAST_SLACK * abs(rows[0]["upper_bound"])}:
        shown = [each * arms**power for arms, each in exact.items()]
        [entries["exact slack"]] = axes.plot(list(exact), shown, ".", color=colour, markersize=4)
    return entries


def _guide(axes: Any, rows: list[Row]) -> dict[str, Any]:
    """A line that falls as 1/√N beside the gaps that were measured, unless a limit or the slack shows that already."""
    usable = [row for row in rows if not why_left_out(row)]
    sizes = {row["arms"] for row in usable}
    if len(sizes) < 2 or any(row.get("limit") or row.get("slack_low") for row in rows):
        return {}
    arms, first = np.array([min(sizes), max(sizes)], float), min(sizes)
    height = 0.6 * np.sqrt(first) * min(row["gap"] for row in usable if row["arms"] == first)
    return {"1/√N": axes.plot(arms, height / np.sqrt(arms), color=style.GUIDE, linewidth=0.8)[0]}
