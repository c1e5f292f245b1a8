"""The shapes in which people hold rewards, costs and the like, each spread out to its full shape.

A *form* is a word with a letter for each axis: K budgets, M kinds, S states, A actions, and T for the next state.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import layout, validation

Sizes = Mapping[str, int]


def _text(form: str) -> str:
    return "[" + ", ".join(form).replace("T", "S") + "]"


def _forms(names: str, sizes: Sizes, typed: bool) -> list[str]:
    """Those of `names` that a problem can have. With no population there is no M, and with one budget K is optional."""
    forms = [form if typed else form.replace("M", "") for form in names.split()]
    forms += [form[1:] for form in forms if form.startswith("K") and sizes["K"] == 1]
    return list(dict.fromkeys(forms))


def _widened(array: np.ndarray, form: str, full: str, sizes: Sizes) -> np.ndarray:
    with_all_axes = array.reshape([sizes[axis] if axis in form else 1 for axis in full])
    return np.broadcast_to(with_all_axes, [sizes[axis] for axis in full])


def _one_reading(name: str, array: np.ndarray, forms: Sequence[str], sizes: Sizes, read: Any) -> np.ndarray:
    """`read(form)` for the form that fits. The first of `forms` is the full one, which wins over any other."""
    fitting = [form for form in forms if array.shape == tuple(sizes[axis] for axis in form)]
    if not fitting:
        full = tuple(sizes[axis] for axis in forms[0])
        hint = " It looks transposed." * (array.shape[::-1] == full)
        if name == "rewards" and any(array.shape[1:] == tuple(sizes[axis] for axis in form) for form in forms):
            hint += " If its first axis is of steps, give it as rewards_by_step."
        others = f", or one of {', '.join(map(_text, forms[1:]))}" * (len(forms) > 1)
        needed = f"{_text(forms[0])} = {list(full)}{others}"
        raise InputError(f"{name} has shape {list(array.shape)}, but this problem needs {needed}.{hint}")
    readings = [read(form) for form in (fitting[:1] if fitting[0] == forms[0] else fitting)]
    for form, reading in zip(fitting[1:], readings[1:], strict=False):
        if (reading != readings[0]).any():
            raise InputError(
                f"{name} has shape {list(array.shape)}, which can be read as {_text(fitting[0])} or as {_text(form)}. "
                f"Give it in full, as {_text(forms[0])}."
            )
    return readings[0]


def spread(name: str, array: np.ndarray, names: str, sizes: Sizes, typed: bool) -> np.ndarray:
    """In the first of the forms `names`, from any of them."""
    full = names.split()[0]
    forms = _forms(names, sizes, typed)
    return _one_reading(name, array, forms, sizes, lambda form: _widened(array, form, full, sizes))


def rewards(array: np.ndarray, P: np.ndarray, axes: object, typed: bool) -> np.ndarray:
    """[M, S, A]. Rewards that depend on the next state are laid out as the transitions are, and averaged under `P`."""
    sizes = dict(zip("MSAT", P.shape, strict=True))
    ordered = "".join(np.array(list("SAT"))[np.argsort(layout.AXES[layout.name_of(axes)])])

    def read(form: str) -> np.ndarray:
        if "T" not in form:
            return _widened(array, form, "MSA", sizes)
        by_move = np.broadcast_to(layout.by_state(array, axes), P.shape)
        means = (P * np.where(P > 0, by_move, 0)).sum(axis=-1) / np.maximum(P.sum(axis=-1), 1e-300)
        # A reward that is the same for every move stays so to the last bit.
        highest = by_move.max(axis=-1, where=P > 0, initial=-np.inf)
        lowest = by_move.min(axis=-1, where=P > 0, initial=np.inf)
        return np.where(P.any(axis=-1), np.where(highest == lowest, highest, means), by_move.max(axis=-1))

    forms = _forms(f"MSA MS M{ordered} SA S {ordered}", sizes, typed)
    return _one_reading("rewards", array, forms, sizes, read)


def state_counts(transitions: Any, axes: object) -> list[int] | None:
    """If `transitions` is a list of kinds with different numbers of states: those numbers."""
    if not isinstance(transitions, list | tuple) or not all(map(validation.is_list, transitions)):
        return None
    shapes = [validation.unconverted(f"transitions[{kind}]", each).shape for kind, each in enumerate(transitions)]
    if len(set(shapes)) < 2 or any(len(shape) != 3 for shape in shapes):
        return None
    return [shape[layout.AXES[layout.name_of(axes)][0]] for shape in shapes]


def padded(name: str, by_kind: Any, counts: Sequence[int], state_axes: Mapping[int, Sequence[int]]) -> np.ndarray:
    """A list with an array for each kind, padded with zeros. `state_axes` are those over states, by number of axes."""
    if not isinstance(by_kind, list | tuple) or len(by_kind) != len(counts):
        raise InputError(
            f"The kinds have different numbers of states, so give {name} as a list of {len(counts)} arrays."
        )
    arrays = [validation.numeric(f"{name}[{kind}]", each, may_be_missing=True) for kind, each in enumerate(by_kind)]
    for kind, (array, count) in enumerate(zip(arrays, counts, strict=True)):
        if array.ndim not in state_axes or any(array.shape[axis] != count for axis in state_axes[array.ndim]):
            raise InputError(f"{name}[{kind}] has shape {list(array.shape)}, but that kind has {count} states.")
        widths = np.zeros((array.ndim, 2), int)
        widths[list(state_axes[array.ndim]), 1] = max(counts) - count
        validation.require_size(name, len(counts) * int(np.prod(array.shape + widths[:, 1])))
        arrays[kind] = np.pad(array, widths)
    return validation.unconverted(name, arrays)
