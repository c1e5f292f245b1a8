"""The two layouts in which people hold transitions: `sas` is P[s][a][s'], and `ass` is one matrix for each action."""

import numpy as np

from rbjax.errors import InputError, choose
from rbjax.problems import validation

AXES = ("sas", "ass")


class AmbiguousAxes(InputError):
    """Transitions with as many states as actions, which describe one arm as `sas` and another as `ass`."""

    def __init__(self, transitions: np.ndarray, kind: int, typed: bool) -> None:
        whose = f"kind {kind}'s passive matrix" if typed else "the passive matrix"
        self.by_state = f"{whose} {_matrix_text(transitions[kind, :, 0])}"
        super().__init__(
            "transitions has as many states as actions, so it can be read in two ways. "
            f'Give axes="sas" if it is transitions[s][a][s\'], with {self.by_state}, or axes="ass" if it is one '
            f"matrix for each action, with {whose} {_matrix_text(transitions[kind, 0])}."
        )


class _Settled(np.ndarray):
    """Marks the memory of transitions whose layout is settled, so that a problem's own array needs no `axes`."""


def transition_array(values: object, axes: object, *, typed: bool, actions: int | None) -> np.ndarray:
    """Transitions as [M, S, A, S]. `actions` is the A that the kind of problem fixes, if any."""
    layout = "sas" if axes is None else choose("axes", axes, AXES)
    array = validation.numeric("transitions", values)
    _check_shape(array.shape, layout, typed, actions)
    array = validation.distributions("transitions", array).reshape(-1, *array.shape[-3:])
    if layout == "ass":
        array = np.ascontiguousarray(array.swapaxes(1, 2))
    elif axes is None and array.shape[1] == array.shape[2] and not is_settled(values):
        differs = (array != array.swapaxes(1, 2)).any(axis=(1, 2, 3))
        if differs.any():
            raise AmbiguousAxes(array, int(differs.argmax()), typed)
    return array.view(_Settled).copy().view(np.ndarray) if array.shape[1] == array.shape[2] else array


def is_settled(values: object) -> bool:
    """Whether `values` is a problem's own transitions, or some of its kinds, with the axes in their order."""
    if not isinstance(values, np.ndarray) or not values.flags.c_contiguous:
        return False
    owner = values.base
    while isinstance(owner, np.ndarray) and not isinstance(owner, _Settled):
        owner = owner.base
    return isinstance(owner, _Settled) and owner.shape[-3:] == values.shape[-3:]


def _check_shape(shape: tuple[int, ...], layout: str, typed: bool, actions: int | None) -> None:
    names, indices = {"sas": ("S, {}, S", "[s][a][s']"), "ass": ("{}, S, S", "[a][s][s']")}[layout]
    mismatch = f"transitions has shape {list(shape)}, but the layout is [{'M, ' * typed}{names.format(actions or 'A')}]"
    if len(shape) == 4 and not typed:
        raise InputError(f"{mismatch}. For M kinds of arm, set population to 'types' or 'individuals'.")
    if len(shape) != 3 + typed or 0 in shape:
        raise InputError(f"{mismatch}: transitions{indices}.")
    states, choices = shape[-3:-1] if layout == "sas" else shape[-2:-4:-1]
    if states != shape[-1] and choices == shape[-1]:
        other, looks = ("ass", "[A, S, S]") if layout == "sas" else ("sas", "[S, A, S]")
        raise InputError(f'{mismatch}. It looks like {looks}: if so, give axes="{other}".')
    if states != shape[-1] or choices != (actions or choices):
        raise InputError(f"{mismatch}: transitions{indices}.")
    if states > validation.MAX_STATES:
        raise InputError(f"transitions has {states:,} states, and the limit is {validation.MAX_STATES:,}.")
    if typed and shape[0] > validation.MAX_TYPES:
        raise InputError(f"transitions has {shape[0]:,} kinds of arm, and the limit is {validation.MAX_TYPES:,}.")


def _matrix_text(matrix: np.ndarray, most: int = 4) -> str:
    """On one line, cut to its first rows and columns."""
    more = ", ..." * (len(matrix) > most)
    rows = ("[" + ", ".join(f"{entry:.6g}" for entry in row[:most]) + more + "]" for row in matrix[:most])
    return "[" + ", ".join(rows) + more + "]"
