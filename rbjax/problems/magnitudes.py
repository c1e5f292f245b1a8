"""Tells ordinary numbers from outsized ones, such as a reward of −1e20 that stands for "never do this".

A float holds 16 digits, so a sum with such a penalty in it has lost the ordinary rewards, and a tolerance that is
scaled by the largest number accepts anything. So tolerances are scaled by `ordinary_size`, and sums are taken
separately in each of the `tiers`.
"""

import numpy as np

TIER_RATIO = 2.0**16
_WIDE_GAP = 2.0**20
_ROUNDING = 1e-14


def ordinary_size(values: np.ndarray, axis: tuple[int, ...] | None = None) -> np.ndarray:
    """The largest magnitude that is not outsized, or 0 if all values are zero.

    Numbers alone cannot say whether [1e-20, 1] holds a penalty or a rounding error. So a magnitude is outsized if it is
    far above both 1 and the least magnitude, or if it is a loss that stands far apart from most of the values.
    """
    sizes = np.abs(values)
    largest = sizes.max(axis, keepdims=True)
    if (largest > TIER_RATIO).any():
        least = np.where(sizes > 0, sizes, np.inf).min(axis, keepdims=True)
        sizes = np.where(sizes <= TIER_RATIO * np.maximum(least, 1), sizes, 0)
        largest = sizes.max(axis, keepdims=True)
    is_large = sizes * _WIDE_GAP > largest
    small = np.where(is_large, 0, sizes)
    outnumbered = np.count_nonzero(small, axis, keepdims=True) > np.count_nonzero(is_large, axis, keepdims=True)
    if outnumbered.any():
        next_largest, all_losses = small.max(axis, keepdims=True), (~is_large | (values < 0)).all(axis, keepdims=True)
        apart = next_largest * _WIDE_GAP < np.where(is_large, sizes, np.inf).min(axis, keepdims=True)
        largest = np.where(outnumbered & all_losses & apart, next_largest, largest)
    return np.squeeze(largest, axis)


def fine_spread(values: np.ndarray) -> float:
    """The range that the values would have if all lay as close together as a quarter of them do. It is never 0.

    Unlike `ordinary_size`, it is the same in any unit and errs on the small side, so a tiny share of it is negligible.
    """
    distinct = np.unique(values)
    gaps = np.diff(distinct)
    gaps = np.sort(gaps[gaps > _ROUNDING * np.abs(distinct[1:])])
    return float(gaps[(len(gaps) - 1) // 4] * len(gaps)) if len(gaps) else float(np.abs(distinct).max()) or 1.0


def tiers(values: np.ndarray) -> list[np.ndarray]:
    """Arrays that add up to `values`. The first holds the ordinary entries, and each other one a range of sizes."""
    sizes, ordinary = np.abs(values), float(ordinary_size(values))
    if sizes.max() <= ordinary:
        return [values]
    parts, top = [np.where(sizes <= ordinary, values, 0)], ordinary
    while (larger := sizes > top).any():
        top = TIER_RATIO * sizes[larger].min()
        parts.append(np.where(larger & (sizes <= top), values, 0))
    return parts
