"""The `rbjax` command. Nothing heavy is imported until a command runs."""

import argparse
import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from functools import partial
from types import FrameType

from rbjax.cli import cache, output
from rbjax.cli.options import parser
from rbjax.errors import Failure, InputError, ResultWarning

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_PATIENCE_SECONDS, _RETRY_SECONDS = 1.0, 0.05


def _print_once(printed: list[str], warning: Warning | str, *origin: object) -> None:
    """Prints a warning as a line on standard error, unless it is among those already `printed`."""
    text = str(warning)
    if not cache.heal(text) and not any(text.endswith(earlier) for earlier in printed):
        printed.append(text)
        output.tell(f"Warning: {text}")


def run(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    options = argparse.Namespace(command=None, out=None)
    try:
        parser().parse_args(arguments, options)
        from rbjax.cli import commands

        with warnings.catch_warnings():
            warnings.simplefilter("always", ResultWarning)
            warnings.filterwarnings("always", cache.DAMAGE_WARNING)
            warnings.showwarning = partial(_print_once, [])
            commands.run(options)
    except Failure as error:
        # A reader such as `head` leaves once it has enough, which needs no message.
        if not (isinstance(error, output.Unwritable) and isinstance(error.__cause__, BrokenPipeError)):
            output.tell(f"Error: {error}")
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        resume = " Run the same command to carry on." if options.command == "study" and options.out else ""
        output.tell(f"Interrupted.{resume}")
        return INTERRUPTED
    return 0


def _answer_signals_at_once() -> None:
    """Makes Ctrl-C and a scheduler's SIGTERM stop the command, which then saves its work.

    Python handles a signal only between calls, and one call to a solver or a compiler can last long. Nothing is unsaved
    at such times, so a second thread then ends the process.
    """
    handled, (receiver, sender) = threading.Event(), socket.socketpair()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if _is_importing(frame):
            threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), number)).start()
            return
        handled.set()
        raise KeyboardInterrupt

    def watch() -> None:
        while True:
            if receiver.recv(1)[0] in (signal.SIGINT, signal.SIGTERM) and not handled.wait(_PATIENCE_SECONDS):
                output.tell("Interrupted.")
                os._exit(INTERRUPTED)

    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=watch, daemon=True).start()


def _is_importing(frame: FrameType | None) -> bool:
    """An exception in the middle of an import can make a compiled extension abort the process."""
    return any(each.f_code.co_name == "_find_and_load" for each, _ in traceback.walk_stack(frame))


def main() -> None:
    """Runs the command of this process, and ends the process."""
    streams = [stream for stream in (sys.stdout, sys.stderr) if stream is not None]
    for stream in streams:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing and tracing make millions of lasting objects, which the collector would otherwise go over many times.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _answer_signals_at_once()
    try:
        status = run()
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        status = stop.code
    for stream in streams:
        # Results have been flushed and checked. This is for what a user's own code printed.
        with contextlib.suppress(OSError):
            stream.flush()
    # Python's own exit would wait for any thread that is still compiling, and JAX's is slow.
    os._exit(status)
