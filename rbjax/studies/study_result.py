"""The result of a study: rows over problems, policies and N."""

import html
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rbjax import storage
from rbjax.arguments import given
from rbjax.errors import InputError, choose
from rbjax.estimation import fits
from rbjax.estimation.rows import as_columns, instance_of, varied
from rbjax.problems.validation import MAX_ARMS
from rbjax.reports import kinds, outcomes, summary, tables
from rbjax.reports.comparison import Comparison
from rbjax.reports.outcomes import ArmNames
from rbjax.reports.summary import Section

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_TEXTS = ("study.json", "table.csv", "fits.csv", "differences.csv", "table.md", "table.tex")
EXPORTS = (*_TEXTS, *(f"{kind}.png" for kind in ("gap", "scaled", "cdf", "budget", "steps")))
_MORE = "See also .table, .compare(), .fit(), .differences, .notes() and .plot(). .export(folder) writes them as files."
_NAMED = ".arm-"  # No record's label has a hyphen.
_LABELS = {"problem": str, "policy": str, "arms": int, "status": str, "warnings": list}
_NUMBERS = "upper_bound reward reward_se gap gap_se gap_low gap_high ratio reward_min reward_max"
_MEASURED = dict.fromkeys(_NUMBERS.split(), float) | {"convergence": str, "engine": str, "replications": int}
_PAIR = {"problem": str, "arms": int, "policy": str, "other": str, "converged": bool}
_PAIR |= dict.fromkeys(("difference", "se", "low", "high"), float)


def empty_row(problem: str, policy: str, arms: int, status: str, message: str | None = None) -> dict[str, Any]:
    """A row with its labels, and with every column that tables need left blank."""
    row = {"problem": problem, "policy": policy, "arms": arms, "status": status, "message": message}
    return row | {name: math.nan if kind is float else None for name, kind in _MEASURED.items()} | {"warnings": []}


@dataclass(frozen=True, repr=False)
class Study:
    """What `study` found: one row for each problem, policy and N.

    Attributes:
        rows: The rows as plain values. `table` gives them as a data frame.
        rewards: For each row, the plain mean reward of each replication.
        pairs: The rows of `differences`.
        provenance: What it takes to get the same numbers again.
        recorded: For each row, what `record` asked for, by name.
        arm_names: For each row, as in a `Result`.

    Example:
        >>> study = rbjax.study(rbjax.load("three-state"), "id", [100, 1000], replications=64)
        >>> round(float(study.fit().exponent[0]), 1)
        -0.5
    """

    rows: list[dict[str, Any]]
    rewards: list[np.ndarray]
    pairs: list[dict[str, Any]]
    provenance: dict[str, Any]
    recorded: list[dict[str, np.ndarray]] = field(default_factory=list)
    arm_names: list[ArmNames] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        """Whether every row has a result or an error."""
        return bool(self.rows) and all(row["status"] != "unfinished" for row in self.rows)

    @property
    def table(self) -> "pandas.DataFrame":
        """One row for each problem, policy and N."""
        return _frame(as_columns(self.rows))

    @property
    def replications(self) -> "pandas.DataFrame":
        """One row for each replication, with its plain mean reward and gap."""
        counts, rewards = list(map(len, self.rewards)), np.concatenate([[], *self.rewards])
        labels = {
            name: np.repeat([row.get(name) for row in self.rows], counts)
            for name in ("problem", *varied(self.rows), "policy", "arms")
        }
        numbers = np.concatenate([np.arange(count) for count in [0, *counts]])
        bounds = np.repeat([row["upper_bound"] for row in self.rows], counts)
        return _frame(labels | {"replication": numbers, "reward": rewards, "gap": bounds - rewards})

    @property
    def differences(self) -> "pandas.DataFrame":
        """The reward of each policy less that of each later one, paired by replication."""
        return _frame(as_columns(self.pairs))

    def by_arm(self) -> "pandas.DataFrame":
        """`Result.by_arm` for each row, one under another. `N` is the row's number of arms."""
        return self._outcomes(outcomes.by_arm, range(len(self.rows)))

    def by_group(self, labels: Any = None) -> "pandas.DataFrame":
        """`Result.by_group`, likewise."""
        return self._outcomes(partial(outcomes.by_group, labels=labels), range(len(self.rows)))

    def _outcomes(self, columns_of: Callable[..., dict[str, np.ndarray]], numbers: Iterable[int]) -> "pandas.DataFrame":
        import pandas

        frames, names = [], ("problem", *varied(self.rows), "policy")
        for number in numbers:
            if (row := self.rows[number])["status"] == "ok":
                labels = {name: row.get(name) for name in names} | {
                    "N": row["arms"],
                    "replications": row["replications"],
                }
                frames.append(_frame(labels | columns_of(self.recorded[number], self.arm_names[number])))
        if not frames:
            raise InputError("No row has a result yet. See notes(), or run the study again to carry on.")
        return pandas.concat(frames, ignore_index=True)

    def fit(self, min_arms: int = 1) -> "pandas.DataFrame":
        """The law of each problem's and policy's gap over N ≥ `min_arms`, with its constant and exponent.

        A law is known to hold up to N = `checked_to`. If it is `unclear`, a row at N = `settling_arms` would settle it.
        """
        return _frame(as_columns(fits.fit(self.rows, min_arms)))

    def plot(
        self,
        kind: str | None = None,
        *,
        min_arms: int = 1,
        labels: Any = None,
        ax: Any = None,
        path: storage.PathLike | None = None,
    ) -> "Figure":
        """Draws the study, at the width of one column of a paper for each panel.

        Args:
            kind: Against N: `gap` (log-log), `semilog`, `ratio` (reward over bound) or `scaled` (√N·gap). At the
                largest N: `cdf` (of the ratio over instances), `budget`, `steps` or `groups`. By default it shows what
                the study varies.
            min_arms: The least N in the fits.
            labels: For `groups`: as in `by_group`.
            ax: Your own matplotlib axes to draw on: one for all, or one for each panel.
            path: A file to save it to, ending in .png, .pdf or .svg.

        Returns:
            The figure.
        """
        from rbjax.reports import figures

        kind = kinds.usual_kind(self.rows) if kind is None else choose("kind of plot", kind, kinds.KINDS)
        if kind == "groups":
            return self._plot_groups(labels, ax, path)
        fitted = fits.fit(self.rows, min_arms, advises=False) if kind in kinds.AGAINST_ARMS else []
        return figures.draw(self.rows, fitted, kind, ax, path)

    def _plot_groups(self, labels: Any, ax: Any, path: storage.PathLike | None) -> "Figure":
        from rbjax.reports import outcome_figures

        if len(titles := set(map(instance_of, self.rows))) != 1:
            raise InputError(f"A figure by group shows one problem, and the study has {len(titles):,}. Use by_group.")
        arms = max(row["arms"] for row in self.rows)
        numbers = [number for number, row in enumerate(self.rows) if row["arms"] == arms]
        by_policy = self._outcomes(partial(outcomes.by_group, labels=labels), numbers).groupby("policy", sort=False)
        return outcome_figures.by_group(dict(iter(by_policy)), f"{titles.pop()}, N = {arms:,}", ax, path)

    def compare(self, quantity: str = "gap", *, transpose: bool = False) -> Comparison:
        """A table with a line for each policy and a column for each N, or the other way round if it is to `transpose`.

        The `quantity` is `gap`, `true_gap` (where the optimum is known), `scaled` (√N·gap), `total_gap` (N·gap),
        `reward` or `ratio` (reward over bound).
        """
        return Comparison(self.rows, quantity, transpose)

    def to_markdown(self, quantity: str = "gap") -> str:
        """`compare(quantity)` in Markdown."""
        return self.compare(quantity).to_markdown()

    def to_latex(self, quantity: str = "gap", *, caption: str | None = None, label: str | None = None) -> str:
        """`compare(quantity)` in LaTeX, for the package booktabs."""
        return self.compare(quantity).to_latex(caption, label)

    def to_dict(self, min_arms: int = 1) -> dict[str, Any]:
        """The rows, fits, differences and provenance, as `--json` prints them."""
        return {
            "rows": self.rows,
            "fits": fits.fit(self.rows, min_arms),
            "differences": self.pairs,
            "provenance": self.provenance,
        }

    def export(self, folder: storage.PathLike, min_arms: int = 1) -> None:
        """Writes the tables, the figure of the gap, and any other figure that suits the study."""
        record, folder = self.to_dict(min_arms), Path(folder).expanduser()
        sheets = (tables.as_csv(record[name]) for name in ("rows", "fits", "differences"))
        texts = [storage.to_json(record), *sheets, self.to_markdown(), self.to_latex()]
        for name, text in zip(_TEXTS, texts, strict=True):
            storage.write_text(folder / name, text)
        for kind in self.exported_kinds():
            self.plot(kind, min_arms=min_arms, path=folder / f"{kind}.png")

    def exported_kinds(self) -> list[str]:
        """The kinds of figure that `export` writes, the usual one first."""
        done = [row for row in self.rows if row["status"] == "ok"]
        extras = {"limit": "scaled", "slack_low": "scaled", "reward_by_step": "steps"}
        suited = [kind for column, kind in extras.items() if any(row.get(column) for row in done)]
        return list(dict.fromkeys([kinds.usual_kind(done), "gap", *suited]))

    def notes(self) -> list[str]:
        """Each error and warning once, with the rows that it concerns."""
        return summary.notes(self.rows)

    def summary(self, min_arms: int = 1, *, everything: bool = False) -> str:
        """The results and the fits as plain text: as much as fits a screen, or `everything`."""
        return "\n\n".join(section.text for section in self._sections(min_arms, everything))

    def __repr__(self) -> str:
        return "\n\n".join([self.summary(), "\n".join([*summary.attention(self.rows), _MORE])])

    def _repr_html_(self) -> str:
        notes = (f"<p>{html.escape(note)}</p>" for note in [*summary.attention(self.rows), _MORE])
        return "".join([*(section.html for section in self._sections(1, False)), *notes])

    def _sections(self, min_arms: int, everything: bool) -> list[Section]:
        return summary.sections(self.rows, fits.fit(self.rows, min_arms), self.pairs, everything)

    def to_saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The part of a saved study that is JSON, and the part that is arrays."""
        record = {"rows": self.rows, "differences": self.pairs, "provenance": self.provenance}
        recorded = {f"{row}.{name}": array for row, each in enumerate(self.recorded) for name, array in each.items()}
        for row, names in enumerate(self.arm_names):
            recorded |= {f"{row}{_NAMED}{name}": array for name, array in given(**names._asdict()).items()}
        return record, {"rewards": np.concatenate([[], *self.rewards])} | recorded

    @classmethod
    def from_saved(cls, record: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Study":
        """Undoes `to_saved`. Raises KeyError, TypeError or ValueError on anything else."""
        rows = [_restored(row, _LABELS | (_MEASURED if row["status"] == "ok" else {})) for row in record["rows"]]
        counts, rewards = [row["replications"] or 0 for row in rows], arrays.pop("rewards")
        if rewards.shape != (sum(counts),) or rewards.dtype != float or min(counts, default=0) < 0:
            raise ValueError("the replications do not match the rows")
        pairs = [_restored(pair, _PAIR) for pair in record["differences"]]
        recorded = [dict[str, np.ndarray]() for _ in rows]
        named = ([arrays.pop(f"{row}{_NAMED}{name}", None) for name in ArmNames._fields] for row in range(len(rows)))
        arm_names = [ArmNames(*each) for each in named]
        for name, array in arrays.items():
            row, label = name.split(".", 1)
            recorded[int(row)][label] = array
        by_row = np.split(rewards, np.cumsum(counts, dtype=int))[:-1]
        return cls(rows, by_row, pairs, dict(record["provenance"]), recorded, arm_names)


def _restored(saved: dict[str, Any], kinds: dict[str, type]) -> dict[str, Any]:
    """JSON holds NaN as null."""

    def number(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [math.nan if item is None else item for item in value]
        numeric = (_MEASURED | _PAIR).get(name) is float or name == "plain_reward_se"
        return math.nan if value is None and numeric else value

    row = {name: number(name, value) for name, value in saved.items()}
    texts = [row.get("message") or "", *row.get("warnings", [])]
    typed = [*((row[name], kind) for name, kind in kinds.items()), *((text, str) for text in texts)]
    typed.append((row.get("parameters", {}), dict))
    if not all(isinstance(value, kind) for value, kind in typed) or not 1 <= row["arms"] <= MAX_ARMS:
        raise TypeError("a field has the wrong type")
    return row


def _frame(data: Any) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame(data)
