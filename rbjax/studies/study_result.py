"""The result of a study: rows over problems, policies and N."""

import html
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rbjax import storage
from rbjax.errors import choose
from rbjax.estimation import fits
from rbjax.estimation.rows import as_columns, instance_of, varied
from rbjax.problems.validation import MAX_ARMS
from rbjax.reports import tables

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

EXPORTS = (
    "study.json",
    "table.csv",
    "fits.csv",
    "differences.csv",
    "table.md",
    "table.tex",
    "gap.png",
    "scaled.png",
    "steps.png",
)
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

    Example:
        >>> study = rbjax.study(rbjax.load("three-state"), "id", [100, 1000], replications=64)
        >>> round(float(study.fit().exponent[0]), 1)
        -0.5
    """

    rows: list[dict[str, Any]]
    rewards: list[np.ndarray]
    pairs: list[dict[str, Any]]
    provenance: dict[str, Any]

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

    def fit(self, min_arms: int = 1) -> "pandas.DataFrame":
        """The law of each problem's and policy's gap over N ≥ `min_arms`, with its constant and exponent."""
        return _frame(as_columns(fits.fit(self.rows, min_arms)))

    def plot(self, kind: str = "gap", *, min_arms: int = 1, path: storage.PathLike | None = None) -> "Figure":
        """`gap` on log-log axes, `ratio` (reward over bound), or `scaled` (√N·gap), against N; or `steps`."""
        from rbjax.reports import scaling, steps

        if choose("kind of plot", kind, [*scaling.KINDS, "steps"]) == "steps":
            return steps.by_step(self.rows, path)
        return scaling.against_arms(self.rows, fits.fit(self.rows, min_arms), kind, path)

    def to_markdown(self) -> str:
        """The table of results in Markdown."""
        return tables.as_markdown(tables.results(self.rows))

    def to_latex(self) -> str:
        """The table of results in LaTeX."""
        return tables.as_latex(tables.results(self.rows))

    def to_dict(self, min_arms: int = 1) -> dict[str, Any]:
        """The rows, fits, differences and provenance, as `--json` prints them."""
        return {
            "rows": self.rows,
            "fits": fits.fit(self.rows, min_arms),
            "differences": self.pairs,
            "provenance": self.provenance,
        }

    def export(self, folder: storage.PathLike, min_arms: int = 1) -> None:
        """Writes the tables and the figure of the gap and, if a curve has its limit, the scaled figure too."""
        record, folder = self.to_dict(min_arms), Path(folder).expanduser()
        sheets = (tables.as_csv(record[name]) for name in ("rows", "fits", "differences"))
        for name, text in zip(
            EXPORTS, [storage.to_json(record), *sheets, self.to_markdown(), self.to_latex()], strict=False
        ):
            storage.write_text(folder / name, text)
        self.plot(min_arms=min_arms, path=folder / "gap.png")
        if any("limit" in row for row in self.rows):
            self.plot("scaled", min_arms=min_arms, path=folder / "scaled.png")
        if any("reward_by_step" in row for row in self.rows):
            self.plot("steps", path=folder / "steps.png")

    def notes(self) -> list[str]:
        """Each error and warning once, with the rows that it concerns."""
        places: dict[tuple[str, str, str], list[str]] = {}
        for row in self.rows:
            for text in filter(None, [row.get("message"), *row["warnings"]]):
                places.setdefault((instance_of(row), row["policy"], text), []).append(f"{row['arms']:,}")
        return [
            f"{problem}, {policy}, N = {'; '.join(arms)}: {text}" for (problem, policy, text), arms in places.items()
        ]

    def summary(self, min_arms: int = 1) -> str:
        """The tables as plain text."""
        return "\n\n".join(f"{title}\n{tables.as_text(grid)}" for title, grid in self._sections(min_arms).items())

    def __repr__(self) -> str:
        return "\n\n".join([self.summary(), *self.notes()])

    def _repr_html_(self) -> str:
        sections = self._sections(1) | ({"": [["Notes"], *([note] for note in self.notes())]} if self.notes() else {})
        return "".join(f"<p>{html.escape(title)}</p>{tables.as_html(grid)}" for title, grid in sections.items())

    def _sections(self, min_arms: int) -> dict[str, tables.Grid]:
        devices = ", ".join(dict.fromkeys(str(row["device"]) for row in self.rows if row.get("device")))
        sections = {f"Results{devices and f' on {devices}'} (± is a 95% interval)": tables.results(self.rows)}
        if len({row["arms"] for row in self.rows}) > 1:
            sections["Fits (± is a standard error)"] = tables.fits(fits.fit(self.rows, min_arms))
        return sections | ({"Paired differences": tables.differences(self.pairs)} if self.pairs else {})

    def to_record(self) -> dict[str, Any]:
        """The part of a saved study that is JSON."""
        return {"rows": self.rows, "differences": self.pairs, "provenance": self.provenance}

    def arrays(self) -> dict[str, np.ndarray]:
        """The part of a saved study that is arrays."""
        return {"rewards": np.concatenate([[], *self.rewards])}

    @classmethod
    def from_saved(cls, record: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Study":
        """Undoes `to_record` and `arrays`. Raises KeyError, TypeError or ValueError on anything else."""
        rows = [_restored(row, _LABELS | (_MEASURED if row["status"] == "ok" else {})) for row in record["rows"]]
        counts, rewards = [row["replications"] or 0 for row in rows], arrays["rewards"]
        if rewards.shape != (sum(counts),) or rewards.dtype != float or min(counts, default=0) < 0:
            raise ValueError("the replications do not match the rows")
        pairs = [_restored(pair, _PAIR) for pair in record["differences"]]
        return cls(rows, np.split(rewards, np.cumsum(counts, dtype=int))[:-1], pairs, dict(record["provenance"]))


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
