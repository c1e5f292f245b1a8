"""The devices of this machine, and how many batches they run at once."""

import contextlib
import functools
import math
import os
import timeit
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rbjax import startup
from rbjax.runtime import cards
from rbjax.sampling.streams import threefry
from rbjax.schedule import ARMS_IN_CACHE, GpuSchedule, Schedule

CGROUP = Path("/sys/fs/cgroup")
_MEMORY_WHERE_UNKNOWN, _MEMORY_OF_A_LAPTOP = 2**30, 2**33
_BYTES_PER_ARM = 128  # A first guess. A batch whose compiled program needs more than its share is cut down.
_FULL_CARD = 2**25
# One runs while the others prepare their batches on the host, or compile.
_THREADS_PER_CARD = 3
_WORDS_TIMED, _WORK_OF_A_TIMED_WORD = 2**14, 4


@dataclass(frozen=True)
class Pool:
    """Like `devices` with one `schedule`.

    `threads` batches run at once, each in at most `batch_bytes` if that is set.
    """

    devices: tuple[Any, ...]
    schedule: Schedule
    threads: int
    batch_bytes: int | None = None

    @classmethod
    def of_cores(cls, devices: tuple[Any, ...]) -> "Pool":
        """With the schedule for a CPU: a thread for each core."""
        threads = max(usable_cores() if devices[0].platform == "cpu" else 1, len(devices))
        return cls(devices, Schedule(processors=threads), threads)

    @classmethod
    def of_cards(cls, devices: tuple[Any, ...]) -> "Pool":
        """With the schedule for a GPU: batches as large as memory allows."""
        batch_bytes = min(map(_free_memory, devices)) // _THREADS_PER_CARD
        arms = min(_FULL_CARD, 1 << max(batch_bytes // _BYTES_PER_ARM, ARMS_IN_CACHE).bit_length() - 1)
        schedule = GpuSchedule(arms_at_once=arms, processors=len(devices))
        is_card = devices[0].platform != "cpu"
        return cls(devices, schedule, _THREADS_PER_CARD * len(devices), batch_bytes if is_card else None)


@dataclass(frozen=True)
class Hardware:
    """The `main` pool and, if that is of cards, the `host`, whose cores take what they can finish sooner."""

    main: Pool
    host: Pool | None = None

    @classmethod
    def local(cls, schedule: str | None = None) -> "Hardware":
        """This machine's. Naming a `schedule` puts all work on JAX's default devices, with that schedule."""
        devices = startup.local_devices(_unused_card_warning)
        if schedule is None and devices[0].platform != "cpu":
            return cls(Pool.of_cards(devices), _host())
        return cls(Pool.of_cards(devices) if schedule == "gpu" else Pool.of_cores(devices))


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has a smaller CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # The files of cgroup versions 2 and 1. With no quota, they hold "max" or −1.
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in names for word in (CGROUP / name).read_text().split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


@functools.cache
def slowness() -> float:
    """How many times longer this CPU takes than `Schedule` reckons. It serves only to tell users how long to wait."""
    words = np.arange(_WORDS_TIMED, dtype=np.uint32)
    seconds = timeit.repeat(lambda: threefry(words[:2], words, words), number=1, repeat=8)
    return min(seconds) / _WORDS_TIMED / (_WORK_OF_A_TIMED_WORD * Schedule.seconds_per_work)


def usable_memory() -> int:
    """In bytes: this machine's, or less if its container has a smaller limit."""
    size = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else _MEMORY_OF_A_LAPTOP
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            size = min(size, int((CGROUP / name).read_text()))
    return size


def _host() -> Pool | None:
    try:
        return Pool.of_cores(tuple(jax.local_devices(backend="cpu")))
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out.
        return None


def _free_memory(device: Any) -> int:
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", _MEMORY_WHERE_UNKNOWN) - stats.get("bytes_in_use", 0)


# Asking the driver can take a second.
_unused_card_warning = functools.cache(cards.unused_card_warning)
