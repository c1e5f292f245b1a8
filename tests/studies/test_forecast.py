"""What a study says that it will cost."""

import json

import pytest

import rbjax
from rbjax import cli
from rbjax.engines import driver
from rbjax.studies import study as studies
from tests.support import UNSETTLED, tolerating

THREE = rbjax.load("three-state")


@tolerating(*UNSETTLED)
@pytest.mark.parametrize("options", [{"steps": 40, "burn_in": 8, "start": 0}, {"horizon": 5, "start": 0}])
def test_a_forecast_names_the_runs_that_the_study_makes(options):
    arguments, options = (THREE, "id", [50, 10**5]), options | {"replications": 16}
    expected, done = rbjax.forecast(*arguments, **options), rbjax.study(*arguments, **options)
    for name in ("policy", "arms", "engine", "burn_in", "steps", "replications"):
        assert [row[name] for row in expected.rows] == [row[name] for row in done.rows]


def test_the_time_grows_with_the_work():
    small, large = (rbjax.forecast(THREE, "id", 10**6, steps=10**5, replications=count) for count in (1000, 10_000))
    assert large.seconds / small.seconds == pytest.approx(10, rel=0.05)


def test_a_dry_run_simulates_nothing_writes_nothing_and_names_the_rows_that_would_fail(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(driver, "complete", None)
    line = ["study", "three-state", "--policy=id,ftva", "--horizon=9", "--start=0", "--arms=100", "--dry-run"]
    assert cli.run([*line, "--out", str(tmp_path / "out"), "--json"]) == 0
    works, fails = json.loads(capsys.readouterr().out)["rows"]
    assert (works["steps"], works["error"], fails["engine"]) == (9, None, None)
    assert cli.run(line) == 0
    assert f"ftva: {fails['error']}" in capsys.readouterr().out
    assert not any(tmp_path.iterdir())


def test_a_misspelt_option_is_named():
    with pytest.raises(rbjax.InputError, match="Unknown option 'replicates'"):
        rbjax.forecast(THREE, replicates=3)


@pytest.mark.parametrize(
    ("steps", "progress", "is_told"), [(10**6, None, True), (10**6, False, False), (9, None, False)]
)
def test_only_a_long_study_says_its_cost_before_it_starts(steps, progress, is_told, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(studies.measuring, "measure", stop)
    with pytest.raises(KeyboardInterrupt):
        rbjax.study(THREE, ["id", "whittle"], [10**6, 10**7], steps=steps, replications=64, progress=progress)
    assert ("4 rows should take about" in capsys.readouterr().err) == is_told


def test_a_policy_that_cannot_be_traced_is_named():
    class TooFew(rbjax.policies.Controller):
        def act(self, memory, states, step):
            return states[:1], memory

    expected = rbjax.forecast(THREE, TooFew(), 100)
    assert "TooFew.act returned" in expected.rows[0]["error"]
    assert repr(expected).endswith("No row would run.")


def test_a_dry_run_fails_where_the_study_would(tmp_path, capsys):
    (tmp_path / "table.csv").write_text("mine")
    for wrong, message in {
        f"--out={tmp_path}": "would be overwritten",
        f"--out={tmp_path / 'table.csv'}": "is a file",
        "--engine=counts": "Every row would fail",
    }.items():
        assert cli.run(["study", "three-state", "--arms=100", "--dry-run", wrong]) == cli.BAD_INPUT
        assert message in capsys.readouterr().err


def test_the_ceiling_for_precision_grows_with_max_work():
    low, high = (rbjax.forecast(THREE, "id", 100, rel_error=1e-4, max_work=most) for most in (1e11, 1e13))
    assert high.most_for_precision / low.most_for_precision == pytest.approx(100)
    assert "rel_error" in repr(high)
    assert "rel_error" not in repr(rbjax.forecast(THREE, "id", 100))
