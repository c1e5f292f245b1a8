"""Timing new processes, for what a user waits for from cold and for peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Usage(NamedTuple):
    """The wall `seconds` of a process, its `peak` of memory in bytes, and what it `printed`."""

    seconds: float
    peak: int
    printed: str


def python(*arguments, folder=None, cache=None, **variables):
    """Runs Python in `folder`, where any package of that name takes the place of rbjax. With no `cache`, it is cold."""
    with tempfile.TemporaryDirectory() as scratch:
        environment, began = os.environ | {"XDG_CACHE_HOME": cache or scratch} | variables, time.perf_counter()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with subprocess.Popen([sys.executable, *arguments], cwd=folder or scratch, env=environment, **pipes) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"python {' '.join(arguments)} failed.")
        return Usage(time.perf_counter() - began, usage.ru_maxrss * 1024, printed)


def command(line, **options):
    """The same for the `rbjax` command."""
    return python("-m", "rbjax", *line.split(), **options)
