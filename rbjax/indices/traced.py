"""The sweep of `sweep.py` as a loop of known length in JAX, so that it can be compiled, mapped and differentiated.

A state's index is a/b under the policy that is optimal at that price, and each switch changes a and b by rank one. So
the derivative of the loop is that of the index, and no search is unrolled.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.errors import InputError, real_number
from rbjax.indices import sweep
from rbjax.indices.chains import Indices
from rbjax.problems import layout

# In units of the precision in use: a smaller slope is zero, and closer prices are the same.
_NOISE, _TIE = 64, 512
_LARGEST_MISS = 0.005
# One turns it passive. The others allow for states that begin passive, or that tie and turn back at the same price.
_TURNS_PER_STATE = 3

jax.tree_util.register_dataclass(Indices, ["values", "indexable", "breaking_state"], ["message"])


class _Progress(NamedTuple):
    """One arm's policy as in `sweep._Policies`, and what is known so far as in `sweep._Findings`."""

    X: jax.Array
    advantages: jax.Array
    signs: jax.Array
    price: jax.Array
    values: jax.Array
    has_acted: jax.Array
    settled: jax.Array
    breaking: jax.Array


def whittle(transitions: Any, rewards: Any, discount: Any, axes: str | None) -> Indices:
    """`chains.whittle`, where any of the first three is traced."""
    if not isinstance(discount, jax.core.Tracer) and real_number("discount", discount, 0, 1, ends="(]") == 1:
        raise InputError(
            "Under jit, vmap or grad an index needs a discount below 1, such as discount=0.99. The long-run average "
            "cannot be traced, since it may need more digits than floats have."
        )
    P, r = _arms(transitions, rewards, axes)
    batch = P.shape[:-3]
    found = _of_arms(P.reshape(-1, *P.shape[-3:]), r.reshape(-1, *r.shape[-2:]), jnp.asarray(discount, P.dtype))
    return Indices(*(each.reshape(batch + each.shape[1:]) for each in found))


def _arms(transitions: Any, rewards: Any, axes: str | None) -> tuple[jax.Array, jax.Array]:
    """[..., S, 2, S] and [..., S, 2], in the precision in use."""
    P, r = jnp.asarray(transitions, float), jnp.asarray(rewards, float)
    layout.require_shape(P.shape[-3:], layout.name_of(axes), typed=False, actions=2)
    if axes is None and P.shape[-3:] == (2, 2, 2) and not layout.is_settled(transitions):
        raise InputError(
            'transitions has two states, so it can be read in two ways. Give axes="sas" if it is '
            'transitions[s][a][s\'], or axes="ass" if it is one matrix for each action.'
        )
    P = jnp.moveaxis(P, layout.AXES[layout.name_of(axes)], layout.AXES["sas"])
    if r.shape not in (shapes := (P.shape[:-1], P.shape[-3:-1])):
        wanted = " or ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
        raise InputError(
            f"rewards has shape {list(r.shape)}, but under jit, vmap or grad it must be {wanted}: rewards[s][a]."
        )
    return P, jnp.broadcast_to(r, P.shape[:-1])


@jax.jit
@partial(jax.vmap, in_axes=(0, 0, None))
def _of_arms(P: jax.Array, r: jax.Array, discount: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Each arm's indices, whether they exist, and its breaking state or −1."""
    is_row = (P >= 0).all(axis=-1) & (jnp.abs(P.sum(axis=-1) - 1) <= _LARGEST_MISS)
    is_valid = (is_row | (r == -np.inf)).all() & (r < np.inf).all() & (r[:, 0] > -np.inf).all()
    last = _swept(P, r, discount)
    has_indices = is_valid & (discount > 0) & (discount < 1) & (last.breaking < 0) & (last.signs < 0).all()
    return jnp.where(has_indices | (r[:, 1] == -np.inf), last.values, np.nan), has_indices, last.breaking


def _swept(P: jax.Array, r: jax.Array, discount: jax.Array) -> _Progress:
    can_act = r[:, 1] != -np.inf
    P, r = jnp.where(can_act[:, None, None], P, P[:, :1]), jnp.where(can_act[:, None], r, r[:, :1])
    # Indices do not change when a constant is added to all rewards.
    r -= lax.stop_gradient(r.ravel()[jnp.abs(r).argmin()])
    # A card would otherwise multiply with ten bits.
    with jax.default_matmul_precision("highest"):
        X = _sensitivities(P / P.sum(axis=-1, keepdims=True), discount)
        advantages, never = sweep.first_advantages(jnp, X, r, can_act, 1.0), jnp.zeros_like(can_act)
        lowest = jnp.full(len(P), -np.inf, P.dtype)
        first = _Progress(X, advantages, jnp.where(can_act, 1, -1), lowest[0], lowest, never, never, jnp.array(-1))
        return lax.scan(lambda each, _: (_turned(each, r), None), first, length=_TURNS_PER_STATE * len(P))[0]


def _sensitivities(P: jax.Array, discount: jax.Array) -> jax.Array:
    """X = β(P₁ − P₀)(I − βP₁)⁻¹. A column of ones leaves it as it is, and keeps the matrix far from singular."""
    matrix = (jnp.eye(len(P), dtype=P.dtype) - discount * P[:, 1]).at[:, 0].add(1)
    return jnp.linalg.solve(matrix.T, discount * (P[:, 1] - P[:, 0]).T).T


def _turned(now: _Progress, r: jax.Array) -> _Progress:
    """After switching the state whose advantage changes sign first, if any does."""
    precision = jnp.finfo(now.X.dtype).eps
    turning, crossings = sweep.crossings(jnp, now.signs, now.advantages, _NOISE * precision)
    # First of all, it finds the best policy at a price of −∞.
    is_wrong = (now.price == -np.inf) & (now.signs * now.advantages[1] < -_NOISE * precision)
    state = jnp.where(is_wrong.any(), is_wrong.argmax(), crossings.argmin())
    rises = turning[state] & ~is_wrong.any()
    price = jnp.where(rises, crossings[state], now.price)
    # The largest reward would not do for the size, since it may be a penalty that is never paid.
    tie = _TIE * precision * (jnp.abs(r.max(axis=1)).max() + jnp.abs(price))
    lasted = ~is_wrong.any() & (~rises | (price - now.price > tie))
    has_acted = now.has_acted | ((now.signs > 0) & ~is_wrong.any())
    settled = now.settled | ((now.signs < 0) & has_acted & lasted)
    is_back = lasted & settled & (now.signs > 0)
    is_switched = (rises | is_wrong.any()) & (jnp.arange(len(r)) == state)
    signs = jnp.where(is_switched, -now.signs, now.signs)
    X, advantages = _switched(now, state, is_switched.any())
    # Working a out afresh drops the rounding error of a penalty. Its derivative is the same, and needs less memory.
    afresh = lax.stop_gradient(sweep.levels(X, r, jnp.where(signs > 0, r[:, 1], r[:, 0])))
    advantages = advantages.at[0].set(afresh + (advantages[0] - lax.stop_gradient(advantages[0])))
    values = jnp.where(is_switched & rises & ~settled, price, now.values)
    breaking = jnp.where((now.breaking < 0) & is_back.any(), is_back.argmax(), now.breaking)
    return _Progress(X, advantages, signs, price, values, has_acted, settled, breaking)


def _switched(now: _Progress, state: jax.Array, moving: jax.Array) -> tuple[jax.Array, jax.Array]:
    """X and the advantages after that state has switched, if it is `moving`."""
    column = now.X[:, state]
    scaled = jnp.where(moving, column, 0) / jnp.where(moving, now.signs[state] + column[state], 1)
    return now.X - scaled[:, None] * now.X[state], now.advantages - scaled * now.advantages[:, state, None]
