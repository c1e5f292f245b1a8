"""The compiled programs that this process holds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from rbjax import startup
from rbjax.callbacks import own_cpu, receiving_errors
from rbjax.memo import Memo

# Each holds about 240 memory maps on the CPU, and Linux ends a process that has 65,530.
PROGRAMS = Memo(capacity=96)


class ProgramKey(NamedTuple):
    """The controller or observer in a program. Two may share a program just when their `key`s are equal."""

    key: Hashable = None
    calls_host: bool = False


NO_CONTROLLER = ProgramKey()


@dataclass(frozen=True)
class Unkeyed:
    """Takes a `value` into a program as a static argument, but not into its key. All are equal."""

    value: Any = field(compare=False, repr=False)


def shapes_of(arguments: Any) -> tuple[Any, ...]:
    """All that a compiled program knows about its arguments."""
    leaves, structure = jax.tree.flatten(arguments)
    return structure, tuple((leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else type(leaf) for leaf in leaves)


def traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """With float32 products in full precision, which a card would otherwise round to ten bits."""
    with jax.default_matmul_precision("highest"):
        return jax.jit(function).trace(*arguments)


def call(program: Callable[..., Any], arguments: tuple[Any, ...], program_key: ProgramKey) -> Any:
    """Runs a compiled program. If it calls the host, it waits for the results, and raises what was raised there."""
    if not program_key.calls_host:
        return program(*arguments)
    with receiving_errors():
        return jax.block_until_ready(program(*arguments))


def run(function: Callable[..., Any], *arguments: Any, program_key: ProgramKey = NO_CONTROLLER) -> Any:
    """`jax.jit(function)(*arguments)` with 64-bit types."""
    startup.local_devices()
    with jax.enable_x64(True):
        if program_key.calls_host:
            arguments = jax.device_put(arguments, own_cpu())
        key = (function, program_key, shapes_of(arguments))
        # A new wrapper each time, or JAX would keep the program for as long as the function exists.
        program = PROGRAMS.get(key, lambda: traced(lambda *given: function(*given), *arguments).lower().compile())
        return call(program, arguments, program_key)
