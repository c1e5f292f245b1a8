"""Discounted rested bandits: one arm is pulled at each step, and the others stand still."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from rbjax import indices, programs
from rbjax.errors import InputError, real_number
from rbjax.estimation.estimates import Estimate, estimate
from rbjax.objectives.settings import Settings
from rbjax.problems import validation
from rbjax.sampling import alias
from rbjax.sampling.streams import replication_keys, threefry

_NEGLIGIBLE = 1e-12
_ARMS_AT_ONCE = 2**15


@dataclass(frozen=True)
class RestedComparison:
    """Total discounted rewards. `difference` is Gittins less myopic, paired by replication.

    Example:
        >>> chains = [[[1, 0], [0, 1]], [[0.5, 0.5], [0, 1]]]
        >>> comparison = rbjax.simulate_rested(chains, rewards=[[1, 1], [0, 3]], discount=0.9)
        >>> round(comparison.myopic.mean, 6)
        10.0
    """

    gittins: Estimate
    myopic: Estimate
    difference: Estimate


def simulate_rested(
    transitions: ArrayLike,
    rewards: ArrayLike,
    discount: float,
    start: ArrayLike | None = None,
    *,
    replications: int = 10_000,
    seed: int = 0,
) -> RestedComparison:
    """Compares the Gittins and myopic rules on a rested bandit. Ties go to the first arm. Runs end where βᵗ < 1e-12.

    Args:
        transitions: [N, S, S]: how each arm moves when it is pulled.
        rewards: [N, S].
        discount: β.
        start: Each arm's state. By default it is 0.
        replications: How many independent runs to make.
        seed: Decides every random draw.

    Returns:
        The total discounted rewards.

    Example:
        >>> chains = [[[1, 0], [0, 1]], [[0.5, 0.5], [0, 1]]]
        >>> comparison = rbjax.simulate_rested(chains, rewards=[[1, 1], [0, 3]], discount=0.9)
        >>> comparison.difference.mean > 0
        True
    """
    settings = Settings.checked(replications=replications, seed=seed)
    discount, r = (real_number("discount", discount, 0, 0.9999, ends="(]"), validation.numeric("rewards", rewards))
    if r.ndim != 2:
        raise InputError(f"rewards has shape {list(r.shape)}, but the layout is [N, S]: one row for each arm.")
    gittins = indices.gittins(transitions, r, discount).values
    first = validation.states("start", np.zeros(len(r)) if start is None else start, len(r), r.shape[1])
    table = alias.alias_table(validation.distributions("transitions", validation.numeric("transitions", transitions)))
    count, steps = settings.replications or 1, math.ceil(math.log(_NEGLIGIBLE) / math.log(discount))
    size = min(count, max(1, _ARMS_AT_ONCE // len(r)))
    batches = (replication_keys(settings.seed, len(r), np.arange(done, done + size)) for done in range(0, count, size))
    scores = np.stack([gittins, r])
    totals = np.hstack([programs.run(_play, scores, keys, table, r, first, discount, steps) for keys in batches])
    totals = totals[:, :count]
    floor = _NEGLIGIBLE * np.abs(r).max() / (1 - discount)
    return RestedComparison(*(estimate(values, floor=floor) for values in (*totals, totals[0] - totals[1])))


class _Game(NamedTuple):
    """Each arm's state and its pulls so far, the `weight` of the next reward, and the `total`."""

    states: Any
    pulls: Any
    weight: Any
    total: Any


def _play(
    scores: jax.Array,
    keys: jax.Array,
    table: jax.Array,
    rewards: jax.Array,
    first: jax.Array,
    discount: float,
    steps: int,
) -> jax.Array:
    """[rules, R]. An arm's n-th pull uses the same word under every rule."""
    arms = jnp.arange(len(first), dtype=jnp.uint32)

    def replicate(score: jax.Array, key: jax.Array) -> jax.Array:
        def pull(_: jax.Array, game: _Game) -> _Game:
            arm = score[arms, game.states].argmax()
            state, word = game.states[arm], threefry(key, arms[arm], game.pulls[arm])[0]
            moved = alias.draw(table, arm * rewards.shape[1] + state, word).astype(game.states.dtype)
            total = game.total + game.weight * rewards[arm, state]
            pulled = arms == arm
            return _Game(jnp.where(pulled, moved, game.states), game.pulls + pulled, game.weight * discount, total)

        return lax.fori_loop(0, steps, pull, _Game(first, jnp.zeros_like(arms), 1.0, 0.0)).total

    return jax.vmap(jax.vmap(replicate, (None, 1)), (0, None))(scores, keys)
