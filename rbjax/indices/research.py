"""Industrial research: project i pays Vᵢ when it is done, after a random amount σᵢ of work, discounted at rate γ.

After work x, let G(t) = ∫ₓᵗ (1 − F(s))e^(−γs) ds and H(t) = ∫ₓᵗ f(s)e^(−γs) ds. With preemption the index is
the largest V·H(t)/G(t), a reward per unit of time. Without, it is V·E[e^(−γσ)]/(1 − E[e^(−γσ)]), a lump sum,
which is the same ratio at t = ∞ divided by γ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError, real_number
from rbjax.indices.classic import Allocation, vectors
from rbjax.problems import validation

_POINTS = 1500
_HORIZON = 40  # In units of 1/γ.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)


@dataclass(frozen=True)
class ResearchPlan:
    """Each of `stages` is a project and the total work at which to leave it, unless it is done sooner.

    Example:
        >>> from scipy import stats
        >>> plan = rbjax.indices.preemptive_research([1, 2], [stats.gamma(2), stats.gamma(2)], rate=1)
        >>> plan.stages[0][0]
        1
    """

    indices: np.ndarray
    stages: list[tuple[int, float]]
    value: float


class _Duration:
    """A SciPy distribution, frozen or of the newer kind."""

    def __init__(self, law: Any) -> None:
        try:
            self.log_density, (self.low, self.high) = law.logpdf, law.support()
            self.log_survival = law.logsf if hasattr(law, "logsf") else law.logccdf
            self.quantile = law.isf if hasattr(law, "isf") else law.iccdf
        except (AttributeError, TypeError):
            raise InputError(f"{law!r:.60} is not a continuous SciPy distribution, such as stats.gamma(2).") from None
        if not self.low >= 0:
            raise InputError(f"A duration must lie in [0, ∞), but this distribution starts at {self.low}.")

    def grid(self, work: float, rate: float) -> np.ndarray:
        """Further amounts of work, dense both in probability and in discounted time."""
        shares = np.concatenate([np.linspace(0, 1, _POINTS), np.geomspace(1e-15, 1, _POINTS // 10)])
        shares = np.concatenate([shares, 1 - shares[_POINTS:]])
        quantiles = self.quantile(np.exp(self.log_survival(work)) * shares) - work
        times = np.concatenate([quantiles, np.geomspace(1e-12, _HORIZON, _POINTS) / rate])
        return np.unique(np.append(times[times > 0].clip(max=min(_HORIZON / rate, self.high - work)), 0))

    def curve(self, work: float, rate: float, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """G and H at `times` after `work`, given survival so far. By parts, H needs no density."""

        def log_survival(t: np.ndarray) -> np.ndarray:
            return self.log_survival(work + t) - self.log_survival(work)

        half = np.diff(times)[:, None] / 2
        nodes = times[:-1, None] + half * (1 + _NODES)
        logs, weights = log_survival(nodes), half * _WEIGHTS * np.exp(-rate * nodes)
        alive = np.append(0, np.cumsum((weights * np.exp(logs)).sum(axis=1)))
        done = np.append(0, np.cumsum((weights * -np.expm1(logs)).sum(axis=1)))
        return alive, rate * done - np.expm1(log_survival(times)) * np.exp(-rate * times)


def research(values: ArrayLike, durations: Sequence[Any], rate: float) -> Allocation:
    """Without preemption: each project, once begun, is finished.

    Args:
        values: What each project pays when it is done.
        durations: The work that each needs, as continuous SciPy distributions.
        rate: γ, the rate of discounting.

    Returns:
        The best order, whose `value` is the discounted pay.

    Example:
        >>> from scipy import stats
        >>> rbjax.indices.research([1, 2], [stats.expon(), stats.expon()], rate=1).order.tolist()
        [1, 0]
    """
    values, laws, rate = _checked(values, durations, rate)
    with np.errstate(all="ignore"):
        ends = np.array([[part[-1] for part in law.curve(0, rate, law.grid(0, rate))] for law in laws])
    indices = values * ends[:, 1] / (rate * ends[:, 0])
    order = np.argsort(-indices, kind="stable")
    return Allocation(indices, order, float(values[order] @ np.cumprod(ends[order, 1])))


def preemptive_research_index(value: float, duration: Any, rate: float, work: ArrayLike = 0.0) -> np.ndarray:
    """The index of one unfinished project after `work`. It is infinite where the hazard is.

    Args:
        value: What it pays when it is done.
        duration: The work that it needs, as a continuous SciPy distribution.
        rate: γ, the rate of discounting.
        work: The work done so far: one amount, or an array.

    Returns:
        The index after each amount of work, as a reward per unit of time.

    Example:
        >>> from scipy import stats
        >>> round(float(rbjax.indices.preemptive_research_index(3, stats.expon(), rate=1)), 6)
        3.0
    """
    [value], [law], rate = _checked([value], [duration], rate)
    work = validation.numeric("work", work)
    validation.reject("work", work, (work < 0) | (work > law.high), f"It must lie in [0, {law.high:g}].")
    with np.errstate(all="ignore"):
        best = np.vectorize(lambda x: _best_rate(law, x, rate), [float])(work)
    validation.reject("work", work, np.isnan(best), "The chance of getting that far is too small to compute.")
    return (value * best if value else np.zeros_like(best))[()]


def _best_rate(law: _Duration, work: float, rate: float) -> float:
    if work == law.high:
        return np.inf
    best, times = np.exp(law.log_density(work) - law.log_survival(work)), law.grid(work, rate)
    for _ in range(2):
        alive, done = law.curve(work, rate, times)
        # Over a very short time, the ratio is rounding error; the hazard stands in for it.
        trusted = (done > 1e-6 * np.abs(law.log_survival(work))) & (times > 1e-7 * work)
        ratios = np.where(trusted & (alive > 0), done / alive, 0)
        peak = int(ratios.argmax())
        times = np.union1d(times, np.linspace(times[max(peak - 1, 0)], times[min(peak + 1, len(times) - 1)], 200))
    return np.maximum(best, ratios[peak])


def preemptive_research(values: ArrayLike, durations: Sequence[Any], rate: float) -> ResearchPlan:
    """With preemption: always work on the unfinished project of highest index.

    Projects whose indices fall together share the effort, which the plan does in many short stages.

    Args:
        values: What each project pays when it is done.
        durations: The work that each needs, as continuous SciPy distributions.
        rate: γ, the rate of discounting.

    Returns:
        The best plan, whose `value` is the discounted pay.

    Example:
        >>> from scipy import stats
        >>> plan = rbjax.indices.preemptive_research([1, 2], [stats.gamma(2), stats.gamma(2)], rate=1)
        >>> round(plan.value, 4)
        0.5625
    """
    values, laws, rate = _checked(values, durations, rate)
    pieces: list[tuple[Any, ...]] = []
    for project, (value, law) in enumerate(zip(values, laws, strict=True)):
        with np.errstate(all="ignore"):
            times = law.grid(0, rate)
            alive, done = law.curve(0, rate, times)
        corners = _upper_hull(alive, done)
        gains = value * np.diff(done[corners])
        slopes = np.minimum.accumulate(gains / np.diff(alive[corners]))
        ends = np.append(times[corners[1:-1]], np.inf)
        pieces += zip(-slopes, [project] * len(gains), ends, gains, alive[corners[1:]], strict=True)
    # A project's pay is discounted by the time spent so far on each of the others, and these are independent.
    total, discounts, stages = 0.0, np.ones(len(laws)), list[tuple[int, float]]()
    for _, project, end, gain, alive in sorted(pieces):
        discounts[project] = 1
        total += gain * discounts.prod()
        discounts[project] = 1 - rate * alive
        if stages and stages[-1][0] == project:
            stages.pop()
        stages.append((project, float(end)))
    indices = np.array([preemptive_research_index(*project, rate) for project in zip(values, durations, strict=True)])
    return ResearchPlan(indices, stages, float(total))


def _upper_hull(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The corners of the least concave curve above the points. Its slopes are the falling fit to their slopes."""
    from scipy.optimize import isotonic_regression

    points = np.append(0, np.flatnonzero(np.append(np.diff(x) > 0, True))[1:])
    widths = np.diff(x[points])
    return points[isotonic_regression(np.diff(y[points]) / widths, weights=widths, increasing=False).blocks]


def _checked(values: ArrayLike, durations: Sequence[Any], rate: float) -> tuple[np.ndarray, list[_Duration], float]:
    [values] = vectors(values=values)
    if not isinstance(durations, Sequence) or len(durations) != len(values):
        raise InputError(f"durations must be a list with one distribution for each of the {len(values)} values.")
    return values, list(map(_Duration, durations)), real_number("rate", rate, 0, np.inf, ends="()")
