"""One step of N arms, for many choices of actions at once, without the table from each choice to each next state.

The arms of one kind that take one action make a *team*, and teams move independently. A *split* says how many arms each
team has. With two teams, the expected next value of every choice with that split is K₀·V·K₁ᵀ, where Kₐ takes a team's
counts to its next ones, and V is laid out by the two teams' next counts. With more teams, V has more axes.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rbjax.sampling.enumeration import composition_count, compositions, laws_by_total, ranks
from rbjax.theory.exact.spaces import Space, require_room

_FLOPS_IN_AN_ARM_STEP, _WORK_OF_AN_ENTRY, _WORK_OF_A_PRODUCT = 80, 6, 5000


class Team(NamedTuple):
    """Arms of one `kind`, which go from their columns to that kind's classes by `matrix`.

    `counts` holds, for each number of arms that the team can have, the vectors of counts by column that it can have.
    """

    kind: int
    matrix: np.ndarray
    counts: Mapping[int, np.ndarray]


def work_of_a_sweep(entries: float, flops: float, products: float) -> float:
    """In arm-steps, for so many entries of V, and so many matrix products with so many operations in all."""
    return _WORK_OF_AN_ENTRY * entries + flops / _FLOPS_IN_AN_ARM_STEP + _WORK_OF_A_PRODUCT * products


class Moves:
    """A *choice* is one of the `splits` [count, teams], and one vector of counts for each team.

    Choices are numbered by their split and then by each team's vector. `places` says where in the space each entry of
    V stands, for all the splits in turn.
    """

    def __init__(self, space: Space, teams: Sequence[Team], splits: np.ndarray) -> None:
        self._space, self._teams, self._splits = space, teams, splits.tolist()
        entries = [math.prod(map(self._ways, teams, split)) for split in self._splits]
        require_room(sum(entries))
        require_room(sum(len(each) * self._ways(team, arms) for team in teams for arms, each in team.counts.items()))
        laws = [laws_by_total(team.counts, team.matrix) for team in teams]
        self._matrices = [[own[arms] for own, arms in zip(laws, split, strict=True) if arms] for split in self._splits]
        choices = [math.prod(map(len, matrices)) for matrices in self._matrices]
        self._first_entries, self.first_choices = np.cumsum([0, *entries]), np.cumsum([0, *choices])
        self.places = np.concatenate([self._places(split) for split in self._splits], dtype=np.int32)

    def _ways(self, team: Team, arms: int) -> int:
        return composition_count(arms, self._space.parts[team.kind])

    def _places(self, split: list[int]) -> np.ndarray:
        places = np.zeros(1, int)
        for kind, own in itertools.groupby(zip(self._teams, split, strict=True), lambda pair: pair[0].kind):
            if vectors := [compositions(arms, self._space.parts[kind]) for _, arms in own if arms]:
                axes = [each.reshape(len(each), *[1] * later, -1) for later, each in enumerate(reversed(vectors))]
                places = np.add.outer(places, self._space.stride(kind) * ranks(*axes).ravel()).ravel()
        return places

    @property
    def work(self) -> float:
        """Of one call to `expected`."""
        pairs = zip(np.diff(self._first_entries), self._matrices, strict=True)
        flops = sum(2.0 * entries * sum(map(len, matrices)) for entries, matrices in pairs)
        return work_of_a_sweep(len(self.places), flops, sum(map(len, self._matrices)))

    def expected(self, values: np.ndarray) -> np.ndarray:
        """For each choice, the mean of `values` at the next state."""
        tensors = np.split(values[self.places], self._first_entries[1:-1])
        return np.concatenate(list(map(_along_each_axis, tensors, self._matrices)))

    def next_law(self, chances: np.ndarray) -> np.ndarray:
        """The law of the next state, if the choices have these `chances`."""
        tensors = np.split(chances, self.first_choices[1:-1])
        transposed = ([matrix.T for matrix in matrices] for matrices in self._matrices)
        moved = np.concatenate(list(map(_along_each_axis, tensors, transposed)))
        return np.bincount(self.places, moved, self._space.size)


def _along_each_axis(tensor: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Each product takes the first axis and puts it last, so nothing has to be transposed."""
    for matrix in matrices:
        tensor = tensor.reshape(matrix.shape[1], -1).T @ matrix.T
    return tensor.ravel()
