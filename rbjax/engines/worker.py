"""How work is laid out on a device, and the compiled programs that run there.

A schedule changes speed and memory, never a result. The `cpu` schedule runs small staged batches that
stay in cache, one thread to a core. The `gpu` schedule runs batches that fill the card, fully fused.
"""

import os
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any

import jax

from rbjax import programs
from rbjax.engines.jobs import Setup
from rbjax.errors import choose
from rbjax.sampling.fusion import staging

SCHEDULES = ("cpu", "gpu")
# On the CPU, XLA would drop the barriers before it fuses, fail on one inside a small loop, and split loops
# over threads that are already busy.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting,cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}
_MEMORY_WHERE_UNKNOWN = 2**30
_BYTES_PER_ARM = 256  # Far above any engine's need, since users' policies add their own.
_FULL_CARD = 2**25


@dataclass(frozen=True)
class Hardware:
    """The local devices and their schedule. `threads` batches run at once."""

    devices: tuple[Any, ...]
    staged: bool
    threads: int
    arms_at_once: int

    @classmethod
    def local(cls, schedule: str | None = None) -> "Hardware":
        devices = tuple(jax.local_devices())
        on_cpu = devices[0].platform == "cpu"
        staged = on_cpu if schedule is None else choose("schedule", schedule, SCHEDULES) == "cpu"
        if staged:
            return cls(devices, True, max(_cores() if on_cpu else 1, len(devices)), 2**14)
        # Two threads to a card: one prepares a batch on the host while the other's runs.
        room = min(map(_free_memory, devices)) // (2 * _BYTES_PER_ARM)
        return cls(devices, False, 2 * len(devices), min(_FULL_CARD, 1 << max(room, 2**14).bit_length() - 1))

    def share(self, total: int) -> int:
        """What each core or card would get of `total`."""
        return -(-total // (self.threads if self.staged else len(self.devices)))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _free_memory(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", _MEMORY_WHERE_UNKNOWN) - stats.get("bytes_in_use", 0)


class Stopped(Exception):
    """Raised inside a batch once the run has been called off."""


@dataclass
class Worker:
    """Runs one batch's programs on one device. It must be used with 64-bit types on."""

    hardware: Hardware
    device: Any
    stop: threading.Event = field(default_factory=threading.Event)
    report: Callable[[int], None] = lambda steps: None
    compile_seconds: float = 0.0
    waiting_seconds: float = 0.0

    def call(self, function: Callable[..., Any], *arguments: Any, code: Hashable = None, **static: Hashable) -> Any:
        """Runs `function`, compiled. If it calls a user's controller, `code` is that one's `program_key`."""
        if self.stop.is_set():
            raise Stopped
        key = (function, code, *static.items(), programs.shapes_of(arguments), self.device, self.hardware.staged)
        arrived, compiled_before = time.perf_counter(), self.compile_seconds

        def timed_compile() -> Any:
            began = time.perf_counter()
            program = self.compile(update_wrapper(partial(function, **static), function, updated=()), arguments)
            self.compile_seconds += time.perf_counter() - began
            return program

        # All work pauses during a compilation, so that the two times can be told apart.
        program = programs.PROGRAMS.get(key, timed_compile)
        self.waiting_seconds += time.perf_counter() - arrived - (self.compile_seconds - compiled_before)
        return program(*arguments)

    def compile(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        with staging(self.hardware.staged), jax.default_device(self.device):
            options = _CPU_OPTIONS if self.device.platform == "cpu" else None
            return jax.jit(function).lower(*arguments).compile(options)

    def put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self.device)

    def shared(self, setup: Setup, make: Callable[..., Any], *arguments: Hashable) -> Any:
        """`setup.derived(make, *arguments)`, copied to this device once."""
        return setup.owner(make).derived(_copied, make, arguments, self.device)


def _copied(setup: Setup, make: Callable[..., Any], arguments: tuple[Hashable, ...], device: Any) -> Any:
    return jax.device_put(setup.derived(make, *arguments), device)
