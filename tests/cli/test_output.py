"""Standard output that takes nothing."""

import io
import os
import subprocess
import sys

import pytest

from rbjax import cli
from tests.support import command

FULL = "Error: Cannot write the output: No space left on device. Send it somewhere else.\n"


def ending(line, **streams):
    done = subprocess.run(command(*line.split()), text=True, timeout=100, **{"stderr": subprocess.PIPE} | streams)
    return done.returncode, done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="This system has no /dev/full.")
def test_a_full_disk_gets_one_message():
    with open("/dev/full", "w") as full:
        assert ending("instances", stdout=full) == ending("--help", stdout=full) == (1, FULL)
        assert ending("nonsense", stderr=full) == (2, None)


def test_a_closed_pipe_gets_none():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert ending("--version", stdout=pipe) == (1, "")


@pytest.mark.parametrize(
    "line", ["instances three-state", "instances three-state --out mine.json", "index three-state", "act --help"]
)
def test_every_result_is_checked(line, capsys, monkeypatch, tmp_path):
    class Full(io.StringIO):
        def flush(self):
            raise OSError(28, "No space left on device")

    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Full())
        assert cli.run(line.split()) == 1
    assert capsys.readouterr().err == FULL
