"""The limit N = ∞ of a policy that ignores identity: its rule, run on fractions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rbjax.engines.counts import model
from rbjax.engines.setup import Setup
from rbjax.errors import InputError, whole_number
from rbjax.objectives.choice import setup_for
from rbjax.policies.count_rule import Crowd
from rbjax.policies.names import PolicyLike
from rbjax.problems.model import Problem
from rbjax.problems.start import StartLike

MAX_ENTRIES = 10**8
_MANY = 2.0**40  # Arms: so many that rounding to whole ones is lost in the last digits.


@dataclass(frozen=True)
class MeanField:
    """At each step: the share of arms in each state [steps, S], the reward, and the share that is active.

    Example:
        >>> flow = rbjax.mean_field(rbjax.load("three-state"), "lp_index", steps=5, start=0)
        >>> flow.active.round(6).tolist()
        [0.4, 0.4, 0.4, 0.4, 0.4]
    """

    histogram: np.ndarray
    reward: np.ndarray
    active: np.ndarray


def mean_field(
    problem: Problem,
    policy: PolicyLike,
    *,
    steps: int = 1000,
    start: StartLike | None = None,
    unvisited: str | None = None,
) -> MeanField:
    """The deterministic trajectory that the fractions follow as N grows.

    Args:
        problem: The arms and their budgets.
        policy: A policy that the counts engine runs, or its name.
        steps: How many to follow.
        start: `stationary`, `uniform`, a state's index or a distribution.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.

    Returns:
        The shares and the reward at each step.

    Example:
        >>> flow = rbjax.mean_field(rbjax.load("three-state"), "lp_index", steps=5, start=0)
        >>> flow.histogram[0].tolist()
        [1.0, 0.0, 0.0]
    """
    setup = setup_for(problem, policy, None, start, unvisited)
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
    problem, rule = setup.problem, model.count_rule(setup, "The mean field")
    tables, wishing = rule.count_tables(problem), rule.wishing(problem).T.tocsr()
    moves = [move.T.toarray() if 8 * move.nnz > np.prod(move.shape) else move.T.tocsr() for move in rule.moves(problem)]
    alpha, kind_states = problem.budgets_per_arm[0], problem.types * problem.states
    crowd = Crowd(arms=1, limits=(alpha, 1 - alpha if problem.spends_exactly else 1))
    classes = np.kron(rule.first_tags()[:, None], (problem.fractions[:, None, None] * starts).reshape(kind_states, -1))
    while True:
        if rule.retags:
            classes = model.retagged(rule, np.round(classes * _MANY), _MANY) / _MANY
        rows = rule.allocate_groups(tables, wishing @ (classes / classes.sum(axis=0)), crowd).mean()
        yield rule.visits(rows, kind_states).reshape(*problem.r.shape, -1)
        classes = rows.reshape(-1, rows.shape[-1])
        for move in moves:
            classes = move @ classes
