"""The LP relaxation, solved and verified.

Maximise Σ y·r over frequencies y(s, a) ≥ 0 that sum to 1, are stationary under P, and meet each
budget on average. The value bounds the long-run reward per arm of every policy, for every N.
"""

from collections import OrderedDict
from dataclasses import dataclass, replace

import numpy as np

from rbjax.errors import InputError, choose
from rbjax.problems.model import Problem, require_problem
from rbjax.relaxation.bellman import PolicyIteration
from rbjax.relaxation.chains import Factored, under
from rbjax.relaxation.decomposition import dual_bound, solve_decomposed
from rbjax.relaxation.programs import SolverFailure, solve_direct
from rbjax.relaxation.unvisited import RULES, policy_from

_DIRECT_ENTRIES = 50_000
_ACCURATE, _ACCEPTABLE = 1e-9, 1e-6
_REMEMBERED = 16


@dataclass(frozen=True)
class Relaxation:
    """The LP's solution. `y` and `single_arm_policy` are [S, A], or [M, S, A] with a population."""

    upper_bound: float
    y: np.ndarray
    single_arm_policy: np.ndarray
    prices: np.ndarray
    budget_use: np.ndarray
    duality_gap: float


_solutions: OrderedDict[tuple[str, str], Relaxation] = OrderedDict()


def relax(problem: Problem, *, unvisited: str = "return") -> Relaxation:
    """Solves the LP. `unvisited` is the policy where μ(s) = 0: `return` soonest, or act at `uniform`."""
    unvisited = choose("rule for unvisited states", unvisited, RULES)
    key = (require_problem(problem).fingerprint, unvisited)
    if key not in _solutions:
        solution = _solve(problem) if unvisited == "return" else relax(problem)
        if unvisited != "return":
            policy = policy_from(problem, solution.y.reshape(problem.r.shape), unvisited)
            solution = replace(solution, single_arm_policy=problem.as_given(policy))
        for array in (solution.y, solution.single_arm_policy, solution.prices, solution.budget_use):
            array.flags.writeable = False
        _solutions[key] = solution
        if len(_solutions) > _REMEMBERED:
            _solutions.popitem(last=False)
    _solutions.move_to_end(key)
    return _solutions[key]


def _solve(problem: Problem) -> Relaxation:
    small = np.count_nonzero(problem.P) <= _DIRECT_ENTRIES
    attempts = []
    for method in (solve_direct, solve_decomposed) if small else (solve_decomposed,):
        try:
            attempts.append(verified(problem, *method(problem)))
        except (SolverFailure, np.linalg.LinAlgError):
            continue
        if attempts[-1][1] <= _ACCURATE:
            break
    if not attempts or (best := min(attempts, key=lambda attempt: attempt[1]))[1] > _ACCEPTABLE:
        raise InputError(
            f"The LP of {problem.name} cannot be solved to six digits: its chain is nearly decomposable "
            f"(the least positive transition probability is {problem.P[problem.P > 0].min():.1e}). "
            "Set negligible probabilities to zero, or make them larger."
        )
    return best[0]


def verified(problem: Problem, y: np.ndarray, prices: np.ndarray) -> tuple[Relaxation, float]:
    """Rebuilds y from its policy's own chain, and measures the relative error against the dual bound."""
    policy = policy_from(problem, y, "return")
    factored = Factored.of(under(policy, problem.P))
    class_mass = np.zeros((problem.types, problem.states + 1))
    np.add.at(class_mass, (np.arange(problem.types)[:, None], factored.classes), y.sum(axis=-1))
    mass = factored.stationary() * np.take_along_axis(class_mass, factored.classes, 1)
    total = mass.sum(axis=1, keepdims=True)
    if not total.all():
        raise SolverFailure("the solution is not stationary")
    y = (mass / total)[..., None] * policy
    weighted = y * problem.fractions[:, None, None]
    value, use = float((weighted * problem.r).sum()), np.tensordot(problem.c, weighted, 3)
    upper, _ = dual_bound(problem, PolicyIteration(problem.P, policy.argmax(axis=-1)), prices)
    # As a share of the budget: where that is next to nothing, a sliver of spending can buy a lot.
    room = np.minimum(budgets := problem.budgets_per_arm, 1 - budgets if problem.constraint == "exactly" else np.inf)
    excess = (use - budgets) / np.maximum(room, np.maximum(1e-6 * problem.c.max(axis=(1, 2, 3)), 1e-30))
    scale = (weighted * np.abs(problem.r)).sum() + np.abs(prices) @ use + 1e-7 * np.abs(problem.r).max()
    error = max(
        abs(upper - value) / (scale or 1), (np.abs(excess) if problem.constraint == "exactly" else excess).max()
    )
    gap = max(upper - value, 0.0)
    return Relaxation(value, problem.as_given(y), problem.as_given(policy), prices, use, gap), float(error)
