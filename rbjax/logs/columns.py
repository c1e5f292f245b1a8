"""A log's columns, each as its different cells and a code for every row. Ten million rows make no Python objects."""

import contextlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from rbjax import storage
from rbjax.errors import InputError
from rbjax.files import sheets, words
from rbjax.files.sheets import Header, Sheet
from rbjax.problems.names import is_labelled

NAMES = ("arm", "id", "step", "state", "action", "next_state", "reward", "group")
MAX_BYTES = 2 * 10**9
# As spreadsheets, R and pandas write that there is no value.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_COUNTED = ("step", "state", "action", "next_state")  # Unlike an id, 07 is 7 there.
_OTHER_NAMES = {"date": "step", "week": "step", "day": "step", "time": "step", "month": "step", "status": "state"}
_LOOKED_AT, _WIDEST = 2**18, 256  # Characters at the top of a file; bytes in a cell.
_ROWS_LOOKED_AT, _MANY_REWARDS, _FEW = 3000, 500, 1024


class Column(NamedTuple):
    """The different `cells` as text, or as numbers if they are rewards, and each row's place among them as `codes`."""

    cells: np.ndarray
    codes: np.ndarray


class Columns(NamedTuple):
    """The `columns` that rbjax reads, the names of the `others`, and what gives the `line` of each row."""

    columns: dict[str, Column]
    others: list[str]
    line: Callable[[int], int]
    delimiter: str

    def reject(self, name: str, wrong: np.ndarray, remedy: str) -> None:
        """Raises an error for the first row that `wrong` marks, if there is one."""
        if wrong.any():
            (cells, codes), row = self.columns[name], int(wrong.argmax())
            raise InputError(f"Line {self.line(row):,} has {name} {str(cells[codes[row]])!r:.40}. {remedy}")

    def reject_cells(self, name: str, wrong: np.ndarray, remedy: str) -> None:
        """The same, where `wrong` marks the different cells."""
        if wrong.any():
            self.reject(name, wrong[self.columns[name].codes], remedy)

    def numbers(self, name: str) -> np.ndarray:
        """Of each row, with NaN where there is none."""
        import pandas

        cells, codes = self.columns[name]
        if cells.dtype.kind == "f":
            return cells[codes]
        first, is_given, values = _first_rows(codes, len(cells)), ~np.isin(cells, MISSING), np.full(len(cells), np.nan)
        given = pandas.Series(cells[is_given], list(map(self.line, first[is_given])), object)
        values[is_given] = Sheet({name: given}, self.delimiter).numbers([name])[name]
        return values[codes]


def read(source: Any) -> Columns:
    """From a CSV or Excel file, or a pandas frame. Empty rows are left out."""
    if is_labelled(source):
        return _checked(_from_sheet(sheets.from_frame(source, as_text=False)))
    if (suffix := source.suffix.lower()) == sheets.WORKBOOK:
        return _checked(_from_sheet(sheets.from_workbook(storage.read_workbook(source), [NAMES])))
    if suffix not in sheets.SUFFIXES:
        raise InputError(f"A log's name must end in one of {', '.join([*sheets.SUFFIXES, sheets.WORKBOOK])}.")
    return _checked(_from_file(source))


def order_of_states(frame: Any) -> list[str]:
    """That of a frame's column `state`, if its type is an ordered category."""
    types = [frame[name].dtypes for name in getattr(frame, "columns", ()) if words.plain(name) == "state"]
    return [str(name) for each in types if getattr(each, "ordered", False) for name in each.categories]


def _from_sheet(sheet: Sheet) -> Columns:
    import pandas

    columns, lines = {}, np.zeros(0)
    for name, series in sheet.columns.items():
        if name == "reward" and series.dtype.kind == "f":
            columns[name] = Column(series.to_numpy(float, na_value=np.nan), np.arange(len(series)))
        elif name in NAMES:
            # Python takes True for 1, which is right here. Numbers of a frame's own have no doubtful marks.
            codes, cells = pandas.factorize(series)
            if name == "reward" and all(isinstance(cell, int | float | np.number) or cell in MISSING for cell in cells):
                values = np.array([np.nan if cell in MISSING else cell for cell in cells] + [np.nan], float)
            else:
                values = np.strings.strip(np.array([*map(str, cells), *[""] * bool((codes < 0).any())], str))
            columns[name], lines = Column(values, codes % max(len(values), 1)), series.index
    others = [name for name in sheet.columns if name not in NAMES]
    return Columns(columns, others, lambda row: int(lines[row]), sheet.delimiter)


def _from_file(path: Path) -> Columns:
    with storage.opened_text(path, MAX_BYTES) as file:
        top = file.read(_LOOKED_AT)
        header = sheets.header_in(top, [NAMES])
        places = {name: place for name, place in sheets.numbered(header.names).items() if name in NAMES}
        others = [name for name in header.names if name and name not in NAMES]
        columns = _parsed(file.buffer, header, places, top) if places else {}
    return Columns(columns, others, lambda row: header.above + 2 + row, header.delimiter)


def _parsed(file: IO[bytes], header: Header, places: dict[str, int], top: str) -> dict[str, Column]:
    """Numbers are read far sooner as such. If the rest of the file is not as tidy as its `top`, all is read as text."""
    rows = [line.split(header.delimiter) for line in top.splitlines()[header.above + 1 : -1][:_ROWS_LOOKED_AT]]
    seen = {name: {row[place] for row in rows if len(row) > place} for name, place in places.items()}
    texts = {name: f"S{max(map(len, cells), default=0) // 8 * 8 + 8}" for name, cells in seen.items()}
    numbers = {name: "int64" for name in _COUNTED if name in seen and all(map(str.isdecimal, seen[name]))}
    if header.delimiter == "," and len(seen.get("reward", ())) > _MANY_REWARDS:
        numbers["reward"] = "float64"
    if rows and max(map(len, rows)) == len(header.names):
        with contextlib.suppress(ValueError, OverflowError, RuntimeWarning), warnings.catch_warnings(action="error"):
            return _as_types(file, header, places, texts | numbers, spare=0)
    return _as_types(file, header, places, texts, sheets.SPARE_COLUMNS)


def _as_types(
    file: IO[bytes], header: Header, places: dict[str, int], types: dict[str, str], spare: int
) -> dict[str, Column]:
    """Text is read as bytes of a fixed width, and again with a greater one if some cell fills that."""
    by_place = dict.fromkeys(range(len(header.names) + spare), "S1") | {places[name]: types[name] for name in types}
    missing = {place: MISSING for place, kind in by_place.items() if kind == "float64"}
    file.seek(0)
    options: dict[str, Any] = {"na_filter": bool(missing), "na_values": missing, "keep_default_na": False}
    parts = [
        {name: _coded(np.asarray(frame[place], types[name])) for name, place in places.items()}
        for frame in sheets.rows_below(header, file, spare, dtype=by_place, **options)
    ]
    found = {name: _joined([part[name] for part in parts]) for name in places}
    if not (full := {name: cells.itemsize for name, (cells, _) in found.items() if _is_full(cells)}):
        return {name: column._replace(cells=_decoded(column.cells)) for name, column in found.items()}
    if max(full.values()) >= _WIDEST:
        raise InputError(f"The column {max(full, key=full.__getitem__)} has a cell of {_WIDEST} bytes. Shorten it.")
    wider = {name: f"S{min(4 * width, _WIDEST)}" for name, width in full.items()}
    return _as_types(file, header, places, types | wider, spare)


def _joined(parts: list[Column]) -> Column:
    whole = _coded(np.concatenate([part.cells for part in parts]))
    codes = np.split(whole.codes, np.cumsum([len(part.cells) for part in parts[:-1]], dtype=int))
    return Column(whole.cells, np.concatenate([own[part.codes] for own, part in zip(codes, parts, strict=True)]))


def _coded(cells: np.ndarray) -> Column:
    distinct, codes = _factorised(cells)
    return Column(distinct, narrow(codes))


def _factorised(cells: np.ndarray) -> Column:
    """Bytes are compared eight at a time, as numbers."""
    import pandas

    if cells.dtype.kind == "f":
        return Column(cells, np.arange(len(cells)))
    if cells.dtype.kind == "i":
        if len(cells) and cells.min() >= 0 and cells.max() < len(cells):
            return _in_use(Column(np.arange(cells.max() + 1), cells))
        return Column(*pandas.factorize(cells, size_hint=_FEW)[::-1])
    first, *rest = np.ascontiguousarray(cells).view(np.uint64).reshape(len(cells), cells.itemsize // 8).T
    codes, distinct = pandas.factorize(first, size_hint=_FEW)
    if not (rest := [word for word in rest if word.any()]):
        return Column(distinct.view("S8").astype(cells.dtype), codes)
    for word in rest:
        own, different = pandas.factorize(word, size_hint=_FEW)
        codes, distinct = pandas.factorize(codes * len(different) + own)
    return Column(cells[_first_rows(codes, len(distinct))], codes)


def _first_rows(codes: np.ndarray, count: int) -> np.ndarray:
    first = np.full(count, len(codes) - 1)
    np.minimum.at(first, codes, np.arange(len(codes)))
    return first


def _is_full(cells: np.ndarray) -> bool:
    return cells.dtype.kind == "S" and bool((np.strings.str_len(cells) == cells.itemsize).any())


def _decoded(cells: np.ndarray) -> np.ndarray:
    if cells.dtype.kind == "f":
        return cells
    is_ascii = cells.dtype.kind == "i" or cells.view(np.uint8).max(initial=0) < 128
    return np.strings.strip(cells.astype(str) if is_ascii else np.strings.decode(cells, "utf-8"))


def _checked(log: Columns) -> Columns:
    """With `id` as `arm`, all the columns that it needs, and no empty rows."""
    columns = dict(log.columns)
    if "id" in columns and "arm" in columns and not _numbers_the_rows(columns["id"]):
        raise InputError(
            "The log has both the columns id and arm, and either could say whose row it is. Rename the other. If arm "
            "is the arm of a trial, call it group."
        )
    if "id" in columns:
        columns.setdefault("arm", columns.pop("id"))
    for name in ("arm", "state", "action", "next_state" if "next_state" in columns else "step"):
        if name not in columns:
            raise InputError(_lacking(name, log))
    is_empty = [np.isnan(cells) if cells.dtype.kind == "f" else cells == "" for cells, _ in columns.values()]
    if not all(each.any() for each in is_empty) and len(columns["arm"].codes):
        return log._replace(columns=columns)
    kept = np.flatnonzero(
        ~np.all([each[codes] for each, (_, codes) in zip(is_empty, columns.values(), strict=True)], 0)
    )
    if not len(kept):
        raise InputError("The log has a header, but no rows. Add some.")
    columns = {name: _in_use(Column(cells, codes[kept])) for name, (cells, codes) in columns.items()}
    return log._replace(columns=columns, line=lambda row: log.line(int(kept[row])))


def _numbers_the_rows(column: Column) -> bool:
    is_given = column.cells != ""
    is_once = np.bincount(column.codes, minlength=len(is_given)) == 1
    return bool((np.strings.isdecimal(column.cells) & is_once)[is_given].all())


def _in_use(column: Column) -> Column:
    """Without the cells that no row has."""
    is_used = np.bincount(column.codes, minlength=len(column.cells)) > 0
    return column if is_used.all() else Column(column.cells[is_used], (np.cumsum(is_used) - 1)[column.codes])


def narrow(numbers: np.ndarray) -> np.ndarray:
    """Whole numbers from 0 on, in the fewest bytes that hold their differences. Fresh memory is what takes the time."""
    return numbers.astype(np.min_scalar_type(-int(numbers.max(initial=0)) - 1))


def meant(name: str) -> str | None:
    """The column that one with another name may stand for."""
    parts = [_OTHER_NAMES.get(part) or words.resembled(part, NAMES) for part in name.split("_")]
    found = words.resembled(name, NAMES) or next(filter(None, parts), None)
    return "arm" if found == "id" else found


def _lacking(name: str, log: Columns) -> str:
    found = f"The column {name} is missing" if log.columns else "No header was found"
    hint = next((f" If it is {other}, call it {name}." for other in log.others if meant(other) == name), "")
    return f"{found}. A log needs the columns arm (or id), step (or next_state), state and action.{hint}"
