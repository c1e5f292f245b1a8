"""What a plan from a log would earn on the models that could be the truth."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rbjax import storage
from rbjax.arguments import require_options_of
from rbjax.errors import InputError, ResultWarning, whole_number
from rbjax.estimation.estimates import estimate, with_error
from rbjax.estimation.rows import Row, gathered
from rbjax.logs.logged import Logged
from rbjax.objectives.precision import RESTS_ON_UNSEEN
from rbjax.policies.names import PolicyLike, labelled_policies
from rbjax.policies.planned import Planned
from rbjax.reports import tables
from rbjax.studies.study import study
from rbjax.studies.study_result import Study

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_BELIEVED, _POSSIBLE = "estimate", "posterior"
_REPLICATIONS = 64
_SEVERAL_PROBLEMS = ("budgets", "budget_fractions")


@dataclass(frozen=True, repr=False)
class Robustness:
    """What `robustness` found.

    Attributes:
        study: Each plan on the problem `estimate`, on which it was made, and on each draw from the `posterior`.

    Example:
        >>> import pandas
        >>> log = pandas.DataFrame({"arm": 1, "step": range(6), "state": [0, 0, 1, 1, 1, 0]})
        >>> logged = rbjax.from_log(log.assign(action=[0, 1, 0, 1, 0, 0]), population=None, budget=3, horizon=9)
        >>> rbjax.robustness(logged, "id", models=3, arms=10).earned["id"].shape
        (3,)
    """

    study: Study

    def _rows(self, problem: str) -> dict[str, list[Row]]:
        return gathered([row for row in self.study.rows if row["problem"] == problem], lambda row: row["policy"])

    @property
    def believed(self) -> dict[str, float]:
        """Each plan's reward on the estimate."""
        return {policy: row["reward"] for policy, [row] in self._rows(_BELIEVED).items()}

    @property
    def earned(self) -> dict[str, np.ndarray]:
        """Each plan's reward on each model."""
        return {policy: np.array([row["reward"] for row in rows]) for policy, rows in self._rows(_POSSIBLE).items()}

    @property
    def table(self) -> "pandas.DataFrame":
        """For each plan: what it believes, the mean that it earns, and the spread of that over the models."""
        import pandas

        lines = []
        for policy, rows in self._rows(_POSSIBLE).items():
            [believed], earned = self._rows(_BELIEVED)[policy], self.earned[policy]
            # The models share their random numbers, so the simulation's own error does not average out.
            error = np.hypot(estimate(earned).se, np.mean([row["reward_se"] for row in rows]))
            line = {"policy": policy, "believed": believed["reward"], "believed_se": believed["reward_se"]}
            line |= {"earned": earned.mean(), "earned_se": error, "earned_sd": earned.std(ddof=1)}
            line |= {f"earned_q{share:02}": np.quantile(earned, share / 100) for share in (5, 50, 95)}
            lines.append(line | {"gap": np.mean([row["gap"] for row in rows]), "models": len(rows)})
        return pandas.DataFrame(lines)

    def plot(self, *, ax: Any = None, path: storage.PathLike | None = None) -> "Figure":
        """Draws what is believed against what is earned, on your own `ax` if you give one, and saves it to `path`."""
        from rbjax.reports import outcome_figures

        heading = f"{len(next(iter(self.earned.values()))):,} models, N = {self.study.rows[0]['arms']:,}"
        return outcome_figures.believed_against_earned(self.believed, self.earned, heading, ax, path)

    def __repr__(self) -> str:
        grid = [["policy", "believed", "earned", "in 90% of the models", "mean gap"]]
        for line in (table := self.table).itertuples():
            means = [with_error(line.believed, 2 * line.believed_se), with_error(line.earned, 2 * line.earned_se)]
            grid.append([line.policy, *means, f"{line.earned_q05:.5g} to {line.earned_q95:.5g}", f"{line.gap:.3g}"])
        title = f"Plans made on the estimate, and run on {table.models[0]:,} models (± is two standard errors)"
        return f"{title}\n{tables.as_text(grid)}"


def robustness(
    logged: Logged,
    policies: PolicyLike | Iterable[PolicyLike] | Mapping[str, PolicyLike] = "whittle",
    models: int = 40,
    arms: float | None = None,
    **options: Any,
) -> Robustness:
    """Makes a plan on a log's estimate, and runs it on models that are drawn from the posterior.

    Args:
        logged: What `from_log` returned.
        policies: One or several, as in `study`.
        models: How many to draw.
        arms: N, as in `simulate`.
        options: Any others of `study`. `seed` decides the models too, and `replications` is 64 by default.

    Returns:
        What each plan believes that it will earn, and the spread of what it does.

    Example:
        >>> import pandas
        >>> log = pandas.DataFrame({"arm": 1, "step": range(6), "state": [0, 0, 1, 1, 1, 0]})
        >>> logged = rbjax.from_log(log.assign(action=[0, 1, 0, 1, 0, 0]), population=None, budget=3, horizon=9)
        >>> rbjax.robustness(logged, "id", models=3, arms=10).table.models.tolist()
        [3]
    """
    require_options_of(study, options)
    if not isinstance(logged, Logged):
        raise InputError(f"Expected what from_log returns, but got {logged!r:.60}. Pass all of it, not its problem.")
    if several := [name for name in _SEVERAL_PROBLEMS if name in options]:
        raise InputError(f"robustness takes one budget, so it has no {several[0]}. Give the budget to from_log.")
    drawn = logged.sample(whole_number("models", models, 2, 10**4), options.get("seed", 0))
    estimated = logged.problem.replace(horizon=options.get("horizon"), discount=options.get("discount"))
    named = labelled_policies(policies, unvisited=options.pop("unvisited", None))
    plans = {label: each if isinstance(each, Planned) else Planned(each, estimated) for label, each in named.items()}
    usual: dict[str, Any] = {"true_gap": False, "replications": None if options.get("rel_error") else _REPLICATIONS}
    size = estimated.arms_or_default(arms, options.get("start"))
    with warnings.catch_warnings():
        # The error bars include it, and are small beside the spread.
        warnings.filterwarnings("ignore", f".*{RESTS_ON_UNSEEN}", ResultWarning)
        found = study({_BELIEVED: [estimated], _POSSIBLE: drawn}, plans, size, **usual | options)
    # Leaving out the models on which a plan fails would flatter it.
    if failed := [row for row in found.rows if row["status"] != "ok"]:
        raise InputError(f"{failed[0]['policy']} has no result on {len(failed):,} of the rows. {failed[0]['message']}")
    return Robustness(found)
