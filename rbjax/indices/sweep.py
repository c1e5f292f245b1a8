"""Follows the optimal policy of a batch of arms as the price λ of acting rises from −∞.

Under a fixed policy the advantage of acting in each state is a − λ·b. The first state whose advantage
changes sign switches its action, which changes X = β(P₁ − P₀)(I − βP)⁻¹, a and b by rank one. A state's
Whittle index is the price at which it turns passive; the arm is indexable if none ever turns back.
The formulas are those of Gast, Gaujal and Khun, "Testing indexability and computing Whittle and Gittins
index in subcubic time" (2023). The same code runs on floats and on Decimals.
"""

from typing import Any, NamedTuple

import numpy as np

_BLOCK = 96


class Sweep(NamedTuple):
    """`breaking` is a state that turns back, or −1. `doubtful` marks arms on which precision ran out."""

    values: np.ndarray
    breaking: np.ndarray
    doubtful: np.ndarray


def sweep(X: np.ndarray, rewards: np.ndarray, tie: Any, noise: Any, tiny: Any) -> Sweep:
    """`X` [M, S, S] belongs to the policy that always acts, and is overwritten. `rewards` is at most 1 in size.

    Prices within `tie` are the same, a slope or pivot below `noise` is zero, and one below `tiny` is doubtful.
    """
    count, states, _ = X.shape
    arms, zero = np.arange(count), 0 * tiny
    a = rewards[..., 1] - rewards[..., 0] + (X @ rewards[..., 1:])[..., 0]
    b = np.full_like(a, zero + 1)
    # Rank-one changes wait here, to be applied a block at a time as one matrix product.
    columns, rows = np.zeros((2, count, min(_BLOCK, max(4, states // 8)), states), X.dtype)
    signs, settled = np.ones((count, states), int), np.zeros((count, states), bool)
    values, price = np.full_like(a, zero), np.full(count, zero)
    breaking, doubtful, live = np.full(count, -1), np.abs(X).max(axis=(1, 2)) * tiny > 1, np.ones(count, bool)
    for turn in range(4 * states + 50):
        waiting = turn % rows.shape[1]
        if turn and not waiting:
            X -= columns.swapaxes(1, 2) @ rows
        turning = signs * b > noise
        crossings = np.where(turning, a / np.where(turning, b, 1), np.inf)
        state = crossings.argmin(axis=1)
        moving = live & turning[arms, state]
        reached = np.where(moving, crossings[arms, state], price)
        # The policy so far is optimal on a whole interval of prices, so it must keep the earlier passive states.
        lasted = live & (~moving | (reached - price > tie * (1 + np.abs(price))))
        back = settled & (signs > 0)
        broke = lasted & back.any(axis=1)
        breaking = np.where(broke, back.argmax(axis=1), breaking)
        settled |= (signs < 0) & lasted[:, None]
        price = np.maximum(reached, price) if turn else reached
        flat = (np.abs(b) <= tiny) & (np.abs(a - price[:, None] * b) <= tiny * (1 + np.abs(price))[:, None])
        doubtful |= live & (flat.any(axis=1) | (~moving & ~broke & (signs > 0).any(axis=1)))
        live = moving & ~broke
        if not live.any():
            break
        column = X[arms, :, state] - (rows[arms, :waiting, state][:, None] @ columns[:, :waiting])[:, 0]
        row = X[arms, state] - (columns[arms, :waiting, state][:, None] @ rows[:, :waiting])[:, 0]
        pivot = signs[arms, state] + column[arms, state]
        singular = np.abs(pivot) <= noise
        doubtful |= live & (np.abs(column).max(axis=1) * tiny > np.minimum(np.abs(pivot), 1))
        values[arms, state] = np.where(live & ~settled[arms, state], price, values[arms, state])
        signs[arms, state] *= np.where(live, -1, 1)
        live &= ~singular
        column = np.where(live[:, None], column / np.where(live, pivot, 1)[:, None], zero)
        a, b = a - column * a[arms, state][:, None], b - column * b[arms, state][:, None]
        columns[:, waiting], rows[:, waiting] = column, row
    unfinished = (signs > 0).any(axis=1) & (breaking < 0)
    return Sweep(np.where(unfinished[:, None] | live[:, None], np.nan, values), breaking, doubtful | live | unfinished)
