import csv
import json

import numpy as np
import pytest

import rbjax
from rbjax.policies import ID, Priority
from tests.support import NO_LOSS_SEEN, bandit, tolerating

SHORT = {"steps": 40, "burn_in": 20, "replications": 32, "start": "stationary", "engine": "per_arm"}


def test_the_gap_of_the_id_policy_shrinks_as_one_over_root_n():
    study = rbjax.study(rbjax.load("three-state"), "id", [10**3, 10**5, 10**7], steps=200, rel_error=0.02)
    assert study.fit().exponent[0] == pytest.approx(-0.5, abs=0.02)
    assert np.sqrt(study.table.arms.to_numpy()) * study.table.gap.to_numpy() == pytest.approx(0.048, abs=0.004)
    assert len(study.replications) == study.table.replications.sum()
    assert study.provenance["versions"]["rbjax"] == rbjax.__version__


def test_a_cell_that_fails_leaves_the_rest():
    policies = {"good": "id", "bad": Priority(order=[7])}
    with pytest.warns(rbjax.ResultWarning, match=r"bad, N = 20; 30 \(and 2 more rows\): order\[0\] is 7"):
        study = rbjax.study(bandit(), policies, ["2e1", 30.0], budget_fractions=[0.2, 0.5], **SHORT)
    assert study.table.status.tolist() == ["ok", "ok", "error", "error"] * 2
    assert study.table.budget_fraction.tolist() == [0.2] * 4 + [0.5] * 4


def test_differences_are_paired():
    policies = {"a": ID(single_arm_policy=[1, 0.5, 0]), "b": ID(single_arm_policy=[1, 0.502, 0])}
    study = rbjax.study(bandit(1), policies, 100, control_variates=False, **SHORT | {"replications": 1024})
    [pair] = study.pairs
    assert pair["difference"] == pytest.approx(study.rows[0]["reward"] - study.rows[1]["reward"])
    assert pair["se"] == pytest.approx(np.subtract(*study.rewards).std(ddof=1) / 32)
    unpaired = np.hypot(*study.table.reward_se)
    assert pair["se"] < 0.3 * unpaired


def test_labels_stay_text(tmp_path):
    label = r"=SUM(1) $\x{ & 50% | <b>_é"
    study = rbjax.study({label: bandit()}, {label: "id"}, [20, 30], out=tmp_path, **SHORT)
    with (tmp_path / "table.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["policy"] == "'" + label
    assert json.loads((tmp_path / "study.json").read_bytes())["rows"][0]["policy"] == label
    assert r"\$\textbackslash{}x\{ \& 50\% \textbar{} \textless{}b\textgreater{}\_é" in study.to_latex()
    assert r"\| \<b\>\_" in study.to_markdown()
    assert "<b>" not in study._repr_html_()
    assert label in repr(study)
    assert study.plot().axes[0].get_title() == label


@pytest.mark.long
@tolerating(NO_LOSS_SEEN)
def test_two_attractors_fail_the_check_and_show_both_values():
    problem = rbjax.instances.dirichlet(4, 1785, 0.05, 0.5, "exactly")  # Found by a search over seeds.
    runs = rbjax.analyze(problem).mean_field["lp_index"]
    assert 0 < runs.reached < runs.starts
    with pytest.warns(rbjax.ResultWarning, match="depends on the start"):
        result = rbjax.simulate(problem, "lp_index", 10**5)
    assert result.convergence == "failed"
    assert result.reward_range == pytest.approx((runs.worst_reward, runs.best_reward), rel=0.002)
    assert rbjax.simulate(problem, "lp_index", 10**5, start="stationary").convergence == "passed"


def test_analysis_of_the_published_instances():
    flappy, three, apart = (rbjax.analyze(rbjax.load(name)) for name in ("flappy-bird", "three-state", "no-sync-8"))
    assert (flappy.mixing_time, flappy.unichain, flappy.aperiodic, flappy.degenerate) == (520, True, True, True)
    assert (three.indexable, three.degenerate, three.locally_stable) == (True, False, False)
    assert set(three.guarantees) == {"id", "set_expansion", "set_optimization", "ftva", "lp_update"}
    assert three.mean_field["lp_index"].worst_reward == pytest.approx(0.92 * three.upper_bound, rel=0.02)
    assert "ftva" not in apart.guarantees
    periodic = rbjax.analyze(rbjax.load("flappy-bird", k=2, m=4))
    assert (periodic.aperiodic, periodic.mixing_time, "id" in periodic.guarantees) == (False, None, False)


def test_a_study_file(tmp_path):
    rbjax.save(bandit(), tmp_path / "my arm.json")
    text = """arms = [20, 3e1]\r\nSteps = 1_0\nreplications = 4\nengine = "per_arm"\nstart = 0
        [problems]
        mine = "my arm.json"
        small = { problem = "dirichlet", states = 3, seed = 1 }
        [policies]
        "ID, paper" = { policy = "id", unvisited = "uniform" }"""
    (path := tmp_path / "study.toml").write_text(text, encoding="utf-8-sig")
    options = {"steps": 10, "replications": 4, "engine": "per_arm", "start": 0}
    direct = rbjax.study(
        {"mine": bandit(), "small": bandit(1)}, {"ID, paper": ID(unvisited="uniform")}, [20, 30], **options
    )
    assert rbjax.study(**rbjax.read_study(path)).replications.equals(direct.replications)


def test_running_out_of_memory_is_not_bad_input(monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr("rbjax.engines.worker.Worker.call", exhausted)
    with pytest.raises(rbjax.OutOfMemory, match="per_arm engine ran out of memory at N = 20") as caught:
        rbjax.simulate(bandit(), "id", 20, **SHORT)
    assert not isinstance(caught.value, rbjax.InputError)
    with pytest.warns(rbjax.ResultWarning, match="out of memory"):
        assert rbjax.study(bandit(), "id", 20, **SHORT).table.status.tolist() == ["error"]
