"""The `rbjax` command. Nothing heavy is imported until a command runs."""

import os
import signal
import sys
import warnings
from collections.abc import Sequence

from rbjax.cli.options import parser
from rbjax.errors import InputError, ResultWarning

BAD_INPUT, INTERRUPTED = 2, 130


def run(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    options = parser().parse_args(arguments)
    try:
        from rbjax.cli import commands

        with warnings.catch_warnings():
            warnings.simplefilter("always", ResultWarning)
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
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
