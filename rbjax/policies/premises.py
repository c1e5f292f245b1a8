"""What a controller takes for granted, and so which problems it fits beside the one that it was built for.

Transitions and rewards never matter: a plan may be made on a wrong model. Nor do budgets and costs, which every
controller reads from the problem that it runs on.
"""

from enum import Flag, auto
from typing import Any, NamedTuple

import numpy as np

from rbjax.problems.model import Problem

_SIZES = ("kinds of arm", "states", "actions", "budgets")


class Premise(Flag):
    """Something about a problem that is built into a controller."""

    NONE = 0
    # The numbers of kinds, states, actions and budgets.
    SIZES = auto()
    # The number of steps, if the problem is timed.
    STEPS = auto()
    # Whether it is a restless bandit.
    UNIT_COST = auto()
    # That the actions which are available stay so.
    AVAILABILITY = auto()
    # That the budget may be left unspent, if it may.
    SLACK = auto()
    ALL = SIZES | STEPS | UNIT_COST | AVAILABILITY | SLACK


class Outline(NamedTuple):
    """All of a problem that a premise can be about. It is hashable, so it can be checked under `jit`.

    `sizes` is (M, S, A, K), and `steps` is None in the long run. `unavailable` is None, or a flag for each of M·S·A.
    """

    sizes: tuple[int, ...]
    steps: int | None
    unit_cost: bool
    must_spend: bool
    unavailable: bytes | None

    @classmethod
    def of(cls, problem: Problem) -> "Outline":
        """That of this problem."""
        return cls(
            (*problem.shape, len(problem.c)),
            problem.steps if problem.is_timed else None,
            problem.unit_cost,
            problem.spends_exactly and problem.has_budget,
            None if problem.available is None else (~problem.available).tobytes(),
        )


def misfit(premises: Premise, built_for: Outline, run_on: Outline, may_take: Any = True) -> str | None:
    """Why a controller does not fit the problem that it is run on, if it does not.

    `may_take` [M, S, A] is false where it is known never to take the action.
    """
    if Premise.SIZES in premises:
        for what, expected, found in zip(_SIZES, built_for.sizes, run_on.sizes, strict=True):
            if expected != found:
                return f"its number of {what} is {expected:,}, not {found:,}"
    if Premise.STEPS in premises and built_for.steps not in (None, run_on.steps):
        found_steps = "the long run" if run_on.steps is None else f"{run_on.steps:,}"
        return f"it plans for {built_for.steps:,} steps, not {found_steps}"
    if Premise.UNIT_COST in premises and built_for.unit_cost != run_on.unit_cost:
        return "only one of the two problems is a restless bandit, whose budget counts the active arms"
    if Premise.SLACK in premises and run_on.must_spend and not built_for.must_spend:
        return "it may leave budget unspent, which the constraint exactly forbids"
    if Premise.AVAILABILITY in premises and (_newly_unavailable(built_for, run_on) & np.ravel(may_take)).any():
        return "it may choose an action that is unavailable there"
    return None


def _newly_unavailable(before: Outline, now: Outline) -> np.ndarray:
    was, has_become = (np.frombuffer(each.unavailable or b"\0", bool) for each in (before, now))
    return has_become & ~was
