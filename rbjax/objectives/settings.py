"""The options that `simulate` and `study` share."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from rbjax.engines.choice import ENGINES
from rbjax.engines.worker import SCHEDULES
from rbjax.errors import InputError, choose, real_number, whole_number

MAX_STEPS = 10**9
MAX_REPLICATIONS = 10**7
_WHOLE = {
    "steps": (1, MAX_STEPS),
    "burn_in": (0, MAX_STEPS),
    "replications": (1, MAX_REPLICATIONS),
    "seed": (0, 2**128),
}


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to rbjax. docs/estimates.md gives the rules."""

    steps: int | None = None
    burn_in: int | None = None
    replications: int | None = None
    seed: int = 0
    start: Any = None
    engine: str = "auto"
    rel_error: float | None = None
    max_work: float = 3e10
    control_variates: bool = True
    schedule: str | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "Settings":
        names = [field.name for field in dataclasses.fields(cls)]
        values = {choose("option", name, names): value for name, value in options.items()}
        values = {name: value for name, value in values.items() if value is not None}
        for name, value in values.items():
            if name in _WHOLE:
                values[name] = whole_number(name, value, *_WHOLE[name])
            elif name in ("rel_error", "max_work"):
                values[name] = real_number(name, value, 0, 1 if name == "rel_error" else 1e30, ends="()")
            elif name in ("engine", "schedule"):
                values[name] = choose(name, value, ENGINES if name == "engine" else SCHEDULES)
            elif name == "control_variates" and value not in (True, False):
                raise InputError(f"control_variates must be True or False, but got {value!r}.")
        return cls(**values)
