"""Two processes on 127.0.0.1."""

import json
import signal
import socket
import subprocess
import time

import pytest

import rbjax
from rbjax.runtime.parts import Parts
from tests.support import command, tolerating

SHORT = ["--steps=20", "--burn-in=5", "--start=stationary", "--json"]


@pytest.fixture
def pair():
    started = []

    def start(*arguments, second=()):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            joining = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
        for rank, extra in enumerate(((), second)):
            line = command(*arguments, *joining, f"--process-id={rank}", *extra)
            started.append(subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@tolerating("needs a restless bandit")
def test_two_processes_equal_one_and_one_can_finish_their_study(pair, tmp_path):
    arguments = ["study", "three-state", "flappy-focus", "--policy=id,lp_index", "--arms=20,2e4", *SHORT]
    outputs = [process.communicate(timeout=280) for process in pair(*arguments, "--replications=9", "--out", tmp_path)]
    assert outputs[1][0] == ""
    assert {row["engine"] for row in json.loads(outputs[0][0])["rows"]} == {"per_arm", "counts", "hybrid", None}
    problems, options = list(map(rbjax.load, arguments[1:3])), {"steps": 20, "burn_in": 5, "start": "stationary"}
    finished, alone = (
        rbjax.study(problems, ["id", "lp_index"], [20, 20_000], replications=14, out=out, **options)
        for out in (tmp_path, None)
    )
    assert finished.replications.equals(alone.replications)


@pytest.mark.parametrize("lost", [1, 0])
def test_a_lost_process_gives_an_error_and_leaves_the_work(pair, tmp_path, lost):
    arguments = ["study", "three-state", "--arms=1000", "--engine=per_arm", "--replications=1e6", "--steps=1000"]
    processes = pair(*arguments, "--peer-timeout=3", "--out", tmp_path)
    while not list(tmp_path.glob("parts/*.npz")) and processes[0].poll() is None:
        time.sleep(0.05)
    processes[lost].kill()
    message = processes[1 - lost].communicate(timeout=120)[1]
    # Without process 0 the coordinator is gone, and JAX may end the others first, with a message of its own.
    assert processes[1 - lost].returncode in ([2] if lost else [2, -signal.SIGABRT]), message
    assert f"Process {lost} of 2 was lost" in message or (not lost and "another task died" in message)
    assert rbjax.load_study(tmp_path).table.status.tolist() == ["unfinished"]
    assert list(Parts(tmp_path / "parts").pieces())


def test_processes_with_different_studies_stop(pair):
    for process in pair("simulate", "three-state", "--arms=20", *SHORT, second=["--seed=1"]):
        assert "different study" in process.communicate(timeout=120)[1]
        assert process.returncode == 2
