"""The errors that rbjax raises, and the checks on single values that every layer shares."""

import numbers
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation


class Failure(Exception):
    """What stops one calculation, and is no bug. In a study it becomes a row with the status `error`."""


class InputError(Failure, ValueError):
    """Input that rbjax cannot use. The message names the cause, the place and the remedy.

    Example:
        >>> try:
        ...     rbjax.load("flappy-bird", k=0)
        ... except rbjax.InputError as error:
        ...     print(error)
        k must be a whole number from 1 to 4,999, but got 0.
    """


class OutOfMemory(Failure, MemoryError):
    """A simulation that does not fit in the memory of this machine or its card.

    Example:
        >>> issubclass(rbjax.OutOfMemory, MemoryError), issubclass(rbjax.OutOfMemory, rbjax.InputError)
        (True, False)
    """


class Impossible(Failure, RuntimeError):
    """A result that cannot be true, such as a reward clearly above the bound. It is raised in place of the number.

    Example:
        >>> issubclass(rbjax.Impossible, RuntimeError), issubclass(rbjax.Impossible, rbjax.InputError)
        (True, False)
    """


class ResultWarning(UserWarning):
    """Something to know before a result is trusted. It is also listed in the result's `warnings`.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=rbjax.ResultWarning):
        ...     result = rbjax.simulate(rbjax.load("three-state"), arms=100, replications=1)
        >>> result.warnings
        ['One replication gives no error bar.']
    """


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turns an error in code that the user wrote into one message that says where it arose."""
    try:
        yield
    except (Failure, MemoryError):
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        first_line = str(error).partition("\n")[0]
        raise InputError(f"{what} failed{where}: {type(error).__name__}: {first_line}") from error


def spelling(name: str) -> str:
    """In lower case, with underscores."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def choose(what: str, name: object, valid: Iterable[str]) -> str:
    """The valid name that `name` spells, whatever its letter case and its choice of - or _."""
    options = {spelling(option): option for option in valid}
    if isinstance(name, str) and spelling(name) in options:
        return options[spelling(name)]
    raise InputError(f"Unknown {what} {name!r}. Use one of: {', '.join(options.values()) or '(none)'}.")


def whole_number(what: str, value: object, least: int, most: int) -> int:
    """A count given as 1000000, 1e6, "1e6" or "1_000_000"."""
    try:
        number = Decimal(str(value))
        if number.is_finite() and least <= number <= most and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise InputError(f"{what} must be a whole number from {least:,} to {most:,}, but got {value!r}.")


def seed_number(seed: object) -> int:
    """A seed, as users give it."""
    return whole_number("seed", seed, 0, 2**128)


def real_number(what: str, value: object, least: float, most: float, *, ends: str = "[]") -> float:
    """A number in an interval, whose `ends` are closed (square) or open (round)."""
    try:
        # By way of text, so that a float32 0.29 stays 0.29.
        number = float(value if isinstance(value, numbers.Rational) else str(value))
    except (ValueError, OverflowError):
        number = float("nan")
    above = number >= least if ends[0] == "[" else number > least
    below = number <= most if ends[1] == "]" else number < most
    if isinstance(value, bool) or not (above and below):
        raise InputError(f"{what} must be a number in {ends[0]}{least:g}, {most:g}{ends[1]}, but got {value!r}.")
    return number
