"""The most that any policy can earn with a few arms."""

import functools
from collections import Counter

import numpy as np

from rbjax.policies.counting.count_rule import real_costs, real_limits
from rbjax.problems.model import BUDGET_ALLOWANCE, Problem
from rbjax.relaxation.bellman import PolicyIteration
from rbjax.relaxation.solution import started
from rbjax.sampling.enumeration import composition_count, compositions, subsets
from rbjax.theory.exact import gains
from rbjax.theory.exact.moves import Moves, Team, work_of_a_sweep
from rbjax.theory.exact.spaces import Space, first_law, joint_laws, require_room

MAX_ARMS, MAX_WORK = 1000, 2e12
_WORK_OF_A_LAYER, _WORK_OF_A_SPLIT = 2e5, 5e5


def best_reward(problem: Problem, arms: int, start: object, max_work: float = MAX_WORK) -> float:
    """Per arm. It raises `TooLarge` rather than do much more than `max_work`."""
    gains.require_time(usual_work(problem, arms), max_work)
    problem, parsed = started(problem, arms, start)
    first = first_law(problem, parsed, arms, np.ones(1))
    if not problem.is_timed:
        choices = _Choices(problem, arms)
        from_table = functools.partial(choices.gain_from_table, first)
        solver = gains.Solver(len(first), choices.best, choices.moves.work, from_table, choices.entries_of_the_table())
        return gains.gain(problem, solver, max_work)
    values = np.zeros(len(first))
    for like, steps in reversed(_stretches(problem)):
        choices = _Choices(like, arms)
        for _ in range(steps):
            values = choices.best((problem.discount or 1) * values)
    return float(first @ values)


def _stretches(problem: Problem) -> list[tuple[Problem, int]]:
    """The problem of each run of like steps, and their number."""
    if not problem.is_timed:
        return [(problem, gains.USUAL_SWEEPS)]
    return list(Counter(map(problem.at_step, range(problem.steps))).items())


def _active_range(problem: Problem, arms: int) -> tuple[int, int]:
    """The fewest and the most arms of a restless bandit that may be active."""
    [limits] = real_limits(problem, arms)
    return arms - int(limits[1]), int(limits[0])


def usual_work(problem: Problem, arms: int) -> float:
    """That of `best_reward`. Nothing is listed to find it, so that what is too large is refused at once."""
    work, by_budget = 0.0, dict[bytes, tuple[float, float]]()
    for like, sweeps in _stretches(problem.first(arms)):
        if (budget := like.budgets(arms).tobytes() * like.unit_cost) not in by_budget:
            by_budget[budget] = _work_of_choices(like, arms)
        work += by_budget[budget][0] + sweeps * by_budget[budget][1]
    return work


def _work_of_choices(problem: Problem, arms: int) -> tuple[float, float]:
    """Of making them, and of one sweep."""
    space, ways = Space.of(problem, arms, problem.states), functools.partial(composition_count, parts=problem.states)
    require_room(space.size)
    if problem.unit_cost:
        least, most = _active_range(problem, arms)
        by_active = np.ones((2, 1))
        for own in space.arms:
            choices = [float(ways(active) * ways(own - active)) for active in range(own + 1)]
            by_active = np.array([np.convolve(by_active[0], choices), np.convolve(by_active[1], np.ones(own + 1))])
        entries, splits = by_active[:, least : most + 1].sum(axis=1)
        widths = [ways(min(own, largest)) for own in space.arms for largest in (most, arms - least)]
    else:
        entries, splits = (
            Space.of(problem, arms, parts).size for parts in (problem.states * problem.actions, problem.actions)
        )
        widths = space.sizes * problem.actions
    require_room(entries)
    sweep = work_of_a_sweep(entries, 2 * entries * sum(widths), splits * min(arms, len(widths)))
    matrices = max(space.arms) * sum(width**2 + _WORK_OF_A_LAYER for width in widths)
    return matrices + _WORK_OF_A_SPLIT * splits, sweep


class _Choices:
    """Every way to give N arms actions, with its reward per arm, which is −∞ if it breaks a budget.

    A team's counts before it moves are listed as they are after it, so `moves.places` gives each choice's state too.
    """

    def __init__(self, problem: Problem, arms: int) -> None:
        self._problem, self._space = problem, Space.of(problem, arms, problem.states)
        self._splits, self._teams = self._possible_splits(arms), list[Team]()
        for (kind, action), sizes in zip(np.ndindex(problem.types, problem.actions), self._splits.T, strict=True):
            counts = {int(size): compositions(size, problem.states) for size in np.unique(sizes)}
            self._teams.append(Team(kind, problem.P[kind, :, action], counts))
        self.moves, self._rewards = Moves(self._space, self._teams, self._splits), self._totals(problem.r) / arms
        if not problem.unit_cost:
            for costs, limit in zip(real_costs(problem).T, real_limits(problem, arms)[0], strict=True):
                self._rewards[self._totals(costs.T.reshape(problem.shape)) > limit * BUDGET_ALLOWANCE] = -np.inf

    def _possible_splits(self, arms: int) -> np.ndarray:
        if not self._problem.unit_cost:
            return Space.of(self._problem, arms, self._problem.actions).vectors()
        by_kind = np.array([self._space.arms])
        active = subsets(by_kind, *_active_range(self._problem, arms))[1]
        return np.stack([by_kind - active, active], axis=-1).reshape(len(active), -1)

    def _totals(self, payoffs: np.ndarray) -> np.ndarray:
        """For each choice, the sum over its arms of `payoffs` [M, S, A]."""
        by_team, totals = payoffs.swapaxes(1, 2).reshape(len(self._teams), -1), []
        for split in self._splits:
            terms = (team.counts[arms] @ own for team, own, arms in zip(self._teams, by_team, split, strict=True))
            totals.append(functools.reduce(lambda so_far, term: np.add.outer(so_far, term).ravel(), terms))
        return np.concatenate(totals)

    def best(self, values: np.ndarray) -> np.ndarray:
        """For each state, the most that a step can earn if the next states have these `values`."""
        worth, best = self.moves.expected(values), np.full(len(values), -np.inf)
        np.maximum.at(best, self.moves.places, np.add(worth, self._rewards, out=worth))
        return best

    def entries_of_the_table(self) -> int:
        """From each state and choice to each next state."""
        return int(np.bincount(self.moves.places, np.isfinite(self._rewards)).max()) * self._space.size**2

    def gain_from_table(self, first: np.ndarray) -> float:
        """By policy iteration, if the first state has the law `first`."""
        problem, feasible = self._problem, np.flatnonzero(np.isfinite(self._rewards))
        feasible = feasible[np.argsort(self.moves.places[feasible], kind="stable")]
        ones = np.eye(problem.rows).reshape(-1, *problem.shape)
        counts = np.array([self._totals(one)[feasible] for one in ones], int).reshape(problem.types, -1, len(feasible))
        laws = joint_laws(list(counts.swapaxes(1, 2)), list(problem.P.reshape(problem.types, -1, problem.states)))
        # States with fewer choices repeat their last.
        ends = np.cumsum(numbers := np.bincount(self.moves.places[feasible]))
        choice = np.minimum((ends - numbers)[:, None] + np.arange(numbers.max()), ends[:, None] - 1)
        rewards = self._rewards[feasible][choice][None]
        solver = PolicyIteration(laws[choice][None], np.zeros((1, len(first)), int))
        found = solver.solve(rewards)[0][0]
        gains.require_precise(problem, solver.factored, solver.chosen(rewards)[0], found)
        return float(first @ found)
