"""Fits a study's rows: for each problem and policy, the law that its gap follows, with its constant and exponent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from rbjax.errors import whole_number
from rbjax.estimation import laws
from rbjax.estimation.rows import Row, curves, instance_columns

_NUMBERS = ("exponent", "exponent_se", "constant", "constant_se", "lack_of_fit", "fit_p_value")
_NEAR_ZERO = "the gap cannot be told from zero"


def why_left_out(row: Row) -> str | None:
    """Why a row is no point of a fit, if it is none."""
    if row["status"] != "ok":
        return "no result"
    if row["convergence"] == "failed":
        return "convergence failed"
    if not row["gap_se"] > 0:
        return "no error bar"
    if not (row["gap_low"] > 0 and row["gap"] > 0):
        return _NEAR_ZERO
    return "rel_error was not reached" if row["precision"] == "capped" else None


def checked_min_arms(min_arms: object) -> int:
    """The least N of a fit, as the user gave it."""
    return whole_number("min_arms", min_arms, 0, 10**18)


def fit(rows: Sequence[Row], min_arms: int = 1) -> list[dict[str, Any]]:
    """One fit for each curve, with the `limit` of √N·gap if the study found it."""
    min_arms = checked_min_arms(min_arms)
    return [
        instance_columns(curve[0])
        | {"policy": policy}
        | _fit([row for row in curve if row["arms"] >= min_arms])
        | _limit(curve)
        for (_, policy), curve in curves(rows).items()
    ]


def _limit(curve: list[Row]) -> dict[str, float]:
    found = {name: curve[0].get(name) for name in ("limit", "limit_se")}
    return {name: value if isinstance(value, float) else math.nan for name, value in found.items()}


def _fit(rows: list[Row]) -> dict[str, Any]:
    used = [row for row in rows if not why_left_out(row)]
    notes = [f"N = {row['arms']:,} is left out: {reason}." for row in rows if (reason := why_left_out(row))]
    result: dict[str, Any] = {"law": laws.UNCLEAR} | dict.fromkeys(_NUMBERS, math.nan)
    if len(used) < 2:
        notes.append("A fit needs two values of N.")
    else:
        below = [row for row in rows if why_left_out(row) == _NEAR_ZERO]
        ceilings = [max(row["gap"], 0) + 2 * row["gap_se"] for row in below]
        arms, gaps, errors = np.array([(row["arms"], row["gap"], row["gap_se"]) for row in used], float).T
        found = laws.find_law(
            laws.Points(arms, gaps, errors, np.array([row["arms"] for row in below]), np.array(ceilings))
        )
        numbers = (*found.exponent, *found.constant, *_misfit_of_a_straight_line(arms, gaps, errors))
        result = {"law": found.law} | dict(zip(_NUMBERS, numbers, strict=True))
    return result | {"points": len(used), "note": " ".join(notes)}


def _misfit_of_a_straight_line(arms: np.ndarray, gaps: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """χ² for each degree of freedom, and its p-value, for a power law with no bend."""
    if not (dof := len(arms) - 2):
        return math.nan, math.nan
    weights = gaps / errors
    design, values = np.vander(np.log(arms), 2) * weights[:, None], np.log(gaps) * weights
    misfit = float(np.sum((values - design @ np.linalg.lstsq(design, values)[0]) ** 2))
    return misfit / dof, float(special.chdtrc(dof, misfit))
