"""Policies by name: a built-in one, `module:name`, or a policy file."""

import dataclasses
import importlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rbjax import storage
from rbjax.arguments import given, labelled
from rbjax.errors import InputError, choose, users_code
from rbjax.policies.baselines import Passive, RoundRobin
from rbjax.policies.diffusion import Diffusion
from rbjax.policies.ftva import FTVA
from rbjax.policies.id import ID, RandomTiebreak
from rbjax.policies.interface import Policy
from rbjax.policies.lp_update import LPUpdate
from rbjax.policies.planned import Planned
from rbjax.policies.priority import LPIndex, Myopic, Priority, UniformRandom, Whittle
from rbjax.policies.set_expansion import SetExpansion, SetExpansionLPIndex
from rbjax.policies.set_optimization import SetOptimization
from rbjax.policies.two_set import TwoSet
from rbjax.relaxation.unvisited import RULES

BUILT_IN: dict[str, Any] = {
    "id": ID,
    "random_tiebreak": RandomTiebreak,
    "priority": Priority,
    "lp_index": LPIndex,
    "whittle": Whittle,
    "myopic": Myopic,
    "uniform_random": UniformRandom,
    "ftva": FTVA,
    "set_expansion": SetExpansion,
    "set_expansion_lp_index": SetExpansionLPIndex,
    "set_optimization": SetOptimization,
    "two_set": TwoSet,
    "diffusion": Diffusion,
    "lp_update": LPUpdate,
    "round_robin": RoundRobin,
    "passive": Passive,
}
_FILE_FORMAT = 1


PolicyLike = Policy | str | Path


class LabelledPolicy(NamedTuple):
    """A policy, and what results call it."""

    label: str
    policy: Policy


def labelled_policies(policies: Any, **options: Any) -> dict[str, Policy]:
    """One policy or name, a list or a dict. `options` go to each policy that is given by name and has them."""
    listed, offered = labelled("policies", policies, label_of), given(**options)
    if "unvisited" in offered:
        offered["unvisited"] = choose("rule for unvisited states", offered["unvisited"], RULES)
    resolved = {label: resolve(policy, offered) for label, policy in listed.items()}
    named = [
        resolved[label] for label, policy in listed.items() if isinstance(policy, str) and is_built_in_name(policy)
    ]
    for option in offered:
        # Any built-in name may come with `unvisited`, so that one command line serves all policies.
        if not any(option == "unvisited" or option in options_of(policy) for policy in named):
            raise InputError(f"{option} applies to none of these policies. Leave it out, or set it on a policy object.")
    return resolved


def one_policy(policy: PolicyLike | Mapping[str, PolicyLike], unvisited: str | None = None) -> LabelledPolicy:
    """A policy or name, or a dict that gives one a label."""
    if isinstance(policy, Mapping) and len(policy) != 1:
        raise InputError("This takes one policy. Use study to compare several.")
    [item] = labelled_policies(policy if isinstance(policy, Mapping) else [policy], unvisited=unvisited).items()
    return LabelledPolicy(*item)


def resolve(
    policy: object, offered: Mapping[str, Any] = {}, options: Mapping[str, Any] = {}, folder: Path = Path()
) -> Policy:
    """The policy that `policy` names, with `options`, and with those of `offered` that it has.

    A module is looked for in `folder` first.
    """
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, type) and issubclass(policy, Policy):
        raise InputError(f"{policy.__name__} is a class. Pass an object of it: {policy.__name__}(...).")
    if not isinstance(policy, str | Path):
        raise InputError(f"Expected a policy or its name, but got {policy!r:.60}. Subclass rbjax.policies.Controller.")
    name = str(policy).strip()
    if name.lower().endswith(".json"):
        return _read(Path(name).expanduser(), options)
    if ":" in name:
        return _imported(name, options, str(folder.resolve()))
    return _built_in(name, offered, options)


def label_of(policy: object) -> str:
    """What results call a policy or name that has no label of its own."""
    if isinstance(policy, Planned):
        return f"planned {label_of(policy.policy)}"
    if not isinstance(policy, str | Path):
        return next((name for name, kind in BUILT_IN.items() if type(policy) is kind), type(policy).__name__)
    name = str(policy).strip()
    if name.lower().endswith(".json"):
        return Path(name).stem
    return name if ":" in name else choose("policy", name, BUILT_IN)


def is_built_in_name(name: str) -> bool:
    """Whether a name is neither `module:name` nor a file."""
    return ":" not in name and not name.strip().lower().endswith(".json")


def options_of(policy: Policy) -> dict[str, Any]:
    """The options of a built-in policy. Nothing is known of those of the user's own."""
    if isinstance(policy, Planned):
        return options_of(resolve(policy.policy)) | {"model": policy.model.summary()}
    return dict(vars(policy)) if type(policy) in BUILT_IN.values() else {}


def save(policy: Policy, path: storage.PathLike) -> None:
    """Writes a built-in policy and its options as a .json file that is accepted wherever a name is.

    Args:
        policy: An object of one of the built-in classes.
        path: It must end in .json.

    Example:
        >>> rbjax.policies.save(rbjax.policies.Priority(order=[1, 0]), "mine.json")
        >>> rbjax.Agent(rbjax.load("three-state"), "mine.json", arms=5).act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """
    path = Path(path).expanduser()
    choose("ending for a policy file", path.suffix, [".json"])
    if type(policy) not in BUILT_IN.values():
        raise InputError(f"Only built-in policies can be saved. Name {type(policy).__name__} as module:name instead.")
    storage.write_text(path, storage.to_json({"format": _FILE_FORMAT, "policy": label_of(policy)} | options_of(policy)))


def _built_in(name: object, offered: Mapping[str, Any], options: Mapping[str, Any]) -> Policy:
    name = choose("policy", name, BUILT_IN)
    known = [field.name for field in dataclasses.fields(BUILT_IN[name])]
    chosen = {choose(f"option of {name}", key, known): value for key, value in options.items()}
    return BUILT_IN[name](**{key: offered[key] for key in known if key in offered} | chosen)


def _read(path: Path, options: Mapping[str, Any]) -> Policy:
    data = storage.read_json(path)
    if data.pop("format", _FILE_FORMAT) != _FILE_FORMAT:
        raise InputError(f"{path} has a format that this version of rbjax does not know. Upgrade rbjax.")
    if "policy" not in data:
        raise InputError(f"{path} is not a policy file: it lacks the key 'policy'.")
    try:
        return _built_in(data.pop("policy"), {}, data | dict(options))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _imported(name: str, options: Mapping[str, Any], folder: str) -> Policy:
    module, _, attribute = name.rpartition(":")
    sys.path.insert(0, folder)
    try:
        with users_code("It"):
            found = getattr(importlib.import_module(module.removesuffix(".py")), attribute)
            found = found(**options) if callable(found) else found
    except InputError as error:
        raise InputError(
            f"Cannot load the policy {name}. {error}. Name a policy object, or a class or function that makes one, "
            "in a module that is installed or in the current folder."
        ) from None
    finally:
        sys.path.remove(folder)
    if not isinstance(found, Policy):
        raise InputError(f"{name} is not a policy. Subclass rbjax.policies.Controller or Policy.")
    return found
