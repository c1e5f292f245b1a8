"""What a count rule decides in one step: how many arms of each group take each action.

Part of that may be left to chance. An allocation states the lottery and does not hold it, so that the same rule serves
a simulation (`draw`), the mean field (`mean`) and an exact calculation (`outcomes`). Each gives *rows*, the counts by
group and action, as [groups, actions, lanes].
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from rbjax.problems.model import BUDGET_ALLOWANCE
from rbjax.sampling import discrete, enumeration
from rbjax.sampling.fusion import lookup, stored
from rbjax.sampling.multinomial import without_replacement
from rbjax.schedule import schedule_in_use

_MOST_HALVINGS = 68  # Of 2·10⁹ arms, two are still together after so many less than once in 10¹¹ times.


class Outcomes(NamedTuple):
    """Every way in which the lotteries can end: each has the `lane` that it belongs to, its `chance` and its `rows`."""

    lane: np.ndarray
    chance: np.ndarray
    rows: np.ndarray


class Allocation(ABC):
    """The decisions of one step, in each lane."""

    @abstractmethod
    def draw(self, source: discrete.Source) -> jax.Array:
        """The rows, with the lottery drawn. It runs under `jit`."""

    @abstractmethod
    def mean(self) -> np.ndarray:
        """The expected rows, where the counts are so large that chance averages out."""

    @abstractmethod
    def outcome_count(self) -> float:
        """At least the length of `outcomes`, found without listing them."""

    @abstractmethod
    def outcomes(self) -> Outcomes:
        """All the rows that can come out."""


@dataclass(frozen=True)
class Settled(Allocation):
    """Leaves nothing to chance."""

    rows: Any

    def draw(self, source: discrete.Source) -> jax.Array:
        return self.rows

    def mean(self) -> np.ndarray:
        return self.rows

    def outcome_count(self) -> float:
        return self.rows.shape[-1]

    def outcomes(self) -> Outcomes:
        return Outcomes(np.arange(self.rows.shape[-1]), np.ones(self.rows.shape[-1]), self.rows)


@dataclass(frozen=True)
class Tie(Allocation):
    """Of the `groups`, `active` arms are active for sure, and so are `winners` [lanes] of the `tied` ones at random.

    Each group has one of the `seats`, of which there are `seat_count`. Groups that share one are never tied at once.
    """

    groups: Any
    active: Any
    tied: Any
    winners: Any
    seats: Any
    seat_count: int

    def draw(self, source: discrete.Source) -> jax.Array:
        seated = jnp.zeros((self.seat_count, len(self.winners))).at[self.seats].add(stored(self.tied))
        drawn = lookup(without_replacement(source, seated, self.winners), self.seats)
        return two_actions(self.groups, self.active + jnp.where(self.tied > 0, drawn, 0))

    def mean(self) -> np.ndarray:
        contenders = self.tied.sum(axis=0)
        return two_actions(self.groups, self.active + self.tied * (self.winners / np.where(contenders, contenders, 1)))

    def outcome_count(self) -> float:
        return float((np.minimum(self.tied, self.winners) + 1.0).prod(axis=0).sum())

    def outcomes(self) -> Outcomes:
        tied, winners = self.tied.T.astype(int), self.winners.astype(int)
        lane, drawn = enumeration.subsets(tied, winners, winners)
        chance = special.comb(tied[lane], drawn).prod(axis=1) / special.comb(tied.sum(axis=1), winners)[lane]
        return Outcomes(lane, chance, two_actions(self.groups[:, lane], self.active[:, lane] + drawn.T))


class _Halving(NamedTuple):
    """The arms `granted` and `undecided` in each group, and the number of the `turn`."""

    granted: jax.Array
    undecided: jax.Array
    turn: jax.Array


@dataclass(frozen=True)
class RandomOrder(Allocation):
    """The `groups` are served in a random order until an arm does not fit the `limits` [K, lanes]. The rest take action
    0.

    A group's wish is its number modulo `actions`, and has the `costs` [groups, K].
    """

    groups: Any
    costs: Any
    limits: Any
    actions: int

    def draw(self, source: discrete.Source) -> jax.Array:
        """Reveals only as much of the order as it takes: coin flips halve the arms that are still undecided."""

        def halve(so_far: _Halving) -> _Halving:
            numbers = so_far.turn * len(self.groups) + jnp.arange(len(self.groups))
            front = discrete.binomial(source.uniforms(numbers), so_far.undecided, jnp.full((1, 1), 0.5))
            fits = self._fit(so_far.granted + front)
            still_undecided = jnp.where(fits, so_far.undecided - front, front)
            return _Halving(so_far.granted + front * fits, still_undecided, so_far.turn + 1)

        def goes_on(so_far: _Halving) -> jax.Array:
            return (so_far.undecided.sum(axis=0) > 1).any() & (so_far.turn < _MOST_HALVINGS)

        # The undecided arms never all fit, so the last one left is the first to be refused.
        undecided = self.groups * ~self._fit(self.groups)
        so_far = _Halving(self.groups - undecided, undecided, jnp.int32(0))
        return self._rows(schedule_in_use().repeat(goes_on, halve, so_far, _MOST_HALVINGS).granted)

    def mean(self) -> np.ndarray:
        spent = self.costs.T @ self.groups
        granted = np.where(spent > self.limits, self.limits / np.maximum(spent, 1e-300), 1).min(axis=0)
        return self._rows(self.groups * granted)

    def outcome_count(self) -> float:
        return float((self.groups + 1.0).prod(axis=0).sum())

    def outcomes(self) -> Outcomes:
        groups = self.groups.T.astype(int)
        lane, granted = enumeration.subsets(groups, 0, groups.sum(axis=1))
        left, total = groups[lane] - granted, groups.sum(axis=1)[lane]
        as_prefix = special.comb(groups[lane], granted).prod(axis=1) / special.comb(total, granted.sum(axis=1))
        one_more = enumerate(np.eye(groups.shape[1]))
        next_refused = sum(left[:, group] * ~self._fit((granted + one).T) for group, one in one_more)
        stops_there = np.where(left.any(axis=1), next_refused / np.maximum(left.sum(axis=1), 1), 1)
        chance = as_prefix * self._fit(granted.T) * stops_there
        possible = replace(self, groups=self.groups[:, lane[chance > 0]])
        return Outcomes(lane[chance > 0], chance[chance > 0], possible._rows(granted[chance > 0].T))

    def _fit(self, groups: Any) -> Any:
        return ((groups[:, None] * self.costs[..., None]).sum(axis=0) <= self.limits * BUDGET_ALLOWANCE).all(axis=0)

    def _rows(self, granted: Any) -> Any:
        one = np.eye(self.actions)[..., None]
        wished = one[np.arange(len(granted)) % self.actions]
        return granted[:, None] * wished + (self.groups - granted)[:, None] * one[0]


def two_actions(groups: Any, active: Any) -> Any:
    """The rows in which so many of each group are active, and the rest passive."""
    # XLA does not vectorise a stack along an inner axis. These products are exact.
    is_active = np.arange(2).reshape(2, *[1] * (groups.ndim - 1))
    return groups[:, None] * (1 - is_active) + stored(active)[:, None] * (2 * is_active - 1)
