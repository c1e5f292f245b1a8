"""Runs jobs on all local cores or devices."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import NamedTuple

import jax

from rbjax.engines import choice
from rbjax.engines.interface import Plan
from rbjax.engines.jobs import Job, Records, Run
from rbjax.engines.worker import Worker
from rbjax.errors import Failure, OutOfMemory
from rbjax.runtime.devices import Hardware
from rbjax.runtime.progress import Progress

_POLL_SECONDS = 0.25
_QUEUED_PER_THREAD = 4


class Finished(NamedTuple):
    """`outcome` is the records, or why there are none. The times are the job's share of its batch's."""

    job: Job
    outcome: Records | Failure
    busy_seconds: float = 0.0
    compile_seconds: float = 0.0


@contextmanager
def executing(jobs: Sequence[Job], hardware: Hardware, progress: Progress) -> Iterator[Iterator[list[Finished]]]:
    """Gives the jobs' pieces as they finish, and an empty list now and then. Leaving early stops the rest."""
    plans = choice.plan(jobs, hardware.schedule)
    progress.expect(sum(plan.work for plan in plans))
    threads = _Threads(hardware, progress)
    try:
        yield threads.results(plans)
    finally:
        threads.stop()


class _Threads:
    """A pool of threads, each of which keeps to one device."""

    def __init__(self, hardware: Hardware, progress: Progress) -> None:
        self._hardware, self._progress = hardware, progress
        self._devices, self._own = itertools.cycle(hardware.devices), threading.local()
        self._stop, self._failures = threading.Event(), dict[Run, Failure]()
        self._pool = ThreadPoolExecutor(hardware.threads, initializer=self._adopt_device)

    def results(self, plans: Sequence[Plan]) -> Iterator[list[Finished]]:
        """Runs the plans, with only a few waiting in the pool at any time."""
        waiting, running = iter(plans), set[Future[list[Finished]]]()
        while True:
            room = _QUEUED_PER_THREAD * self._hardware.threads - len(running)
            running |= {self._pool.submit(self._run, plan) for plan in itertools.islice(waiting, room)}
            if not running:
                return
            done, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
            yield [piece for future in done for piece in future.result()]

    def stop(self) -> None:
        """Calls off all that has not finished."""
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def _adopt_device(self) -> None:
        self._own.device = next(self._devices)

    def _run(self, plan: Plan) -> list[Finished]:
        first, began = plan.jobs[0].run, time.perf_counter()
        per_step = plan.work / (first.burn_in + first.steps)
        worker = Worker(self._own.device, self._hardware.schedule, self._stop)
        worker.report = lambda steps: self._progress.advance(steps * per_step)
        outcomes = self._outcomes(plan, worker)
        busy = time.perf_counter() - began - worker.compile_seconds - worker.waiting_seconds
        return [
            Finished(job, outcome, busy * job.work / plan.work, worker.compile_seconds * job.work / plan.work)
            for job, outcome in zip(plan.jobs, outcomes, strict=True)
        ]

    def _outcomes(self, plan: Plan, worker: Worker) -> Sequence[Records | Failure]:
        """Once a run has failed, its other batches are not tried."""
        if not all(job.run in self._failures for job in plan.jobs):
            try:
                return _complete(plan, worker)
            except Failure as failure:
                self._failures |= {job.run: failure for job in plan.jobs}
        return [self._failures[job.run] for job in plan.jobs]


def _complete(plan: Plan, worker: Worker) -> list[Records]:
    try:
        with jax.enable_x64(True):
            return plan.make(plan.jobs, worker).complete()
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        run = plan.jobs[0].run
        raise OutOfMemory(
            f"The {run.engine.name} engine ran out of memory at N = {run.arms:,}. Use fewer arms or another engine."
        ) from None
