import numpy as np
import pytest
from PIL import Image

import rbjax
from rbjax import plots
from tests.support import bandit


@pytest.fixture(scope="module")
def traces():
    problem = rbjax.load("flappy-bird")
    return [rbjax.trace(problem, policy, 500, steps=3000, frames=6, start=0) for policy in ("id", "random_tiebreak")]


def test_traces_show_why_the_id_policy_wins(traces):
    by_id, at_random = traces
    assert by_id.histogram.sum(axis=1) == pytest.approx(1)
    assert by_id.histogram[-1, :4].sum() < 0.25 < 0.8 < at_random.histogram[-1, :4].sum()
    assert (by_id.following_by_id[:, :80] == 1).all()
    assert by_id.following_by_id.mean(axis=1) == pytest.approx(by_id.share_following)
    assert by_id.reward[-1] == pytest.approx(0.0775, abs=0.002)
    assert max(each.budget_use.max() for each in traces) <= 0.16 + 1e-12


@pytest.mark.long
def test_a_traces_size_does_not_depend_on_its_steps():
    assert rbjax.trace(bandit(), "id", 2000, steps=5000, frames=7).following_by_id.shape == (7, 500)


@pytest.mark.parametrize(
    ("draw", "ending", "start"),
    [
        (plots.histograms, "png", b"\x89PNG"),
        (plots.following_by_id, "pdf", b"%PDF"),
        (plots.over_time, "svg", b"<?xml"),
    ],
)
def test_figures_of_traces(traces, draw, ending, start, tmp_path):
    assert len(draw(traces, path=tmp_path / f"figure.{ending}").axes) >= 2
    assert (tmp_path / f"figure.{ending}").read_bytes().startswith(start)


def test_the_animation_has_every_frame(traces, tmp_path):
    plots.histogram_animation(traces, path=tmp_path / "arms.gif")
    with Image.open(tmp_path / "arms.gif") as image:
        assert image.n_frames == 6


def test_study_figures_draw_the_rows():
    study = rbjax.study(bandit(1, constraint="exactly"), "id", [20, 80], steps=50, replications=64)
    table = study.table
    for kind, values in {"gap": table.gap, "ratio": table.ratio, "scaled": table.gap * np.sqrt(table.arms)}.items():
        assert study.plot(kind).axes[0].lines[0].get_ydata() == pytest.approx(values.to_numpy())
    assert "1/√N" in [text.get_text() for text in study.plot().axes[0].get_legend().get_texts()]
