"""Which law a curve of gaps follows, and its constant.

Each law is a linear model for log gap, with Gaussian priors on its terms. All of them may *bend* at small N, by terms
in 1/√N, 1/N, … of unknown size, and may *scatter* about the curve, as rounding to whole arms makes them do. The sizes
of those two are averaged over, by how well each explains the points. So every error bar allows for the terms that the
points cannot pin down, and a law is named only if it is far more probable than all the others together.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

INVERSE_SQRT, POWER, EXPONENTIAL, LEVELS_OFF, UNCLEAR = "inverse_sqrt", "power", "exponential", "levels_off", "unclear"
_SURE, _DECISIVE = 0.9, math.log(100)
# With their prior weights. The k-th bend is of order (size/√N)^k, and the scatter is a share of the gap.
_BEND_SIZES = {1.5: 0.5, 3.0: 0.3, 6.0: 0.15, 12.0: 0.05}
_SCATTERS = {0.0: 0.9, 0.01: 0.04, 0.05: 0.03, 0.3: 0.03}
_BEND_TERMS = 4
_UNKNOWN_LEVEL = 30.0  # The prior spread of log gap.
_KNEE_STEP = 1.0  # In log N.


class Points(NamedTuple):
    """Gaps with their standard errors, and the `ceilings` of those at other N that cannot be told from zero."""

    arms: np.ndarray
    gaps: np.ndarray
    errors: np.ndarray
    ceiling_arms: np.ndarray
    ceilings: np.ndarray


class Value(NamedTuple):
    """An estimate and its standard error."""

    mean: float
    se: float


class Finding(NamedTuple):
    """The `law`, its `constant`, and the `exponent` of a free power law."""

    law: str
    constant: Value
    exponent: Value


class _Term(NamedTuple):
    """`shape` at each N, times a coefficient with this prior `mean` and `spread`."""

    shape: np.ndarray
    mean: float
    spread: float


class _Posterior(NamedTuple):
    """The log probability of the points under a model, and its first two coefficients."""

    log_evidence: float
    level: Value
    slope: Value


def find_law(points: Points) -> Finding:
    """From two points or more. The constant is C in C/√N and in C·N^exponent, c in exp(−cN), or the level."""
    arms, largest = np.r_[points.arms, points.ceiling_arms], points.arms.max()
    logs = np.log(arms)
    power = _fit(points, [[_Term(logs, -0.75, 1.5)]])
    fits = {
        INVERSE_SQRT: _fit(points, [[_Term(logs, -0.5, 0)]]),
        POWER: power,
        EXPONENTIAL: _fit(points, [[_Term(-arms / largest, 8, 10), _Term(logs, -1, 0.75)]]),
        LEVELS_OFF: _fit(points, list(_levelling(arms, points.arms.min(), largest))),
    }
    rate = fits[EXPONENTIAL].slope
    if rate.mean < max(1, 3 * rate.se):
        # With a rate that may be zero, it is only the power law again.
        falling_faster = fits.pop(EXPONENTIAL)
        if falling_faster.log_evidence > max(fit.log_evidence for fit in fits.values()) + _DECISIVE:
            # The ceilings then lie below the other laws' curves, though the points alone cannot give a rate.
            return Finding(UNCLEAR, _exponentiated(power.level), power.slope)
    chances = dict(zip(fits, special.softmax([fit.log_evidence for fit in fits.values()]), strict=True))
    law = max(chances, key=chances.__getitem__)
    # Two points fit any law.
    if chances[law] < _SURE or len(points.arms) < 3:
        return Finding(UNCLEAR, _exponentiated(power.level), power.slope)
    constant = Value(rate.mean / largest, rate.se / largest) if law == EXPONENTIAL else _exponentiated(fits[law].level)
    return Finding(law, constant, power.slope)


def _levelling(arms: np.ndarray, smallest: float, largest: float) -> Iterator[list[_Term]]:
    """A gap that is level throughout, or is a level times 1 + √(knee/N), for knees that the points reach past."""
    yield [_Term(0 * arms, 0, 0)]
    for log_knee in np.arange(math.log(smallest) - 2, math.log(largest / 4), _KNEE_STEP):
        excess = np.sqrt(math.exp(log_knee) / arms)
        yield [_Term(np.log1p(excess), 1, 0), _Term(excess / (1 + excess) / 2, 0, _KNEE_STEP / 2)]


def _fit(points: Points, variants: list[list[_Term]]) -> _Posterior:
    """Averages over a law's variants, and over the sizes of the bends and the scatter."""
    arms = np.r_[points.arms, points.ceiling_arms]
    level, weights, posteriors = _Term(np.ones(len(arms)), np.log(points.gaps).mean(), _UNKNOWN_LEVEL), [], []
    for terms, bend, scatter in itertools.product(variants, _BEND_SIZES, _SCATTERS):
        bends = [_Term((bend / np.sqrt(arms)) ** order, 0, 1 / order) for order in range(1, _BEND_TERMS + 1)]
        posteriors.append(_posterior(points, [level, *terms, *bends], scatter))
        weights.append(posteriors[-1].log_evidence + math.log(_BEND_SIZES[bend] * _SCATTERS[scatter] / len(variants)))
    shares = special.softmax(weights)
    _, levels, slopes = zip(*posteriors, strict=True)
    return _Posterior(float(special.logsumexp(weights)), _mixed(levels, shares), _mixed(slopes, shares))


def _posterior(points: Points, terms: list[_Term], scatter: float) -> _Posterior:
    """Least squares with the priors as further rows, in coefficients that are scaled to a prior spread of 1."""
    shapes, means, spreads = (np.array(each) for each in zip(*terms, strict=True))
    count, noise = len(points.arms), np.hypot(points.errors / points.gaps, scatter)
    design, expected = shapes.T * spreads, means @ shapes
    rows = np.vstack([design[:count] / noise[:, None], np.eye(len(terms))])
    targets = np.r_[(np.log(points.gaps) - expected[:count]) / noise, np.zeros(len(terms))]
    orthogonal, triangular = np.linalg.qr(rows)
    root = np.linalg.inv(triangular)
    scaled = root @ (orthogonal.T @ targets)
    log_evidence = (
        -np.sum((targets - rows @ scaled) ** 2) / 2 - np.log(np.abs(np.diag(triangular))).sum() - np.log(noise).sum()
    )
    # The curve must also pass below each ceiling, which is itself known to about a factor of two.
    predicted, doubt = expected[count:] + design[count:] @ scaled, np.linalg.norm(design[count:] @ root, axis=1)
    log_evidence += special.log_ndtr((np.log(points.ceilings) - predicted) / np.hypot(doubt, 0.7)).sum()
    values = zip(means + spreads * scaled, spreads * np.linalg.norm(root, axis=1), strict=True)
    level, slope, *_ = (Value(float(mean), float(se)) for mean, se in values)
    return _Posterior(float(log_evidence), level, slope)


def _mixed(values: tuple[Value, ...], shares: np.ndarray) -> Value:
    means, errors = np.array(values).T
    mean = shares @ means
    return Value(float(mean), math.sqrt(shares @ (errors**2 + (means - mean) ** 2)))


def _exponentiated(logarithm: Value) -> Value:
    value = math.exp(min(logarithm.mean, 700))
    return Value(value, value * logarithm.se)
