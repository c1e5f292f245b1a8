"""The command's two streams, either of which may be full, closed, or a pipe whose reader has gone."""

import contextlib
import sys

from rbjax.errors import Failure


class Unwritable(Failure):
    """Standard output did not take a result."""


def show(text: object, end: str = "\n") -> None:
    """Prints a result. When this returns, it has left the process."""
    if sys.stdout is None:
        raise Unwritable("Cannot write the output: standard output is closed.")
    try:
        print(text, end=end, flush=True)
    except OSError as error:
        raise Unwritable(f"Cannot write the output: {error.strerror}. Send it somewhere else.") from error


def tell(text: str) -> None:
    """Prints a message on standard error. If that fails, there is nowhere left to say so."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr, flush=True)
