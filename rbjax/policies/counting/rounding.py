"""From shares of arms to whole arms, in one lane."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.problems.model import BUDGET_ALLOWANCE
from rbjax.sampling.fusion import stored

_PAIRWISE_STATES = 64
# In arms: what is whole but for rounding error must not be rounded down.
NEARLY_WHOLE = 1e-4


def largest_remainder(shares: jax.Array, total: jax.Array) -> jax.Array:
    """Whole numbers near `shares` [up to 8,192] that add up to `total`. Equal remainders favour the first."""
    whole = jnp.floor(shares)
    # Coarse remainders with the state's number below them: no ties, and no dependence on the last bits.
    remainders = jnp.round((shares - whole) * 2**17).astype(jnp.int32)
    order = stored(remainders * 2**13 - jnp.arange(len(shares), dtype=jnp.int32))
    if len(shares) <= _PAIRWISE_STATES:  # XLA's sort is slow on short rows.
        ahead = sum((other > order).astype(jnp.int32) for other in order)
    else:
        ahead = len(shares) - 1 - jnp.searchsorted(jnp.sort(order), order)
    return whole + (ahead < total - whole.sum())


def in_proportion(counts: jax.Array, total: jax.Array) -> jax.Array:
    """`total` of these arms, in whole numbers and as nearly as can be in their proportions."""
    return largest_remainder(counts * (total / jnp.maximum(counts.sum(), 1)), total)


def rounded_down(wanted: jax.Array, counts: jax.Array) -> jax.Array:
    """[classes, A] in whole arms: `wanted` rounded down for every action but 0, which takes the rest of `counts`."""
    acting = jnp.floor(jnp.maximum(wanted[:, 1:], 0) + NEARLY_WHOLE)
    acting = jnp.diff(jnp.minimum(jnp.cumsum(acting, axis=1), counts[:, None]), axis=1, prepend=0)
    return jnp.concatenate([(counts - acting.sum(axis=1))[:, None], acting], axis=1)


def rounded_activity(wanted: jax.Array, counts: jax.Array, budget: jax.Array) -> jax.Array:
    """How many of each of `counts` are active in a restless bandit: the `wanted`, by largest remainder."""
    active = jnp.clip(wanted, 0, counts)
    return largest_remainder(active, jnp.minimum(jnp.floor(active.sum() + 0.5 + NEARLY_WHOLE), budget))


def granted(requests: jax.Array, costs: Any, limits: jax.Array, *, whole: bool = True) -> jax.Array:
    """How many of each of `requests` [count], with `costs` [count, K], fit the limits when they are served in turn."""

    def serve(room: jax.Array, request: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        asked, cost = request
        fitting = room / jnp.where(cost > 0, cost, 1)
        given = jnp.clip(jnp.where(cost > 0, jnp.floor(fitting) if whole else fitting, asked).min(), 0, asked)
        return room - given * cost, given

    return lax.scan(serve, limits * BUDGET_ALLOWANCE, (requests, jnp.asarray(costs, requests.dtype)))[1]


def solved_set(solution: jax.Array, everyone: jax.Array) -> jax.Array:
    """The whole arms of a set that a cone program chose from `everyone`.

    Its solver is accurate to about 1e-8 of them.
    """
    return jnp.minimum(jnp.floor(solution + NEARLY_WHOLE + 1e-7 * everyone.sum()), everyone)
