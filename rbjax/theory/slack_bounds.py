"""What the control problem at N = ∞ says of the bound's slack, with no policy simulated."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rbjax.deviations import model, pushing
from rbjax.deviations.equations import steps_of_one_noise
from rbjax.deviations.steering import DEGENERATE, NONE, UNSTABLE, Holding, Steering
from rbjax.errors import Failure, InputError
from rbjax.estimation.estimates import Estimate
from rbjax.problems.model import Problem
from rbjax.relaxation.solution import start_matters, start_of
from rbjax.theory.foresight import FEWEST_DRAWS, Foresight, work_of_a_step

CASES = {
    NONE: "the local control loses nothing, so the gap is the true one to order 1/√N",
    UNSTABLE: "the local control is unstable, and holding it costs something",
    DEGENERATE: "the LP splits too few states to keep its budgets tight",
}
_MANY = 10**6  # Degrees of freedom, for an error that is not from chance.
ZERO = Estimate(0.0, 0.0, _MANY)
_MOST_STEPS, _FEWEST_STEPS = 1000, 100
_LEAST_WEIGHT = 1e-4
_NO_SPREAD = 1e-6
_WORK_OF_A_CUBED_CLASS, _WORK_OF_A_GRID = 30, (0, 5e7, 1e9, 1e10)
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

    kind: str
    low: Estimate
    high: Estimate | None
    notes: list[str]
    foresight: Foresight | None = None


def in_the_limit(problem: Problem) -> Problem:
    """The problem for very many arms. Its start stays only if that matters."""
    remedy = "For a few arms, exact_optimum gives the slack itself."
    model.require_few_classes(problem, "slack", remedy)
    if problem.budget is not None:
        raise InputError(
            f"slack lets N grow, but the budget of {problem.name} is a number of arms. Give budget_fraction."
        )
    if not (problem.is_timed or start_matters(problem)):
        return problem.in_the_long_run()
    if problem.listed_arms:
        raise InputError(f"slack lets N grow, but the start of {problem.name} lists each arm. Give a distribution.")
    return problem.starting_from(start_of(None, problem, None).distribution) if problem.is_timed else problem


def kind_of(problem: Problem) -> str:
    """Which of the three cases holds, for a problem that is `in_the_limit`."""
    return _timed_kind(problem, _timed_stages(problem)) if problem.is_timed else Steering.of(problem).kind


def work_to_tell_the_kind(problem: Problem) -> float:
    """In arm-steps."""
    steps = _steps_that_weigh(problem) if problem.is_timed else 1
    return steps * (_WORK_OF_A_CUBED_CLASS * (problem.types * problem.states) ** 3 / (1 + 99 * problem.is_timed) + 1e6)


def least_work(problem: Problem) -> float:
    """What `bounds` needs to give all that it can, however roughly."""
    if (kind := kind_of(problem)) == NONE:
        return 0
    if kind == UNSTABLE and not problem.is_timed:
        return _WORK_OF_A_GRID[min(len(Steering.of(problem).growth), pushing.MAX_MODES)]
    steps = _steps_that_weigh(problem) if problem.is_timed else _MOST_STEPS / 2
    return FEWEST_DRAWS * steps * work_of_a_step(problem)


def bounds(problem: Problem, effort: Effort) -> Bounds:
    """For a problem that is `in_the_limit`."""
    if (kind := kind_of(problem)) == NONE:
        return Bounds(kind, ZERO, ZERO, [])
    if kind == UNSTABLE and not problem.is_timed:
        return _by_holding(problem, Steering.of(problem))
    return _unless_it_fails(kind, lambda: _by_foresight(problem, kind, effort))


def sharpened(found: Bounds, half_width: float) -> Bounds:
    """With the bottom's 95% interval that narrow, if more work can make it so."""
    if (draws := found.foresight) is None:
        return found
    low = _unless_it_fails(found.kind, lambda: found._replace(low=draws.cost(half_width)))
    return low._replace(high=found.high)


def _unless_it_fails(kind: str, find: Callable[[], Bounds]) -> Bounds:
    try:
        return find()
    except Failure as failure:
        return Bounds(kind, ZERO, None, [f"{failure}, so only 0 is a sure bottom."])


def _by_holding(problem: Problem, steering: Steering) -> Bounds:
    low, high, notes = _cost(steering.relaxed_holding) or ZERO, _cost(steering.holding), []
    if len(steering.growth) > pushing.MAX_MODES:
        notes.append(
            f"There are {len(steering.growth)} unstable modes, and a grid can hold {pushing.MAX_MODES}. The bottom is "
            "the cost of holding only the fastest."
        )
    elif high is None:
        notes.append("No grid could hold the unstable modes, since the actions at hand hardly move them.")
    elif low != high:
        notes.append("Some pushes need arms in states that the LP never visits. The bottom allows them, the top none.")
    if (relaxed := steering.relaxed_holding) and not steps_of_one_noise(problem, [steering.stage], relaxed.modes):
        low, notes = ZERO, [*notes, _OTHER_OPTIMA]
    return Bounds(UNSTABLE, low, high, notes)


def _cost(holding: Holding | None) -> Estimate | None:
    is_known = holding and math.isfinite(holding.table.error)
    return Estimate(holding.table.cost, holding.table.error, _MANY) if holding and is_known else None


def _by_foresight(problem: Problem, kind: str, effort: Effort) -> Bounds:
    """Fewer steps give a bound too, since no step costs less than nothing."""
    affordable = int(effort.max_work / (FEWEST_DRAWS * work_of_a_step(problem)))
    stages = _timed_stages(problem) if problem.is_timed else [Steering.of(problem).stage] * _MOST_STEPS
    if affordable < min(len(stages), _FEWEST_STEPS):
        return Bounds(kind, ZERO, None, ["Foresight would take more than max_work, so only 0 is a sure bottom."])
    if problem.is_timed:
        sure = min(steps_of_one_noise(problem, stages) + 1, len(stages))
    else:
        sure = len(stages) * steps_of_one_noise(problem, stages[:1])
    if sure <= 1 and sure < len(stages):
        return Bounds(kind, ZERO, None, [_OTHER_OPTIMA])
    steps = min(sure, affordable)
    notes = [f"The bottom is the cost with foresight over {steps:,} step{'s' * (steps > 1)}."]
    notes += ["After those, the LP has other optima, with other noise."] * (steps == sure < len(stages))
    draws = Foresight(problem, stages[:steps], effort.seed, effort.max_work, effort.threads)
    return Bounds(kind, draws.cost(), None, notes, draws)


def _steps_that_weigh(problem: Problem) -> int:
    return int(np.count_nonzero(problem.weights >= _LEAST_WEIGHT))


def _timed_stages(problem: Problem) -> list[model.Stage]:
    return model.timed_stages(problem, _steps_that_weigh(problem))


def _timed_kind(problem: Problem, stages: Sequence[model.Stage]) -> str:
    """Follows the covariance of the deviations under the local control, for as long as that keeps the budgets."""
    moves, spreads = model.moves_of(problem), []
    covariance = model.covariance(problem.fractions * problem.draw_start, model.first_chances(problem, stages[0]))
    for stage, weight in zip(stages, problem.weights, strict=False):
        here = stage.is_visited
        response, covariance = stage.balanced(stage.following()[here].toarray()), covariance[np.ix_(here, here)]
        missed, dynamics = response @ stage.costs.T, response @ moves
        if weight**2 * np.sum(missed * (covariance @ missed)) > (_NO_SPREAD * stage.costs.max(initial=0)) ** 2:
            return DEGENERATE
        spreads.append(weight**2 * np.trace(covariance))
        covariance = dynamics.T @ covariance @ dynamics + stage.noise(moves)
    # Over a fixed number of steps nothing can grow for long enough to matter. Without end, the discount must outrun it.
    is_outrun = len(stages) == problem.horizon or spreads[-1] <= max(spreads) / 100
    return NONE if is_outrun else UNSTABLE
