"""A Dask scheduler in this process and workers in it or in others, all on 127.0.0.1."""

import contextlib
import os
import subprocess
import sys
import time

from distributed import Client, LocalCluster

LOOPBACK = "127.0.0.1"


def wait_until(condition, pause=0.02):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


def listening(process):
    """The addresses on which a process and its descendants listen."""
    living = [each for each in (process, *process.children(recursive=True)) if each.status() != "zombie"]
    return {link.laddr for each in living for link in each.net_connections() if link.status == "LISTEN"}


def local_cluster():
    """With no worker yet. Those that it starts itself are threads of this process, and so share its programs."""
    return LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, memory_limit=0, host=LOOPBACK, protocol="tcp",
        dashboard_address=f"{LOOPBACK}:0", scheduler_kwargs={"dashboard": False}, silence_logs=50,
    )  # fmt: skip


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

    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        try:
            yield client, start_worker
        finally:
            for process in processes:
                process.kill()
                process.wait()
