"""The reward at each step of a timed problem."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rbjax import storage
from rbjax.errors import InputError
from rbjax.estimation.rows import Row, curves
from rbjax.reports import style


def by_step(rows: Sequence[Row], path: storage.PathLike | None) -> Figure:
    """One panel for each problem, with each policy at its largest N."""
    largest = [curve[-1] for curve in curves([row for row in rows if row.get("reward_by_step")]).values()]
    if not largest:
        raise InputError("A figure by step needs a problem with a horizon or a discount. Use trace for others.")
    problems = list(dict.fromkeys(row["problem"] for row in largest))
    figure, panels = style.panels(len(problems), size=(5.4, 4.0))
    for axes, problem in zip(panels, problems, strict=True):
        entries: dict[str, Any] = {}
        for number, row in enumerate(row for row in largest if row["problem"] == problem):
            reward, error = np.array(row["reward_by_step"]), 1.96 * np.array(row["reward_by_step_se"])
            [entries[row["policy"]]] = axes.plot(reward, **style.line(number))
            axes.fill_between(
                range(len(reward)), reward - error, reward + error, color=style.line(number)["color"], alpha=0.2
            )
        [entries["LP"]] = axes.plot(row["lp_reward_by_step"], color=style.GUIDE, linestyle="--")
        axes.set(xlabel="step", ylabel="reward per arm")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        style.title(axes, f"{problem}, N = {row['arms']:,}")
        style.legend(axes, entries)
    return style.saved(figure, path)
