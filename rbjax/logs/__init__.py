"""Models from logs. `columns` reads one, `steps` and `moves` find its moves, and `posterior` estimates the chances."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from rbjax import files
from rbjax.errors import InputError, ResultWarning, choose, spelling
from rbjax.files import keys
from rbjax.files.labels import Labels
from rbjax.logs import columns, moves, posterior
from rbjax.logs.columns import Columns
from rbjax.logs.logged import Logged
from rbjax.logs.moves import Moves, Rows
from rbjax.logs.rewards import mean_rewards
from rbjax.problems import validation
from rbjax.problems.beliefs import WHEN_ACTIVE
from rbjax.problems.names import BAD_THEN_GOOD, is_labelled

IDENTICAL, TYPES, INDIVIDUALS = POPULATIONS = ("identical", "types", "individuals")
_FROM_THE_LOG = ("transitions", "transitions_by_step", "axes", "has_state", "type_names", "groups")
_NOT_ESTIMATED = ("available", "cost", "costs", "count", "weight")


def from_log(
    source: Any, /, *, population: str | None = INDIVIDUALS, every: str | int | None = None, **parameters: object
) -> Logged:
    """Estimates a problem from a log of what arms did.

    Args:
        source: A .csv, .tsv, .txt or .xlsx file, or a pandas frame, with the columns `arm` (or `id`), `step` (or
            `next_state`), `state` and `action`, and optionally `reward` and `group`. Rows may come in any order.
        population: `individuals` gives each arm its own chances, shrunk towards its group's. `types` gives each group
            its own, and `identical` or None gives all arms the same.
        every: How long a step is: `day`, `week`, `month`, or a number. By default it is 1 for numbered steps, and the
            usual gap between dates.
        parameters: The keys that complete the problem, as in `load`, such as `budget`, `horizon` and `rewards`.

    Returns:
        The problem, the counts behind it, and its posterior.

    Example:
        >>> import pandas
        >>> log = pandas.DataFrame({"arm": "Ann", "step": range(5), "state": [0, 0, 1, 1, 1]})
        >>> rbjax.from_log(log.assign(action=[0, 1, 0, 1, 0]), budget=1, horizon=12).problem
        RestlessBandit('log': 1 individuals, 2 states, 2 actions, at_most 1 active, horizon 12)
    """
    population = choose("population", IDENTICAL if population is None else population, POPULATIONS)
    given = keys.merged({}, {spelling(key): keys.from_text(key, value) for key, value in parameters.items()})
    if own := [key for key in given if key in _FROM_THE_LOG]:
        raise InputError(f"{own[0]} comes from the log. Leave it out.")
    if is_labelled(source) and (order := columns.order_of_states(source)):
        given.setdefault("state_names", order)
    if not is_labelled(source) and not isinstance(source, str | Path):
        raise InputError(f"Expected a file or a pandas frame, but got {source!r:.60}.")
    path = None if is_labelled(source) else Path(source).expanduser()
    try:
        log = columns.read(source if path is None else path)
        logged, notes = _estimated(log, population, every, given, path.stem if path else "log")
    except InputError as error:
        raise InputError(f"{path}: {error}" if path and str(path) not in str(error) else str(error)) from None
    for note in [*_unread(log), *notes]:
        warnings.warn(note, ResultWarning, stacklevel=2)
    return logged


def _estimated(
    log: Columns, population: str, every: object, given: dict[str, Any], name: str
) -> tuple[Logged, list[str]]:
    arms, states, actions = moves.arms_in(log), moves.states_in(log, given), moves.actions_in(log, given)
    groups, rows = moves.groups_in(log, arms), Rows(arms.codes[0], states.codes[0], actions.codes[0])
    if population == TYPES and not groups.names:
        raise InputError("population types gives each group its own chances, so the log needs a column group.")
    found = moves.moves_in(log, rows, next(iter(states.codes[1:]), None), len(arms.names), every)
    if found.reached.max() < 0:
        raise InputError(
            f"The log shows no move: no arm has a state and an action at one step, and a state "
            f"{found.period or 'one step'} later. If its steps are further apart, say so with every."
        )
    kind = {IDENTICAL: 0 * groups.codes[0], TYPES: groups.codes[0], INDIVIDUALS: np.arange(len(arms.names))}[population]
    shape = (int(kind.max()) + 1, len(states.names), len(actions.names))
    validation.require_size("The log's array of transitions", int(np.prod(shape, dtype=float)) * shape[1])
    counts = _counts(found, kind, shape)
    shrinks_to = groups.codes[0] if population == INDIVIDUALS else None
    belief = posterior.of_pooled(counts) if shrinks_to is None else posterior.of_individuals(counts, shrinks_to)
    arrays = {"transitions": belief.mean().reshape(*shape, -1)}
    if not {"rewards", "rewards_by_step"} & set(given):
        arrays["rewards"] = _rewards(log, rows, kind, shape, shrinks_to, states.names)
    data: dict[str, Any] = {key: array[0] if population == IDENTICAL else array for key, array in arrays.items()}
    data |= {"axes": "sas", "state_names": states.worth_keeping, "action_names": actions.worth_keeping}
    data |= _population(population, arms, groups) | _start(found, population, kind, shape, given)
    problem = files.from_dict(keys.merged(data, given), name)
    by_kind, sizes = counts.reshape(*shape, -1), (len(arms.names), len(rows.arm), found.breaks, found.period)
    return Logged(problem, problem.as_given(by_kind), *sizes, _posterior=belief), _unseen(by_kind, states, actions)


def _places(rows: Rows, kind: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """In a table [M, S, A]."""
    places = kind[rows.arm]
    for size, number in zip(shape[1:], (rows.state, rows.action), strict=True):
        places *= size
        places += number
    return places


def _counts(found: Moves, kind: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """[M, S·A, S]."""
    places, size = _places(found.rows, kind, shape), int(np.prod(shape)) * shape[1]
    places *= shape[1]
    places += found.reached
    places[found.reached < 0] = size
    return np.bincount(places, minlength=size + 1)[:-1].reshape(shape[0], -1, shape[1])


def _rewards(
    log: Columns, rows: Rows, kind: np.ndarray, shape: tuple[int, ...], groups: np.ndarray | None, states: list[str]
) -> np.ndarray:
    if "reward" not in log.columns:
        names = [name.casefold() for name in states]
        if not (order := next((each for each in BAD_THEN_GOOD if sorted(each) == sorted(names)), None)):
            raise InputError(
                f"The log has no column reward. Add one, or give a reward for each of the states "
                f"{', '.join(states[:12])} in that order, as with --set rewards=... or from_log(..., rewards=...). "
                "Correct any state that is misspelt."
            )
        return np.broadcast_to([[float(order.index(name))] for name in names], shape)
    rewards = log.numbers("reward")
    log.reject("reward", np.abs(rewards) > validation.MAX_MAGNITUDE, "Write a finite number.")
    is_known = ~np.isnan(rewards) & ((rows.state | rows.action) >= 0)
    return mean_rewards(_places(rows, kind, shape)[is_known], rewards[is_known], shape, groups, states)


def _population(population: str, arms: Labels, groups: Labels) -> dict[str, Any]:
    [group] = groups.codes
    if population == TYPES:
        return {"population": TYPES, "type_names": groups.worth_keeping, "fractions": np.bincount(group) / len(group)}
    labels = np.take(groups.names, group) if groups.names else None
    return (
        {"population": INDIVIDUALS, "type_names": arms.worth_keeping, "groups": labels}
        if population == INDIVIDUALS
        else {}
    )


def _start(
    found: Moves, population: str, kind: np.ndarray, shape: tuple[int, ...], given: dict[str, Any]
) -> dict[str, Any]:
    """Where the arms were last seen: each individual's state, or else their shares, if the problem needs a start."""
    is_known, is_timed = found.last >= 0, any(key in ("horizon", "discount") or "_by_step" in key for key in given)
    if not is_known.any() or spelling(str(given.get("observed"))) == WHEN_ACTIVE:
        return {}
    if population == INDIVIDUALS and is_known.all():
        return {"start": found.last}
    counts = np.zeros(shape[:2])
    np.add.at(counts, (kind[is_known], found.last[is_known]), 1)
    counts[~counts.any(axis=1)] = counts.sum(axis=0)
    shares = counts / counts.sum(axis=1, keepdims=True)
    return {"start": shares[0] if population == IDENTICAL else shares} if is_timed else {}


def _unseen(counts: np.ndarray, states: Labels, actions: Labels) -> list[str]:
    if not len(never := np.argwhere(~counts.any(axis=(0, 3)))):
        return []
    (state, action), more = never[0], f", nor for {len(never) - 1:,} more such pairs" * (len(never) > 1)
    return [
        f"The log shows no move from the state {states.names[state]} under the action {actions.names[action]}{more}. "
        "The model makes every next state equally likely there, which is only a guess."
    ]


def _unread(log: Columns) -> list[str]:
    """Warnings of the columns that may be meant as optional ones."""
    meanings = {name: columns.meant(name) for name in log.others}
    return [
        f"The column {name} is ignored. If it is the {meaning}, call it that."
        for name, meaning in meanings.items()
        if meaning in ("reward", "group", "step") and meaning not in log.columns
    ] + [
        f"The column {name} is ignored. Each row counts once, and costs and unavailable actions are given as keys."
        for name in log.others
        if name in _NOT_ESTIMATED
    ]
