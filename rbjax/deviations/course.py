"""The local control of a timed problem, step by step."""

import numpy as np

from rbjax.deviations import model
from rbjax.deviations.model import DEGENERATE, NONE, UNSTABLE
from rbjax.problems.model import Problem

_LEAST_WEIGHT = 1e-4
_NO_SPREAD, _WIDE_SPREAD, _WIDEST_SPREAD = 1e-6, 10, 1e100


def steps_that_weigh(problem: Problem) -> int:
    """The later ones are solved too roughly to tell which actions they use."""
    return int(np.count_nonzero(problem.weights >= _LEAST_WEIGHT))


class Course:
    """The `stages` that weigh, and which `case` holds. With no pushes, deviations stay small for `calm_steps`."""

    def __init__(self, problem: Problem) -> None:
        self.stages = model.timed_stages(problem, steps_that_weigh(problem))
        spreads, misses = np.transpose(_spreads_and_misses(problem, self.stages))
        weights = problem.weights[: len(spreads)]
        self.calm_steps = int(np.cumprod(spreads <= _WIDE_SPREAD).sum())
        # Over a fixed number of steps, any growth is small beside √N in the end. Else the discount must outrun it.
        costs, middle = weights * spreads, (len(spreads) + 1) // 2
        is_falling = costs[-1] <= costs[min(middle, len(costs) - 1)] and spreads[-1] < _WIDEST_SPREAD
        is_outrun = len(self.stages) == problem.horizon or is_falling
        self.case = DEGENERATE if (weights * misses > _NO_SPREAD).any() else NONE if is_outrun else UNSTABLE

    @classmethod
    def of(cls, problem: Problem) -> "Course":
        """That of a timed problem, worked out once."""
        return problem.solutions.get((problem.fingerprint, "course"), lambda: cls(problem))


def _spreads_and_misses(problem: Problem, stages: list[model.Stage]) -> list[tuple[float, float]]:
    """At each step, the standard deviations of the deviation, and of by how much it leaves the budgets missed."""
    found, scale = [], 1.0
    covariance = model.covariance(problem.fractions * problem.draw_start, model.first_chances(problem, stages[0]))
    for stage, moves in zip(stages, model.moves_by_step(problem, len(stages)), strict=True):
        here = stage.is_visited
        response, covariance = stage.balanced(stage.following()[here].toarray()), covariance[np.ix_(here, here)]
        missed, dynamics = response @ stage.costs.T / (stage.costs.max(initial=0) or 1), response @ moves
        # The covariance is kept in units of `scale`, so that neither it nor its rounding error can grow without end.
        variance, variance_missed = abs(np.trace(covariance)), abs(np.sum(missed * (covariance @ missed)))
        size = max(variance, 1)
        found.append((scale * variance**0.5, (variance_missed / size) ** 0.5))
        covariance = dynamics.T @ (covariance / size) @ dynamics + stage.noise(moves) / (scale**2 * size)
        scale = min(scale * size**0.5, _WIDEST_SPREAD)
    return found
