"""The policy interface. A `Policy` holds options; building it for a problem gives a `Controller`."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import Field, FrozenInstanceError, dataclass, field, fields
from functools import partial, wraps
from numbers import Number
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.errors import InputError, users_code
from rbjax.policies.premises import Outline, Premise, misfit
from rbjax.policies.step import Step
from rbjax.policies.traits import Traits
from rbjax.problems.model import Problem
from rbjax.programs import Unkeyed

# Marks a built-in controller's field that a saved study need not check, and whose last bits differ between machines.
FROM_THE_PROBLEM = {"from_the_problem": True}

F = TypeVar("F", bound="Frozen")


class BuildNote(NamedTuple):
    """The name of the `policy` that built a controller, and the name, `fingerprint` and `outline` of its `problem`."""

    policy: str
    problem: str
    fingerprint: str
    outline: Outline


class Policy(ABC):
    """A way to choose actions, with its options. It knows no problem until it is built.

    Example:
        >>> class Cautious(rbjax.policies.Policy):
        ...     def build(self, problem):
        ...         return rbjax.policies.Whittle(discount=0.5).build(problem)
        >>> rbjax.Agent(rbjax.load("three-state"), Cautious(), arms=5).act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Users call `build` themselves, so only here can every controller be told what it was built for.
        if inspect.isfunction(own_build := vars(cls).get("build")):
            cls.build = _with_build_note(own_build)  # type: ignore[method-assign]

    @abstractmethod
    def build(self, problem: Problem) -> "Policy":
        """Does the work that needs the problem, once and on the host."""

    def ages_needed(self, problem: Problem) -> int:
        """If the arms are seen only when active: for how many steps it must be able to remember what it saw."""
        return 0

    def as_controller(self, problem: Problem) -> object:
        """What engines run, if this is what a `build` returned."""
        return self


def _with_build_note(own_build: Callable[..., Any]) -> Callable[..., Any]:
    """A `build` whose result knows its build note. One that an inner `build` has noted stays."""

    @wraps(own_build)
    def build(self: Policy, problem: Problem, *others: Any, **keywords: Any) -> Any:
        built = own_build(self, problem, *others, **keywords)
        if built is self or not isinstance(built, Frozen) or build_note_of(built):
            return built
        note = BuildNote(type(self).__name__, problem.name, problem.fingerprint, Outline.of(problem))
        return changed(built, _build_note=note)

    return build


def build_note_of(controller: "Frozen") -> BuildNote | None:
    """None unless a `build` made it."""
    return vars(controller).get("_build_note")


def is_built_for(controller: "Frozen", problem: Problem) -> bool:
    """Unless it is known to have been built on another problem."""
    return (note := build_note_of(controller)) is None or note.fingerprint == problem.fingerprint


def changed(controller: F, **values: Any) -> F:
    """A copy with these attributes. Unlike one from `dataclasses.replace`, it keeps its build note."""
    vars(other := copy.copy(controller)).update(values)
    return other


def _flattened(controller: Any) -> tuple[list[tuple[Any, Any]], tuple[Any, Unkeyed]]:
    """Its traced fields, and its static ones. The build note is no part of a program's key.

    They are looked up at each use, since a class that arrives at a cluster's worker gets its fields after it is made.
    """
    static = {each.name: bool(each.metadata.get("static")) for each in fields(controller)}
    traced = [(jax.tree_util.GetAttrKey(name), getattr(controller, name)) for name in static if not static[name]]
    fixed = tuple((name, getattr(controller, name)) for name in static if static[name])
    return traced, (fixed, Unkeyed(build_note_of(controller)))


def _unflattened(cls: type, static: tuple[Any, Unkeyed], traced: Iterable[Any]) -> Any:
    names, (fixed, unseen) = [each.name for each in fields(cls) if not each.metadata.get("static")], static
    controller = cls(**dict(zip(names, traced, strict=True)), **dict(fixed))
    vars(controller)["_build_note"] = unseen.value
    return controller


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen(Policy):
    """A policy that builds itself, and whose subclasses become frozen dataclasses and pytrees."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        declared = {name: value for name, value in vars(cls).items() if isinstance(value, Field)}
        dataclass(frozen=True, eq=False)(cls)
        jax.tree_util.register_pytree_with_keys(cls, _flattened, partial(_unflattened, cls))
        # Put back what was written, so that a @dataclass(frozen=True) on the subclass finds the class as it expects.
        del cls.__setattr__, cls.__delattr__
        for name, value in declared.items():
            setattr(cls, name, value)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"A controller cannot change, so {name} cannot be set. Keep it in the memory.")

    def build(self, problem: Problem) -> Policy:
        return self

    def premises(self) -> Premise:
        """What it takes for granted of the problem that it was built for. Any field but a scalar may be a table."""
        has_tables = not all(isinstance(value, Number | str | None) for value in _field_values(self))
        return Premise.SIZES | Premise.STEPS if has_tables else Premise.NONE

    def may_take(self) -> np.ndarray | bool:
        """[M, S, A]: false where it is known never to take the action."""
        return True


def _field_values(controller: Any) -> list[Any]:
    return [getattr(controller, each.name) for each in fields(controller)]


def with_parts(controller: Frozen) -> Iterator[Frozen]:
    """The controller, and all others that its fields hold."""
    yield controller
    traced = [value for _, value in _flattened(controller)[0]]
    for leaf in jax.tree.leaves(traced, is_leaf=lambda value: isinstance(value, Frozen)):
        if isinstance(leaf, Frozen):
            yield from with_parts(leaf)


class Controller(Frozen):
    """A policy ready to run under `jit`. Subclasses become frozen dataclasses and pytrees.

    Fields are traced, so that new numbers do not recompile. Mark any other field with
    `dataclasses.field(metadata={"static": True})`. A controller is also a policy that builds itself.

    Example:
        >>> class LowestState(rbjax.policies.Controller):
        ...     def act(self, memory, states, step):
        ...         return step.top(-states), memory
        >>> rbjax.Agent(rbjax.load("three-state"), LowestState(), arms=5).act([2, 0, 2, 1, 2]).tolist()
        [0, 1, 0, 1, 0]
    """

    # Engines check every step of a controller against the budgets, unless it cannot overspend.
    feasible_by_construction: ClassVar[bool] = False

    @property
    def engine_traits(self) -> Traits:
        """What engines and estimates may take for granted of it. By default that is nothing."""
        return Traits()

    @property
    def display_name(self) -> str:
        """What messages call it."""
        return type(self).__name__

    def init(self, states: jax.Array, step: Step) -> Any:
        """The memory before the first step: any pytree of arrays."""
        return ()

    @abstractmethod
    def act(self, memory: Any, states: jax.Array, step: Step) -> tuple[jax.Array, Any]:
        """Each arm's action, and the new memory."""

    def followed(self) -> np.ndarray | None:
        """The single-arm policy that the arms try to follow, if any: [M, S, A], or [T, M, S, A] by step."""
        return None

    def places(self, memory: Any, step: Step) -> jax.Array:
        """Each arm's ID, by which traces sort the arms."""
        return jnp.arange(step.width, dtype=jnp.int32)

    def carried(self, memory: Any, fresh: Any, sources: np.ndarray) -> Any:
        """The memory after arms have joined or left, or None if it cannot be carried over. It runs on the host.

        `fresh` is what `init` gives for the new arms. `sources` is each one's number in `memory`, or −1 for a newcomer.
        Those that stay keep their order.
        """
        return None

    def end_of_queue(self, memory: Any) -> int | None:
        """The number of the arm in front of which newcomers are listed. By default they come after the last."""
        return None


def is_built_in(controller: Controller) -> bool:
    """Whether all its code is rbjax's own, so that its class says what it computes."""
    return type(controller).__module__.startswith("rbjax.") and not controller.engine_traits.runs_users_code


def is_random_key(value: object) -> bool:
    """Whether `value` is an array of `jax.random` keys, which NumPy cannot hold."""
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def checked_memory(method: str, before: Any, after: Any) -> Any:
    """The memory that `method` returned, with the types of the one that it was given. Its shapes must not change."""
    old, new = (jax.tree.map(jnp.shape, memory) for memory in (before, after))
    if old != new:
        raise InputError(f"{method} changed its memory's shapes from {old} to {new}. Keep those of init.")

    def same_type(before: jax.Array, after: jax.Array) -> jax.Array:
        wanted, got = (each.dtype if is_random_key(each) else jnp.result_type(each) for each in (before, after))
        has_key = is_random_key(before) or is_random_key(after)
        if not (wanted == got if has_key else np.can_cast(got, wanted, "same_kind")):
            raise InputError(f"{method} changed its memory from {wanted} to {got}. Have init return {got}.")
        return after if has_key else jnp.asarray(after, wanted)

    return jax.tree.map(same_type, before, after)


def build(policy: Policy, problem: Problem) -> Controller:
    """`policy.build`, checked."""
    name = type(policy).__name__
    with users_code(f"{name}.build"):
        built = policy.build(problem)
    if isinstance(built, Frozen):
        _require_fit(built, problem)
    controller = built.as_controller(problem) if isinstance(built, Policy) else built
    if not isinstance(controller, Controller):
        raise InputError(f"{name}.build must return a Controller, but returned {controller!r:.60}.")
    for leaf in jax.tree.leaves(controller):
        if not is_random_key(leaf) and np.asarray(leaf).dtype.kind not in "biuf":
            raise InputError(
                f"{controller.display_name} has a field that holds {leaf!r:.60}, which is not a number or an "
                'array. Declare it with dataclasses.field(metadata={"static": True}).'
            )
    return controller


def _require_fit(controller: Frozen, problem: Problem) -> None:
    """Refuses a controller that was built for another problem, and does not fit this one."""
    for part in with_parts(controller):
        if (note := build_note_of(part)) is None or is_built_for(part, problem):
            continue
        if reason := misfit(part.premises(), note.outline, Outline.of(problem), part.may_take()):
            raise InputError(
                f"The controller that {note.policy} built for {note.problem} does not fit the problem that "
                f"it is run on, {problem.name}: {reason}. Pass the policy itself, which is then built for this "
                "problem, or plan it on a model that differs only in its transitions and rewards."
            )
