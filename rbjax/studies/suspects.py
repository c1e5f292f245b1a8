"""The rows of a saved study that the release which ran them may have got wrong."""

import math
from dataclasses import replace
from typing import Any

from rbjax.policies.names import BUILT_IN
from rbjax.studies.study_result import Study

Row = dict[str, Any]

_PENALTIES = "0.1.0 got bounds and rewards wrong beside a prohibitive penalty, which this problem seems to have"
_DEALT_START = "0.2.0 could start the arms as they were dealt for another N, and dealt a remainder unevenly"
_LP_UPDATE = "0.2.0's lp_update planned wrongly with very large rewards or penalties, and with very small costs"
_USERS_POLICY = "0.2.0 could give a policy of your own the results of an earlier edit of it"
_DEALT_STARTS = ("given distribution", "uniform", "stationary")
_OUTSIZED = 1e8


def release_of(study: Study) -> str | None:
    """The one that saved a study. The first two both called themselves 0.1.0, and only the second named devices."""
    versions = study.provenance.get("versions")
    version = versions.get("rbjax") if isinstance(versions, dict) else None
    if version == "0.1.0" and any("device" in row for row in study.rows):
        return "0.2.0"
    return version if isinstance(version, str) else None


def with_suspects(study: Study) -> Study:
    """The same study, in which each such row has the reason as `suspect`, and among its warnings."""
    release, done = release_of(study), [row for row in study.rows if row["status"] == "ok"]
    penalised = {row["problem"] for row in done if _shows_a_penalty(row)}

    def marked(row: Row) -> Row:
        reason = None
        if release == "0.1.0" and row["problem"] in penalised:
            reason = _PENALTIES
        elif release == "0.2.0":
            reason = _fault_of_second_release(row, study.provenance.get("policies"))
        if reason is None or row["status"] != "ok":
            return row
        warning = f"This row is suspect: rbjax {reason}. Run the study again, and none of its old work will be reused."
        return row | {"suspect": f"rbjax {reason}", "warnings": [*row["warnings"], warning]}

    return replace(study, rows=list(map(marked, study.rows)))


def _shows_a_penalty(row: Row) -> bool:
    """The first release saved no rewards, but a penalty leaves one of two marks.

    Either it was paid. Or the error bar is the unit of rounding, a power of two that grows with the largest reward.
    """
    usual, error = abs(row["upper_bound"]) or 1, row.get("plain_reward_se")
    is_coarse = isinstance(error, float) and math.frexp(error)[0] == 0.5 and error * _OUTSIZED > usual
    return is_coarse or abs(row["reward"]) > _OUTSIZED * usual


def _fault_of_second_release(row: Row, policies: object) -> str | None:
    options = policies.get(row["policy"]) if isinstance(policies, dict) else None
    policy = str(options.get("policy")) if isinstance(options, dict) else row["policy"]
    if "reward_by_step" in row and row.get("start") in _DEALT_STARTS:
        return _DEALT_START
    if policy == "lp_update":
        return _LP_UPDATE
    return None if policy in BUILT_IN else _USERS_POLICY
