"""The layouts in which people hold transitions.

`sas` is P[s][a][s']. `ass` is one matrix for each action, and `ssa` is the same with the actions last, as in MATLAB.
"""

from collections.abc import Callable

import numpy as np

from rbjax.errors import InputError, choose
from rbjax.problems import validation

# For each: where the state, the action and the next state lie among the last three axes.
AXES = {"sas": (-3, -2, -1), "ass": (-2, -3, -1), "ssa": (-3, -1, -2)}
_SHAPES = {"sas": "S, {}, S", "ass": "{}, S, S", "ssa": "S, S, {}"}
_INDICES = {"sas": "[s][a][s']", "ass": "[a][s][s']", "ssa": "[s][s'][a]"}


class AmbiguousAxes(InputError):
    """Transitions with as many states as actions, which describe one arm as `sas` and another as `ass`.

    `by_state` and `by_action` show, in words, a part of the arm under each reading.
    """

    def __init__(self, by_state: str, by_action: str) -> None:
        self.by_state = by_state
        super().__init__(
            "transitions has as many states as actions, so it can be read in two ways. "
            f'Give axes="sas" if it is transitions[s][a][s\'], with {by_state}, or axes="ass" if it is one '
            f"matrix for each action, with {by_action}. For MATLAB's P(s, s', a), give axes=\"ssa\"."
        )


class _Settled(np.ndarray):
    """Marks the memory of transitions whose layout is settled, so that a problem's own array needs no `axes`."""


def by_state(array: np.ndarray, axes: object) -> np.ndarray:
    """A view of `array`, which is laid out as `axes` says, as [..., S, A, S]."""
    return np.moveaxis(array, AXES[name_of(axes)], AXES["sas"])


def laid_out(array: np.ndarray, axes: object) -> np.ndarray:
    """Undoes `by_state`."""
    return np.moveaxis(array, AXES["sas"], AXES[name_of(axes)])


def name_of(axes: object) -> str:
    """The layout that the user's `axes` names."""
    return "sas" if axes is None else choose("axes", axes, AXES)


def transition_array(array: np.ndarray, axes: object, in_words: Callable[[tuple[int, ...]], str]) -> np.ndarray:
    """Transitions that are laid out as `axes` says, as [M, S, A, S], with their rows checked.

    `in_words` describes a row, given its [kind,] state and action.
    """
    if name_of(axes) == "ass":
        array = validation.distributions("transitions", array, lambda row: in_words((*row[:-2], row[-1], row[-2])))
        array = by_state(array, axes)
    else:
        array = validation.distributions("transitions", by_state(array, axes), in_words)
    return np.ascontiguousarray(array.reshape(-1, *array.shape[-3:]))


def settled(array: np.ndarray) -> np.ndarray:
    """The same transitions [..., S, A, S], which `is_settled` will know."""
    return array.view(_Settled).copy().view(np.ndarray) if array.shape[-2] == array.shape[-1] else array


def is_settled(values: object) -> bool:
    """Whether `values` is a problem's own transitions, or some of its kinds, with the axes in their order."""
    if not isinstance(values, np.ndarray) or not values.flags.c_contiguous:
        return False
    owner = values.base
    while isinstance(owner, np.ndarray) and not isinstance(owner, _Settled):
        owner = owner.base
    return isinstance(owner, _Settled) and owner.shape[-3:] == values.shape[-3:]


def require_shape(shape: tuple[int, ...], layout: str, typed: bool, actions: int | None) -> None:
    """Refuses transitions of any other shape than the layout's. `actions` is the A that the problem's class fixes."""
    wanted = f"[{'M, ' * typed}{_SHAPES[layout].format(actions or 'A')}]"
    mismatch = f"transitions has shape {list(shape)}, but the layout is {wanted}"
    if actions == 2 and len(shape) == 3 and shape[1:] == (2, 2) and (typed or shape[0] != 2):
        raise InputError(f"{mismatch}.{validation.TWO_STATE_HINT}")
    if len(shape) > 3 + typed:
        kinds = " For M kinds of arm, set population to 'types' or 'individuals'." * (not typed)
        raise InputError(f"{mismatch}.{kinds} If its first axis is of steps, give it as transitions_by_step.")
    fitting = []
    if len(shape) == 3 + typed and 0 not in shape:
        fitting = [name for name, (s, a, t) in AXES.items() if shape[s] == shape[t] and actions in (None, shape[a])]
    if not fitting:
        raise InputError(f"{mismatch}: transitions{_INDICES[layout]}.")
    if layout not in fitting:
        looks = f"[{_SHAPES[fitting[0]].format('A')}]"
        raise InputError(f'{mismatch}. It looks like {looks}: if so, give axes="{fitting[0]}".')
    states = shape[AXES[layout][0]]
    if states > validation.MAX_STATES:
        raise InputError(f"transitions has {states:,} states, and the limit is {validation.MAX_STATES:,}.")
    if typed and shape[0] > validation.MAX_TYPES:
        raise InputError(f"transitions has {shape[0]:,} kinds of arm, and the limit is {validation.MAX_TYPES:,}.")


def matrix_text(matrix: np.ndarray, most: int = 4) -> str:
    """On one line, cut to its first rows and columns."""
    more = ", ..." * (len(matrix) > most)
    rows = ("[" + ", ".join(f"{entry:.6g}" for entry in row[:most]) + more + "]" for row in matrix[:most])
    return "[" + ", ".join(rows) + more + "]"
