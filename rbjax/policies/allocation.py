"""What a count rule decides in one step: how many arms of each group take each action.

Part of that may be left to chance. An allocation states the lottery and does not hold it, so that the same rule serves
a simulation (`draw`), the mean field (`mean`) and an exact calculation (`outcomes`). Each gives *rows*, the counts by
group and action, as [groups, actions, lanes].
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

from rbjax.sampling import discrete, enumeration
from rbjax.sampling.fusion import is_staging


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


class _Urn(NamedTuple):
    """How many more arms are to be drawn, and how many are left to draw from."""

    wanted: jax.Array
    left: jax.Array


@dataclass(frozen=True)
class Tie(Allocation):
    """Of the `groups`, `active` arms are active for sure, and so are `winners` [lanes] of the `tied` ones, at random."""

    groups: Any
    active: Any
    tied: Any
    winners: Any

    def draw(self, source: discrete.Source) -> jax.Array:
        def deal(urn: _Urn, group: tuple[jax.Array, jax.Array]) -> tuple[_Urn, jax.Array]:
            number, here = group

            def draw() -> jax.Array:
                return discrete.hypergeometric(source._replace(first_row=number), here, urn.left - here, urn.wanted)

            # Most groups need no draw, but a branch would stall a GPU.
            contested = ((here > 0) & (here < urn.left)).any()
            drawn = lax.cond(contested, draw, lambda: jnp.minimum(here, urn.wanted)) if is_staging() else draw()
            return _Urn(urn.wanted - drawn, urn.left - here), drawn

        _, drawn = lax.scan(deal, _Urn(self.winners, self.tied.sum(axis=0)), (jnp.arange(len(self.tied)), self.tied))
        return two_actions(self.groups, self.active + drawn)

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


def two_actions(groups: Any, active: Any) -> Any:
    """The rows in which so many of each group are active, and the rest passive."""
    return groups.__array_namespace__().stack([groups - active, active], axis=1)
