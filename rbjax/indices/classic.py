"""Scheduling, gold mining and search: three problems that an index solves exactly."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError
from rbjax.problems import validation

MAX_MOVES = 2 * 10**7
_NEGLIGIBLE = 1e-18


@dataclass(frozen=True)
class Allocation:
    """Each item's index at the outset, the best `order` of work, and that order's expected `value`.

    An order that never ends is cut off where what is left is below 1e-18 of the whole.

    Example:
        >>> plan = rbjax.indices.scheduling(costs=[1, 3], times=[2, 1])
        >>> plan.indices.tolist()
        [0.5, 3.0]
    """

    indices: np.ndarray
    order: np.ndarray
    value: float


def scheduling(costs: ArrayLike, times: ArrayLike) -> Allocation:
    """Jobs on one machine. The index is c/s.

    Args:
        costs: c, what each job costs per unit of time until it is done.
        times: s, how long each takes. For random times, give their means.

    Returns:
        The best order, whose `value` is the total cost.

    Example:
        >>> plan = rbjax.indices.scheduling(costs=[1, 3], times=[2, 1])
        >>> plan.order.tolist(), plan.value
        ([1, 0], 6.0)
    """
    c, s = vectors(costs=costs, times=times)
    validation.reject("times", s, s == 0, "A job must take some time.")
    order = np.argsort(-c / s, kind="stable")
    return Allocation(c / s, order, float(c[order] @ np.cumsum(s[order])))


def gold_mining(survival: ArrayLike, share: ArrayLike, gold: ArrayLike) -> Allocation:
    """Each day one mine is worked, with a machine that may break for good. The index is p·q·x/(1 − p).

    Args:
        survival: p, the chance that the machine survives a day in each mine.
        share: q, the share of the gold left there that it then takes.
        gold: x, the gold in each mine at first.

    Returns:
        The best order, whose `value` is the gold won.

    Example:
        >>> rbjax.indices.gold_mining(survival=[0.5, 0.5], share=[1, 1], gold=[2, 4]).value
        2.5
    """
    p, q, x = vectors(survival=survival, share=share, gold=gold)
    validation.reject("survival", p, p >= 1, "It must be below 1, or no order is best.")
    validation.reject("share", q, q > 1, "A share is at most 1.")
    indices = p * q * x / (1 - p)
    order, earlier = _by_falling_index(indices, 1 - q, p * (1 - q))
    return Allocation(indices, order, float(np.cumprod(p[order]) @ ((q * x)[order] * (1 - q[order]) ** earlier)))


def search(prior: ArrayLike, detection: ArrayLike, costs: ArrayLike) -> Allocation:
    """An object is in one of some boxes. The index is p·q/c.

    By Bayes' rule a failed look multiplies that box's p by 1 − q, relative to the others.

    Args:
        prior: p, the chance that it is in each box.
        detection: q, the chance that a look there finds it.
        costs: c, what a look there costs.

    Returns:
        The best order, whose `value` is the expected cost of finding the object.

    Example:
        >>> rbjax.indices.search(prior=[0.25, 0.75], detection=[1, 1], costs=[1, 1]).value
        1.25
    """
    p, q, c = vectors(prior=prior, detection=detection, costs=costs)
    p = validation.distributions("prior", p)
    is_wrong = (q > 1) | ((q == 0) & (p > 0))
    validation.reject("detection", q, is_wrong, "It must be in (0, 1], or the search may never end.")
    validation.reject("costs", c, c == 0, "A look must cost something.")
    order, earlier = _by_falling_index(p * q / c, 1 - q, 1 - q)
    return Allocation(p * q / c, order, float(((p * q)[order] * (1 - q[order]) ** earlier) @ np.cumsum(c[order])))


def vectors(**arrays: ArrayLike) -> list[np.ndarray]:
    """Lists of equal length, with no negative entry."""
    checked = {name: validation.numeric(name, values) for name, values in arrays.items()}
    first = next(iter(checked))
    for name, values in checked.items():
        if values.ndim != 1 or not values.size or values.shape != checked[first].shape:
            raise InputError(
                f"{name} has shape {list(values.shape)}. Give lists of one length, with a number per item."
            )
        validation.reject(name, values, values < 0, "It cannot be negative.")
    return list(checked.values())


def _by_falling_index(indices: np.ndarray, decay: np.ndarray, fading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merges geometric sequences of indices. Returns each move's item, and how often that was chosen before."""
    with np.errstate(divide="ignore"):
        moves = np.where(indices > 0, 1 + np.floor(np.abs(np.log(_NEGLIGIBLE) / np.log(fading))), 0)
    if moves.sum() > MAX_MOVES:
        raise InputError(
            f"The best order has over {MAX_MOVES:,} moves, because item {moves.argmax()} changes so slowly."
        )
    moves = moves.astype(int)
    item = np.repeat(np.arange(len(indices)), moves)
    earlier = np.arange(len(item)) - np.repeat(np.cumsum(moves) - moves, moves)
    order = np.argsort(-indices[item] * decay[item] ** earlier, kind="stable")
    return item[order], earlier[order]
