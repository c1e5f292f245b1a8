"""The built-in problems, by name."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from rbjax.errors import choose
from rbjax.instances.applications import (
    adherence,
    age_of_information,
    content_moderation,
    gilbert_elliott,
    machine_maintenance,
)
from rbjax.instances.published import (
    bernoulli_bandit,
    circulant,
    conveyor_belt,
    flappy_bird,
    no_sync_8,
    no_sync_12,
    three_state,
)
from rbjax.instances.synthetic import dirichlet, flappy_focus, heterogeneous, typed
from rbjax.problems.model import REPLACEABLE, Problem

__all__ = [
    "adherence",
    "age_of_information",
    "bernoulli_bandit",
    "circulant",
    "content_moderation",
    "conveyor_belt",
    "dirichlet",
    "flappy_bird",
    "flappy_focus",
    "gilbert_elliott",
    "heterogeneous",
    "machine_maintenance",
    "no_sync_8",
    "no_sync_12",
    "three_state",
    "typed",
]

_CONSTRUCTORS: list[Callable[..., Problem]] = [
    flappy_bird, three_state, conveyor_belt, no_sync_8, no_sync_12, bernoulli_bandit, circulant, dirichlet,
    age_of_information, gilbert_elliott, machine_maintenance, adherence, content_moderation,
    flappy_focus, typed, heterogeneous,
]  # fmt: skip
BUILT_IN = {constructor.__name__.replace("_", "-"): constructor for constructor in _CONSTRUCTORS}


def build(name: str, parameters: Mapping[str, object]) -> Problem:
    """The built-in problem of that name. The `parameters` are its own, or those of `Problem.replace`."""
    name = choose("problem (or give a file)", name, BUILT_IN)
    known = describe(name)["parameters"]
    values = {choose(f"parameter of {name}", key, [*known, *REPLACEABLE]): parameters[key] for key in parameters}
    own: dict[str, Any] = {key: value for key, value in values.items() if key in known}
    others: dict[str, Any] = {key: value for key, value in values.items() if key not in known}
    return BUILT_IN[name](**own).replace(**others)


def describe(name: str) -> dict[str, Any]:
    """One line about a built-in problem, and its parameters with their defaults."""
    parameters = {key: item.default for key, item in inspect.signature(BUILT_IN[name]).parameters.items()}
    return {"summary": (BUILT_IN[name].__doc__ or "").partition("\n")[0], "parameters": parameters}
