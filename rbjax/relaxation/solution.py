"""The LP relaxation, solved and certified.

Maximise Σ y·r over frequencies y(s, a) ≥ 0 that sum to 1, are stationary under P, and meet each budget on average. The
value bounds the long-run reward per arm of every policy, for every N. If the problem has a start, y must also be
reachable from it (the multichain LP of Hordijk and Kallenberg, 1979).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rbjax.errors import InputError, choose
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.observed import lengthened, ready_for, spread_over
from rbjax.problems.start import Start, StartLike, listed_arms, parse_start
from rbjax.relaxation import timed
from rbjax.relaxation.bellman import PolicyIteration
from rbjax.relaxation.certificate import Certified, certify
from rbjax.relaxation.components import end_components
from rbjax.relaxation.decomposition import solve_decomposed
from rbjax.relaxation.fluid import usual_reward
from rbjax.relaxation.programs import SolverFailure, solve_direct, solve_refined
from rbjax.relaxation.timed.passes import by_kind_state
from rbjax.relaxation.timed.pricing import roughly_by_prices
from rbjax.relaxation.unvisited import RETURN, RULES, at_random, policy_from

_DIRECT_ENTRIES = 50_000
_ACCURATE, _ACCURATE_OVER_TIME, _ACCEPTABLE = 1e-9, 3e-7, 1e-6
_CAP_GROWTH, _NEAR_THE_USUAL = 1e3, 8
# Policy iteration cannot see which end component is better through a smaller chance than this.
_LEAST_EXIT = 1e-6


@dataclass(frozen=True)
class Relaxation:
    """The LP's solution. Arrays over states have a leading M axis if the problem has a population.

    With a horizon or a discount, every array also has a first axis of steps, and the bound is on the total reward.

    Attributes:
        upper_bound: No policy earns more per arm, at any N.
        y: [S, A]: the share of time spent in each state with each action.
        single_arm_policy: [S, A]: the chance of each action in each state.
        prices: [K]: what one more unit of each budget would earn.
        budget_use: [K]: the mean cost per arm.
        duality_gap: How far the true optimum can lie from `upper_bound`.

    Example:
        >>> rbjax.relax(rbjax.load("three-state")).single_arm_policy[:, 1].round(2).tolist()
        [1.0, 0.3, 0.0]
    """

    upper_bound: float
    y: np.ndarray
    single_arm_policy: np.ndarray
    prices: np.ndarray
    budget_use: np.ndarray
    duality_gap: float

    def __post_init__(self) -> None:
        for array in (self.y, self.single_arm_policy, self.prices, self.budget_use):
            array.flags.writeable = False


def relax(
    problem: Problem, *, unvisited: str = "return", start: StartLike | None = None, arms: float | None = None
) -> Relaxation:
    """Solves the LP whose value bounds the reward per arm of every policy.

    Args:
        problem: The arms and their budgets.
        unvisited: The single-arm policy in states that the LP never visits: `return` soonest, or act at `uniform`.
        start: In place of the problem's own: `uniform`, a state's index or a distribution. In the long run it matters
            only if it decides which closed classes the arms can reach.
        arms: N. It is needed only if the budget is a whole number of arms.

    Returns:
        The bound, with the frequencies, policy and prices that attain it.

    Example:
        >>> round(rbjax.relax(rbjax.load("flappy-bird")).upper_bound, 6)
        0.08
    """
    unvisited = choose("rule for unvisited states", unvisited, RULES)
    problem, start = ready_for(require_problem(problem).with_budget_per_arm(arms, start), start)
    if problem.start_distribution is None or start is not None:
        problem = _with_its_start(problem, start)
    return problem.solutions.get((problem.fingerprint, unvisited), lambda: _relax(problem, unvisited))


def _with_its_start(problem: Problem, start: object) -> Problem:
    """With the distribution from which its LP starts, if that needs one."""
    start = problem.start if start is None else start
    arms = problem.types if problem.has_individuals else listed_arms(start, problem)
    if problem.is_timed:
        return problem.starting_from(start_of(start, problem, arms).shares(problem, arms or 1))
    given = None if start is None else parse_start(start, problem, arms)
    problem = problem.in_the_long_run()
    return problem.starting_from(given.shares(problem, arms or 1)) if given and start_matters(problem) else problem


def _relax(problem: Problem, unvisited: str) -> Relaxation:
    if unvisited == RETURN:
        return _solve(problem)
    solution = relax(problem)
    if problem.is_timed:
        is_visited = solution.y.any(axis=-1, keepdims=True)
        policy = np.where(is_visited, solution.single_arm_policy, problem.as_given(at_random(problem)))
    else:
        policy = problem.as_given(policy_from(problem, solution.y.reshape(problem.shape), solution.prices, unvisited))
    return replace(solution, single_arm_policy=policy)


class Guide(NamedTuple):
    """A single-arm `policy` [T or 1, M, S, A] and `prices`, from which control variates are made.

    Any would do, but those near the LP's give the smallest error bars. They are its own unless it `is_rough`.
    """

    policy: np.ndarray
    prices: np.ndarray
    is_rough: bool


def guide_for(problem: Problem, *, may_be_rough: bool) -> Guide:
    """A rough one comes early on the way to a slow LP's solution. It is the same whether or not that is known."""
    if may_be_rough and has_rough_guide(problem):
        policy, prices = roughly_by_prices(problem)
        return Guide(by_kind_state(policy, problem), prices, is_rough=True)
    solution = relax(problem)
    return Guide(solution.single_arm_policy.reshape(-1, *problem.shape), solution.prices, is_rough=False)


def has_rough_guide(problem: Problem) -> bool:
    """It is rough on the scale of the largest reward, so that must not be far from the usual ones."""
    is_slow = problem.is_timed and timed.begins_with_prices(problem)
    return is_slow and bool(np.abs(problem.r_by_step).max() <= _NEAR_THE_USUAL * usual_reward(problem))


class Values(NamedTuple):
    """An arm's best `gains` and its relative `values`, each [M, S]."""

    gains: np.ndarray
    values: np.ndarray


def values_at_prices(problem: Problem) -> Values:
    """The solution of the Bellman equation when the budgets are replaced by the LP's prices."""
    solution = relax(problem)
    solver = PolicyIteration(problem.P, solution.single_arm_policy.reshape(problem.shape).argmax(axis=-1))
    return Values(*solver.solve(problem.r - np.tensordot(solution.prices, problem.c, 1)))


def start_of(start: object, problem: Problem, arms: int | None) -> Start:
    """Any start that a user can give. None is the problem's own, or else `stationary`: the long-run LP's μ."""
    start = problem.start if start is None else start
    if start is None and problem.is_timed:
        raise InputError(
            f"{problem.name} has a horizon or a discount, so its reward depends on where the arms start. Give start "
            "(--start): a state, a distribution, each arm's state, uniform or stationary."
        )
    if given := parse_start("stationary" if start is None else start, problem, arms):
        return given
    shares = relax(problem.in_the_long_run()).y.sum(axis=-1)
    return Start("stationary", shares.reshape(problem.shape[:2]), is_stationary=True)


class Started(NamedTuple):
    """The `problem` from which the policy for N arms is made, and their `start`."""

    problem: Problem
    start: Start


def started(problem: Problem, arms: int, start: object = None) -> Started:
    """For N arms. The LP of a timed problem is the one for their very kinds and budgets."""
    problem, start = ready_for(problem.first(arms), start)
    parsed = start_of(start, problem, arms)
    if not problem.is_timed:
        return Started(problem.in_the_long_run(), parsed)
    parsed = parsed if problem.draw_start else parsed.dealt_out(problem)
    return Started(problem.as_simulated(arms).starting_from(parsed.shares(problem, arms)), parsed)


def remembering(begun: Started, ages: int) -> Started:
    """The same, where beliefs have at least so many ages."""
    if (problem := lengthened(begun.problem, ages)) is begun.problem:
        return begun
    start, last = begun.start, begun.problem.states - 1
    states = None if start.states is None else np.where(start.states == last, problem.states - 1, start.states)
    state = problem.states - 1 if start.state == last else start.state
    moved = replace(start, distribution=spread_over(start.distribution, problem.states), states=states, state=state)
    return Started(problem, replace(moved, is_uniform=False))


def for_policies(problem: Problem, arms: int) -> Problem:
    """The same problem where the arms are not simulated, so only a policy that plans through time needs a start."""
    return started(problem, arms).problem if problem.is_timed and problem.start is not None else problem.first(arms)


def start_matters(problem: Problem) -> bool:
    """Whether the start can decide which closed classes the arms reach, and so the bound."""
    return bool((end_components(problem.P).counts > 1).any())


def _solve(problem: Problem) -> Relaxation:
    best = None
    for attempt in timed.attempts(problem, _with_capped_penalties(problem)) if problem.is_timed else _attempts(problem):
        best = attempt if best is None or attempt.error < best.error else best
        if best.error <= (_ACCURATE_OVER_TIME if problem.is_timed else _ACCURATE):
            break
    if best is None or best.error > _ACCEPTABLE:
        raise _refusal(problem)
    y, policy = (each if problem.population else each[..., 0, :, :] for each in (best.y, best.policy))
    return Relaxation(best.value, y, policy, best.prices, best.budget_use, best.duality_gap)


def _attempts(problem: Problem) -> Iterator[Certified]:
    """Solutions by one method after another, each with its certified error."""
    staying, has_start = end_components(problem.P).staying, problem.start_distribution is not None
    if has_start and ((exits := problem.P[~staying]) < _LEAST_EXIT)[exits > 0].any():
        return
    direct = not has_start and np.count_nonzero(problem.P) <= _DIRECT_ENTRIES
    for relaxed in _with_capped_penalties(problem, staying):
        for method in (solve_direct, solve_refined, solve_decomposed) if direct else (solve_decomposed,):
            try:
                yield certify(problem, relaxed, staying, *method(relaxed))
            except (SolverFailure, np.linalg.LinAlgError):
                continue


def _with_capped_penalties(problem: Problem, staying: np.ndarray | bool = True) -> Iterator[Problem]:
    """The problem with its penalties cut down to sizes that a solver can weigh against the other rewards.

    That can only raise the bound, and changes nothing if the best policy avoids the penalties even so. Rewards that an
    arm cannot earn for ever do not count, so outsized ones of either sign are cut down there.
    """
    r = problem.r_by_step
    largest, cap = np.where(staying, -r, np.abs(r)).max(), _CAP_GROWTH * problem.reward_size
    while 0 < cap < largest:
        yield problem.with_rewards(np.clip(r, -cap, np.where(staying, np.inf, cap)))
        cap *= _CAP_GROWTH
    yield problem


def _refusal(problem: Problem) -> InputError:
    failure = f"The LP of {problem.name} cannot be solved to six digits"
    least = problem.mean_P[problem.mean_P > 0].min()
    for name, values in (("rewards", problem.r_by_step), ("costs", problem.c)):
        largest, ordinary = np.abs(values).max(), float(ordinary_size(values))
        if largest * least > ordinary and largest > ordinary:
            return InputError(
                f"{failure}: its {name} range from {ordinary:.1e} to {largest:.1e} in size, and both ends matter. "
                f"Make the largest {name} smaller."
            )
    if problem.is_timed:
        return InputError(f"{failure}. Use a shorter horizon or a smaller discount, or merge kinds of arm.")
    return InputError(
        f"{failure}: its chain is nearly decomposable (the least positive transition probability is {least:.1e}). "
        "Set negligible probabilities to zero, or make them larger."
    )
