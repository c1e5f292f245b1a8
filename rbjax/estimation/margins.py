"""What it costs to make room for the arms' noise, for a policy that chooses whom to overrule.

Chance makes about √N more or fewer arms ask for a budget than the LP plans. Such a policy then changes the actions of
those that lose least, so its loss is a convex function of the excess. Where that function is straight or gently
curved, every replication shows its share of the variance. Only a sharp *bend*, where the cheap arms run out and dearer
ones come next, can hide a loss from the sample. Among many different individuals there is none.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbjax.problems.model import Problem


class Margin(NamedTuple):
    """The `shares` of all arms that could change their action to ease one budget, and the `losses` of each arm."""

    shares: np.ndarray
    losses: np.ndarray


class Bends(NamedTuple):
    """The `depths`, as shares of all arms, where a dearer class comes next, and the `losses` per arm of going past."""

    depths: np.ndarray
    losses: np.ndarray


def margins(problem: Problem, y: np.ndarray, worth: np.ndarray, prices: np.ndarray) -> Iterator[Margin]:
    """For too many requests and for too few, of each budget in use.

    `y` [M, S, A] holds shares of all arms, and `worth` [M, S, A] what each action is worth at the `prices` [K].
    """
    kind, state, action = np.nonzero(y)
    shares, taken = y[kind, state, action], (np.arange(len(action)), action)
    options = worth[kind, state]
    reduced_costs = np.abs(options - options[taken][:, None])
    if problem.available is not None:
        reduced_costs[~problem.available[kind, state]] = np.inf
    for costs, budget, price in zip(problem.c[:, kind, state], problem.budgets_per_arm, prices, strict=True):
        paid = costs[taken]
        if not (use := shares @ paid):
            continue
        cheaper = np.where(costs < paid[:, None], reduced_costs, np.inf).min(axis=1)
        dearer = np.where(costs > paid[:, None], reduced_costs, np.inf).min(axis=1)
        usual_cost = use / shares[paid > 0].sum()
        if not problem.spends_exactly:
            # A budget may be left unspent, at its price.
            dearer = np.where(np.isinf(dearer), np.inf, np.minimum(dearer, price * usual_cost))
        elif np.isinf(dearer).all():
            continue
        yield Margin(np.r_[max(budget - use, 0) / usual_cost, shares], np.r_[0, cheaper])
        yield Margin(shares, dearer)


def bends(margin: Margin, arms: int, largest: float) -> Bends:
    """Of the classes that lose no more than `largest`. A step goes past a bend by about one standard deviation."""
    order = np.argsort(margin.losses)[: np.count_nonzero(margin.losses <= largest)]
    shares, losses = margin.shares[order], margin.losses[order]
    if not (total := shares @ losses):
        return Bends(np.zeros(0), np.zeros(0))
    # The last few individuals are far apart, but the noise never reaches them.
    losses = np.minimum(losses, (shares * losses) @ (losses / total))
    excess = np.sqrt(min(shares.sum(), 1 / 4) / arms)
    shares[-1] += excess
    edges, lost = np.cumsum(np.r_[0, shares]), np.cumsum(np.r_[0, shares * losses])
    before, after = (np.interp(edges[:-1] + step, edges, lost) for step in (-excess, excess))
    return Bends(edges[:-1], after - 2 * lost[:-1] + before)
