"""The figures of studies and of `rbjax bench`. Each sorts the rows into curves, and draws one panel at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rbjax import storage
from rbjax.errors import InputError
from rbjax.estimation.estimates import critical
from rbjax.estimation.rows import Row, curves, gathered, instance_of
from rbjax.reports import kinds, scaling, style
from rbjax.reports.scaling import Curve


def draw(rows: Sequence[Row], fits: Sequence[Row], kind: str, ax: Any, path: storage.PathLike | None) -> Figure:
    """The figure of that kind, from the rows that have a result."""
    rows = [row for row in rows if row["status"] == "ok"]
    largest = [curve[-1] for curve in curves(rows).values()]
    one_panel: Callable[[Any, list[Curve]], dict[str, Any]]
    if kind in kinds.AGAINST_ARMS:
        panels, one_panel = _panels(rows, instance_of, ax), partial(scaling.against_arms, fits=fits, kind=kind)
    elif kind == "cdf":
        heading = f"{len(set(map(instance_of, rows))):,} instances{_size(largest)}"
        panels, one_panel = _panels(largest, lambda _: heading, ax), _cdf
    elif kind == "budget":
        if (budget := kinds.varied_budget(rows)) is None:
            raise InputError("A figure by budget needs several budgets. Give the study budget_fractions or budgets.")
        panels = _panels(largest, lambda row: f"{kinds.apart_from_budget(row, budget)}, N = {row['arms']:,}", ax)
        one_panel = partial(_against_budget, budget=budget)
    else:
        if not (timed := [row for row in largest if "reward_by_step" in row]):
            raise InputError("A figure by step needs a problem with a horizon or a discount. Use trace for others.")
        panels, one_panel = _panels(timed, lambda row: f"{instance_of(row)}, N = {row['arms']:,}", ax), _by_step
    figure, all_axes = style.panels(len(panels), ax)
    for axes, (heading, in_panel) in zip(all_axes, panels.items(), strict=True):
        entries = one_panel(axes, in_panel)
        axes.grid(alpha=0.25, linewidth=0.5)
        style.title(axes, heading)
        style.legend(axes, entries)
    return style.saved(figure, path)


def _size(rows: Sequence[Row]) -> str:
    return f", N = {rows[0]['arms']:,}" if len({row["arms"] for row in rows}) == 1 else ", each at its largest N"


def _panels(rows: Sequence[Row], title_of: Callable[[Row], str], ax: Any) -> dict[str, list[Curve]]:
    """A panel for each title that the rows have, with a curve for each policy.

    One panel holds them all if there is one policy, if there are very many titles, or if the user gave one set of axes.
    """
    found = gathered(rows, lambda row: (title_of(row), row["policy"]))
    titles, policies = (list(dict.fromkeys(key[part] for key in found)) for part in (0, 1))
    by_policy = [Curve(policy, policies.index(policy), each) for (_, policy), each in found.items()]
    if len(titles) > kinds.MOST_PANELS:
        return {f"{len(titles):,} instances": by_policy}
    if len(titles) > 1 and (len(policies) == 1 if ax is None else np.size(ax) == 1):
        labels = [title if len(policies) == 1 else f"{title}, {policy}" for title, policy in found]
        by_label = [Curve(labels[number], number, each) for number, each in enumerate(found.values())]
        return {", ".join(policies): by_label}
    return gathered(by_policy, lambda curve: title_of(curve.rows[0])) or {"no results": []}


def _cdf(axes: Any, in_panel: list[Curve]) -> dict[str, Any]:
    entries = {}
    for label, number, rows in in_panel:
        ratios = np.sort([row["ratio"] for row in rows if row["convergence"] != "failed" and np.isfinite(row["ratio"])])
        left_out = f" ({len(rows) - len(ratios)} left out)" * (len(ratios) < len(rows))
        shares, marked = np.linspace(0, 1, len(ratios) + 1), max(1, len(ratios) // 4)
        [entries[label + left_out]] = axes.step(
            np.r_[ratios[:1], ratios], shares[: 2 * len(ratios)], where="post",
            markevery=(1 + number * marked // len(in_panel), marked), **style.line(number),
        )  # fmt: skip
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set(xlabel="reward / LP bound", ylabel="share of instances at or below", ylim=(0, 1.03))
    return entries


def _against_budget(axes: Any, in_panel: list[Curve], budget: str) -> dict[str, Any]:
    entries, notes = {}, dict[str, Any]()
    for curve in in_panel:
        rows = sorted(curve.rows, key=lambda row: row[budget])
        budgets, bounds = (np.array([row[name] for row in rows], float) for name in (budget, "upper_bound"))
        rewards = bounds - scaling.gaps_of(rows)
        entries[curve.label] = scaling.points(axes, curve._replace(rows=rows), budgets, rewards, notes)
        [notes["LP bound"]] = axes.plot(budgets, bounds, color=style.GUIDE, linewidth=0.8)
    if budget == "budget":
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    label = "active arms" if budget == "budget" else "share of arms that may be active, α"
    axes.set(xlabel=label, ylabel="reward per arm")
    return entries | notes


def _by_step(axes: Any, in_panel: list[Curve]) -> dict[str, Any]:
    entries, notes = {}, {}
    for label, number, [row] in in_panel:
        reward, look = np.array(row["reward_by_step"]), style.line(number)
        error = np.array(row["reward_by_step_se"]) * critical(0.05, max(row["replications"] - 1, 1))
        marked = max(1, len(reward) // 6)
        [entries[label]] = axes.plot(reward, markevery=(number * marked // len(in_panel), marked), **look)
        steps = range(len(reward))
        axes.fill_between(steps, reward - error, reward + error, color=look["color"], alpha=0.2, linewidth=0)
        [notes["the LP's plan"]] = axes.plot(row["lp_reward_by_step"], color=style.GUIDE, linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.set(xlabel="step", ylabel="reward per arm")
    return entries | notes


def speed(rows: Sequence[Row], heading: str, path: storage.PathLike) -> Figure:
    """Arm-steps per second where arms are simulated one by one, and otherwise the time of a step."""
    figure, [axes] = style.panels(1)
    by_arm, entries = all(row["engine"] == "per_arm" for row in rows), {}
    for number, (count, own) in enumerate(gathered(rows, lambda row: row["replications"]).items()):
        points = sorted((row["arms"], row["arm_steps_per_second" if by_arm else "seconds_per_step"]) for row in own)
        label = f"{count:,} replication{'s' * (count > 1)}"
        [entries[label]] = axes.loglog(*zip(*points, strict=True), **style.line(number))
    axes.set(xlabel="number of arms N", ylabel="arm-steps per second" if by_arm else "seconds per replication-step")
    style.title(axes, heading)
    style.legend(axes, entries)
    return style.saved(figure, path)
