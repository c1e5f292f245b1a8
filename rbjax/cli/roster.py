"""The arms that `rbjax act` follows from one call to the next, while their table is edited.

Policies see the arms in the roster's order, not the table's, so sorting the table changes nothing.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from rbjax.problems.model import Problem
from rbjax.problems.names import name_of
from rbjax.problems.observed import as_stated


class Member(NamedTuple):
    """An arm's `id`, the name of its `first_state`, and a `mark`: a hash of what an individual does when left alone.

    The mark leaves out the other actions, since they change whenever the arm is unavailable.
    """

    id: str
    first_state: str
    mark: str


class Lineup(NamedTuple):
    """The new `roster`. Each member's `rows` in the table, and its `sources` in the old roster, or −1 if it is new."""

    roster: list[Member]
    rows: np.ndarray
    sources: np.ndarray


def has_ids(problem: Problem) -> bool:
    """Whether the arms have names. Otherwise they are known by their rows."""
    return problem.has_individuals and problem.type_names is not None


def listed(problem: Problem, states: np.ndarray) -> list[Member]:
    """The table's arms, as if they all joined now."""
    ids = problem.type_names if has_ids(problem) else None
    P, r = (stated := as_stated(problem).timetable).P, stated.r
    return [
        Member(
            name_of(ids, arm),
            name_of(problem.state_names, state),
            mark_of(P[:, arm, :, 0], r[:, arm, :, 0]) if problem.has_individuals else "",
        )
        for arm, state in enumerate(states)
    ]


def mark_of(*arrays: np.ndarray) -> str:
    """A short hash, in single precision because the last digits differ between machines."""
    with np.errstate(over="ignore"):
        return hashlib.sha256(b"".join(array.astype("<f4").tobytes() for array in arrays)).hexdigest()[:16]


def lined_up(roster: list[Member], table: list[Member], end_of_queue: int | None = None) -> Lineup:
    """Those that stay keep their order and their first states. Newcomers join in front of number `end_of_queue`."""
    row_of, known = {member.id: row for row, member in enumerate(table)}, {member.id for member in roster}
    stayed = [(row_of[member.id], source) for source, member in enumerate(roster) if member.id in row_of]
    joined = [(row, -1) for row, member in enumerate(table) if member.id not in known]
    cut = sum(end_of_queue is None or source < end_of_queue for _, source in stayed)
    pairs = stayed[:cut] + joined + stayed[cut:]
    members = [
        table[row] if source < 0 else table[row]._replace(first_state=roster[source].first_state)
        for row, source in pairs
    ]
    return Lineup(members, *np.transpose(pairs))


def overlap(roster: list[Member], table: list[Member], by_id: bool) -> bool:
    """Whether they have an arm in common, by its id or else by its mark. If not, the table is another one."""
    old, new = ({member.id if by_id else member.mark for member in each} for each in (roster, table))
    return not old.isdisjoint(new)


def keeps_its_rows(roster: list[Member], table: list[Member]) -> bool:
    """For arms with no ids: whether it can be seen that rows were added or removed only at the end, if at all."""
    marks = {member.id: member.mark for member in roster}
    in_place = all(marks.get(member.id, member.mark) == member.mark for member in table)
    return in_place and (len(roster) == len(table) or bool(table[0].mark))
