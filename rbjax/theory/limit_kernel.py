"""The ID policy at N = ∞, on the device: a Gaussian bulk that pushes on a fluid tail. docs/limit.md derives it.

Positions and masses are in units of √N arms. The tail is followed at several *levels* of fineness at once, whose cells
lie end to end on one axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

_EXACT = lax.Precision.HIGHEST  # A GPU would otherwise multiply in 10 bits.


class GaussianBulk(NamedTuple):
    """For each kind, over its codes: the `chain` [M, C, C], and square roots of the `first` covariance and the `noise`.

    `loads` [M, C, L] is what each code asks of each of the L limits that bind.
    """

    chain: Any
    first: Any
    noise: Any
    loads: Any


class FluidTail(NamedTuple):
    """A cell holds, for each kind, how far its distribution is from μ.

    `effects` [M, S, columns] takes that to everything that a step needs, and `at_rest` [M, columns] adds μ's own part.
    The columns are, for π and then for each of the J ways of refusing: the next distribution and the worth; and last
    the L loads. The limit l refuses in the way `refusal[l]` [L, J]. `widths` [cells] are the cells' masses, `level_of`
    [cells, levels] marks each one's level, `level_starts` [cells] is the first cell of its level, and `room` [L] is
    what the tail asks of each limit while it is at rest.
    """

    effects: Any
    at_rest: Any
    refusal: Any
    widths: Any
    level_of: Any
    level_starts: Any
    room: Any


class LimitModel(NamedTuple):
    """The controls hinge the bulk's loads at the `knots`, which are in units of the loads' `spreads` [L]."""

    bulk: GaussianBulk
    tail: FluidTail
    spreads: Any
    knots: Any


class Fluctuations(NamedTuple):
    """The `bulk` [M, lanes, C] and the `tail` [M, lanes, cells, S]."""

    bulk: Any
    tail: Any


class LossSums(NamedTuple):
    """The `losses` [lanes, levels], and the `hinges` [lanes, L, knots] of the bulk's loads."""

    losses: jax.Array
    hinges: jax.Array


def advance(
    state: Fluctuations, model: LimitModel, key: jax.Array, clock: jax.Array, steps: jax.Array
) -> tuple[Fluctuations, LossSums]:
    """Runs so many steps from `clock`. At clock 0 the bulk is drawn from its stationary law."""
    bulk, tail, spreads, knots = model

    def step(time: jax.Array, carried: tuple[Fluctuations, LossSums]) -> tuple[Fluctuations, LossSums]:
        state, totals = carried
        normals = jax.random.normal(jax.random.fold_in(key, time), state.bulk.shape, state.bulk.dtype)
        spread = jnp.where(time == 0, bulk.first, bulk.noise)
        counts = jnp.matmul(state.bulk, bulk.chain, precision=_EXACT) + jnp.matmul(normals, spread, precision=_EXACT)
        loads = jnp.einsum("mrc,mcl->rl", counts, bulk.loads, precision=_EXACT)
        moved, losses = _tail_step(state.tail, tail, loads)
        hinges = jnp.maximum((loads / spreads)[..., None] - knots, 0)
        return Fluctuations(counts, moved), LossSums(totals.losses + losses, totals.hinges + hinges)

    lanes = state.bulk.shape[1]
    nothing = LossSums(jnp.zeros((lanes, tail.level_of.shape[1])), jnp.zeros((lanes, len(tail.room), len(knots))))
    return lax.fori_loop(clock, clock + steps, step, (state, nothing))


def _tail_step(deviations: jax.Array, tail: FluidTail, bulk_loads: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The next deviations, and what each level of each lane loses [lanes, levels]."""
    states, (limits, ways) = deviations.shape[-1], tail.refusal.shape
    effects = jnp.einsum("mrgs,msx->mrgx", deviations, tail.effects, precision=_EXACT) + tail.at_rest[:, None, None]
    refused = _refused_shares(effects[..., -limits:].sum(axis=0) * tail.widths[:, None], tail, bulk_loads)
    outcome = effects[..., : states + 1]
    for way in range(ways):
        change = effects[..., (way + 1) * (states + 1) : (way + 2) * (states + 1)]
        outcome = outcome + (refused * tail.refusal[:, way]).max(axis=-1)[..., None] * change
    losses = jnp.matmul(-outcome[..., states].sum(axis=0) * tail.widths, tail.level_of, precision=_EXACT)
    return outcome[..., :states], losses


def _refused_shares(demands: jax.Array, tail: FluidTail, bulk_loads: jax.Array) -> jax.Array:
    """[lanes, cells, L]: the share of each cell that lies past each limit's cut, given what each cell `demands`."""
    before = jnp.cumsum(demands, axis=1) - demands
    left = (tail.room - bulk_loads)[:, None] - (before - before[:, tail.level_starts])
    return jnp.where(left < 0, 1, jnp.where(left >= demands, 0, 1 - left / jnp.where(demands > 0, demands, 1)))
