"""The parts of the command line that go from a log to a plan, and from a plan to each arm's outcomes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rbjax import files, storage
from rbjax.errors import InputError, choose
from rbjax.problems.model import Problem

if TYPE_CHECKING:
    from rbjax.studies.result import Result
    from rbjax.studies.study_result import Study

_MOST_LINES, _LONGEST_HEADER = 40, 10**4


def planned(policies: Mapping[str, Any], source: str, problem: Problem) -> dict[str, Any]:
    """Each policy, to be built on the model in `source`. Its budget is the problem's, so a file need not have one."""
    from rbjax.policies.planned import Planned

    model = files.load(source, **({"budget_fraction": 1} if problem.unit_cost and Path(source).suffix else {}))
    return {label: Planned(policy, model) for label, policy in policies.items()}


def require_new(path: str) -> None:
    """Refuses to write a problem over a file."""
    if Path(path).expanduser().exists():
        raise InputError(f"{path} exists, and may hold your edits. Delete it, or choose another name.")


def recording(path: str, record: Any = None) -> dict[str, Any]:
    """What to record for `--by-arm`, with any `record` of a study file. It refuses a path before any work is done."""
    from rbjax.reports.outcomes import RECORDS

    target = Path(path).expanduser()
    choose("ending for --by-arm", target.suffix, [".csv"])
    if target.exists() and not _holds_outcomes(target):
        raise InputError(f"--by-arm would write over {path}, which holds something else. Choose another name.")
    own = (
        record
        if isinstance(record, dict)
        else {name: name for name in ([record] if isinstance(record, str) else record or [])}
    )
    return own | {name: name for name in RECORDS.values()}


def _holds_outcomes(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.readline(_LONGEST_HEADER)
    return not header or header.rstrip().endswith(b",never_served,never_served_se")


def write_by_arm(result: "Result | Study", path: str) -> str:
    """Returns the outcomes by group, as text."""
    from rbjax.estimation.estimates import with_error
    from rbjax.reports import tables

    storage.write_text(Path(path).expanduser(), tables.as_csv(result.by_arm().to_dict("records")))
    groups = result.by_group()
    labels = [
        name
        for name in groups.columns[: list(groups).index("arms") + 1]
        if name != "problem" or groups[name].nunique() > 1
    ]
    labels, measures = [name for name in labels if name != "replications"], ("reward", "actions", "never_served")
    grid = [[*labels, *measures]]
    for line in groups.head(_MOST_LINES).to_dict("records"):
        grid.append(
            [*(str(line[name]) for name in labels), *(with_error(line[k], 2 * line[f"{k}_se"]) for k in measures)]
        )
    more = "\n..." * (len(groups) > _MOST_LINES)
    return f"\n\nPer arm (± is two standard errors). Each arm's own is in {path}.\n{tables.as_text(grid)}{more}"
