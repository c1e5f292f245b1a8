"""A local Dask cluster gives what one process does, bit for bit."""

import shutil
import socket
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path

import cloudpickle
import dask
import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import rbjax
from rbjax.objectives.choice import setup_for
from rbjax.runtime import shipping
from rbjax.runtime.parts import Parts
from tests.runtime.local_cluster import LOOPBACK, listening, scheduler, wait_until
from tests.support import NO_LOSS_SEEN, UNSETTLED, bandit, command, flags, tolerating

pytestmark = tolerating(NO_LOSS_SEEN, *UNSETTLED)
PROBLEM = rbjax.load("three-state")
SHORT = {"steps": 20, "burn_in": 5, "start": "stationary", "replications": 64}
LONG = {"arms": 1000, "engine": "per_arm", "steps": 1000, "burn_in": 100, "replications": 2048}


def saved_replications(folder):
    return sum(piece.stop - piece.first for piece in Parts(folder / "parts").pieces())


@pytest.mark.long
def test_workers_and_the_client_may_come_and_go(tmp_path):
    class FromANotebook(rbjax.policies.CountController):
        shift: int

        def allocate(self, memory, counts, step):
            active = jnp.roll(
                jnp.diff(jnp.minimum(jnp.cumsum(jnp.roll(counts, -self.shift)), step.budget), prepend=0), self.shift
            )
            return jnp.stack([counts - active, active], axis=-1), memory

    cache = {
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(jax.config.jax_compilation_cache_max_size),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",
    }
    with scheduler() as (client, start_worker):
        first = start_worker("first", **cache)
        alone = rbjax.study(PROBLEM, **LONG)
        # A client is killed once it has saved something.
        line = command("study", "three-state", *flags(LONG), "--scheduler", client.scheduler.address, "--out", tmp_path)
        with subprocess.Popen(line, stdout=subprocess.DEVNULL) as killed:
            wait_until(lambda: saved_replications(tmp_path))
            killed.kill()
        before = saved_replications(tmp_path)
        assert before < LONG["replications"]

        # The next one loses its only worker midway, and is finished by one that joins then.
        def replace_the_worker():
            wait_until(lambda: saved_replications(tmp_path) > before)
            first.kill()
            start_worker("late", **cache)

        (replacing := threading.Thread(target=replace_the_worker)).start()
        resumed = rbjax.study(PROBLEM, **LONG, scheduler=client, out=tmp_path)
        replacing.join()
        assert resumed.replications.equals(alone.replications) and resumed.rows[0]["gap"] == alone.rows[0]["gap"]
        assert [each["name"] for each in client.scheduler_info()["workers"].values()] == ["late"]
        assert saved_replications(tmp_path) == LONG["replications"]

        here, there = (
            rbjax.simulate(PROBLEM, FromANotebook(1), 10**6, **SHORT, scheduler=each) for each in (None, client)
        )
        assert (here.rewards == there.rewards).all() and here.rewards.std() > 0
        assert {address.ip for address in listening(psutil.Process())} == {LOOPBACK}


def test_a_worker_of_another_version_is_refused_by_name(tmp_path):
    shutil.copytree(Path(rbjax.__file__).parent, tmp_path / "rbjax", ignore=shutil.ignore_patterns("__pycache__"))
    (init := tmp_path / "rbjax" / "__init__.py").write_text(init.read_text().replace(rbjax.__version__, "0.0.7"))
    with scheduler() as (client, start_worker):
        start_worker("stale", PYTHONPATH=str(tmp_path))
        with pytest.raises(rbjax.InputError, match=r"The worker stale \(tcp.* has the rbjax version 0.0.7"):
            rbjax.simulate(PROBLEM, **SHORT, scheduler=client)


def test_no_worker_or_no_scheduler_is_an_error_and_no_hang():
    with dask.config.set({"rbjax.worker_timeout": 0.5, "rbjax.connect_timeout": 0.5}):
        with scheduler() as (client, _), pytest.raises(rbjax.InputError, match="has had no worker"):
            rbjax.simulate(PROBLEM, **SHORT, scheduler=client.scheduler.address)
        # A port that is held, and on which nothing listens.
        with socket.socket() as held, pytest.raises(rbjax.InputError, match="No Dask scheduler answers at"):
            held.bind((LOOPBACK, 0))
            rbjax.simulate(PROBLEM, **SHORT, scheduler=f"{LOOPBACK}:{held.getsockname()[1]}")


class Counting:
    """Stands in for a client: it runs each task at once, and counts the bytes that it was sent."""

    sent = 0

    def submit(self, function, data, *parts, pure):
        self.sent += len(data)
        (future := Future()).set_result(function(data, *(part.result() for part in parts)))
        return future


def test_a_large_problem_is_sent_once():
    problem, shipper = bandit(0, 200), shipping.Shipper(client := Counting())
    setups = [setup_for(problem, policy) for policy in ("id", "myopic", "whittle")]
    copies = [shipper.send(setup).result().open() for setup in [*setups, setups[0].starting(setups[1].start)]]
    assert problem.P.nbytes < client.sent < 1.5 * problem.P.nbytes
    assert copies[-1].parent is copies[0] and np.array_equal(copies[2].problem.P, problem.P)


@pytest.mark.parametrize(
    ("policy", "horizon"), [("lp_update", None), ("lp_update", 3), ("two_set", None), ("set_optimization", None)]
)
def test_a_policy_with_a_solver_can_be_sent(policy, horizon):
    controller = setup_for(rbjax.load("adherence", horizon=horizon, start=0), policy).controller
    assert jax.tree.structure(cloudpickle.loads(cloudpickle.dumps(controller))) == jax.tree.structure(controller)


def test_nothing_imports_the_private_parts_of_jax():
    assert not [
        path for path in Path(rbjax.__file__).parent.rglob("*.py") if "jax._src" in path.read_text(encoding="utf-8")
    ]
