"""What a count rule earns with a few arms."""

import functools
import operator

import jax
import numpy as np
from scipy import sparse, special

from rbjax.engines.counts import model
from rbjax.engines.setup import Setup
from rbjax.errors import InputError
from rbjax.policies.counting.count_rule import CountRule, merging
from rbjax.policies.premises import Premise
from rbjax.problems.model import Problem
from rbjax.relaxation.chains import Factored
from rbjax.theory.deciding import Decider
from rbjax.theory.exact import gains
from rbjax.theory.exact.moves import Moves, Team
from rbjax.theory.exact.optimum import MAX_WORK
from rbjax.theory.exact.spaces import Space, first_law, joint_laws, require_room


def policy_reward(setup: Setup, rule: CountRule, arms: int) -> float:
    """Per arm."""
    problem = setup.problem
    decider = Decider(setup, rule, arms, timed=problem.is_timed, random=False)
    step, law = _Step(problem.at_step(0), decider, 0), first_law(problem, setup.start, arms, rule.first_tags())
    if not problem.is_timed:
        from_table = functools.partial(step.gain_from_table, law)
        solver = gains.Solver(len(law), step.back, step.moves.work, from_table, step.entries_of_the_table())
        return gains.gain(problem, solver, MAX_WORK)
    gains.require_time(problem.steps * step.moves.work, MAX_WORK)
    may_vary, total = rule.in_whole_arms or Premise.STEPS in rule.premises(), 0.0
    for time, weight in enumerate(problem.weights):
        if time and (may_vary or problem.at_step(time) is not problem.at_step(time - 1)):
            step = _Step(problem.at_step(time), decider, time)
        total, law = total + weight * law @ step.rewards, step.onward(law)
    return float(total)


class _Step:
    """From each state to the groups, to the rows and to the next state, with the mean reward per arm as `rewards`."""

    def __init__(self, problem: Problem, decider: Decider, time: int) -> None:
        rule, arms = decider.rule, decider.arms
        self._problem, space = problem, Space.of(problem, arms, rule.tags * problem.states)
        groups, to_groups = _wishes(problem, rule, space, time)
        allocation = decider.allocate(groups.T, time)
        if jax.tree.leaves(decider.memory):
            raise InputError(
                f"An exact answer needs a policy with no memory, and {rule.display_name} has one. Use simulate."
            )
        require_room(allocation.outcome_count() * groups.shape[1])
        lane, chance, rows = allocation.outcomes()
        to_rows = to_groups @ sparse.csr_array((chance, (lane, np.arange(len(lane)))))
        self.rewards = to_rows @ (problem.r.ravel() @ rule.visits(rows, problem.types * problem.states) / arms)
        # The first move only sorts the arms into columns, and many rows come out alike.
        sort, *moves = rule.moves(problem)
        self._counts, place = _distinct((rows.reshape(-1, len(lane)).T @ sort).astype(int))
        self._to_counts = to_rows @ merging(place, len(self._counts))
        onward, classes = functools.reduce(operator.matmul, moves).toarray(), _classes_by_kind(problem, rule)
        self._kinds = onward.argmax(axis=1) // problem.states % problem.types
        self._matrix = np.take_along_axis(onward, classes[self._kinds], axis=1)
        actions = np.zeros(len(onward), int)
        actions[sort.indices] = np.arange(len(sort.indices)) % problem.actions
        self.moves, self._choices = self._in_teams(space, self._kinds * problem.actions + actions)

    def _in_teams(self, space: Space, team_of: np.ndarray) -> tuple[Moves, np.ndarray]:
        """The moves of the teams that the columns belong to, and which of their choices each vector of counts is."""
        teams, sizes, within = [], [], np.zeros(len(self._counts), int)
        for number in np.unique(team_of):
            counts, (vectors, places) = {}, _distinct(self._counts[:, team_of == number])
            sizes.append(vectors.sum(axis=1)[places])
            for arms in np.unique(sizes[-1]).tolist():
                has_size, rows = vectors.sum(axis=1) == arms, sizes[-1] == arms
                counts[arms] = vectors[has_size]
                within[rows] = within[rows] * has_size.sum() + np.cumsum(has_size)[places[rows]] - 1
            teams.append(Team(number // self._problem.actions, self._matrix[team_of == number], counts))
        splits, split = _distinct(np.transpose(sizes))
        moves = Moves(space, teams, splits)
        return moves, moves.first_choices[split] + within

    def back(self, values: np.ndarray) -> np.ndarray:
        """What the step is worth from each state, if the next states have these `values`."""
        return self.rewards + self._to_counts @ self.moves.expected(values)[self._choices]

    def onward(self, law: np.ndarray) -> np.ndarray:
        """The law of the next state."""
        return self.moves.next_law(np.bincount(self._choices, law @ self._to_counts, self.moves.first_choices[-1]))

    def entries_of_the_table(self) -> int:
        """From each vector of counts, or each state, to each next state."""
        return max(self._to_counts.shape) * len(self.rewards)

    def gain_from_table(self, first: np.ndarray) -> float:
        """If the first state has the law `first`."""
        columns = [self._kinds == kind for kind in range(self._problem.types)]
        laws = joint_laws([self._counts[:, own] for own in columns], [self._matrix[own] for own in columns])
        factored = Factored.of((self._to_counts @ laws)[None])
        found = factored.solve(self.rewards[None, :, None])[0].ravel()
        gains.require_precise(self._problem, factored, self.rewards, found)
        return float(first @ found)


def _distinct(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different vectors, and which of them each one is. It is far quicker than `np.unique` along an axis."""
    order = np.lexsort(vectors.T)
    is_new, places = np.r_[True, np.diff(vectors[order], axis=0).any(axis=1)], np.empty(len(order), int)
    places[order] = np.cumsum(is_new) - 1
    return vectors[order[is_new]], places


def _classes_by_kind(problem: Problem, rule: CountRule) -> np.ndarray:
    """[M, tags·S]: the rule's numbers for the classes, in the order in which a space has them."""
    numbers = np.arange(rule.tags * problem.types * problem.states).reshape(rule.tags, problem.types, -1)
    return numbers.swapaxes(0, 1).reshape(problem.types, -1)


def _wishes(problem: Problem, rule: CountRule, space: Space, time: int) -> tuple[np.ndarray, sparse.csr_array]:
    """Every possible vector of counts by group, and the law over them from each state."""
    classes = _classes_by_kind(problem, rule)
    wishing = rule.wishing_at(problem, time)[classes.ravel()].tocoo()
    wished = Space(space.arms, np.bincount(wishing.row // classes.shape[1]).tolist())
    require_room(wished.size * wishing.shape[1] * problem.actions)
    # A vector of groups can come from only one vector of classes.
    by_wish = wished.vectors()
    by_class = (by_wish @ merging(wishing.row, classes.size)).astype(int)
    arrangements = special.gammaln(by_class + 1).sum(axis=1) - special.gammaln(by_wish + 1).sum(axis=1)
    chances = np.exp(arrangements + special.xlogy(by_wish, wishing.data).sum(axis=1))
    to_groups = sparse.csr_array((chances, (space.places(by_class), np.arange(len(chances)))))
    if rule.retags:
        retagged = model.retagged(rule, space.vectors().T[np.argsort(classes.ravel())], sum(space.arms))
        to_groups = to_groups[space.places(retagged[classes.ravel()].T.astype(int))]
    by_group = np.zeros((len(by_wish), wishing.shape[1]), int)
    by_group[:, wishing.col] = by_wish
    return by_group, to_groups
