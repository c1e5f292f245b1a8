"""The many ways in which users give one thing or several, and options."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np

from rbjax.errors import InputError

T = TypeVar("T")
Parameters = ParamSpec("Parameters")


class UnknownOption(InputError, TypeError):
    """A keyword that a function does not have."""


def names_its_options(function: Callable[Parameters, T]) -> Callable[Parameters, T]:
    """Makes a misspelt keyword an `InputError` that lists the right ones."""

    @functools.wraps(function)
    def checked(*arguments: Parameters.args, **options: Parameters.kwargs) -> T:
        require_options_of(function, options)
        return function(*arguments, **options)

    return checked


def require_options_of(function: Callable[..., Any], options: Iterable[str]) -> None:
    """Raises that error for the first of these keywords that `function` does not have."""
    known = inspect.signature(function).parameters
    if unknown := [name for name in options if name not in known]:
        raise UnknownOption(f"Unknown option {unknown[0]!r}. Use one of: {', '.join(known)}.")


def listed(what: str, items: Any) -> list[Any]:
    """One item or several, as a list that is not empty."""
    single = isinstance(items, str | Path) or not isinstance(items, Iterable) or getattr(items, "ndim", 1) == 0
    found = [items] if single else list(np.asarray(items) if hasattr(items, "ndim") else items)
    if not found:
        raise InputError(f"{what} is empty. Give at least one.")
    return found


def labelled(what: str, items: Any, label_of: Callable[[Any], str]) -> dict[str, Any]:
    """One item, a list, or a dict with labels, as a dict. A label that repeats gets a number."""
    has_labels = isinstance(items, Mapping)
    result: dict[str, Any] = {}
    for item in listed(what, items):
        stem = label = str(item) if has_labels else label_of(item)
        repeats = 1
        while label in result:
            repeats += 1
            label = f"{stem} ({repeats})"
        result[label] = items[item] if has_labels else item
    return result


def given(**values: Any) -> dict[str, Any]:
    """Those that are not None."""
    return {name: value for name, value in values.items() if value is not None}
