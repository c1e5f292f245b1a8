"""The names of states, actions and arms in the cells of a table."""

import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rbjax.errors import InputError, spelling

_RESTING = (
    "passive",
    "none",
    "no",
    "n",
    "rest",
    "wait",
    "idle",
    "nothing",
    "do_nothing",
    "no_action",
    "no_call",
    "off",
    "false",
    "not_called",
)
_ACTING = (
    "active",
    "act",
    "yes",
    "call",
    "called",
    "treat",
    "treated",
    "treatment",
    "pull",
    "play",
    "repair",
    "on",
    "true",
)


class Labels(NamedTuple):
    """The different `names` in some columns, and for each column the `codes` that number its cells."""

    names: list[str]
    codes: list[np.ndarray]

    @classmethod
    def of(cls, columns: list[np.ndarray]) -> "Labels":
        """Whole numbers come in their order, and other names as they first appear. Letter case does not matter."""
        import pandas

        codes, spellings = pandas.factorize(np.concatenate(columns))
        return cls.spelled(spellings.tolist(), np.split(codes, len(columns)))

    @classmethod
    def spelled(cls, spellings: list[str], codes: list[np.ndarray]) -> "Labels":
        """The same, where the `codes` number some different `spellings`."""
        texts = [_whole(unicodedata.normalize("NFC", text)) for text in spellings]
        first: dict[str, str] = {}
        for text in texts:
            first.setdefault(text.casefold(), text)
        labels = cls(texts, codes).ordered(list(first.values()))
        return labels.ordered(sorted(labels.names, key=int)) if labels.are_numbers else labels

    @property
    def are_numbers(self) -> bool:
        """Whether all the names are whole numbers."""
        return all(name.removeprefix("-").isdecimal() for name in self.names)

    @property
    def worth_keeping(self) -> list[str] | None:
        """The names, unless they are only 0, 1, 2, …."""
        return None if self.names == list(map(str, range(len(self.names)))) else self.names

    def ordered(self, names: list[str], what: str = "") -> "Labels":
        """Numbered as in `names`, which the user gave as the key `what`."""
        places = {name.strip().casefold(): place for place, name in enumerate(names)}
        if unknown := [name for name in self.names if name.casefold() not in places]:
            raise InputError(f"The table has {unknown[0]!r}, which is not among {what}. Add it.")
        renumbered = np.array([places[name.casefold()] for name in self.names])
        return Labels(names, [renumbered[codes] for codes in self.codes])

    def as_given(self, given: Mapping[str, Any], what: str) -> "Labels":
        """In the order of the names that the user gave, unless the table has numbers for them to name."""
        if given.get(what) is None or self.are_numbers:
            return self
        return self.ordered(list(map(str, np.ravel(given[what]))), what)


def _whole(text: str) -> str:
    """A spreadsheet may write 2 as 2.0 or 2,00."""
    whole, _, decimals = text.replace(",", ".").partition(".")
    return whole if whole.removeprefix("-").isdecimal() and decimals in ("0", "00") else text


def with_rest_first(actions: Labels, costs: list[np.ndarray]) -> Labels:
    """Action 0 is the one that refused arms take. The order of the rows cannot say which that is."""
    words = list(map(spelling, actions.names))
    resting = [number for number, word in enumerate(words) if word in _RESTING]
    if not resting and costs:
        resting = np.flatnonzero(np.bincount(actions.codes[0], np.abs(costs).sum(axis=0)) == 0).tolist()
    if not resting and len(words) == 2:
        resting = [1 - number for number, word in enumerate(words) if word in _ACTING]
    if len(resting) != 1:
        raise InputError(
            f"It is not clear which of the actions {', '.join(actions.names[:12])} is the passive one. "
            "List them with that one first, as in --set action_names=wait,call."
        )
    return actions.ordered([actions.names[resting[0]], *np.delete(actions.names, resting[0]).tolist()])
