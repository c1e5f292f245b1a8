"""A folder has one writer, and a kill never locks it for ever, whatever locks its file system has."""

import errno
import fcntl
import os
import signal
import subprocess
import sys

import pytest

import rbjax
from rbjax.studies import lock

LEASE_SECONDS = 1.0
# It says whether it still holds the folder each time that it is asked.
WRITER = f"""
import errno, fcntl, pathlib, socket, sys
import rbjax
from rbjax.studies import lock

def flock(*_):
    if sys.argv[2] != "local":
        raise OSError(getattr(errno, sys.argv[2]), "no locks")

fcntl.flock, socket.gethostname, lock._LEASE_SECONDS = flock, lambda: "another-node", {LEASE_SECONDS}
with lock.locked(pathlib.Path(sys.argv[1])) as require_held:
    print("held", flush=True)
    for _ in sys.stdin:
        try:
            print(require_held() or "held", flush=True)
        except rbjax.InputError as error:
            print(error, flush=True)
"""


@pytest.fixture(params=["ENOSYS", "ENOLCK", "local"])
def writer(request, tmp_path, monkeypatch):
    """A process on another node, where the file system has no locks, or only ones that each node keeps to itself."""

    def flock(*_):
        raise OSError(getattr(errno, request.param), "no locks")

    if request.param != "local":
        monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "_LEASE_SECONDS", LEASE_SECONDS)
    line = [sys.executable, "-c", WRITER, tmp_path, request.param]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "held\n"
            yield process
        finally:
            process.kill()


@pytest.mark.long
def test_a_writer_on_another_node_keeps_the_folder_until_it_is_killed(writer, tmp_path):
    with pytest.raises(rbjax.InputError, match="Another process is writing"), lock.locked(tmp_path):
        pass
    writer.kill()
    with lock.locked(tmp_path) as require_held:
        require_held()
        assert (tmp_path / ".lease").exists()
    assert not (tmp_path / ".lease").exists()


@pytest.mark.parametrize("writer", ["ENOSYS"], indirect=True)
def test_a_writer_that_was_suspended_and_replaced_writes_no_more(writer, tmp_path):
    os.kill(writer.pid, signal.SIGSTOP)
    with lock.locked(tmp_path) as require_held:
        os.kill(writer.pid, signal.SIGCONT)
        assert "has lost its lock" in writer.communicate("\n")[0]
        require_held()


def test_a_second_writer_in_one_process_is_refused_and_may_follow(tmp_path):
    with lock.locked(tmp_path / "new" / "folder"), pytest.raises(rbjax.InputError, match="Another process"):
        lock.locked(tmp_path / "new" / "folder").__enter__()
    with lock.locked(tmp_path / "new" / "folder") as require_held:
        require_held()


def test_a_file_cannot_be_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(rbjax.InputError, match=r"Cannot use .*file as the study's folder"),
        lock.locked(tmp_path / "file"),
    ):
        pass


def test_a_study_that_has_lost_its_folder_saves_nothing_there(tmp_path):
    def lose(*_):
        (tmp_path / ".lease").unlink(missing_ok=True)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(rbjax.InputError, match="has lost its lock"):
        patch.setattr("rbjax.runtime.progress.Progress.expect", lose)
        rbjax.study(rbjax.load("three-state"), "id", 20, steps=20, burn_in=5, replications=64, out=tmp_path)
    assert not (tmp_path / "parts").exists() and not rbjax.load_study(tmp_path).finished
