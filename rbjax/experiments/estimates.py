"""Means with honest error bars, from independent replications."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

REPLICATIONS_PER_CONTROL = 16
_COLLINEAR = 1e-7


@dataclass(frozen=True)
class Estimate:
    """`se` is NaN after a single replication. `dof` is the degrees of freedom of its t distribution."""

    mean: float
    se: float
    dof: int

    @property
    def half_width(self) -> float:
        return self.se * critical(0.05, self.dof)

    @property
    def ci(self) -> tuple[float, float]:
        """The 95% interval."""
        return self.mean - self.half_width, self.mean + self.half_width

    def differs_from_zero(self, level: float = 0.05) -> bool:
        return bool(abs(self.mean) > self.se * critical(level, self.dof))

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        return with_error(self.mean, self.half_width)


def critical(level: float, dof: int) -> float:
    """The two-sided critical value of Student's t."""
    return float(-special.stdtrit(dof, level / 2))


def with_error(value: Any, error: Any) -> str:
    """`value ± error`, to the second digit of the error."""
    if not 0 < error < math.inf or not math.isfinite(value):
        return f"{value:.6g}"
    decimals = 1 - math.floor(math.log10(error))
    if -6 <= decimals <= 7 or (decimals <= 12 and abs(value) >= 1e-3):
        return f"{round(value, decimals):.{max(decimals, 0)}f} ± {round(error, decimals):.{max(decimals, 0)}f}"
    digits = decimals + math.floor(math.log10(abs(value))) + 1 if value else 1
    return f"{value:.{min(max(digits, 1), 12)}g} ± {error:.2g}"


def estimate(values: np.ndarray, controls: np.ndarray | None = None, floor: float = 0.0) -> Estimate:
    """The mean of `values` [R], corrected by `controls` [R, p] whose true means are zero.

    The corrected mean is the intercept of a least-squares fit. Its error includes that of the fitted weights
    and does not assume equal variances (HC2). `floor` is the least error that rounding allows.
    """
    count = len(values)
    basis, weights = np.empty((count, 0)), np.full(count, 1 / count)
    if controls is not None and controls.size and count >= REPLICATIONS_PER_CONTROL * controls.shape[1]:
        centre, spread = controls.mean(axis=0), controls.std(axis=0)
        spread = np.where(spread > 0, spread, 1)
        basis, sizes, axes = np.linalg.svd((controls - centre) / spread, full_matrices=False)
        kept = sizes > _COLLINEAR * math.sqrt(count)
        basis = basis[:, kept]
        weights = weights - basis @ (axes[kept] @ (centre / spread) / sizes[kept])
    centred = values - values.mean()
    mean, dof = float(values.mean() + weights @ centred), count - 1 - basis.shape[1]
    if not dof:
        return Estimate(mean, math.nan, 0)
    residuals, leverage = centred - basis @ (basis.T @ centred), 1 / count + (basis**2).sum(axis=1)
    se = math.hypot(*(weights * residuals / np.sqrt(np.maximum(1 - leverage, 1 / count))))
    return Estimate(mean, max(se, floor), dof)
