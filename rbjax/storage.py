"""Reading and writing data files. Nothing is unpickled, and no write is left half done."""

import json
import math
import os
import tomllib
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, TextIO

import numpy as np

from rbjax.errors import InputError

MAX_TEXT_BYTES = 500 * 10**6
MAX_UNPACKED_BYTES = 2 * 10**9
_IS_MATLAB_OBJECT = (
    "is a string in double quotes, or another object that only MATLAB can read, such as a table. Write text in single "
    "quotes, as in constraint = 'exactly' and state_names = {'bad', 'good'}, and save again."
)

PathLike = str | os.PathLike[str]


def read_toml(path: Path) -> dict[str, Any]:
    """The keys of a TOML file."""
    with _reading(path, "TOML in UTF-8", MAX_TEXT_BYTES):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def read_text(path: Path) -> str:
    """A CSV file's text."""
    with opened_text(path, MAX_TEXT_BYTES) as file:
        return file.read()


@contextmanager
def opened_text(path: Path, most_bytes: int) -> Iterator[TextIO]:
    """The same, to be read in parts."""
    kind = 'text in UTF-8 (in a spreadsheet, save as "CSV UTF-8")'
    with _reading(path, kind, most_bytes), path.open(encoding="utf-8-sig") as file:
        yield file


def read_workbook(path: Path) -> dict[str, Any]:
    """Each page of an .xlsx file as a pandas frame of all its cells, in which an empty one is empty text."""
    import openpyxl
    import pandas

    with _reading(path, "an Excel workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()), MAX_TEXT_BYTES)
        try:
            with path.open("rb") as file:
                values, typed = (openpyxl.load_workbook(file, True, data_only=each) for each in (True, False))
                pages = {page.title: _cells_of(page, typed[page.title]) for page in values.worksheets}
        except Exception as error:  # A damaged file can raise nearly anything.
            raise ValueError(str(error)) from None
        return {title: pandas.DataFrame(rows, dtype=object).fillna("") for title, rows in pages.items()}


def _cells_of(page: Any, as_typed: Any) -> list[list[Any]]:
    """Errors such as #REF! stay as they are shown. A formula whose value was not saved is refused."""
    rows = []
    for each in (page, as_typed):
        each.reset_dimensions()  # Some programs state them wrongly.
    for cells, typed in zip(page.rows, as_typed.rows, strict=True):
        for cell, entry in zip(cells, typed, strict=True):
            if entry.data_type == "f" and cell.value is None and cell.data_type == "n":
                raise ValueError(f"the formula in {entry.coordinate} has no value. Open and save it in a spreadsheet")
        rows.append([cell.value for cell in cells])
    return rows


def read_array(path: Path) -> np.ndarray:
    """From a .npy file."""
    with _reading(path, "a NumPy .npy file of one plain array", MAX_UNPACKED_BYTES), path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def read_matlab(path: Path) -> dict[str, Any]:
    """The variables of a .mat file, with no axes of length 1."""
    from scipy import io

    with _reading(path, "a MATLAB file (save it with -v7)", MAX_UNPACKED_BYTES), path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="error"):
                _check_size(path, 8 * _matlab_entries(path, file), MAX_UNPACKED_BYTES)
                variables = io.loadmat(file, squeeze_me=True, spmatrix=False)
        except InputError:
            raise
        except Exception as error:  # A damaged file can raise nearly anything.
            raise ValueError(str(error)) from None
    return {name: _from_matlab(path, name, value) for name, value in variables.items() if not name.startswith("__")}


def _matlab_entries(path: Path, file: IO[bytes]) -> int:
    from scipy.io import matlab

    try:
        return sum(math.prod(shape) for _, shape, _ in matlab.whosmat(file))
    except TypeError:
        # An object has no shape to list. A file that is only damaged cannot even be split into its variables.
        matlab.varmats_from_mat(file)
        raise InputError(f"{path}: a variable {_IS_MATLAB_OBJECT}") from None


def _from_matlab(path: Path, name: str, value: Any) -> Any:
    """Cell arrays become lists, and the rows of a character matrix lose their padding."""
    from scipy.io.matlab import MatlabOpaque

    if isinstance(value, MatlabOpaque):
        raise InputError(f"{path}: an entry of {name} {_IS_MATLAB_OBJECT}")
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        return [_from_matlab(path, name, item) for item in value]
    return np.strings.strip(value) if isinstance(value, np.ndarray) and value.dtype.kind == "U" else value


def read_json(path: Path) -> dict[str, Any]:
    """The keys of a file that holds one JSON object."""
    with _reading(path, "JSON", MAX_TEXT_BYTES):
        data = json.loads(path.read_bytes(), object_pairs_hook=_unique_keys)
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold one JSON object, {{...}}, but holds a {type(data).__name__}.")
    return data


def read_arrays(path: Path, *, any_size: bool = False) -> dict[str, np.ndarray]:
    """Even a file of `any_size` may not unpack to much more than it takes on disk."""
    with _reading(path, "a NumPy .npz file of plain arrays"), zipfile.ZipFile(path) as archive:
        limit = MAX_UNPACKED_BYTES + any_size * path.stat().st_size
        _check_size(path, sum(member.file_size for member in archive.infolist()), limit)
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
        # Under NumPy 2.0 and 2.1, the first release stored this option of np.savez as if it were an array.
        arrays.pop("allow_pickle", None)
        return arrays


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. What was saved before is intact. "
            "Free some space or choose another place, then run again."
        ) from None


def write_text(path: Path, text: str) -> None:
    """In UTF-8."""
    with replacing(path) as file:
        file.write(text.encode())


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes the .npz format. `np.savez` itself cannot be told not to pickle before NumPy 2.2."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def to_json(data: object, indent: int | None = 2) -> str:
    """Strict JSON: arrays become lists, and numbers that are not finite become null."""
    return json.dumps(plain(data), indent=indent, ensure_ascii=False, allow_nan=False)


def plain(data: Any) -> Any:
    """In the types that JSON has."""
    if hasattr(data, "__array__"):
        data = np.asarray(data)
        is_plain = data.dtype.kind in "biuU" or (data.dtype.kind == "f" and np.isfinite(data).all())
        return data.tolist() if is_plain else plain(data.tolist())
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [plain(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise ValueError(f"the key {key!r} appears twice")
        data[key] = value
    return data


def _check_size(path: Path, size: int, limit: float) -> None:
    if size > limit:
        raise InputError(f"{path} holds {size:,} bytes, and the limit for this kind of file is {limit:,}.")


@contextmanager
def _reading(path: Path, kind: str, most_bytes: float = math.inf) -> Iterator[None]:
    try:
        _check_size(path, path.stat().st_size, most_bytes)
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except (ValueError, RuntimeError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as {kind}: {error}. Correct it or save it again.") from None
