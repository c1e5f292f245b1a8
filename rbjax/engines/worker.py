"""Compiles and runs the programs of one batch on one device."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import jax

from rbjax import programs, startup
from rbjax.callbacks import own_cpu
from rbjax.engines.setup import Setup
from rbjax.programs import NO_CONTROLLER, ProgramKey
from rbjax.schedule import GpuSchedule, Schedule, using

# On the CPU, XLA would drop the barriers before it fuses, fail on one inside a small loop, and split loops
# over threads that are already busy.
CPU_OPTIONS: dict[str, Any] = {
    "xla_disable_hlo_passes": "cse_barrier_expander,small-while-loop-hoisting,cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}


class Stopped(Exception):
    """Raised inside a batch once the run has been called off."""


class TooLarge(Exception):
    """Raised inside a batch that must be made smaller by `factor` to fit in memory."""

    def __init__(self, factor: int) -> None:
        self.factor = factor


@dataclass
class Worker:
    """A device with its schedule, as one batch sees it. It must be used with 64-bit types on.

    A batch calls `report` with its steps so far. No program may need over `most_bytes`, if that is set.
    Beside a card, `host_device` is the CPU. `waits` are the seconds that it has waited for each program to be compiled.
    """

    device: Any
    schedule: Schedule
    stop: threading.Event = field(default_factory=threading.Event)
    report: Callable[[float], None] = lambda steps: None
    most_bytes: int | None = None
    host_device: Any = None
    waits: list[float] = field(default_factory=list)

    @classmethod
    def on_first_device(cls) -> "Worker":
        """For work on one replication."""
        device = startup.local_devices()[0]
        return cls(device, Schedule() if device.platform == "cpu" else GpuSchedule())

    def using(self, schedule: Schedule) -> "Worker":
        """The same device with another schedule."""
        return replace(self, schedule=schedule)

    def on_cpu(self, device: Any) -> "Worker":
        """A CPU beside this device, for a part of the batch's work."""
        return replace(self, schedule=Schedule(), device=device, most_bytes=None)

    def call(
        self, function: Callable[..., Any], *arguments: Any, program_key: ProgramKey = NO_CONTROLLER, **static: Hashable
    ) -> Any:
        """Runs `function`, compiled. If it calls a controller or an observer, `program_key` is that one's."""
        if self.stop.is_set():
            raise Stopped
        if program_key.calls_host and self.device is not own_cpu():
            apart = self.on_cpu(own_cpu())
            return apart.call(function, *apart.put(arguments), program_key=program_key, **static)
        traced = (function, program_key, *static.items(), programs.shapes_of(arguments))
        key = (*traced, self.device, self.schedule.program_key)
        program = programs.PROGRAMS.get(key, lambda: self.compile(function, arguments, static), self.waits.append)
        if self.most_bytes is not None and (needed := _bytes_needed(program)) > self.most_bytes:
            raise TooLarge(1 << (needed // self.most_bytes).bit_length())
        return programs.call(program, arguments, program_key)

    def compile(self, function: Callable[..., Any], arguments: tuple[Any, ...], static: dict[str, Hashable]) -> Any:
        """The program for arguments of these shapes."""
        with jax.default_device(self.device):
            options = CPU_OPTIONS if self.device.platform == "cpu" else None
            return self.lowered(function, arguments, static).compile(options)

    def lowered(self, function: Callable[..., Any], arguments: tuple[Any, ...], static: dict[str, Hashable]) -> Any:
        """The same, traced but not yet compiled."""
        with using(self.schedule):
            return programs.traced(function, *arguments, **static).lower()

    def put(self, arrays: Any) -> Any:
        """A pytree of arrays, copied to this device."""
        return jax.device_put(arrays, self.device)

    def shared(self, setup: Setup, make: Callable[..., Any], *arguments: Hashable) -> Any:
        """`setup.derived(make, *arguments)`, copied to this device once."""
        return setup.owner(make).derived(_copied, make, arguments, self.device)


def _bytes_needed(program: Any) -> int:
    """What a call adds to its device. The batch's state is held twice over, as an argument and as a result."""
    usage = program.memory_analysis()
    return 0 if usage is None else usage.temp_size_in_bytes + 2 * usage.output_size_in_bytes


def _copied(setup: Setup, make: Callable[..., Any], arguments: tuple[Hashable, ...], device: Any) -> Any:
    return jax.device_put(setup.derived(make, *arguments), device)
