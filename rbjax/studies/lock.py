"""Keeps a study's folder to one writer.

The system's own lock is exact, and ends with its process. But the file systems of clusters often have none, or one that
only the same node sees. So a writer also holds a *lease*: a file that it keeps touching, and that another may take over
once it has lain untouched.
"""

import errno
import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from rbjax.errors import InputError

_LEASE_SECONDS, _TOUCHES_PER_LEASE = 20.0, 10
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextmanager
def locked(folder: Path) -> Iterator[Callable[[], None]]:
    """Makes the folder and locks it. After a writer was killed on another machine, it waits for that one's lease.

    It gives a function to call before each write, which raises if this process stood still for so long that another
    took the folder over.
    """
    lease = filelock.SoftFileLease(
        folder / ".lease",
        lease_duration=_LEASE_SECONDS,
        heartbeat_interval=_LEASE_SECONDS / _TOUCHES_PER_LEASE,
        timeout=1.5 * _LEASE_SECONDS,
        thread_local=False,
    )
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _take_system_lock(folder, held)
            held.enter_context(lease)
        except filelock.Timeout:
            raise InputError(f"Another process is writing to {folder}. Wait for it, or use another folder.") from None
        except OSError as error:
            raise InputError(f"Cannot use {folder} as the study's folder: {error.strerror}. Choose another.") from None
        yield functools.partial(_require_lease, lease, folder)


def _take_system_lock(folder: Path, held: ExitStack) -> None:
    """If the file system has any. The library's own stand-in for one would outlive a killed process for ever."""
    try:
        held.enter_context(filelock.FileLock(folder / ".lock", blocking=False, fallback_to_soft=False))
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise


def _require_lease(lease: filelock.SoftFileLease, folder: Path) -> None:
    if (owner := lease.owner) is None or owner.token != lease.token:
        raise InputError(
            f"This process has lost its lock on {folder}, most likely to another that began while this one was "
            "suspended. What was saved is intact. When the other has ended, the same command carries on."
        )
