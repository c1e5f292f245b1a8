"""What earlier releases saved opens whole, says where it may be wrong, and is never reused."""

import json
import platform
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rbjax
from rbjax.runtime import ledger
from rbjax.studies.study_result import Study
from rbjax.studies.suspects import with_suspects
from tests.faults.problems import with_penalty
from tests.support import NO_LOSS_SEEN, SIGMAS, bandit, run_command, saved_replications, tolerating

pytestmark = pytest.mark.usefixtures("without_figures")
# Release 0.1.0 saved `format_1` and `penalties`, and 0.2.0 the others.
SAVED = Path(__file__).parents[1] / "saved_studies"
SUSPECTS = {
    "format_1": [False] * 8,
    "penalties": [False, True, True],
    "second_release": [False, False],
    "stale_start": [True],
}
SUSPECT = "This row is suspect"
ON_COUNTS = {"replications": 32, "engine": "counts"}


def exported(folder):
    return json.loads((folder / "study.json").read_bytes())


@tolerating(SUSPECT)
@pytest.mark.parametrize("name", SUSPECTS)
def test_a_saved_study_opens_whole_and_names_its_suspect_rows(name):
    study, before = rbjax.load_study(SAVED / name), exported(SAVED / name)
    assert ["suspect" in row for row in study.rows] == SUSPECTS[name]
    for row, old in zip(rbjax.storage.plain(study.rows), before["rows"], strict=True):
        if row.pop("suspect", None):
            assert row["warnings"].pop().startswith(SUSPECT)
        assert row == old
    assert rbjax.storage.plain(study.pairs) == before["differences"]
    means = study.replications.groupby(["problem", "policy", "arms"], sort=False).reward.mean()
    assert means.tolist() == pytest.approx(study.table.plain_reward.dropna().tolist())


@pytest.mark.parametrize(("name", "reason"), [("penalties", r"-1e\+20.*penalty"), ("stale_start", "another N")])
def test_opening_suspect_rows_warns(name, reason):
    with pytest.warns(rbjax.ResultWarning) as caught:
        rbjax.load_study(SAVED / name)
    assert re.search(reason, str(caught[-1].message))


@pytest.mark.parametrize(("policy", "reason"), [("lp_update", "very large rewards"), ("Mine", "an earlier edit")])
def test_the_second_releases_other_faults_are_named(policy, reason):
    study = rbjax.load_study(SAVED / "second_release")
    provenance = study.provenance | {"policies": {"myopic": {"policy": policy}}}
    assert reason in with_suspects(Study(study.rows, study.rewards, study.pairs, provenance)).rows[0]["suspect"]
    provenance["versions"] = {"rbjax": rbjax.__version__}
    assert "suspect" not in with_suspects(Study(study.rows, study.rewards, study.pairs, provenance)).table


@tolerating(SUSPECT, NO_LOSS_SEEN)
def test_a_poisoned_folder_is_run_again_and_keeps_what_it_held(tmp_path):
    folder = shutil.copytree(SAVED / "stale_start", tmp_path / "study")
    parts = {path: path.read_bytes() for path in folder.glob("parts/*")}
    problem = rbjax.load("three-state", horizon=5, start=[0.7, 0.3, 0])
    [row] = rbjax.study(problem, "whittle", 10**6, out=folder, **ON_COUNTS).rows
    assert row["reward"] == pytest.approx(0.59212, abs=5e-6 + SIGMAS * row["reward_se"])
    assert "suspect" not in rbjax.load_study(folder).table
    assert rbjax.load_study(folder / "earlier/0.2.0").table.equals(rbjax.load_study(SAVED / "stale_start").table)
    assert all(path.read_bytes() == content for path, content in parts.items())
    assert json.loads((folder / "manifest.json").read_bytes())["version"] == rbjax.__version__


@tolerating(SUSPECT)
def test_a_study_with_penalties_is_put_right(tmp_path):
    folder, problems = shutil.copytree(SAVED / "penalties", tmp_path / "study"), (-1.0, -1e15, -1e20)
    options = {"steps": 50, "burn_in": 20, "replications": 32, "start": "stationary", "engine": "per_arm"}
    study = rbjax.study({f"{each:g}": with_penalty(each) for each in problems}, "id", 20, out=folder, **options)
    unharmed = exported(SAVED / "penalties")["rows"][0]
    assert study.table.upper_bound.tolist() == pytest.approx([unharmed["upper_bound"]] * 3)
    assert study.table.plain_reward.tolist() == pytest.approx([unharmed["plain_reward"]] * 3)


@tolerating(NO_LOSS_SEEN)
def test_the_same_command_runs_on_an_old_folder_and_agrees_with_what_it_gave(tmp_path):
    """The second release built this channel with other last digits."""
    folder = shutil.copytree(SAVED / "second_release", tmp_path / "study")
    problems = [rbjax.load("gilbert-elliott", memory=4), rbjax.load("three-state", horizon=5, start=0)]
    with pytest.raises(rbjax.InputError, match="different problem"):
        rbjax.study(problems[1:], "myopic", 20, out=folder)
    again = rbjax.study(problems, "myopic", 20, out=folder, **ON_COUNTS)
    before = rbjax.load_study(folder / "earlier/0.2.0")
    for new, old in zip(again.rewards, before.rewards, strict=True):
        assert abs(new.mean() - old.mean()) < SIGMAS * np.sqrt(new.var(ddof=1) / len(new) + old.var(ddof=1) / len(old))


def test_no_release_reuses_the_work_of_another(tmp_path, monkeypatch):
    options = {"steps": 30, "burn_in": 10, "replications": 10, "start": "stationary", "out": tmp_path}
    counts = []
    for version in (rbjax.__version__, rbjax.__version__, "9.0.0"):
        monkeypatch.setattr(ledger, "__version__", version)
        rbjax.study(bandit(), "id", 20, **options)
        counts.append(saved_replications(tmp_path))
    assert counts == [10, 10, 20]


@pytest.mark.long
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the names of OpenBLAS's kernels are those of x86")
def test_a_study_is_resumed_under_another_blas(tmp_path):
    line = ["study", "gilbert-elliott", "--arms=20", "--replications=32", "--start=uniform", f"--out={tmp_path}"]
    found, counts = [], []
    for kernel in ("Haswell", "Sandybridge"):
        done = run_command(*line, env={"OPENBLAS_CORETYPE": kernel})
        assert done.returncode == 0, done.stderr
        found.append(rbjax.load_study(tmp_path))
        counts.append(saved_replications(tmp_path))
    assert counts[0] == counts[1]
    assert np.array_equal(*(study.rewards for study in found))
    assert found[1].rows[0]["reward"] == pytest.approx(found[0].rows[0]["reward"], rel=1e-11)
