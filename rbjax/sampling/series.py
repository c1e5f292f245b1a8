"""The quantiles of a count of large variance, by the Cornish–Fisher series with Sheppard's correction.

The count is ⌊mean + ½ + σ·Σⱼ Pⱼ(w)/σʲ⌋ for a standard normal w, with j from 0 to 12. P₀ is w, and Pⱼ has every other
power of w up to j + 1. Its coefficients depend on two *skews*, a = 1 − 2p and b = 1 − 2r, where a share p of the items
is good and a share r is taken. A binomial count has r = 0. `scripts/fit_sampler.py` works the coefficients out.
"""

import json
from importlib import resources
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.sampling.fusion import stored
from rbjax.sampling.special import log, polynomial

# From the first on, the series is near enough for most draws, and from the second on for all.
LEAST_VARIANCE, SURE_VARIANCE = 8, 36
ORDER = 12
# From this variance on, so few orders are enough.
LARGE_VARIANCE, LOW_ORDER = 2000, 4
_LENGTHS = [(j + 3) // 2 for j in range(1, ORDER + 1)]  # The coefficients of each Pⱼ.
_FITTED = json.loads(resources.files(__package__).joinpath("coefficients.json").read_text())
_CORRECTIONS = np.array(_FITTED["corrections"])


def normal(uniform: jax.Array) -> jax.Array:
    """The standard normal quantile, as a ratio of polynomials."""
    depth = -log(4 * uniform * (1 - uniform))
    above, below = (polynomial(each, depth) for each in _FITTED["normal"])
    return (2 * uniform - 1) * above / below


def orders_needed(variance: jax.Array) -> jax.Array:
    """For each lane, or 0 where the series is of no use."""
    return jnp.where(variance < LARGE_VARIANCE, jnp.float32(ORDER) * (variance >= LEAST_VARIANCE), LOW_ORDER)


def deviation(w: jax.Array, variance: jax.Array, p: jax.Array, r: jax.Array | float, order: int) -> jax.Array:
    """The sum σ·Σⱼ Pⱼ(w)/σʲ. It is linear in the monomials of the skews, so those are put in where it costs least."""
    a, b = 1 - 2 * p, 1 - 2 * r
    weights, table = monomials(a * a, b * b), _CORRECTIONS[:, : sum(_LENGTHS[:order]), None, None]
    sigma = jnp.sqrt(variance)
    if a.shape[-1] == 1:
        coefficients = stored(sum(weight * each for weight, each in zip(weights, table, strict=True)))
        return sigma * w + _correction(coefficients, w, sigma, 1 / variance, a * b, order)
    parts = stored(_correction(table.swapaxes(0, 1), w, *stored((sigma, 1 / variance, a * b)), order))
    return sigma * w + sum(weight * part for weight, part in zip(weights, parts, strict=True))


def monomials(x: Any, y: Any) -> list[Any]:
    """Those of degree up to 2 in each, added up in pairs so that they are symmetric."""
    return [1.0, x + y, x * y, x * x + y * y, x * y * (x + y), (x * y) ** 2]


def _correction(coefficients: Any, w: jax.Array, sigma: Any, small: Any, skew: Any, order: int) -> jax.Array:
    """The terms from j = 1 on, where `small` is 1/σ². The odd ones have the `skew` a·b as a factor.

    Where the variance is large, a higher `order` adds exactly nothing. So no draw depends on the other lanes.
    """
    square, each = w * w, iter(coefficients)
    terms = [polynomial([next(each) for _ in range(length)], square) for length in _LENGTHS[:order]]
    odd, even = terms[0:LOW_ORDER:2], terms[1:LOW_ORDER:2]
    if order > LOW_ORDER:
        scale = jnp.where(small > 1 / LARGE_VARIANCE, small, 0)
        odd[-1] += scale * polynomial(terms[LOW_ORDER::2], small)
        even[-1] += scale * polynomial(terms[LOW_ORDER + 1 :: 2], small)
    return w * sigma * small * polynomial(even, small) + skew * polynomial(odd, small)


def most_error(w: jax.Array, variance: jax.Array) -> jax.Array:
    """Twice the largest error of the `deviation` that was found between the two variances, and zero above them."""
    return jnp.where(variance < SURE_VARIANCE, 1e-3 * ((w * w + 3) * (1 / variance)) ** 6, 0)
