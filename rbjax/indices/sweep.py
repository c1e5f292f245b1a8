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
_WORTH_REDOING = 256


class Tolerances(NamedTuple):
    """Prices within `tie` are the same. A slope or pivot below `noise` is zero, and one below `tiny` is doubtful."""

    tie: Any
    noise: Any
    tiny: Any


class Sweep(NamedTuple):
    """For each arm, the index `values` [M, S], and a `breaking` state that turns back, or −1.

    Precision may have run out on `doubtful` arms. On `swamped` ones, an outsized reward has certainly used it up.
    """

    values: np.ndarray
    breaking: np.ndarray
    doubtful: np.ndarray
    swamped: np.ndarray


class _Policies:
    """Each arm's current policy, as `signs` (1 if active, −1 if passive), with its X and its advantages a − λ·b."""

    def __init__(self, X: np.ndarray, rewards: np.ndarray, can_act: np.ndarray, zero: Any) -> None:
        count, states, _ = X.shape
        self.X, self.rewards, self.zero, self.arms = X, rewards, zero, np.arange(count)
        self.signs = np.where(can_act, 1, -1)
        # Rank-one changes wait here, to be applied a block at a time as one matrix product.
        self.columns, self.rows = np.zeros((2, count, min(_BLOCK, max(4, states // 8)), states), X.dtype)
        self.waiting = 0
        earned = np.where(can_act, rewards[..., 1], rewards[..., 0])
        self.a, self.largest_reward = self._advantages(earned), np.abs(earned).max(axis=1)
        self.b = np.full_like(self.a, zero + 1)
        if not can_act.all():
            # A state that cannot act has a row of zeros in X, so with a slope of 0 it stays passive at every price.
            self.b = (self.b - (X @ (~can_act).astype(int)[..., None])[..., 0]) * can_act.astype(int)

    def column(self, state: np.ndarray) -> np.ndarray:
        """[M, S]: one column of each arm's X."""
        changes = self.rows[self.arms, : self.waiting, state][:, None] @ self.columns[:, : self.waiting]
        return self.X[self.arms, :, state] - changes[:, 0]

    def switch(self, state: np.ndarray, scaled_column: np.ndarray) -> None:
        """Applies the change of action in `state`, given its column of X over the pivot."""
        changes = self.columns[self.arms, : self.waiting, state][:, None] @ self.rows[:, : self.waiting]
        self.columns[:, self.waiting] = scaled_column
        self.rows[:, self.waiting] = self.X[self.arms, state] - changes[:, 0]
        self.a = self.a - scaled_column * self.a[self.arms, state][:, None]
        self.b = self.b - scaled_column * self.b[self.arms, state][:, None]
        self.waiting += 1
        if self.waiting == self.rows.shape[1]:
            self._apply_changes()

    def forget_dropped_penalties(self) -> None:
        """Works `a` out afresh once a policy has stopped paying a penalty, whose rounding error it still holds."""
        earned = np.where(self.signs > 0, self.rewards[..., 1], self.rewards[..., 0])
        largest = np.abs(earned).max(axis=1)
        if (self.largest_reward > _WORTH_REDOING * np.maximum(largest, 1)).any():
            self._apply_changes()
            self.a, self.largest_reward = self._advantages(earned), largest
        self.largest_reward = np.maximum(self.largest_reward, largest)

    def _advantages(self, earned: np.ndarray) -> np.ndarray:
        return self.rewards[..., 1] - self.rewards[..., 0] + (self.X @ earned[..., None])[..., 0]

    def _apply_changes(self) -> None:
        self.X -= self.columns[:, : self.waiting].swapaxes(1, 2) @ self.rows[:, : self.waiting]
        self.waiting = 0


def sweep(X: np.ndarray, rewards: np.ndarray, can_act: np.ndarray, tolerances: Tolerances) -> Sweep:
    """`X` [M, S, S] belongs to the policy that acts wherever it `can_act`, and is overwritten.

    Ordinary `rewards` are at most 1.
    """
    (tie, noise, tiny), (count, states, _) = tolerances, X.shape
    doubtful, has_penalties = np.abs(X).max(axis=(1, 2)) * tiny > 1, np.abs(rewards).max() > 1
    policies = _Policies(X, rewards, can_act, 0 * tiny)
    arms, signs, zero = policies.arms, policies.signs, policies.zero
    values, price, settled = np.full_like(policies.a, zero), np.full(count, zero), np.zeros((count, states), bool)
    breaking, live, swamped = np.full(count, -1), np.ones(count, bool), np.zeros(count, bool)
    for turn in range(4 * states + 50):
        state, crossing, turns = _next_switch(policies, noise)
        moving = live & turns
        reached = np.where(moving, crossing, price)
        # The policy so far is optimal on a whole interval of prices, so it must keep the earlier passive states.
        lasted = live & (~moving | (reached - price > tie * (1 + np.abs(price))))
        back = settled & (signs > 0)
        broke = lasted & back.any(axis=1)
        breaking = np.where(broke, back.argmax(axis=1), breaking)
        settled |= (signs < 0) & lasted[:, None]
        price = np.maximum(reached, price) if turn else reached
        stuck = ~moving & ~broke & (signs > 0).any(axis=1)
        doubtful |= live & (_has_flat_advantage(policies, price, tiny) | stuck)
        if has_penalties:
            swamped |= moving & (policies.largest_reward * tiny > 1 + np.abs(price))
        live = moving & ~broke
        if not live.any():
            break
        column = policies.column(state)
        pivot = signs[arms, state] + column[arms, state]
        doubtful |= live & (np.abs(column).max(axis=1) * tiny > np.minimum(np.abs(pivot), 1))
        values[arms, state] = np.where(live & ~settled[arms, state], price, values[arms, state])
        signs[arms, state] *= np.where(live, -1, 1)
        live &= np.abs(pivot) > noise
        policies.switch(state, np.where(live[:, None], column / np.where(live, pivot, 1)[:, None], zero))
        if has_penalties:
            policies.forget_dropped_penalties()
    unfinished = live | ((signs > 0).any(axis=1) & (breaking < 0))
    return Sweep(np.where(unfinished[:, None], np.nan, values), breaking, doubtful | unfinished | swamped, swamped)


def _next_switch(policies: _Policies, noise: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each arm, the state whose advantage changes sign first, the price at which it does, and whether one does."""
    turning = policies.signs * policies.b > noise
    crossings = np.where(turning, policies.a / np.where(turning, policies.b, 1), np.inf)
    state = crossings.argmin(axis=1)
    return state, crossings[policies.arms, state], turning[policies.arms, state]


def _has_flat_advantage(policies: _Policies, price: np.ndarray, tiny: Any) -> np.ndarray:
    """[M]: whether some state's two actions tie over a range of prices, so that rounding would decide between them."""
    near_zero = np.abs(policies.a - price[:, None] * policies.b) <= tiny * (1 + np.abs(price))[:, None]
    return (near_zero & (np.abs(policies.b) <= tiny)).any(axis=1)
