"""The figures of who gets what, and of what a plan believes against what it earns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from rbjax import storage
from rbjax.errors import InputError
from rbjax.estimation.estimates import critical
from rbjax.reports import style

if TYPE_CHECKING:
    import pandas

MOST_GROUPS = 30
_MEASURES = {"reward": "reward per arm", "actions": "times served, per arm", "never_served": "share never served"}


def by_group(tables: Mapping[str, "pandas.DataFrame"], heading: str, ax: Any, path: storage.PathLike | None) -> Figure:
    """A panel for each measure, in which each policy's table has a point for each group."""
    first = next(iter(tables.values()))
    if len(first) > MOST_GROUPS:
        raise InputError(f"There are {len(first):,} groups, and a figure can show {MOST_GROUPS}. Merge some.")
    measures, places = [name for name in _MEASURES if name in first], np.arange(len(first))
    size = (style.COLUMN[0], max(style.COLUMN[1], 1 + 0.08 * len(first) * (1 + len(tables))))
    figure, all_axes = style.panels(len(measures), ax, size=size, sharey=True)
    for axes, measure in zip(all_axes, measures, strict=True):
        entries = {}
        for number, (policy, table) in enumerate(tables.items()):
            errors = table[f"{measure}_se"] * critical(0.05, max(int(table.replications.iloc[0]) - 1, 1))
            shifted, look = places + 0.7 * ((number + 0.5) / len(tables) - 0.5), _dots(number)
            entries[policy] = axes.errorbar(table[measure], shifted, xerr=errors, elinewidth=0.8, **look).lines[0]
        axes.set_yticks(places, list(map(str, first.group)), parse_math=False, usetex=False)
        axes.set(xlabel=_MEASURES[measure], ylim=(len(first) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.25, linewidth=0.5)
        if axes is all_axes[len(all_axes) // 2]:
            style.title(axes, heading)
            style.legend(axes, entries)
    return style.saved(figure, path)


def believed_against_earned(
    believed: Mapping[str, float],
    earned: Mapping[str, np.ndarray],
    heading: str,
    ax: Any,
    path: storage.PathLike | None,
) -> Figure:
    """For each policy, a point for each model. Points below the diagonal fall short of the belief."""
    figure, [axes] = style.panels(1, ax)
    entries = {}
    for number, (policy, values) in enumerate(earned.items()):
        look = _dots(number)
        axes.plot(np.full(len(values), believed[policy]), values, "_", color=look["color"], alpha=0.5, markersize=9)
        [entries[policy]] = axes.plot(believed[policy], values.mean(), **look)
    low, high = np.quantile(np.concatenate([list(believed.values()), *earned.values()]), [0, 1])
    ends = np.array([low, high]) + 0.05 * (high - low or 1) * np.array([-1, 1])
    [entries["as believed"]] = axes.plot(ends, ends, color=style.GUIDE, linewidth=0.8)
    axes.set(xlabel="reward believed, on the estimate", ylabel="reward earned, on each model", xlim=ends, ylim=ends)
    style.title(axes, heading)
    style.legend(axes, entries)
    return style.saved(figure, path)


def _dots(number: int) -> dict[str, Any]:
    return {name: value for name, value in style.line(number).items() if name != "dashes"} | {"linestyle": "none"}
