"""Whittle indices in decimal arithmetic, for arms on which floats run out of digits.

The average reward is taken as a discount just below 1. How close it must be, and so how many digits are needed, grows
with the arm's *stiffness*: how far its rewards and its least probability lie from ordinary sizes.
"""

import decimal
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np

from rbjax.indices.sweep import Tolerances, sweep

MAX_STATES = 250
_USUAL_DIGITS = 130
_ORDINARY_PROBABILITY = 1e-6
_MOST_WORK = 3 * MAX_STATES**3  # In operations on numbers of the usual length.


def is_affordable(P: np.ndarray, scaled_rewards: np.ndarray) -> bool:
    """Whether `indices` would take about a minute at most."""
    length = _digits(_stiffness(P, scaled_rewards)) / _USUAL_DIGITS
    return len(P) <= MAX_STATES and len(P) ** 3 * length <= _MOST_WORK


def indices(P: np.ndarray, r: np.ndarray, can_act: np.ndarray, scale: float, discount: float) -> tuple[np.ndarray, int]:
    """One arm's indices in units of `scale`, and its breaking state or −1."""
    stiffness = _stiffness(P, r / scale)
    with decimal.localcontext(prec=_digits(stiffness)):
        impatience, diverged = Decimal(10) ** -(30 + 2 * stiffness), Decimal(10) ** (22 + stiffness)
        beta = 1 - impatience if discount == 1 else Decimal(repr(discount))
        P, r = (np.vectorize(_as_meant, [object])(array) for array in (P, r))
        X = _sensitivities(beta * P / P.sum(axis=-1, keepdims=True))
        tolerances = Tolerances(tie=Decimal(10) ** -(20 + stiffness), noise=impatience**2, tiny=impatience**2)
        result = sweep(X[None], r[None] / Decimal(scale), can_act[None], tolerances)
        limits = [_limit(Decimal(value), diverged) for value in result.values[0]]
    return np.array(limits), int(result.breaking[0])


def _stiffness(P: np.ndarray, scaled_rewards: np.ndarray) -> int:
    """In powers of ten."""
    rarity = math.log10(_ORDINARY_PROBABILITY) - math.log10(P[P > 0].min())
    return math.ceil(math.log10(max(np.abs(scaled_rewards).max(), 1)) + max(rarity, 0))


def _digits(stiffness: int) -> int:
    return _USUAL_DIGITS + 8 * stiffness


def _sensitivities(P: np.ndarray) -> np.ndarray:
    """(P₁ − P₀)(I − P₁)⁻¹ by elimination of columns. It needs no pivoting, because I − P₁ is diagonally dominant."""
    both = np.vstack([np.eye(len(P), dtype=int) - P[:, 1], P[:, 1] - P[:, 0]])
    for state in range(len(P)):
        column = both[:, state] / both[state, state]
        used, others = np.flatnonzero(column), np.flatnonzero(both[state])
        both[np.ix_(used, others)] -= np.outer(column[used], both[state, others])
        both[:, state] = column
    return both[len(P) :]


def _limit(value: Decimal, diverged: Decimal) -> float:
    """What an index tends to, given its value at a discount just below 1."""
    if value.is_nan():
        return math.nan
    if abs(value) > diverged:
        return math.inf if value > 0 else -math.inf
    return float(value) if abs(value) * diverged > 1 else 0.0


def _as_meant(number: float) -> Decimal:
    """1/3 for the float nearest to it: near β = 1, rounding alone would decide between equal gains."""
    simple = Fraction(number).limit_denominator(10**6)
    if abs(float(simple) - number) <= 2e-15 * abs(number):
        return Decimal(simple.numerator) / simple.denominator
    return Decimal(repr(float(number)))
