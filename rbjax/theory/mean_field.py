"""The limit N = ∞ of a policy that ignores identity: its rule, run on fractions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rbjax.engines import count_model
from rbjax.engines.count_model import Ranking
from rbjax.engines.jobs import Setup
from rbjax.errors import InputError, whole_number
from rbjax.problems.model import Problem
from rbjax.studies import cells as grid

MAX_ENTRIES = 10**8
_MANY = 2.0**40  # Arms: so many that rounding to whole ones is lost in the last digits.


@dataclass(frozen=True)
class MeanField:
    """At each step: the share of arms in each state [steps, S], the reward, and the share that is active."""

    histogram: np.ndarray
    reward: np.ndarray
    active: np.ndarray


def mean_field(
    problem: Problem, policy: Any, *, steps: int = 1000, start: Any = None, unvisited: str | None = None
) -> MeanField:
    """The deterministic trajectory that the fractions follow as N grows."""
    setup = grid.single(problem, policy, None, unvisited).setup(start)
    steps = whole_number("steps", steps, 1, MAX_ENTRIES // setup.problem.states)
    if setup.start.states is not None:
        raise InputError("The mean field has no single arms. Give start as a distribution or a state's index.")
    flow, rewards = flows(setup, setup.start.distribution[..., None]), setup.problem.r
    seen = [
        (visits.sum(axis=(0, 2)), (visits * rewards).sum(), visits[..., 1].sum())
        for visits in (frame[..., 0] for frame in itertools.islice(flow, steps))
    ]
    return MeanField(*map(np.array, zip(*seen, strict=True)))


def flows(setup: Setup, starts: np.ndarray) -> Iterator[np.ndarray]:
    """From `starts` [M, S, R], the share of arms by kind, state and action [M, S, 2, R] at each step."""
    problem, rule = setup.problem, count_model.count_rule(setup, "The mean field")
    ranking, asking = Ranking.of(rule), rule.asking().T.tocsr()
    moves = [move.T.toarray() if 8 * move.nnz > np.prod(move.shape) else move.T.tocsr() for move in rule.moves(problem)]
    alpha = problem.budgets_per_arm[0]
    limits = (alpha, 1 - alpha if problem.constraint == "exactly" else 1)
    classes = np.kron(
        rule.first_tags()[:, None], (problem.fractions[:, None, None] * starts).reshape(len(rule.merit), -1)
    )
    while True:
        if rule.retags:
            classes = count_model.retagged(rule, np.round(classes * _MANY), _MANY) / _MANY
        groups = asking @ (classes / classes.sum(axis=0))
        share, size = ranking.fill(groups, 1, limits)
        classes = count_model.as_rows(groups, groups * np.divide(share, size, out=0 * size, where=size > 0))
        yield count_model.visits(classes, len(rule.merit)).reshape(*problem.r.shape, -1)
        for move in moves:
            classes = move @ classes
