"""Keeps linear algebra to one thread.

Newton's steps in the prices are many small products. Further threads only spin between them, which slows the steps by
up to half, and takes the cores from any simulation that runs meanwhile.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_LOCK, _LIMITS, _USERS = threading.Lock(), ExitStack(), list[None]()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it is lifted when the last of its users is done."""
    with _LOCK:
        if not _USERS:
            _LIMITS.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _USERS.append(None)
    try:
        yield
    finally:
        with _LOCK:
            _USERS.pop()
            if not _USERS:
                _LIMITS.close()


@functools.cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
