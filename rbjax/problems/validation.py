"""Checks on users' arrays. Each error names the entry at fault."""

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError

MAX_STATES = 5_000
MAX_TYPES = 1_000_000
MAX_ENTRIES = 200_000_000
MAX_ARMS = 2_000_000_000
MAX_MAGNITUDE = 1e100
_FLOAT32_ROUNDING = 2.0**-22
_LARGEST_MISS, _SHARE_OF_UNUSUAL = 0.005, 0.02


def entry(name: str, index: ArrayLike) -> str:
    return name + "".join(f"[{i}]" for i in np.ravel(index))


def numeric(name: str, values: object) -> np.ndarray:
    """A private float64 copy of `values`, all finite."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{_ragged(name, values)}. Give every row the same length.") from None
    if array.size > MAX_ENTRIES:
        raise InputError(f"{name} has {array.size:,} entries, and the limit is {MAX_ENTRIES:,}.")
    if array.dtype.kind not in "biuf":
        for index, item in np.ndenumerate(np.asarray(values, dtype=object)):
            if not isinstance(item, int | float) or abs(item) > MAX_MAGNITUDE:
                raise InputError(f"{entry(name, index)} is {item!r:.40}. Replace it with a real number.")
    array = np.array(array, dtype=np.float64, order="C")
    reject(name, array, ~(np.abs(array) <= MAX_MAGNITUDE), f"Use finite numbers up to {MAX_MAGNITUDE:g}.")
    return array


def reject(name: str, array: np.ndarray, wrong: np.ndarray, remedy: str) -> None:
    """Raises an error for the first entry that `wrong` marks."""
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(f"{entry(name, index)} is {array[index]:g}. {remedy}")


def shaped(name: str, values: object, shape: tuple[int, ...], axes: str) -> np.ndarray:
    array = numeric(name, values)
    if array.shape != shape:
        hint = " It looks transposed." if array.shape[::-1] == shape else ""
        raise InputError(f"{name} has shape {list(array.shape)}, but this problem needs {axes} = {list(shape)}.{hint}")
    return array


def states(name: str, values: object, arms: int, count: int) -> np.ndarray:
    """One of `count` states for each arm."""
    array = shaped(name, values, (arms,), "[N]")
    reject(name, array, (array != array.round()) | (array < 0) | (array >= count), f"The states are 0 to {count - 1}.")
    return array.astype(np.int32)


def distributions(name: str, array: np.ndarray) -> np.ndarray:
    """Checks that the last axis holds probabilities, and normalises rows that are off by harmless rounding.

    What a row lacks could belong to any of its entries. That is harmless only if it is small beside the row's chance
    of doing something other than the usual: [0.999, 0] may mean [0.999, 0.001], and must not become [1, 0].
    """
    reject(name, array, array < -1e-12, "A probability cannot be negative.")
    array = np.maximum(array, 0.0)
    sums = array.sum(axis=-1, keepdims=True)
    error = np.abs(sums[..., 0] - 1)
    suspects = np.asarray(error > _FLOAT32_ROUNDING)
    rows = array[suspects]
    unusual = rows.sum(axis=-1) - rows.max(axis=-1, initial=0)
    wrong = error[suspects] > np.minimum(_LARGEST_MISS, _SHARE_OF_UNUSUAL * unusual) + _FLOAT32_ROUNDING
    if wrong.any():
        index = tuple(np.argwhere(suspects)[wrong.argmax()])
        swapped = array.ndim > 1 and np.allclose(array.sum(axis=-2 if array.ndim == 2 else -3), 1)
        hint = " The columns do sum to 1, so the matrix is probably transposed." if swapped else ""
        raise InputError(
            f"{entry(name, index)} sums to {sums[index][0]:.8g}, not 1, and scaling it to 1 could change the answer. "
            f"Correct these probabilities, or give them with more decimals.{hint}"
        )
    # Rows that are already right stay bit for bit, so that saving and loading changes nothing.
    return np.where(np.abs(sums - 1) > 1e-14, array / sums, array)


def _ragged(name: str, values: object) -> str:
    level = [(name, values)]
    while level:
        sizes = [len(item) if isinstance(item, list | tuple | np.ndarray) else None for _, item in level]
        for (place, _), size in zip(level, sizes, strict=True):
            if size != sizes[0]:
                return f"{place} has {size or 'no'} entries where {level[0][0]} has {sizes[0] or 'none'}"
        level = [
            (f"{place}[{i}]", child)
            for place, item in level
            if isinstance(item, list | tuple | np.ndarray)
            for i, child in enumerate(item)
        ]
    return f"{name} is not a rectangular array"
