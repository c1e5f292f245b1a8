"""Which law a curve of gaps follows, and its constant.

Each law is a linear model for log gap, with Gaussian priors on its terms. All of them may *bend* at small N, by terms
in 1/√N, 1/N, … of unknown size, and may *scatter* about the curve, as rounding to whole arms makes them do. A law may
also set in only past a *knee*. All these are averaged over, by how well each explains the points, so every error bar
allows for what the points cannot pin down.

A law is named only if it has set in by the last point, and is far more probable than its rivals together. Those are the
other laws, with knees up to just past the last point, and a curve that follows no law.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

INVERSE_SQRT, POWER, EXPONENTIAL, LEVELS_OFF, UNCLEAR = "inverse_sqrt", "power", "exponential", "levels_off", "unclear"
_NO_LAW = "no law"
FARTHEST, FEWEST_POINTS = 10**9, 3  # Two points fit any law.
CEILING = 2  # The standard errors from a gap to its upper limit.
_ODDS_ON_THEORY = 1e4
_SURE = 0.9
# With their prior weights. The k-th bend is of order (size/√N)^k, and the scatter is a share of the gap.
_BEND_SIZES = {1.5: 0.5, 3.0: 0.3, 6.0: 0.15, 12.0: 0.05}
_SCATTERS = {0.0: 0.9, 0.01: 0.04, 0.05: 0.03, 0.3: 0.03}
_BEND_TERMS = 4
_UNKNOWN_LEVEL = 30.0  # The prior spread of log gap.
_JUST_PAST = 16  # Knees are tried up to this many times the last point's N.
_SET_IN = math.log(1.25)  # How near the last point must be to a law.
_OTHER_EXPONENT = 0.05  # How far that of a power law must be from 0 and −½.
_ROUGHNESS = 1e-3  # No model is trusted to more than this share of a gap, however well that is measured.
_KNEE_RATIO = 4  # From one knee that is tried to the next.
_KNEE_WEIGHT, _NO_LAW_WEIGHT = 0.1, 0.1  # Prior weights, where a law with no knee has 1.
_SLOPE_CHANGE = 0.2  # At each factor of _KNEE_RATIO in N, for a curve with no law.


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
    """The `law` and its `constant`, which is NaN if it is unclear, and the `chance` of the likeliest law."""

    law: str
    constant: Value
    chance: float


NOT_FOUND = Finding(UNCLEAR, Value(math.nan, math.nan), 0.0)


class _Term(NamedTuple):
    """`shape` at each N, times a coefficient with this prior `mean` and `spread`."""

    shape: np.ndarray
    mean: float
    spread: float


class _Model(NamedTuple):
    """A law's `forms` at some N and a knee, which are equally likely; the prior weight of each of the `knees`; and the
    power of N by which the scatter `fades`.
    """

    forms: Callable[[np.ndarray, float], list[list[_Term]]]
    knees: dict[float, float]
    fades: float = 0.0


class Posterior(NamedTuple):
    """For each variant of a model: its log probability with the points, the `means` and `errors` [V, terms] of its
    coefficients, and the log gaps that it `foresees` at other N.
    """

    weights: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    foresees: np.ndarray

    @property
    def log_evidence(self) -> float:
        return float(special.logsumexp(self.weights))

    @property
    def constant(self) -> Value:
        """From the first coefficient, which is its logarithm."""
        logarithm = self._mixed(0)
        value = math.exp(min(logarithm.mean, 700))
        return Value(value, value * logarithm.se)

    @property
    def slope(self) -> Value:
        """The second coefficient."""
        return self._mixed(1)

    def _mixed(self, term: int) -> Value:
        shares, means = special.softmax(self.weights), self.means[:, term]
        mean = shares @ means
        return Value(float(mean), math.sqrt(shares @ (self.errors[:, term] ** 2 + (means - mean) ** 2)))


def power_law(points: Points) -> Posterior:
    """`constant`·N^`slope`, from two points or more."""
    return _fit(points, _models(points)[POWER])


def find_law(points: Points, known: str | None = None) -> Finding:
    """A law that is `known` from theory has no rivals, but is not named if the points speak against it.

    The constant is C in C/√N and in C·N^exponent, c in exp(−cN), or the level.
    """
    if len(points.arms) < FEWEST_POINTS:
        return NOT_FOUND
    fits = {name: _fit(points, model) for name, model in _models(points).items()}
    if known in fits:
        if fits[known].log_evidence < max(fit.log_evidence for fit in fits.values()) - math.log(_ODDS_ON_THEORY):
            return NOT_FOUND
        fits = {known: fits[known]}
    total = special.logsumexp([fit.log_evidence for fit in fits.values()])
    seen = {law: _where_seen(law, fit, points) for law, fit in fits.items() if law != _NO_LAW}
    law = max(seen, key=lambda law: seen[law].log_evidence)
    fit, chance = seen[law], math.exp(seen[law].log_evidence - total)
    if known == INVERSE_SQRT and chance < _SURE:
        # The law holds even if the points stop short of it. Its constant is then that much less sure.
        fit, chance = fits[law], 1.0
    if chance < _SURE:
        return NOT_FOUND._replace(chance=chance)
    return Finding(law, fit.slope if law == EXPONENTIAL else fit.constant, chance)


def likeliest_gaps(points: Points, arms: np.ndarray, known: str | None = None) -> np.ndarray:
    """At other N, by the law that explains the points best, whether or not its rivals are ruled out."""
    fits = [_fit(points, model, arms) for name, model in _models(points, known).items() if name != _NO_LAW]
    best = max(fits, key=lambda fit: fit.log_evidence)
    # The bends run wild far below the first point.
    return np.exp(np.minimum(special.softmax(best.weights) @ best.foresees, np.log(100 * points.gaps.max())))


def _where_seen(law: str, fit: Posterior, points: Points) -> Posterior:
    """The part of a fit in which the points show the law itself, and not just the way to it or another in disguise."""
    slope, last = fit.slope, points.arms.argmax()
    if law == EXPONENTIAL:
        log_chances = 0 if slope.mean > max(1 / points.arms[last], 3 * slope.se) else -np.inf
    elif law == POWER:
        is_apart = min(abs(slope.mean), abs(slope.mean + 0.5)) > max(_OTHER_EXPONENT, 3 * slope.se)
        log_chances = 0 if is_apart else -np.inf
    else:
        reached = math.log(points.gaps[last] * points.arms[last] ** (0.5 * (law == INVERSE_SQRT)))
        log_chances = special.log_ndtr((_SET_IN - np.abs(reached - fit.means[:, 0])) / fit.errors[:, 0])
    return fit._replace(weights=fit.weights + log_chances)


def _models(points: Points, known: str | None = None) -> dict[str, _Model]:
    """The laws and their rivals, or only the law that is `known`."""
    first, last = points.arms.min(), points.arms.max()
    top = min(_JUST_PAST * last, max(FARTHEST, first))
    knees = top / _KNEE_RATIO ** np.arange(math.log(top / first, _KNEE_RATIO) + 2)
    weights = {0.0: 1.0} | dict.fromkeys(knees, _KNEE_WEIGHT)
    # A gap that has fallen by a factor of exp(64) is not seen.
    scales = dict.fromkeys(last * _KNEE_RATIO ** np.arange(-3, 2.5, 0.5), _KNEE_WEIGHT)
    models = {
        INVERSE_SQRT: _Model(_inverse_sqrt, weights, fades=0.5),
        POWER: _Model(_power, {0.0: 1.0}),
        EXPONENTIAL: _Model(_exponential, scales),
        LEVELS_OFF: _Model(_levelling, weights, fades=0.5),
        _NO_LAW: _Model(lambda arms, _: _wandering(arms, knees), {0.0: _NO_LAW_WEIGHT}),
    }
    return {name: model for name, model in models.items() if known in (None, name)}


def _inverse_sqrt(arms: np.ndarray, knee: float) -> list[list[_Term]]:
    """Before the knee the constant may be another. It is likely to be larger, as limits that nearly bind add to it."""
    return [[_Term(np.log(arms), -0.5, 0), *(_Term(shape, 0.2, 0.5) for shape in _knee_shapes(arms, knee))]]


def _power(arms: np.ndarray, knee: float) -> list[list[_Term]]:
    return [[_Term(np.log(arms), -0.75, 1.5)]]


def _exponential(arms: np.ndarray, knee: float) -> list[list[_Term]]:
    return [[_Term(-arms, 1 / knee, 0.5 / knee), _Term(np.log(arms), -1, 0.75)]]


def _levelling(arms: np.ndarray, knee: float) -> list[list[_Term]]:
    """A level times 1 + √(knee/N), closely or only roughly."""
    (gentle, *others), excess = _knee_shapes(arms, knee), np.log1p(np.sqrt(knee / arms))
    # The gentle step also moves the knee to where it lies between those that are tried.
    return [
        [
            _Term(excess, 1, 0.3 * doubt),
            _Term(gentle, 0, 0.3 + 0.4 * doubt),
            *(_Term(each, 0, doubt) for each in others),
        ]
        for doubt in (0.05, 0.8)
    ]


def _knee_shapes(arms: np.ndarray, knee: float) -> list[np.ndarray]:
    """What a knee is made of: a gentle step, a sharp one, and humps on each. All are 0 long after it."""
    gentle, sharp = (1 / (1 + np.sqrt(arms / knee)), np.exp(-arms / knee)) if knee else np.zeros((2, len(arms)))
    hump = gentle * (1 - gentle)
    return [gentle, 2 * hump, 2 * hump * (2 * gentle - 1), sharp, sharp * (1 - sharp)]


def _wandering(arms: np.ndarray, knees: np.ndarray) -> list[list[_Term]]:
    """A slope that changes at random at each knee."""
    turns = (_Term(np.maximum(np.log(arms / knee), 0), 0, _SLOPE_CHANGE) for knee in knees)
    return [[_Term(np.log(arms), -0.5, 0.5), *turns]]


def _fit(points: Points, model: _Model, other_arms: np.ndarray | tuple[()] = ()) -> Posterior:
    """Least squares for every variant of a model at once.

    The priors are further rows, in coefficients that are scaled to a prior spread of 1.
    """
    count, ceilings = len(points.arms), slice(len(points.arms), len(points.arms) + len(points.ceilings))
    arms = np.concatenate([points.arms, points.ceiling_arms, other_arms])
    shapes, means, spreads, noise, log_priors = _variants(points, model, arms)
    design, expected = shapes * spreads[:, None], np.einsum("vnt,vt->vn", shapes, means)
    priors = np.broadcast_to(np.eye(means.shape[1]), (*means.shape, means.shape[1]))
    rows = np.concatenate([design[:, :count] / noise[..., None], priors], axis=1)
    targets = np.concatenate([(np.log(points.gaps) - expected[:, :count]) / noise, 0 * means], axis=1)
    orthogonal, triangular = np.linalg.qr(rows)
    root = np.linalg.inv(triangular)
    scaled = np.einsum("vst,vt->vs", root, np.einsum("vnt,vn->vt", orthogonal, targets))
    misfit = ((targets - np.einsum("vnt,vt->vn", rows, scaled)) ** 2).sum(axis=1)
    volume = np.log(np.abs(np.diagonal(triangular, 0, 1, 2))).sum(axis=1) + np.log(noise).sum(axis=1)
    # The curve must also pass below each ceiling, which is itself known to about a factor of two.
    predicted = expected + np.einsum("vnt,vt->vn", design, scaled)
    doubt = np.hypot(np.linalg.norm(design[:, ceilings] @ root, axis=2), 0.7)
    below = special.log_ndtr((np.log(points.ceilings) - predicted[:, ceilings]) / doubt).sum(axis=1)
    coefficients = (means + spreads * scaled, spreads * np.linalg.norm(root, axis=2))
    return Posterior(log_priors - misfit / 2 - volume + below, *coefficients, predicted[:, ceilings.stop :])


def _variants(points: Points, model: _Model, arms: np.ndarray) -> list[np.ndarray]:
    """For each knee, form, size of bend and scatter: the shapes [V, N, terms], the coefficients' prior means and
    spreads [V, terms], the noise of each point [V, points], and the log of the prior weight [V].
    """
    level = _Term(np.ones(len(arms)), np.log(points.gaps).mean(), _UNKNOWN_LEVEL)
    bends = {
        size: [_Term((size / np.sqrt(arms)) ** order, 0, 1 / order) for order in range(1, _BEND_TERMS + 1)]
        for size in _BEND_SIZES
    }
    fading = (points.arms.min() / points.arms) ** model.fades
    shares = np.maximum(points.errors / points.gaps, _ROUGHNESS)
    noises = {scatter: np.hypot(shares, scatter * fading) for scatter in _SCATTERS}
    variants = []
    for knee, weight in model.knees.items():
        forms = model.forms(arms, knee)
        for own, size in itertools.product(forms, _BEND_SIZES):
            shapes, means, spreads = map(np.array, zip(level, *own, *bends[size], strict=True))
            for scatter, noise in noises.items():
                prior = math.log(weight * _BEND_SIZES[size] * _SCATTERS[scatter] / len(forms))
                variants.append((shapes.T, means, spreads, noise, prior))
    return list(map(np.array, zip(*variants, strict=True)))
