"""The long-run average of a chain on counts: by sweeps over it, or else from its whole table."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.problems.model import Problem
from rbjax.relaxation.chains import Factored
from rbjax.theory.exact.spaces import MAX_ENTRIES, TooLarge

USUAL_SWEEPS = 40
_ACCURATE, _ACCEPTABLE = 1e-9, 1e-6
_DAMPING = 0.8  # Without any, a periodic chain would never settle.
_WORK_OF_AN_ENTRY, _CUBED_STATES_IN_AN_ARM_STEP = 100, 10


class Solver(NamedTuple):
    """Two ways to the gain of a chain with so many `states`.

    A `sweep` takes values one step back, for so much `work`. `from_table` gives the gain itself, from a table of so
    many `entries`. Only that is right for a chain with several gains, and quick for one that mixes slowly.
    """

    states: int
    sweep: Callable[[np.ndarray], np.ndarray]
    work: float
    from_table: Callable[[], float]
    entries: int


def gain(problem: Problem, solver: Solver, max_work: float) -> float:
    """Sweeps for as long as the table would take, and then turns to that."""
    table_work = _WORK_OF_AN_ENTRY * solver.entries + solver.states**3 / _CUBED_STATES_IN_AN_ARM_STEP
    has_table = solver.entries <= MAX_ENTRIES and table_work <= max_work
    sweeps = int((table_work if has_table else max_work) / solver.work)
    if has_table and sweeps < USUAL_SWEEPS:
        return solver.from_table()
    found, error = _by_sweeps(problem, solver, sweeps)
    if error <= _ACCEPTABLE / 10:
        return found
    if has_table:
        return solver.from_table()
    raise TooLarge(
        f"An exact answer for {problem.name} cannot be found to six digits with so many arms: they mix too slowly, "
        "depend on their start, or risk a prohibitive penalty. Use fewer arms, or simulate."
    )


def _by_sweeps(problem: Problem, solver: Solver, most: int) -> tuple[float, float]:
    """The gain and its relative error. From any values, it lies between the least and the most that a sweep adds."""
    values, found, errors = np.zeros(solver.states), math.nan, [math.inf]
    while len(errors) <= most and errors[-1] > _ACCURATE and not _is_hopeless(errors, most):
        added = solver.sweep(values) - values
        found, rounding = float(added.max() + added.min()) / 2, 4 * np.finfo(float).eps * np.abs(values).max()
        errors.append((np.ptp(added) / 2 + rounding) / (max(abs(found), problem.reward_size) or 1))
        values += _DAMPING * (added - found)
    return found, errors[-1]


def _is_hopeless(errors: list[float], most: int) -> bool:
    """Whether `most` sweeps would be too few, even at ten times the pace of the later half of those so far."""
    if len(errors) < 5 * USUAL_SWEEPS:
        return False
    pace = math.log(errors[len(errors) // 2] / errors[-1]) / (len(errors) / 2)
    return 10 * pace * (most - len(errors)) < math.log(10 * errors[-1] / _ACCEPTABLE)


def require_precise(problem: Problem, chain: Factored, rewards: np.ndarray, gains: np.ndarray) -> None:
    """Rounding disturbs each stationary probability by about the precision of a float times the size of the inverse."""
    recurrent = chain.classes[0] >= 0
    disturbance = np.finfo(float).eps * chain.amplification()
    if disturbance * np.abs(rewards[recurrent]).max() > _ACCEPTABLE * max(np.abs(gains).max(), problem.reward_size):
        raise InputError(
            f"An exact answer for {problem.name} cannot be found to six digits: it depends on events that are too "
            "rare, such as a move between nearly closed classes or a prohibitive penalty. Use fewer arms, or simulate."
        )


def require_time(work: float, max_work: float) -> None:
    """Refuses so much work, if it is more than is allowed."""
    if work > max_work:
        raise TooLarge(
            f"An exact answer for so many arms and states needs a work of about {work:.0e} arm-steps, past the limit "
            f"of {max_work:.0e}. Use fewer arms, or simulate."
        )
