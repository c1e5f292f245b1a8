"""A log's column `step`, which holds whole numbers or dates, and which of an arm's rows are one step apart."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError, spelling, whole_number
from rbjax.logs.columns import Columns, narrow

# After each run of punctuation has become a space.
_FORMS = (
    "%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%d %b %Y", "%d %B %Y",
    "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %m", "%m %Y", "%b %Y", "%B %Y", "%b %y", "%G W%V %u",
)  # fmt: skip
_TIME = r"(?i)[ T]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(?:Z|UTC|[+-]\d\d:?\d\d)?$"
_NUMBERED = re.compile(r"([^\W\d]*) ?(-?\d{1,15})(?:[.,]0+)?")
_DAY, _SHORTEST_MONTH, _FIRST_MONDAY = 86_400, 28, 4  # Seconds; days; days after 1970 began.
_PERIODS = ("day", "week", "month")


class Times(NamedTuple):
    """The time of each different cell as a whole number, in some `unit`: step, second, day, week or month.

    Rows that are a `period` apart make a move. If it is None, the log's own gaps must show it.
    """

    values: np.ndarray
    unit: str
    period: int | None


def times_of(log: Columns, every: object) -> Times:
    """`every` is the user's option."""
    cells = log.columns["step"].cells
    log.reject_cells("step", cells == "", "Fill it in, or delete the line.")
    named = spelling(str(every)).removesuffix("s") if every is not None else None
    if (numbers := _numbers(cells)) is not None:
        is_doubtful = (numbers < 0) & ~np.strings.startswith(cells, "-") & (np.strings.find(cells, " -") < 0)
        log.reject_cells("step", is_doubtful, "Its hyphen may be a minus sign. Write it as week 3, or as week -3.")
        if every is None and all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])", cell) for cell in cells[:2000].tolist()):
            ends_a_year = np.isin(numbers + 89, numbers)
            log.reject_cells("step", ends_a_year, "If it is a month, write 2023-12. If it is a number, give every=1.")
        if named in _PERIODS:
            raise InputError(f"every is {every}, but the steps are numbers. Give how far apart two steps in a row are.")
        return Times(numbers, "step", whole_number("every", 1 if every is None else every, 1, 10**9))
    dates, seconds = _dates(log)
    days, months = (dates.astype(f"datetime64[{unit}]").astype(np.int64) for unit in "DM")
    if named in _PERIODS:
        return Times({"day": days, "week": (days - _FIRST_MONDAY) // 7, "month": months}[named], named, 1)
    if every is not None:
        return Times(days, "day", whole_number(f"every, unless it is {' or '.join(_PERIODS)},", every, 1, 10**5))
    day_of_month = days - dates.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
    is_month_end = (dates + 1).astype("datetime64[M]") > dates.astype("datetime64[M]")
    if not seconds.any() and (np.ptp(day_of_month) == 0 or is_month_end.all()):
        return Times(months, "month", None)
    return Times(days * _DAY + seconds, "second", None)


def _numbers(cells: np.ndarray) -> np.ndarray | None:
    """From 3, 3.0 or `week 3`. None if they are not all so, or are dates such as 20240105."""
    if not all(map(_NUMBERED.fullmatch, cells[:100].tolist())):
        return None
    found = map(_NUMBERED.fullmatch, cells.tolist())
    matches = [each for each in found if each]
    if len(matches) < len(cells) or len({each[1].casefold() for each in matches}) > 1:
        return None
    is_date = all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])", cell) for cell in cells.tolist())
    return None if is_date else np.array([int(each[2]) for each in matches])


def _dates(log: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Of each different cell: its day, and its time of day in seconds, as a clock on the wall shows it."""
    import pandas

    cells = pandas.Series(log.columns["step"].cells, dtype=object)
    time = cells.str.extract(_TIME)
    hours, minutes, seconds = (time[part].fillna("0").astype(int).to_numpy() for part in range(3))
    hours = np.where(time[3].isna(), hours, hours % 12 + 12 * (time[3].fillna("").str.lower() == "pm"))
    codes, days = pandas.factorize(cells.str.replace(_TIME, "", regex=True))
    texts = pandas.Series([re.sub(r"( W\d\d)$", r"\1 1", re.sub(r"[\W_]+", " ", day).strip()) for day in days])
    readings = [_read(texts, form)[codes] for form in _FORMS]
    if not (whole := [each for each in readings if not np.isnat(each).any()]):
        rows = log.columns["step"].codes
        unread = min((np.isnat(each) for each in readings), key=lambda wrong: wrong[rows].sum())
        if unread.all():
            unread = ~np.strings.isdecimal(log.columns["step"].cells)
        log.reject_cells("step", unread, "Write every step as a whole number, or every one as a date like 2024-01-31.")
        raise InputError("The steps are too large. Number them 0, 1, 2 and so on.")
    for other in whole[1:]:
        first = int(log.columns["step"].codes[(other != whole[0])[log.columns["step"].codes].argmax()])
        both = f"It can be read in two ways, as {whole[0][first]} or as {other[first]}. Write dates in that form."
        log.reject_cells("step", other != whole[0], both)
    return whole[0], 3600 * hours + 60 * minutes + seconds


def _read(texts: Any, form: str) -> np.ndarray:
    """Some versions of pandas take 24 for a year in full."""
    import pandas

    days = pandas.to_datetime(texts, format=form, errors="coerce").to_numpy("datetime64[D]")
    return np.where(days > np.datetime64("1700"), days, np.datetime64("NaT", "D"))


class Spacing(NamedTuple):
    """The `gaps` from each row to the next, the `period` that makes a move, and that period in `words`."""

    gaps: np.ndarray
    period: int
    words: str


def spacing(times: Times, at: np.ndarray, is_pair: np.ndarray, refuse: Callable[[int, str], None]) -> Spacing:
    """For rows in order that are `at` those cells, of which some make a pair with the next row, of the same arm.

    `refuse` is given such a row, and what is wrong with its gap.
    """
    gaps, unit = _gaps(times.values, at), times.unit
    if unit == "second":
        days = _gaps(times.values // _DAY, at)
        # The time of day is only when someone got round to it, unless an arm has several steps a day.
        if 2 * np.count_nonzero((days == 0) & is_pair) <= np.count_nonzero(is_pair):
            gaps, unit = days, "day"
    gaps[~is_pair] = -1
    if (gaps == 0).any():
        refuse(int((gaps == 0).argmax()), f"Both are at the same {unit}. Keep one row for each arm and step.")
    if (period := times.period) is None and is_pair.any():
        lengths, counts = np.unique(gaps[is_pair], return_counts=True)
        period = int(lengths[counts.argmax()])
        if (odd := is_pair & (gaps % period > 0)).any():
            remedy = "month" if unit == "day" and period >= _SHORTEST_MONTH else "day, week or month"
            refuse(
                int(odd.argmax()),
                f"They are {_counted(gaps[odd.argmax()], unit)} apart, but most rows are {_counted(period, unit)} "
                f"apart, so it is not clear what one step is. Correct the date, or give every={remedy}.",
            )
    return Spacing(gaps, period or 1, _counted(period or 1, unit))


def _gaps(values: np.ndarray, at: np.ndarray) -> np.ndarray:
    return np.diff(narrow(values - values.min())[at])


def _counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * int(count != 1)}"
