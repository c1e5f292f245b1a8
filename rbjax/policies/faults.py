"""What a controller can do wrong at run time. Compiled code notes a fault, and the host then reports it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from rbjax.errors import InputError

NO_FAULT, UNKNOWN_ACTION, BROKEN_BUDGET, MISCOUNTED, UNAVAILABLE = range(5)
# What a rule on counts gives each arm to do when its own counts do not add up.
MISCOUNTED_ACTION = -(2**30)
_MESSAGES = {
    UNKNOWN_ACTION: "returned an action that the problem does not have",
    BROKEN_BUDGET: "broke a budget (under `exactly`, too few active arms break it too)",
    UNAVAILABLE: "chose an unavailable action. See step.available(states), or problem.available",
    MISCOUNTED: "returned counts that are not whole, are negative, or do not add up to the arms in each state",
}


class Fault(NamedTuple):
    """The `kind` of thing that a controller did wrong, if any, and the `time` at which it did."""

    kind: Any
    time: Any

    @classmethod
    def none(cls, shape: tuple[int, ...] = ()) -> "Fault":
        """Before anything has gone wrong."""
        return cls(np.full(shape, NO_FAULT, np.int32), np.zeros(shape, np.int32))

    def unless_earlier(self, later: "Fault") -> "Fault":
        """This fault if there is one, and otherwise the later one."""
        pairs = zip(self, later, strict=True)
        return Fault(*(jnp.where(self.kind != NO_FAULT, *pair).astype(jnp.int32) for pair in pairs))

    def raise_if_any(self, culprit: Any) -> None:
        """On the host, for the faults of one lane or of many. `culprit` is the controller."""
        kinds = np.ravel(self.kind)
        if kinds.any():
            lane = kinds.argmax()
            raise InputError(f"At step {np.ravel(self.time)[lane]} {culprit.display_name} {_MESSAGES[kinds[lane]]}.")
