"""The `rbjax` command. Nothing heavy is imported until a command runs."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from rbjax.cli import cache
from rbjax.cli.options import parser
from rbjax.errors import InputError, ResultWarning

BAD_INPUT, INTERRUPTED = 2, 130


class _WarningPrinter:
    """Prints each warning once, as a line on standard error."""

    def __init__(self) -> None:
        self._printed: list[str] = []

    def __call__(self, message: Warning | str, *place: object, **more: object) -> None:
        text = str(message)
        if not cache.heal(text) and not any(text.endswith(earlier) for earlier in self._printed):
            self._printed.append(text)
            print(f"Warning: {text}", file=sys.stderr)


def run(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    options = parser().parse_args(arguments)
    try:
        from rbjax.cli import commands

        with warnings.catch_warnings():
            warnings.simplefilter("always", ResultWarning)
            warnings.filterwarnings("always", cache.DAMAGE_WARNING)
            warnings.showwarning = _WarningPrinter()
            commands.run(options)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        resume = " Run the same command to carry on." if options.command == "study" and options.out else ""
        print(f"Interrupted.{resume}", file=sys.stderr)
        return INTERRUPTED
    return 0


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's warning saves the work, like Ctrl-C.
    try:
        status = run()
        sys.stdout.flush()
    except BrokenPipeError:
        status = 1
    # JAX's own exit waits for every process of a cluster, even a lost one, and is slow without one.
    sys.stderr.flush()
    os._exit(status)
