"""Exact long-run rewards of small systems of identical arms, by dynamic programming on counts."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rbjax.engines.counts import model
from rbjax.engines.limits import limits
from rbjax.errors import InputError, whole_number
from rbjax.objectives.choice import setup_for
from rbjax.policies.allocation import two_actions
from rbjax.policies.count_rule import CountRule, Crowd, merging
from rbjax.policies.names import PolicyLike
from rbjax.problems.model import Problem, require_bandit, require_problem
from rbjax.problems.start import Start, StartLike
from rbjax.relaxation.bellman import PolicyIteration
from rbjax.relaxation.chains import Factored
from rbjax.relaxation.solution import start_of
from rbjax.sampling.enumeration import composition_count, compositions, multinomial_laws, subsets

MAX_ENTRIES = 10**8
MAX_ARMS = 1000
_ACCURACY = 1e-6


class _CountChain(NamedTuple):
    """A Markov chain on the `compositions` of the arms, and the expected reward per arm in each."""

    transitions: np.ndarray
    rewards: np.ndarray


def exact_optimum(problem: Problem, arms: int, *, start: StartLike = "stationary") -> float:
    """The best reward that any policy can earn with a few arms.

    Args:
        problem: The arms and their budgets.
        arms: N.
        start: Where the arms start. It matters only if an arm has several closed classes.

    Returns:
        The long-run reward per arm.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> rbjax.exact_optimum(problem, 10) < rbjax.relax(problem).upper_bound
        True
    """
    arms, states = _checked(require_problem(problem), arms), problem.states
    most_active, most_passive = map(int, limits(problem, arms))
    actives = range(arms - most_passive, most_active + 1)
    choices = sum(composition_count(active, states) * composition_count(arms - active, states) for active in actives)
    _refuse_past_limit(problem, arms, 2 * choices * composition_count(arms, states))
    counts = compositions(arms, states)
    owner, active = subsets(counts, actives[0], actives[-1])
    rows = two_actions(counts[owner].T, active.T).reshape(-1, len(owner)).T
    # Counts with fewer choices repeat their last.
    first, stop = (np.searchsorted(owner, np.arange(len(counts)), side) for side in ("left", "right"))
    choice = np.minimum(first[:, None] + np.arange((stop - first).max()), stop[:, None] - 1)
    moves, rewards = multinomial_laws(rows, problem.P.reshape(-1, states)), rows @ problem.r.ravel() / arms
    solver = PolicyIteration(moves[choice][None], np.zeros((1, len(counts)), int))
    gains = solver.solve(rewards[choice][None])[0][0]
    _refuse_if_imprecise(problem, solver.factored, solver.chosen(rewards[choice][None])[0], gains)
    return float(_first_law(problem, start_of(start, problem, arms), arms, np.ones(1)) @ gains)


def exact_reward(
    problem: Problem, policy: PolicyLike, arms: int, *, start: StartLike | None = None, unvisited: str | None = None
) -> float:
    """The reward of a policy with a few arms, without simulating.

    Args:
        problem: The arms and their budgets.
        policy: A policy that the counts engine runs, or its name.
        arms: N.
        start: Where the arms start, as in `simulate`.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.

    Returns:
        The long-run reward per arm.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> round(rbjax.exact_reward(problem, "lp_index", 30) / rbjax.relax(problem).upper_bound, 6)
        0.941599
    """
    arms = _checked(require_problem(problem), arms)
    setup = setup_for(problem, policy, arms, start, unvisited)
    rule = model.count_rule(setup, "exact_reward")
    chain = _chain_of(problem, rule, arms)
    factored = Factored.of(chain.transitions[None])
    gains = factored.solve(chain.rewards[None, :, None])[0].ravel()
    _refuse_if_imprecise(problem, factored, chain.rewards, gains)
    return float(_first_law(problem, setup.start, arms, rule.first_tags()) @ gains)


def _chain_of(problem: Problem, rule: CountRule, arms: int) -> _CountChain:
    """One step from classes to groups, to rows, and to classes again, with every outcome of each listed."""
    groups, to_groups = _wishes(problem, rule, arms)
    crowd = Crowd(arms, limits(problem, arms)[:, None])
    allocation = rule.allocate_groups(rule.count_tables(problem), groups.T, crowd)
    _refuse_past_limit(problem, arms, allocation.outcome_count() * groups.shape[1])
    lane, chance, rows = allocation.outcomes()
    to_rows = sparse.csr_array((chance, (lane, np.arange(len(lane)))))
    # The first move only sorts the arms, and many rows come out alike.
    sort, *moves = rule.moves(problem)
    distinct, place = np.unique((rows.reshape(-1, len(lane)).T @ sort).astype(int), axis=0, return_inverse=True)
    _refuse_past_limit(problem, arms, len(distinct) * len(to_groups))
    moved = multinomial_laws(distinct, functools.reduce(operator.matmul, moves).toarray())
    rewards = problem.r.ravel() @ rule.visits(rows, problem.states) / arms
    return _CountChain(
        to_groups @ (to_rows @ merging(place.ravel(), len(distinct)) @ moved), to_groups @ (to_rows @ rewards)
    )


def _wishes(problem: Problem, rule: CountRule, arms: int) -> tuple[np.ndarray, np.ndarray]:
    """Every possible vector of counts by group, and the law over them from each vector of counts by class."""
    wishing = rule.wishing(problem)
    (classes, groups), possible = wishing.shape, wishing.indices
    _refuse_past_limit(problem, arms, 4 * composition_count(arms, len(possible)) * composition_count(arms, classes))
    by_class = compositions(arms, classes)
    if rule.retags:
        by_class = model.retagged(rule, by_class.T, arms).T.astype(int)
    by_group = np.zeros((composition_count(arms, len(possible)), groups), int)
    by_group[:, possible] = compositions(arms, len(possible))
    return by_group, multinomial_laws(by_class, wishing[:, possible].toarray())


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
        return multinomial_laws(np.array([[arms]]), np.kron(tags, start.distribution))[0]
    by_state = np.bincount(start.states, minlength=problem.states)
    return multinomial_laws(by_state[None], np.kron(tags, np.eye(problem.states)))[0]
