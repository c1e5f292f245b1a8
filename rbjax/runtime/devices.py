"""The devices of this machine, and how many batches they run at once."""

import os
from dataclasses import dataclass
from typing import Any

import jax

from rbjax.engines.schedule import Schedule

_MEMORY_WHERE_UNKNOWN = 2**30
_BYTES_PER_ARM = 256  # Far above any engine's need, since users' policies add their own.
_FEWEST_ARMS, _FULL_CARD = 2**14, 2**25


@dataclass(frozen=True)
class Hardware:
    """The local `devices` and their `schedule`. `threads` batches run at once."""

    devices: tuple[Any, ...]
    schedule: Schedule
    threads: int

    @classmethod
    def local(cls, schedule: str | None = None) -> "Hardware":
        """All local devices, with the schedule of that name or else the one that suits them."""
        devices = tuple(jax.local_devices())
        on_cpu = devices[0].platform == "cpu"
        if on_cpu if schedule is None else schedule == "cpu":
            threads = max(_cores() if on_cpu else 1, len(devices))
            return cls(devices, Schedule(staged=True, processors=threads), threads)
        # Two threads to a card: one prepares a batch on the host while the other's runs.
        room = min(map(_free_memory, devices)) // (2 * _BYTES_PER_ARM)
        arms = min(_FULL_CARD, 1 << max(room, _FEWEST_ARMS).bit_length() - 1)
        return cls(devices, Schedule(staged=False, arms_at_once=arms, processors=len(devices)), 2 * len(devices))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _free_memory(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", _MEMORY_WHERE_UNKNOWN) - stats.get("bytes_in_use", 0)
