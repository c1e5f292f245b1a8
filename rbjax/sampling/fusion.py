"""Where one compiled loop ends and the next begins.

XLA fuses all it can. That suits a GPU. On a CPU a table lookup stops the whole fused loop from
vectorising, and a fused value is computed again for each use, so there the steps are cut into stages.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
Table = jax.Array | np.ndarray  # Made on the host, and traced once it is passed to a program.

_staged = ContextVar("staged", default=False)


@contextmanager
def staging(enabled: bool) -> Iterator[None]:
    """Turns `stage` on or off for the code that is traced inside."""
    token = _staged.set(enabled)
    try:
        yield
    finally:
        _staged.reset(token)


def is_staging() -> bool:
    """Whether the code that is being traced is for a staged schedule."""
    return _staged.get()


def stage(values: T) -> T:
    """The same values, written to memory first if staging is on."""
    return jax.lax.optimization_barrier(values) if is_staging() else values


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
