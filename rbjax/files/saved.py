"""The form in which problems are saved.

The first release saved no `axes`, and always meant `sas`. Its files are known by their exact form.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rbjax import storage

_FIRST_KEYS = re.compile(
    "transitions rewards (population (fractions )?)?(budget_fraction constraint|costs budgets_per_arm)"
)
_TEXT_KEYS = ("population", "constraint")


def to_text(data: Mapping[str, Any]) -> str:
    """A problem's keys as JSON with one row of numbers a line, for editing."""
    entries = [f'  "{key}": {_rows(value, "  ")}' for key, value in data.items()]
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _rows(value: Any, margin: str) -> str:
    if getattr(value, "ndim", 0) < 2:
        return storage.to_json(value, indent=None)
    inner = margin + "  "
    return "[\n" + ",\n".join(inner + _rows(row, inner) for row in value) + f"\n{margin}]"


def is_from_first_release(path: Path, data: Mapping[str, Any]) -> bool:
    """Whether a file with these `data`, which make a valid problem, is just what the first release would write."""
    if not _FIRST_KEYS.fullmatch(" ".join(data)):
        return False
    numbers = {key: value for key, value in data.items() if key not in _TEXT_KEYS}
    if path.suffix.lower() == ".npz":
        return all(value.dtype == np.float64 for value in numbers.values())
    if path.suffix.lower() != ".json":
        return False
    try:
        text = to_text({**data, **{key: np.array(value, float) for key, value in numbers.items()}})
    except ValueError:  # Kinds with different numbers of states.
        return False
    # Git and shells may have changed the encoding and the ends of the lines.
    held = path.read_bytes()
    return text.splitlines() == held.decode(json.detect_encoding(held)).splitlines()
