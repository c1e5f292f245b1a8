"""Adds up payoffs, and the terms of mean zero that serve as their control variates.

A *tally* is what a batch counts during one call. It is in integers, so that no total depends on the order of its terms.
It has a first axis of *slots*: one for all the call's steps, or one for each where they must be told apart. A payoff
with outsized entries is split into tiers, each with its own unit.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.sampling.fusion import Table, at_step, lookup, stored
from rbjax.schedule import schedule_in_use

# 32 arms × (1,000 steps + 2 ends) × 2⁴⁸ fits in an int64.
ENTRY_BITS = 48
LONGEST_CALL = 1000
_HALF = 2**32
_VECTOR = 4  # Columns that fill a vector register. More than that in one sum are added one by one.
_ENTRIES_WORTH_REPEATING = 2**23


class Totals(NamedTuple):
    """Sums over the arms and the steps of each slot, as [slots, R, any].

    The `payoffs` are the reward and the K costs, and each has one of the `martingales`. Where the values behind those
    do not end at zero, the martingales include the `end_terms` h(first state) − h(last state). An engine may have
    `engine_controls` of its own.
    """

    payoffs: np.ndarray
    martingales: np.ndarray
    end_terms: np.ndarray
    engine_controls: np.ndarray


class PayoffTables(NamedTuple):
    """The columns that engines add up: the B tiers of the payoffs, and then the drift of each one's value.

    The `parts` lie side by side, and each is [T or 1, M·S·A + 1, any]. They count in `unit` [T, 2B]. `ends`
    [M·S + 1, B or 0] holds the values of the end terms. Last rows are zero, for padding. `payoff_of` [B] says which
    payoff a tier is part of.
    """

    parts: tuple[np.ndarray, ...]
    ends: np.ndarray
    unit: np.ndarray
    payoff_of: np.ndarray

    @classmethod
    def of(
        cls, payoffs: np.ndarray, payoff_of: np.ndarray, drifts: np.ndarray, drift_unit: np.ndarray, ends: np.ndarray
    ) -> "PayoffTables":
        """From the real `payoffs` [T or 1, M·S·A, B], and the `drifts` [T, M·S·A + 1, B] and `ends` as `counted`."""
        unit = unit_for(payoffs.reshape(-1, len(payoff_of)))
        sides = [counted(payoffs, unit), drifts]
        if len(drifts) == 1 or drifts.size <= _ENTRIES_WORTH_REPEATING:
            sides = [side_by_side(sides)]
        parts = [side[..., first : first + _VECTOR] for side in sides for first in range(0, side.shape[-1], _VECTOR)]
        return cls(tuple(map(np.ascontiguousarray, parts)), ends, side_by_side([unit, drift_unit]), payoff_of)

    @property
    def has_outsized(self) -> bool:
        """Whether any payoff has more than its ordinary tier."""
        return len(self.payoff_of) > self.payoff_of.max() + 1

    def ordinary_units(self) -> list[np.ndarray]:
        """[T, 1 + K] twice: those of the payoffs' ordinary tiers, and those of their drifts."""
        return [side[:, : self.payoff_of.max() + 1] for side in np.split(self.unit, 2, axis=1)]

    def of_counts(self, step: int, visits: np.ndarray, leaving: np.ndarray) -> Totals:
        """From `visits` [slots, R, M·S·A] that begin at `step`, and the first less the last counts by state."""

        def product(counts: np.ndarray, table: np.ndarray) -> np.ndarray:
            # A matrix product's rounding would depend on R.
            counts, columns = np.ascontiguousarray(counts, float), table[:, :-1].astype(float).transpose(2, 0, 1)
            sums = [(counts * column[:, None]).sum(axis=-1) for column in columns]
            return np.reshape(sums, (-1, *counts.shape[:2])).transpose(1, 2, 0)

        table = np.dstack([from_step(part, step, len(visits)) for part in self.parts])
        return self._folded(step, product(visits, table), product(leaving, self.ends[None]), np.asarray)

    def of_halves(self, step: int, tally: np.ndarray) -> Totals:
        """From sums [slots, R, columns, 2] that begin at `step`. The end terms are the last columns."""
        sums, ends = tally[:, :, : self.unit.shape[1]].copy(), tally[:, :, self.unit.shape[1] :]
        return self._folded(step, sums, ends, from_halves)

    def _folded(self, step: int, sums: np.ndarray, ends: np.ndarray, real: Callable[[Any], np.ndarray]) -> Totals:
        unit, ended = from_step(self.unit, step, len(sums))[:, None], slice(sums.shape[2] - ends.shape[2], None)
        sums[:, :, ended] += ends
        payoffs, martingales = (fold(side, self.payoff_of) for side in np.split(real(sums) * unit, 2, axis=-1))
        nothing = payoffs[..., :0]
        end_terms = fold(real(ends) * unit[..., ended], self.payoff_of) if ends.size else nothing
        return Totals(payoffs, martingales, end_terms, nothing)


def from_step(table: np.ndarray, step: int, count: int) -> np.ndarray:
    """So many entries of a table with a first axis of steps. The last one holds from then on."""
    return table.take(np.arange(step, step + count), axis=0, mode="clip")


def side_by_side(tables: Sequence[np.ndarray]) -> np.ndarray:
    """With all their columns. One that has a single step is repeated for each of the others'."""
    shape = np.broadcast_shapes(*(table.shape[:-1] for table in tables))
    return np.concatenate([np.broadcast_to(table, (*shape, table.shape[-1])) for table in tables], axis=-1)


def fold(by_tier: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Adds each column of `by_tier` [..., B] into the column that `targets` [B] names."""
    if len(targets) == targets.max() + 1:
        return by_tier
    return np.stack([by_tier[..., targets == target].sum(axis=-1) for target in range(targets.max() + 1)], axis=-1)


def unit_for(real: np.ndarray) -> np.ndarray:
    """For each column: the power of two in which its entries have at most `ENTRY_BITS` bits."""
    largest = np.array([np.abs(column).max() for column in real.T])
    return np.ldexp(1.0, np.maximum(np.frexp(largest)[1], -900) - ENTRY_BITS)


def counted(real: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """The columns of `real` in their `unit`, above a row of zeros."""
    table = np.zeros((*real.shape[:-2], real.shape[-2] + 1, len(unit)), np.int64)
    table[..., :-1, :] = np.rint(real / unit)
    return table


def weighted(entries: jax.Array, weight: jax.Array | None) -> jax.Array:
    """In the same unit. One product rounds alike on every device."""
    return entries if weight is None else (entries * weight).astype(entries.dtype)


def added(tally: jax.Array, index: jax.Array, step_tally: jax.Array) -> jax.Array:
    """`tally` with the step of that index in the call."""
    return tally + step_tally if len(tally) == 1 else tally.at[index].set(step_tally)


def with_step(
    tally: jax.Array, index: jax.Array, phase: Any, parts: Sequence[Table], rows: Callable[[], jax.Array]
) -> jax.Array:
    """`tally` [slots, blocks, columns] with that step of the `phase`, whose arms are in `rows()` [blocks, arms]."""
    schedule = schedule_in_use()

    def with_sums() -> jax.Array:
        written = stored(rows())
        tables = [jnp.dstack(parts)] if schedule.fuses and len(parts[0]) == len(parts[-1]) else parts
        sums = [lookup(*at_step(table, phase.step + index, written)).sum(axis=1) for table in tables]
        return added(tally, index, jnp.hstack(stored(sums)) if len(sums) > 1 else sums[0])

    return schedule.if_needed(phase.measuring, with_sums, lambda: tally) if len(tally) == 1 else with_sums()


def with_ends(tally: jax.Array, ends: Table, first: jax.Array, last: jax.Array) -> jax.Array:
    """With the end terms as further columns of the first slot, given the states [blocks, arms] before and after."""
    change = lookup(ends, stored(first)).sum(axis=1) - lookup(ends, stored(last)).sum(axis=1)
    return jnp.dstack([tally, in_first_slot(change, len(tally))])


def in_first_slot(values: Any, slots: int) -> Any:
    """With a first axis of slots, of which the others are zero."""
    return values * (np.arange(slots) == 0).reshape(-1, *[1] * values.ndim)


def halves(totals: Any) -> Any:
    """[..., 2]: high and low halves, which can be added up much further."""
    return totals.__array_namespace__().stack([totals >> 32, totals & (_HALF - 1)], axis=-1)


def with_carry(total: np.ndarray) -> np.ndarray:
    """The same sum of halves, with the low one back below 2³²."""
    return np.stack([total[..., 0] + (total[..., 1] >> 32), total[..., 1] & (_HALF - 1)], axis=-1)


def from_halves(total: np.ndarray) -> np.ndarray:
    """The number that a sum of halves stands for, as a float."""
    return (total[..., 0] + (total[..., 1] >> 32)) * float(_HALF) + (total[..., 1] & (_HALF - 1))
