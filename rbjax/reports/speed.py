"""The figure of `rbjax bench`."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from rbjax import storage
from rbjax.estimation.rows import Row
from rbjax.reports import style


def speed(rows: Sequence[Row], heading: str, path: storage.PathLike) -> Figure:
    """Arm-steps per second where arms are simulated one by one, and otherwise the time of a step."""
    figure, [axes] = style.panels(1)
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
