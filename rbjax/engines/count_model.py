"""A ranked rule as a Markov chain on counts. The counts engine, the mean field and exact values share it."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from rbjax import programs
from rbjax.engines.jobs import Setup, same_from_any_start
from rbjax.errors import InputError
from rbjax.policies.ranked import RankedRule, block_diagonal
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.sampling.discrete import MAX_ROWS

MAX_DRAWS = MAX_ROWS // 4


class Ranking(NamedTuple):
    """`order` lists the groups from the highest rank down. In that order, group g's rank spans `tier[:, g]`."""

    order: np.ndarray
    tier: np.ndarray

    @classmethod
    def of(cls, rule: RankedRule) -> "Ranking":
        descending = -rule.ranks()
        order = np.argsort(descending, kind="stable")
        return cls(
            order, np.array([np.searchsorted(descending[order], descending, side) for side in ("left", "right")])
        )

    def fill(self, groups: Any, arms: Any, limits: Any) -> tuple[Any, Any]:
        """For each of `groups` [G, R]: how many arms of its rank are activated, and how many there are."""
        xp = groups.__array_namespace__()
        wanted = xp.clip(groups[1::2].sum(axis=0), arms - limits[1], limits[0])
        above = xp.cumulative_sum(groups[self.order], axis=0, include_initial=True)
        size = above[self.tier[1]] - above[self.tier[0]]
        return xp.clip(wanted - above[self.tier[0]], 0, size), size


@same_from_any_start
def draws_per_step(setup: Setup) -> int:
    """Roughly: the binomial draws, and one more for each class."""
    problem, rule = setup.problem, setup.controller
    assert isinstance(rule, RankedRule)
    return rule.draws(int(np.count_nonzero(problem.P)) - problem.r.size) + rule.tags * problem.types * problem.states


def obstacle(setup: Setup) -> str | None:
    """Why there is no chain on counts, if there is none."""
    if not isinstance(setup.controller, RankedRule):
        return "takes only policies that ignore the arms' identities, on a restless bandit (not the ID policy)."
    draws = setup.derived(draws_per_step)
    return f"would need {draws:,} terms a step, and its limit is {MAX_DRAWS:,}." if draws > MAX_DRAWS else None


def count_rule(setup: Setup, user: str) -> RankedRule:
    if reason := obstacle(setup):
        raise InputError(f"{user} {reason} Use simulate instead.")
    assert isinstance(setup.controller, RankedRule)
    return setup.controller


def first_counts(problem: Problem, start: Start, arms: int) -> np.ndarray:
    """The arms by origin: by kind for the usual start, by kind for the uniform one, then by kind and state."""
    kinds, counts = problem.types, np.zeros(problem.types * (2 + problem.states))
    if start.states is not None:
        np.add.at(counts, 2 * kinds + problem.arm_types(arms) * problem.states + start.states, 1)
    elif start.name.isdigit():
        counts[2 * kinds + int(start.name) :: problem.states] = problem.type_counts(arms)
    else:
        counts[kinds * (start.name == "uniform") :][:kinds] = problem.type_counts(arms)
    return counts


def first_classes(rule: RankedRule, usual: Start) -> sparse.csr_array:
    """The matrix from origins to classes. One serves all the starts that a study compares."""
    laws = (usual.distribution, np.full_like(usual.distribution, 1 / usual.distribution.shape[1]))
    states = sparse.vstack([*(block_diagonal(law[:, None]) for law in laws), sparse.eye_array(len(rule.merit))])
    return sparse.kron(sparse.csr_array(rule.first_tags()[None]), states, "csr")


def retagged(rule: RankedRule, classes: np.ndarray, arms: float) -> np.ndarray:
    """`rule.retag` on each column of `classes`, from the host."""
    return np.asarray(programs.run(_retag_columns, rule, classes.astype(float), float(arms)))


def _retag_columns(rule: RankedRule, classes: jax.Array, arms: jax.Array) -> jax.Array:
    return jax.vmap(rule.retag, in_axes=(1, None), out_axes=1)(classes, arms)


def as_rows(groups: Any, active: Any) -> Any:
    """[2G, R]: the counts by group and action."""
    return groups.__array_namespace__().stack([groups - active, active], axis=1).reshape(-1, groups.shape[1])


def visits(rows: Any, problem_states: int) -> Any:
    """[M·S·2, R]: the counts by state and action, whatever the tag and the ideal action."""
    return rows.reshape(-1, problem_states, 2, 2, rows.shape[1]).sum(axis=(0, 2)).reshape(-1, rows.shape[1])


def reachable_stages(problem: Problem, rule: RankedRule, start: Start, obedient: bool) -> list[sparse.csr_array]:
    """The moves, the start and the asking, without the rows that no arm can reach.

    Arms that are `obedient` always take their ideal action, and have only the usual start.
    """
    moves, first, asking = rule.moves(problem), first_classes(rule, start), rule.asking()
    if obedient:
        first = first[: problem.types]
    classes = (first.sum(axis=0) > 0) | rule.retags
    while True:
        groups = asking.T @ classes > 0
        reached = [(groups.reshape(-1, 2, 1) & (np.eye(2, dtype=bool) | (not obedient))).ravel()]
        for matrix in moves:
            reached.append(matrix.T @ reached[-1] > 0)
        if not (reached[-1] & ~classes).any():
            break
        classes |= reached[-1]
    return [*map(_keeping, moves, reached), first, _keeping(asking, classes)]


def _keeping(matrix: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    kept = sparse.csr_array(sparse.diags_array(rows.astype(float)) @ matrix)
    kept.eliminate_zeros()
    kept.sort_indices()
    return kept
