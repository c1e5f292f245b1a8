"""Whether replications remember their past for longer than the burn-in allows.

The N arms together can relax far more slowly than one arm does, and replications can settle into different attractors.
Neither need show in the mean. Both show as correlation between the windows of one replication: between neighbours if
the system is slow, and between distant windows too if it is split. This is the idea of the rank-normalised split R̂
(Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021). Here it is a test against the slowest system for which the
burn-in would have been long enough, since a short memory does no harm.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

FEWEST_REPLICATIONS = 8
_HARMLESS_CORRELATION = 0.05
_DISTANT = 3  # In windows. It is odd, so that a cycle of two steps does not look like a split.


def score(series: np.ndarray, windows: Sequence[int], relaxation_time: float, *, offsets_allowed: bool) -> float:
    """By how many standard errors `series` remembers more than a system of that `relaxation_time` would.

    `series` [R, W] holds each replication's mean in consecutive `windows` of these lengths. With `offsets_allowed`,
    replications may differ for ever, as when each shuffles its arms once.
    """
    lags = np.abs(np.subtract.outer(*[np.arange(len(windows))] * 2))
    near, far, unrelated = _variogram(lags == 1), _variogram(lags >= _DISTANT), np.eye(len(windows)) / len(windows)
    if len(windows) <= _DISTANT:
        contrasts = [] if offsets_allowed else [(near, unrelated)]
    else:
        contrasts = [(near, far)] if offsets_allowed else [(near, unrelated), (far, unrelated)]
    allowed = _window_correlations(windows, relaxation_time)
    # Ranks show attractors that lie close together, and values show a few replications that lie far from the rest.
    ranked = special.ndtri((series.argsort(axis=0).argsort(axis=0) + 0.5) / len(series))
    seen = [np.corrcoef(each / np.abs(each).max(), rowvar=False) for each in (ranked, series)]
    scores = (_shortfall(*contrast, each, allowed, len(series)) for contrast in contrasts for each in seen)
    return max(scores, default=-np.inf)


def _variogram(pairs: np.ndarray) -> np.ndarray:
    """The quadratic form of half the mean squared difference between the windows of `pairs` [W, W]."""
    return (np.diag(pairs.sum(axis=1)) - pairs) / max(pairs.sum(), 1)


def _shortfall(closer: np.ndarray, further: np.ndarray, seen: np.ndarray, allowed: np.ndarray, count: int) -> float:
    """By how many standard errors the ratio of two quadratic forms lies below its value for the `allowed` system."""
    contrast = closer - np.vdot(closer, allowed) / np.vdot(further, allowed) * further
    product = contrast @ allowed
    error = np.sqrt(2 * np.vdot(product, product.T) / (count - 1))
    scale = np.vdot(further, seen) / np.vdot(further, allowed)
    return float(-np.vdot(contrast, seen) / (error * scale)) if scale > 0 else 0.0


def _window_correlations(windows: Sequence[int], relaxation_time: float) -> np.ndarray:
    """[W, W]: between the window means of a process whose memory fades as exp(−t/relaxation_time)."""
    edges = np.cumsum([0, *windows]) / relaxation_time
    distances = np.abs(np.subtract.outer(edges, edges))
    covariances = -np.diff(np.diff(np.expm1(-distances) + distances, axis=0), axis=1)
    spreads = np.sqrt(np.diag(covariances))
    return (1 - _HARMLESS_CORRELATION) * covariances / np.outer(spreads, spreads) + _HARMLESS_CORRELATION
