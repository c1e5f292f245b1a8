"""Whittle, Gittins and LP indices of finite chains. All are on the scale of one step's reward."""

import decimal
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError, real_number
from rbjax.indices.sweep import Sweep, sweep
from rbjax.problems import validation
from rbjax.problems.model import Problem, require_problem
from rbjax.relaxation.bellman import PolicyIteration, expected
from rbjax.relaxation.chains import generator, recurrent_classes
from rbjax.relaxation.solution import relax

MAX_PRECISE_STATES = 250
_DIGITS, _ALMOST_ONE, _DIVERGED = 130, Decimal("1e-30"), 1e22
_ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Indices:
    """`values` is [..., S]. An arm that is not `indexable` has NaN values, and a `breaking_state` that is
    passive at one price and active at a higher one; for other arms that is −1. `message` explains any
    value that is not finite.
    """

    values: np.ndarray
    indexable: bool | np.ndarray = True
    breaking_state: int | np.ndarray = -1
    message: str = ""


def whittle(transitions: ArrayLike, rewards: ArrayLike, discount: float = 1.0) -> Indices:
    """Whittle indices of arms with `transitions` [..., S, 2, S] and `rewards` [..., S, 2].

    `discount` = 1 is the average reward. Where that leaves an index undetermined, as for a multichain arm,
    the value is the limit as the discount tends to 1, which may be infinite.
    """
    discount = real_number("discount", discount, 0, 1, ends="(]")
    P = validation.numeric("transitions", transitions)
    batch = P.shape[:-3]
    P = validation.transition_array(
        P.reshape(-1, *P.shape[-3:]) if batch and P.size else P, typed=bool(batch), actions=2
    )
    r = validation.shaped("rewards", rewards, (*batch, P.shape[1], 2), "[..., S, 2]").reshape(len(P), -1, 2)
    # Indices do not change when a constant is added to all rewards, and they scale with them.
    r = r - r[:, :1, :1]
    scale = np.abs(r).max(axis=(1, 2))[:, None]
    size = max(1, _ENTRIES_AT_ONCE // P[0].size)
    parts = [_solve(P[i : i + size], r[i : i + size], scale[i : i + size], discount) for i in range(0, len(P), size)]
    values, breaking = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    values[breaking >= 0] = np.nan
    message = _explain(values, breaking, batch)
    if not batch:
        return Indices(values[0], bool(breaking[0] < 0), int(breaking[0]), message)
    return Indices(values.reshape(*batch, -1), breaking.reshape(batch) < 0, breaking.reshape(batch), message)


def gittins(transitions: ArrayLike, rewards: ArrayLike, discount: float) -> Indices:
    """Gittins indices of chains with `transitions` [..., S, S] and `rewards` [..., S].

    They are the Whittle indices of an arm that stands still and earns nothing while it is passive.
    """
    P = validation.numeric("transitions", transitions)
    if P.ndim < 2 or P.shape[-1] != P.shape[-2] or not P.size:
        raise InputError(f"transitions has shape {list(P.shape)}, but a chain's layout is [..., S, S].")
    P, r = (validation.distributions("transitions", P), validation.shaped("rewards", rewards, P.shape[:-1], "[..., S]"))
    still = np.broadcast_to(np.eye(P.shape[-1]), P.shape)
    return whittle(np.stack([still, P], axis=-2), np.stack([0 * r, r], axis=-1), discount)


def lp(problem: Problem) -> Indices:
    """r(s, 1) − r(s, 0) + (P(s, 1, ·) − P(s, 0, ·))·h, where h solves the Bellman equation at the LP's price."""
    if not require_problem(problem).unit_cost:
        raise InputError(f"The LP index needs a restless bandit, and {problem.name} is not one.")
    solution = relax(problem)
    solver = PolicyIteration(problem.P, solution.single_arm_policy.reshape(problem.r.shape).argmax(axis=-1))
    gains, values = solver.solve(problem.r - solution.prices[0] * problem.c[0])
    change = np.diff(problem.P, axis=2)
    scores, reach = (np.diff(problem.r)[..., 0] + expected(change, values)[..., 0], expected(change, gains)[..., 0])
    forever = np.abs(reach) > 1e-9 * (np.abs(problem.r).max() + np.abs(gains).max())
    scores = np.where(forever, np.copysign(np.inf, reach), scores)
    message = "An infinite index marks a state whose action changes the long-run reward for ever."
    return Indices(problem.as_given(scores), message=message if forever.any() else "")


def _solve(P: np.ndarray, r: np.ndarray, scale: np.ndarray, discount: float) -> tuple[np.ndarray, np.ndarray]:
    states, scale = P.shape[1], np.where(scale > 0, scale, 1)
    # Adding a column of ones leaves X as it is, since P₁ − P₀ sends constants to zero, and allows β = 1.
    matrix = -discount * generator(P[:, :, 1])
    matrix[:, np.arange(states), np.arange(states)] += 1 - discount
    matrix[:, :, 0] += 1
    multichain = np.zeros(len(P), bool)
    if discount == 1:
        multichain = (recurrent_classes(P[:, :, 1]) == np.arange(states)).sum(axis=1) > 1
        matrix[multichain] = np.eye(states)
    try:
        X = np.linalg.solve(matrix.swapaxes(1, 2), discount * (P[:, :, 1] - P[:, :, 0]).swapaxes(1, 2)).swapaxes(1, 2)
    except np.linalg.LinAlgError:
        X, multichain = np.zeros_like(matrix), np.ones(len(P), bool)
    with np.errstate(all="ignore"):
        values, breaking, doubtful = sweep(np.ascontiguousarray(X), r / scale[..., None], 1e-9, 1e-11, 1e-6)
    for arm in np.flatnonzero(doubtful | multichain):
        if states <= MAX_PRECISE_STATES:
            precise = _in_high_precision(P[arm], r[arm], scale[arm, 0], discount)
            values[arm], breaking[arm] = precise.values[0].astype(float), precise.breaking[0]
            values[arm] = np.where(np.abs(values[arm]) > _DIVERGED, np.copysign(np.inf, values[arm]), values[arm])
            values[arm][np.abs(values[arm]) < 1 / _DIVERGED] = 0
        elif discount > 1 - 1e-6 or (breaking[arm] < 0 and np.isnan(values[arm]).any()):
            raise InputError(
                f"This arm is multichain or nearly so, which at a discount of {discount:.12g} needs high precision. "
                f"That takes up to {MAX_PRECISE_STATES} states, and it has {states:,}. Use a discount such as 0.9999."
            )
    return values * scale, breaking


def _in_high_precision(P: np.ndarray, r: np.ndarray, scale: float, discount: float) -> Sweep:
    with decimal.localcontext(prec=_DIGITS):
        beta = 1 - _ALMOST_ONE if discount == 1 else Decimal(repr(discount))
        P, r = (np.vectorize(_as_meant, [object])(array) for array in (P, r))
        P = beta * P / P.sum(axis=-1, keepdims=True)
        # Elimination by columns. It needs no pivoting, because I − βP is diagonally dominant.
        both = np.vstack([np.eye(len(P), dtype=int) - P[:, 1], P[:, 1] - P[:, 0]])
        for state in range(len(P)):
            column = both[:, state] / both[state, state]
            used, others = np.flatnonzero(column), np.flatnonzero(both[state])
            both[np.ix_(used, others)] -= np.outer(column[used], both[state, others])
            both[:, state] = column
        noise = Decimal("1e-60")
        return sweep(both[None, len(P) :], r[None] / Decimal(scale), Decimal("1e-20"), noise, noise)


def _as_meant(number: float) -> Decimal:
    """1/3 for the float nearest to it: near β = 1, rounding alone would decide between equal gains."""
    simple = Fraction(number).limit_denominator(10**6)
    if abs(float(simple) - number) <= 2e-15 * abs(number):
        return Decimal(simple.numerator) / simple.denominator
    return Decimal(repr(float(number)))


def _explain(values: np.ndarray, breaking: np.ndarray, batch: tuple[int, ...]) -> str:
    def name(arm: np.integer) -> str:
        return validation.entry("Arm ", np.unravel_index(arm, batch)) if batch else "The arm"

    notes = []
    if len(broken := np.flatnonzero(breaking >= 0)):
        more = f" So are {len(broken) - 1:,} more." * (len(broken) > 1)
        notes.append(
            f"{name(broken[0])} is not indexable: state {breaking[broken[0]]} turns from passive back to active "
            f"as the price of acting rises.{more}"
        )
    if len(unbounded := np.argwhere(np.isinf(values))):
        notes.append(
            f"{name(unbounded[0, 0])} is multichain, and the index of state {unbounded[0, 1]} grows without bound as "
            "the discount tends to 1. A discount below 1 gives finite values."
        )
    return " ".join(notes)
