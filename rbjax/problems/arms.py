"""From the arrays that users give to the arrays of a problem.

Two things are filled in, so that no other code needs to know of them. An *unavailable* action is made a copy of action
0 that earns less, which no LP and no index would choose. A state that a kind of arm does not have is made a copy of one
that it has, which no arm can reach.
"""

from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import forms, layout, names, validation
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.names import Names

_BANDIT_ACTIONS = ("passive", "active")


class Given(NamedTuple):
    """The constructors' arguments of these names. `costs` is None for a restless bandit."""

    transitions: Any
    rewards: Any
    costs: Any = None
    available: Any = None
    has_state: Any = None
    axes: Any = None
    state_names: Any = None
    action_names: Any = None
    type_names: Any = None


class Arms(NamedTuple):
    """The attributes of `Problem` of these names."""

    P: np.ndarray
    r: np.ndarray
    c: np.ndarray
    available: np.ndarray | None
    has_state: np.ndarray | None
    state_names: Names
    action_names: Names
    type_names: Names
    has_rewards_by_move: bool


def arms_of(given: Given, *, typed: bool, budgets: int | None) -> Arms:
    """Checks everything. `budgets` is K, or None for a restless bandit."""
    is_open = given.axes is None and not layout.is_settled(given.transitions)
    given = _without_labels(given, budgets is None)
    if not (is_open and _is_cubic(given.transitions)):
        return _read(given, typed, budgets)
    readings, errors = [], []
    for axes in ("sas", "ass"):
        try:
            readings.append(_read(given._replace(axes=axes), typed, budgets))
        except InputError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    _require_same(readings[0], readings[-1], typed)
    return readings[0]


def _is_cubic(transitions: Any) -> bool:
    """Whether the first kind has as many states as actions, so that its shape fits both `sas` and `ass`."""
    shape: tuple[int, ...] = ()
    while isinstance(transitions, list | tuple) and transitions:
        shape, transitions = (*shape, len(transitions)), transitions[0]
    shape += np.shape(transitions)
    return len(shape) >= 3 and len(set(shape[-3:])) == 1


def _require_same(by_state: Arms, by_action: Arms, typed: bool) -> None:
    """Shows the first part in which two readings differ, if any does."""
    matrices = ["passive matrix", *(f"matrix of action {action}" for action in range(1, by_state.P.shape[2]))]
    parts = {what: (by_state.P[:, :, action], by_action.P[:, :, action]) for action, what in enumerate(matrices)}
    parts["rewards"] = (by_state.r, by_action.r)
    for what, readings in parts.items():
        if (differs := (readings[0] != readings[1]).any(axis=(1, 2))).any():
            kind = int(differs.argmax())
            whose = f"kind {kind}'s" if typed else "the"
            raise layout.AmbiguousAxes(*(f"{whose} {what} {layout.matrix_text(each[kind])}" for each in readings))


def _read(given: Given, typed: bool, budgets: int | None) -> Arms:
    """In the layout that `given.axes` names."""
    given = _of_equal_size(given) if typed else given
    array = validation.numeric("transitions", given.transitions)
    layout.require_shape(array.shape, layout.name_of(given.axes), typed, actions=None if budgets else 2)
    moves = layout.by_state(array, given.axes)
    moves = moves if typed else moves[None]
    sizes = dict(zip("MSA", moves.shape, strict=False)) | {"K": budgets or 1}
    states = names.checked_names("state_names", given.state_names, sizes["S"])
    actions = names.checked_names("action_names", given.action_names, sizes["A"])
    kinds = names.checked_names("type_names", given.type_names, sizes["M"])
    rewards = validation.numeric("rewards", given.rewards, may_be_missing=True)
    r = np.array(forms.rewards(rewards, moves, given.axes, typed))
    available = _flags("available", given.available, "MSA SA", sizes, typed) & (r > -np.inf)
    has_state = _flags("has_state", given.has_state, "MS", sizes, typed)
    c = _costs(given.costs, sizes, typed, available & has_state[..., None]) if budgets else None
    _fill_missing_states(has_state, moves, r, available, *([] if c is None else c))
    _require_rest(available, states, kinds, typed)
    _fill_unavailable(available, moves, r)
    P = layout.transition_array(array, given.axes, lambda row: _in_words(row, states, actions, kinds))
    c = np.broadcast_to([0.0, 1.0], (1, *r.shape)) if c is None else c
    flags = (None if available.all() else available, None if has_state.all() else has_state)
    by_move = rewards.ndim >= 3 and not (typed and rewards.shape == r.shape)
    return Arms(P, r, c, *flags, states, actions, kinds, by_move)


def _without_labels(given: Given, is_bandit: bool) -> Given:
    """Takes the names from any pandas labels, and puts every table in their order."""
    states, actions, kinds = map(names.listed, (given.state_names, given.action_names, given.type_names))
    if states is None:
        rows, columns = names.labels_in(given.transitions, 0), names.labels_in(given.transitions, 1)
        states = rows if rows and columns and sorted(rows) == sorted(columns) else columns
    action_labels = _BANDIT_ACTIONS if is_bandit and actions is None else actions
    known = [np.ravel(each) for each in (states, action_labels, kinds) if each is not None]
    tables = {
        name: names.in_order(name, getattr(given, name), *known)
        for name in ("transitions", "rewards", "costs", "available")
    }
    return given._replace(state_names=states, action_names=actions, type_names=kinds, **tables)


def _of_equal_size(given: Given) -> Given:
    """Pads kinds that have different numbers of states."""
    if (counts := forms.state_counts(given.transitions, given.axes)) is None:
        return given
    by_move = layout.AXES[layout.name_of(given.axes)][::2]
    transitions = forms.padded("transitions", given.transitions, counts, {3: by_move})
    rewards = forms.padded("rewards", given.rewards, counts, {1: [0], 2: [0], 3: by_move})
    # Rewards by state alone are spread here, since they could be taken for [S, A] later.
    if rewards.ndim == 2:
        rewards = np.repeat(rewards[..., None], layout.by_state(transitions, given.axes).shape[2], -1)
    available, costs = given.available, given.costs
    if available is not None:
        available = forms.padded("available", available, counts, {2: [0]})
    if _is_ragged(costs):
        by_budget = [costs] if np.ndim(costs[0][0]) == 1 else costs
        costs = [forms.padded("costs", each, counts, {2: [0]}) for each in by_budget]
    has_state = np.arange(max(counts)) < np.array(counts)[:, None]
    return given._replace(
        transitions=transitions, rewards=rewards, available=available, costs=costs, has_state=has_state
    )


def _is_ragged(values: Any) -> bool:
    try:
        np.asarray(values)
    except ValueError:
        return all(validation.is_list(each) and len(each) for each in values)
    return False


def _flags(name: str, values: Any, shapes: str, sizes: forms.Sizes, typed: bool) -> np.ndarray:
    """In the first of the forms `shapes`. By default they are all set."""
    if values is None:
        return np.ones([sizes[axis] for axis in shapes.split()[0]], bool)
    array = validation.numeric(name, values)
    validation.reject(name, array, (array != 0) & (array != 1), "Use true or false.")
    return forms.spread(name, array, shapes, sizes, typed) > 0


def _costs(values: Any, sizes: forms.Sizes, typed: bool, matters: np.ndarray) -> np.ndarray:
    """[K, M, S, A]. The costs of what does not exist are 0."""
    c = forms.spread("costs", validation.numeric("costs", values), "KMSA KSA KMA KA", sizes, typed) * matters
    shown = c if typed else c[:, 0]
    validation.reject("costs", shown, shown < 0, "A cost cannot be negative: model a gain as a reward.")
    paid_rest = (shown > 0) & (np.arange(sizes["A"]) == 0)
    validation.reject("costs", shown, paid_rest, "Action 0 must be free, since refused arms take it.")
    return c


def _fill_missing_states(has_state: np.ndarray, moves: np.ndarray, *others: np.ndarray) -> None:
    """Copies each kind's first state to those that it lacks, in `moves` and in the `others` [M, S, ...]."""
    kind, state = np.nonzero(~has_state)
    if not has_state.any(axis=1).all():
        raise InputError(f"Kind {has_state.any(axis=1).argmin()} has no state. Give it one, or leave it out.")
    for array in (moves, *others):
        array[kind, state] = array[kind, has_state.argmax(axis=1)[kind]]
    if (is_reached := moves[kind, :, :, state].any(axis=(1, 2))).any():
        at = is_reached.argmax()
        raise InputError(
            f"Kind {kind[at]} can move to state {state[at]}, which it does not have. Say what it does there."
        )


def _require_rest(available: np.ndarray, states: Names, kinds: Names, typed: bool) -> None:
    if not available[..., 0].all():
        kind, state = np.argwhere(~available[..., 0])[0]
        kind_state = f"state {names.name_of(states, state)}" + f" of kind {names.name_of(kinds, kind)}" * typed
        raise InputError(
            f"Action 0 is unavailable in {kind_state}, but an arm that the budget refuses must be able to take it. "
            "Make it available: to say that it is very bad, give it a large finite penalty."
        )


def _fill_unavailable(available: np.ndarray, moves: np.ndarray, r: np.ndarray) -> None:
    kind, state, action = np.nonzero(~available)
    if len(kind):
        resting, size = r[kind, state, 0], float(ordinary_size(np.where(available, r, 0))) or 1.0
        moves[kind, state, action] = moves[kind, state, 0]
        r[kind, state, action] = resting - np.maximum(size, np.abs(resting))


def _in_words(row: tuple[int, ...], states: Names, actions: Names, kinds: Names) -> str:
    """For the row of a [kind,] state and action."""
    parts = zip(("state", "action", "kind"), (states, actions, kinds), (*row[-2:], *row[:-2]), strict=False)
    words = [f"{what} {str(known[number])!r}" for what, known, number in parts if known is not None]
    return f" ({', '.join(words)})" if words else ""
