"""A local Dask cluster: two workers against one, and how busy the client keeps 200."""

import time
from unittest import mock

import dask
import numpy as np
from distributed import Client, LocalCluster

import rbjax
from benchmarks.rows import Row, seconds_of
from rbjax.engines.jobs import Job, Records, Run
from rbjax.engines.tallies import Totals
from rbjax.objectives.choice import objective_of, setup_for
from rbjax.objectives.settings import Settings
from rbjax.runtime import remote
from rbjax.runtime.cluster import Cluster
from rbjax.runtime.devices import Hardware
from rbjax.runtime.queues import Seconds
from rbjax.runtime.runner import Runner
from rbjax.schedule import Schedule
from tests.runtime.local_cluster import LOOPBACK, scheduler

# Two hundred workers in one process would otherwise fill it with watching themselves.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "60s",
    "distributed.admin.tick.interval": "2s",
    "distributed.admin.tick.limit": "60s",
    "distributed.admin.tick.cycle": "10s",
    "distributed.admin.system-monitor.interval": "60s",
}


def cluster():
    """Whole studies on new workers, each held to its own core, with their compiling."""
    seconds = []
    for count in (1, 2):
        with scheduler() as (client, start_worker):
            for core in range(count):
                start_worker(f"core-{core}", "taskset", "-c", str(core))
            client.wait_for_workers(count)
            options = {"engine": "per_arm", "replications": 2048, "scheduler": client, "progress": False}
            began = time.perf_counter()
            rbjax.study(rbjax.load("three-state"), "id", [10**3, 10**4, 2 * 10**4], **options)
            seconds.append(time.perf_counter() - began)
    yield Row("a study on two one-core workers", seconds[1], "one worker", seconds[0], 1.7)


def stand_in(setup, order):
    """Takes as long as a core would, and returns records of the right size."""
    count = len(order.replications)
    time.sleep(seconds := Run(setup.open(), **order.fields).work * count * Schedule.seconds_per_work)
    records = Records({name: np.zeros((count, 8, 2)) for name in Totals._fields})
    return [remote.Answer(order.replications, records, "stand-in", Seconds(seconds, 0))]


def dispatch():
    """The scheduler and its 200 workers share this process with the client. The target is that they are 90% busy."""
    problem, workers = rbjax.load("three-state"), 200
    run = objective_of(problem).first_run(setup_for(problem, "id"), 10**4, Settings(engine="per_arm"))
    job, listening = Job(run, range(256 * 12 * workers)), f"{LOOPBACK}:0"
    options = {
        "dashboard_address": listening,
        "worker_dashboard_address": listening,
        "host": LOOPBACK,
        "protocol": "tcp",
    }
    with (
        dask.config.set(_QUIET),
        LocalCluster(n_workers=workers, threads_per_worker=1, processes=False, memory_limit=0, **options) as local,
        Client(local) as client,
        mock.patch.object(remote, "run_share", stand_in),
    ):
        (link := Cluster(client, None)).admission.look()
        seconds = seconds_of(lambda: Runner(Hardware.local(), cluster=link).fetch([job]))
    yield Row(
        "200 workers with stand-in shares", seconds, "always busy", job.work * Schedule.seconds_per_work / workers, 0.9
    )
