"""What a controller declares about itself, so that no other package needs to know its class."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from rbjax.policies.counting.count_rule import CountRule


class Priorities(NamedTuple):
    """The kinds and states in `order` [T or 1, M·S], the most urgent first, of which so many are `wanted` [T or 1].

    `is_tied` [T or 1, M·S − 1] marks those in the order that tie with the next.
    """

    order: np.ndarray
    wanted: np.ndarray
    is_tied: np.ndarray


class Traits(NamedTuple):
    """Work is counted in arm-steps of the ID kernel."""

    # Itself, if it looks only at counts.
    count_rule: "CountRule | None" = None
    # Whether it is the ID policy, which grants ideal actions in one order for ever, and whether it shuffles that.
    has_fixed_order: bool = False
    shuffles: bool = False
    # Gives its ranking, if it does nothing but fill the budget by one.
    priorities: Callable[[], Priorities] | None = None
    # Whether it steers the arms back to the LP's plan at every step.
    keeps_to_the_lp: bool = False
    runs_users_code: bool = False
    # Whether a built-in controller calls Python from compiled code. For a user's, tracing tells.
    calls_host: bool = False
    work_of_an_arm: int = 3
    # What a step costs beyond the arms and the draws, such as a program that it solves.
    work_of_a_step: int = 0
