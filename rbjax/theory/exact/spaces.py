"""The states of N arms: for each kind, how many of its arms are in each of its classes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.sampling.dealing import Deal
from rbjax.sampling.enumeration import composition_count, compositions, multinomial_laws, ranks

MAX_ENTRIES = 10**8


class TooLarge(InputError):
    """An exact answer that would take more memory or work than is allowed."""


def require_room(entries: float) -> None:
    """Refuses a table of so many entries, if it is too large."""
    if entries > MAX_ENTRIES:
        raise TooLarge(
            f"An exact answer for so many arms and states needs a table of about 1e{math.log10(entries):.0f} entries, "
            f"past the limit of {MAX_ENTRIES:,}. Use fewer arms, or simulate."
        )


class Space(NamedTuple):
    """All the ways to put each kind's `arms` in its `parts`. The first kind's way changes slowest."""

    arms: list[int]
    parts: list[int]

    @classmethod
    def of(cls, problem: Problem, arms: int, parts: int) -> "Space":
        """For N arms of the problem, with so many parts for every kind."""
        return cls(problem.type_counts(arms).tolist(), [parts] * problem.types)

    @property
    def sizes(self) -> list[int]:
        """The number of each kind's ways."""
        return list(map(composition_count, self.arms, self.parts))

    @property
    def size(self) -> int:
        """The number of all."""
        return math.prod(self.sizes)

    def stride(self, kind: int) -> int:
        """How far apart two ways stand if they differ by one of this kind's."""
        return math.prod(self.sizes[kind + 1 :])

    def vectors(self) -> np.ndarray:
        """[size, parts of all kinds]: every way."""
        require_room(self.size * sum(self.parts))
        by_kind, places = map(compositions, self.arms, self.parts), np.arange(self.size)
        return np.hstack([own[places // self.stride(kind) % len(own)] for kind, own in enumerate(by_kind)])

    def places(self, vectors: np.ndarray) -> np.ndarray:
        """Where each of `vectors` stands among them."""
        by_kind = np.split(vectors, np.cumsum(self.parts)[:-1], axis=1)
        return np.sum([self.stride(kind) * ranks(own) for kind, own in enumerate(by_kind)], axis=0)


def joint_laws(counts: Sequence[np.ndarray], matrices: Sequence[np.ndarray]) -> np.ndarray:
    """[rows, size]: the laws over a space, after each kind's `counts` [rows, any] have moved by its own matrix."""
    return functools.reduce(_independent, map(multinomial_laws, counts, matrices))


def _independent(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def first_law(problem: Problem, start: Start, arms: int, tags: np.ndarray) -> np.ndarray:
    """Over the counts by kind, tag and state, if each arm draws its tag with the chances `tags`."""
    kinds, states = problem.shape[:2]
    tagging = [np.kron(tags, np.eye(states))] * kinds
    if start.states is not None:
        counts = np.bincount(problem.arm_types(arms) * states + start.states, minlength=kinds * states)
        return joint_laws(list(counts.reshape(kinds, 1, states)), tagging)[0]
    drawing = [np.kron(tags, chances)[None] for chances in start.distribution]
    drawn = joint_laws(list(problem.type_counts(arms)[:, None, None]), drawing)[0]
    if not start.is_dealt:
        return drawn
    ways, chances = Deal.of(problem, start, arms).outcomes()
    if not problem.has_individuals:
        require_room(len(ways) * len(drawn))
        return chances @ joint_laws(list(ways.swapaxes(0, 1)), tagging)
    # Dealing among individuals is drawing for each, given the totals.
    by_state = Space.of(problem, arms, len(tags) * states).vectors().reshape(len(drawn), -1, states).sum(axis=1)
    laws = drawn * (by_state == ways).all(axis=-1)
    return chances @ (laws / laws.sum(axis=1, keepdims=True))
