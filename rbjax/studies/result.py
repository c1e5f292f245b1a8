"""The result of one simulation."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from rbjax.estimation.estimates import Estimate
from rbjax.reports import outcomes
from rbjax.reports.outcomes import ArmNames

if TYPE_CHECKING:
    import pandas

_TIMED = ("horizon", "discount", "reward_by_step", "reward_by_step_se", "lp_reward_by_step")


@dataclass(frozen=True, repr=False)
class Result:
    """What `simulate` found. Rewards and gaps are per arm: per step in the long run, and otherwise in total.

    Attributes:
        problem: The problem's name.
        policy: The policy's label.
        arms: N.
        upper_bound: The LP's bound for this N and start.
        reward: The mean reward, corrected by the control variates.
        gap: The bound less the reward.
        plain_reward: The mean reward without that correction.
        convergence: `passed`, `unchecked` or `failed`; or, with a horizon or a discount, `not_applicable`.
        precision: With `rel_error`: `reached`, `capped` or `zero`.
        reward_range: If `convergence` is `failed`, what to report in place of `reward`.
        rewards_by_start: The reward from each start that was tried.
        budgets: What one arm may spend, for each budget.
        budget_use: What it did spend.
        prices: The LP's price of each budget: what one more unit of it at every step would earn.
        reward_by_type: With a population: the reward per arm of each kind.
        reward_by_type_se: Its standard error.
        engine: The engine that ran it.
        device: What it ran on, such as `cpu` or a card's name.
        start: Where the arms started.
        burn_in: The steps before measuring.
        steps: The measured steps.
        seed: The seed.
        compile_seconds: The time spent compiling.
        run_seconds: The time spent simulating.
        warnings: All that should be known before the result is trusted.
        rewards: Each replication's plain mean reward.
        horizon: The problem's, if it has one.
        discount: Likewise.
        reward_by_step: With either: each step's own reward, with no discount.
        reward_by_step_se: Its standard error.
        lp_reward_by_step: What the LP's solution earns at each step. Only its total is a bound.
        recorded: What `record` asked for, by name. Each array has a first axis of replications.
        arm_names: With records by arm: each arm's id and group, where the problem has them.
        provenance: What it takes to get the same numbers again.

    Example:
        >>> result = rbjax.simulate(rbjax.load("three-state"), "id", arms=100, replications=64)
        >>> low, high = result.gap.ci
        >>> 0.0046 < low < high < 0.0048
        True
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
    device: str
    start: str
    burn_in: int
    steps: int
    seed: int
    compile_seconds: float
    run_seconds: float
    warnings: list[str]
    rewards: np.ndarray
    horizon: int | None = None
    discount: float | None = None
    reward_by_step: np.ndarray | None = None
    reward_by_step_se: np.ndarray | None = None
    lp_reward_by_step: np.ndarray | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    recorded: dict[str, np.ndarray] = field(default_factory=dict)
    arm_names: ArmNames = field(default_factory=ArmNames)

    @property
    def replications(self) -> int:
        """How many independent runs were made."""
        return len(self.rewards)

    @property
    def ratio(self) -> float:
        """Reward over bound; NaN if the bound is zero."""
        return self.reward.mean / self.upper_bound if self.upper_bound else float("nan")

    def by_arm(self) -> "pandas.DataFrame":
        """Each arm's mean `actions` and `reward`, and its chance of being `never_served`, with standard errors.

        It needs `record=["actions_by_arm", "reward_by_arm"]`, or one of the two.
        """
        import pandas

        return pandas.DataFrame(outcomes.by_arm(self.recorded, self.arm_names))

    def by_group(self, labels: Any = None) -> "pandas.DataFrame":
        """The same for each group, per arm, with quantiles of the group's `total` reward and of one `arm`'s.

        Args:
            labels: Each arm's group: as a list, or as a dict or a pandas series by id. One text makes one group of
                all. By default they are the problem's `groups`, or its types.

        Returns:
            A line for each group.
        """
        import pandas

        return pandas.DataFrame(outcomes.by_group(self.recorded, self.arm_names, labels))

    def row(self) -> dict[str, Any]:
        """The result as plain values, without the replications and the provenance."""
        row: dict[str, Any] = {}
        left_out = ("rewards", "recorded", "arm_names", "provenance", *(_TIMED if self.reward_by_step is None else ()))
        for name, value in vars(self).items():
            if isinstance(value, Estimate):
                row |= {name: value.mean, f"{name}_se": value.se}
            elif name == "budget_use":
                row |= {name: [use.mean for use in value], f"{name}_se": [use.se for use in value]}
            elif name == "reward_range":
                row |= dict(zip(("reward_min", "reward_max"), value or (np.nan, np.nan), strict=True))
            elif name not in left_out:
                row[name] = value.tolist() if isinstance(value, np.ndarray) else value
        low, high = self.gap.ci
        return row | {"gap_low": low, "gap_high": high, "ratio": self.ratio, "replications": self.replications}

    def to_dict(self) -> dict[str, Any]:
        """The row and the provenance, as `--json` prints them."""
        return self.row() | {"provenance": self.provenance}

    def summary(self) -> str:
        """The result as plain text, without its warnings."""
        reward, gap, ratio = f"{self.reward}", f"{self.gap}", f"{self.ratio:.5f}"
        if self.reward_range:
            low, high = self.reward_range
            reward, gap = (f"{low:.6g} to {high:.6g}", f"{self.upper_bound - high:.6g} to {self.upper_bound - low:.6g}")
            ratio = " to ".join(f"{end / (self.upper_bound or np.nan):.5f}" for end in (low, high))
        lines = {"upper bound": f"{self.upper_bound:.8g}", "reward": reward, "gap": gap, "reward/bound": ratio}
        for number, (use, limit, price) in enumerate(zip(self.budget_use, self.budgets, self.prices, strict=True)):
            name = f"budget {number}" if len(self.budgets) > 1 else "budget"
            lines[name] = f"{use} of {limit:.6g}, price {price:.6g}"
        if self.reward_by_type is not None:
            lines["by type"] = np.array2string(self.reward_by_type, precision=5, threshold=8, max_line_width=200)
        if self.reward_by_step is None:
            lines["convergence"], steps = self.convergence, f"({self.burn_in:,} + {self.steps:,} steps)"
        else:
            lines["by step"] = np.array2string(self.reward_by_step, precision=5, threshold=8, max_line_width=200)
            steps = f"{self.steps:,} steps" + (f" at discount {self.discount:g}" if self.discount else "")
        if self.precision:
            lines["precision"] = self.precision
        lines["run"] = f"{self.replications:,} × {steps} from {self.start}, seed {self.seed}"
        times = f"{self.run_seconds:.2f} s, and {self.compile_seconds:.2f} s to compile"
        lines["engine"] = f"{self.engine} on {self.device}, {times}"
        totals = "" if self.reward_by_step is None else "totals per arm; "
        title = f"{self.policy} on {self.problem}, N = {self.arms:,} ({totals}± is a 95% interval)"
        return "\n".join([title, *(f"  {name:<13} {text}" for name, text in lines.items())])

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"  Warning: {warning}" for warning in self.warnings)])
