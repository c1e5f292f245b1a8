"""Compiles and runs the programs of one batch on one device."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import Any

import jax

from rbjax import programs
from rbjax.engines.schedule import Schedule
from rbjax.engines.setup import Setup
from rbjax.sampling.fusion import staging

# On the CPU, XLA would drop the barriers before it fuses, fail on one inside a small loop, and split loops
# over threads that are already busy.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting,cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}


class Stopped(Exception):
    """Raised inside a batch once the run has been called off."""


@dataclass
class Worker:
    """A device with its schedule, as one batch sees it. It must be used with 64-bit types on.

    A batch calls `report` with the steps that it has just done. The two times are for the caller to read afterwards.
    """

    device: Any
    schedule: Schedule
    stop: threading.Event = field(default_factory=threading.Event)
    report: Callable[[int], None] = lambda steps: None
    compile_seconds: float = 0.0
    waiting_seconds: float = 0.0

    @classmethod
    def on_first_device(cls) -> "Worker":
        """For work on one replication."""
        device = jax.local_devices()[0]
        return cls(device, Schedule(staged=device.platform == "cpu"))

    def call(self, function: Callable[..., Any], *arguments: Any, code: Hashable = None, **static: Hashable) -> Any:
        """Runs `function`, compiled. If it calls a user's controller, `code` is that one's `program_key`."""
        if self.stop.is_set():
            raise Stopped
        key = (function, code, *static.items(), programs.shapes_of(arguments), self.device, self.schedule.staged)
        arrived, compiled_before = time.perf_counter(), self.compile_seconds
        # All work pauses during a compilation, so that the two times can be told apart.
        program = programs.PROGRAMS.get(key, lambda: self.compile(function, arguments, static))
        self.waiting_seconds += time.perf_counter() - arrived - (self.compile_seconds - compiled_before)
        return program(*arguments)

    def compile(self, function: Callable[..., Any], arguments: tuple[Any, ...], static: dict[str, Hashable]) -> Any:
        """The program for arguments of these shapes."""
        began, named = time.perf_counter(), update_wrapper(partial(function, **static), function, updated=())
        with staging(self.schedule.staged), jax.default_device(self.device):
            program = jax.jit(named).lower(*arguments).compile(_CPU_OPTIONS if self.device.platform == "cpu" else None)
        self.compile_seconds += time.perf_counter() - began
        return program

    def put(self, arrays: Any) -> Any:
        """A pytree of arrays, copied to this device."""
        return jax.device_put(arrays, self.device)

    def shared(self, setup: Setup, make: Callable[..., Any], *arguments: Hashable) -> Any:
        """`setup.derived(make, *arguments)`, copied to this device once."""
        return setup.owner(make).derived(_copied, make, arguments, self.device)


def _copied(setup: Setup, make: Callable[..., Any], arguments: tuple[Hashable, ...], device: Any) -> Any:
    return jax.device_put(setup.derived(make, *arguments), device)
