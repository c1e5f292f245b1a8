import math

import numpy as np
import pytest

import rbjax
from rbjax.engines.jobs import Records
from rbjax.estimation.estimates import estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives import lengths
from rbjax.objectives.long_run import LongRun
from rbjax.objectives.settings import Settings
from tests import slow
from tests.faults.problems import three_needs, three_needs_gap
from tests.support import UNSETTLED, assert_near, bandit, fetched, run_of, tolerating

# 1,200 runs put 92% and 98% nearly five standard errors from 95%.
RUNS = 1200


@pytest.mark.long
@pytest.mark.parametrize(
    ("problem", "engine"),
    [(rbjax.load("three-state"), "per_arm"), (bandit(4), "hybrid"), (bandit(7, constraint="exactly"), "per_arm")],
)
def test_intervals_cover_the_exact_gap(problem, engine, monkeypatch):
    """Each run takes its own stretch of one long list of replications, through the code that `simulate` runs."""
    # Only after a default burn-in do the end terms serve as controls, and these arms need no more than this.
    monkeypatch.setattr(lengths, "default_burn_in", lambda *_: 25)
    # So few arms would have no bulk, and so no controls of its spending. A bulk of two always fits the budget.
    monkeypatch.setattr("rbjax.engines.hybrid.engine.tail_width", lambda *_: 3)
    monkeypatch.setattr("rbjax.engines.counts.engine.lane_count", lambda *_: 4096)
    bound = rbjax.relax(problem).upper_bound
    truth = bound - slow.id_reward(problem, rbjax.relax(problem).single_arm_policy, 5)
    run, each = run_of(problem, "id", 5, engine, burn_in=25, steps=60), 400
    pool = fetched(run, RUNS * each)

    def measured(first, **options):
        asking, answer = LongRun().measure(run, Settings(burn_in=25, steps=60, **options)), None
        try:
            while True:
                answer = [pool.between(first, first + job.replications.stop) for job in asking.send(answer)]
        except StopIteration as stop:
            return stop.value

    many = measured(0, replications=150)
    # Each payoff has a martingale and an end term, of which those of a fixed cost never vary.
    payoffs = 1 if problem.constraint == "exactly" else 2
    assert many.samples.is_stationary and many.samples.controls.shape[1] >= 2 * payoffs + 2 * (engine == "hybrid")
    stopping = {"rel_error": many.gap.half_width / truth, "max_work": each * run.work}
    for options in ({"replications": 32}, {"replications": 32, "control_variates": False}, stopping):
        results = [measured(first, **options) for first in range(0, RUNS * each, each)]
        assert 0.92 <= np.mean([each.gap.ci[0] <= truth <= each.gap.ci[1] for each in results]) <= 0.98
    assert np.median([len(each.samples.rewards) for each in results]) > 100


def variance_ratio(problem, arms=1000, replications=2048, **options):
    result = rbjax.simulate(problem, "id", arms, replications=replications, start="stationary", **options)
    assert_near(result.reward, result.plain_reward)
    return (result.plain_reward.se / result.reward.se) ** 2


@pytest.mark.long
def test_control_variates_cut_the_variance():
    short = {"burn_in": 20, "steps": 100}
    assert variance_ratio(rbjax.load("three-state"), 1000, 8192, **short) >= 3
    assert np.median([variance_ratio(bandit(seed, 10, constraint="exactly"), **short) for seed in range(10)]) >= 4
    assert variance_ratio(rbjax.load("flappy-bird"), 500) >= 1.5


@pytest.mark.parametrize("name", [name for name in rbjax.instances.BUILT_IN if not rbjax.load(name).is_timed])
@tolerating(*UNSETTLED)
@pytest.mark.long
def test_control_variates_never_cost_much(name):
    assert variance_ratio(rbjax.load(name), 100, burn_in=50, steps=50) >= 1 / 1.05


def test_rel_error_is_reached_or_the_reason_is_given():
    problem, short = rbjax.load("three-state"), {"burn_in": 30, "steps": 50}
    reached = rbjax.simulate(problem, "id", 100, rel_error=0.01, **short)
    assert reached.precision == "reached"
    assert 0.007 < reached.gap.half_width / reached.gap.mean <= 0.01
    with pytest.warns(rbjax.ResultWarning, match="less precise"):
        study = rbjax.study(problem, "id", [100, 200], rel_error=1e-4, max_work=1e7, **short)
    assert "rel_error was not reached" in study.fit().note[0]
    with pytest.warns(rbjax.ResultWarning, match="cannot be told from zero"):
        assert rbjax.simulate(bandit(1, alpha=1), "id", 100, rel_error=0.01, max_work=1e7, **short).precision == "zero"


def test_drift_fails_a_short_burn_in_and_lengthens_a_default_one(monkeypatch):
    problem, options = rbjax.load("conveyor-belt"), {"start": 0, "replications": 64, "steps": 200}
    with pytest.warns(rbjax.ResultWarning, match="still drifts"):
        short = rbjax.simulate(problem, "id", 100, burn_in=40, **options)
    assert short.convergence == "failed"
    assert " to " in short.summary()
    monkeypatch.setattr(lengths, "default_burn_in", lambda *_: 40)
    longer = rbjax.simulate(problem, "id", 100, **options)
    assert longer.convergence == "passed"
    assert longer.burn_in > 40


@pytest.mark.long
def test_a_tiny_gap_is_found_from_the_steps_that_lose_anything():
    assert three_needs_gap(1500) == pytest.approx(1.3934e-8, rel=1e-4)
    result = rbjax.simulate(three_needs(), "lp_index", 1000, rel_error=0.2, start="stationary")
    assert result.precision == "reached"
    assert result.replications < 4000
    assert_near(result.gap, three_needs_gap(1000))


def without_engine_controls(found):
    return Records(found | {"engine_controls": found["engine_controls"][..., :0]})


@pytest.mark.long
@pytest.mark.parametrize(
    ("problem", "arms", "steps", "factor"),
    [(rbjax.load("three-state"), 10**5, 200, 3.5), (rbjax.instances.typed(2, 3, 3, 2, budget=0.25), 1000, 60, 1.5)],
    ids=["tiles", "tails"],
)
def test_controls_with_known_means_cut_the_variance_of_the_hybrid_engine(problem, arms, steps, factor):
    run = run_of(problem, "id", arms, "hybrid", steps=steps, burn_in=20)
    found = fetched(run, 512)
    fewer, all_of_them = (Samples(run, each, True, True) for each in (without_engine_controls(found), found))
    assert (fewer.reward.se / all_of_them.reward.se) ** 2 > factor
    assert_near(all_of_them.reward, fewer.reward)


def test_rel_error_lengthens_replications_whose_burn_in_would_be_half_the_work():
    result = rbjax.simulate(rbjax.load("flappy-bird"), "id", 50, rel_error=0.002)
    assert result.precision == "reached"
    assert result.steps > 3 * result.burn_in > 900


@pytest.mark.parametrize(("count", "offset"), [(512, 1e-3), (64, -0.2)])
def test_a_mix_of_controls_that_is_far_from_zero_is_not_used(count, offset):
    """The two controls differ by a constant that only an event which was never drawn would balance."""
    common, slight, noise = np.random.default_rng(count).normal(size=(3, count))
    controls = np.c_[common, common + offset * (1 + slight / 1000)]
    found = estimate(5 + common + slight + noise, controls)
    assert found.se < 2 / math.sqrt(count)
    assert_near(found, 5)
