"""What the control problem at N = ∞ says of the bound's slack, with no policy simulated."""

import math
from typing import NamedTuple

import numpy as np

from rbjax.deviations import model, pushing
from rbjax.deviations.course import Course, steps_that_weigh
from rbjax.deviations.equations import steps_of_one_noise
from rbjax.deviations.model import DEGENERATE, NONE, UNSTABLE
from rbjax.deviations.steering import Holding, Steering
from rbjax.errors import InputError
from rbjax.estimation.estimates import Estimate
from rbjax.problems.model import Problem
from rbjax.relaxation.chains import periods, recurrent_classes, under
from rbjax.relaxation.solution import relax, start_matters, start_of
from rbjax.theory.foresight import FEWEST_DRAWS, Foresight, work_of_a_step

CASES = {
    NONE: "the local control loses nothing, so the gap is the true one to order 1/√N",
    UNSTABLE: "the local control is unstable, and holding it costs something",
    DEGENERATE: "the LP splits too few states to keep its budgets tight",
}
_MANY = 10**6  # Degrees of freedom, for an error that is not from chance.
ZERO = Estimate(0.0, 0.0, _MANY)
_MOST_STEPS, _FEWEST_STEPS = 1000, 100
WORK_OF_COMPILING = 2e9  # For a policy that gives the top.
_WORK_OF_A_STAGE, _WORK_OF_MODES, _WORK_OF_A_GRID = 1e6, 30, (0, 5e7, 1e9, 1e10)
_SLOW_GROWTH = 0.02  # Modes that grow by less in a step take longer to settle on a grid.
_ARMS_ARE_LOST = (
    "An arm that is overruled can be lost for good. However rare that is, it may add up in the long run, so there is "
    "no top."
)
_OTHER_OPTIMA = "The LP has other optima, with other noise, so only 0 is a sure bottom."


class Effort(NamedTuple):
    """How far to go: until the 95% intervals are within `rel_error`, or `max_work` is spent."""

    seed: int
    rel_error: float
    max_work: float
    threads: int


class Bounds(NamedTuple):
    """lim √N·slack lies from `low` to `high`, which is None if only a policy can tell. The `notes` say why not more.

    A bottom that came from `foresight` is rough, and that can sharpen it.
    """

    case: str
    low: Estimate
    high: Estimate | None
    notes: list[str]
    foresight: Foresight | None = None


def in_the_limit(problem: Problem) -> Problem:
    """The problem for very many arms. In the long run, its start stays only if that may matter."""
    remedy = "For a few arms, exact_optimum gives the slack itself."
    model.require_few_classes(problem, "slack", remedy)
    if problem.has_whole_budget:
        raise InputError(
            f"slack lets N grow, but the budget of {problem.name} is a number of arms. Give budget_fraction."
        )
    if not (problem.is_timed or _may_be_held_back(problem)):
        return problem.in_the_long_run()
    if problem.listed_arms:
        raise InputError(f"slack lets N grow, but the start of {problem.name} lists each arm. Give a distribution.")
    return problem.starting_from(start_of(None, problem, None).distribution) if problem.is_timed else problem


def _may_be_held_back(problem: Problem) -> bool:
    """Whether the problem's own start may keep the arms away from the LP's optimum for ever."""
    if problem.start is None or str(problem.start) == "stationary":
        return False
    chains = under(relax(problem.in_the_long_run()).single_arm_policy.reshape(problem.shape), problem.P)
    classes = recurrent_classes(chains)
    has_several = ((classes == np.arange(problem.states)).sum(axis=1) > 1).any()
    return start_matters(problem) or bool(has_several or (periods(chains, classes) > 1).any())


def case_of(problem: Problem) -> str:
    """Which of the three holds, for a problem that is `in_the_limit`."""
    return Course.of(problem).case if problem.is_timed else Steering.of(problem).case


def work_to_tell_the_case(problem: Problem) -> float:
    """In arm-steps."""
    cubed = (problem.types * problem.states) ** 3
    return steps_that_weigh(problem) * (cubed / 3 + _WORK_OF_A_STAGE) if problem.is_timed else _WORK_OF_MODES * cubed


def least_work(problem: Problem) -> float:
    """What it takes to find both ends, however roughly."""
    case = case_of(problem)
    if case == DEGENERATE:
        steps = steps_that_weigh(problem) if problem.is_timed else _MOST_STEPS / 2
        return max(FEWEST_DRAWS * steps * work_of_a_step(problem), WORK_OF_COMPILING)
    if problem.is_timed:
        return WORK_OF_COMPILING * (case == UNSTABLE)
    growth = Steering.of(problem).growth[: pushing.MAX_MODES]
    holding = _WORK_OF_A_GRID[len(growth)] * np.max(_SLOW_GROWTH / (growth - 1), initial=1)
    return holding + WORK_OF_COMPILING * (problem.start is not None)


def bounds(problem: Problem, effort: Effort) -> Bounds:
    """For a problem that is `in_the_limit`."""
    if (case := case_of(problem)) == DEGENERATE:
        found = _by_foresight(problem, effort)
    elif case == NONE:
        found = Bounds(case, ZERO, ZERO, [])
    elif problem.is_timed:
        found = Bounds(case, ZERO, None, ["With foresight nothing would be lost, so only 0 is a sure bottom."])
    else:
        found = _by_holding(problem, Steering.of(problem))
    if not problem.is_timed and Steering.of(problem).can_lose_arms:
        return found._replace(high=Estimate(math.inf, 0.0, _MANY), notes=[*found.notes, _ARMS_ARE_LOST])
    if problem.is_timed or problem.start is None:
        return found
    return found._replace(high=None, notes=[*found.notes, "The start may keep the arms from the LP's optimum."])


def sharpened(found: Bounds, half_width: float) -> Bounds:
    """With the bottom's 95% interval that narrow, if more work can make it so."""
    return found._replace(low=found.foresight.cost(half_width)) if found.foresight else found


def _by_holding(problem: Problem, steering: Steering) -> Bounds:
    low, high, notes = _cost(steering.relaxed_holding) or ZERO, _cost(steering.holding), []
    if len(steering.growth) > pushing.MAX_MODES:
        notes.append(
            f"There are {len(steering.growth)} unstable modes, and a grid can hold {pushing.MAX_MODES}. The bottom is "
            "the cost of holding only the fastest."
        )
    elif high is None:
        notes.append(
            "No grid could hold the unstable modes, since they grow too slowly or the actions hardly move them."
        )
    elif low != high:
        notes.append("Some pushes are not always at hand. The bottom allows them, and the top does not.")
    if (relaxed := steering.relaxed_holding) and not steps_of_one_noise(problem, [steering.stage], relaxed.modes):
        low, notes = ZERO, [*notes, _OTHER_OPTIMA]
    return Bounds(UNSTABLE, low, high, notes)


def _cost(holding: Holding | None) -> Estimate | None:
    is_known = holding and math.isfinite(holding.table.error)
    return Estimate(holding.table.cost, holding.table.error, _MANY) if holding and is_known else None


def _by_foresight(problem: Problem, effort: Effort) -> Bounds:
    """Fewer steps give a bound too, since no step costs less than nothing."""
    affordable = int(effort.max_work / (FEWEST_DRAWS * work_of_a_step(problem)))
    course = Course.of(problem) if problem.is_timed else None
    stages = course.stages[: course.calm_steps] if course else [Steering.of(problem).stage] * _MOST_STEPS
    if affordable < min(len(stages), _FEWEST_STEPS):
        return Bounds(DEGENERATE, ZERO, None, ["Foresight would take more than max_work, so only 0 is a sure bottom."])
    if problem.is_timed:
        sure = min(steps_of_one_noise(problem, stages) + 1, len(stages))
    else:
        sure = len(stages) * steps_of_one_noise(problem, stages[:1])
    if sure <= 1 and sure < len(stages):
        return Bounds(DEGENERATE, ZERO, None, [_OTHER_OPTIMA])
    steps = min(sure, affordable)
    notes = [f"The bottom is the cost with foresight over {steps:,} step{'s' * (steps > 1)}."]
    notes += ["After those, the LP has other optima, with other noise."] * (steps == sure < len(stages))
    draws = Foresight(problem, stages[:steps], effort.seed, effort.max_work, effort.threads)
    return Bounds(DEGENERATE, draws.cost(), None, notes, draws)
