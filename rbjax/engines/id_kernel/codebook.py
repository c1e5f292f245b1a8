"""Codes: one small number for an arm's state and its ideal action together."""

from typing import NamedTuple

import numpy as np

from rbjax.engines.setup import Setup
from rbjax.policies.single_arm import on_average
from rbjax.sampling import alias


class Codebook(NamedTuple):
    """`code_of` is [S, 2]. Codes below `requesting` ask to be active. The last two are padding and arms not yet
    started.

    Row 2·code + action of `moves` draws the next code, and `feature_rows` gives that row's features.
    """

    code_of: np.ndarray
    requesting: int
    moves: np.ndarray
    feature_rows: np.ndarray

    @property
    def padding(self) -> int:
        """The code of an entry that holds no arm."""
        return len(self.moves) // 2 - 2


class Tables(NamedTuple):
    """What the kernel looks up, with a layer for each codebook: [books, 2·codes, columns].

    `moves` is the alias table, and `per_step` and `ends` are the features.
    """

    moves: np.ndarray
    per_step: np.ndarray
    ends: np.ndarray


def code_count(setup: Setup) -> int:
    """The same for every policy that randomises in one state at most, as the LP's does."""
    states = setup.problem.states
    return 2 + (states + 1 if np.count_nonzero(setup.derived(_allowed)) <= states + 1 else 2 * states)


def _allowed(setup: Setup) -> np.ndarray:
    """[S, 2]: the ideal actions that some step can draw."""
    return on_average(setup.single_arm_policy)[0] > 0


def codebook(setup: Setup, step: int) -> Codebook:
    """The codes of the pairs of a state and an ideal action that the single-arm policy allows, and one step's moves."""
    policy, count = setup.policy_at(step + 1)[0], code_count(setup)
    passive, state = np.nonzero(setup.derived(_allowed).T[::-1])
    ideal, used = 1 - passive, len(state)
    code_of = np.zeros(policy.shape, np.int64)
    code_of[state, ideal] = np.arange(used)
    # The last row draws from the start. It serves the code of arms not yet started, whose feature row is −1.
    moving = setup.problem.P[0].reshape(-1, len(policy))[:, state] * policy[state, ideal]
    starting = setup.start.distribution[:, state] * setup.policy_at(0)[0, state, ideal]
    drawn = alias.alias_table(np.vstack([moving, starting]), alias.columns_for(count - 1))
    feature_rows = np.full(2 * count, -1)
    feature_rows[: 2 * used] = (2 * state[:, None] + [0, 1]).ravel()
    moves = drawn[feature_rows]
    moves[2 * used : -2] = alias.alias_table(np.eye(1, count - 1, count - 2))  # Padding stays padding.
    return Codebook(code_of, int(ideal.sum()), moves, feature_rows)


def tables(setup: Setup, step: int) -> Tables:
    """With one layer."""
    # Every batch needs the first step's codebook, so that one is kept.
    book, measured = codebook(setup, step) if step else setup.derived(codebook, 0), setup.features(step)
    per_step, ends = np.hstack(measured.tables)[book.feature_rows], measured.ends[book.feature_rows // 2]
    return Tables(book.moves[None], per_step[None], ends[None])


def timed_tables(setup: Setup, first: int, count: int) -> Tables:
    """With a layer for each of `count` steps. Those past the end repeat the last."""
    steps = np.minimum(np.arange(first, first + count), setup.problem.steps - 1).tolist()
    return Tables(*map(np.concatenate, zip(*(tables(setup, step) for step in steps), strict=True)))
