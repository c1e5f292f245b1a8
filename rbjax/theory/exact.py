"""Exact rewards of small systems, by dynamic programming on counts."""

import functools
import math
import operator
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse

from rbjax.engines.counts import model
from rbjax.errors import InputError, whole_number
from rbjax.objectives.choice import setup_for
from rbjax.policies.counting.count_rule import CountRule, block_diagonal, merging, real_costs, real_limits
from rbjax.policies.names import PolicyLike
from rbjax.policies.single_arm import varies_by_step
from rbjax.problems.model import BUDGET_ALLOWANCE, Problem, require_problem
from rbjax.problems.start import Start, StartLike
from rbjax.relaxation.bellman import PolicyIteration
from rbjax.relaxation.chains import Factored
from rbjax.relaxation.solution import started
from rbjax.sampling.dealing import Deal
from rbjax.sampling.enumeration import composition_count, compositions, multinomial_laws, subsets
from rbjax.theory.deciding import Decider

MAX_ENTRIES = 10**8
MAX_ARMS = 1000
_ACCURACY = 1e-6


class _CountChain(NamedTuple):
    """A Markov chain on the `compositions` of the arms, and the expected reward per arm in each."""

    transitions: np.ndarray
    rewards: np.ndarray


def exact_optimum(problem: Problem, arms: int, *, start: StartLike | None = None) -> float:
    """The best reward that any policy can earn with a few arms.

    Args:
        problem: The arms and their budgets.
        arms: N.
        start: Where the arms start, as in `simulate`. In the long run it matters only if an arm has several closed
            classes.

    Returns:
        The reward per arm: per step in the long run, and otherwise in total.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> rbjax.exact_optimum(problem, 10) < rbjax.relax(problem).upper_bound
        True
    """
    problem, arms = require_problem(problem), _few(arms)
    problem, parsed = started(problem, arms, start)
    kind_states = problem.types * problem.states
    _refuse_past_limit(problem, arms, 2 * _choice_count(problem, arms) * composition_count(arms, kind_states))
    counts = compositions(arms, kind_states)
    owner, rows = _feasible_rows(problem, counts, arms)
    # Counts with fewer choices repeat their last.
    first, stop = (np.searchsorted(owner, np.arange(len(counts)), side) for side in ("left", "right"))
    choice = np.minimum(first[:, None] + np.arange((stop - first).max()), stop[:, None] - 1)
    moves, rewards = multinomial_laws(rows, _by_kind(problem.P)), rows @ problem.r.ravel() / arms
    first = _first_law(problem, parsed, arms, np.ones(1))
    if problem.is_timed:
        values = np.zeros(len(counts))
        for weight in problem.weights[::-1]:
            values = (weight * rewards + moves @ values)[choice].max(axis=1)
        return float(first @ values)
    solver = PolicyIteration(moves[choice][None], np.zeros((1, len(counts)), int))
    gains = solver.solve(rewards[choice][None])[0][0]
    _refuse_if_imprecise(problem, solver.factored, solver.chosen(rewards[choice][None])[0], gains)
    return float(first @ gains)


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
        The reward per arm: per step in the long run, and otherwise in total.

    Example:
        >>> problem = rbjax.load("three-state")
        >>> round(rbjax.exact_reward(problem, "lp_index", 30) / rbjax.relax(problem).upper_bound, 6)
        0.941599
    """
    problem, arms = require_problem(problem), _few(arms)
    setup = setup_for(problem, policy, arms, start, unvisited)
    problem, rule = setup.problem, model.count_rule(setup, "exact_reward")
    decider = Decider(setup, rule, arms, timed=problem.is_timed, random=False)
    chain = _chain_of(problem, decider, 0)
    first = _first_law(problem, setup.start, arms, rule.first_tags())
    if problem.is_timed:
        return _total_reward(problem, decider, chain, first)
    factored = Factored.of(chain.transitions[None])
    gains = factored.solve(chain.rewards[None, :, None])[0].ravel()
    _refuse_if_imprecise(problem, factored, chain.rewards, gains)
    return float(first @ gains)


def _total_reward(problem: Problem, decider: Decider, chain: _CountChain, law: np.ndarray) -> float:
    """From the first step's `chain`, and the first `law` over the counts."""
    may_vary, total = decider.rule.in_whole_arms or varies_by_step(decider.rule.followed()), 0.0
    for step, weight in enumerate(problem.weights):
        if may_vary and step:
            chain = _chain_of(problem, decider, step)
        total, law = total + weight * law @ chain.rewards, law @ chain.transitions
    return float(total)


def _choice_count(problem: Problem, arms: int) -> int:
    """At least the number of feasible rows."""
    kind_states = problem.types * problem.states
    if not problem.unit_cost:
        return composition_count(arms, problem.r.size)
    least, most = _active_range(problem, arms)
    ways = functools.partial(composition_count, parts=kind_states)
    return sum(ways(active) * ways(arms - active) for active in range(least, most + 1))


def _active_range(problem: Problem, arms: int) -> tuple[int, int]:
    """The fewest and the most arms that may take any one action but 0."""
    limits = real_limits(problem, arms)
    return (arms - int(limits[1]), int(limits[0])) if problem.unit_cost else (0, arms)


def _feasible_rows(problem: Problem, counts: np.ndarray, arms: int) -> tuple[np.ndarray, np.ndarray]:
    """Every way to give the arms of each of `counts` actions within the budgets: its counts and its rows."""
    owner, rows = np.arange(len(counts)), counts[..., None]
    for _ in range(1, problem.actions):
        parent, taken = subsets(rows[..., 0], *_active_range(problem, arms))
        owner, rows = owner[parent], np.concatenate([rows[parent], taken[..., None]], axis=-1)
        rows[..., 0] -= taken
    fits = (np.tensordot(rows, real_costs(problem), 2) <= real_limits(problem, arms) * BUDGET_ALLOWANCE).all(axis=1)
    return owner[fits], rows[fits].reshape(-1, problem.r.size)


def _by_kind(laws: np.ndarray) -> np.ndarray:
    """The matrix that applies `laws` [M, ..., S] within each kind."""
    return block_diagonal(laws.reshape(len(laws), -1, laws.shape[-1])).toarray()


def _chain_of(problem: Problem, decider: Decider, step: int) -> _CountChain:
    """One step from classes to groups, to rows, and to classes again, with every outcome of each listed."""
    rule, arms = decider.rule, decider.arms
    groups, to_groups = _wishes(problem, rule, arms, step)
    allocation = decider.allocate(groups.T)
    if jax.tree.leaves(decider.memory):
        raise InputError(
            f"An exact answer needs a policy with no memory, and {rule.display_name} has one. Use simulate."
        )
    _refuse_past_limit(problem, arms, allocation.outcome_count() * groups.shape[1])
    lane, chance, rows = allocation.outcomes()
    to_rows = sparse.csr_array((chance, (lane, np.arange(len(lane)))))
    # The first move only sorts the arms, and many rows come out alike.
    sort, *moves = rule.moves(problem)
    distinct, place = np.unique((rows.reshape(-1, len(lane)).T @ sort).astype(int), axis=0, return_inverse=True)
    _refuse_past_limit(problem, arms, len(distinct) * len(to_groups))
    moved = multinomial_laws(distinct, functools.reduce(operator.matmul, moves).toarray())
    rewards = problem.r.ravel() @ rule.visits(rows, problem.types * problem.states) / arms
    to_classes = to_rows @ merging(place.ravel(), len(distinct)) @ moved
    return _CountChain(to_groups @ to_classes, to_groups @ (to_rows @ rewards))


def _wishes(problem: Problem, rule: CountRule, arms: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Every possible vector of counts by group, and the law over them from each vector of counts by class."""
    wishing = rule.wishing_at(problem, step)
    (classes, groups), possible = wishing.shape, wishing.indices
    _refuse_past_limit(problem, arms, 4 * composition_count(arms, len(possible)) * composition_count(arms, classes))
    by_class = compositions(arms, classes)
    if rule.retags:
        by_class = model.retagged(rule, by_class.T, arms).T.astype(int)
    by_group = np.zeros((composition_count(arms, len(possible)), groups), int)
    by_group[:, possible] = compositions(arms, len(possible))
    return by_group, multinomial_laws(by_class, wishing[:, possible].toarray())


def _few(arms: int) -> int:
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
    disturbance = np.finfo(float).eps * chain.amplification()
    if disturbance * np.abs(rewards[recurrent]).max() > _ACCURACY * max(np.abs(gains).max(), problem.reward_size):
        raise InputError(
            f"An exact answer for {problem.name} cannot be found to six digits: it depends on events that are too "
            "rare, such as a move between nearly closed classes or a prohibitive penalty. Use fewer arms, or simulate."
        )


def _first_law(problem: Problem, start: Start, arms: int, tags: np.ndarray) -> np.ndarray:
    """Over the counts by class."""
    kind_states = problem.types * problem.states
    tagging = np.kron(tags, np.eye(kind_states))
    if start.states is not None:
        counts = np.bincount(problem.arm_types(arms) * problem.states + start.states, minlength=kind_states)
        return multinomial_laws(counts[None], tagging)[0]
    drawn = multinomial_laws(problem.type_counts(arms)[None], np.kron(tags, _by_kind(start.distribution)))[0]
    if not start.is_dealt:
        return drawn
    ways, chances = Deal.of(problem, start, arms).outcomes()
    if not problem.has_individuals:
        return chances @ multinomial_laws(ways.reshape(-1, kind_states), tagging)
    # Dealing among individuals is drawing for each, given the totals.
    by_state = compositions(arms, len(tags) * kind_states).reshape(len(drawn), -1, problem.states).sum(axis=1)
    laws = drawn * (by_state == ways).all(axis=-1)
    return chances @ (laws / laws.sum(axis=1, keepdims=True))
