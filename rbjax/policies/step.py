"""What a policy is told at each step."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.errors import InputError
from rbjax.sampling import bits, streams
from rbjax.sampling.fusion import Table, at_clock, lookup
from rbjax.sampling.streams import POLICY_STREAMS, Purpose


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Step:
    """One replication at one step. Arrays over arms have `width` entries, the first `arms` of them real.

    `costs` [M·S·A, K] and `limits` [K] are integers in a common unit, so that sums are exact. A cost
    of −1 marks an unavailable action. A restless
    bandit has two limits: on the active arms, and on the passive ones (N − B under `exactly`, else N).

    Example:
        >>> import jax
        >>> environment = rbjax.Environment(rbjax.load("three-state"), arms=5)
        >>> step = environment.context(environment.reset(jax.random.key(0)))
        >>> int(step.budget), int(step.time)
        (2, 0)
    """

    arms: jax.Array
    limits_by_step: Table
    types: jax.Array | None
    keys: jax.Array
    costs: Table
    clock: jax.Array
    width: int = field(metadata={"static": True})
    states: int = field(metadata={"static": True})
    actions: int = field(metadata={"static": True})
    unit_cost: bool = field(metadata={"static": True})

    @property
    def time(self) -> jax.Array:
        """0 at the first `act`, burn-in included."""
        return self.clock.astype(jnp.int32) - 1

    @property
    def limits(self) -> jax.Array:
        """This step's."""
        return at_clock(self.limits_by_step, self.clock)

    @property
    def budget(self) -> jax.Array:
        """This step's B, in a restless bandit."""
        return self.limits[0]

    @property
    def present(self) -> jax.Array:
        """Which entries are real arms. The actions of the others are ignored."""
        return jnp.arange(self.width, dtype=jnp.int32) < self.arms

    def flat(self, states: jax.Array) -> jax.Array:
        """Each arm's index into a table over (kind, state)."""
        return states if self.types is None else self.types * self.states + states

    def rows(self, states: jax.Array, actions: jax.Array) -> jax.Array:
        """Each arm's index into a table over (kind, state, action)."""
        return self.flat(states) * self.actions + actions.astype(jnp.int32)

    def available(self, states: jax.Array, action: int = 1) -> jax.Array:
        """Which entries are real arms that can take that action in their state."""
        return self.present & (lookup(self.costs[:, 0], self.flat(states) * self.actions + action) >= 0)

    def stream(self, number: int) -> jax.Array:
        """The key of one of the policy's random streams."""
        if not 0 <= number < POLICY_STREAMS:
            raise InputError(f"A policy has streams 0 to {POLICY_STREAMS - 1}, not {number}. Use step.key() for more.")
        return self.keys[:, Purpose.POLICY + number]

    def words(self, stream: int = 0) -> jax.Array:
        """A random uint32 for each arm: the same within a step and stream, and independent otherwise."""
        return streams.words(self.stream(stream), self.width, self.clock)

    def uniform(self, stream: int = 0) -> jax.Array:
        """A random float32 in [0, 1) for each arm, from `words`."""
        return (self.words(stream) >> 8).astype(jnp.float32) * 2.0**-24

    def key(self) -> jax.Array:
        """A fresh key for `jax.random`. It uses the second last stream."""
        data = streams.subkey(self.stream(POLICY_STREAMS - 2), self.clock)
        return jax.random.wrap_key_data(data, impl="threefry2x32")

    def activate(self, preferences: list[jax.Array], wanted: jax.Array) -> jax.Array:
        """Actions that activate `wanted` arms, or as near as the limits allow.

        Arms are taken by each mask of `preferences` in turn. Ties are broken at random, by the last stream.
        """
        count = jnp.clip(wanted, self.arms - self.limits[1], self.limits[0])
        chosen = bits.choose(bits.marked(self.present), preferences, count, self.stream(POLICY_STREAMS - 1), self.clock)
        return bits.unpack(chosen, self.width).astype(jnp.int32)

    def top(self, scores: jax.Array, among: jax.Array | None = None) -> jax.Array:
        """Actions that activate the B arms of highest score, ties at random, or as many as there are `among` some.

        Scores are compared as int32 if they are integers, and otherwise as float32.
        """
        if among is None:
            return self.activate(_planes_of(scores), self.budget)
        allowed = bits.marked(among & self.present)
        return self.activate([allowed, *_planes_of(scores)], bits.size(allowed))


def top(scores: jax.Array, count: jax.Array | int, key: jax.Array) -> jax.Array:
    """Selects the arms of highest score, as a pure function. It takes a time that is linear in their number.

    Args:
        scores: One for each arm. They are compared as int32 if they are integers, and otherwise as float32.
        count: How many to select.
        key: A JAX random key, which breaks the ties.

    Returns:
        1 for each arm that is selected, and 0 for the others.

    Example:
        >>> import jax
        >>> rbjax.policies.top(jax.numpy.array([0.5, 2.0, -1.0, 1.0]), 2, jax.random.key(0)).tolist()
        [0, 1, 0, 1]
    """
    scores, words = jnp.asarray(scores), jax.random.bits(key, (2,), jnp.uint32)
    everyone = bits.marked(jnp.ones(len(scores), bool))
    chosen = bits.choose(everyone, _planes_of(scores), jnp.asarray(count), words, jnp.uint32(0))
    return bits.unpack(chosen, len(scores)).astype(jnp.int32)


def _planes_of(scores: jax.Array) -> list[jax.Array]:
    """The masks of the scores' bits, the highest first, in a form whose order is that of unsigned integers."""
    if jnp.issubdtype(scores.dtype, jnp.floating):
        signed = lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.int32)
        scores = jnp.where(signed < 0, -(signed & (2**31 - 1)), signed)
    return list(bits.planes(lax.bitcast_convert_type(scores.astype(jnp.int32), jnp.uint32) ^ jnp.uint32(2**31), 32))
