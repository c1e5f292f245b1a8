"""A table as a spreadsheet saves it: its header, its cells, and the numbers in them."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.files import numerals, words
from rbjax.problems import validation

SUFFIXES = (".csv", ".tsv", ".txt")
_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_SPARE_COLUMNS = 4


class Sheet(NamedTuple):
    """The `columns` by their plain names, as pandas series whose index is the line, and the file's `delimiter`."""

    columns: dict[str, Any]
    delimiter: str

    def reject(self, column: str, wrong: Any, remedy: str) -> None:
        """Raises an error for the first cell that `wrong` marks, if there is one."""
        if wrong.any():
            cells, at = self.columns[column], int(np.argmax(wrong))
            raise InputError(f"Line {cells.index[at]:,} has {column} {str(cells.iloc[at])!r:.40}. {remedy}")

    def texts(self, column: str) -> np.ndarray:
        """With no spaces around them. None may be empty."""
        texts = np.strings.strip(self.columns[column].to_numpy(str))
        self.reject(column, texts == "", "Fill it in, or delete the line.")
        return texts

    def flags(self, column: str) -> np.ndarray:
        """From yes or no, true or false, 1 or 0."""
        texts, codes = np.unique(self.texts(column), return_inverse=True)
        flags = np.array([validation.truth(text) for text in texts], float)[codes]
        self.reject(column, np.isnan(flags), "Write yes or no, true or false, or 1 or 0.")
        return flags > 0

    def numbers(self, columns: Sequence[str]) -> dict[str, np.ndarray]:
        """Of all the columns that hold numbers, since only together do they show the decimal mark."""
        found = {column: numerals.read(self.columns[column].to_numpy(object)) for column in columns}
        has_doubts = any(cells.any() for each in found.values() for cells in each.in_doubt.values())
        marks = self._decimal_marks(columns) if has_doubts else set()
        for column, (values, in_doubt) in found.items():
            self.reject(column, np.isnan(values), "Write a number, such as 0.25, or delete the line.")
            for mark, cells in in_doubt.items():
                if marks != {mark}:
                    self.reject(column, cells, numerals.doubt(mark, marks))
        return {column: each.values for column, each in found.items()}

    def _decimal_marks(self, columns: Sequence[str]) -> set[str]:
        """Those that the columns of numbers show. If they show none, the rest of the file may tell."""

        def shown_in(names: Iterable[str]) -> set[str]:
            return {mark for name in names for mark in numerals.marks_shown(self.columns[name].unique())}

        if shown := shown_in(columns):
            return shown
        return {"."} | shown_in(self.columns) if self.delimiter in (",", " ") else set()


def has_header(text: str, headers: Sequence[Collection[str]]) -> bool:
    """Whether a line near the top has any of the names of one of `headers`."""
    found = _header(text, headers)[2]
    return any(name in names for names in headers for name in found)


def from_text(text: str, headers: Sequence[Collection[str]]) -> Sheet:
    """The table whose header has most of the names of one of `headers`. Titles above it and empty rows are left out."""
    import pandas

    above, delimiter, names = _header(text, headers)
    try:
        frame = pandas.read_csv(
            io.StringIO(text), sep=delimiter, skiprows=above + 1, header=None, names=range(len(names) + _SPARE_COLUMNS),
            dtype=object, na_filter=False, skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except ValueError as error:
        raise InputError(f"The table cannot be read: {str(error).strip()}. Correct that line.") from None
    # A first line with too many cells would be taken to begin with an index.
    too_long = (frame.to_numpy()[:, len(names) :] != "").any(axis=1) | (not isinstance(frame.index, pandas.RangeIndex))
    if too_long.any():
        raise InputError(
            f"Line {above + 2 + too_long.argmax():,} has more cells than the header. If its numbers have decimal "
            "commas, save the table with semicolons between the cells."
        )
    frame.index += above + 2
    return _sheet(frame[(frame.to_numpy() != "").any(axis=1)], names, delimiter)


def from_frame(frame: Any) -> Sheet:
    """The same for a pandas frame, whose rows are counted from 1. An index with a name is a column too."""
    if frame.ndim != 2:
        raise InputError("A problem needs a pandas frame, not a series. Give a frame with the columns of a CSV file.")
    frame = frame.reset_index(drop=frame.index.name is None and frame.index.nlevels == 1)
    frame.index += 1
    return _sheet(frame.astype(object).fillna(""), list(map(words.plain, frame.columns)), "")


def _sheet(frame: Any, names: list[str], delimiter: str) -> Sheet:
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"The header has the column {repeated[0]} twice. Keep one of them.")
    return Sheet({name: frame.iloc[:, number] for number, name in enumerate(names) if name}, delimiter)


def _header(text: str, headers: Sequence[Collection[str]]) -> tuple[int, str, list[str]]:
    """The number of rows above it, the delimiter, and its names."""
    top, candidates = text.split("\n", _LINES_ABOVE_HEADER + 1)[: _LINES_ABOVE_HEADER + 1], []
    for delimiter in _DELIMITERS:
        try:
            rows = list(csv.reader(top, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        candidates += [(above, delimiter, list(map(words.plain, row))) for above, row in enumerate(rows)]
    return max(
        candidates, key=lambda each: max(len(set(each[2]) & set(names)) for names in headers), default=(0, ",", [])
    )
