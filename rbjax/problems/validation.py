"""Checks on users' arrays. Each error names the entry at fault."""

import math
import re
import sys
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from rbjax.errors import InputError

MAX_STATES = 5_000
MAX_TYPES = 1_000_000
MAX_ENTRIES = 200_000_000
MAX_ARMS = 2_000_000_000
MAX_MAGNITUDE = 1e100
TWO_STATE_HINT = (
    " If p[arm][state][action] is each arm's chance of being good at the next step, use RestlessBandit.two_state("
    "bad_passive=p[:, 0, 0], bad_active=p[:, 0, 1], good_passive=p[:, 1, 0], good_active=p[:, 1, 1], ...)."
)
FROM_COUNTS = "divide those of each state and action by their sum."
FROM_RATES = (
    "note that time is discrete here. Choose a step's length h, and give scipy.linalg.expm(h * Q) for the rate matrix "
    "Q, with the rewards of one step. The step's length changes the reward, since actions change only between steps."
)
_YES, _NO = ("true", "yes", "y", "t", "on", "1"), ("false", "no", "n", "f", "off", "0")
_OF_MOVES = ("transitions", "passive", "active")
_FLOAT32_ROUNDING = 2.0**-22
_LARGEST_MISS, _SHARE_OF_UNUSUAL = 0.005, 0.02
_MISS_BY_ROUNDING = 0.05


def entry(name: str, index: ArrayLike) -> str:
    """What messages call one entry of an array."""
    return name + "".join(f"[{i}]" for i in np.ravel(index))


def truth(value: object) -> bool | None:
    """What yes, no, true, false, 1 or 0 says. None for anything else."""
    word = re.sub(r"[.,]0+$", "", str(value).strip().lower())
    return word in _YES if word in _YES + _NO else None


def flag(name: str, value: object) -> bool:
    """The same, where None is false and anything else is an error."""
    if (meaning := value is not None and truth(value)) is None:
        raise InputError(f"{name} must be true or false, but got {value!r:.40}.")
    return meaning


def numeric(name: str, values: object, *, may_be_missing: bool = False) -> np.ndarray:
    """A private float64 copy of `values`, all finite. If they `may_be_missing`, −∞ is allowed too, and None is −∞."""
    array = unconverted(name, values)
    if array.dtype.kind not in "biuf":
        array = np.array(dense(name, values), dtype=object)
        array[np.equal(array, None) & may_be_missing] = -np.inf  # type: ignore[call-overload]
        for index, item in np.ndenumerate(array):
            is_huge = isinstance(item, int) and abs(item) > MAX_MAGNITUDE
            if is_huge or not isinstance(item, int | float | np.integer | np.floating):
                raise InputError(f"{entry(name, index)} is {item!r:.40}. Replace it with a real number.")
    array = np.array(array, dtype=np.float64, order="C")
    is_fine = (np.abs(array) <= MAX_MAGNITUDE) | (may_be_missing and array == -np.inf)
    reject(name, array, ~is_fine, f"Use finite numbers up to {MAX_MAGNITUDE:g}.")
    return array


def unconverted(name: str, values: object) -> np.ndarray:
    """`values` as an array of whatever type they have."""
    values = dense(name, values)
    try:
        array = np.asarray(values)
    except TypeError:
        if not is_traced(values):
            raise
        raise InputError(
            f"{name} is being traced by jit, vmap or grad, but this needs its numbers. Call it outside the traced "
            "function. What can be traced is indices.whittle with a discount, and the methods of Environment and Actor."
        ) from None
    except ValueError:
        raise InputError(f"{_ragged(name, values)}. Give every row the same length.") from None
    require_size(name, array.size)
    return array


def is_traced(values: object) -> bool:
    """Whether JAX is tracing any part of `values`. It never is unless someone has imported it."""
    jax: Any = sys.modules.get("jax")
    return hasattr(jax, "tree") and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def require_size(name: str, entries: int) -> None:
    """Refuses an array that would be too large."""
    if entries > MAX_ENTRIES:
        raise InputError(f"{name} has {entries:,} entries, and the limit is {MAX_ENTRIES:,}.")


def dense(name: str, values: Any, copies: int = 1) -> Any:
    """With any SciPy sparse matrices written out. There are so many `copies` of this part in the whole."""
    if hasattr(values, "toarray"):
        require_size(name, copies * math.prod(values.shape))
        return values.toarray()
    if holds(values, lambda item: hasattr(item, "toarray")):
        return [dense(name, item, copies * len(values)) for item in values]
    return values


def is_list(values: object) -> TypeGuard[list[Any]]:
    """Whether it is a list, a tuple or a NumPy array."""
    return isinstance(values, list | tuple | np.ndarray)


def holds(values: Any, is_wanted: Callable[[Any], bool]) -> bool:
    """Whether nested lists hold such a thing. Only the first few items of each are looked at."""
    if isinstance(values, list | tuple):
        return any(holds(item, is_wanted) for item in values[:3])
    return is_wanted(values)


def reject(name: str, array: np.ndarray, wrong: np.ndarray, remedy: str) -> None:
    """Raises an error for the first entry that `wrong` marks."""
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(f"{entry(name, index)} is {array[index]:g}. {remedy}")


def shaped(name: str, values: object, shape: tuple[int, ...], axes: str) -> np.ndarray:
    """`numeric` values of just this shape, whose `axes` the message names."""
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


def distributions(
    name: str, array: np.ndarray, in_words: Callable[[tuple[int, ...]], str] = lambda index: ""
) -> np.ndarray:
    """Checks that the last axis holds probabilities, and normalises rows that are off by harmless rounding.

    What a row lacks could belong to any of its entries. That is harmless only if it is small beside the row's chance
    of doing something other than the usual: [0.999, 0] may mean [0.999, 0.001], and must not become [1, 0].
    `in_words` may add what a row's index stands for.
    """
    _reject_negative(name, array)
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
        hint += TWO_STATE_HINT * (array.shape == (2, 2, 2))
        row = entry(name, index) + in_words(index)
        raise InputError(f"{row} sums to {sums[index][0]:.8g}, not 1{_diagnosis(name, array[index])}{hint}")
    # Rows that are already right stay bit for bit, so that saving and loading changes nothing.
    return np.where(np.abs(sums - 1) > 1e-14, array / sums, array)


def _reject_negative(name: str, array: np.ndarray) -> None:
    if (negative := array < -1e-12).any():
        row = array[negative.any(axis=-1)][0]
        is_rates = name in _OF_MOVES and (row < 0).sum() == 1 and abs(row.sum()) <= _SHARE_OF_UNUSUAL * -row.min()
        hint = f" Its row sums to 0, as in a rate matrix: {FROM_RATES}" * bool(is_rates)
        reject(name, array, negative, f"A probability cannot be negative.{hint}")


def _diagnosis(name: str, row: np.ndarray) -> str:
    """The rest of the sentence that says that a row does not sum to 1, and the remedy."""
    total, is_move = row.sum(), name in _OF_MOVES
    if total == 0 and is_move:
        return (
            ": it is a row of zeros. If the arm stays where it is, put a 1 at its own state. If the action cannot be "
            "taken there, say so with available. If your data never showed it, choose what it does."
        )
    if total == 0:
        return ": it is all zeros. Give probabilities."
    if abs(total - 100) <= 100 * _LARGEST_MISS:
        return ": these look like percentages, or counts. Divide them by their sum."
    if (row == row.round()).all():
        return ": these look like counts. " + (FROM_COUNTS.capitalize() if is_move else "Divide them by their sum.")
    if abs(total - 1) <= _MISS_BY_ROUNDING:
        return ", and scaling it to 1 could change the answer. Correct these probabilities, or give more decimals."
    return ". Correct these probabilities."


def _ragged(name: str, values: object) -> str:
    level = [(name, values)]
    while level:
        sizes = [len(item) if is_list(item) else None for _, item in level]
        for (part, _), size in zip(level, sizes, strict=True):
            if size != sizes[0]:
                return f"{part} has {size or 'no'} entries where {level[0][0]} has {sizes[0] or 'none'}"
        level = [(f"{part}[{i}]", child) for part, item in level if is_list(item) for i, child in enumerate(item)]
    return f"{name} is not a rectangular array"
