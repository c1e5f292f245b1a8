"""The kinds of figure that a study has, and which one suits it."""

from collections.abc import Sequence

from rbjax.estimation.rows import Row, curves, instance_of, title, varied

AGAINST_ARMS = {
    "gap": "gap to the LP bound",
    "semilog": "gap to the LP bound",
    "ratio": "reward / LP bound",
    "scaled": "√N · gap",
}
KINDS = (*AGAINST_ARMS, "cdf", "budget", "steps", "groups")
MOST_PANELS = 12
_FEWEST_FOR_A_CDF = 5


def varied_budget(rows: Sequence[Row]) -> str | None:
    """The column that holds the budget, if the study varies it."""
    return next((name for name in varied(rows) if name in ("budget_fraction", "budget", "alpha")), None)


def apart_from_budget(row: Row, budget: str | None) -> str:
    """The title of the row's instance, leaving out that column."""
    others = {name: value for name, value in row.get("parameters", {}).items() if name != budget}
    return title(row["problem"], others)


def usual_kind(rows: Sequence[Row]) -> str:
    """The one that shows what the study varies."""
    budget, has_sizes = varied_budget(rows), any(len(curve) > 1 for curve in curves(rows).values())
    instances = len({apart_from_budget(row, budget) for row in rows})
    if instances > MOST_PANELS or (instances >= _FEWEST_FOR_A_CDF and not has_sizes):
        return "cdf"
    if budget and (not has_sizes or len(set(map(instance_of, rows))) > MOST_PANELS):
        return "budget"
    return "steps" if not has_sizes and any("reward_by_step" in row for row in rows) else "gap"
