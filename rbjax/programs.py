"""The compiled programs that this process holds."""

from collections.abc import Callable, Hashable
from typing import Any

import jax

from rbjax.memo import Memo

# Each holds about 240 memory maps on the CPU, and Linux ends a process that has 65,530.
PROGRAMS = Memo(capacity=96)


def shapes_of(arguments: Any) -> tuple[Any, ...]:
    """All that a compiled program knows about its arguments."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else type(leaf) for leaf in leaves)


def run(function: Callable[..., Any], *arguments: Any, code: Hashable = None) -> Any:
    """`jax.jit(function)(*arguments)` with 64-bit types. If it calls a user's controller, `code` is that one's key."""
    with jax.enable_x64(True):
        key = (function, code, shapes_of(arguments))
        # A new wrapper each time, or JAX would keep the program for as long as the function exists.
        program = PROGRAMS.get(key, lambda: jax.jit(lambda *given: function(*given)).lower(*arguments).compile())
        return program(*arguments)
