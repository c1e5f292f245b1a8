"""The power law gap ≈ C·N^exponent, fitted by weighted least squares on logarithms."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from rbjax.errors import whole_number

Row = Mapping[str, Any]

_POOR_FIT = 0.01


def curves(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    """The rows of each problem and policy, by N."""
    grouped: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        grouped.setdefault((row["problem"], row["policy"]), []).append(row)
    return {key: sorted(curve, key=lambda row: row["arms"]) for key, curve in grouped.items()}


def why_left_out(row: Row) -> str | None:
    if row["status"] != "ok":
        return "no result"
    if row["convergence"] == "failed":
        return "convergence failed"
    if math.isnan(row["gap_se"]):
        return "no error bar"
    if row["gap_low"] <= 0:
        return "the gap cannot be told from zero"
    return "rel_error was not reached" if row["precision"] == "capped" else None


def checked_min_arms(min_arms: object) -> int:
    return whole_number("min_arms", min_arms, 0, 10**18)


def fit(rows: Sequence[Row], min_arms: int = 1) -> list[dict[str, Any]]:
    min_arms = checked_min_arms(min_arms)
    return [
        {"problem": problem, "policy": policy} | _fit([row for row in curve if row["arms"] >= min_arms])
        for (problem, policy), curve in curves(rows).items()
    ]


def _fit(rows: list[Row]) -> dict[str, Any]:
    used = [row for row in rows if not why_left_out(row)]
    notes = [f"N = {row['arms']:,} is left out: {reason}." for row in rows if (reason := why_left_out(row))]
    result = dict.fromkeys(("exponent", "exponent_se", "constant", "lack_of_fit", "fit_p_value"), math.nan)
    if len(used) < 2:
        notes.append("A fit needs two values of N.")
    else:
        arms, gaps, errors = np.array([(row["arms"], row["gap"], row["gap_se"]) for row in used], float).T
        weights, x, y = (gaps / errors) ** 2, np.log(arms), np.log(gaps)
        x_mean, y_mean = np.average(x, weights=weights), np.average(y, weights=weights)
        spread = weights @ (x - x_mean) ** 2
        slope = weights @ ((x - x_mean) * (y - y_mean)) / spread
        misfit, dof = weights @ (y - y_mean - slope * (x - x_mean)) ** 2, len(used) - 2
        if dof:
            result |= {"lack_of_fit": misfit / dof, "fit_p_value": special.chdtrc(dof, misfit)}
        # Points that scatter more than their error bars make the exponent that much less certain.
        se = math.sqrt(max(1, misfit / dof if dof else 1) / spread)
        result |= {"exponent": slope, "exponent_se": se, "constant": math.exp(min(y_mean - slope * x_mean, 700))}
        if result["fit_p_value"] < _POOR_FIT:
            notes.append("The points bend away from a power law; try a larger min_arms.")
    return {name: float(value) for name, value in result.items()} | {"points": len(used), "note": " ".join(notes)}
