"""Means with honest error bars, from independent replications."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

_FEWEST_FOR_CONTROLS, _REPLICATIONS_PER_CONTROL = 32, 8
RARE_EVENT_LEVEL = 1e-7
_COLLINEAR = 1e-7


@dataclass(frozen=True)
class Estimate:
    """A mean with its error bar.

    Attributes:
        mean: The estimate itself.
        se: Its standard error, which is NaN after a single replication.
        dof: The degrees of freedom of its t distribution.

    Example:
        >>> rbjax.Estimate(mean=0.5, se=0.01, dof=63)
        0.500 ± 0.020
    """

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

    def no_surer_than(self, error: float) -> "Estimate":
        """The same with a standard error of at least `error`."""
        return replace(self, se=max(self.se, error))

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


def as_range(low: float, low_error: float, high: float, high_error: float) -> str:
    """From one `with_error` to the other, or only one if they read the same."""
    return " to ".join(dict.fromkeys([with_error(low, low_error), with_error(high, high_error)]))


class Regression(NamedTuple):
    """A mean that controls have corrected, and the `weights` [p] by which each was subtracted."""

    estimate: Estimate
    weights: np.ndarray


def estimate(values: np.ndarray, controls: np.ndarray | None = None, floor: float = 0.0) -> Estimate:
    """The mean of `values` [R], corrected by `controls` [R, p], with a standard error of at least `floor`."""
    return regress(values, np.empty((len(values), 0)) if controls is None else controls).estimate.no_surer_than(floor)


def regress(values: np.ndarray, controls: np.ndarray) -> Regression:
    """Corrects the mean of `values` [R] by `controls` [R, p], whose true means are zero.

    The corrected mean is the intercept of a least-squares fit. Its error includes that of the fitted weights and does
    not assume equal variances (HC2). With few replications only the first controls are used, and the rest weigh 0.
    """
    count, centred = len(values), values - values.mean()
    basis, influence, weights = np.empty((count, 0)), np.full(count, 1 / count), np.zeros(controls.shape[1])
    controls = controls[:, : count // _REPLICATIONS_PER_CONTROL if count >= _FEWEST_FOR_CONTROLS else 0]
    if controls.size:
        centre, spread = controls.mean(axis=0), controls.std(axis=0)
        spread = np.where(spread > 0, spread, 1)
        basis, sizes, axes = np.linalg.svd((controls - centre) / spread, full_matrices=False)
        kept = np.flatnonzero(sizes > _COLLINEAR * math.sqrt(count))
        kept = kept[_near_zero(count * axes[kept] @ (centre / spread) / sizes[kept], count)]
        basis = basis[:, kept]
        influence = influence - basis @ (axes[kept] @ (centre / spread) / sizes[kept])
        weights[: len(spread)] = (centred @ basis / sizes[kept]) @ axes[kept] / spread
    mean, dof = float(values.mean() + influence @ centred), count - 1 - basis.shape[1]
    if not dof:
        return Regression(Estimate(mean, math.nan, 0), weights)
    residuals, leverage = centred - basis @ (basis.T @ centred), 1 / count + (basis**2).sum(axis=1)
    errors = influence * residuals / np.sqrt(np.maximum(1 - leverage, 1 / count))
    return Regression(Estimate(mean, math.hypot(*errors), _effective_dof(errors, dof)), weights)


def _near_zero(scores: np.ndarray, count: int) -> np.ndarray:
    """Which mixes of the controls to use, given their means in standard errors: the most that pass Hotelling's test.

    A mix can be far from zero though no control is, if an event that would balance it was never drawn. Correcting by
    it would extrapolate far outside the sample.
    """
    order, used = np.argsort(np.abs(scores)), np.arange(1, len(scores) + 1)
    ratios = np.cumsum(scores[order] ** 2) * (count - used) / (used * count)
    passing = np.flatnonzero(special.fdtrc(used, count - used, ratios) > RARE_EVENT_LEVEL)
    return np.sort(order[: passing.max(initial=-1) + 1])


def _effective_dof(errors: np.ndarray, dof: int) -> int:
    """Satterthwaite's degrees of freedom: a variance that rests on a few replications is known only that well."""
    squares = (errors / (np.abs(errors).max() or 1)) ** 2
    scatter = len(squares) * squares.var()
    return dof if 2 * squares.sum() ** 2 >= dof * scatter else round(2 * squares.sum() ** 2 / scatter)
