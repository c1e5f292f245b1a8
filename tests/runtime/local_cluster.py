"""A Dask scheduler in this process and workers in others, all on 127.0.0.1."""

import contextlib
import os
import subprocess
import sys

from distributed import Client, LocalCluster

LOOPBACK = "127.0.0.1"


@contextlib.contextmanager
def scheduler():
    """Gives a client, and a function that starts a worker process with one thread."""
    processes = []

    def start_worker(name, *prefix, **environment):
        listening = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        options = ["--nthreads", "1", "--no-nanny", "--name", name, "--memory-limit", "0", *listening]
        line = [*prefix, sys.executable, "-m", "dask", "worker", cluster.scheduler_address, *options]
        processes.append(subprocess.Popen(line, env=os.environ | environment, stderr=subprocess.DEVNULL, cwd="/"))
        return processes[-1]

    options = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=0, silence_logs=50, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        try:
            yield client, start_worker
        finally:
            for process in processes:
                process.kill()
                process.wait()
