"""What is measured: reward, budget use, and terms of mean zero that serve as control variates.

For any h, the sum of Ph(Sₜ, Aₜ) − h(Sₜ₊₁) has mean zero under every policy. Here h solves Poisson's
equation under the single-arm policy, once for the reward and once for each cost. A window's first step
contributes only Ph and its last only −h. Features are added up as integers, so that no total depends on
the order of its terms.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.problems.model import Problem
from rbjax.relaxation.chains import Factored, generator, under
from rbjax.sampling.fusion import is_staging, lookup, stage

# 32 arms × 512 steps × 2⁴⁸ fits in an int64.
FEATURE_BITS = 48
LONGEST_CHUNK = 512
_LIMB = 2**32


class Features(NamedTuple):
    """`table` [M·S·A + 1, F] counts in `unit` [F]. Its last row is zero, for padding."""

    table: np.ndarray
    unit: np.ndarray


def relative_values(problem: Problem, policy: np.ndarray) -> np.ndarray:
    """h [M, S, 1 + K]."""
    values = Factored.of(under(policy, problem.P)).solve(under(policy, _payoffs(problem)))[1]
    return values - (values.max(axis=1, keepdims=True) + values.min(axis=1, keepdims=True)) / 2


def features(problem: Problem, values: np.ndarray, opens: bool, closes: bool) -> Features:
    """The reward, the K costs and their 1 + K controls, for a step that may open or close a window."""
    payoffs = _payoffs(problem)
    rates = generator(problem.P).reshape(problem.types, -1, problem.states)
    change = 0 if closes else (rates @ values).reshape(payoffs.shape)
    controls = np.broadcast_to(change + (int(opens) - int(closes)) * values[:, :, None], payoffs.shape)
    real = np.concatenate([payoffs, controls], axis=-1).reshape(problem.r.size, -1)
    unit = np.ldexp(1.0, np.maximum(np.frexp(np.abs(real).max(axis=0))[1], -900) - FEATURE_BITS)
    table = np.zeros((len(real) + 1, len(unit)), np.int64)
    table[:-1] = np.rint(real / unit)
    return Features(table, unit)


def _payoffs(problem: Problem) -> np.ndarray:
    return np.stack([problem.r, *problem.c], axis=-1)


def tally(
    totals: jax.Array, table: jax.Array, rows: Callable[[], jax.Array], measuring: jax.Array
) -> jax.Array:
    """Adds to `totals` [blocks, F] the features of `rows()` [blocks, arms of a block]."""
    if not is_staging():  # A branch would stall a GPU, and a sum written out fuses with its neighbours.
        return totals + sum(lookup(table, lane) for lane in rows().T)
    # Four features fill a vector register. More than that in one sum are added one by one.
    parts = stage([table[:, first : first + 4] for first in range(0, table.shape[1], 4)])

    def added() -> jax.Array:
        index = stage(rows())
        return totals + jnp.hstack([stage(lookup(part, index).sum(axis=1)) for part in parts])

    return jax.lax.cond(measuring, added, lambda: totals)


def limbs(totals: Any) -> Any:
    """[..., 2]: high and low halves, which can be added up much further."""
    return totals.__array_namespace__().stack([totals >> 32, totals & (_LIMB - 1)], axis=-1)


def add_limbs(total: np.ndarray, more: np.ndarray) -> np.ndarray:
    total = total + more
    carry = total[..., 1] >> 32
    return total + carry[..., None] * [1, -_LIMB]


def from_limbs(total: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return (total[..., 0] * float(_LIMB) + total[..., 1]) * unit


def from_visits(visits: np.ndarray, features: Features) -> np.ndarray:
    """The totals [R, F] of `visits` [R, rows]. A matrix product's rounding would depend on R."""
    visits = np.ascontiguousarray(visits, float)
    return (
        np.stack([(visits * column).sum(axis=1) for column in features.table[:-1].T], axis=1) * features.unit
    )
