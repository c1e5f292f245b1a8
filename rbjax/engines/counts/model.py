"""A count rule as a Markov chain, on the host. The counts engine, the mean field and exact values share it."""

import jax
import numpy as np
from scipy import sparse

from rbjax import programs
from rbjax.engines.jobs import Job
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.errors import InputError
from rbjax.policies.counting.count_rule import CountRule, block_diagonal
from rbjax.problems.model import Problem
from rbjax.problems.start import Start
from rbjax.sampling.dealing import Deal
from rbjax.sampling.streams import replication_keys

MAX_DRAWS = 2**22


@same_from_any_start
def draws_per_step(setup: Setup) -> int:
    """Roughly: the binomial draws, and one more for each class."""
    problem, rule = setup.problem, setup.traits.count_rule
    assert rule
    return rule.draws(int(np.count_nonzero(problem.mean_P)) - problem.rows) + rule.tags * problem.types * problem.states


def obstacle(setup: Setup) -> str | None:
    """Why the counts cannot be simulated, if they cannot."""
    if not setup.traits.count_rule:
        return "takes only policies that ignore the arms' identities (not id, round_robin or a Controller)."
    draws = setup.derived(draws_per_step)
    return f"would need {draws:,} terms a step, and its limit is {MAX_DRAWS:,}." if draws > MAX_DRAWS else None


def count_rule(setup: Setup, user: str) -> CountRule:
    """The setup's controller, or an error that begins with `user` if it cannot run on counts."""
    if reason := obstacle(setup):
        raise InputError(f"{user} {reason} Use simulate instead.")
    assert setup.traits.count_rule
    return setup.traits.count_rule


def first_counts(job: Job) -> np.ndarray:
    """[R, origins]: the arms of each replication by *origin*.

    That is by kind for the usual start, by kind for the uniform one, and then by kind and state.
    """
    problem, start, arms = job.run.setup.problem, job.run.setup.start, job.run.arms
    kinds, counts = problem.types, np.zeros((len(job.replications), problem.types * (2 + problem.states)))
    if start.states is not None:
        places = problem.arm_types(arms) * problem.states + start.states
        counts[:, 2 * kinds :] = np.bincount(places, minlength=kinds * problem.states)
    elif start.is_dealt:
        deal, roots = Deal.of(problem, start, arms), replication_keys(job.run.seed, arms, job.replications)
        is_one_hand = len(deal.ends) < kinds
        dealt = deal.states(roots)[..., None] == np.arange(problem.states) if is_one_hand else deal.counts(roots)
        counts[:, 2 * kinds :] = dealt.reshape(len(counts), -1)
    elif start.state is not None:
        counts[:, 2 * kinds + start.state :: problem.states] = problem.type_counts(arms)
    else:
        counts[:, kinds * start.is_uniform :][:, :kinds] = problem.type_counts(arms)
    return counts


def first_classes(rule: CountRule, usual: Start) -> sparse.csr_array:
    """The matrix from origins to classes. One serves all the starts that a study compares."""
    laws = (usual.distribution, np.full_like(usual.distribution, 1 / usual.distribution.shape[1]))
    states = sparse.vstack([*(block_diagonal(law[:, None]) for law in laws), sparse.eye_array(laws[0].size)])
    return sparse.kron(sparse.csr_array(rule.first_tags()[None]), states, "csr")


def retagged(rule: CountRule, classes: np.ndarray, arms: float) -> np.ndarray:
    """`rule.retag` in each lane of `classes`, from the host."""
    return np.asarray(programs.run(retag_lanes, rule, classes.astype(float), np.full(classes.shape[1], float(arms))))


def retag_lanes(rule: CountRule, classes: jax.Array, arms: jax.Array) -> jax.Array:
    """The same under `jit`."""
    return jax.vmap(rule.retag, in_axes=(1, 0), out_axes=1)(classes, arms)


def reachable_matrices(problem: Problem, rule: CountRule, start: Start, obedient: bool) -> list[sparse.csr_array]:
    """The moves, the start and the wishing, without the rows that no arm can reach.

    Arms that are `obedient` always get their wish, and have only the usual start unless that is dealt.
    """
    moves, first, wishing = rule.moves(problem), first_classes(rule, start), rule.wishing(problem)
    if obedient and not start.is_dealt:
        first = first[: problem.types]
    classes, wishes = (first.sum(axis=0) > 0) | rule.retags, wishing.shape[1] // wishing.shape[0]
    allowed = np.eye(wishes, problem.actions, dtype=bool) | (not obedient)
    while True:
        groups = wishing.T @ classes > 0
        reached = [(groups.reshape(-1, wishes, 1) & allowed).ravel()]
        for matrix in moves:
            reached.append(matrix.T @ reached[-1] > 0)
        if not (reached[-1] & ~classes).any():
            return [*map(_keeping, moves, reached), first, _keeping(wishing, classes)]
        classes |= reached[-1]


def _keeping(matrix: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    kept = sparse.csr_array(sparse.diags_array(rows.astype(float)) @ matrix)
    kept.eliminate_zeros()
    kept.sort_indices()
    return kept
