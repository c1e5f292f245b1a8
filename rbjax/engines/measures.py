"""What is measured: reward, budget use, and terms of mean zero that serve as control variates.

For any h, the sum of Ph(Sₜ, Aₜ) − h(Sₜ₊₁) has mean zero under every policy. It is the sum of Ph − h over the
steps, plus h at the first state, less h after the last. Here h solves Poisson's equation under the single-arm
policy, once for each *payoff*: the reward, and each cost. Features are added up as integers, so that no total
depends on the order of its terms. A payoff with outsized entries is split into bands, each with its own unit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.problems.magnitudes import bands
from rbjax.problems.model import Problem
from rbjax.relaxation.chains import Factored, generator, under
from rbjax.sampling.fusion import Table, is_staging, lookup, stage

# 32 arms × (1,000 steps + 2 ends) × 2⁴⁸ fits in an int64.
FEATURE_BITS = 48
LONGEST_CHUNK = 1000
_LIMB = 2**32
_VECTOR = 4  # Features that fill a vector register. More than that in one sum are added one by one.


class PoissonSolution(NamedTuple):
    """For each band: its `payoffs` [M, S, A, B], its h as `values` [M, S, B], and Ph − h as `drift` [M, S, A, B].

    `payoff_of` [B] says which payoff a band is part of. The ordinary bands come first, in the order of the payoffs.
    `stationary` [M, S] holds the stationary distribution of every recurrent class.
    """

    payoffs: np.ndarray
    values: np.ndarray
    drift: np.ndarray
    payoff_of: np.ndarray
    stationary: np.ndarray

    @classmethod
    def of(cls, problem: Problem, policy: np.ndarray) -> "PoissonSolution":
        payoffs, payoff_of = banded_payoffs(problem)
        ordinary = 1 + len(problem.c)
        factored, means = Factored.of(under(policy, problem.P)), under(policy, payoffs)
        values = factored.solve(means[..., :ordinary])[1]
        if len(payoff_of) > ordinary:
            values = np.concatenate([values, factored.solve_sparse(means[..., ordinary:])[1]], axis=-1)
        drift = generator(problem.P).reshape(problem.types, -1, problem.states) @ values
        return cls(payoffs, values, drift.reshape(payoffs.shape), payoff_of, factored.stationary())

    def at(self, step: int) -> "PoissonSolution":
        """In the long run, every step has the same."""
        return self

    def of_reward(self) -> np.ndarray:
        """[M, S]: the reward's h."""
        return fold(self.values, self.payoff_of)[..., 0]

    def features(self, step: int) -> "Features":
        """The integer tables of all that engines add up."""
        count = len(self.payoff_of)
        payoffs, drift, values = (each.reshape(-1, count) for each in (self.payoffs, self.drift, self.values))
        unit = np.r_[unit_for(payoffs), unit_for(np.vstack([drift, values]))]
        tables = integer_tables(np.hstack([payoffs, drift]), unit)
        return Features(tables, _counted(values, unit[count:]), unit, self.payoff_of)

    def folded(self) -> "PoissonSolution":
        """The same with one band for each payoff."""
        payoffs, values, drift = (fold(array, self.payoff_of) for array in (self.payoffs, self.values, self.drift))
        return PoissonSolution(payoffs, values, drift, np.arange(payoffs.shape[-1]), self.stationary)


def banded_payoffs(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The `payoffs` and `payoff_of` of a `PoissonSolution`."""
    split = [bands(payoff) for payoff in (problem.r, *problem.c)]
    outsized = [(number, band) for number, parts in enumerate(split) for band in parts[1:]]
    payoffs = np.stack([parts[0] for parts in split] + [band for _, band in outsized], axis=-1)
    return payoffs, np.array([*range(len(split)), *(number for number, _ in outsized)])


def fold(banded: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Adds each column of `banded` [..., B] into the column that `targets` [B] names."""
    if len(targets) == targets.max() + 1:
        return banded
    return np.stack([banded[..., targets == target].sum(axis=-1) for target in range(targets.max() + 1)], axis=-1)


class Totals(NamedTuple):
    """Over the arms and the steps of a phase: the `features` [R, F], and the `extras` [R, X].

    Those are the end terms h(first state) − h(last state) of each payoff, and then any controls of the engine's own.
    """

    features: np.ndarray
    extras: np.ndarray


class Features(NamedTuple):
    """The columns that engines add up: the B bands of the payoffs, and then a control for each. They count in `unit`.

    `tables` are side by side [M·S·A + 1, 2B], and `ends` [M·S + 1, B] is h. Last rows are zero, for padding.
    A timed problem has no end terms, so its `ends` has no columns. `payoff_of` [B] is as in `PoissonSolution`.
    """

    tables: tuple[np.ndarray, ...]
    ends: np.ndarray
    unit: np.ndarray
    payoff_of: np.ndarray

    @property
    def feature_of(self) -> np.ndarray:
        """[2B]: folds the columns into the F features: the reward, the K costs, and a control for each."""
        return np.concatenate([self.payoff_of, self.payoff_of + self.payoff_of.max() + 1])

    @property
    def is_banded(self) -> bool:
        return len(self.feature_of) > self.feature_of.max() + 1

    @property
    def ordinary_unit(self) -> np.ndarray:
        """[F]: the unit of each feature's ordinary band."""
        return self.unit[np.unique(self.feature_of, return_index=True)[1]]

    @property
    def tally_columns(self) -> int:
        """The columns of the tables, and then the end terms."""
        return len(self.unit) + self.ends.shape[1]

    def of_counts(self, visits: np.ndarray, leaving: np.ndarray) -> Totals:
        """From `visits` [R, M·S·A] and the first less the last counts by state."""

        def product(counts: np.ndarray, table: np.ndarray) -> np.ndarray:
            # A matrix product's rounding would depend on R.
            counts = np.ascontiguousarray(counts, float)
            sums = [(counts * column).sum(axis=1) for column in table[:-1].T]
            return np.reshape(sums, (-1, len(counts))).T

        totals, ends = product(visits, np.hstack(self.tables)), product(leaving, self.ends)
        totals[:, self._ended] += ends
        return self._folded(totals, ends)

    def of_limbs(self, tally: np.ndarray) -> Totals:
        """From the sums [R, `tally_columns`, 2]."""
        totals, ends = tally[:, : len(self.unit)].copy(), tally[:, len(self.unit) :]
        totals[:, self._ended] += ends
        return self._folded(from_limbs(totals), from_limbs(ends))

    @property
    def _ended(self) -> slice:
        """The columns of the controls that have end terms."""
        return slice(len(self.unit) - self.ends.shape[1], None)

    def _folded(self, totals: np.ndarray, ends: np.ndarray) -> Totals:
        extras = fold(ends * self.unit[self._ended], self.payoff_of) if ends.shape[1] else ends
        return Totals(fold(totals * self.unit, self.feature_of), extras)


def unit_for(real: np.ndarray) -> np.ndarray:
    """For each column: the power of two in which its entries have at most `FEATURE_BITS` bits."""
    largest = np.array([np.abs(column).max() for column in real.T])
    return np.ldexp(1.0, np.maximum(np.frexp(largest)[1], -900) - FEATURE_BITS)


def integer_tables(real: np.ndarray, unit: np.ndarray) -> tuple[np.ndarray, ...]:
    """The columns of `real` in their `unit`, as the `tables` of `Features`."""
    columns = [slice(first, first + _VECTOR) for first in range(0, len(unit), _VECTOR)]
    return tuple(_counted(real[:, part], unit[part]) for part in columns)


def _counted(real: np.ndarray, unit: np.ndarray) -> np.ndarray:
    table = np.zeros((len(real) + 1, len(unit)), np.int64)
    table[:-1] = np.rint(real / unit)
    return table


def tally(totals: jax.Array, tables: Any, rows: Callable[[], jax.Array], measuring: jax.Array) -> jax.Array:
    """Adds to `totals` [blocks, F] the features of `rows()` [blocks, arms of a block]."""

    def added() -> jax.Array:
        index = stage(rows())
        sums = [_block_sums(table, index) for table in (tables if is_staging() else [jnp.hstack(tables)])]
        return totals + (jnp.hstack(stage(sums)) if len(sums) > 1 else sums[0])

    # A branch would stall a GPU.
    return jax.lax.cond(measuring, added, lambda: totals) if is_staging() else added()


def with_ends(totals: jax.Array, ends: Table, first: jax.Array, last: jax.Array) -> jax.Array:
    """`totals` with the end terms as further columns, given the states [blocks, arms of a block] before and after."""
    change = _block_sums(ends, stage(first)) - _block_sums(ends, stage(last))
    return jnp.hstack([totals, change])


def _block_sums(table: Table, index: jax.Array) -> jax.Array:
    return lookup(table, index).sum(axis=1)


def limbs(totals: Any) -> Any:
    """[..., 2]: high and low halves, which can be added up much further."""
    return totals.__array_namespace__().stack([totals >> 32, totals & (_LIMB - 1)], axis=-1)


def carried(total: np.ndarray) -> np.ndarray:
    """The same sum of limbs, with the low one back below 2³²."""
    return np.stack([total[..., 0] + (total[..., 1] >> 32), total[..., 1] & (_LIMB - 1)], axis=-1)


def from_limbs(total: np.ndarray) -> np.ndarray:
    """The number that a sum of limbs stands for, as a float."""
    return (total[..., 0] + (total[..., 1] >> 32)) * float(_LIMB) + (total[..., 1] & (_LIMB - 1))
