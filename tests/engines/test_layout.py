"""How work is cut up and compiled must change no result."""

import numpy as np
import pytest

import rbjax
from rbjax import programs
from rbjax.engines.worker import Worker
from rbjax.memo import Memo
from tests.support import UNSETTLED, bandit, flags, long, run_command, tolerating


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_cells_that_share_a_batch_get_what_they_would_alone(schedule):
    problems, options = {str(seed): bandit(seed) for seed in range(3)}, {"steps": 30, "replications": 5}
    together = rbjax.study(problems, "id", [7, 50, 333], schedule=schedule, **options)
    for row, rewards in zip(together.rows, together.rewards, strict=True):
        assert np.array_equal(rbjax.simulate(problems[row["problem"]], "id", row["arms"], **options).rewards, rewards)


@pytest.mark.long
def test_four_devices_equal_one(tmp_path):
    options = {"steps": 20, "burn_in": 5, "replications": 24, "start": "stationary"}
    arguments = ["study", "three-state", "--policy=id,lp_index", "--arms=20,1e5", "--out", tmp_path, *flags(options)]
    # Each device compiles for itself.
    env = {"JAX_NUM_CPU_DEVICES": "4", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
    assert run_command(*arguments, env=env).returncode == 0
    alone = rbjax.study(rbjax.load("three-state"), ["id", "lp_index"], [20, 10**5], **options)
    assert set(alone.table.engine) == {"per_arm", "counts", "hybrid"}
    assert rbjax.load_study(tmp_path).replications.equals(alone.replications)


@pytest.fixture
def traced(monkeypatch):
    """The names of the functions that are traced from here on."""
    names, compile_program = [], Worker.compile

    def counting(self, function, *arguments):
        names.append(function.__name__)
        return compile_program(self, function, *arguments)

    monkeypatch.setattr(programs, "PROGRAMS", Memo())
    monkeypatch.setattr(Worker, "compile", counting)
    return names


SHORT = {"steps": 2, "burn_in": 0, "start": "uniform", "engine": "per_arm", "replications": 400}


@pytest.mark.parametrize(("policy", "step"), [("id", "advance_tiles"), long("random_tiebreak", "advance")])
@tolerating(*UNSETTLED)
def test_twenty_sizes_share_four_programs(traced, policy, step):
    rbjax.study(bandit(), policy, np.geomspace(130, 1300, 20).astype(int), budget_fractions=[0.3, 0.4], **SHORT)
    assert 1 <= traced.count(step) <= 4


@pytest.mark.long
@tolerating(*UNSETTLED)
def test_a_hundred_instances_compile_no_more_than_one(traced):
    rbjax.study(bandit(0, 4), "id", 100, **SHORT)
    once = len(traced)
    rbjax.study({str(seed): bandit(seed, 4) for seed in range(100)}, "id", 100, seed=3, **SHORT)
    assert len(traced) == once > 0
