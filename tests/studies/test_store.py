import contextlib
import errno
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rbjax
from rbjax.policies import ID
from rbjax.runtime import runner, signature
from rbjax.studies import folder as study_folder
from rbjax.studies import study_file
from tests.problems.test_files import JSON_VALUES
from tests.support import bandit, command, flags, saving_often, tolerating

pytestmark = pytest.mark.usefixtures("without_figures")
FIXTURE = Path(__file__).parents[1] / "saved_studies" / "format_1"
SHORT = {"steps": 30, "burn_in": 10, "start": "stationary"}


@pytest.fixture
def simulated(monkeypatch):
    """The (N, replications) of each job that is really run."""
    seen, executing = [], runner.executing

    def watching(placed, *rest):
        seen.extend((job.run.arms, job.replications) for jobs in placed.values() for job in jobs)
        return executing(placed, *rest)

    monkeypatch.setattr(runner, "executing", watching)
    return seen


def timeless(study):
    return study.table.drop(columns=["run_seconds", "compile_seconds"]).to_json(double_precision=15)


def test_more_replications_and_sizes_reuse_what_is_there(tmp_path, simulated):
    rbjax.study(bandit(), "id", [20], replications=10, out=tmp_path, **SHORT)
    grown = rbjax.study(bandit(), "id", [20, 30], replications=40, out=tmp_path, **SHORT)
    assert simulated == [(20, range(10)), (20, range(10, 40)), (30, range(40))]
    assert timeless(grown) == timeless(rbjax.study(bandit(), "id", [20, 30], replications=40, **SHORT))
    loaded = rbjax.load_study(tmp_path)
    assert loaded.table.equals(grown.table)
    assert loaded.replications.equals(grown.replications)


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"steps": 31}, {"start": 0}, {"policies": {"id": ID(single_arm_policy=[1, 1, 1])}}, {}]
)
def test_other_definitions_are_never_pooled(tmp_path, simulated, change, monkeypatch):
    options = SHORT | {"arms": 20, "replications": 10, "out": tmp_path}
    rbjax.study(bandit(), **options)
    if not change:
        monkeypatch.setattr(signature, "STREAMS_VERSION", 0)
    rbjax.study(bandit(), **options | change)
    assert simulated == [(20, range(10))] * 2


def test_folders_that_hold_something_else_are_refused(tmp_path):
    first = rbjax.study(bandit(), "id", 20, replications=4, out=tmp_path / "a", **SHORT)
    with pytest.raises(rbjax.InputError, match="different problem"):
        rbjax.study(bandit(1), "id", 20, out=tmp_path / "a")
    assert rbjax.load_study(tmp_path / "a").table.equals(first.table)
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(rbjax.InputError, match="would be overwritten"):
        rbjax.study(bandit(), "id", 20, out=tmp_path)
    assert (tmp_path / "table.csv").read_text() == "mine"


def test_a_second_writer_is_refused(tmp_path):
    with study_folder.writing(tmp_path, {}):
        second = subprocess.run(command("study", "three-state", "--out", tmp_path), capture_output=True, text=True)
    assert second.returncode == 2
    assert "Another process is writing" in second.stderr


def test_a_full_disk_leaves_the_saved_work(tmp_path, monkeypatch):
    first = rbjax.study(bandit(), "id", 20, replications=10, out=tmp_path, **SHORT)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(rbjax.InputError, match="No space left"):
        patch.setattr(os, "fsync", full)
        rbjax.study(bandit(), "id", 20, replications=50, out=tmp_path, **SHORT)
    assert rbjax.load_study(tmp_path).table.equals(first.table)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.long
def test_a_study_killed_again_and_again_equals_an_unbroken_one(tmp_path):
    options = {"steps": 100, "burn_in": 10, "replications": 6000, "start": "stationary", "engine": "per_arm"}
    line = ["study", "three-state", "--arms=500,2000", f"--out={tmp_path}", *flags(options)]
    context, rng = multiprocessing.get_context("forkserver"), np.random.default_rng(0)
    context.set_forkserver_preload(["cvxpy", "rbjax.studies.study"])
    for turn in range(20):
        saved, process = len(list(tmp_path.glob("parts/*.npz"))), context.Process(target=saving_often, args=(line,))
        process.start()
        while len(list(tmp_path.glob("parts/*.npz"))) == saved and process.is_alive():
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.015))
        os.kill(process.pid, [signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL][turn % 4])
        process.join(120)
        assert process.exitcode == (-signal.SIGKILL if turn % 2 else 130)
        assert not rbjax.load_study(tmp_path).finished
    resumed, unbroken = (
        rbjax.study(rbjax.load("three-state"), "id", [500, 2000], out=out, **options) for out in (tmp_path, None)
    )
    assert resumed.replications.equals(unbroken.replications)
    assert timeless(resumed) == timeless(unbroken)


@tolerating("has no key", "needs a restless bandit")
def test_the_same_seeds_still_give_what_was_saved():
    """If this fails, a seed's results have changed: raise STREAMS_VERSION, and add a newer saved study."""
    fresh, saved = (
        rbjax.study(**rbjax.read_study(FIXTURE / "study.toml")),
        rbjax.load_study(FIXTURE.with_name("streams_3")),
    )
    assert saved.provenance["streams"] == signature.STREAMS_VERSION
    for again, rewards in zip(fresh.rewards, saved.rewards, strict=True):
        assert again == pytest.approx(rewards, abs=1e-12)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 99, "problems": {}}')
    with pytest.raises(rbjax.InputError, match="Upgrade rbjax"):
        rbjax.load_study(tmp_path)


@pytest.mark.long
@settings(max_examples=200)
@given(st.data(), JSON_VALUES)
def test_any_saved_value_gives_a_printable_study_or_an_input_error(tmp_path_factory, data, value):
    folder = tmp_path_factory.getbasetemp() / "fuzzed"
    folder.mkdir(exist_ok=True)
    shutil.copy(FIXTURE / "manifest.json", folder)
    arrays = dict(np.load(FIXTURE / "results.npz"))
    record = json.loads(arrays["record"].tobytes())
    holder = data.draw(st.sampled_from([record, record["rows"][0], record["rows"][-1], record["differences"][0]]))
    holder[data.draw(st.sampled_from(list(holder)))] = value
    np.savez(folder / "results.npz", **arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)})
    with contextlib.suppress(rbjax.InputError):
        assert "Results" in repr(rbjax.load_study(folder))


@settings(max_examples=500)
@given(
    st.sampled_from(study_file._KEYS),
    JSON_VALUES | st.builds(lambda v: {"x": {"policy": "id", "shuffle": v}}, JSON_VALUES),
)
def test_any_value_in_a_study_file_gives_options_or_an_input_error(key, value):
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(rbjax.InputError):
        patch.setattr(rbjax.storage, "read_toml", lambda _: {"problems": "adherence", key: value})
        options = rbjax.read_study("study.toml")
        patch.setattr("rbjax.studies.study._by_policy", lambda table: [])
        assert not rbjax.study(**options).finished
