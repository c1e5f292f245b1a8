"""The built-in problems, by name."""

import inspect
from collections.abc import Callable, Mapping

from rbjax.errors import choose
from rbjax.problems.applications import (
    adherence,
    age_of_information,
    content_moderation,
    gilbert_elliott,
    machine_maintenance,
)
from rbjax.problems.model import Problem
from rbjax.problems.published import conveyor_belt, flappy_bird, no_sync_8, no_sync_12, three_state
from rbjax.problems.synthetic import dirichlet, flappy_focus, heterogeneous, typed

_CONSTRUCTORS: list[Callable[..., Problem]] = [
    flappy_bird, three_state, conveyor_belt, no_sync_8, no_sync_12, dirichlet,
    age_of_information, gilbert_elliott, machine_maintenance, adherence, content_moderation,
    flappy_focus, typed, heterogeneous,
]  # fmt: skip
BUILT_IN = {constructor.__name__.replace("_", "-"): constructor for constructor in _CONSTRUCTORS}


def build(name: str, parameters: Mapping[str, object]) -> Problem:
    name = choose("problem (or give a .json or .npz file)", name, BUILT_IN)
    known = defaults(name)
    return BUILT_IN[name](
        **{choose(f"parameter of {name}", key, known): parameters[key] for key in parameters}
    )


def defaults(name: str) -> dict[str, object]:
    return {key: item.default for key, item in inspect.signature(BUILT_IN[name]).parameters.items()}
