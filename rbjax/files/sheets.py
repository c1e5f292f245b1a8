"""A table as a spreadsheet saves it: its header, its cells, and the numbers in them."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rbjax.errors import InputError
from rbjax.files.keys import spelling

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 50
_SPARE_COLUMNS = 4
_GROUPED = r"[+-]?[1-9]\d{{0,2}}([{}]\d{{3}})+"  # Such as 1,234, which may or may not have decimals.


class Sheet(NamedTuple):
    """The `columns` by their plain names, as pandas series whose index is the line, and the file's `delimiter`."""

    columns: dict[str, Any]
    delimiter: str

    def refuse(self, column: str, wrong: Any, remedy: str) -> NoReturn:
        """Raises an error for the first cell that `wrong` marks."""
        cells, at = self.columns[column], int(np.argmax(wrong))
        raise InputError(f"Line {cells.index[at]:,} has {column} {str(cells.iloc[at])!r:.40}. {remedy}")

    def texts(self, column: str) -> np.ndarray:
        """With no spaces around them. None may be empty."""
        texts = np.strings.strip(self.columns[column].to_numpy(str))
        if (texts == "").any():
            self.refuse(column, texts == "", "Fill it in, or delete the line.")
        return texts

    def numbers(self, column: str) -> np.ndarray:
        """They may have decimal commas or be percentages."""
        cells = self.columns[column]
        try:
            numbers = cells.to_numpy(object).astype(float)
        except ValueError:
            numbers = self._spelled_otherwise(column)
        if np.isnan(numbers).any():
            self.refuse(column, np.isnan(numbers), "Write a number, such as 0.25, or delete the line.")
        return numbers

    def _spelled_otherwise(self, column: str) -> np.ndarray:
        import pandas

        # A million cells seldom hold a million different numbers.
        codes, distinct = pandas.factorize(self.columns[column])
        texts = [re.sub(r"\s", "", str(text)).replace("−", "-").replace("∞", "inf") for text in distinct]
        may_group = np.array([bool(re.fullmatch(_GROUPED.format(","), text)) for text in texts])
        has_decimal_commas = self.delimiter == ";" or any("," in text for text in np.array(texts)[~may_group])
        doubtful = (
            [bool(re.fullmatch(_GROUPED.format("."), text)) for text in texts] if has_decimal_commas else may_group
        )
        if any(doubtful) and any("," in text for text in texts):
            self.refuse(column, np.take(doubtful, codes), "It can be read in two ways. Use no thousands separators.")
        return np.array([_number(text) for text in texts])[codes]


def _number(text: str) -> float:
    try:
        return float(text.removesuffix("%").replace(",", ".") + "e-2" * text.endswith("%"))
    except ValueError:
        return np.nan


def _plain(header: object) -> str:
    return re.sub(r"[\W_]+", "_", spelling(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(header)))).strip("_")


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
    return _sheet(frame.astype(object).fillna(""), list(map(_plain, frame.columns)), ",")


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
        candidates += [(above, delimiter, list(map(_plain, row))) for above, row in enumerate(rows)]
    return max(
        candidates, key=lambda each: max(len(set(each[2]) & set(names)) for names in headers), default=(0, ",", [])
    )
