"""Whatever becomes of a cluster's workers, the client gets the right result or a message, and never waits for ever."""

import os
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pytest
from distributed import Client, Status, Worker

import rbjax
from rbjax.runtime import admission, remote
from rbjax.runtime.shipping import Parcel
from tests.runtime.local_cluster import LOOPBACK, listening, local_cluster, scheduler, wait_until
from tests.support import NO_LOSS_SEEN, UNSETTLED, tolerating

pytestmark = tolerating(NO_LOSS_SEEN, *UNSETTLED)
PROBLEM = rbjax.load("three-state")


def rewards(client, patience="1m"):
    """On a thread of its own, so that a hang fails the test."""
    options = {"steps": 20, "burn_in": 5, "start": "stationary", "replications": 8, "scheduler": client}
    with dask.config.set({"rbjax.worker_timeout": patience}):
        pool = ThreadPoolExecutor(1)
        future = pool.submit(rbjax.simulate, PROBLEM, "id", 20, **options)
        pool.shutdown(wait=False)
        return future.result(timeout=120).rewards.tolist()


@pytest.fixture(autouse=True)
def frequent_looks(monkeypatch):
    monkeypatch.setattr(admission, "_SECONDS_BETWEEN_LOOKS", 0.1)


@pytest.fixture
def cluster():
    """A client, and a function that starts a worker of some class in this process."""
    workers = []

    async def started(kind, name, memory_limit):
        listening = {"host": LOOPBACK, "dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
        workers.append(kind(client.scheduler.address, nthreads=1, name=name, memory_limit=memory_limit, **listening))
        return await workers[-1]

    with scheduler() as (client, _):
        yield client, lambda name, kind=Worker, memory_limit=0: client.sync(started, kind, name, memory_limit)
        for worker in workers:
            client.sync(worker.close, executor_wait=False)


class LostWithItsResults(Worker):
    async def get_data(self, comm, **_):
        await self.close(executor_wait=False)
        comm.abort()


class PausedByItsFirstTask(Worker):
    def handle_stimulus(self, *events):
        if any(type(event).__name__ == "ComputeTaskEvent" for event in events) and self.status == Status.running:
            self.status = Status.paused
        super().handle_stimulus(*events)


def test_the_last_worker_may_be_lost_before_its_result_is_fetched(cluster):
    client, start = cluster
    start("first", LostWithItsResults)
    with pytest.raises(rbjax.InputError, match=r"has had no worker for 0\.3 seconds"):
        rewards(client, "300ms")


def test_a_result_that_was_never_fetched_is_made_again_by_the_next_worker(cluster):
    client, start = cluster
    first = start("first", LostWithItsResults)
    (
        relief := threading.Thread(target=lambda: wait_until(lambda: first.status == Status.closed) or start("next"))
    ).start()
    assert rewards(client) == rewards(None)
    relief.join()


def test_workers_that_are_all_paused_are_named_with_their_limit(cluster):
    client, start = cluster
    worker = start("small", memory_limit="20MB")
    wait_until(lambda: client.cluster.scheduler.workers[worker.address].status == Status.paused)
    with pytest.raises(rbjax.InputError, match=r"paused at its memory limit.* small \(tcp.* 0\.02 GB.*--memory-limit"):
        rewards(client, 0.3)


def test_the_only_worker_may_pause_midway(cluster):
    client, start = cluster
    start("only", PausedByItsFirstTask)
    with pytest.raises(rbjax.InputError, match="paused at its memory limit"):
        rewards(client, 0.3)


def test_the_shares_of_a_paused_worker_go_to_another(cluster):
    client, start = cluster
    paused, _ = start("paused", PausedByItsFirstTask), start("other")
    # Dask itself moves tasks only now and then, and never a worker's last.
    client.sync(client.cluster.scheduler.extensions["stealing"].stop)
    assert rewards(client) == rewards(None)
    assert paused.status == Status.paused


def test_a_cluster_that_adapts_from_no_worker_starts():
    with local_cluster() as adapting, Client(adapting, set_as_default=False) as client:
        adapting.adapt(minimum=0, maximum=1, interval="100ms")
        assert rewards(client) == rewards(None)
        wait_until(lambda: not adapting.scheduler.workers)
        assert rewards(adapting) == rewards(None)
        assert {address.ip for address in listening(psutil.Process())} == {LOOPBACK}


def test_a_worker_with_another_python_is_refused_before_it_is_sent_any_code(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import platform\nplatform.python_version = lambda: '3.4.1'\n")
    monkeypatch.setattr(remote, "inspector", lambda: (tmp_path / "asked").touch)
    with scheduler() as (client, start_worker):
        start_worker("older", PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
        with pytest.raises(
            rbjax.InputError, match=r"The worker older \(tcp.* has Python 3\.4\.1, but the client has 3"
        ):
            rewards(client)
    assert not (tmp_path / "asked").exists()


def test_a_worker_that_joins_late_checks_its_python_before_it_opens_a_setup(cluster):
    client, start = cluster
    start("late")
    order = remote.Share({}, range(1), None, "3.4.1", remote.version())
    with pytest.raises(
        rbjax.InputError, match=rf"The worker late .* has Python {platform.python_version()}, .* 3\.4\.1"
    ):
        client.submit(remote.run_share, Parcel(b"no pickle", ()), order).result()
    remote.require_same_python("another patch", "3.12.0", "3.12.9")


@pytest.mark.parametrize(("typed", "seconds"), [("10m", 600), ("2 hours", 7200), ("45", 45), ("0.5", 0.5)])
def test_a_timeout_is_read_as_dask_reads_its_own(typed, seconds):
    with dask.config.set(dask.config.collect_env({"DASK_RBJAX__WORKER_TIMEOUT": typed})):
        assert admission.timeout_setting("worker_timeout", 30) == seconds


@pytest.mark.parametrize("typed", ["soon", "10 fortnights", "", "0", "-5", "True", "None", "[1]", "1e999"])
def test_a_bad_timeout_is_named(typed):
    setting = dask.config.collect_env({"DASK_RBJAX__CONNECT_TIMEOUT": typed})
    with dask.config.set(setting), pytest.raises(rbjax.InputError, match=r"DASK_RBJAX__CONNECT_TIMEOUT .* such as 90s"):
        rbjax.simulate(PROBLEM, scheduler=f"{LOOPBACK}:0")
