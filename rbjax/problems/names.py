"""Names of states, actions and kinds of arm, and the pandas objects that carry them as labels.

A whole number is always a position. Text is a name if there is such a name, and otherwise a position.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import validation

Names = np.ndarray | None
BAD_THEN_GOOD = (["0", "1"], ["bad", "good"], ["false", "true"], ["no", "yes"], ["n", "y"])


def listed(names: Any, tables: Any = None) -> Any:
    """Names from any iterable, in a form that NumPy takes. By default they are the labels of the rows of `tables`."""
    if names is None:
        return labels_in(tables, 0)
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str | np.ndarray) else names


def checked_names(what: str, names: object, count: int) -> Names:
    """As an array of text with `count` different entries."""
    if names is None:
        return None
    texts = validation.unconverted(what, names).astype(str)
    if texts.shape != (count,):
        raise InputError(f"{what} has shape {list(texts.shape)}, but the problem needs a list of {count:,} names.")
    if len(set(texts.tolist())) < count:
        raise InputError(f"{what} has {Counter(texts.tolist()).most_common(1)[0][0]!r} twice. Make them differ.")
    return texts


def name_of(names: Names, position: Any) -> str:
    """Its name if it has one, and otherwise its number."""
    return str(position if names is None else names[position])


def has_names(values: object) -> bool:
    """Whether a list holds text, and so is not only numbers."""
    array = np.asarray(values)
    return array.dtype.kind in "UO" and any(isinstance(item, str) for item in array.flat)


def positions(what: str, values: Any, names: Names) -> Any:
    """`values`, with each name in the place of a number turned into that number."""
    array = validation.unconverted(what, values)
    if not has_names(array):
        return values
    exact = {} if names is None else {name: place for place, name in enumerate(names.tolist())}
    loose = {name.strip().casefold(): place for name, place in exact.items()}

    def position(item: Any) -> Any:
        if not isinstance(item, str):
            return item
        if (found := exact.get(item, loose.get(item.strip().casefold()))) is not None:
            return found
        if item.strip().isdecimal():
            return int(item)
        known = "The problem has no state_names, so use a number." if names is None else f"Use one of: {_some(names)}."
        raise InputError(f"{what} has the unknown state {item!r}. {known}")

    return np.reshape([position(item) for item in np.asarray(values, object).flat], array.shape)


def is_name(text: str, names: Names) -> bool:
    """Whether `text` is one of them, in any letter case."""
    return names is not None and text.strip().casefold() in (name.strip().casefold() for name in names.tolist())


def _some(names: Any, most: int = 12) -> str:
    return ", ".join(map(str, names[:most])) + ", ..." * (len(names) > most)


def is_labelled(values: Any) -> bool:
    """Whether it is a pandas frame or series."""
    return hasattr(values, "to_numpy") and hasattr(values, "axes")


def _labels(axis: Any) -> list[str] | None:
    """None if they are only 0, 1, 2, … in order."""
    return None if axis.dtype.kind in "iu" and (axis == np.arange(len(axis))).all() else [str(each) for each in axis]


def labels_in(values: Any, axis: int) -> list[str] | None:
    """The labels on an axis of the first pandas object among `values`, unless they are only positions."""
    while isinstance(values, list | tuple) and len(values):
        values = next((item for item in values[:3] if validation.holds(item, is_labelled)), None)
    if not is_labelled(values) or values.ndim <= axis or (labels := _labels(values.axes[axis])) is None:
        return None
    return None if sorted(labels) == sorted(map(str, range(len(labels)))) else labels


def in_order(what: str, values: Any, *known: Any) -> Any:
    """With every pandas object as an array, whose axes follow whichever of the `known` lists of names labels them."""
    if isinstance(values, list | tuple) and validation.holds(values, is_labelled):
        return [in_order(what, item, *known) for item in values]
    if not is_labelled(values):
        return values
    array = values.to_numpy()
    for number, axis in enumerate(values.axes):
        if (labels := _labels(axis)) is None:
            continue
        choices = [list(map(str, names)) for names in (*known, range(len(labels))) if names is not None]
        if order := next((names for names in choices if sorted(names) == sorted(labels)), None):
            array = array.take([labels.index(name) for name in order], axis=number)
        elif any(set(labels) & set(names) for names in choices[:-1]):
            raise InputError(
                f"{what} is labelled {_some(labels)}, which differs from the labels or names given elsewhere. "
                "Give every table the same labels, with a row and a column for each state."
            )
    return array
