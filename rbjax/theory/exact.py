"""Exact long-run rewards of small systems of identical arms, by dynamic programming on counts.

Count vectors are listed as the rows of an array, always in the order of `_compositions`.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy import sparse, special

from rbjax.engines import count_model
from rbjax.engines.count_model import Ranking
from rbjax.engines.limits import limits
from rbjax.errors import InputError, whole_number
from rbjax.policies.interface import require_bandit
from rbjax.policies.ranked import merging
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import Start
from rbjax.relaxation.bellman import PolicyIteration
from rbjax.relaxation.chains import Factored
from rbjax.relaxation.solution import start_of
from rbjax.studies import cells as grid

MAX_ENTRIES = 10**8
MAX_ARMS = 1000
_ACCURACY = 1e-6


def exact_optimum(problem: Problem, arms: int, *, start: Any = "stationary") -> float:
    """R*_N: the best long-run reward per arm of any policy. `start` matters only if the arm is multichain."""
    arms = _checked(require_problem(problem), arms)
    most, passive_most = map(int, limits(problem, arms))
    splits = range(arms - passive_most, most + 1)
    choices = sum(_count(active, problem.states) * _count(arms - active, problem.states) for active in splits)
    _refuse_past_limit(problem, arms, 2 * choices * _count(arms, problem.states))
    states = _compositions(arms, problem.states)
    owner, active = _subsets(states, arms - passive_most, most)
    rows = count_model.as_rows(states[owner].T, active.T).T
    # States with fewer choices repeat their last.
    first, stop = (np.searchsorted(owner, np.arange(len(states)), side) for side in ("left", "right"))
    choice = np.minimum(first[:, None] + np.arange((stop - first).max()), stop[:, None] - 1)
    moves = _spread(rows, problem.P.reshape(-1, problem.states))[choice]
    solver = PolicyIteration(moves[None], np.zeros((1, len(states)), int))
    rewards = (rows @ problem.r.ravel())[choice][None] / arms
    gains = solver.solve(rewards)[0][0]
    _refuse_if_imprecise(problem, solver.factored, solver.chosen(rewards)[0], gains)
    return float(_first_law(problem, start_of(start, problem, arms), arms, np.ones(1)) @ gains)


def exact_reward(problem: Problem, policy: Any, arms: int, *, start: Any = None, unvisited: str | None = None) -> float:
    """The long-run reward per arm of a policy that the counts engine runs."""
    arms = _checked(require_problem(problem), arms)
    setup = grid.single(problem, policy, arms, unvisited).setup(start)
    rule = count_model.count_rule(setup, "exact_reward")
    asking, ranking, size = rule.asking(), Ranking.of(rule), _count(arms, rule.tags * problem.states)
    _refuse_past_limit(problem, arms, _count(arms, asking.nnz) * size * 4)
    states = _compositions(arms, asking.shape[0])
    if rule.retags:
        states = count_model.retagged(rule, states.T, arms).T.astype(int)
    groups = np.zeros((_count(arms, asking.nnz), asking.shape[1]), int)
    groups[:, asking.indices] = _compositions(arms, asking.nnz)
    to_groups = _spread(states, asking[:, asking.indices].toarray())
    share, tier = (part.T for part in ranking.fill(groups.T, arms, limits(problem, arms)))
    cut = (share > 0) & (share < tier)
    wanted, tied = (share * cut).max(axis=1), groups * cut
    _refuse_past_limit(problem, arms, (np.minimum(tied, wanted[:, None]) + 1.0).prod(axis=1).sum() * groups.shape[1])
    owner, drawn = _subsets(tied, wanted, wanted)
    chance = special.comb(tied[owner], drawn).prod(axis=1) / special.comb(tied.sum(axis=1), wanted)[owner]
    rows = count_model.as_rows(groups[owner].T, ((groups * (share == tier))[owner] + drawn).T).T
    merge, *moves = rule.moves(problem)
    merged, place = np.unique((rows @ merge).astype(int), axis=0, return_inverse=True)
    _refuse_past_limit(problem, arms, len(merged) * size)
    to_rows = sparse.csr_array((chance, (owner, np.arange(len(owner)))))
    moved = _spread(merged, functools.reduce(lambda left, right: left @ right, moves).toarray())
    chain = to_groups @ (to_rows @ merging(place.ravel(), len(merged)) @ moved)
    rewards = to_groups @ (to_rows @ (problem.r.ravel() @ count_model.visits(rows.T, problem.states))) / arms
    factored = Factored.of(chain[None])
    gains = factored.solve(rewards[None, :, None])[0].ravel()
    _refuse_if_imprecise(problem, factored, rewards, gains)
    return float(_first_law(problem, setup.start, arms, rule.first_tags()) @ gains)


def _checked(problem: Problem, arms: int) -> int:
    require_bandit(problem, "An exact answer", identical=True, remedy="Use simulate instead.")
    return whole_number("arms, for an exact answer,", arms, 1, MAX_ARMS)


def _refuse_past_limit(problem: Problem, arms: int, entries: float) -> None:
    if entries > MAX_ENTRIES:
        raise InputError(
            f"An exact answer for {arms:,} arms with {problem.states} states needs a table of about "
            f"1e{math.log10(entries):.0f} entries, past the limit of {MAX_ENTRIES:,}. Use fewer arms, or simulate."
        )


def _refuse_if_imprecise(problem: Problem, chain: Factored, rewards: np.ndarray, gains: np.ndarray) -> None:
    """Rounding disturbs each stationary probability by about the precision of a float times the size of the inverse."""
    recurrent = chain.classes[0] >= 0
    disturbance = np.finfo(float).eps * np.abs(chain.inverse[0][np.ix_(recurrent, recurrent)]).max()
    if disturbance * np.abs(rewards[recurrent]).max() > _ACCURACY * max(np.abs(gains).max(), problem.reward_size):
        raise InputError(
            f"An exact answer for {problem.name} cannot be found to six digits: it depends on events that are too "
            "rare, such as a move between nearly closed classes or a prohibitive penalty. Use fewer arms, or simulate."
        )


def _first_law(problem: Problem, start: Start, arms: int, tags: np.ndarray) -> np.ndarray:
    if start.states is None:
        return _spread(np.array([[arms]]), np.kron(tags, start.distribution))[0]
    return _spread(np.bincount(start.states, minlength=problem.states)[None], np.kron(tags, np.eye(problem.states)))[0]


def _count(total: int, parts: int) -> int:
    return math.comb(total + parts - 1, total)


def _compositions(total: int, parts: int) -> np.ndarray:
    """All vectors of `parts` counts with this total, in lexicographic order."""
    return _subsets(np.full((1, parts), total), total, total)[1]


def _subsets(vectors: np.ndarray, least: Any, most: Any) -> tuple[np.ndarray, np.ndarray]:
    """Every vector below one of `vectors` whose total is in range, and which one it is below."""
    owner, taken = np.arange(len(vectors)), np.zeros((len(vectors), 0), int)
    least, most = np.broadcast_to(least, len(vectors)), np.broadcast_to(most, len(vectors))
    for column in range(vectors.shape[1]):
        so_far = taken.sum(axis=1)
        low = np.maximum(least[owner] - so_far - vectors[owner, column + 1 :].sum(axis=1), 0)
        options = np.minimum(vectors[owner, column], most[owner] - so_far) - low + 1
        parent = np.repeat(np.arange(len(owner)), options)
        value = low[parent] + np.arange(len(parent)) - (np.cumsum(options) - options)[parent]
        owner, taken = owner[parent], np.column_stack([taken[parent], value])
    return owner, taken


def _spread(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The law of the counts after each arm of each of `vectors` moves by `matrix`. It adds one arm at a time."""
    layers, outcomes = [], matrix.shape[1]
    while vectors.any():
        row = (vectors > 0).argmax(axis=1)
        vectors, parent = np.unique(
            vectors - (np.arange(vectors.shape[1]) == row[:, None]), axis=0, return_inverse=True
        )
        layers.append((row, parent.ravel()))
    law = np.ones((1, 1))
    for arms, (row, parent) in enumerate(reversed(layers), start=1):
        targets, before = _compositions(arms, outcomes), law[:, parent]
        law = np.zeros((len(targets), len(row)))
        for outcome in range(outcomes):
            # Adding an arm keeps the lexicographic order.
            law[targets[:, outcome] > 0] += before * matrix[row, outcome]
    return law.T
