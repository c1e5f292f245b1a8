"""Polynomials, and logarithms of numbers and of factorials, in float64. XLA's own logarithms do not vectorise."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_TABULATED = 8


def polynomial(coefficients: Sequence[Any], x: Any) -> Any:
    """With the lowest power first. This is Estrin's scheme, in which few operations wait for one another."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [low + high * x for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    return polynomial([*pairs, *coefficients[2 * len(pairs) :]], x * x)


def log_ratio(base: jax.Array, change: jax.Array) -> jax.Array:
    """log(1 + change/base), to full relative precision."""
    exponent = _nearest_exponent((base + change) / base)
    scaled = base * _power_of_two(exponent)
    return exponent * math.log(2) + _twice_artanh((base - scaled + change) / (base + scaled + change))


def log(x: jax.Array) -> jax.Array:
    """For any x within the range of float32."""
    exponent = _nearest_exponent(x)
    mantissa = x * _power_of_two(-exponent)
    return exponent * math.log(2) + _twice_artanh((mantissa - 1) / (mantissa + 1))


def log_falling(top: jax.Array, factors: jax.Array, unit: jax.Array) -> jax.Array:
    """The logarithm of top·(top − 1)…, with so many `factors`, each divided by `unit` + 1. It does not cancel."""
    rest = top - factors
    remainders = _stirling_remainder(top) - _stirling_remainder(rest)
    return remainders + factors * (log_ratio(unit + 1, top - unit) - 1) - (rest + 0.5) * log_ratio(top + 1, -factors)


def _stirling_remainder(n: jax.Array) -> jax.Array:
    """log n! − [(n + ½)·log(n + 1) − (n + 1) + ½·log 2π]."""
    x = 1 / (n + 1)
    y = x * x
    result = x * (1 / 12 - y * (1 / 360 - y * (1 / 1260 - y * (1 / 1680 - y * (1 / 1188 - y * 691 / 360360)))))
    for small in range(_TABULATED):
        leading = (small + 0.5) * math.log(small + 1) - (small + 1) + math.log(2 * math.pi) / 2
        result = jnp.where(n == small, math.lgamma(small + 1) - leading, result)
    return result


def _nearest_exponent(x: jax.Array) -> jax.Array:
    return (lax.bitcast_convert_type((x * math.sqrt(2)).astype(jnp.float32), jnp.int32) >> 23) - 127


def _power_of_two(exponent: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type((exponent + 127) << 23, jnp.float32).astype(jnp.float64)


def _twice_artanh(z: jax.Array) -> jax.Array:
    """For |z| ≤ 0.172."""
    return z * polynomial([2 / odd for odd in range(1, 20, 2)], z * z)
