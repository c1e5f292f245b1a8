"""Words as users type them: in any letter case, and misspelt."""

import difflib
import re
from collections.abc import Iterable

from rbjax.errors import spelling

_ALIKE = 0.75  # As axis is to axes.


def plain(name: object) -> str:
    """Its `spelling` with no punctuation, so that `NextState` and `Next state:` are both next_state."""
    return re.sub(r"[\W_]+", "_", spelling(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)))).strip("_")


def resembled(word: str, known: Iterable[str]) -> str | None:
    """The one of `known` that `word` is, or could be a slip for."""
    # `actions` is no slip for `fractions`. So the first letter may differ only in a long word that is otherwise right.
    candidates = [each for each in known if each[:1] == word[:1] or (len(each) > 6 and each[1:] in (word, word[1:]))]
    return next(iter(difflib.get_close_matches(word, candidates, n=1, cutoff=_ALIKE)), None)
