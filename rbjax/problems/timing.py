"""Horizons and discounts: which steps count, and how much.

With either, the objective is the expected total of discountᵗ·reward per arm, and the problem is *timed*. Steps whose
weight is below `NEGLIGIBLE` are left out, of the LP and of simulations alike.
"""

import math
from typing import TYPE_CHECKING

from rbjax.errors import InputError, real_number, whole_number

if TYPE_CHECKING:
    from rbjax.problems.model import Problem

_USUAL_STEPS = 1000
NEGLIGIBLE = 1e-12
MAX_STEPS = 10**4
MAX_ENTRIES = 5 * 10**7
MAX_TRANSITIONS = 5 * 10**8


def checked_horizon(horizon: object) -> int | None:
    """As the user gave it. None or infinity says that there is none."""
    return None if str(horizon).strip().lower() in ("none", "inf") else whole_number("horizon", horizon, 1, 10**18)


def checked_discount(discount: object) -> float | None:
    """As the user gave it. None or 1 says that there is none."""
    number = 1 if discount is None else real_number("discount", discount, 0, 1, ends="(]")
    return None if number == 1 else number


def steps_that_count(horizon: int | None, discount: float | None) -> int:
    """The horizon, or the first step of negligible weight if that comes sooner."""
    cut = [] if discount is None else [math.ceil(math.log(NEGLIGIBLE) / math.log(discount))]
    return min(cut + ([] if horizon is None else [horizon]))


def require_within_limits(horizon: int | None, discount: float | None, entries: int, transitions: int) -> None:
    """Refuses an LP that would be too large, given the `entries` of r and the nonzero `transitions` of one step."""
    steps = steps_that_count(horizon, discount)
    most = min(MAX_STEPS, MAX_ENTRIES // entries, MAX_TRANSITIONS // transitions)
    if steps <= most:
        return
    otherwise = "use fewer kinds of arm or states" if most < MAX_STEPS else "leave it out for the long-run average"
    limit = f"the LP over time of this problem can have at most {most:,} steps"
    if steps == horizon:
        raise InputError(f"horizon is {horizon:,}, but {limit}. Shorten it, or {otherwise}.")
    largest = math.floor(NEGLIGIBLE ** (1 / max(most, 1)) * 1e4) / 1e4
    raise InputError(
        f"discount {discount} is so near 1 that {steps:,} steps count, but {limit}. Use a discount of at most "
        f"{largest:g}, add a horizon of at most {most:,}, or {otherwise}."
    )


def steps_to_follow(problem: "Problem", steps: int | None) -> int:
    """The length of a curve over time. By default it is all the steps that count, or 1,000 in the long run."""
    if not problem.is_timed:
        return steps or _USUAL_STEPS
    if steps and steps > problem.steps:
        raise InputError(
            f"steps is {steps:,}, but only {problem.steps:,} count in {problem.name}. Leave steps out, or change its "
            "horizon or discount."
        )
    return steps or problem.steps
