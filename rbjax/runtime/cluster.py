"""Hands replications to the workers of a Dask scheduler.

The client cuts each job into *shares* of a few seconds. A worker runs a share as a local job, on one of its threads,
and sends the records back. Dask runs a share again if its worker is lost. Only the client saves.
"""

import asyncio
import contextlib
import platform
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from rbjax.engines.jobs import Job, packed, work_in
from rbjax.errors import Failure, InputError
from rbjax.runtime import remote
from rbjax.runtime.admission import AGAIN, RECIPES, Admission, timeout_setting
from rbjax.runtime.progress import Progress
from rbjax.runtime.queues import Finished, WorkQueue
from rbjax.runtime.shipping import Shipper
from rbjax.schedule import GpuSchedule, Schedule

_SECONDS_PER_SHARE = 4.0
_SHARES_PER_THREAD = 8  # At least, so that the last ones leave few threads idle.
_QUEUED_PER_THREAD = 3
_LANES = 64  # Shares are multiples of this where they can be, which fills the engines' batches.
_CONNECT_SECONDS, _POLL_SECONDS = 10, 0.1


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
        cluster = Cluster(client, schedule)
        stack.callback(cluster.shipper.release)
        yield cluster


def _client_of(address: object, scheduler: Any) -> Any:
    import distributed

    if not isinstance(address, str) or not address.strip():
        raise InputError(f"scheduler is {address!r:.60}. Give a Dask client, or an address such as tls://node01:8786.")
    timeout = timeout_setting("connect_timeout", _CONNECT_SECONDS)
    try:
        return distributed.Client(scheduler, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({str(error).rstrip('.')}). Give the address that it printed, "
            f"and for tls:// set the same certificates. {RECIPES}"
        ) from None


class Cluster:
    """A Dask client, with what is known of its workers and what has been sent to them."""

    def __init__(self, client: Any, schedule: str | None) -> None:
        self.client, self.schedule, self.shipper, self.admission = client, schedule, Shipper(client), Admission(client)

    def queue(self, jobs: Sequence[Job], progress: Progress) -> "_Shares":
        """The jobs in shares, the costliest first."""
        threads = self._wait_for_threads()
        pace = (GpuSchedule if self.admission.has_cards else Schedule).seconds_per_work
        work = min(_SECONDS_PER_SHARE / pace, work_in(jobs) / (_SHARES_PER_THREAD * threads))
        shares = [share for job in jobs for [share] in packed([job], _replications(job, work))]
        return _Shares(self, sorted(shares, key=lambda share: -share.work), progress)

    def _wait_for_threads(self) -> int:
        self.admission.restart_clock()
        self.admission.look()
        if not self.admission.threads:
            # An adaptive cluster starts no worker until some task waits for one.
            token = self.client.submit(int, pure=False)
            try:
                while not self.admission.threads:
                    time.sleep(_POLL_SECONDS)
                    self.admission.look()
            finally:
                token.release()
        return self.admission.threads


def _replications(job: Job, work: float) -> int:
    """In a share of about that work.

    It is a power of two or a multiple of the lanes, so that shares have few shapes.
    """
    count = max(int(work / job.run.work), 1)
    return count - count % _LANES if count > _LANES else 1 << count.bit_length() - 1


class _Shares(WorkQueue[Job]):
    """A share's future is done only once its records are here, since a worker can be lost before they are fetched."""

    def __init__(self, cluster: Cluster, shares: list[Job], progress: Progress) -> None:
        super().__init__(shares)
        self._cluster, self._progress, self._threads = cluster, progress, 1
        self._tasks: dict[Future[list[remote.Answer]], Any] = {}

    def capacity(self) -> int:
        if (admission := self._cluster.admission).is_due:
            admission.look()
            self._take_back(admission.stranded_tasks())
        self._threads = max(admission.threads, 1)
        return _QUEUED_PER_THREAD * self._threads

    def submit(self, item: Job) -> Future[list[remote.Answer]]:
        cluster, run = self._cluster, item.run
        fields = {name: value for name, value in vars(run).items() if name != "setup"}
        order = remote.Share(fields, item.replications, cluster.schedule, platform.python_version(), remote.version())
        with warnings.catch_warnings(), self._explaining(item):
            warnings.filterwarnings("ignore", "Sending large graph")
            task = cluster.client.submit(remote.run_share, cluster.shipper.send(run.setup), order, pure=False)
            future = asyncio.run_coroutine_threadsafe(_fetched(task), cluster.client.loop.asyncio_loop)
        self._tasks[future] = task
        return future

    def collect(self, item: Job, future: Future[list[remote.Answer]]) -> list[Finished]:
        """A share that was called off is queued again."""
        task = self._tasks.pop(future)
        if task.cancelled():
            self._cluster.admission.look()
            self.waiting.appendleft(item)
            return []
        with self._explaining(item):
            pieces = future.result()
        self._progress.advance(item.work)
        return [
            Finished(Job(item.run, each.replications), each.outcome, each.device, self._threads, each.seconds)
            for each in pieces
        ]

    def stop(self) -> None:
        with contextlib.suppress(Exception):
            self._cluster.client.cancel(list(self._tasks.values()))

    def _take_back(self, keys: set[Any]) -> None:
        """Dask may leave a task with a paused worker for ever, although others are idle."""
        if tasks := [task for task in (*self._tasks.values(), *self._cluster.shipper.futures()) if task.key in keys]:
            self._cluster.client.cancel(tasks)

    @contextlib.contextmanager
    def _explaining(self, share: Job) -> Iterator[None]:
        """Puts the cause in place of an error of Dask's, where it is known."""
        import distributed

        try:
            yield
        except Failure:
            raise
        except Exception as error:
            self._cluster.admission.look()  # It raises for a lost link, and for a worker of another version.
            if not isinstance(error, distributed.KilledWorker):
                raise
            raise InputError(
                f"Several workers died while running N = {share.run.arms:,}, most likely for want of memory. Give them "
                f"more, or fewer threads. {AGAIN}"
            ) from None


async def _fetched(task: Any) -> list[remote.Answer]:
    return await task.client.gather(task, asynchronous=True)
