"""The LP relaxation, solved and certified.

Maximise Σ y·r over frequencies y(s, a) ≥ 0 that sum to 1, are stationary under P, and meet each budget on average. The
value bounds the long-run reward per arm of every policy, for every N. If the problem has a start, y must also be
reachable from it (the multichain LP of Hordijk and Kallenberg, 1979).
"""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rbjax.errors import InputError, choose
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import Start, parse_start
from rbjax.relaxation.certificate import Certified, certify
from rbjax.relaxation.components import end_components
from rbjax.relaxation.decomposition import solve_decomposed
from rbjax.relaxation.programs import SolverFailure, solve_direct
from rbjax.relaxation.unvisited import RULES, policy_from

_DIRECT_ENTRIES = 50_000
_ACCURATE, _ACCEPTABLE = 1e-9, 1e-6
_REMEMBERED = 16
_CAP_GROWTH = 1e3
# Policy iteration cannot see which end component is better through a smaller chance than this.
_LEAST_EXIT = 1e-6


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


def relax(problem: Problem, *, unvisited: str = "return", start: object = "stationary") -> Relaxation:
    """Solves the LP. `unvisited` is the policy where μ(s) = 0: `return` soonest, or act at `uniform`.

    `start` is `uniform`, a state's index or a distribution. It matters only if it decides which closed classes the
    arms can reach.
    """
    unvisited = choose("rule for unvisited states", unvisited, RULES)
    if (given := parse_start(start, require_problem(problem), None)) and start_matters(problem):
        problem = problem.starting_from(given.distribution)
    key = (problem.fingerprint, unvisited)
    if key not in _solutions:
        solution = _solve(problem) if unvisited == "return" else relax(problem)
        if unvisited != "return":
            policy = policy_from(problem, solution.y.reshape(problem.r.shape), solution.prices, unvisited)
            solution = replace(solution, single_arm_policy=problem.as_given(policy))
        for array in (solution.y, solution.single_arm_policy, solution.prices, solution.budget_use):
            array.flags.writeable = False
        _solutions[key] = solution
        if len(_solutions) > _REMEMBERED:
            _solutions.popitem(last=False)
    _solutions.move_to_end(key)
    return _solutions[key]


def start_of(start: object, problem: Problem, arms: int | None) -> Start:
    """Any start that a user can give. None and `stationary` are the LP's own distribution μ."""
    given = parse_start("stationary" if start is None else start, problem, arms)
    return given or Start("stationary", relax(problem).y.sum(axis=-1).reshape(problem.P.shape[:2]))


def start_matters(problem: Problem) -> bool:
    """Whether the start can decide which closed classes the arms reach, and so the bound."""
    return bool((end_components(problem.P).counts > 1).any())


def _solve(problem: Problem) -> Relaxation:
    best = None
    for attempt in _attempts(problem):
        best = attempt if best is None or attempt.error < best.error else best
        if best.error <= _ACCURATE:
            break
    if best is None or best.error > _ACCEPTABLE:
        raise _refusal(problem)
    y, policy = problem.as_given(best.y), problem.as_given(best.policy)
    return Relaxation(best.value, y, policy, best.prices, best.budget_use, best.duality_gap)


def _attempts(problem: Problem) -> Iterator[Certified]:
    """Solutions by one method after another, each with its certified error."""
    staying, has_start = end_components(problem.P).staying, problem.start_distribution is not None
    if has_start and ((exits := problem.P[~staying]) < _LEAST_EXIT)[exits > 0].any():
        return
    direct = not has_start and np.count_nonzero(problem.P) <= _DIRECT_ENTRIES
    for relaxed in _with_capped_penalties(problem, staying):
        for method in (solve_direct, solve_decomposed) if direct else (solve_decomposed,):
            try:
                yield certify(problem, relaxed, staying, *method(relaxed))
            except (SolverFailure, np.linalg.LinAlgError):
                continue


def _with_capped_penalties(problem: Problem, staying: np.ndarray) -> Iterator[Problem]:
    """The problem with its penalties cut down to sizes that a solver can weigh against the other rewards.

    That can only raise the bound, and changes nothing if the best policy avoids the penalties even so. Rewards that an
    arm cannot earn for ever do not count, so outsized ones of either sign are cut down there.
    """
    largest, cap = np.where(staying, -problem.r, np.abs(problem.r)).max(), _CAP_GROWTH * problem.reward_size
    while 0 < cap < largest:
        yield problem.with_rewards(np.clip(problem.r, -cap, np.where(staying, np.inf, cap)))
        cap *= _CAP_GROWTH
    yield problem


def _refusal(problem: Problem) -> InputError:
    failure = f"The LP of {problem.name} cannot be solved to six digits"
    least = problem.P[problem.P > 0].min()
    for name, values in (("rewards", problem.r), ("costs", problem.c)):
        largest, ordinary = np.abs(values).max(), float(ordinary_size(values))
        if largest * least > ordinary and largest > ordinary:
            return InputError(
                f"{failure}: its {name} range from {ordinary:.1e} to {largest:.1e} in size, and both ends matter. "
                f"Make the largest {name} smaller."
            )
    return InputError(
        f"{failure}: its chain is nearly decomposable (the least positive transition probability is {least:.1e}). "
        "Set negligible probabilities to zero, or make them larger."
    )
