"""A table as a spreadsheet saves it: its header, its cells, and the numbers in them."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.files import numerals, words
from rbjax.problems import validation

SUFFIXES = (".csv", ".tsv", ".txt")
WORKBOOK = ".xlsx"
_FEWEST_COLUMNS = 4  # That any table needs.
_DELIMITERS = ",;\t|"
LINES_ABOVE_HEADER = 50
SPARE_COLUMNS, _LINES_AT_ONCE = 4, 2**20


class Header(NamedTuple):
    """The number of rows `above` it, the `delimiter`, and its plain `names`."""

    above: int
    delimiter: str
    names: list[str]


class Sheet(NamedTuple):
    """The `columns` by their plain names, as pandas series whose index is the line, and the file's `delimiter`."""

    columns: dict[str, Any]
    delimiter: str

    def reject(self, column: str, wrong: Any, remedy: str) -> None:
        """Raises an error for the first cell that `wrong` marks, if there is one."""
        if wrong.any():
            cells, at = self.columns[column], int(np.argmax(wrong))
            raise InputError(f"Line {cells.index[at]:,} has {column} {str(cells.iloc[at])!r:.40}. {remedy}")

    def texts(self, column: str, *, may_be_empty: bool = False) -> np.ndarray:
        """With no spaces around them."""
        texts = np.strings.strip(self.columns[column].to_numpy(str))
        self.reject(column, (texts == "") & (not may_be_empty), "Fill it in, or delete the line.")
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
    return _matches(header_in(text, headers), headers) > 0


def from_text(text: str, headers: Sequence[Collection[str]]) -> Sheet:
    """The table whose header has most of the names of one of `headers`. Titles above it and empty rows are left out."""
    import pandas

    header = header_in(text, headers)
    frame = pandas.concat(rows_below(header, io.StringIO(text), dtype=object, na_filter=False))
    return _sheet(frame[(frame.to_numpy() != "").any(axis=1)], header.names, header.delimiter)


def rows_below(header: Header, source: Any, spare: int = SPARE_COLUMNS, **options: Any) -> Iterator[Any]:
    """One frame after another, with numbered columns and the line as index. A line may have `spare` empty cells.

    The `options` are those of `read_csv`.
    """
    import pandas

    try:
        with pandas.read_csv(
            source, sep=header.delimiter, skiprows=header.above + 1, header=None, skip_blank_lines=False,
            names=range(len(header.names) + spare), skipinitialspace=True, chunksize=_LINES_AT_ONCE, **options,
        ) as frames:  # fmt: skip
            yield from (_numbered(frame, header) for frame in frames)
    except pandas.errors.ParserError as error:
        raise InputError(f"The table cannot be read: {str(error).strip()}. Correct that line.") from None


def _numbered(frame: Any, header: Header) -> Any:
    """With the lines as its index, unless one has too many cells."""
    import pandas

    # A first line with too many cells would be taken to begin with an index.
    has_lines = isinstance(frame.index, pandas.RangeIndex)
    too_long = np.full(len(frame), not has_lines)
    for cells in (frame[place].to_numpy() for place in frame.columns[len(header.names) :]):
        too_long |= cells.view(np.uint8) > 0 if cells.dtype == "S1" else cells.astype(bool)
    if too_long.any():
        line = header.above + 2 + (frame.index[too_long.argmax()] if has_lines else 0)
        raise InputError(
            f"Line {line:,} has more cells than the header. If its numbers have decimal commas, save the table with "
            "semicolons between the cells."
        )
    frame.index += header.above + 2
    return frame


def from_workbook(pages: Mapping[str, Any], headers: Sequence[Collection[str]]) -> Sheet:
    """The same, from the one page of a workbook that has such a header."""
    found = []
    for title, page in pages.items():
        top = [list(map(words.plain, row)) for row in page.head(LINES_ABOVE_HEADER + 1).itertuples(index=False)]
        header = _best([Header(above, "", names) for above, names in enumerate(top)], headers)
        found.append((_matches(header, headers), title, header))
    most, title, header = max(found, key=lambda each: each[0])
    if len(rivals := [name for count, name, _ in found if count >= min(most, _FEWEST_COLUMNS)]) > 1 and most:
        raise InputError(f"The sheets {rivals[0]} and {rivals[1]} both hold such a table. Keep one of them.")
    frame = pages[title].iloc[header.above + 1 :]
    frame.index += 1
    return _sheet(frame[(frame.to_numpy() != "").any(axis=1)], header.names, "")


def from_frame(frame: Any, *, as_text: bool = True) -> Sheet:
    """The same for a pandas frame, whose rows are counted from 1. An index with a name is a column too."""
    if frame.ndim != 2:
        raise InputError("This needs a pandas frame, not a series. Give a frame with the columns of a CSV file.")
    frame = frame.reset_index(drop=all(name is None or name in frame.columns for name in frame.index.names))
    frame.index += 1
    return _sheet(frame.astype(object).fillna("") if as_text else frame, list(map(words.plain, frame.columns)), "")


def _sheet(frame: Any, names: list[str], delimiter: str) -> Sheet:
    return Sheet({name: frame.iloc[:, number] for name, number in numbered(names).items()}, delimiter)


def numbered(names: list[str]) -> dict[str, int]:
    """The place of each column that has a name."""
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"The header has the column {repeated[0]} twice. Keep one of them.")
    return {name: number for number, name in enumerate(names) if name}


def header_in(text: str, headers: Sequence[Collection[str]]) -> Header:
    """The line near the top that has most of the names of one of `headers`."""
    top, candidates = text.split("\n", LINES_ABOVE_HEADER + 1)[: LINES_ABOVE_HEADER + 1], []
    for delimiter in _DELIMITERS:
        try:
            rows = list(csv.reader(top, delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        candidates += [Header(above, delimiter, list(map(words.plain, row))) for above, row in enumerate(rows)]
    return _best(candidates, headers)


def _best(candidates: list[Header], headers: Sequence[Collection[str]]) -> Header:
    return max(candidates, key=lambda each: _matches(each, headers), default=Header(0, ",", []))


def _matches(header: Header, headers: Sequence[Collection[str]]) -> int:
    return max(len(set(header.names) & set(names)) for names in headers)
