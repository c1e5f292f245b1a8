"""Which of a Dask scheduler's workers can run shares, and how long to wait for one that can."""

import math
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rbjax.errors import InputError
from rbjax.runtime import remote

AGAIN = "What was saved is intact, and the same command carries on."
RECIPES = "docs/clusters.md shows how to start a cluster."
_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_WITH_NO_WORKER = 30
_SECONDS_OF_SILENCE = 300  # After this long, Dask itself gives a worker up.


def timeout_setting(name: str, default: float) -> float:
    """In seconds, from Dask's configuration, where it is a number of them or a text such as "10m"."""
    import dask.utils

    given = dask.config.get(f"rbjax.{name}", default)
    try:
        seconds = float(dask.utils.parse_timedelta(str(given)))
    except (ValueError, LookupError, OverflowError):
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InputError(
            f"DASK_RBJAX__{name.upper()} (rbjax.{name} in Dask's configuration) is {given!r}. Give a positive number "
            "of seconds, or a time such as 90s, 10m or 2h."
        )
    return seconds


class _Member(NamedTuple):
    """A worker, as the scheduler describes it. It `is_stalled` if it is paused for memory and runs nothing."""

    title: str
    threads: int
    memory_limit: int
    is_stalled: bool

    @classmethod
    def described(cls, address: str, details: dict[str, Any]) -> "_Member":
        is_busy = details["metrics"].get("task_counts", {}).get("executing", 0) > 0
        is_stalled = details["status"] == "paused" and not is_busy
        return cls(f"{details['name']} ({address})", details["nthreads"], details["memory_limit"], is_stalled)


class Admission:
    """The workers at the last `look`."""

    def __init__(self, client: Any) -> None:
        self._client, self._patience = client, timeout_setting("worker_timeout", _SECONDS_WITH_NO_WORKER)
        self._members, self._has_cards = dict[str, _Member](), dict[str, bool]()
        self._looked, self._idle_since = -math.inf, math.inf

    @property
    def threads(self) -> int:
        """Those that can run shares."""
        members = self._members.items()
        return sum(each.threads for address, each in members if address in self._has_cards and not each.is_stalled)

    @property
    def has_cards(self) -> bool:
        """Whether any worker has had one."""
        return any(self._has_cards.values())

    @property
    def is_due(self) -> bool:
        """Whether it is time to look again."""
        return time.monotonic() > self._looked + _SECONDS_BETWEEN_LOOKS

    def look(self) -> None:
        """Asks the scheduler. It refuses a new worker of another version, and ends a wait that has gone on too long."""
        with self._link():
            identity = self._client.scheduler.identity
            found = self._client.sync(identity, n_workers=-1, callback_timeout=_SECONDS_OF_SILENCE)
        self._members = {address: _Member.described(address, each) for address, each in found["workers"].items()}
        self._admit([address for address in self._members if address not in self._has_cards])
        self._looked = time.monotonic()
        self._idle_since = math.inf if self.threads else min(self._idle_since, self._looked)
        if self._looked > self._idle_since + self._patience:
            raise InputError(f"{self._why_idle()} To wait longer, set DASK_RBJAX__WORKER_TIMEOUT=10m or so. {AGAIN}")

    def restart_clock(self) -> None:
        """Time in which there was no work does not count as waiting."""
        self._idle_since = math.inf

    def stranded_tasks(self) -> set[Any]:
        """The keys of those that wait on stalled workers."""
        if not (stalled := [address for address, each in self._members.items() if each.is_stalled]):
            return set()
        with self._link():
            held = self._client.processing()
        return {key for address in stalled for key in held.get(address, ())}

    def _admit(self, addresses: list[str]) -> None:
        """Each question is safe to ask only of those that gave the right answer to the one before."""
        pythons = self._ask(addresses, platform.python_version)
        for address, python in pythons.items():
            remote.require_same_python(self._members[address].title, python, platform.python_version())
        versions = self._ask(list(pythons), remote.inspector())
        for address, version in versions.items():
            remote.require_same_version(self._members[address].title, version, remote.version())
        self._has_cards |= self._ask(list(versions), remote.has_cards)

    def _ask(self, addresses: list[str], question: Callable[[], Any]) -> dict[str, Any]:
        """What it returns on each of these workers that can be reached."""
        if not addresses:
            return {}
        with self._link():
            answers = self._client.run(question, workers=addresses, on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, BaseException) and not isinstance(answer, OSError):
                raise InputError(
                    f"The worker {self._members[address].title} cannot run rbjax ({type(answer).__name__}: "
                    f"{str(answer).rstrip('.')}). Mend that, or stop that worker."
                )
        return {address: answer for address, answer in answers.items() if not isinstance(answer, BaseException)}

    @contextmanager
    def _link(self) -> Iterator[None]:
        lost = InputError(f"The link to the Dask scheduler was lost. {AGAIN}")
        if self._client.status != "running":
            raise lost
        try:
            yield
        except (OSError, RuntimeError):
            raise lost from None

    def _why_idle(self) -> str:
        waited, members = f"for {self._patience:g} seconds", list(self._members.values())
        if not members:
            return f"The Dask scheduler has had no worker {waited}. {RECIPES}"
        if silent := [each.title for each in members if not each.is_stalled]:
            return f"The Dask scheduler has not reached the worker {silent[0]} {waited}. Open its port, or stop it."
        return (
            f"Every Dask worker has been paused at its memory limit {waited}: {members[0].title} may use "
            f"{members[0].memory_limit / 1e9:.3g} GB. Start them with a larger --memory-limit, such as 0.9 for 90% of "
            "the machine's memory. By default a worker gets only its threads' share of it."
        )
