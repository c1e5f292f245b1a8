"""All that differs between a CPU and a GPU: barriers, loops, branches and batch sizes. It never changes a result.

XLA fuses all it can. That suits a GPU. On a CPU a table lookup stops the whole fused loop from vectorising, and a fused
value is computed again for each use, so there values are stored in between.

A GPU stops and asks the host at every branch, and at every turn of a loop whose length XLA does not know. So there
both sides of a branch are run, loops have fixed lengths, and the turns that were not asked for change nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

T = TypeVar("T")

SCHEDULES = ("cpu", "gpu")
ARMS_IN_CACHE = 2**14
_DRAWS_IN_CACHE = 2**19
_DRAWS_IN_A_ROUND, _LANES_WORTH_SORTING = 2048, 16
# A round costs as much as so many more draws.
_DRAWS_WORTH_A_ROUND, _DRAWS_WORTH_A_ROUND_ON_A_CARD = 400, 2**18
_ANY_NUMBER = 2**31
_SHIFTED_COPIES = (16, 4)  # Of a vector, and of rows.
_SHORTEST_LOOP, _LONGEST_LOOP = 8, 128


class Rounds(NamedTuple):
    """Draws on counts are made `width` at a time, in at `most` so many rounds. It may pay if it `sorts` them first."""

    width: int
    most: int
    sorts: bool = False


@dataclass(frozen=True)
class Schedule:
    """As it stands it suits a CPU: small batches that stay in cache, with steps cut into pieces that vectorise.

    A batch holds about `arms_at_once` arms, and the work is shared among so many `processors`: cores or cards. `length`
    is that of the loop over steps, where it is fixed. If it `spares_memory`, a larger batch has not fitted.
    """

    arms_at_once: int = ARMS_IN_CACHE
    processors: int = 1
    length: int | None = None
    spares_memory: bool = False

    # Where a calculation is written in two ways, this picks the one that keeps values out of memory.
    fuses: ClassVar[bool] = False
    # Between one number of lanes and the next smaller that has its own program.
    lane_ratio: ClassVar[int] = 8
    tiles_per_call: ClassVar[int] = 16
    # Rough figures for one processor. They decide only where work is placed, and which program it gets.
    seconds_per_work: ClassVar[float] = 1.3e-9
    seconds_per_kernel: ClassVar[float] = 7e-7
    seconds_to_compile: ClassVar[float] = 1.2

    @property
    def program_key(self) -> tuple[Any, ...]:
        """All of it that goes into a compiled program."""
        return type(self), self.length

    def share(self, total: int) -> int:
        """What each processor would get of `total`."""
        return -(-total // self.processors)

    def seconds_for(self, work: float, kernels: float) -> float:
        """About what one processor takes."""
        return work * self.seconds_per_work + kernels * self.seconds_per_kernel

    def for_calls(self, usual_steps: int, most_steps: int) -> "Schedule":
        """For a batch that is asked for `usual_steps` at a time, and takes at most `most_steps` in a call."""
        return self

    def lanes_on_counts(self, draws: int, enough_for_a_core: int) -> int:
        """The most replications in a batch whose step takes so many `draws`."""
        return min(enough_for_a_core, _DRAWS_IN_CACHE // draws)

    def rounds_for(self, levels: Sequence[int], lanes: int) -> Rounds:
        """For `levels` of so many draws in each lane. No round holds draws of two levels."""
        width = _best_width(levels, _DRAWS_WORTH_A_ROUND / lanes, max(1, _DRAWS_IN_A_ROUND // lanes))
        return Rounds(width, _ANY_NUMBER, lanes >= _LANES_WORTH_SORTING and max(levels, default=0) > width)

    def tile_costs(self) -> dict[tuple[int, int], float]:
        """The ID kernel's shapes, as (arms in a block, blocks), each with the measured microseconds of a step."""
        return {(32, 256): 25.0, (32, 64): 7.1, (20, 256): 17.5, (10, 256): 10.8}

    def stored(self, values: T) -> T:
        """The same values, written to memory first if that is faster."""
        return lax.optimization_barrier(values)

    def if_needed(self, needed: jax.Array, work: Callable[[], T], shortcut: Callable[[], T]) -> T:
        """`work()`, which must do no harm where it is not `needed`."""
        return lax.cond(needed, work, shortcut)

    def repeat(self, goes_on: Callable[[T], Any], turn: Callable[[T], T], carried: T, most: int, unroll: int = 1) -> T:
        """Takes turns for as long as the loop `goes_on`, or else `most` of them. Spare turns must change nothing."""
        return lax.while_loop(goes_on, turn, carried)

    def for_steps(self, steps: jax.Array, step: Callable[[jax.Array, T], T], carried: T) -> T:
        """Calls `step` with each index up to `steps`."""
        return lax.fori_loop(jnp.int32(0), steps, step, carried)

    def while_steps(self, goes_on: Callable[[T], jax.Array], step: Callable[[T], T], carried: T) -> T:
        """Calls `step` for as long as the loop `goes_on`."""
        return lax.while_loop(goes_on, step, carried)

    def running_sums(self, counts: jax.Array) -> jax.Array:
        """XLA's own cumulative sum is slower than these sums of shifted copies, which vectorise."""
        stride, copies = 1, _SHIFTED_COPIES[counts.ndim - 1]
        while stride < len(counts):
            shifts = range(0, min(copies * stride, len(counts)), stride)
            counts, stride = sum(self._shifted(self.stored(counts), shifts), start=jnp.int32(0)), copies * stride
        return counts

    def _shifted(self, counts: jax.Array, shifts: range) -> list[jax.Array]:
        """Padding stops a loop from vectorising only if it is along the last axis."""
        if counts.ndim > 1:
            return [jnp.pad(counts[: len(counts) - shift], [(shift, 0), (0, 0)]) for shift in shifts]
        padded = self.stored(jnp.pad(counts, (shifts[-1], 0)))
        return [padded[shift : shift + len(counts)] for shift in shifts]


class GpuSchedule(Schedule):
    """Batches that fill the card, fully fused, in straight-line code."""

    fuses, lane_ratio, tiles_per_call = True, 2, 1
    seconds_per_work, seconds_per_kernel, seconds_to_compile = 2e-11, 5e-6, 6.0

    def for_calls(self, usual_steps: int, most_steps: int) -> Schedule:
        """An even length that wastes few turns. Long windows waste little at any, so they all share one program."""
        most = min(most_steps, _LONGEST_LOOP)
        calls = -(-usual_steps // most)
        length = most if calls > 4 else max(-(-usual_steps // calls), min(_SHORTEST_LOOP, most))
        return replace(self, length=length + length % 2)

    def lanes_on_counts(self, draws: int, enough_for_a_core: int) -> int:
        return self.arms_at_once // draws

    def rounds_for(self, levels: Sequence[int], lanes: int) -> Rounds:
        width = _best_width(levels, _DRAWS_WORTH_A_ROUND_ON_A_CARD / lanes, max(levels, default=1))
        return Rounds(width, sum(-(-size // width) for size in levels))

    def tile_costs(self) -> dict[tuple[int, int], float]:
        """Only three, since each takes seconds to compile. A step costs its launches, and then so much a block."""
        largest = self.arms_at_once // 32
        return {(32, blocks): 1 + 4 * blocks / largest for blocks in (largest >> 8, largest >> 4, largest)}

    def stored(self, values: T) -> T:
        return values

    def if_needed(self, needed: jax.Array, work: Callable[[], T], shortcut: Callable[[], T]) -> T:
        return work()

    def repeat(self, goes_on: Callable[[T], Any], turn: Callable[[T], T], carried: T, most: int, unroll: int = 1) -> T:
        return lax.fori_loop(0, most, lambda _, before: turn(before), carried, unroll=unroll)

    def for_steps(self, steps: jax.Array, step: Callable[[jax.Array, T], T], carried: T) -> T:
        def turn(before: T, index: jax.Array) -> tuple[T, None]:
            return _keeping_unless(index < steps, step(index, before), before), None

        return lax.scan(turn, carried, jnp.arange(self.length, dtype=jnp.int32))[0]

    def while_steps(self, goes_on: Callable[[T], jax.Array], step: Callable[[T], T], carried: T) -> T:
        return lax.fori_loop(0, self.length, lambda _, old: _keeping_unless(goes_on(old), step(old), old), carried)

    def running_sums(self, counts: jax.Array) -> jax.Array:
        return jnp.cumsum(counts, axis=0)


def _best_width(levels: Sequence[int], overhead: float, widest: int) -> int:
    """For rounds that each cost as much as `overhead` more draws."""
    widths = sorted({rounded_up(width) for width in np.geomspace(1, widest, 200).round().astype(int).tolist()})
    return min(widths, key=lambda width: (overhead + width) * sum(-(-size // width) for size in levels))


def rounded_up(count: int) -> int:
    """To one of four sizes in each doubling, so that similar sizes share a program."""
    unit = 1 << max(count.bit_length() - 3, 0)
    return -(-count // unit) * unit


def _keeping_unless(wanted: jax.Array, new: T, old: T) -> T:
    return jax.tree.map(lambda first, second: first if first is second else jnp.where(wanted, first, second), new, old)


def power_of_four(count: int) -> int:
    """The least one that holds `count`. Sizes are rounded up to these, so that few programs are compiled."""
    return 4 ** -(-(count - 1).bit_length() // 2)


_current = ContextVar[Schedule]("schedule")


def schedule_in_use() -> Schedule:
    """That of the code which is being traced. In a user's own `jit`, XLA is left to fuse."""
    return _current.get(GpuSchedule())


@contextmanager
def using(schedule: Schedule) -> Iterator[None]:
    """For the code that is traced inside."""
    token = _current.set(schedule)
    try:
        yield
    finally:
        _current.reset(token)
