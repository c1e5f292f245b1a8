"""Binomial and hypergeometric draws in float64, for counts up to billions. Arrays are [draws, lanes].

Each is the quantile of one uniform number, so no draw is ever retried, and a CPU and a GPU run the same code. A law of
large variance has a `series`. Any other is *walked*: its masses are added up from zero. Either way the law is within
2⁻³² of the true one in total variation.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.sampling import series, special
from rbjax.sampling.fusion import lookup, stored
from rbjax.sampling.streams import word_pairs
from rbjax.schedule import schedule_in_use

_TERMS_IN_A_TURN, _MOST_TURNS = 8, 24
_INVERSES = 1 / np.arange(1.0, _MOST_TURNS * _TERMS_IN_A_TURN + 1).reshape(-1, _TERMS_IN_A_TURN)


class Source(NamedTuple):
    """The random words of one step, with a `key` [2, lanes] for each lane. Draws are numbered from the `offset`."""

    key: jax.Array
    step: jax.Array
    offset: Any = 0

    def uniforms(self, numbers: jax.Array) -> jax.Array:
        """[draws, lanes]: odd multiples of 2⁻⁵³, for the draws with these `numbers`."""
        high, low = word_pairs(self.key, numbers.astype(jnp.uint32)[:, None] + jnp.uint32(self.offset), self.step)
        # The bits of a number from 1 to 2.
        bits = (high.astype(jnp.uint64) << 20) | (low >> 12) | np.float64(1).view(np.uint64)
        return stored(lax.bitcast_convert_type(bits, jnp.float64) - (1 - 2.0**-53))


def binomial(uniform: jax.Array, trials: jax.Array, chance: jax.Array) -> jax.Array:
    """The number of successes in `trials`. A `chance` [draws, 1] is the same in all lanes."""
    drawn = _quantile(uniform, _Binomial(trials, stored(jnp.maximum(jnp.minimum(chance, 1 - chance), 0))))
    return jnp.where(chance > 0.5, trials - drawn, drawn)


def hypergeometric(uniform: jax.Array, good: jax.Array, bad: jax.Array, sample: jax.Array) -> jax.Array:
    """The number of good items among `sample` drawn without replacement."""
    total = good + bad
    rarer, fewer = jnp.minimum(good, bad), jnp.minimum(sample, total - sample)
    drawn = _quantile(uniform, stored(_Hypergeometric(rarer, fewer, total, 1 / jnp.maximum(total, 1))))
    drawn = jnp.where(fewer < sample, rarer - drawn, drawn)
    return jnp.where(good > bad, sample - drawn, drawn)


class _Binomial(NamedTuple):
    """With p at most ½. If it is walked, its mean is below 72, and less than 1e-13 of it lies past the last turn."""

    trials: jax.Array
    p: jax.Array

    def turns(self) -> int:
        return 15

    def top(self) -> jax.Array:
        return self.trials

    def mean(self) -> jax.Array:
        return self.trials * self.p

    def shares(self) -> tuple[Any, Any]:
        """Of the items: those that are good, and those that are taken."""
        return self.p, 0.0

    def log_mass_at_zero(self) -> jax.Array:
        return self.trials * stored(jnp.log1p(-self.p))

    def ratios(self, first: jax.Array, inverses: jax.Array) -> list[jax.Array]:
        """Each mass over the one before, from the value after the `first` on. `inverses` are those of the values."""
        odds = stored(self.p / (1 - self.p))
        scaled = (self.trials + 1) * odds
        return [scaled * inverse - odds for inverse in inverses]


class _Hypergeometric(NamedTuple):
    """The same, with at most half of the `total` `good`, and at most half `taken`. A walked mean is below 144."""

    good: jax.Array
    taken: jax.Array
    total: jax.Array
    one_item: jax.Array  # As a share of them all.

    def turns(self) -> int:
        return _MOST_TURNS

    def top(self) -> jax.Array:
        return jnp.minimum(self.good, self.taken)

    def mean(self) -> jax.Array:
        return self.good * self.taken * self.one_item

    def shares(self) -> tuple[Any, Any]:
        return self.good * self.one_item, self.taken * self.one_item

    def log_mass_at_zero(self) -> jax.Array:
        tops = stored(jnp.stack([self.total - jnp.maximum(self.good, self.taken), self.total]))
        return jnp.subtract(*stored(special.log_falling(tops, self.top(), self.total)))

    def ratios(self, first: jax.Array, inverses: jax.Array) -> list[jax.Array]:
        good, taken, neither = self.good - first, self.taken - first, self.total - self.good - self.taken + first
        return [(good - k) * (taken - k) * inverse / (neither + (k + 1)) for k, inverse in enumerate(inverses)]


_Law = _Binomial | _Hypergeometric


def _variance(law: _Law) -> jax.Array:
    """As the series takes it: for a hypergeometric law, a little less than the true one."""
    p, r = law.shares()
    return law.mean() * ((1 - p) * (1 - r))


def _quantile(uniform: jax.Array, law: _Law) -> jax.Array:
    """A CPU leaves out a method that no lane needs.

    Each lane has one number as its *remainder*, since XLA would do the work again for a second. While it is positive,
    it is the uniform less the masses that have been passed. Once the draw is known, it is minus that.
    """
    if_needed, orders = schedule_in_use().if_needed, series.orders_needed(_variance(law))
    order = stored(orders).max()

    def by_series() -> jax.Array:
        w = stored(series.normal(uniform))
        long, short = (partial(_by_series, uniform, w, law, each) for each in (series.ORDER, series.LOW_ORDER))
        return if_needed(order > series.LOW_ORDER, long, short)

    remainder = if_needed(order > 0, by_series, lambda: _unsettled(uniform, law))
    remainder = if_needed((remainder > 0).any(), lambda: _walked(remainder, law), lambda: remainder)
    # Rounding can leave the masses short of a uniform within 1e-12 of 1. The draw is then the walk's last value.
    drawn = jnp.where(remainder > 0, law.turns() * _TERMS_IN_A_TURN, jnp.abs(remainder))
    return jnp.where(drawn > law.top(), law.top(), drawn)


def _unsettled(uniform: jax.Array, law: _Law) -> jax.Array:
    return jnp.where(law.mean() > 0, uniform, 0)


def _by_series(uniform: jax.Array, w: jax.Array, law: _Law, order: int) -> jax.Array:
    """Settles the draws that the series' error could not change."""
    # The absolute value keeps the mean's product from fusing with a sum, which only some devices would do.
    mean, variance = jnp.abs(law.mean()), _variance(law)
    beyond = series.deviation(w, variance, *law.shares(), order) + (mean - jnp.floor(mean) + 0.5)
    drawn, is_settled = jnp.floor(mean) + jnp.floor(beyond), variance >= series.LEAST_VARIANCE
    if order == series.ORDER:
        is_settled &= jnp.abs(beyond - jnp.floor(beyond) - 0.5) + series.most_error(w, variance) <= 0.5
    return jnp.where(is_settled, jnp.where(drawn > 0, -drawn, 0), _unsettled(uniform, law))


class _Walk(NamedTuple):
    """After so many `turns`, the mass of the next value and the remainder, as the parts of one complex `pair`."""

    turns: jax.Array
    pair: jax.Array


def _walked(remainder: jax.Array, law: _Law) -> jax.Array:
    """Settles the rest, at the first value at which the masses pass the uniform."""

    def turn(walk: _Walk) -> _Walk:
        mass, left, first = walk.pair.real, walk.pair.imag, walk.turns * float(_TERMS_IN_A_TURN)
        passed = jnp.zeros_like(left)
        for count, ratio in enumerate(law.ratios(first, stored(lookup(_INVERSES, walk.turns))), 1):
            left, mass = left - mass, mass * ratio
            passed = jnp.where(left > 0, count, passed)
        further = jnp.where(left > 0, left, -(first + passed))
        return _Walk(walk.turns + 1, lax.complex(mass, jnp.where(walk.pair.imag > 0, further, walk.pair.imag)))

    def goes_on(walk: _Walk) -> jax.Array:
        return (walk.pair.imag > 0).any() & (walk.turns < law.turns())

    start = _Walk(jnp.int32(0), lax.complex(jnp.exp(law.log_mass_at_zero()), remainder))
    return schedule_in_use().repeat(goes_on, turn, start, law.turns(), unroll=law.turns()).pair.imag
