"""The compiled programs that this process holds."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax

# Each holds about 240 memory maps on the CPU, and Linux ends a process that has 65,530.
MOST_PROGRAMS = 96


class Programs:
    """Compiled programs by a key that says all that went into them. The one unused for longest is dropped first."""

    def __init__(self) -> None:
        self._held: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, compile_program: Callable[[], Any]) -> Any:
        """The program for `key`, compiled if need be. Other threads wait meanwhile."""
        with self._lock:
            if key not in self._held:
                self._held[key] = compile_program()
                if len(self._held) > MOST_PROGRAMS:
                    self._held.popitem(last=False)
            self._held.move_to_end(key)
            return self._held[key]


PROGRAMS = Programs()


def shapes_of(arguments: Any) -> tuple[Any, ...]:
    """All that a compiled program knows about its arguments."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else type(leaf) for leaf in leaves)


def run(function: Callable[..., Any], *arguments: Any) -> Any:
    """`jax.jit(function)(*arguments)` with 64-bit types, for one of rbjax's own functions. It counts in the limit."""
    with jax.enable_x64(True):
        key = (function, shapes_of(arguments))
        # A new wrapper each time, or JAX would keep the program for as long as the function exists.
        program = PROGRAMS.get(key, lambda: jax.jit(lambda *given: function(*given)).lower(*arguments).compile())
        return program(*arguments)
