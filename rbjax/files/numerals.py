"""Numbers as spreadsheets write them, with a point or a comma as the decimal mark."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_MARKS = {".": "point", ",": "comma"}
_IN_THOUSANDS = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?%?") for mark, other in (".,", ",.")
}


class Numbers(NamedTuple):
    """The `values` of some cells, with NaN for what is no number.

    A cell such as 1.200 has the value 1.2, and is among those `in_doubt` under its mark, which may separate thousands.
    """

    values: np.ndarray
    in_doubt: dict[str, np.ndarray]


def read(cells: np.ndarray) -> Numbers:
    """From text, or from a frame's own numbers."""
    import pandas

    try:
        values = _ungrouped(cells)
        with np.errstate(all="ignore"):
            unsure = (np.abs(values) >= 1) & (np.abs(values) < 1000) & (values.round(3) == values)
    except (ValueError, TypeError):
        values, unsure = np.zeros(len(cells)), np.ones(len(cells), bool)
    # A million cells seldom hold a million different numbers.
    codes, distinct = pandas.factorize(cells[unsure])
    found = [_value(cell) for cell in distinct]
    values[unsure] = np.array([value for value, _ in found])[codes]
    marks = np.full(len(cells), "", "U1")
    marks[unsure] = np.array([mark for _, mark in found], "U1")[codes]
    return Numbers(values, {mark: marks == mark for mark in _MARKS})


def _ungrouped(cells: np.ndarray) -> np.ndarray:
    """The quick way, for cells that are all plain numbers with either mark."""
    try:
        return cells.astype(float)
    except ValueError:
        return np.array([float(str(cell).replace(",", ".")) for cell in cells])


def marks_shown(cells: Iterable[object]) -> set[str]:
    """The decimal marks without which some cell would be no number."""
    shown: set[str] = set()
    for cell in cells:
        # Once the point is known, only a comma or a second point can show anything new.
        is_telling = isinstance(cell, str) and ("," in cell or cell.count(".") > ("." in shown))
        if is_telling and len(readings := _readings(str(cell))) == 1:
            shown |= set(readings)
    return shown


def doubt(mark: str, shown: set[str]) -> str:
    """Why a cell with this `mark` is refused in a sheet that has `shown` some decimal marks, and the remedy."""
    others = [_MARKS[each] for each in shown - {mark}]
    why = f"the table has decimal {others[0]}s elsewhere" if others else "no other number shows the decimal mark"
    return (
        f"It can be read in two ways: its {_MARKS[mark]} may separate thousands, since {why}. "
        f"Use no thousands separators, or if it is a decimal {_MARKS[mark]}, add a 0 at the end."
    )


def _value(cell: object) -> tuple[float, str]:
    """With the mark that it is in doubt under, if any."""
    readings = _readings(str(cell))
    if isinstance(cell, str) and len(readings) == 2 and (mark := next((m for m in _MARKS if m in cell), None)):
        return readings[mark], mark
    return next(iter(readings.values()), np.nan), ""


def _readings(text: str) -> dict[str, float]:
    """Its value under each decimal mark that makes it a number."""
    text = re.sub(r"[\s'’$€£¥₹]", "", text).replace("−", "-").replace("∞", "inf")
    text = re.sub(r"^\((\d.*)\)$", r"-\1", text)  # As accounts show a loss.
    readings = {}
    for mark, other in (".,", ",."):
        if other not in text or _IN_THOUSANDS[mark].fullmatch(text):
            digits = text.replace(other, "").replace(mark, ".")
            try:
                readings[mark] = float(digits.removesuffix("%") + "e-2" * digits.endswith("%"))
            except ValueError:
                continue
    return readings
