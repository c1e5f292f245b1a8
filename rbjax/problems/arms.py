"""From the arrays that users give to the arrays of a problem.

Two things are filled in, so that no other code needs to know of them. An *unavailable* action is made a copy of action
0 that earns less, which no LP and no index would choose. A state that a kind of arm does not have is made a copy of one
that it has, which no arm can reach.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.problems import forms, layout, names, validation
from rbjax.problems.magnitudes import ordinary_size
from rbjax.problems.names import Names
from rbjax.problems.timetable import Listed

_BANDIT_ACTIONS = ("passive", "active")


class Given(NamedTuple):
    """The constructors' arguments of these names. `costs` is None for a restless bandit."""

    transitions: Listed
    rewards: Listed
    terminal_rewards: Any = None
    costs: Any = None
    available: Any = None
    has_state: Any = None
    axes: Any = None
    state_names: Any = None
    action_names: Any = None
    type_names: Any = None


class Arms(NamedTuple):
    """The attributes of these names, of a `Timetable` and then of its `Problem`."""

    P: np.ndarray
    r: np.ndarray
    terminal: np.ndarray | None
    c: np.ndarray
    available: np.ndarray | None
    has_state: np.ndarray | None
    state_names: Names
    action_names: Names
    type_names: Names
    has_rewards_by_move: bool


def arms_of(given: Given, *, typed: bool, budgets: int | None) -> Arms:
    """Checks everything. `budgets` is K, or None for a restless bandit."""
    is_open = given.axes is None and not layout.is_settled(given.transitions.values[0])
    given = _without_labels(given, budgets is None)
    if not (is_open and _is_cubic(given.transitions.values[0])):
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
    parts = {"passive matrix": (by_state.P[..., 0, :], by_action.P[..., 0, :])}
    for action in range(1, by_state.P.shape[-2]):
        parts[f"matrix of action {action}"] = (by_state.P[..., action, :], by_action.P[..., action, :])
    parts["rewards"] = (by_state.r, by_action.r)
    for what, tables in parts.items():
        readings = np.broadcast_arrays(*tables)
        if (differs := (readings[0] != readings[1]).any(axis=(2, 3))).any():
            step, kind = np.argwhere(differs)[0]
            part = (f"kind {kind}'s" if typed else "the") + f" {what}" + f" at step {step}" * (len(differs) > 1)
            raise layout.AmbiguousAxes(*(f"{part} {layout.matrix_text(each[step, kind])}" for each in readings))


def _read(given: Given, typed: bool, budgets: int | None) -> Arms:
    """In the layout that `given.axes` names."""
    given = _of_equal_size(given) if typed else given
    arrays = _transitions(given, typed, None if budgets else 2)
    moves = [layout.by_state(array if typed else array[None], given.axes) for array in arrays.values]
    sizes = dict(zip("MSA", moves[0].shape, strict=False)) | {"K": budgets or 1}
    states = names.checked_names("state_names", given.state_names, sizes["S"])
    actions = names.checked_names("action_names", given.action_names, sizes["A"])
    kinds = names.checked_names("type_names", given.type_names, sizes["M"])
    rewards, by_move = _rewards(given, moves, typed)
    available = _available(_flags("available", given.available, "MSA SA", sizes, typed), rewards)
    has_state = _flags("has_state", given.has_state, "MS", sizes, typed)
    c = _costs(given.costs, sizes, typed, available & has_state[..., None]) if budgets else None
    _fill_missing_states(has_state, moves, [*rewards.values, available, *([] if c is None else c)])
    _require_rest(available, states, kinds, typed)
    _fill_unavailable(available, moves, list(rewards.values))
    in_words = partial(_in_words, states=states, actions=actions, kinds=kinds)
    P = layout.settled(arrays.mapped(lambda array: layout.transition_array(array, given.axes, in_words)).table())
    c = np.broadcast_to([0.0, 1.0], (1, *available.shape)) if c is None else c
    flags = (None if available.all() else available, None if has_state.all() else has_state)
    terminal = _terminal(given.terminal_rewards, sizes, typed)
    return Arms(P, rewards.table(), terminal, c, *flags, states, actions, kinds, by_move)


def _transitions(given: Given, typed: bool, actions: int | None) -> Listed:
    """Private copies, all of one shape."""
    listed, shapes = given.transitions, list[tuple[int, ...]]()

    def read(values: Any) -> np.ndarray:
        array = validation.numeric("transitions", values)
        layout.require_shape(array.shape, layout.name_of(given.axes), typed, actions)
        validation.require_size(listed.key, len(listed.values) * array.size)
        shapes.append(array.shape)
        if array.shape != shapes[0]:
            raise InputError(f"It has shape {list(array.shape)}, but step 0 has {list(shapes[0])}. Make them the same.")
        return array

    return listed.mapped(read)


def _rewards(given: Given, moves: list[np.ndarray], typed: bool) -> tuple[Listed, bool]:
    """Each step's [M, S, A], and whether any were given by the next state."""
    shape, listed = moves[0].shape[:3], given.rewards
    validation.require_size(listed.key, len(listed.values) * moves[0][..., 0].size)
    arrays = listed.mapped(lambda values: validation.numeric("rewards", values, may_be_missing=True))
    by_move = any(array.ndim >= 3 and not (typed and array.shape == shape) for array in arrays.values)
    under = moves if by_move else moves[:1]
    return arrays.mapped(lambda array, P: np.array(forms.rewards(array, P, given.axes, typed)), under), by_move


def _available(flags: np.ndarray, rewards: Listed) -> np.ndarray:
    """[M, S, A], from the key of that name and from any rewards of −∞."""
    available = flags & (rewards.values[0] > -np.inf)
    for step, r in enumerate(rewards.values):
        if (differs := available != flags & (r > -np.inf)).any():
            _, state, action = np.argwhere(differs)[0]
            raise InputError(
                f"Action {action} is available in state {state} at only one of the steps 0 and {step}, but must be so "
                "at all steps or at none. To bar it at some steps, give it a large penalty there, or a budget of 0."
            )
    return available


def _terminal(values: Any, sizes: forms.Sizes, typed: bool) -> np.ndarray | None:
    """[M, S], unless they are all zero."""
    if values is None:
        return None
    if isinstance(values, dict):
        raise InputError("terminal_rewards is a dict. Give a list in the order of the states, or a pandas series.")
    terminal = forms.spread("terminal_rewards", validation.numeric("terminal_rewards", values), "MS S", sizes, typed)
    return np.array(terminal) if terminal.any() else None


def _without_labels(given: Given, is_bandit: bool) -> Given:
    """Takes the names from any pandas labels, and puts every table in their order."""
    states, actions, kinds = map(names.listed, (given.state_names, given.action_names, given.type_names))
    if states is None:
        rows, columns = (names.labels_in(given.transitions.values[0], axis) for axis in (0, 1))
        states = rows if rows and columns and sorted(rows) == sorted(columns) else columns
    action_labels = _BANDIT_ACTIONS if is_bandit and actions is None else actions
    known = [np.ravel(each) for each in (states, action_labels, kinds) if each is not None]

    def in_order(name: str, values: Any) -> Any:
        return names.in_order(name, values, *known)

    tables = {name: in_order(name, getattr(given, name)) for name in ("terminal_rewards", "costs", "available")}
    tables |= {name: getattr(given, name).mapped(partial(in_order, name)) for name in ("transitions", "rewards")}
    return given._replace(state_names=states, action_names=actions, type_names=kinds, **tables)


def _of_equal_size(given: Given) -> Given:
    """Pads kinds that have different numbers of states."""
    if (counts := forms.state_counts(given.transitions.values[0], given.axes)) is None:
        return given
    by_move = layout.AXES[layout.name_of(given.axes)][::2]
    transitions = given.transitions.mapped(lambda each: forms.padded("transitions", each, counts, {3: by_move}))
    actions = layout.by_state(transitions.values[0], given.axes).shape[2]

    def padded_rewards(values: Any) -> np.ndarray:
        rewards = forms.padded("rewards", values, counts, {1: [0], 2: [0], 3: by_move})
        # Rewards by state alone are spread here, since they could be taken for [S, A] later.
        return np.repeat(rewards[..., None], actions, -1) if rewards.ndim == 2 else rewards

    available, costs, terminal = given.available, given.costs, given.terminal_rewards
    if available is not None:
        available = forms.padded("available", available, counts, {2: [0]})
    if terminal is not None:
        terminal = forms.padded("terminal_rewards", terminal, counts, {1: [0]})
    if _is_ragged(costs):
        by_budget = [costs] if np.ndim(costs[0][0]) == 1 else costs
        costs = [forms.padded("costs", each, counts, {2: [0]}) for each in by_budget]
    has_state, rewards = np.arange(max(counts)) < np.array(counts)[:, None], given.rewards.mapped(padded_rewards)
    padded = {"available": available, "costs": costs, "terminal_rewards": terminal, "has_state": has_state}
    return given._replace(transitions=transitions, rewards=rewards, **padded)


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
    array = validation.numeric("costs", values)
    try:
        c = forms.spread("costs", array, "KMSA KSA KMA KA", sizes, typed) * matters
    except InputError as error:
        hint = " K is the length of budgets_per_arm: if that lists the steps, give it as budgets_per_arm_by_step."
        raise InputError(f"{error}{hint * (sizes['K'] > 1 and array.shape[:1] != (sizes['K'],))}") from None
    shown = c if typed else c[:, 0]
    validation.reject("costs", shown, shown < 0, "A cost cannot be negative: model a gain as a reward.")
    paid_rest = (shown > 0) & (np.arange(sizes["A"]) == 0)
    validation.reject("costs", shown, paid_rest, "Action 0 must be free, since refused arms take it.")
    return c


def _fill_missing_states(has_state: np.ndarray, moves: list[np.ndarray], others: list[np.ndarray]) -> None:
    """Copies each kind's first state to those that it lacks, in each step's `moves` and in the `others` [M, S, ...]."""
    if has_state.all():
        return
    kind, state = np.nonzero(~has_state)
    if not has_state.any(axis=1).all():
        raise InputError(f"Kind {has_state.any(axis=1).argmin()} has no state. Give it one, or leave it out.")
    for array in (*moves, *others):
        array[kind, state] = array[kind, has_state.argmax(axis=1)[kind]]
    if (is_reached := np.any([each[kind, :, :, state].any(axis=(1, 2)) for each in moves], axis=0)).any():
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


def _fill_unavailable(available: np.ndarray, moves: list[np.ndarray], rewards: list[np.ndarray]) -> None:
    kind, state, action = np.nonzero(~available)
    if not len(kind):
        return
    size = float(ordinary_size(np.where(available, rewards, 0))) or 1.0
    for P in moves:
        P[kind, state, action] = P[kind, state, 0]
    for r in rewards:
        resting = r[kind, state, 0]
        r[kind, state, action] = resting - np.maximum(size, np.abs(resting))


def _in_words(row: tuple[int, ...], states: Names, actions: Names, kinds: Names) -> str:
    """For the row of a [kind,] state and action."""
    parts = zip(("state", "action", "kind"), (states, actions, kinds), (*row[-2:], *row[:-2]), strict=False)
    words = [f"{what} {str(known[number])!r}" for what, known, number in parts if known is not None]
    return f" ({', '.join(words)})" if words else ""
