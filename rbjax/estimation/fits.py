"""Fits a study's rows: for each problem and policy, the law that its gap follows, with its constant and exponent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from rbjax.errors import whole_number
from rbjax.estimation import laws, settling
from rbjax.estimation.rows import Row, curves, instance_columns

_NUMBERS = ("exponent", "exponent_se", "constant", "constant_se", "lack_of_fit", "fit_p_value")
_KEPT_OF_A_FAR_RUN = ("arms", "gap", "gap_se", "gap_low", "convergence")
_SLACK = ("slack_low", "slack_low_se", "slack_high", "slack_high_se")
_ARMS_IN_THE_LIMIT = 10**12  # So many that no bend is left.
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


def as_far_columns(far: Sequence[Row]) -> dict[str, list[Any]]:
    """What each row of a curve keeps of its far runs."""
    return {f"far_{name}": [row[name] for row in far] for name in _KEPT_OF_A_FAR_RUN}


def checked_min_arms(min_arms: object) -> int:
    """The least N of a fit, as the user gave it."""
    return whole_number("min_arms", min_arms, 0, 10**18)


def fit(rows: Sequence[Row], min_arms: int = 1, *, advises: bool = True) -> list[dict[str, Any]]:
    """One fit for each curve, with the `limit` of √N·gap and the bound's slack if the study found them.

    Only if it `advises` does it look for the N that would settle an unclear law, which takes far longer than the fit.
    """
    min_arms = checked_min_arms(min_arms)
    fitted = []
    for (_, policy), curve in curves(rows).items():
        any_row = next((row for row in curve if row["status"] == "ok"), curve[0])
        found = _fit([row for row in curve if row["arms"] >= min_arms], any_row, advises)
        found |= _limit(any_row) | _true_constant(found, slack_in(any_row))
        fitted.append(instance_columns(any_row) | {"policy": policy} | found)
    return fitted


def _limit(row: Row) -> dict[str, float]:
    found = {name: row.get(name) for name in ("limit", "limit_se")}
    return {name: value if isinstance(value, float) else math.nan for name, value in found.items()}


def slack_in(row: Row) -> dict[str, float]:
    """The ends of lim √N·slack with their errors, which are NaN if the study did not look for them."""
    if "slack_kind" not in row:
        return dict.fromkeys(_SLACK, math.nan)
    return {name: math.inf if row[name] is None else row[name] for name in _SLACK}  # JSON holds infinity as null.


def _true_constant(found: Row, slack: dict[str, float]) -> dict[str, float]:
    """lim √N·(optimum − policy), if the law is C/√N. It is C less the slack, and cannot be below zero."""
    constant, columns = found["constant"] if found["law"] == laws.INVERSE_SQRT else math.nan, dict(slack)
    for end, other in (("low", "high"), ("high", "low")):
        difference = constant - slack[f"slack_{other}"]
        error = math.hypot(found["constant_se"], slack[f"slack_{other}_se"]) if math.isfinite(difference) else math.nan
        columns |= {f"true_constant_{end}": float(np.maximum(difference, 0)), f"true_constant_{end}_se": error}
    return columns


def _fit(rows: list[Row], any_row: Row, advises: bool) -> dict[str, Any]:
    """`any_row` of the curve has what the study found past the largest N."""
    own, far, known = _points(rows), _past_the_rows(any_row), any_row.get("law_in_theory")
    points, failed_far = _points([*rows, *far]), [row["arms"] for row in far if row["convergence"] == "failed"]
    # Where the arms stop settling down, the law may stop too.
    is_cut_off = any(row["convergence"] == "failed" and row["arms"] > points.arms.max(initial=0) for row in rows)
    notes = [f"N = {row['arms']:,} is left out: {reason}." for row in rows if (reason := why_left_out(row))]
    notes += [f"A run at N = {arms:,} failed. Study that N to see why." for arms in failed_far[:1]]
    result: dict[str, Any] = {"law": laws.UNCLEAR} | dict.fromkeys([*_NUMBERS, "checked_to"], math.nan)
    if len(own.arms) < 2:
        notes.append("A fit needs two values of N.")
    else:
        result |= _law(own, points, laws.NOT_FOUND if failed_far or is_cut_off else laws.find_law(points, known))
    advice = settling.Advice()
    if result["law"] != laws.UNCLEAR:
        result["checked_to"] = math.inf if known else float(max([*points.arms, *points.ceiling_arms]))
    elif failed_far:
        advice = settling.Advice(failed_far[0], needs_more=True)
    elif advises and not is_cut_off:
        advice = settling.advice(points, own, known, _possible_arms(any_row))
    return result | advice._asdict() | {"points": len(own.arms), "note": " ".join(notes)}


def _law(own: laws.Points, points: laws.Points, found: laws.Finding) -> dict[str, Any]:
    """The exponent describes the study's `own` points, unless it is the law's."""
    power = laws.power_law(points if found.law == laws.POWER else own)
    constant = power.constant if found.law == laws.UNCLEAR else found.constant
    numbers = (*power.slope, *constant, *_misfit_of_a_straight_line(own.arms, own.gaps, own.errors))
    return {"law": found.law} | dict(zip(_NUMBERS, numbers, strict=True))


def _points(rows: Sequence[Row]) -> laws.Points:
    used = [(row["arms"], row["gap"], row["gap_se"]) for row in rows if not why_left_out(row)]
    near_zero = [row for row in rows if why_left_out(row) == _NEAR_ZERO]
    below = [(row["arms"], max(row["gap"], 0) + laws.CEILING * row["gap_se"]) for row in near_zero]
    return laws.Points(*np.array(used, float).reshape(-1, 3).T, *np.array(below, float).reshape(-1, 2).T)


def _past_the_rows(row: Row) -> list[Row]:
    """The far runs of the row's curve, as rows. Its limit is one too, if the theory applies."""
    far = list(zip(*(row.get(f"far_{name}", ()) for name in _KEPT_OF_A_FAR_RUN), strict=True))
    limit, error = (value / math.sqrt(_ARMS_IN_THE_LIMIT) for value in _limit(row).values())
    if limit > 0 and row.get("law_in_theory"):
        far.append((_ARMS_IN_THE_LIMIT, limit, error, limit - laws.CEILING * error, "passed"))
    return [dict(zip(_KEPT_OF_A_FAR_RUN, each, strict=True), status="ok", precision=None) for each in far]


def _possible_arms(row: Row) -> range:
    """The N at which the row's problem can be run."""
    return range(row.get("budget") or 1, (row.get("individuals") or laws.FARTHEST) + 1)


def _misfit_of_a_straight_line(arms: np.ndarray, gaps: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """χ² for each degree of freedom, and its p-value, for a power law with no bend."""
    if not (dof := len(arms) - 2):
        return math.nan, math.nan
    weights = gaps / errors
    design, values = np.vander(np.log(arms), 2) * weights[:, None], np.log(gaps) * weights
    misfit = float(np.sum((values - design @ np.linalg.lstsq(design, values)[0]) ** 2))
    return misfit / dof, float(special.chdtrc(dof, misfit))
