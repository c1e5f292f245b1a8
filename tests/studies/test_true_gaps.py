"""What a study says of the true gap: in its rows, its fits, its figures and its files."""

import csv

import numpy as np
import pytest

import rbjax
from rbjax import cli
from tests.support import SIGMAS, mixed_bandit

THREE_STATE, SIZES = rbjax.load("three-state"), [10, 25, 10**4, 10**6, 10**8]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("true gaps")
    return rbjax.study(
        THREE_STATE, ["diffusion", "set_expansion", "myopic"], SIZES, replications=64, out=folder
    ), folder


def test_small_rows_have_the_true_gap_itself(saved):
    table = saved[0].table.set_index(["policy", "arms"])
    for (policy, arms), row in table.iterrows():
        assert np.isnan(row.true_gap) == (arms > 25)
        if arms == 10:
            truth = rbjax.exact_optimum(THREE_STATE, arms) - rbjax.exact_reward(THREE_STATE, policy, arms)
            assert abs(row.true_gap - truth) <= SIGMAS * row.true_gap_se
    assert "true gap" in saved[0].compare("true_gap").to_text() and "n/a" in saved[0].to_latex("true_gap")


def test_a_constant_is_given_less_the_slack(saved):
    best, other, stalled = (fit for _, fit in saved[0].fit(min_arms=1000).iterrows())
    assert best.slack_low == best.slack_high == rbjax.slack(THREE_STATE).low
    assert 0 <= best.true_constant_low <= SIGMAS * best.true_constant_low_se
    assert other.true_constant_low == other.true_constant_high == other.constant - other.slack_low > 0.02
    assert stalled.law == "levels_off" and np.isnan(stalled.true_constant_high)
    assert "√N·(optimum − policy)" in saved[0].summary(1000)


@pytest.mark.parametrize(("kind", "power"), [("gap", -0.5), ("scaled", 0)])
def test_the_slack_is_drawn(saved, kind, power):
    [axes] = saved[0].plot(kind).axes
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert "exact slack" in labels and "slack 0.014" + "/√N" * (kind == "gap") in labels
    heights = rbjax.slack(THREE_STATE).low * np.array(SIZES, float) ** power
    assert any(len(line.get_ydata()) == len(SIZES) and np.allclose(line.get_ydata(), heights) for line in axes.lines)


def test_it_is_exported_and_opens_again(saved):
    study, folder = saved
    assert rbjax.load_study(folder).summary(everything=True) == study.summary(everything=True)
    for name, column in {"table.csv": "true_gap", "fits.csv": "slack_high"}.items():
        assert float(next(csv.DictReader((folder / name).read_text(encoding="utf-8").splitlines()))[column])
    assert (folder / "scaled.png").exists()


def test_a_range_with_no_top_opens_again(saved):
    record, arrays = saved[0].to_saved()
    rows = [row | {"slack_high": None, "slack_high_se": 0.0} for row in record["rows"]]
    study = rbjax.Study.from_saved(record | {"rows": rows}, arrays)
    assert study.fit(1000).true_constant_low[1] == 0 and "to inf" in study.summary(1000)
    assert "slack ≥ 0.014/√N" in [text.get_text() for text in study.plot("gap").axes[0].get_legend().get_texts()]


def test_by_default_only_what_is_cheap_is_found():
    def columns(arms, **options):
        return rbjax.study(THREE_STATE, "myopic", arms, replications=16, engine="counts", **options).rows[0]

    assert "optimum" not in columns(70) and "slack_low" not in columns(10)
    assert {"optimum", "slack_low"} < set(columns(70, true_gap=True))
    assert not {"optimum", "slack_low"} & set(columns([10, 20], true_gap=False))
    with pytest.raises(rbjax.InputError, match="No row has its exact optimum"):
        rbjax.Comparison([columns(70)], "true_gap")
    with pytest.raises(rbjax.InputError, match="true_gap must be"):
        columns(10, true_gap="yes")


def test_a_slack_that_was_asked_for_in_vain_is_a_warning(capsys, monkeypatch):
    with pytest.warns(rbjax.ResultWarning, match="lists individuals"):
        [row] = rbjax.study(mixed_bandit("individuals"), "id", 3, replications=64, true_gap=True).rows
    assert row["true_gap"] > -SIGMAS * row["true_gap_se"]
    monkeypatch.setattr("rbjax.cli.cache.keep_compilations", lambda: None)
    for flag in ("--true-gap", "--no-true-gap"):
        assert cli.run(["study", "three-state", "--policy=myopic", "--arms=10", "--replications=16", flag]) == 0
        assert ("true gap" in capsys.readouterr().out) == (flag == "--true-gap")
