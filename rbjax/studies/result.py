"""The result of one simulation."""

import functools
import platform
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import jax
import numpy as np

import rbjax
from rbjax.estimation.estimates import Estimate
from rbjax.runtime.signature import STREAMS_VERSION
from rbjax.sampling.streams import GENERATOR


@dataclass(frozen=True, repr=False)
class Result:
    """Rewards and gaps are per arm and per step. `rewards` holds each replication's plain mean.

    If `convergence` is `failed`, `reward_range` is what to report in place of `reward`.
    """

    problem: str
    policy: str
    arms: int
    upper_bound: float
    reward: Estimate
    gap: Estimate
    plain_reward: Estimate
    convergence: str
    precision: str | None
    reward_range: tuple[float, float] | None
    rewards_by_start: dict[str, float]
    budgets: list[float]
    budget_use: list[Estimate]
    prices: list[float]
    reward_by_type: np.ndarray | None
    reward_by_type_se: np.ndarray | None
    engine: str
    start: str
    burn_in: int
    steps: int
    seed: int
    compile_seconds: float
    run_seconds: float
    warnings: list[str]
    rewards: np.ndarray
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def replications(self) -> int:
        return len(self.rewards)

    @property
    def ratio(self) -> float:
        """Reward over bound; NaN if the bound is zero."""
        return self.reward.mean / self.upper_bound if self.upper_bound else float("nan")

    def row(self) -> dict[str, Any]:
        """The result as plain values, without the replications and the provenance."""
        row: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Estimate):
                row |= {name: value.mean, f"{name}_se": value.se}
            elif name == "budget_use":
                row |= {name: [use.mean for use in value], f"{name}_se": [use.se for use in value]}
            elif name == "reward_range":
                row |= dict(zip(("reward_min", "reward_max"), value or (np.nan, np.nan), strict=True))
            elif name not in ("rewards", "provenance"):
                row[name] = value.tolist() if isinstance(value, np.ndarray) else value
        low, high = self.gap.ci
        return row | {"gap_low": low, "gap_high": high, "ratio": self.ratio, "replications": self.replications}

    def to_dict(self) -> dict[str, Any]:
        return self.row() | {"provenance": self.provenance}

    def summary(self) -> str:
        reward, gap, ratio = f"{self.reward}", f"{self.gap}", f"{self.ratio:.5f}"
        if self.reward_range:
            low, high = self.reward_range
            reward, gap = (f"{low:.6g} to {high:.6g}", f"{self.upper_bound - high:.6g} to {self.upper_bound - low:.6g}")
            ratio = " to ".join(f"{end / (self.upper_bound or np.nan):.5f}" for end in (low, high))
        lines = {"upper bound": f"{self.upper_bound:.8g}", "reward": reward, "gap": gap, "reward/bound": ratio}
        for number, (use, limit, price) in enumerate(zip(self.budget_use, self.budgets, self.prices, strict=True)):
            lines[f"budget {number}" if len(self.budgets) > 1 else "budget"] = (
                f"{use} of {limit:.6g}, price {price:.6g}"
            )
        if self.reward_by_type is not None:
            lines["by type"] = np.array2string(self.reward_by_type, precision=5, threshold=8, max_line_width=200)
        lines["convergence"] = self.convergence
        if self.precision:
            lines["precision"] = self.precision
        lines["run"] = (
            f"{self.replications:,} × ({self.burn_in:,} + {self.steps:,} steps) from {self.start}, seed {self.seed}"
        )
        lines["engine"] = f"{self.engine}, {self.run_seconds:.2f} s, and {self.compile_seconds:.2f} s to compile"
        title = f"{self.policy} on {self.problem}, N = {self.arms:,} (± is a 95% interval)"
        return "\n".join([title, *(f"  {name:<13} {text}" for name, text in lines.items())])

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"  Warning: {warning}" for warning in self.warnings)])


@functools.cache
def _library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("jax", "jaxlib", "numpy", "scipy", "cvxpy", "highspy")}


def environment() -> dict[str, Any]:
    """What it takes, beside the settings, to get the same numbers again."""
    return {
        "versions": {"rbjax": rbjax.__version__, "python": platform.python_version()} | _library_versions(),
        "generator": GENERATOR,
        "streams": STREAMS_VERSION,
        "device": jax.local_devices()[0].device_kind,
    }
