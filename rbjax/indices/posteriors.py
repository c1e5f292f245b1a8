"""Gittins indices of arms whose state is a posterior, on the scale of one pull's reward.

The index is the λ at which the best Σ βᵗ(reward − λ), with at least one pull, is zero. Cutting the horizon
off with no further learning gives a lower bound, and with the truth revealed an upper one.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from rbjax.errors import InputError, real_number
from rbjax.problems import validation

MAX_DISCOUNT = 0.999
MAX_TABLE = 10**5
_CELLS_AT_ONCE = 2**15
_DEEPEST = 2**14


@dataclass(frozen=True)
class BoundedIndices:
    """Each true index is within `error` of its entry in `values`.

    Example:
        >>> bool(rbjax.indices.bernoulli_gittins(1, 1, discount=0.9).error < 2e-6)
        True
    """

    values: np.ndarray
    error: np.ndarray


def bernoulli_gittins(a: ArrayLike, b: ArrayLike, discount: float, *, tolerance: float = 1e-6) -> BoundedIndices:
    """Gittins indices of arms with the posterior Beta(a, b). Arrays broadcast.

    Args:
        a: From a uniform prior, 1 + wins.
        b: From a uniform prior, 1 + losses.
        discount: Up to 0.999.
        tolerance: The error to aim for.

    Returns:
        The indices, with a bound on the error of each.

    Example:
        >>> rbjax.indices.bernoulli_gittins([1, 2], 1, discount=0.9).values.round(4).tolist()
        [0.7029, 0.8001]
    """
    discount = real_number("discount", discount, 0, MAX_DISCOUNT, ends="(]")
    tolerance = real_number("tolerance", tolerance, 1e-10, 1)
    a, b = _positive(a=a, b=b)
    shape, a, b = a.shape, a.ravel(), b.ravel()
    low, width, depth = a / (a + b), np.ones_like(a), max(2, int(0.5 / (1 - discount)))
    while len(open_ := np.flatnonzero(width > 2 * tolerance)) and depth <= _DEEPEST:
        for part in np.array_split(open_, min(len(open_), -(-len(open_) * depth // _CELLS_AT_ONCE))):
            low[part], width[part] = _bracket(a[part], b[part], low[part], discount, depth, tolerance)
        depth = int(1.7 * depth) + 1
    return BoundedIndices((low + width / 2).reshape(shape)[()], (width / 2 + 1e-14).reshape(shape)[()])


def _bracket(
    a: np.ndarray, b: np.ndarray, price: np.ndarray, discount: float, depth: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method climbs to the lower bound. The advantage falls at a slope of at least 1."""
    wins = a + np.arange(depth + 1)[:, None]
    losses, last = a + b + depth - wins, wins / (a + b + depth)

    def advantage(*layers: np.ndarray) -> np.ndarray:
        """From the value at the horizon and, if given, the discounted time still to be played."""
        held = np.array(layers) / (1 - discount)
        for pulls in reversed(range(depth)):
            mean = wins[: pulls + 1] / (a + b + pulls)
            held = discount * (held[:, :-1] + mean * (held[:, 1:] - held[:, :-1]))
            held[0] += mean - price
            held[1:] += 1
            if pulls:
                held *= held[0] > 0
        return held[:, 0]

    for _ in range(50):
        gain, time = advantage(np.maximum(last - price, 0), last > price)
        price = price + gain / time
        if (gain <= tolerance).all():
            break
    revealed = last * special.betainc(losses, wins + 1, 1 - price) - price * special.betainc(losses, wins, 1 - price)
    return price, np.maximum(advantage(revealed)[0], 0)


def normal_gittins(
    n: ArrayLike, discount: float, *, mean: ArrayLike = 0.0, variance: ArrayLike = 1.0
) -> BoundedIndices:
    """Gittins indices of arms whose unknown mean has the posterior N(`mean`, `variance`/n). Arrays broadcast.

    Args:
        n: The observations so far.
        discount: Up to 0.999.
        mean: Of the posterior.
        variance: Of one reward, which is known.

    Returns:
        The indices, with a bound on the error of each.

    Example:
        >>> round(float(rbjax.indices.normal_gittins(1, discount=0.95).values), 1)
        1.0
    """
    discount = real_number("discount", discount, 0, MAX_DISCOUNT, ends="(]")
    n, variance, _ = _positive(n=n, variance=variance, mean=np.ones_like(mean := validation.numeric("mean", mean)))
    validation.reject("n", n, (n < 0.01) | (n > 1e9), "It must lie between 0.01 and 1e9.")
    bounds = np.empty((2, *n.shape))
    # One backward pass serves every n that is a whole number of pulls below its start, on a grid that suits it.
    families = np.stack([n % 1, np.floor(np.log2(n) / 2), n // 1024], axis=-1)
    for family in np.unique(families.reshape(-1, 3), axis=0):
        members = (families == family).all(axis=-1)
        for side in (0, 1):
            bounds[side, ...][members] = _normal_bound(n[members], discount, upper=bool(side))
    scale = np.sqrt(variance)
    return BoundedIndices((mean + scale * bounds.mean(axis=0))[()], (scale * (bounds[1] - bounds[0]) / 2)[()])


def _normal_bound(wanted: np.ndarray, discount: float, upper: bool) -> np.ndarray:
    """Backward induction on the posterior mean less λ, on a lattice.

    Values are convex. So spreading each Gaussian step onto the lattice gives an upper bound, and spreading
    one that is narrower by a variance of spacing²/2, which is then smaller in convex order, a lower one.
    """
    from scipy.signal import oaconvolve

    least, most = wanted.min(), wanted.max()
    deepest = most + math.ceil(math.log(2e-3 * (1 - discount)) / math.log(discount))
    spacing = min(1 / (60 * math.sqrt(most * (most + 1))), 1 / (2 * deepest))
    reach = math.ceil(5 * math.sqrt(1 / least - 1 / deepest) / spacing)
    x = np.arange(-reach, reach + 1) * spacing
    value = (_call(-x, deepest**-0.5) if upper else np.maximum(x, 0)) / (1 - discount)
    found = np.empty_like(wanted)
    for back in range(1, round(deepest - least) + 1):
        n = deepest - back
        sd = math.sqrt(1 / (n * (n + 1)) - (0 if upper else spacing**2 / 2))
        half = math.ceil(8 * sd / spacing) + 1
        weights = np.diff(_call(np.arange(-1, half + 2) * spacing, sd), 2) / spacing
        beyond = np.arange(1, half + 1) * spacing / (1 - discount) + (value[-1] if upper else x[-1] / (1 - discount))
        padded = np.concatenate([np.zeros(half), value, beyond])
        play = x + discount * oaconvolve(padded, np.concatenate([weights[:0:-1], weights]), "valid")
        if (here := np.abs(wanted - n) < 0.5).any():
            # A chord lies above a convex function, and the chord before it, continued, below.
            right = np.argmax(play > 0) - (not upper)
            found[here] = play[right] * spacing / (play[right] - play[right - 1]) - x[right]
        value = np.maximum(play, 0)
    return found


def _call(strike: np.ndarray, sd: float) -> np.ndarray:
    """E max(sd·Z − strike, 0)."""
    z = strike / sd
    return sd * np.exp(-z * z / 2) / math.sqrt(2 * math.pi) - strike * special.ndtr(-z)


def _positive(**arrays: ArrayLike) -> tuple[np.ndarray, ...]:
    checked = {name: validation.numeric(name, values) for name, values in arrays.items()}
    for name, values in checked.items():
        validation.reject(name, values, values <= 0, "It must be positive.")
    try:
        shape = np.broadcast_shapes(*(values.shape for values in checked.values()))
    except ValueError:
        raise InputError(f"The shapes of {' and '.join(checked)} do not broadcast together.") from None
    if math.prod(shape) > MAX_TABLE:
        raise InputError(f"That table has {math.prod(shape):,} entries, and the limit is {MAX_TABLE:,}.")
    return np.broadcast_arrays(*checked.values())
