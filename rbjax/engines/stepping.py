"""The loop over the steps of one call.

A GPU stops and asks the host at every turn of a loop whose length XLA does not know. So on its schedule a program has a
fixed *length*, and the turns past the steps that were asked for change nothing.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines.jobs import Run
from rbjax.engines.schedule import Schedule

Carried = TypeVar("Carried")

_SHORTEST, _LONGEST = 8, 128


def program_length(run: Run, schedule: Schedule, most: int = _LONGEST) -> int | None:
    """An even length that wastes few turns on the run's windows, or None if the schedule needs no fixed length.

    A timed problem takes one step a call.
    """
    if schedule.staged:
        return None
    if run.setup.problem.is_timed:
        return 1
    window, most = max(run.frames or run.short_windows[0]), min(most, _LONGEST)
    # Long windows waste little at any length, so they all share one program.
    calls = -(-window // max(most, 1))
    length = most if calls > 4 else max(-(-window // calls), min(_SHORTEST, most))
    return max(length + length % 2, 2)


def for_steps(
    steps: jax.Array, length: int | None, step: Callable[[jax.Array, Carried], Carried], carried: Carried
) -> Carried:
    """Calls `step` with each index up to `steps`, in a loop of that many turns or else of `length`."""
    if length is None:
        return lax.fori_loop(jnp.int32(0), steps, step, carried)

    def turn(before: Carried, index: jax.Array) -> tuple[Carried, None]:
        return keeping_unless(index < steps, step(index, before), before), None

    return lax.scan(turn, carried, jnp.arange(length, dtype=jnp.int32))[0]


def while_steps(
    goes_on: Callable[[Carried], jax.Array], length: int | None, step: Callable[[Carried], Carried], carried: Carried
) -> Carried:
    """Calls `step` for as long as the loop `goes_on`, which is at most `length` times if that is given."""
    if length is None:
        return lax.while_loop(goes_on, step, carried)
    return lax.fori_loop(0, length, lambda _, before: keeping_unless(goes_on(before), step(before), before), carried)


def keeping_unless(wanted: jax.Array, new: Carried, old: Carried) -> Carried:
    """The `new` pytree if it is `wanted`, and otherwise the `old`."""
    return jax.tree.map(lambda first, second: first if first is second else jnp.where(wanted, first, second), new, old)
