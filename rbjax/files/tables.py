"""The two layouts of a table: a row for each two-state arm, or a row for each transition."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from rbjax.errors import InputError, spelling
from rbjax.files import unread
from rbjax.files.labels import Labels, with_rest_first
from rbjax.files.sheets import Sheet
from rbjax.problems import validation
from rbjax.problems.beliefs import UNSEEN, WHEN_ACTIVE
from rbjax.problems.timetable import BY_STEP

_TWO_STATE = ("bad_passive", "bad_active", "good_passive", "good_active")
_LONG = ("state", "action", "next_state", "probability", "reward")
HEADERS = (_TWO_STATE, _LONG)
_OPTIONAL = {_TWO_STATE: ("id", "start", "available", "group"), _LONG: ("arm", "type", "step", "cost", "group")}
_OF_SIGHTINGS = ("last_seen", "since")
_NOT_SEEN = ("", "unseen", "never")
_SAME_AT_EACH_STEP = ("available", "has_state")
_SUMMARIES = ("total", "sum", "average", "mean", "median")
_NOT_CHANCES = {
    "count": f"If these are counts, {validation.FROM_COUNTS}",
    "rate": f"If these are rates, {validation.FROM_RATES}",
}


def keys_of(sheet: Sheet, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The keys of a problem, and warnings of unread columns. Among the keys `given` beside it, names set the order."""
    wanted = max(HEADERS, key=lambda names: len(set(names) & set(sheet.columns)))
    if missing := [name for name in wanted if name not in sheet.columns]:
        found = "No header was found" if len(missing) == len(wanted) else f"The column {missing[0]} is missing"
        hint = "".join(f" {text}" for word, text in _NOT_CHANCES.items() if {word, word + "s"} & set(sheet.columns))
        raise InputError(
            f"{found}. A table needs the columns {', '.join(_TWO_STATE)}; or {', '.join(_LONG)}."
            + hint * (missing == ["probability"])
            + " If it is a log, make a model of it with from-log."
            * ({"state", "action"} <= set(sheet.columns) and "probability" in missing)
        )
    if not len(sheet.columns[wanted[0]]):
        raise InputError("The table has a header, but no rows. Add some.")
    costs = [name for name in sheet.columns if name.startswith("cost") and wanted == _LONG]
    is_hidden = wanted == _TWO_STATE and spelling(str(given.get("observed"))) == WHEN_ACTIVE
    optional = _OPTIONAL[wanted] + _OF_SIGHTINGS * is_hidden
    read = [name for name in sheet.columns if name in (*wanted, *optional, *costs)]

    def keys_in(each: Sheet) -> dict[str, Any]:
        return _two_state(each, is_hidden) if wanted == _TWO_STATE else _long(each, costs, given)

    def could_be(column: str, meant: str) -> bool:
        try:
            keys_in(sheet._replace(columns=sheet.columns | {meant: sheet.columns[column]}))
        except InputError:
            return False
        return True

    others = [name for name in sheet.columns if name not in read]
    notes = unread.column_notes([name for name in others if name not in _OF_SIGHTINGS], read, optional, given, could_be)
    if wanted == _TWO_STATE and (sightings := [name for name in others if name in _OF_SIGHTINGS]):
        notes.append(f"The column {sightings[0]} is read only with observed={WHEN_ACTIVE}, and so it is ignored.")
    return keys_in(sheet), notes


def _chances(sheet: Sheet, column: str, chances: np.ndarray) -> np.ndarray:
    sheet.reject(column, chances < 0, f"A chance lies from 0 to 1. {_NOT_CHANCES['rate']}")
    hint = f" {_NOT_CHANCES['count']}" * bool((chances == chances.round()).all())
    sheet.reject(column, chances > 1, f"A chance lies from 0 to 1. Write 85% or 0.85, not 85.{hint}")
    return chances


def _two_state(sheet: Sheet, is_hidden: bool) -> dict[str, Any]:
    good = np.stack([_chances(sheet, *each) for each in sheet.numbers(_TWO_STATE).items()], axis=-1).reshape(-1, 2, 2)
    data: dict[str, Any] = {"transitions": np.stack([1 - good, good], axis=-1), "rewards": [0, 1]}
    data |= {"axes": "sas", "population": "individuals"}
    data |= {"state_names": ["bad", "good"], "action_names": ["passive", "active"]}
    if "id" in sheet.columns:
        data["type_names"] = sheet.texts("id")
        sheet.reject("id", sheet.columns["id"].duplicated(), "An earlier line has it too. Keep one line for each arm.")
        if spelling(data["type_names"][-1]) in _SUMMARIES:
            sheet.reject("id", np.arange(len(good)) == len(good) - 1, "That looks like no arm. Delete the line.")
    if is_hidden and {"start", *_OF_SIGHTINGS} & set(sheet.columns):
        data["start"] = _sightings(sheet)
    elif "start" in sheet.columns:
        data["start"] = _bad_or_good(sheet, "start")
    if "group" in sheet.columns:
        data["groups"] = _groups(sheet)
    if "available" in sheet.columns:
        data["available"] = np.ones(good.shape, bool)
        data["available"][..., 1] = sheet.flags("available")[:, None]
    return data


def _bad_or_good(sheet: Sheet, column: str, others: tuple[str, ...] = ()) -> np.ndarray:
    """0 or 1, or 2 for the `others` that are allowed."""
    states = Labels.of([sheet.texts(column, may_be_empty="" in others)])
    numbers = {"0": 0, "bad": 0, "1": 1, "good": 1} | dict.fromkeys(others, 2)
    found = np.take([numbers.get(name.casefold(), -1) for name in states.names], states.codes[0])
    sheet.reject(
        column, found < 0, "Write bad or good, or 0 or 1." + " If it was never seen, write unseen." * bool(others)
    )
    return found


def _sightings(sheet: Sheet) -> list[str]:
    """Each arm's state by name, from what was last seen and how many steps ago that was."""
    if len(columns := [name for name in ("last_seen", "start") if name in sheet.columns]) != 1:
        raise InputError("The table needs just one of the columns last_seen and start, to say what was last seen.")
    seen = _bad_or_good(sheet, columns[0], _NOT_SEEN)
    ages = np.ones(len(seen), int)
    if "since" in sheet.columns:
        labels = Labels.of([sheet.texts("since", may_be_empty=True)])
        ages = np.take([int(name) if re.fullmatch(r"\d{1,9}", name) else 0 for name in labels.names], labels.codes[0])
        remedy = "Write how many steps ago it was seen. That is 1 for an arm that was acted on at the last step."
        sheet.reject("since", (ages < 1) & (seen < 2), remedy)
    elif alike := [name for name in sheet.columns if {"since", "ago"} & set(name.split("_"))]:
        raise InputError(f"The column {alike[0]} looks like since. If it is, call it that. If not, rename it.")
    return [f"{('bad', 'good')[state]} {age}" if state < 2 else UNSEEN for state, age in zip(seen, ages, strict=True)]


def _groups(sheet: Sheet) -> np.ndarray:
    labels = Labels.of([sheet.texts("group", may_be_empty=True)])
    return np.take(labels.names, labels.codes[0])


def _long(sheet: Sheet, cost_columns: list[str], given: Mapping[str, Any]) -> dict[str, Any]:
    by = [column for column in ("arm", "type") if column in sheet.columns]
    if len(by) > 1:
        raise InputError(
            "The table has both the columns arm and type. Keep the one that says whose transitions these are."
        )
    chances, rewards, *costs = sheet.numbers(["probability", "reward", *cost_columns]).values()
    states = Labels.of([sheet.texts("state"), sheet.texts("next_state")]).as_given(given, "state_names")
    actions = Labels.of([sheet.texts("action")]).as_given(given, "action_names")
    if not actions.are_numbers and given.get("action_names") is None:
        actions = with_rest_first(actions, costs)
    kinds = Labels.of([sheet.texts(by[0]) if by else np.full(len(states.codes[0]), "0")]).as_given(given, "type_names")
    steps = _steps(sheet) if "step" in sheet.columns else np.zeros(len(chances), int)
    shape = (int(steps.max()) + 1, len(kinds.names), len(states.names), len(actions.names), len(states.names))
    if len(actions.names) != 2 and not costs and "costs" not in given:
        raise InputError(
            f"The table has the actions {', '.join(actions.names[:12])}. Unless there are two, it needs a column "
            "cost and the key budgets_per_arm."
        )
    validation.require_size("The table's array of transitions", int(np.prod(shape, dtype=float)))
    moves = np.ravel_multi_index((steps, kinds.codes[0], states.codes[0], actions.codes[0], states.codes[1]), shape)
    data = _arrays(sheet, moves, shape, _chances(sheet, "probability", chances), rewards, costs)
    if not by:
        data = {key: array[0] if key in _SAME_AT_EACH_STEP else array[:, 0] for key, array in data.items()}
    else:
        data |= {"population": "individuals" if by == ["arm"] else "types", "type_names": kinds.worth_keeping}
    if by == ["arm"] and "group" in sheet.columns:
        data["groups"] = (by_row := _groups(sheet))[np.unique(kinds.codes[0], return_index=True)[1]]
        sheet.reject(
            "group", by_row != data["groups"][kinds.codes[0]], "An earlier line has that arm in another group."
        )
    if "step" not in sheet.columns:
        data |= {key: data.pop(key + BY_STEP)[0] for key in ("transitions", "rewards")}
    return data | {"axes": "sas", "state_names": states.worth_keeping, "action_names": actions.worth_keeping}


def _steps(sheet: Sheet) -> np.ndarray:
    """Counted from the lowest number, so that a table may begin at 0, at 1 or at a year."""
    labels, remedy = Labels.of([sheet.texts("step")]), "Number the steps with whole numbers, such as 0, 1, 2."
    [codes] = labels.codes
    sheet.reject("step", np.take([not re.fullmatch(r"-?\d{1,9}", name) for name in labels.names], codes), remedy)
    numbers, steps = np.unique(np.take(list(map(int, labels.names)), codes), return_inverse=True)
    if (skips := np.r_[False, np.diff(numbers) > 1]).any():
        missing = numbers[skips.argmax() - 1] + 1
        sheet.reject("step", steps == skips.argmax(), f"No line has step {missing}. Give every step its lines.")
    return steps


def _arrays(
    sheet: Sheet,
    moves: np.ndarray,
    shape: tuple[int, ...],
    chances: np.ndarray,
    rewards: np.ndarray,
    costs: list[np.ndarray],
) -> dict[str, Any]:
    """From each row's place among the `moves` [T, M, S, A, S]. A state and an action with no row are unavailable."""
    order, repeats = np.argsort(moves, kind="stable"), np.zeros(len(moves), bool)
    repeats[order[1:]] = np.diff(moves[order]) == 0
    sheet.reject(
        "next_state", repeats, "An earlier line has the same transition. Keep one, or add a column arm, type or step."
    )
    rows = moves // shape[-1]
    transitions, listed = np.zeros(shape), np.zeros(shape[:-1], bool)
    transitions.flat[moves], listed.flat[rows] = chances, True
    places = rows % listed[0].size
    sheet.reject(
        "action", ~listed.all(axis=0).flat[places], "Some step has no line for that state and action. Give every step "
        "one. To bar an action at some steps, give it a large penalty there, or a budget of 0.",
    )  # fmt: skip
    has_state = np.asarray(listed[0].any(axis=-1))
    is_dead_end = (chances > 0) & ~has_state[places // (shape[2] * shape[3]), moves % shape[-1]]
    sheet.reject("next_state", is_dead_end, "No line says what happens in that state. Add some, or correct its name.")

    def mean(values: np.ndarray) -> np.ndarray:
        """Over the next states. It is exact where they all have the same value."""
        base = np.zeros(listed.size)
        base[rows] = values
        base[rows[chances > 0]] = values[chances > 0]
        differs = (values != base[rows]) & (chances > 0)
        weights = chances[differs] / transitions.sum(axis=-1).flat[rows[differs]]
        with np.errstate(invalid="ignore"):
            np.add.at(base, rows[differs], weights * (values[differs] - base[rows[differs]]))
        return base.reshape(listed.shape)

    data = {"transitions_by_step": transitions, "rewards_by_step": mean(rewards)}
    data |= {"available": listed[0], "has_state": has_state}
    for cost in (by_step := list(map(mean, costs))):
        if (changes := ~np.isclose(cost, cost[0], rtol=1e-12, atol=0).flat[rows]).any():
            sheet.reject("step", changes, "Its cost differs from the first step's. Only the budget can change by step.")
    return data | ({"costs": np.array([cost[0] for cost in by_step])} if costs else {})
