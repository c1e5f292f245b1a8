"""Whittle indices in decimal arithmetic, for arms on which floats run out of digits.

The average reward is taken as a discount of 1 − ε, at which an index is a/ε + b + cε + …. Its limit is b if a is zero,
and otherwise infinite, however small a is. How small ε must be, and so how many digits are needed, grows with how far
the arm's numbers lie from ordinary sizes.
"""

import decimal
import math
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from rbjax.indices.sweep import Tolerances, sweep

MAX_STATES = 250
_USUAL_DIGITS = 130
_ORDINARY_PROBABILITY = 1e-6
_ORDINARY_GAP = 1e-17  # Between two floats below 1.
_ORDINARY_INDEX = 1e3  # In units of the largest reward.
_MOST_WORK = 3 * MAX_STATES**3  # In operations on numbers of the usual length.


class _Precision(NamedTuple):
    """The `digits` that an arm's arithmetic needs, its `impatience` ε, and a size that no finite index comes near."""

    digits: int
    impatience: Decimal
    largest_limit: Decimal


def _precision_for(P: np.ndarray, scaled_rewards: np.ndarray, discount: float) -> _Precision:
    """It grows with how far the arm lies from an ordinary one, in powers of ten.

    Its *stiffness* comes from its largest reward and its least probability. Its *remoteness* comes from what only a
    very long run shows: a state that is reached by a string of unlikely moves, or a tiny gap between two rewards.
    """
    rarity = max(math.log10(_ORDINARY_PROBABILITY) - math.log10(P[P > 0].min()), 0)
    stiffness = math.ceil(math.log10(max(np.abs(scaled_rewards).max(), 1)) + rarity)
    remoteness = 0
    if discount == 1:
        farthest = _farthest(P) + math.log10(_ORDINARY_PROBABILITY)
        closest = math.log10(_ORDINARY_GAP / np.diff(np.unique(scaled_rewards)).min(initial=1))
        remoteness = math.ceil(max(farthest - rarity, 0) + max(closest - rarity, 0))
    return _Precision(
        digits=_USUAL_DIGITS + 8 * stiffness + 4 * remoteness,
        impatience=Decimal(10) ** -(30 + 2 * stiffness + remoteness),
        largest_limit=Decimal(10) ** (22 + stiffness + remoteness),
    )


def _farthest(P: np.ndarray) -> float:
    """In powers of ten, the rarity of the likeliest way from one state to another, where that is rarest.

    The arm may always rest, always act, or choose.
    """
    with np.errstate(divide="ignore"):
        distances = -np.log10(np.minimum([P[:, 0], P[:, 1], P.max(axis=1)], 1))
    for via in range(len(P)):
        distances = np.minimum(distances, distances[:, :, via, None] + distances[:, None, via])
    return float(distances[np.isfinite(distances)].max())


def is_affordable(P: np.ndarray, scaled_rewards: np.ndarray, discount: float) -> bool:
    """Whether `indices` would take a minute or two at most."""
    if len(P) > MAX_STATES:
        return False
    return len(P) ** 3 * _precision_for(P, scaled_rewards, discount).digits / _USUAL_DIGITS <= _MOST_WORK


def indices(P: np.ndarray, r: np.ndarray, can_act: np.ndarray, scale: float, discount: float) -> tuple[np.ndarray, int]:
    """One arm's indices in units of `scale`, and its breaking state or −1."""
    digits, impatience, largest = _precision_for(P, r / scale, discount)
    ordinary = _ORDINARY_INDEX * max(np.abs(r / scale).max(), 1)
    with decimal.localcontext(prec=digits):
        P, r = (np.vectorize(_as_meant, [object])(array) for array in (P, r))
        P, r = P / P.sum(axis=-1, keepdims=True), r / Decimal(scale)
        tolerances = Tolerances(tie=100 / largest, noise=impatience**2, tiny=impatience**2)

        def swept(beta: Decimal) -> tuple[np.ndarray, int]:
            result = sweep(_sensitivities(beta * P)[None], r[None], can_act[None], tolerances)
            return np.array([_limit(Decimal(value), largest) for value in result.values[0]]), int(result.breaking[0])

        values, breaking = swept(1 - impatience if discount == 1 else Decimal(repr(discount)))
        finite = np.isfinite(values)
        if discount == 1 and breaking < 0 and (np.abs(values[finite]) > ordinary).any():
            # Size cannot tell a large b from a small a over ε, but only the latter changes with ε.
            growth = swept(1 - impatience / 2)[0] - np.where(finite, values, 0)
            values = np.where(np.abs(growth) > 1e-12 * (1 + np.abs(values)), np.copysign(np.inf, growth), values)
    return values, breaking


def _sensitivities(P: np.ndarray) -> np.ndarray:
    """(P₁ − P₀)(I − P₁)⁻¹ by elimination of columns. It needs no pivoting, because I − P₁ is diagonally dominant."""
    both = np.vstack([np.eye(len(P), dtype=int) - P[:, 1], P[:, 1] - P[:, 0]])
    for state in range(len(P)):
        column = both[:, state] / both[state, state]
        used, others = np.flatnonzero(column), np.flatnonzero(both[state])
        both[np.ix_(used, others)] -= np.outer(column[used], both[state, others])
        both[:, state] = column
    return both[len(P) :]


def _limit(value: Decimal, largest: Decimal) -> float:
    """What an index tends to, given its value at a discount just below 1."""
    if value.is_nan():
        return math.nan
    if abs(value) > largest:
        return math.inf if value > 0 else -math.inf
    return float(value) if abs(value) * largest > 1 else 0.0


def _as_meant(number: float) -> Decimal:
    """1/3 for the float nearest to it: near β = 1, rounding alone would decide between equal gains."""
    simple = Fraction(number).limit_denominator(10**6)
    if abs(float(simple) - number) <= 2e-15 * abs(number):
        return Decimal(simple.numerator) / simple.denominator
    return Decimal(repr(float(number)))
