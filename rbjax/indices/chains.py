"""Whittle, Gittins and LP indices of finite chains. All are on the scale of one step's reward."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError, real_number
from rbjax.indices import precise
from rbjax.indices.sweep import Tolerances, sweep
from rbjax.problems import layout, validation
from rbjax.problems.arms import Given, arms_of
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.model import Problem, require_bandit, require_problem
from rbjax.problems.timetable import Listed
from rbjax.relaxation.bellman import expected
from rbjax.relaxation.chains import generator, recurrent_classes
from rbjax.relaxation.solution import relax, values_at_prices
from rbjax.relaxation.timed import advantages

_ENTRIES_AT_ONCE = 2**18
_FLOAT_TOLERANCES = Tolerances(tie=1e-9, noise=1e-11, tiny=1e-6)
_IMPATIENCE, _AGREEMENT = 5e-7, 1e-6
_LARGEST_INVERSE = 1e7  # Past this, solving in floats may leave fewer than eight digits.


@dataclass(frozen=True)
class Indices:
    """`values` is [..., S]. An arm that is not `indexable` has NaN values, and a `breaking_state` that is
    passive at one price and active at a higher one; for other arms that is −1. `message` explains any
    value that is not finite.

    Example:
        >>> problem = rbjax.load("conveyor-belt")
        >>> rbjax.indices.whittle(problem.transitions, problem.rewards).indexable
        False
    """

    values: np.ndarray
    indexable: bool | np.ndarray = True
    breaking_state: int | np.ndarray = -1
    message: str = ""


def whittle(transitions: ArrayLike, rewards: ArrayLike, discount: float = 1.0, *, axes: str | None = None) -> Indices:
    """Whittle indices. Where the average reward leaves one undetermined, as for a multichain arm, it is the limit as
    the discount tends to 1, which may be infinite. With a discount below 1, it works under `jit`, `vmap` and `grad`.

    Args:
        transitions: [..., S, 2, S]. Leading axes are a batch of arms.
        rewards: [..., S, 2]. Where acting earns −∞ it is unavailable, and the index is −∞.
        discount: 1 is the average reward.
        axes: `ass` if `transitions` is [..., 2, S, S]. Arms with two states need it, unless the array is a problem's
            own.

    Returns:
        The indices, and whether they exist.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> rbjax.indices.whittle(problem.transitions, problem.rewards).values.round(3).tolist()
        [0.374, 0.182, -0.021]
    """
    if validation.is_traced((transitions, rewards, discount)):
        from rbjax.indices import traced

        return traced.whittle(transitions, rewards, discount, axes)
    return whittle_indices(transitions, rewards, discount, axes, precise.MAX_STATES)


def whittle_indices(transitions: ArrayLike, rewards: ArrayLike, discount: float, axes: str | None, few: int) -> Indices:
    """Where floats fall short, arms with more than a `few` states try extrapolation before high precision."""
    discount = real_number("discount", discount, 0, 1, ends="(]")
    P = validation.numeric("transitions", transitions)
    batch = P.shape[:-3]
    axes = "sas" if axes is None and layout.is_settled(transitions) else axes
    arms = P.reshape(-1, *P.shape[-3:]) if batch and P.size else P
    rewards = validation.numeric("rewards", rewards, may_be_missing=True)
    if batch and rewards.shape[: len(batch)] == batch:
        rewards = rewards.reshape(-1, *rewards.shape[len(batch) :])
    given = Given(Listed.of(transitions=arms), Listed.of(rewards=rewards), axes=axes)
    [P], [r], _, _, available, *_ = arms_of(given, typed=bool(batch), budgets=None)
    can_act = np.ones(r.shape[:2], bool) if available is None else available[..., 1]
    # Indices do not change when a constant is added to all rewards, and they scale with them.
    r = r.reshape(len(P), -1)
    r = (r - np.take_along_axis(r, np.abs(r).argmin(axis=1)[:, None], axis=1)).reshape(len(P), -1, 2)
    scale = ordinary_size(r, (1, 2))[:, None]
    size = max(1, _ENTRIES_AT_ONCE // P[0].size)
    parts = [
        _solve(*(each[i : i + size] for each in (P, r, can_act, scale)), discount=discount, few=few)
        for i in range(0, len(P), size)
    ]
    values, breaking = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    values[breaking >= 0] = np.nan
    message = explanation(values, breaking, batch, discount)
    values[~can_act] = -np.inf
    if not batch:
        return Indices(values[0], bool(breaking[0] < 0), int(breaking[0]), message)
    return Indices(values.reshape(*batch, -1), breaking.reshape(batch) < 0, breaking.reshape(batch), message)


def gittins(transitions: ArrayLike, rewards: ArrayLike, discount: float) -> Indices:
    """Gittins indices: the Whittle indices of an arm that stands still and earns nothing while it is passive.

    Args:
        transitions: [..., S, S]. Leading axes are a batch of chains.
        rewards: [..., S].
        discount: Up to 1.

    Returns:
        The indices.

    Example:
        >>> rbjax.indices.gittins([[0, 1], [0, 1]], [0, 2], discount=0.5).values.round(6).tolist()
        [1.0, 2.0]
    """
    P = validation.numeric("transitions", transitions)
    if P.ndim < 2 or P.shape[-1] != P.shape[-2] or not P.size:
        raise InputError(f"transitions has shape {list(P.shape)}, but a chain's layout is [..., S, S].")
    P, r = (validation.distributions("transitions", P), validation.shaped("rewards", rewards, P.shape[:-1], "[..., S]"))
    still = np.broadcast_to(np.eye(P.shape[-1]), P.shape)
    return whittle(np.stack([still, P], axis=-2), np.stack([0 * r, r], axis=-1), discount, axes="sas")


def lp(problem: Problem) -> Indices:
    """r(s, 1) − r(s, 0) + (P(s, 1, ·) − P(s, 0, ·))·h, where h solves the Bellman equation at the LP's price.

    With a horizon or a discount, h comes from the backward recursion at each step's price, and there is a first axis of
    steps.

    Args:
        problem: A restless bandit.

    Returns:
        The indices.

    Example:
        >>> rbjax.indices.lp(rbjax.load("three-state")).values.argsort().tolist()
        [2, 1, 0]
    """
    problem = require_problem(problem).with_budget_per_arm()
    require_bandit(problem, "The LP index", remedy="Use relax for its prices.")
    can_act = True if problem.available is None else problem.available[..., 1]
    if problem.is_timed:
        by_step = np.where(can_act, advantages(problem, relax(problem).prices), -np.inf)
        return Indices(by_step if problem.population else by_step[:, 0])
    gains, values = values_at_prices(problem)
    change = np.diff(problem.P, axis=2)
    scores, reach = (np.diff(problem.r)[..., 0] + expected(change, values)[..., 0], expected(change, gains)[..., 0])
    forever = np.abs(reach) > 1e-9 * (problem.reward_size + np.abs(gains))
    scores = np.where(forever, np.copysign(np.inf, reach), scores)
    message = "An infinite index marks a state whose action changes the long-run reward for ever."
    return Indices(problem.as_given(np.where(can_act, scores, -np.inf)), message=message if forever.any() else "")


def _solve(
    P: np.ndarray, r: np.ndarray, can_act: np.ndarray, scale: np.ndarray, *, discount: float, few: int
) -> tuple[np.ndarray, np.ndarray]:
    """The indices and the breaking state of each arm: in floats, and again in high precision where those fall short."""
    scale = np.where(scale > 0, scale, 1)
    X, ill_conditioned = _first_sensitivities(P, discount)
    with np.errstate(all="ignore"):
        values, breaking, doubtful, swamped = sweep(X, r / scale[..., None], can_act, _FLOAT_TOLERANCES)
    for arm in np.flatnonzero(doubtful | ill_conditioned):
        rewards = r[arm] / scale[arm]
        may_extrapolate = discount == 1 and len(rewards) > few
        if may_extrapolate and (limit := _extrapolated(P[arm], rewards, can_act[arm])):
            values[arm], breaking[arm] = limit
        elif precise.is_affordable(P[arm], rewards, discount):
            values[arm], breaking[arm] = precise.indices(P[arm], r[arm], can_act[arm], scale[arm, 0], discount)
        elif swamped[arm]:
            raise InputError(
                f"This arm's rewards range from {scale[arm, 0]:.1e} to {np.abs(r[arm]).max():.1e} in size, which needs "
                f"more precision than its {len(rewards):,} states allow. Make the largest rewards smaller."
            )
        elif discount > 1 - 1e-6 or (breaking[arm] < 0 and np.isnan(values[arm]).any()):
            raise InputError(
                f"This arm is multichain or nearly so, which at a discount of {discount:.12g} needs high precision. "
                f"That takes up to {precise.MAX_STATES} states (fewer if some are very hard to reach), and it has "
                f"{len(rewards):,}. Use a discount such as 0.9999."
            )
    return values * scale, breaking


def _extrapolated(P: np.ndarray, r: np.ndarray, can_act: np.ndarray) -> tuple[np.ndarray, int] | None:
    """One arm's indices at discount 1 and its breaking state, from discounts just below. None if they do not settle.

    Near 1, an index is a/ε + b + cε + … in ε = 1 − discount. Each pair of neighbouring discounts must give the same b,
    or the same a ≠ 0.
    """
    if np.abs(r).max() > 1 or P[P > 0].min() < 100 * _IMPATIENCE:
        return None
    impatiences = _IMPATIENCE * 3.0 ** np.arange(4)
    with np.errstate(all="ignore"):
        sweeps = [
            sweep(_first_sensitivities(P[None], 1 - each)[0], r[None], can_act[None], _FLOAT_TOLERANCES)
            for each in impatiences
        ]
    values, breaking = np.concatenate([each.values for each in sweeps]), [int(each.breaking[0]) for each in sweeps]
    if min(breaking) >= 0:
        return values[0], breaking[0]
    if max(breaking) >= 0 or np.isnan(values).any():
        return None
    # With a step of 3, these take out the term in ε.
    limits, growths = ((3 * series[:-1] - series[1:]) / 2 for series in (values, values * impatiences[:, None]))
    is_infinite = np.ptp(growths, axis=0) < 1e-3 * np.abs(growths[0])
    if not (is_infinite | (np.ptp(limits, axis=0) <= _AGREEMENT * (1 + np.abs(limits[1])))).all():
        return None
    return np.where(is_infinite, np.copysign(np.inf, growths[0]), limits[1]), -1


def _first_sensitivities(P: np.ndarray, discount: float) -> tuple[np.ndarray, np.ndarray]:
    """X = β(P₁ − P₀)(I − βP₁)⁻¹, and for each arm whether that inverse is too large, or missing, for floats."""
    count, states = P.shape[:2]
    # Adding a column of ones leaves X as it is, since P₁ − P₀ sends constants to zero, and allows β = 1.
    matrix = -discount * generator(P[:, :, 1])
    matrix[:, np.arange(states), np.arange(states)] += 1 - discount
    matrix[:, :, 0] += 1
    multichain = np.zeros(count, bool)
    if discount == 1:
        multichain = (recurrent_classes(P[:, :, 1]) == np.arange(states)).sum(axis=1) > 1
        matrix[multichain] = np.eye(states)
    # X itself can be small although the inverse is huge, so an arbitrary row goes along to show the inverse's size.
    probe = np.broadcast_to(np.sin(np.arange(1.0, states + 1) ** 2) / np.sqrt(states), (count, 1, states))
    rows = np.concatenate([discount * (P[:, :, 1] - P[:, :, 0]), probe], axis=1)
    try:
        solved = np.linalg.solve(matrix.swapaxes(1, 2), rows.swapaxes(1, 2)).swapaxes(1, 2)
    except np.linalg.LinAlgError:
        return np.zeros_like(matrix), np.ones(count, bool)
    return np.ascontiguousarray(solved[:, :-1]), multichain | ~(np.abs(solved[:, -1]).max(axis=1) < _LARGEST_INVERSE)


def explanation(values: np.ndarray, breaking: np.ndarray, batch: tuple[int, ...], discount: float) -> str:
    """Of any `values` [arms, S] that are not finite. The user gave the arms in the shape `batch`."""

    def name(arm: np.integer) -> str:
        return validation.entry("Arm ", np.unravel_index(arm, batch)) if batch else "The arm"

    notes = []
    if len(broken := np.flatnonzero(breaking >= 0)):
        more = f" So are {len(broken) - 1:,} more." * (len(broken) > 1)
        advice = " That is for the long-run average: try a discount, such as 0.9." * (discount == 1)
        notes.append(
            f"{name(broken[0])} is not indexable: state {breaking[broken[0]]} turns from passive back to active "
            f"as the price of acting rises.{more}{advice}"
        )
    if len(unbounded := np.argwhere(np.isinf(values))) and discount < 1:
        notes.append(f"{name(unbounded[0, 0])} rests in state {unbounded[0, 1]} at every price, so its index is −∞.")
    elif len(unbounded):
        notes.append(
            f"{name(unbounded[0, 0])} is multichain, and the index of state {unbounded[0, 1]} grows without bound as "
            "the discount tends to 1. A discount below 1 gives finite values."
        )
    return " ".join(notes)
