"""The options that `simulate` and `study` share."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

from rbjax.engines import choice
from rbjax.engines.observers import Recordable, recording
from rbjax.errors import InputError, choose, real_number, seed_number, whole_number
from rbjax.schedule import SCHEDULES

MAX_STEPS = 10**9
MAX_REPLICATIONS = 10**7


def _flag(value: object) -> object:
    if value not in (True, False):
        raise InputError(f"control_variates must be True or False, but got {value!r}.")
    return value


_CHECKS: dict[str, Any] = {
    "steps": partial(whole_number, "steps", least=1, most=MAX_STEPS),
    "burn_in": partial(whole_number, "burn_in", least=0, most=MAX_STEPS),
    "replications": partial(whole_number, "replications", least=1, most=MAX_REPLICATIONS),
    "seed": seed_number,
    "start": lambda start: start,  # What it may be depends on the problem.
    "engine": partial(choose, "engine", valid=choice.NAMES),
    "rel_error": partial(real_number, "rel_error", least=0, most=1, ends="()"),
    "max_work": partial(real_number, "max_work", least=0, most=1e30, ends="()"),
    "control_variates": _flag,
    "schedule": partial(choose, "schedule", valid=SCHEDULES),
    "record": recording,
}


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to rbjax. docs/estimates.md gives the rules."""

    steps: int | None = None
    burn_in: int | None = None
    replications: int | None = None
    seed: int = 0
    start: Any = None
    engine: str = choice.AUTO
    rel_error: float | None = None
    max_work: float | None = None
    control_variates: bool = True
    schedule: str | None = None
    record: dict[str, Recordable] = dataclasses.field(default_factory=dict)

    @property
    def most_for_precision(self) -> float:
        """The work that `rel_error` may spend on one row."""
        return self.max_work or 1e11

    @property
    def most_for_convergence(self) -> float:
        """The work that a lengthened run may take. It is less, since a system that never settles uses it all."""
        return self.max_work or 3e10

    @classmethod
    def checked(cls, **options: Any) -> "Settings":
        """From values as users give them. Those that are None keep their defaults."""
        return cls(**{name: _CHECKS[name](value) for name, value in options.items() if value is not None})


OPTIONS = tuple(field.name for field in dataclasses.fields(Settings))
