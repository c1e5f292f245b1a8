"""Binomial and hypergeometric draws in float64, for counts up to billions.

Both laws are odds^k / Π (offset ± k)!, so one sampler serves them: inversion where the mean is small,
and elsewhere the ratio of uniforms with Stadlober's table-mountain hat (J. Comput. Appl. Math. 31, 1990).
Factorials enter only as ratios, in a form that does not cancel.

On a CPU's schedule, each method goes on for as long as it takes. Otherwise the code is straight-line, so that a GPU
never waits for the host: it makes a fixed number of attempts side by side, and gives the very same draws. If all of a
draw's attempts fail, which happens less than once in 10⁸, the draw is NaN, and the caller must redo it on a CPU's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.sampling.fusion import stored
from rbjax.sampling.streams import word_pairs
from rbjax.schedule import schedule_in_use

_SMALL_MEAN = 12
_LONGEST_INVERSION = 80  # Past this, less than 1e-35 of the mass is left.
_ATTEMPTS = 256
STRAIGHT_ATTEMPTS = 24
_UNROLLED = 20
_ABOVE_ANY_COUNT = 2.0**40
MAX_ROWS = 2**32 // _ATTEMPTS
_TABULATED = 8
_SIGNS = (1, -1, -1, 1)


class _Law(NamedTuple):
    """P(k) ∝ (good/bad)^k / Π (offset + sign·k)! on 0 ≤ k ≤ top."""

    good: jax.Array | float
    bad: jax.Array | float
    offsets: tuple[jax.Array, ...]
    top: jax.Array
    mean: jax.Array
    variance: jax.Array
    mode: jax.Array
    log_zero: Callable[[], jax.Array]


class Source(NamedTuple):
    """Where draws of shape [..., lanes] take their words: `key` is [2, lanes], and each row has its own number."""

    key: jax.Array
    step: jax.Array
    first_row: jax.Array | int = 0


def binomial(source: Source, trials: jax.Array, chance: jax.Array) -> jax.Array:
    """The number of successes in `trials`."""
    chance = jnp.clip(jnp.broadcast_to(chance, trials.shape), 0, 1)
    p = jnp.minimum(chance, 1 - chance)
    law = _Law(
        good=p,
        bad=1 - p,
        offsets=(jnp.zeros_like(trials), trials),
        top=trials,
        mean=trials * p,
        variance=trials * p * (1 - p),
        mode=jnp.floor((trials + 1) * p),
        log_zero=lambda: trials * _log_ratio(jnp.ones_like(p), -p),
    )
    drawn = _sample(source, law)
    return jnp.where(chance > 0.5, trials - drawn, drawn)


def hypergeometric(source: Source, good: jax.Array, bad: jax.Array, sample: jax.Array) -> jax.Array:
    """The number of good items among `sample` drawn without replacement."""
    total = good + bad
    rarer, fewer = jnp.minimum(good, bad), jnp.minimum(sample, total - sample)
    small, large = jnp.minimum(rarer, fewer), jnp.maximum(rarer, fewer)
    mean = small * large / jnp.maximum(total, 1)
    law = _Law(
        good=1.0,
        bad=1.0,
        offsets=(jnp.zeros_like(total), small, large, total - small - large),
        top=small,
        mean=mean,
        variance=mean * (total - small) * (total - large) / jnp.maximum(total * (total - 1), 1),
        mode=jnp.floor((small + 1) * (large + 1) / (total + 2)),
        log_zero=lambda: jnp.subtract(*stored(_log_factorial_ratio(jnp.stack([total - large, total]))(-small))),
    )
    drawn = _sample(source, law)
    drawn = jnp.where(fewer < sample, rarer - drawn, drawn)
    return jnp.where(good > bad, sample - drawn, drawn)


def hat_width(variance: jax.Array) -> jax.Array:
    """Stadlober's width, with which the hat covers both laws."""
    return 2 * math.sqrt(2 / math.e) * jnp.sqrt(variance + 0.5) + 3 - 2 * math.sqrt(3 / math.e)


def _sample(source: Source, law: _Law) -> jax.Array:
    rows = jnp.arange(law.top.size // law.top.shape[-1], dtype=jnp.uint32).reshape(*law.top.shape[:-1], 1)

    def uniforms(attempt: jax.Array | int) -> list[jax.Array]:
        pair = word_pairs(source.key, (rows + jnp.uint32(source.first_row)) * _ATTEMPTS + attempt, source.step)
        return [(word.astype(jnp.float64) + 0.5) * 2.0**-32 for word in pair]

    small, large = (law.mean > 0) & (law.mean < _SMALL_MEAN), law.mean >= _SMALL_MEAN
    if schedule_in_use().fuses:
        return jnp.where(large, _first_accepted(law, uniforms), _invert(law, small, *uniforms(0)))
    drawn = lax.cond(small.any(), lambda: _invert(law, small, *uniforms(0)), lambda: jnp.zeros_like(law.top))
    return lax.cond(large.any(), lambda: _reject(law, jnp.where(large, -1, drawn), uniforms), lambda: drawn)


class _Inversion(NamedTuple):
    """At the value `k`, whose `mass` is known: the value `drawn` so far, and what is `left` of the uniform."""

    k: jax.Array
    drawn: jax.Array
    mass: jax.Array
    left: jax.Array


def _invert(law: _Law, wanted: jax.Array, coarse: jax.Array, fine: jax.Array) -> jax.Array:
    """Walks up the law until its mass passes a uniform, which is made of two words."""

    def is_open(walk: _Inversion) -> jax.Array:
        return (walk.left > 0).any() & (walk.k < _LONGEST_INVERSION)

    def advance(walk: _Inversion) -> _Inversion:
        above, below = law.good, law.bad
        for sign, offset in zip(_SIGNS, law.offsets, strict=False):
            above, below = (above, below * (offset + walk.k + 1)) if sign > 0 else (above * (offset - walk.k), below)
        mass = walk.mass * above / below
        # Past the top of the law the mass means nothing, so a walk that has ended is left as it is.
        left = jnp.where(walk.left > 0, walk.left - mass, -1)
        return _Inversion(walk.k + 1, walk.drawn + (walk.left > 0), mass, left)

    mass = jnp.exp(law.log_zero())
    left = jnp.where(wanted, coarse + (fine - 0.5) * 2.0**-32 - mass, -1)
    walk = _Inversion(jnp.float64(0), jnp.zeros_like(mass), mass, left)
    walk = schedule_in_use().repeat(is_open, advance, walk, _LONGEST_INVERSION, _UNROLLED)
    return jnp.minimum(walk.drawn, law.top)


class _Rejection(NamedTuple):
    """The number of the next `attempt`, and the values `drawn`, which are negative until one is accepted."""

    attempt: jax.Array
    drawn: jax.Array


def _reject(law: _Law, drawn: jax.Array, uniforms: Callable[[Any], list[jax.Array]]) -> jax.Array:
    """Fills in the entries of `drawn` that are negative."""
    propose = _proposer(law)

    def is_open(so_far: _Rejection) -> jax.Array:
        return (so_far.drawn < 0).any() & (so_far.attempt < _ATTEMPTS)

    def attempt(so_far: _Rejection) -> _Rejection:
        k, accepted = propose(*uniforms(so_far.attempt))
        return _Rejection(so_far.attempt + 1, jnp.where((so_far.drawn < 0) & accepted, k, so_far.drawn))

    return lax.while_loop(is_open, attempt, _Rejection(jnp.uint32(0), drawn)).drawn


def _first_accepted(law: _Law, uniforms: Callable[[Any], list[jax.Array]]) -> jax.Array:
    """What `_reject` would give, or NaN if that takes more attempts."""
    propose, numbers = _proposer(law), jnp.arange(STRAIGHT_ATTEMPTS, dtype=jnp.uint32)

    def ranked(number: jax.Array) -> jax.Array:
        k, accepted = propose(*uniforms(number))
        return jnp.where(accepted, number * _ABOVE_ANY_COUNT + k, jnp.inf)

    first = jax.vmap(ranked)(numbers).min(axis=0)
    return first - jnp.floor(first / _ABOVE_ANY_COUNT) * _ABOVE_ANY_COUNT


def _proposer(law: _Law) -> Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    """The function from two uniforms to a value, and whether it is accepted."""
    signs = np.reshape(_SIGNS[: len(law.offsets)], (-1, *[1] * law.top.ndim)).astype(float)
    ratios = _log_factorial_ratio(stored(jnp.stack(law.offsets) + signs * law.mode))
    log_odds, width = _log(jnp.asarray(law.good / law.bad)), hat_width(law.variance)

    def propose(height: jax.Array, across: jax.Array) -> tuple[jax.Array, jax.Array]:
        k = stored(jnp.floor(law.mean + 0.5 + width * (across - 0.5) / height))
        log_mass = (k - law.mode) * log_odds + sum(stored(ratios(signs * (k - law.mode))))
        return k, (k >= 0) & (k <= law.top) & (2 * _log(height) <= log_mass)

    return propose


def _log_factorial_ratio(base: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """The function d ↦ log(base! / (base + d)!)."""
    slope, remainder = _log(base + 1) - 1, _stirling_remainder(base)

    def ratio(d: jax.Array) -> jax.Array:
        return remainder - _stirling_remainder(base + d) - d * slope - (base + d + 0.5) * _log_ratio(base + 1, d)

    return ratio


def _stirling_remainder(n: jax.Array) -> jax.Array:
    """log n! − [(n + ½)·log(n + 1) − (n + 1) + ½·log 2π]."""
    x = 1 / (n + 1)
    y = x * x
    result = x * (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y * (1 / 1680 - y * (1 / 1188 - y * 691 / 360360)))))
    for small in range(_TABULATED):
        leading = (small + 0.5) * math.log(small + 1) - (small + 1) + math.log(2 * math.pi) / 2
        result = jnp.where(n == small, math.lgamma(small + 1) - leading, result)
    return result


def _log(x: jax.Array) -> jax.Array:
    exponent = _nearest_exponent(x)
    mantissa = x * _power_of_two(-exponent)
    return exponent * math.log(2) + _twice_artanh((mantissa - 1) / (mantissa + 1))


def _log_ratio(base: jax.Array, change: jax.Array) -> jax.Array:
    """log(1 + change/base) to full relative precision. XLA's own float64 logarithms do not vectorise."""
    exponent = _nearest_exponent((base + change) / base)
    scaled = base * _power_of_two(exponent)
    return exponent * math.log(2) + _twice_artanh((base - scaled + change) / (base + scaled + change))


def _nearest_exponent(x: jax.Array) -> jax.Array:
    return (lax.bitcast_convert_type((x * math.sqrt(2)).astype(jnp.float32), jnp.int32) >> 23) - 127


def _power_of_two(exponent: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type((exponent + 127) << 23, jnp.float32).astype(jnp.float64)


def _twice_artanh(z: jax.Array) -> jax.Array:
    """For |z| ≤ 0.172."""
    square, series = z * z, jnp.zeros_like(z)
    for odd in range(19, 0, -2):
        series = series * square + 2 / odd
    return z * series
