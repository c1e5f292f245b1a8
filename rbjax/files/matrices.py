"""Files that hold one bare array, as `np.save` and `np.savetxt` write them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rbjax import storage
from rbjax.errors import InputError
from rbjax.files.sheets import Sheet
from rbjax.problems import layout, validation
from rbjax.problems.timetable import overridden

ACTIVE = "active"  # Given beside a file that holds only the passive matrix.
_ROW = re.compile(r"^[ \t]*[^#\s].*", re.MULTILINE)


def read(path: Path, *, has_either_shape: bool) -> np.ndarray:
    """From a .npy file or from text. A single row or column of text is a vector.

    If the array `has_either_shape`, one column or two, then a comma in each line may be a decimal mark.
    """
    if path.suffix.lower() == ".npy":
        return storage.read_array(path)
    text = storage.read_text(path)
    try:
        if has_either_shape and all(re.fullmatch(r"\s*[-+]?\d+,\d+\s*", row) for row in _ROW.findall(text) or [""]):
            raise InputError(
                "It can be read in two ways: as one column with decimal commas, or as two columns. Write decimal "
                "points, or put spaces between the columns."
            )
        return from_text(text).squeeze()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def is_bare(text: str) -> bool:
    """Whether its first line, after any comments, has only numbers."""
    first = _ROW.search(text)
    return bool(first and re.fullmatch(r'[-+\deE.,;%"\s]*\d[.,;%"\s]*', first[0]))


def from_text(text: str) -> np.ndarray:
    """A matrix with a row on each line. What follows a # is a comment."""
    import pandas

    lines = {number: line.partition("#")[0].strip() for number, line in enumerate(text.splitlines(), 1)}
    lines = {number: line for number, line in lines.items() if line.strip(",; \t")}
    if not lines:
        raise InputError("It holds no numbers. Write a row of the matrix on each line.")
    delimiter = _delimiter(next(iter(lines.values())))
    rows = {number: line.split(delimiter.strip(" ") or None) for number, line in lines.items()}
    width = len(next(iter(rows.values())))
    if uneven := next((number for number, row in rows.items() if len(row) != width), None):
        raise InputError(
            f"Line {uneven:,} has {len(rows[uneven]):,} entries, and the first row has {width:,}. "
            "Give every row the same length."
        )
    cells = pandas.Series(
        [cell.strip(' "') for row in rows.values() for cell in row], np.repeat(list(rows), width), object
    )
    return Sheet({"the entry": cells}, delimiter).numbers(["the entry"])["the entry"].reshape(-1, width)


def _delimiter(row: str) -> str:
    """A comma is a decimal mark where something else stands between the numbers."""
    between = {";": ";", "\t": "\t", " ": r"\d +[-+.\d]", ",": ","}
    return next((delimiter for delimiter, sign in between.items() if re.search(sign, row)), " ")


def completed(array: np.ndarray, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of a problem whose transitions are `array`, with those `given` beside it."""
    others = {key: value for key, value in given.items() if key != ACTIVE}
    if ACTIVE in given:
        active = validation.shaped(ACTIVE, given[ACTIVE], array.shape, "the shape of the passive matrix")
        if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
            raise InputError(f"It has shape {list(array.shape)}, but beside active it must be a square matrix.")
        return others | {"transitions": np.stack([array, active], axis=-2), "axes": "sas"}
    if array.ndim != 2 or "transitions" in given or "transitions_by_step" in given:
        return overridden({"transitions": array}, others)
    return others | _unfolded(array, given)


def _unfolded(matrix: np.ndarray, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys `transitions` and `axes`, from the matrices of all the actions side by side or one under another."""
    rows, columns = matrix.shape
    actions = np.atleast_1d(validation.unconverted("costs", given["costs"])).shape[-1] if "costs" in given else 2
    is_typed, size = given.get("population") is not None, actions * columns
    if columns == actions * rows and not is_typed:
        return {"transitions": matrix.reshape(rows, actions, rows), "axes": "sas"}
    if not size or rows % size or (rows > size and not is_typed):
        raise InputError(
            f"It holds a bare matrix of {rows:,} rows and {columns:,} columns, but transitions need an [S, S] matrix "
            f"for each of {actions} actions. Put them side by side or one under another, or if this is the passive "
            "one, add --set active=FILE. Several kinds of arm need population too. If it is a table, give it a header."
        )
    kinds = (-1,) * is_typed
    by_state = matrix.reshape(*kinds, columns, actions, columns)
    by_action = matrix.reshape(*kinds, actions, columns, columns)
    if given.get("axes") is None and (by_state != layout.by_state(by_action, "ass")).any():
        raise InputError(
            'Its rows can be read in two ways. Give axes="ass" if it has one action\'s matrix under another, with the '
            f'passive matrix {layout.matrix_text(matrix[:columns])}, or axes="sas" if it has the rows of each state '
            f"together, with the passive matrix {layout.matrix_text(matrix[:size:actions])}."
        )
    if (axes := layout.name_of(given.get("axes"))) == "ssa":
        raise InputError('In a bare matrix each row is a distribution, so axes cannot be "ssa". Give "sas" or "ass".')
    return {"transitions": by_action if axes == "ass" else by_state, "axes": axes}
