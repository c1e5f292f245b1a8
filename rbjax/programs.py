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


def traced(function: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
    """Afresh, and with float32 products in full precision, which a card would otherwise round to ten bits.

    The program takes only the arguments' leaves. JAX would compare their static data in a table that has no lock, and
    any `__eq__` in Python could then let a second thread in, and crash the process.
    """
    leaves, structure = jax.tree.flatten(arguments)
    with jax.default_matmul_precision("highest"):
        return jax.jit(lambda *given: function(*jax.tree.unflatten(structure, given), **static)).trace(*leaves)


def call(program: Callable[..., Any], arguments: tuple[Any, ...], program_key: ProgramKey) -> Any:
    """Runs a compiled program. If it calls the host, it waits for the results, and raises what was raised there."""
    if not program_key.calls_host:
        return program(*jax.tree.leaves(arguments))
    with receiving_errors():
        return jax.block_until_ready(program(*jax.tree.leaves(arguments)))


def run(function: Callable[..., Any], *arguments: Any, program_key: ProgramKey = NO_CONTROLLER) -> Any:
    """`jax.jit(function)(*arguments)` with 64-bit types."""
    startup.local_devices()
    with jax.enable_x64(True):
        if program_key.calls_host:
            arguments = jax.device_put(arguments, own_cpu())
        key = (function, program_key, shapes_of(arguments))
        program = PROGRAMS.get(key, lambda: traced(function, *arguments).lower().compile())
        return call(program, arguments, program_key)
