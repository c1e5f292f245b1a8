"""Lookups in tables, and hints to XLA on what to fuse."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.schedule import schedule_in_use

T = TypeVar("T")
Table = jax.Array | np.ndarray  # Made on the host, and traced once it is passed to a program.


def stored(values: T) -> T:
    """The same values, written to memory first if the schedule says so."""
    return schedule_in_use().stored(values)


def running_totals(counts: Any) -> Any:
    """The sums of none, one, two and so on of the rows of `counts`, in NumPy or in JAX."""
    if isinstance(counts, np.ndarray):
        return np.cumulative_sum(counts, axis=0, include_initial=True)
    return schedule_in_use().running_sums(jnp.pad(counts, [(1, 0), (0, 0)]))


def disguised(values: jax.Array, mask: jax.Array | int) -> jax.Array:
    """The same integers, in a form that XLA takes for new ones and that LLVM then sees through.

    XLA prices a value that feeds a lookup and other work as if it were computed twice, and would sooner write random
    words to memory. Given a copy of the generator for each use it fuses them all, and LLVM merges the copies.
    """
    return (values ^ mask) ^ mask


@jax.custom_batching.custom_vmap
def anywhere(flag: jax.Array) -> jax.Array:
    """Under `vmap`, whether the flag is set in any replication.

    A loop that is harmless once finished can run on this, and so spare `vmap` masking all that it carries.
    """
    return flag


@anywhere.def_vmap
def _anywhere_batched(size: int, batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return anywhere(flags.any(axis=0)), False


def lookup(table: Table, index: jax.Array) -> jax.Array:
    """`table[index]` for indices that are known to be in range."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def at_clock(table: Table, clock: Any) -> Any:
    """The entry of a table by step for the step at that clock. At clock 0 it is the first."""
    if len(table) == 1:
        return table[0]
    return stored(lookup(table, jnp.clip(clock, 1, len(table)).astype(jnp.int32) - 1))


def at_step(table: Table, step: Any, rows: jax.Array) -> tuple[Table, jax.Array]:
    """A `table` [steps, rows, columns] with its steps laid end to end, and where these `rows` of a step lie in that.

    The last step's rows hold from then on.
    """
    steps, height, columns = table.shape
    if steps > 1:
        rows = rows.astype(jnp.int32) + jnp.clip(step, 0, steps - 1).astype(jnp.int32) * height
    return table.reshape(-1, columns), rows
