"""What is measured: reward, budget use, and terms of mean zero that serve as control variates.

For any h, the sum of Ph(Sₜ, Aₜ) − h(Sₜ₊₁) has mean zero under every policy. It is the sum of Ph − h over the
steps, plus h at the first state, less h after the last. Here h solves Poisson's equation under the single-arm
policy, once for the reward and once for each cost. Features are added up as integers, so that no total
depends on the order of its terms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.problems.model import Problem
from rbjax.relaxation.chains import Factored, generator, under
from rbjax.sampling.fusion import Table, is_staging, lookup, stage

# 32 arms × (1,000 steps + 2 ends) × 2⁴⁸ fits in an int64.
FEATURE_BITS = 48
LONGEST_CHUNK = 1000
_LIMB = 2**32
_VECTOR = 4  # Features that fill a vector register. More than that in one sum are added one by one.


class Features(NamedTuple):
    """F features: the reward, the K costs, and a control for each. They count in `unit` [F].

    `tables` are side by side [M·S·A + 1, F], and `ends` [M·S + 1, F/2] is h. Last rows are zero, for padding.
    """

    tables: tuple[np.ndarray, ...]
    ends: np.ndarray
    unit: np.ndarray

    @classmethod
    def of(cls, problem: Problem, policy: np.ndarray) -> "Features":
        payoffs = np.stack([problem.r, *problem.c], axis=-1)
        values = Factored.of(under(policy, problem.P)).solve(under(policy, payoffs))[1]
        change = generator(problem.P).reshape(problem.types, -1, problem.states) @ values
        payoffs, change, values = (array.reshape(-1, payoffs.shape[-1]) for array in (payoffs, change, values))
        largest = [np.abs(array).max(axis=0) for array in (payoffs, change, values)]
        exponents = np.frexp(np.concatenate([largest[0], np.maximum(*largest[1:])]))[1]
        unit = np.ldexp(1.0, np.maximum(exponents, -900) - FEATURE_BITS)
        real = [*payoffs.T, *change.T]
        columns = [slice(first, first + _VECTOR) for first in range(0, len(real), _VECTOR)]
        tables = tuple(_counted(np.transpose(real[part]), unit[part]) for part in columns)
        return cls(tables, _counted(values, unit[len(largest[0]) :]), unit)

    def of_counts(self, visits: np.ndarray, leaving: np.ndarray) -> np.ndarray:
        """[R, F], from `visits` [R, M·S·A] and the first less the last counts by state."""

        def product(counts: np.ndarray, table: np.ndarray) -> np.ndarray:
            # A matrix product's rounding would depend on R.
            counts = np.ascontiguousarray(counts, float)
            return np.stack([(counts * column).sum(axis=1) for column in table[:-1].T], axis=1)

        totals = product(visits, np.hstack(self.tables))
        totals[:, self.ends.shape[1] :] += product(leaving, self.ends)
        return totals * self.unit


def _counted(real: np.ndarray, unit: np.ndarray) -> np.ndarray:
    table = np.zeros((len(real) + 1, len(unit)), np.int64)
    table[:-1] = np.rint(real / unit)
    return table


def tally(totals: jax.Array, tables: Any, rows: Callable[[], jax.Array], measuring: jax.Array) -> jax.Array:
    """Adds to `totals` [blocks, F] the features of `rows()` [blocks, arms of a block]."""

    def added() -> jax.Array:
        index = stage(rows())
        sums = [_block_sums(table, index) for table in tables]
        return totals + (jnp.hstack(stage(sums)) if len(sums) > 1 else sums[0])

    # A branch would stall a GPU.
    return jax.lax.cond(measuring, added, lambda: totals) if is_staging() else added()


def with_ends(totals: jax.Array, ends: Table, first: jax.Array, last: jax.Array) -> jax.Array:
    """Completes the controls in `totals`, given the states [blocks, arms of a block] before and after."""
    change = _block_sums(ends, stage(first)) - _block_sums(ends, stage(last))
    return totals + jnp.pad(change, [(0, 0), (ends.shape[1], 0)])


def _block_sums(table: Table, index: jax.Array) -> jax.Array:
    return lookup(table, index).sum(axis=1)


def limbs(totals: Any) -> Any:
    """[..., 2]: high and low halves, which can be added up much further."""
    return totals.__array_namespace__().stack([totals >> 32, totals & (_LIMB - 1)], axis=-1)


def add_limbs(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    total = total + more
    carry = total[..., 1] >> 32
    return total + carry[..., None] * [1, -_LIMB]


def from_limbs(total: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return (total[..., 0] * float(_LIMB) + total[..., 1]) * unit
