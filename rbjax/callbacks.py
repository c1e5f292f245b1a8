"""What it takes for compiled code to call Python safely.

XLA runs a callback on one of its own few threads. If that callback then needs one of them, as any use of JAX does, it
can wait for ever. So programs with callbacks run on a CPU of their own, whose threads nothing else waits for.
"""

import functools
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from rbjax.memo import Memo

_MARK = "rbjax-error-"
# Errors on their way through XLA, which keeps only their text. Each has a key that is never used again.
_RAISED = Memo(capacity=64)


@functools.cache
def own_cpu() -> Any:
    """A CPU device that shares no thread with JAX's own. It exists even if JAX_PLATFORMS leaves the CPU out."""
    from jaxlib import xla_client

    client: Any = xla_client.make_cpu_client(asynchronous=False)
    return client.local_devices()[0]


@contextmanager
def sending_errors() -> Iterator[None]:
    """For the inside of a callback. What is raised there is raised again by `receiving_errors`."""
    try:
        yield
    except BaseException as error:
        _RAISED.get(key := uuid.uuid4().hex, lambda sent=error: sent)  # type: ignore[misc]
        raise RuntimeError(f"{error} ({_MARK}{key})") from None


@contextmanager
def receiving_errors() -> Iterator[None]:
    """For code that runs a program, and waits for its results."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        marked = re.search(_MARK + r"(\w+)", str(error))
        if marked and (sent := _RAISED.get(marked[1], lambda: None)):
            raise sent from sent.__cause__
        raise
