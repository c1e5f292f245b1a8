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
from rbjax.engines.jobs import Job, Records, Run
from rbjax.engines.worker import Hardware, Worker
from rbjax.errors import InputError
from rbjax.runtime.progress import Progress

_POLL_SECONDS = 0.25


class Finished(NamedTuple):
    """`outcome` is the records, or why there are none. The times are the job's share of its batch's."""

    job: Job
    outcome: Records | InputError
    busy_seconds: float = 0.0
    compile_seconds: float = 0.0


@contextmanager
def executing(jobs: Sequence[Job], hardware: Hardware, progress: Progress) -> Iterator[Iterator[list[Finished]]]:
    """Gives the jobs' pieces as they finish, and an empty list now and then. Leaving early stops the rest."""
    plans = choice.plan(jobs, hardware)
    progress.expect(sum(plan.work for plan in plans))
    stop, devices, local = threading.Event(), itertools.cycle(hardware.devices), threading.local()
    failed: dict[Run, InputError] = {}

    def adopt_device() -> None:
        local.device = next(devices)

    def run(plan: choice.Plan) -> list[Finished]:
        first, began = plan.jobs[0].run, time.perf_counter()
        per_step = plan.work / (first.burn_in + first.steps)
        worker = Worker(hardware, local.device, stop, lambda steps: progress.advance(steps * per_step))
        try:
            if all(job.run in failed for job in plan.jobs):
                raise failed[first]
            with jax.enable_x64(True):
                outcomes: Sequence[Records | InputError] = plan.make(plan.jobs, worker, plan.layout).complete()
        except (InputError, MemoryError, jax.errors.JaxRuntimeError) as error:
            reason = _as_input_error(error, first)
            outcomes = [reason] * len(plan.jobs)
            failed.update({job.run: reason for job in plan.jobs})
        busy = time.perf_counter() - began - worker.compile_seconds - worker.waiting_seconds
        shares = [len(job.replications) * choice.work(job.run) / plan.work for job in plan.jobs]
        return [
            Finished(job, outcome, busy * share, worker.compile_seconds * share)
            for job, outcome, share in zip(plan.jobs, outcomes, shares, strict=True)
        ]

    def results(pool: ThreadPoolExecutor) -> Iterator[list[Finished]]:
        waiting, running = iter(plans), set[Future[list[Finished]]]()
        while True:
            running |= {
                pool.submit(run, plan) for plan in itertools.islice(waiting, 4 * hardware.threads - len(running))
            }
            if not running:
                return
            done, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
            yield [piece for future in done for piece in future.result()]

    pool = ThreadPoolExecutor(hardware.threads, initializer=adopt_device)
    try:
        yield results(pool)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def _as_input_error(error: Exception, run: Run) -> InputError:
    if isinstance(error, InputError):
        return error
    if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
        raise error
    return InputError(
        f"The {run.engine} engine ran out of memory at N = {run.arms:,}. Use fewer arms or another engine."
    )
