"""Hands replications to the workers of a Dask scheduler.

The client cuts each job into *shares* of a few seconds. A worker runs a share as a local job, on one of its threads,
and sends the records back. Dask runs a share again if its worker is lost. Only the client saves.
"""

import contextlib
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from rbjax.engines.jobs import Job, packed
from rbjax.engines.schedule import SECONDS_PER_WORK_ON_A_CARD, SECONDS_PER_WORK_ON_A_CORE
from rbjax.errors import Failure, InputError
from rbjax.runtime import remote
from rbjax.runtime.progress import Progress
from rbjax.runtime.queues import Finished, WorkQueue
from rbjax.runtime.shipping import Shipper

_SECONDS_PER_SHARE = 4.0
_SHARES_PER_THREAD = 8  # At least, so that the last ones leave few threads idle.
_QUEUED_PER_THREAD = 3
_LANES = 64  # Shares are multiples of this where they can be, which fills the engines' batches.
_SECONDS_BETWEEN_LOOKS = 1.0
_CONNECT_SECONDS, _SECONDS_WITH_NO_WORKER = 10, 30
_AGAIN = "What was saved is intact, and the same command carries on."


@contextlib.contextmanager
def connected(scheduler: Any, schedule: str | None) -> Iterator["Cluster | None"]:
    """To a Dask client, a cluster object or an address. With None, all work stays on this machine."""
    if scheduler is None:
        yield None
        return
    try:
        import distributed
    except ImportError:
        raise InputError('scheduler needs Dask. In rbjax\'s folder, run: pip install ".[cluster]"') from None
    with contextlib.ExitStack() as stack:
        if not isinstance(client := scheduler, distributed.Client):
            client = stack.enter_context(_client_of(getattr(scheduler, "scheduler_address", scheduler), scheduler))
        yield Cluster(client, schedule)


def _client_of(address: object, scheduler: Any) -> Any:
    import dask
    import distributed

    if not isinstance(address, str) or not address.strip():
        raise InputError(f"scheduler is {address!r:.60}. Give a Dask client, or an address such as tcp://node01:8786.")
    try:
        timeout = dask.config.get("rbjax.connect_timeout", _CONNECT_SECONDS)
        return distributed.Client(scheduler, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({str(error).rstrip('.')}). Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from None


class Cluster:
    """A Dask client, with what is known of its workers and what has been sent to them."""

    def __init__(self, client: Any, schedule: str | None) -> None:
        self.client, self.schedule, self.shipper = client, schedule, Shipper(client)
        self._threads, self._has_cards = 0, dict[str, bool]()
        self._looked, self._last_worker_seen = -_SECONDS_BETWEEN_LOOKS, time.monotonic()

    def threads(self, afresh: bool = False) -> int:
        """Those of all the workers now. It refuses a new worker of another version, and ends a wait for none."""
        import dask

        if afresh or time.monotonic() > self._looked + _SECONDS_BETWEEN_LOOKS:
            by_worker = self._by_worker()
            self._threads, self._looked = sum(by_worker.values()), time.monotonic()
            self._admit([worker for worker in by_worker if worker not in self._has_cards])
            self._last_worker_seen = self._looked if self._threads else self._last_worker_seen
        if self._looked > self._last_worker_seen + (
            patience := dask.config.get("rbjax.worker_timeout", _SECONDS_WITH_NO_WORKER)
        ):
            raise InputError(
                f"The Dask scheduler has had no worker for {patience:g} seconds. Start some with `dask worker "
                f"ADDRESS`, or wait longer by setting DASK_RBJAX__WORKER_TIMEOUT. {_AGAIN}"
            )
        return self._threads

    def _by_worker(self) -> dict[str, int]:
        try:
            if self.client.status == "running":
                return self.client.nthreads()
        except (OSError, RuntimeError):
            pass
        raise InputError(f"The link to the Dask scheduler was lost. {_AGAIN}")

    def _admit(self, workers: list[str]) -> None:
        answers = self.client.run(remote.inspector(), workers=workers, on_error="return") if workers else {}
        for address, answer in answers.items():
            if not isinstance(answer, BaseException):
                remote.require_same_version(f"{answer['name']} ({address})", answer["version"], remote.version())
                self._has_cards[address] = answer["has_cards"]

    def queue(self, jobs: Sequence[Job], progress: Progress) -> "_Shares":
        """The jobs in shares, the costliest first. It waits for a first worker."""
        self._last_worker_seen = time.monotonic()
        while not (threads := self.threads()):
            time.sleep(_SECONDS_BETWEEN_LOOKS / 10)
        pace = SECONDS_PER_WORK_ON_A_CARD if any(self._has_cards.values()) else SECONDS_PER_WORK_ON_A_CORE
        work = min(_SECONDS_PER_SHARE / pace, sum(job.work for job in jobs) / (_SHARES_PER_THREAD * threads))
        shares = [share for job in jobs for [share] in packed([job], _replications(job, work))]
        return _Shares(self, sorted(shares, key=lambda share: -share.work), progress)


def _replications(job: Job, work: float) -> int:
    """In a share of about that work.

    It is a power of two or a multiple of the lanes, so that shares have few shapes.
    """
    count = max(int(work / job.run.work), 1)
    return count - count % _LANES if count > _LANES else 1 << count.bit_length() - 1


class _Shares(WorkQueue[Job]):
    def __init__(self, cluster: Cluster, shares: list[Job], progress: Progress) -> None:
        super().__init__(shares)
        self._cluster, self._progress, self._threads = cluster, progress, 1

    def capacity(self) -> int:
        self._threads = max(self._cluster.threads(), 1)
        return _QUEUED_PER_THREAD * self._threads

    def submit(self, item: Job) -> Any:
        cluster, run = self._cluster, item.run
        fields = {name: value for name, value in vars(run).items() if name != "setup"}
        order = remote.Order(fields, item.replications, cluster.schedule, remote.version())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return cluster.client.submit(remote.run_share, cluster.shipper.send(run.setup), order, pure=False)

    def collect(self, item: Job, future: Any) -> list[Finished]:
        import distributed

        try:
            pieces = future.result()
        except distributed.KilledWorker:
            raise InputError(
                f"Several workers died while running N = {item.run.arms:,}, most likely for want of memory. Give them "
                f"more, or fewer threads. {_AGAIN}"
            ) from None
        except Failure:
            raise
        except Exception:
            # The likelier causes have messages of their own.
            self._cluster.threads(afresh=True)
            raise
        self._progress.advance(item.work)
        return [
            Finished(Job(item.run, each.replications), each.outcome, each.device, self._threads, each.seconds)
            for each in pieces
        ]

    def stop(self) -> None:
        with contextlib.suppress(Exception):
            self._cluster.client.cancel(list(self.running))
