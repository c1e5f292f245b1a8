"""The limit N = ∞, in which chance averages out and the shares of arms move deterministically."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from rbjax.engines.counts import model
from rbjax.engines.setup import Setup
from rbjax.errors import whole_number
from rbjax.objectives.choice import setup_for
from rbjax.policies.names import PolicyLike
from rbjax.policies.single_arm import varies_by_step
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import StartLike, listed_arms
from rbjax.problems.timing import steps_to_follow
from rbjax.theory.deciding import Decider
from rbjax.theory.id_flow import id_flow

MAX_ENTRIES = 10**8
_MANY = 10**12  # Arms: so many that rounding to whole ones is lost in the last digits.
_MANY_WHOLE = 10**9  # For a rule that counts in integers.
_CELLS = 500


@dataclass(frozen=True)
class MeanField:
    """At each step: the share of arms in each state [steps, S], the reward, and the share that is active.

    For the ID policy, `following_by_id` [steps, cells] is the share of arms that take their ideal action, in each of
    500 cells of consecutive IDs.

    Example:
        >>> flow = rbjax.mean_field(rbjax.load("three-state"), "lp_index", steps=5, start=0)
        >>> flow.active.round(6).tolist()
        [0.4, 0.4, 0.4, 0.4, 0.4]
    """

    histogram: np.ndarray
    reward: np.ndarray
    active: np.ndarray
    following_by_id: np.ndarray | None = None
    policy: str = ""


def mean_field(
    problem: Problem,
    policy: PolicyLike,
    *,
    steps: int | None = None,
    start: StartLike | None = None,
    unvisited: str | None = None,
) -> MeanField:
    """The deterministic trajectory that the fractions follow as N grows.

    Args:
        problem: The arms and their budgets.
        policy: `id`, or a policy that the counts engine runs.
        steps: How many to follow. By default they are those that count with a horizon or a discount, and otherwise
            1,000.
        start: `stationary`, `uniform`, a state's index or a distribution.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.

    Returns:
        The shares and the reward at each step.

    Example:
        >>> flow = rbjax.mean_field(rbjax.load("three-state"), "lp_index", steps=5, start=0)
        >>> flow.histogram[0].tolist()
        [1.0, 0.0, 0.0]
    """
    problem = require_problem(problem).with_budget_per_arm(None, start)
    arms = listed_arms(start, problem) or problem.listed_arms or _MANY_WHOLE
    setup = setup_for(problem, policy, arms, start, unvisited)
    steps = None if steps is None else whole_number("steps", steps, 1, MAX_ENTRIES // problem.states)
    steps = steps_to_follow(problem, steps)
    shares = setup.start.shares(setup.problem, arms)
    following: list[np.ndarray] = []
    if setup.controller.engine_traits.has_fixed_order:
        steps = whole_number("steps, for the ID policy,", steps, 1, MAX_ENTRIES // _CELLS)
        flow = id_flow(setup, shares, _CELLS, following)
    else:
        flow = (visits[..., 0] for visits in flows(setup, shares[..., None]))
    seen = [
        (visits.sum(axis=(0, 2)), (visits * setup.problem.at_step(step).r).sum(), visits[..., 1:].sum())
        for step, visits in enumerate(itertools.islice(flow, steps))
    ]
    histogram, reward, active = map(np.array, zip(*seen, strict=True))
    return MeanField(histogram, reward, active, np.array(following) if following else None, setup.label)


def flows(setup: Setup, starts: np.ndarray) -> Iterator[np.ndarray]:
    """From `starts` [M, S, R], the share of arms by kind, state and action [M, S, A, R] at each step."""
    problem, rule = setup.problem, model.count_rule(setup, "The mean field")
    arms, kind_states = _MANY_WHOLE if rule.in_whole_arms else _MANY, problem.types * problem.states
    decider, wishing = Decider(setup, rule, arms, timed=True, random=True), rule.wishing(problem).T.tocsr()
    classes = np.kron(rule.first_tags()[:, None], (problem.fractions[:, None, None] * starts).reshape(kind_states, -1))
    for step in itertools.count():
        if varies_by_step(rule.followed()):
            wishing = rule.wishing_at(problem, step).T.tocsr()
        if step < len(problem.P_by_step):
            moves = [_transposed(move) for move in rule.moves(problem.at_step(step))]
        classes = classes * (arms / classes.sum(axis=0))
        if rule.retags:
            classes = model.retagged(rule, _whole(classes), arms)
        rows = decider.allocate(_whole(wishing @ classes) if rule.in_whole_arms else wishing @ classes, step).mean()
        yield rule.visits(rows, kind_states).reshape(*problem.shape, -1) / arms
        classes = rows.reshape(-1, rows.shape[-1])
        for move in moves:
            classes = move @ classes


def _transposed(move: sparse.csr_array) -> np.ndarray | sparse.csr_array:
    return move.T.toarray() if 8 * move.nnz > np.prod(move.shape) else move.T.tocsr()


def _whole(counts: np.ndarray) -> np.ndarray:
    """Rounded so that each lane keeps its total."""
    return np.diff(np.round(np.cumsum(counts, axis=0)), axis=0, prepend=0)
