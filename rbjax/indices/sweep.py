"""Follows the optimal policy of a batch of arms as the price λ of acting rises from −∞.

Under a fixed policy the advantage of acting in each state is a − λ·b. The first state whose advantage
changes sign switches its action, which changes X = β(P₁ − P₀)(I − βP)⁻¹, a and b by rank one. A state's
Whittle index is the price at which it turns passive; the arm is indexable if none ever turns back.
The formulas are those of Gast, Gaujal and Khun, "Testing indexability and computing Whittle and Gittins
index in subcubic time" (2023). The same code runs on floats and on Decimals.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

_BLOCK = 96
_ENTRIES_JUDGED_AT_ONCE = 2**13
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


class _Turn(NamedTuple):
    """What each arm's policy was like, as in `_Policies`, and the switch that came next.

    Of the arms still `alive`, those `moving` switch the action of a `state` at the price `crossing`. That state has
    this `column` of X, and this `pivot`.
    """

    signs: np.ndarray
    advantages: np.ndarray
    largest_reward: np.ndarray
    alive: np.ndarray
    moving: np.ndarray
    state: np.ndarray
    crossing: np.ndarray
    column: np.ndarray
    pivot: np.ndarray


def first_advantages(xp: ModuleType, X: Any, rewards: Any, can_act: Any, one: Any) -> Any:
    """[..., 2, S]: a and b of the policy that acts wherever it can. `xp` is NumPy or JAX's."""
    # A state that cannot act has a row of zeros in X, so with a slope of 0 it stays passive at every price.
    slopes = (one - (X @ (~can_act).astype(int)[..., None])[..., 0]) * can_act.astype(int)
    return xp.stack([levels(X, rewards, xp.where(can_act, rewards[..., 1], rewards[..., 0])), slopes], axis=-2)


def levels(X: Any, rewards: Any, earned: Any) -> Any:
    """a, for the policy that has this X and these rewards."""
    return rewards[..., 1] - rewards[..., 0] + (X @ earned[..., None])[..., 0]


def crossings(xp: ModuleType, signs: Any, advantages: Any, noise: Any) -> tuple[Any, Any]:
    """Which states will switch as the price rises, and at what price. For the others that is infinite."""
    slopes = advantages[..., 1, :]
    turning = signs * slopes > noise
    return turning, xp.where(turning, advantages[..., 0, :] / xp.where(turning, slopes, 1), np.inf)


class _Policies:
    """Each arm's current policy, as `signs` (1 if active, −1 if passive), with its X and its `advantages` [M, 2, S].

    Those are a and b. An arm is `alive` until it has no switch left, or one that cannot be made.
    """

    def __init__(self, X: np.ndarray, rewards: np.ndarray, can_act: np.ndarray, noise: Any) -> None:
        count, states, _ = X.shape
        self.X, self.rewards, self.noise = X, rewards, noise
        # A single arm is indexed by a slice and a plain number, which NumPy does several times faster.
        self.arms: Any = np.arange(count) if count > 1 else slice(None)
        self.signs, self.alive = np.where(can_act, 1, -1), np.ones(count, bool)
        # Rank-one changes wait here, to be applied a block at a time as one matrix product.
        self.columns, self.rows = np.zeros((2, count, min(_BLOCK, max(8, states // 8)), states), X.dtype)
        self.waiting = 0
        earned = np.where(can_act, rewards[..., 1], rewards[..., 0])
        self.largest_reward, self.has_penalties = np.abs(earned).max(axis=1), np.abs(rewards).max() > 1
        self.advantages = first_advantages(np, X, rewards, can_act, 0 * noise + 1)
        if not can_act.all():
            self._act_most()

    def _act_most(self) -> None:
        """Finds the best policy at a price of −∞. It may rest, so as to keep out of states in which it cannot act."""
        for _ in range(_most_turns(self.X)):
            losses = self.signs * self.advantages[:, 1]
            states = losses.argmin(axis=1)
            state = states if len(states) > 1 else states.item()
            if not (moving := losses[self.arms, state] < -self.noise).any():
                return
            self.alive = np.ones_like(self._switched(state, moving)[1], bool)

    def turn(self) -> _Turn:
        """Switches, in each arm, the state whose advantage changes sign first."""
        arms, signs, advantages = self.arms, self.signs, self.advantages
        turning, prices = crossings(np, signs, advantages, self.noise)
        states = prices.argmin(axis=1)
        state = states if len(states) > 1 else states.item()
        alive, moving = self.alive, self.alive & turning[arms, state]
        column, pivot = self._switched(state, moving)
        turn = _Turn(signs, advantages, self.largest_reward, alive, moving, states, prices[arms, state], column, pivot)
        if self.has_penalties:
            self._forget_dropped_penalties()
        return turn

    def _switched(self, state: np.ndarray | int, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Switches that state in the arms that are `moving`, and returns its column of X and its pivot."""
        sign, column = self.signs[self.arms, state], self._column(state)
        pivot = sign + column[self.arms, state]
        self.signs, self.alive = self.signs.copy(), moving & (np.abs(pivot) > self.noise)
        self.signs[self.arms, state] = np.where(moving, -sign, sign)
        scaled = np.divide(column, pivot[:, None], np.zeros(column.shape, column.dtype), where=self.alive[:, None])
        self._switch(state, scaled)
        return column, pivot

    def _column(self, state: np.ndarray | int) -> np.ndarray:
        """[M, S]: one column of each arm's X."""
        changes = self.rows[self.arms, : self.waiting, state][:, None] @ self.columns[:, : self.waiting]
        return self.X[self.arms, :, state] - changes[:, 0]

    def _switch(self, state: np.ndarray | int, scaled_column: np.ndarray) -> None:
        """Applies the change of action in `state`, given its column of X over the pivot."""
        changes = self.columns[self.arms, : self.waiting, state][:, None] @ self.rows[:, : self.waiting]
        self.columns[:, self.waiting] = scaled_column
        self.rows[:, self.waiting] = self.X[self.arms, state] - changes[:, 0]
        self.advantages = self.advantages - scaled_column[:, None] * self.advantages[self.arms, :, state, None]
        self.waiting += 1
        if self.waiting == self.rows.shape[1]:
            self._apply_changes()

    def _forget_dropped_penalties(self) -> None:
        """Works a out afresh once a policy has stopped paying a penalty, whose rounding error it still holds."""
        earned = np.where(self.signs > 0, self.rewards[..., 1], self.rewards[..., 0])
        largest = np.abs(earned).max(axis=1)
        if (self.largest_reward > _WORTH_REDOING * np.maximum(largest, 1)).any():
            self._apply_changes()
            self.advantages[:, 0], self.largest_reward = levels(self.X, self.rewards, earned), largest
        self.largest_reward = np.maximum(self.largest_reward, largest)

    def _apply_changes(self) -> None:
        self.X -= self.columns[:, : self.waiting].swapaxes(1, 2) @ self.rows[:, : self.waiting]
        self.waiting = 0


class _Findings:
    """What the turns so far show. It takes many turns at once, as a `_Turn` with a first axis of turns.

    `price` is the highest so far. A state is `settled` once it has been passive over a whole interval of prices,
    after it `has_acted`. One that never acts has an index of −∞.
    """

    def __init__(self, first: _Turn, tolerances: Tolerances) -> None:
        self.tolerances, zero, count = tolerances, 0 * tolerances.tiny, len(first.state)
        self.price, self.values = np.where(first.moving, first.crossing, zero), np.full(first.signs.shape, zero)
        self.has_acted = first.signs > 0
        self.settled, self.breaking = np.zeros(first.signs.shape, bool), np.full(count, -1)
        self.doubtful, self.swamped = np.zeros((2, count), bool)

    def add(self, turns: _Turn) -> None:
        """Takes in the next turns."""
        prices = np.maximum.accumulate([self.price, *np.where(turns.moving, turns.crossing, self.price)])
        before, after = prices[:-1], prices[1:]
        lasted = turns.alive & (~turns.moving | (after - before > self.tolerances.tie * (1 + np.abs(before))))
        has_acted = self.has_acted | np.logical_or.accumulate(turns.signs > 0)
        settled = self.settled | np.logical_or.accumulate((turns.signs < 0) & has_acted & lasted[..., None])
        # A policy that is optimal on a whole interval of prices must keep the earlier passive states.
        back = settled & (turns.signs > 0)
        broken = np.logical_or.accumulate([self.breaking >= 0, *(lasted & back.any(axis=-1))])
        when, arm = np.nonzero(broken[1:] & ~broken[:-1])
        self.breaking[arm] = back[when, arm].argmax(axis=-1)
        self._doubt(turns, after, turns.alive & ~broken[:-1], broken[1:])
        when, arm = np.nonzero(turns.moving & ~broken[1:])
        is_open = ~settled[when, arm, turns.state[when, arm]]
        when, arm = when[is_open], arm[is_open]
        self.values[arm, turns.state[when, arm]] = after[when, arm]
        self.price, self.settled, self.has_acted = after[-1], settled[-1], has_acted[-1]

    def _doubt(self, turns: _Turn, prices: np.ndarray, counted: np.ndarray, broken: np.ndarray) -> None:
        """Notes where precision may have run out, in the turns that are `counted`."""
        tiny, a, b = self.tolerances.tiny, turns.advantages[:, :, 0], turns.advantages[:, :, 1]
        scale = 1 + np.abs(prices)
        # Where two actions tie over a range of prices, rounding would decide between them.
        is_flat = (np.abs(a - prices[..., None] * b) <= (tiny * scale)[..., None]) & (np.abs(b) <= tiny)
        is_stuck = ~turns.moving & (turns.signs > 0).any(axis=-1)
        is_unstable = turns.moving & (np.abs(turns.column).max(axis=-1) * tiny > np.minimum(np.abs(turns.pivot), 1))
        self.doubtful |= (counted & (is_flat.any(axis=-1) | ((is_stuck | is_unstable) & ~broken))).any(axis=0)
        self.swamped |= (counted & turns.moving & (turns.largest_reward * tiny > scale)).any(axis=0)


def _most_turns(X: np.ndarray) -> int:
    return 4 * X.shape[1] + 50


def sweep(X: np.ndarray, rewards: np.ndarray, can_act: np.ndarray, tolerances: Tolerances) -> Sweep:
    """`X` [M, S, S] belongs to the policy that acts wherever it `can_act`, and is overwritten.

    Ordinary `rewards` are at most 1.
    """
    is_large = np.abs(X).max(axis=(1, 2)) * tolerances.tiny > 1
    policies = _Policies(X, rewards, can_act, tolerances.noise)
    turns, most = [policies.turn()], _most_turns(X)
    found = _Findings(turns[0], tolerances)
    for done in range(1, most + 1):
        is_over = done == most or not policies.alive.any()
        if is_over or len(turns) * can_act.size >= _ENTRIES_JUDGED_AT_ONCE:
            found.add(_Turn(*map(np.array, zip(*turns, strict=True))))
            turns.clear()
            if is_over or not (policies.alive & (found.breaking < 0)).any():
                break
        turns.append(policies.turn())
    unfinished = (policies.alive | (policies.signs > 0).any(axis=1)) & (found.breaking < 0)
    doubtful = is_large | found.doubtful | unfinished | found.swamped
    values = np.where(can_act & ~found.has_acted, -np.inf, found.values)
    return Sweep(np.where(unfinished[:, None], np.nan, values), found.breaking, doubtful, found.swamped)
