"""The keys and columns of a file that rbjax does not read.

One that is probably meant to change the problem is refused, since the result would be that of another problem.
"""

from collections.abc import Callable, Collection, Iterable

from rbjax.errors import InputError
from rbjax.files import keys, words

# The words that mark a key as part of the model, and the letters and words by which papers know the same things.
_KEY_WORDS = (
    "transitions", "rewards", "budget", "constraint", "costs", "population", "fractions", "horizon", "discount",
    "start", "available", "axes",
)  # fmt: skip
_SYNONYMS = {
    "alpha": "budget_fraction", "b": "budget", "beta": "discount", "gamma": "discount", "t": "horizon", "h": "horizon",
    "c": "costs", "s0": "start", "x0": "start", "init": "start", "initial": "start", "terminal": "terminal_rewards",
}  # fmt: skip
_COLUMN_WORDS = (
    "state", "status", "action", "probability", "arm", "type", "id", "weight", "count", "share", "eligible",
    "unavailable", "step", "seen", *_KEY_WORDS, *(word for word in _SYNONYMS if len(word) > 1),
)  # fmt: skip
_OTHER_WAYS = {
    "reward": "use a row for each transition",
    "cost": "use a row for each transition",
    "available": "leave out the rows of an action that cannot be taken",
}


def key_notes(names: list[str]) -> list[str]:
    """A warning of the keys `names`, which no problem has."""
    for name in names:
        if meant := _key_meant(words.plain(name)):
            raise InputError(
                f"Unknown key {name!r}. Use one of: {', '.join(keys.ALL)}. If it stands for {meant}, call it that. "
                "If it is only a remark, call it note."
            )
    return [f"The key {name!r} is ignored, since no problem has it. Check that it is only a remark." for name in names]


def _key_meant(name: str) -> str | None:
    parts = name.split("_")
    guesses = [words.resembled(name, keys.ALL), _SYNONYMS.get(parts[0])]
    return next(filter(None, [*guesses, *(words.resembled(part, _KEY_WORDS) for part in parts)]), None)


def column_notes(
    names: Iterable[str],
    read: Collection[str],
    optional: Collection[str],
    given: Collection[str],
    could_be: Callable[[str, str], bool],
) -> list[str]:
    """Warnings of the columns `names`, which are not among those `read`, where they look as if they had a meaning.

    The layout has the `optional` columns, and the user has `given` some keys beside the table. `could_be` says
    whether a column's cells would make sense under another name.
    """
    notes = []
    for name in names:
        absent = [column for column in optional if column not in read]
        meant = words.resembled(name, absent) or next((each for each in absent if name[:5] == each[:5] != each), None)
        # Ids and groups change no number, so one that is missed needs only a warning.
        if meant and meant not in ("id", "group") and could_be(name, meant):
            raise InputError(f"The column {name} looks like {meant}. If it is, call it that. If not, rename it.")
        if remedy := _remedy(name, given):
            raise InputError(f"This layout cannot use the column {name}. Delete or rename it, and {remedy}.")
        if meant or any(words.resembled(part, set(_COLUMN_WORDS) - ({"id"} & set(read))) for part in name.split("_")):
            notes.append(
                f"The column {name} is ignored. Beside those that it needs, this layout reads only "
                f"{', '.join(optional)}. If it is one of them, call it that."
            )
    return notes


def _remedy(column: str, given: Collection[str]) -> str | None:
    """How to say what a column says, if that is part of the model."""
    key = next((key for key in (column, column + "s") if key in keys.ALL and key not in ("population", "groups")), None)
    if key in given:
        return None
    if column == "step":
        return "use a row for each transition"
    other_way = next((way for stem, way in _OTHER_WAYS.items() if column.startswith(stem)), None)
    return other_way or (key and f"give --set {key}=... or load(..., {key}=...)")
