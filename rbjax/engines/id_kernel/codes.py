"""Codes: one small number for an arm's state and its ideal action together."""

from typing import NamedTuple

import numpy as np

from rbjax.engines.setup import Setup
from rbjax.engines.tallies import from_step, side_by_side
from rbjax.sampling import alias

# With more, the table of all pairs of rows would not stay in cache, or would take long to make.
_MOST_ROWS_TO_PAIR, _MOST_PAIRS = 100, 2**18


class Codebook(NamedTuple):
    """`code_of` is [S, 2]. Codes below `requesting` ask to be active. The last two are padding and unstarted arms.

    Row 2·code + action of a step's `moves` [T, rows, columns] draws the next code. That row's `sources` is its
    2·state + action, or −1.
    """

    code_of: np.ndarray
    requesting: int
    moves: np.ndarray
    sources: np.ndarray

    @property
    def padding(self) -> int:
        """The code of an entry that holds no arm."""
        return len(self.sources) // 2 - 2


class KernelTables(NamedTuple):
    """What the kernel looks up, for each step and codebook: [T or 1, codebooks, rows, columns].

    `moves` is the alias table. If it is small, `by_pair` holds the sums of the `payoffs` of each pair of rows.
    `sources` is the codebook's.
    """

    moves: np.ndarray
    payoffs: np.ndarray
    ends: np.ndarray
    by_pair: np.ndarray | None
    sources: np.ndarray


def code_count(setup: Setup) -> int:
    """The same for every policy that randomises in one state at most, as the LP's does."""
    states = setup.problem.states
    return 2 + (states + 1 if np.count_nonzero(setup.derived(_allowed)) <= states + 1 else 2 * states)


def _allowed(setup: Setup) -> np.ndarray:
    """[S, 2]: the ideal actions that some step can draw."""
    return setup.policy_by_step[:, 0].max(axis=0) > 0


def codebook_of(setup: Setup) -> Codebook:
    """The codes of the pairs of a state and an ideal action that the single-arm policy allows, and their moves."""
    states, count = setup.problem.states, code_count(setup)
    passive, state = np.nonzero(setup.derived(_allowed).T[::-1])
    ideal, used = 1 - passive, len(state)
    code_of, sources = np.zeros((states, 2), np.int64), np.full(2 * count, -1)
    code_of[state, ideal], sources[: 2 * used] = np.arange(used), (2 * state[:, None] + [0, 1]).ravel()
    chances = setup.policy_by_step[:, 0, state, ideal]
    moving = (
        setup.problem.P_by_step.reshape(-1, 2 * states, states)[..., state]
        * from_step(chances, 1, len(chances))[:, None]
    )
    # The last row draws from the start. It serves the code of unstarted arms, whose source is −1.
    starting = np.broadcast_to(setup.start.distribution[:, state] * chances[0], (len(chances), 1, used))
    drawn = alias.alias_table(np.concatenate([moving, starting], axis=1), alias.columns_for(count - 1))
    moves = drawn.reshape(len(chances), 2 * states + 1, -1).take(sources, axis=1)
    moves[:, 2 * used : -2] = alias.alias_table(np.eye(1, count - 1, count - 2))  # Padding stays padding.
    return Codebook(code_of, int(ideal.sum()), moves, sources)


def tables(setup: Setup) -> KernelTables:
    """With one codebook."""
    codebook, measured = setup.derived(codebook_of), setup.payoff_tables
    payoffs, ends = side_by_side(measured.parts).take(codebook.sources, axis=1), measured.ends[codebook.sources // 2]
    steps, rows, columns = payoffs.shape
    is_small = rows <= _MOST_ROWS_TO_PAIR and steps * rows**2 <= _MOST_PAIRS
    by_pair = (payoffs[:, :, None] + payoffs[:, None]).reshape(steps, 1, -1, columns) if is_small else None
    sources = codebook.sources.astype(np.min_scalar_type(rows - 1)).reshape(1, 1, -1, 1)
    return KernelTables(codebook.moves[:, None], payoffs[:, None], ends[None, None], by_pair, sources)
