"""Runs jobs on all local cores and cards."""

import itertools
import threading
import time
from collections import deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import jax

from rbjax.engines import choice
from rbjax.engines.interface import Plan
from rbjax.engines.jobs import Job, Records, Run, packed, replications_in
from rbjax.engines.schedule import ARMS_IN_CACHE, Schedule
from rbjax.engines.worker import TooLarge, Worker
from rbjax.errors import Failure, OutOfMemory
from rbjax.runtime.devices import Pool
from rbjax.runtime.progress import Progress

_POLL_SECONDS = 0.25
_QUEUED_PER_THREAD = 4


class Seconds(NamedTuple):
    """How long a thread was `busy` running, and how long it was `compiling` or waiting for another that was."""

    busy: float
    compiling: float


class Finished(NamedTuple):
    """`outcome` is the records, or why there are none. `seconds` is the job's share of one of so many `threads`."""

    job: Job
    outcome: Records | Failure
    device: str
    threads: int
    seconds: Seconds


@contextmanager
def executing(
    placed: Mapping[Pool, Sequence[Job]], progress: Progress, host: Pool | None = None
) -> Iterator[Iterator[list[Finished]]]:
    """Gives the jobs' pieces as they finish, and an empty list now and then. Leaving early stops the rest."""
    progress.expect(sum(job.work for jobs in placed.values() for job in jobs))
    with ExitStack() as stack:
        pools = [_Threads(pool, jobs, progress, host) for pool, jobs in placed.items() if jobs]
        for pool in pools:
            stack.callback(pool.stop)
        yield _results(pools)


def _results(pools: list["_Threads"]) -> Iterator[list[Finished]]:
    while running := set().union(*(pool.top_up() for pool in pools)):
        done = wait(running, _POLL_SECONDS, FIRST_COMPLETED).done
        yield [piece for pool in pools for piece in pool.collect(done)]


class _Queued(NamedTuple):
    """A plan, with the schedule for which it was made."""

    plan: Plan
    schedule: Schedule


class _Threads:
    """The threads of one pool, each of which keeps to one device, and the plans that wait for them."""

    def __init__(self, pool: Pool, jobs: Sequence[Job], progress: Progress, host: Pool | None) -> None:
        self._pool, self._progress, self._host = pool, progress, None if host in (None, pool) else host
        self._waiting = deque(_Queued(plan, pool.schedule) for plan in choice.plan(jobs, pool.schedule))
        self._running: dict[Future[list[Finished]], _Queued] = {}
        self._devices, self._own = itertools.cycle(pool.devices), threading.local()
        self._stop, self._failures = threading.Event(), dict[Run, Failure]()
        # For each family, the least size of batch that has been found not to fit.
        self._too_large: dict[Hashable, int] = {}
        self._executor = ThreadPoolExecutor(pool.threads, initializer=self._adopt_device)

    def top_up(self) -> set[Future[list[Finished]]]:
        """Hands the threads a few more plans, and returns all that they have."""
        while self._waiting and len(self._running) < _QUEUED_PER_THREAD * self._pool.threads:
            queued = self._waiting.popleft()
            self._running[self._executor.submit(self._run, queued)] = queued
        return set(self._running)

    def collect(self, done: set[Future[list[Finished]]]) -> Iterator[Finished]:
        """The pieces of those of `done` that are its own. A batch that did not fit is queued again, in smaller ones."""
        for future in done & self._running.keys():
            queued = self._running.pop(future)
            try:
                yield from future.result()
            except TooLarge as excess:
                self._waiting.extendleft(reversed(_cut_down(queued, excess.factor)))

    def stop(self) -> None:
        """Calls off all that has not finished. It does not wait, since a thread that is compiling cannot be stopped."""
        self._stop.set()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _adopt_device(self) -> None:
        self._own.device = next(self._devices)

    def _run(self, queued: _Queued) -> list[Finished]:
        plan, began = queued.plan, time.perf_counter()
        worker = self._worker(queued)
        outcomes, compiling = self._outcomes(queued, worker), worker.compiling.seconds
        busy, device = time.perf_counter() - began - compiling, worker.device.device_kind
        shares = [job.work / plan.work for job in plan.jobs]
        return [
            Finished(job, outcome, device, self._pool.threads, Seconds(busy * share, compiling * share))
            for job, outcome, share in zip(plan.jobs, outcomes, shares, strict=True)
        ]

    def _worker(self, queued: _Queued) -> Worker:
        run = queued.plan.jobs[0].run
        per_step = queued.plan.work / (run.burn_in + run.steps)
        # A single replication may take all the memory there is.
        most_bytes = self._pool.batch_bytes if _can_cut_down(queued) else None
        host: Any = self._host and self._host.devices[0]
        worker = Worker(self._own.device, queued.schedule, self._stop, most_bytes=most_bytes, host_device=host)
        worker.report = lambda steps: self._progress.advance(steps * per_step)
        return worker

    def _outcomes(self, queued: _Queued, worker: Worker) -> Sequence[Records | Failure]:
        """Once a run has failed, its other batches are not tried."""
        jobs = queued.plan.jobs
        if not all(job.run in self._failures for job in jobs):
            try:
                return self._complete(queued, worker)
            except Failure as failure:
                self._failures |= {job.run: failure for job in jobs}
        return [self._failures[job.run] for job in jobs]

    def _complete(self, queued: _Queued, worker: Worker) -> list[Records]:
        plan, run = queued.plan, queued.plan.jobs[0].run
        family, size = choice.family_of(run, self._pool.schedule), replications_in(plan.jobs)
        if size >= self._too_large.get(family, size + 1) and size > 1:
            raise TooLarge(2)
        try:
            with jax.enable_x64(True):
                return plan.make(plan.jobs, worker).complete()
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            if _can_cut_down(queued):
                self._too_large[family] = size
                raise TooLarge(2) from None
            raise OutOfMemory(
                f"The {run.engine.name} engine ran out of memory at N = {run.arms:,}. Use fewer arms or another engine."
            ) from None


def _can_cut_down(queued: _Queued) -> bool:
    return replications_in(queued.plan.jobs) > 1 or queued.schedule.arms_at_once > ARMS_IN_CACHE


def _cut_down(queued: _Queued, factor: int) -> list[_Queued]:
    """The same jobs, in batches that are smaller by that factor."""
    arms = max(queued.schedule.arms_at_once // factor, ARMS_IN_CACHE)
    schedule, jobs = replace(queued.schedule, arms_at_once=arms, processors=1), queued.plan.jobs
    parts = packed(jobs, -(-replications_in(jobs) // factor))
    return [_Queued(plan, schedule) for part in parts for plan in choice.plan(part, schedule)]
