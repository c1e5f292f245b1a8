"""The manual's recipes for clusters are safe as they are typed."""

import contextlib
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import dask
import psutil
import pytest

import rbjax
from tests.runtime.local_cluster import LOOPBACK, listening, wait_until

MANUAL = (Path(__file__).parents[2] / "docs" / "clusters.md").read_text(encoding="utf-8")


def recipe(heading):
    section = MANUAL.partition(f"### {heading}\n")[2].partition("\n### ")[0]
    return re.findall(r"^```console\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def status_of(port, page):
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=30)) as link:
        link.request("GET", page)
        try:
            return link.getresponse().status
        except (OSError, http.client.HTTPException):
            return None


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("openssl"), reason="the recipe needs openssl")
def test_a_cluster_started_by_hand_serves_only_those_with_its_key(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    key, variables, commands = recipe("Two machines by hand")
    scheduler, worker, study = re.sub(r"node\d+", LOOPBACK, commands).replace("8786", str(port)).splitlines()
    assert all(
        f"--host {LOOPBACK} " in line and f"--dashboard-address {LOOPBACK}:" in line for line in (scheduler, worker)
    )
    (tmp_path / "paper.toml").write_text('arms = 20\nsteps = 20\nreplications = 8\nproblems = {a = "three-state"}\n')
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"cwd": tmp_path, "env": os.environ | {"HOME": str(tmp_path), "PATH": path}, "stderr": subprocess.DEVNULL}
    subprocess.run(["bash", "-ec", key], check=True, **shell)
    assert (tmp_path / ".rbjax-tls").stat().st_mode & 0o077 == 0
    assert subprocess.run(["bash", "-c", f"exec {scheduler}"], timeout=120, **shell).returncode != 0
    with subprocess.Popen(["bash", "-c", f"{variables}{scheduler} & {worker}; wait"], process_group=0, **shell) as both:
        try:
            # The scheduler, the worker and its nanny listen, and the first two have a web server.
            wait_until(lambda: len(listening(psutil.Process(both.pid))) == 5, pause=0.5)
            subprocess.run(["bash", "-c", variables + study], check=True, **shell)
            assert rbjax.load_study(tmp_path / "paper").finished
            addresses = listening(psutil.Process(both.pid))
            assert {address.ip for address in addresses} == {LOOPBACK}
            pages = ["/health", "/metrics", "/info/main/workers.html", "/json/identity.json"]
            assert {status_of(address.port, page) for address in addresses for page in pages} == {404, None}
            with dask.config.set({"rbjax.connect_timeout": 1}), pytest.raises(rbjax.InputError, match="No Dask sched"):
                rbjax.simulate(rbjax.load("three-state"), scheduler=f"tcp://{LOOPBACK}:{port}")
        finally:
            os.killpg(both.pid, signal.SIGKILL)


@pytest.mark.parametrize("on_cards", [False, True])
def test_a_slurm_cluster_is_asked_for_tls_no_web_pages_and_its_time(on_cards, monkeypatch):
    script, job_with_a_card = recipe("Slurm")
    stand_ins = {"dask_jobqueue": mock.MagicMock(), "rbjax": mock.MagicMock(read_study=lambda _: {})}
    with monkeypatch.context() as patch, dask.config.set({"distributed.scheduler.http.routes": ["some"]}):
        for name, module in stand_ins.items():
            patch.setitem(sys.modules, name, module)
        exec(re.sub(r"^job = .*\n", job_with_a_card, script, flags=re.MULTILINE) if on_cards else script, {})
        assert dask.config.get("distributed.scheduler.http.routes") == []
    asked = stand_ins["dask_jobqueue"].SLURMCluster.call_args.kwargs
    assert asked["security"] is True and asked["walltime"] and ("job_extra_directives" in asked) == on_cards
    assert asked["scheduler_options"] == {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    assert " ".join(asked["worker_extra_args"]) == f"--no-dashboard --dashboard-address {LOOPBACK}:0"
