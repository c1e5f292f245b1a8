import json
import subprocess
import sys

import pytest

import rbjax
from rbjax import cli
from tests.support import run_command

SHORT = "--steps 20 --burn-in 1_0 --replications 1e1 --start Stationary"
RESULT = "upper_bound reward reward_se gap gap_se ratio convergence engine device compile_seconds run_seconds"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rbjax.cli.cache.keep_compilations", lambda: None)

    def running(line, status=0):
        assert cli.run(line.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in line else out

    return running


def test_simulate_equals_the_library(run):
    printed = run(f"simulate Three_State --arms 1e2 --budget-fraction 0.3 --constraint AT-MOST {SHORT} --json")
    options = {"steps": 20, "burn_in": 10, "replications": 10, "budget_fraction": 0.3, "constraint": "at_most"}
    assert set(RESULT.split()) <= set(printed)
    assert printed["reward"] == rbjax.simulate(rbjax.load("three-state"), "id", 100, **options).reward.mean


def test_study_then_plot(run, tmp_path):
    printed = run(f"study three-state --policy id,priority --order 1,0 --arms 20,30 {SHORT} --out there --json")
    assert all({*RESULT.split(), "problem", "policy", "arms", "status"} <= set(row) for row in printed["rows"])
    assert all(
        {"problem", "policy", "exponent", "exponent_se", "constant", "constant_se", "law"} <= set(fit)
        for fit in printed["fits"]
    )
    for name, options in {"there/gap.png": "", "r.svg": "--kind ratio --out r.svg", "t.tex": "--out t.tex"}.items():
        (tmp_path / name).unlink(missing_ok=True)
        assert run(f"plot there {options}").strip() == name
        assert (tmp_path / name).stat().st_size > 100


def test_analyze_and_index(run):
    found = run("analyze flappy-bird --json")
    assert (found["mixing_time"], found["unichain"], found["aperiodic"]) == (520, True, True)
    assert found["upper_bound"] == pytest.approx(0.08)
    assert "Guarantees" in run("analyze three-state --arms 6")
    assert run("index three-state --json")["indices"] == pytest.approx([0.374016, 0.181994, -0.021157], abs=1e-6)
    assert run("index conveyor-belt --json")["indexable"] is False
    assert run("index bernoulli --size 2 --json")["indices"][1][0] == pytest.approx(0.8001, abs=1e-4)
    for arguments in ("three-state --kind gittins", "three-state --kind lp", "normal --size 2"):
        assert "index" in run(f"index {arguments}").replace("indices", "index")


def test_instances_can_be_written_out_but_not_over(run):
    assert "flappy-bird" in run("instances")
    run("instances flappy-bird --set k=5 --out mine.json")
    assert rbjax.load("mine.json").fingerprint == rbjax.instances.flappy_bird(k=5).fingerprint
    assert "may hold your edits" in run("instances three-state --out mine.json", 2)


@pytest.mark.long
def test_tune_trace_and_bench(run, tmp_path):
    tuned = run("tune three-state --arms 20 --iterations 2 --out tuned.json --json")
    assert {"reward", "reward_se"} <= set(tuned["before"]) & set(tuned["after"])
    run("trace three-state --policy tuned.json --arms 20 --steps 9 --out arms.gif")
    assert run("bench three-state --arms 100 --replications 8 --out . --json")["rows"][0]["arm_steps_per_second"] > 0
    assert {"arms.gif", "bench.csv", "bench.png"} <= {path.name for path in tmp_path.iterdir()}


def test_a_policy_from_a_module(run, tmp_path):
    (tmp_path / "own_rule.py").write_text("from rbjax.policies import Priority\nlast = Priority(order=[2])\n")
    own = run(f"simulate three-state --policy own_rule:last --arms 20 {SHORT} --json")
    assert own["reward"] == run(f"simulate three-state --policy priority --order 2 --arms 20 {SHORT} --json")["reward"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate missing.json", "Cannot read missing.json"),
        ("simulate three-state --policy idd", "id, random_tiebreak"),
        ("simulate three-state --policy priority", "--order 3,2,1,0"),
        ("simulate three-state --policy nowhere:x", "No module named 'nowhere'"),
        ("simulate three-state --arms 2.5", "whole number"),
        ("simulate three-state --engine hybrid --start 0", "stationary start"),
        ("simulate typed --policy whittle", "needs a restless bandit"),
        ("study three-state --arms 1,000", "comma inside a number"),
        ("analyze flappy-bird --set k", "--set k=VALUE"),
        ("plot .", "not a study's folder"),
    ],
)
def test_bad_input_gets_one_message(run, line, message):
    printed = run(line, 2)
    assert message in printed
    assert printed.count("\n") == 1


def test_the_real_command_exits_with_status_two():
    done = run_command("simulate", "three-state", "--arm", 5)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Traceback" not in done.stderr


def test_help_imports_nothing_heavy_and_the_library_changes_no_setting():
    code = """
import sys, rbjax.cli
rbjax.cli.parser().format_help()
assert not {"jax", "numpy", "cvxpy", "matplotlib", "pandas"} & set(sys.modules)
import jax, rbjax
before = dict(jax.config.values)
rbjax.simulate(rbjax.load("adherence"), "id", 5, steps=1, burn_in=0, replications=2)
assert jax.config.values == before
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_ctrl_c_lets_an_import_finish(tmp_path):
    """Compiled extensions abort if they are interrupted while they load."""
    source = (
        "import os, signal, time\nos.kill(os.getpid(), signal.SIGTERM)\ntime.sleep(0.1)\nopen('done', 'w').close()\n"
    )
    (tmp_path / "slow.py").write_text(source + "from rbjax.policies import ID\n")
    line = [sys.executable, "-m", "rbjax", "simulate", "three-state", "--policy=slow:ID", "--arms=1e8", "--start=0"]
    ended = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (ended.returncode, ended.stderr) == (130, "Interrupted.\n")
    assert (tmp_path / "done").exists()
