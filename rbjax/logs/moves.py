"""From a log's columns to its moves: who was in which state, did what, and where they were one step later."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError
from rbjax.files.labels import Labels, with_rest_first
from rbjax.logs import steps
from rbjax.logs.columns import MISSING, Column, Columns, narrow
from rbjax.problems import validation

_LONGEST_NUMBER = 18  # Digits.
_SPREADSHEET_ERRORS = ("#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!")


class Rows(NamedTuple):
    """Each row's `arm`, `state` and `action` as numbers. A state or an action that is missing is −1."""

    arm: np.ndarray
    state: np.ndarray
    action: np.ndarray


class Moves(NamedTuple):
    """The rows, and the state that each `reached` one step later, which is −1 unless it makes a move.

    `last` is each arm's last known state, or −1. `breaks` counts the rows that a gap parts from their arm's next one.
    """

    rows: Rows
    reached: np.ndarray
    last: np.ndarray
    breaks: int
    period: str | None


def names_in(log: Columns, *columns: str, may_be_missing: bool = False) -> Labels:
    """In an order that is natural, and so not that of the rows: 2 before 10, and P2 before P10."""
    for name in columns:
        is_error = np.isin(log.columns[name].cells, _SPREADSHEET_ERRORS)
        log.reject_cells(name, is_error, "Correct the formula, or leave the cell empty.")
    cells = np.concatenate([log.columns[name].cells for name in columns])
    is_missing = np.isin(cells, MISSING) if may_be_missing else cells == ""
    if may_be_missing and np.strings.isdecimal(cells[~is_missing]).all():  # Unlike an id, 07 is 7 here.
        cells = np.array([cell if cell in MISSING else str(int(cell)) for cell in cells.tolist()])
    if is_missing.all():
        raise InputError(f"The column {columns[0]} is empty. Fill it in.")
    given, places = cells[~is_missing], np.full(len(cells), -1, np.min_scalar_type(-len(cells) - 1))
    if len(columns) == 1 and _are_plain_numbers(given):
        order = np.argsort(given.astype(np.int64))
        names, places[np.flatnonzero(~is_missing)[order]] = given[order].tolist(), np.arange(len(order))
    else:
        spellings, codes = np.unique(given, return_inverse=True)
        labels = Labels.spelled(spellings.tolist(), [codes])
        names, [places[~is_missing]] = (
            labels if labels.are_numbers else labels.ordered(sorted(labels.names, key=_natural))
        )
    parts = np.split(places, np.cumsum([len(log.columns[name].cells) for name in columns[:-1]], dtype=int))
    return Labels(names, [part[log.columns[name].codes] for part, name in zip(parts, columns, strict=True)])


def arms_in(log: Columns) -> Labels:
    """Every row must have one."""
    is_missing = np.isin(log.columns["arm"].cells, MISSING)
    log.reject_cells("arm", is_missing, "Fill it in, or delete the line. If that is the arm's name, give it another.")
    return names_in(log, "arm")


def _are_plain_numbers(cells: np.ndarray) -> bool:
    """Whether they are all different whole numbers, for which nothing need be done one by one."""
    if not np.strings.isdecimal(cells).all() or np.strings.str_len(cells).max() > _LONGEST_NUMBER:
        return False
    return bool((np.diff(np.sort(cells.astype(np.int64))) > 0).all())


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold())


def states_in(log: Columns, given: Mapping[str, Any]) -> Labels:
    """Of `state`, and then of any `next_state`."""
    found = names_in(log, *(name for name in ("state", "next_state") if name in log.columns), may_be_missing=True)
    if len(found.names) > validation.MAX_STATES:
        raise InputError(
            f"The log has {len(found.names):,} different states, and the limit is {validation.MAX_STATES:,}. If they "
            "are measurements, sort them into a few bands."
        )
    return _as_listed(found, given.get("state_names"), "state_names")


def actions_in(log: Columns, given: Mapping[str, Any]) -> Labels:
    """With the passive one first."""
    found = _as_listed(names_in(log, "action", may_be_missing=True), given.get("action_names"), "action_names")
    if len(found.names) == 1:
        raise InputError(
            f"The log has only the action {found.names[0]}, so it cannot show what acting does. An empty cell "
            "counts as missing, so fill in any that mean the passive action. To make a model even so, "
            "list all the actions, as in --set action_names=wait,call."
        )
    if len(found.names) > 2 and "costs" not in given:
        raise InputError(
            f"The log has the actions {', '.join(found.names[:12])}. Correct any that are misspelt. If there are more "
            "than two, give costs and budgets_per_arm."
        )
    if found.are_numbers or given.get("action_names") is not None:
        return found
    return _as_listed(found, with_rest_first(found._replace(codes=[]), []).names, "action_names")


def _as_listed(found: Labels, listed: Any, what: str) -> Labels:
    """Numbers that are not among the names `listed` are their positions."""
    if listed is None:
        return found
    if not np.iterable(listed):
        raise InputError(f"{what} is {listed!r:.40}. Give a list of names.")
    names = list(map(str, np.ravel(list(listed))))
    plain = [str(int(name)) if name.isdecimal() else name for name in names]
    if found.are_numbers and set(found.names) <= set(plain):
        places = np.array(list(map(plain.index, found.names)))
    elif found.are_numbers and all(0 <= int(n) < len(names) for n in found.names):
        places = np.array(list(map(int, found.names)))
    else:
        [places] = Labels(found.names, [np.arange(len(found.names))]).ordered(names, what).codes
    return Labels(
        names, [np.r_[places, -1].astype(np.min_scalar_type(-len(names) - 1))[codes] for codes in found.codes]
    )


def groups_in(log: Columns, arms: Labels) -> Labels:
    """Each arm's. It is enough that one of its rows has it."""
    if "group" not in log.columns:
        return Labels([], [np.zeros(len(arms.names), int)])
    column = log.columns["group"]
    is_name = ~np.isin(column.cells, MISSING)
    if (is_blank := ~is_name & (column.cells != "")).any():
        # NA may be a region, unless every arm has another group.
        has_group = np.bincount(arms.codes[0], is_name[column.codes]) > 0
        is_name |= is_blank & ~has_group.all()
    is_given = is_name[column.codes]
    own = Column(column.cells[is_name], (np.cumsum(is_name) - 1)[column.codes[is_given]])
    if not len(own.cells):
        raise InputError("The column group is empty. Fill it in, or delete it.")
    found = names_in(log._replace(columns={"group": own}), "group")
    [arm], by_row, by_arm = arms.codes, np.full(len(is_given), -1), np.full(len(arms.names), -1)
    by_row[is_given] = found.codes[0]
    by_arm[arm[is_given][::-1]] = found.codes[0][::-1]
    log.reject("group", by_arm[arm] < 0, "No line gives that arm's group. Fill it in.")
    log.reject("group", is_given & (by_row != by_arm[arm]), "An earlier line has that arm in another group.")
    return Labels(found.names, [by_arm])


def moves_in(log: Columns, rows: Rows, next_states: np.ndarray | None, arms: int, every: object) -> Moves:
    """A missing step, state or action breaks an arm's chain. It is no move."""
    last = np.full(arms, -1)
    if "step" not in log.columns:
        assert next_states is not None
        return Moves(*_known(rows, next_states), last, 0, None)
    times = steps.times_of(log, every)
    order = _order(rows.arm, narrow(np.unique(times.values, return_inverse=True)[1])[log.columns["step"].codes])
    rows = Rows(*(each[order] for each in rows))
    is_pair = rows.arm[1:] == rows.arm[:-1]

    def refuse(row: int, reason: str) -> None:
        first, second = sorted(np.arange(len(rows.arm))[order][row : row + 2].tolist())
        (cells, codes), lines = log.columns["arm"], f"Lines {log.line(first):,} and {log.line(second):,}"
        raise InputError(f"{lines} are of the arm {str(cells[codes[first]])!r:.40}. {reason}")

    found = steps.spacing(times, log.columns["step"].codes[order], is_pair, refuse)
    is_move, reached = found.gaps == found.period, np.full_like(rows.state, -1)
    np.copyto(reached[:-1], rows.state[1:], where=is_move)
    latest = rows.state
    if next_states is not None:
        own = next_states[order]
        if (differs := (own >= 0) & (reached >= 0) & (own != reached)).any():
            refuse(int(differs.argmax()), "The earlier step's next_state is not the later one's state. Correct one.")
        reached, latest = np.maximum(own, reached), np.where(own >= 0, own, latest)
    known = slice(None) if latest.min() >= 0 else latest >= 0
    last[rows.arm[known]] = latest[known]
    breaks = int(np.count_nonzero(is_pair) - np.count_nonzero(is_move))
    return Moves(*_known(rows, reached), last, breaks, found.words)


def _order(arm: np.ndarray, rank: np.ndarray) -> np.ndarray | slice:
    """By arm and then by step. Sorting keys with the row's number in them is far quicker than `argsort`."""
    if ((arm[1:] > arm[:-1]) | ((arm[1:] == arm[:-1]) & (rank[1:] >= rank[:-1]))).all():
        return slice(None)
    keys, bits = arm.astype(np.int64) * (int(rank.max()) + 1) + rank, len(arm).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys)
    return np.sort(keys << bits | np.arange(len(keys))) & (1 << bits) - 1


def _known(rows: Rows, reached: np.ndarray) -> tuple[Rows, np.ndarray]:
    return rows, np.where((rows.state | rows.action) < 0, -1, reached)
