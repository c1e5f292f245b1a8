"""A study's rows against N."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rbjax import storage
from rbjax.errors import choose
from rbjax.estimation.fits import why_left_out
from rbjax.estimation.rows import Row, curves, instance_of
from rbjax.reports import style
from rbjax.reports.tables import law_text

KINDS = {"gap": "optimality gap", "ratio": "reward / LP bound", "scaled": "√N · gap"}
_MOST_PANELS = 12


def against_arms(rows: Sequence[Row], fits: Sequence[Row], kind: str, path: storage.PathLike | None) -> Figure:
    """One panel for each problem or, if there is only one policy or very many problems, one for all."""
    kind, grouped = (choose("kind of plot", kind, KINDS), curves([row for row in rows if row["status"] == "ok"]))
    problems, policies = (list(dict.fromkeys(key[i] for key in grouped)) for i in (0, 1))
    together = len(problems) > 1 and (len(policies) == 1 or len(problems) > _MOST_PANELS)
    titles = [", ".join(policies)] if together else problems or ["no results"]
    fitted = {(instance_of(fit), fit["policy"]): fit for fit in fits}
    figure, panels = style.panels(len(titles), size=(5.4, 4.0))
    for axes, heading in zip(panels, titles, strict=True):
        keys, entries, notes = [key for key in grouped if together or key[0] == heading], {}, dict[str, Any]()
        for key in keys:
            number = problems.index(key[0]) if together and len(policies) == 1 else policies.index(key[1])
            label = key[0] if together and len(policies) == 1 else key[1]
            if kind == "gap" and np.isfinite(fitted[key]["exponent"]) and len(problems) <= _MOST_PANELS:
                label += f" ({law_text(fitted[key])})"
            entries[label] = _curve(axes, grouped[key], kind, number, notes)
            notes |= _limit(axes, grouped[key], fitted[key]["limit"], kind, number)
        axes.set(xscale="log", xlabel="number of arms N", ylabel=KINDS[kind])
        if kind == "gap":
            notes = _guide(axes, [row for key in keys for row in grouped[key]]) | notes
        elif kind == "ratio":
            axes.axhline(1, color=style.GUIDE, linewidth=0.8, linestyle="--")
        else:
            axes.set_ylim(bottom=min(0, axes.get_ylim()[0]), top=1.1 * axes.get_ylim()[1])
        axes.grid(alpha=0.25, linewidth=0.5)
        style.title(axes, heading)
        if entries:
            style.legend(axes, (entries if len(entries) <= _MOST_PANELS else {}) | notes)
    return style.saved(figure, path)


def _curve(axes: Any, rows: list[Row], kind: str, number: int, notes: dict[str, Any]) -> Any:
    """Draws points with 95% intervals, and adds to `notes` the symbols that need explaining."""
    colour = style.line(number)["color"]
    arms, bound = (np.array([row[name] for row in rows], float) for name in ("arms", "upper_bound"))
    failed = np.array([row["convergence"] == "failed" for row in rows])
    gaps = np.array([[row["gap"], row["gap_low"], row["gap_high"]] for row in rows]).T
    gaps[1:, failed] = (bound - np.array([[row["reward_max"], row["reward_min"]] for row in rows]).T)[:, failed]
    shown = {"gap": gaps, "scaled": gaps * np.sqrt(arms), "ratio": 1 - gaps / np.where(bound != 0, bound, np.nan)}[kind]
    vanishing = (kind == "gap") & ~failed & (np.fmin(gaps[0], gaps[1]) <= 0)
    plain = ~failed & ~vanishing
    [line] = axes.plot(arms, np.where(plain, shown[0], np.nan), **style.line(number))
    axes.errorbar(
        arms[plain], shown[0, plain], np.abs(shown[1:] - shown[0])[:, plain], fmt="none", color=colour, capsize=2
    )
    if failed.any():
        look = {"color": colour, "linewidth": 6, "alpha": 0.45, "solid_capstyle": "projecting"}
        notes["range (convergence failed)"] = axes.plot([arms[failed]] * 2, shown[1:, failed], **look)[0]
    if (limited := vanishing & (gaps[2] > 0)).any():
        look = {"color": colour, "marker": "v", "markerfacecolor": "white", "linestyle": "none"}
        [notes["upper limit (may be zero)"]] = axes.plot(arms[limited], gaps[2, limited], **look)
    return line


def _limit(axes: Any, rows: list[Row], limit: float, kind: str, number: int) -> dict[str, Any]:
    """Draws the line that √N·gap tends to, if it is known, and returns its entry for the legend."""
    if kind == "ratio" or not limit > 0:
        return {}
    arms = np.array([rows[0]["arms"], rows[-1]["arms"]], float)
    heights, label = (limit / np.sqrt(arms), "/√N") if kind == "gap" else (limit + 0 * arms, "")
    [line] = axes.plot(arms, heights, color=style.line(number)["color"], linestyle=":", linewidth=1.2)
    return {f"limit at N = ∞: {limit:.3g}{label}": line}


def _guide(axes: Any, rows: list[Row]) -> dict[str, Any]:
    if any(row["gap_high"] > 0 or row["gap"] > 0 for row in rows):
        axes.set_yscale("log")
    usable = [row for row in rows if not why_left_out(row)] or [row for row in rows if row["gap"] > 0]
    if not usable or any(row.get("limit") for row in rows):
        return {}
    arms = np.array([min(row["arms"] for row in rows), max(row["arms"] for row in rows)], float)
    height = 0.6 * min(
        row["gap"] * np.sqrt(row["arms"]) for row in usable if row["arms"] == min(r["arms"] for r in usable)
    )
    return {"1/√N": axes.plot(arms, height / np.sqrt(arms), color=style.GUIDE, linestyle="--", linewidth=1)[0]}


def speed(rows: Sequence[Row], heading: str, path: storage.PathLike) -> Figure:
    """Arm-steps per second where arms are simulated one by one, and otherwise the time of a step."""
    figure, [axes] = style.panels(1, size=(5.4, 4.0))
    by_arm, entries = all(row["engine"] == "per_arm" for row in rows), {}
    for number, count in enumerate(dict.fromkeys(row["replications"] for row in rows)):
        points = [
            (r["arms"], r["arm_steps_per_second" if by_arm else "seconds_per_step"])
            for r in rows
            if r["replications"] == count
        ]
        [entries[f"{count:,} replication{'s' * (count > 1)}"]] = axes.loglog(
            *zip(*sorted(points), strict=True), **style.line(number)
        )
    axes.set(xlabel="number of arms N", ylabel="arm-steps per second" if by_arm else "seconds per replication-step")
    style.title(axes, heading)
    style.legend(axes, entries)
    return style.saved(figure, path)
