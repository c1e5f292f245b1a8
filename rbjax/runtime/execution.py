"""Runs jobs, on this machine's cores and cards or on a cluster."""

import itertools
import threading
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import jax

from rbjax.engines import choice, driver
from rbjax.engines.interface import Recipe
from rbjax.engines.jobs import Job, Records, Run, packed, replications_in, work_in
from rbjax.engines.worker import TooLarge, Worker
from rbjax.errors import Failure, OutOfMemory
from rbjax.runtime.devices import Pool
from rbjax.runtime.progress import Progress
from rbjax.runtime.queues import Finished, Seconds, WorkQueue, results
from rbjax.schedule import ARMS_IN_CACHE

_QUEUED_PER_THREAD = 4


@contextmanager
def executing(
    placed: Mapping[Any, Sequence[Job]], progress: Progress, host: Pool | None = None
) -> Iterator[Iterator[list[Finished]]]:
    """Gives the pieces of the jobs that are `placed` on each pool or cluster, as `results` does.

    Leaving stops the rest.
    """
    progress.expect(sum(map(work_in, placed.values())))
    with ExitStack() as stack:
        queues: list[WorkQueue[Any]] = []
        for where, jobs in placed.items():
            if jobs:
                is_local = isinstance(where, Pool)
                queues.append(_Threads(where, jobs, progress, host) if is_local else where.queue(jobs, progress))
                stack.callback(queues[-1].stop)
        yield results(queues)


class _SharedFailure(Exception):
    """Raised by a batch of several runs, of which only some may be to blame."""


class _Threads(WorkQueue[Recipe]):
    """The threads of one pool, each of which keeps to one device, and the recipes that wait for them."""

    def __init__(self, pool: Pool, jobs: Sequence[Job], progress: Progress, host: Pool | None) -> None:
        self._pool, self._progress, self._host = pool, progress, None if host in (None, pool) else host
        super().__init__(choice.recipes(jobs, pool.schedule))
        self._devices, self._own = itertools.cycle(pool.devices), threading.local()
        self._stop, self._failures = threading.Event(), dict[Run, Failure]()
        # For each family, the least size of batch that has been found not to fit.
        self._too_large: dict[Hashable, int] = {}
        self._executor = ThreadPoolExecutor(pool.threads, initializer=self._adopt_device)

    def capacity(self) -> int:
        return _QUEUED_PER_THREAD * self._pool.threads

    def submit(self, item: Recipe) -> Future[list[Finished]]:
        return self._executor.submit(self._run, item)

    def collect(self, item: Recipe, future: Future[list[Finished]]) -> list[Finished]:
        """A batch that did not fit is queued again in smaller ones, and one that failed in one for each run."""
        try:
            return future.result()
        except TooLarge as excess:
            self.waiting.extendleft(reversed(_cut_down(item, excess.factor)))
        except _SharedFailure:
            self.waiting.extendleft(_by_run(item))
        return []

    def stop(self) -> None:
        """It does not wait, since a thread that is compiling cannot be stopped."""
        self._stop.set()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _adopt_device(self) -> None:
        self._own.device = next(self._devices)

    def _run(self, recipe: Recipe) -> list[Finished]:
        began = time.perf_counter()
        worker = self._worker(recipe)
        outcomes, compiling = self._outcomes(recipe, worker), sum(worker.waits)
        busy, device = time.perf_counter() - began - compiling, worker.device.device_kind
        work = work_in(recipe.jobs)
        shares = [job.work / work for job in recipe.jobs]
        return [
            Finished(job, outcome, device, self._pool.threads, Seconds(busy * share, compiling * share))
            for job, outcome, share in zip(recipe.jobs, outcomes, shares, strict=True)
        ]

    def _worker(self, recipe: Recipe) -> Worker:
        run = recipe.jobs[0].run
        per_step = work_in(recipe.jobs) / (run.burn_in + run.steps)
        # A single replication may take all the memory there is.
        most_bytes = self._pool.batch_bytes if _can_cut_down(recipe) else None
        host: Any = self._host and self._host.devices[0]
        reported = 0.0

        def report(steps: float) -> None:
            nonlocal reported
            self._progress.advance(max(steps - reported, 0) * per_step)
            reported = max(steps, reported)

        return Worker(self._own.device, recipe.schedule, self._stop, report, most_bytes, host)

    def _outcomes(self, recipe: Recipe, worker: Worker) -> Sequence[Records | Failure]:
        """Once a run has failed, its other batches are not tried."""
        jobs = recipe.jobs
        if not all(job.run in self._failures for job in jobs):
            try:
                return self._complete(recipe, worker)
            except Failure as failure:
                if len({job.run for job in jobs}) > 1:
                    raise _SharedFailure from None
                self._failures[jobs[0].run] = failure
        return [self._failures[job.run] for job in jobs]

    def _complete(self, recipe: Recipe, worker: Worker) -> list[Records]:
        run = recipe.jobs[0].run
        family, size = choice.family_of(run, self._pool.schedule), replications_in(recipe.jobs)
        if size >= self._too_large.get(family, size + 1) and size > 1:
            raise TooLarge(2)
        try:
            with jax.enable_x64(True):
                return driver.complete(recipe.make(recipe.jobs, worker))
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
                raise
            if _can_cut_down(recipe):
                self._too_large[family] = size
                raise TooLarge(2) from None
            remedy = "Have the observers hold less" if run.setup.observers else "Use fewer arms or another engine"
            raise OutOfMemory(
                f"The {run.engine.name} engine ran out of memory at N = {run.arms:,}. {remedy}."
            ) from None


def _by_run(recipe: Recipe) -> list[Recipe]:
    runs = dict.fromkeys(job.run for job in recipe.jobs)
    return [recipe._replace(jobs=[job for job in recipe.jobs if job.run == run]) for run in runs]


def _can_cut_down(recipe: Recipe) -> bool:
    return replications_in(recipe.jobs) > 1 or recipe.schedule.arms_at_once > ARMS_IN_CACHE


def _cut_down(recipe: Recipe, factor: int) -> list[Recipe]:
    """The same jobs, in batches that are smaller by that factor."""
    arms = max(recipe.schedule.arms_at_once // factor, ARMS_IN_CACHE)
    schedule, jobs = replace(recipe.schedule, arms_at_once=arms, processors=1, spares_memory=True), recipe.jobs
    parts = packed(jobs, -(-replications_in(jobs) // factor))
    return [smaller for part in parts for smaller in choice.recipes(part, schedule)]
