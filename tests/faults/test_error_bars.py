"""Error bars that must be near the real spread: neither far wider, nor far narrower."""

import math

import numpy as np
import pytest
from scipy import stats

import rbjax
from rbjax.engines.jobs import Job
from rbjax.estimation.samples import Samples
from rbjax.estimation.totals import TimedSamples
from rbjax.objectives.settings import Settings
from rbjax.policies import LPIndex, LPUpdate, Priority
from rbjax.runtime.devices import Hardware
from rbjax.runtime.runner import Runner
from tests.count_chains import ChainRunner, measured_together
from tests.faults.problems import patients, rare_needs, rare_needs_gap, repair, seasons, two_attractors
from tests.support import LEVEL, fetched, long, run_of


@pytest.mark.long
@pytest.mark.parametrize(
    ("count", "objective", "policy", "spread"),
    [
        (5000, {"horizon": 40, "start": "bad"}, "whittle", 4.1e-5),
        (5000, {"horizon": 40, "start": "bad"}, "lp_index", 1.6e-5),
    ],
)
def test_the_error_among_many_individuals_is_their_real_spread(count, objective, policy, spread):
    """`spread` is the standard deviation of the gap over seeds. Any warning about rare events fails the test."""
    gap = rbjax.simulate(patients(count, **objective), policy, replications=64).gap
    assert spread / 2 < gap.se < 2 * spread


@pytest.mark.long
def test_so_it_is_in_the_long_run():
    run = run_of(patients(2000), "whittle", 2000, "per_arm", burn_in=30, steps=50)
    found = fetched(run, 32 * 32)
    parts = [Samples(run, found.between(first, first + 32), True, True).reward for first in range(0, 32 * 32, 32)]
    assert 0.55 < np.mean([each.se for each in parts]) / np.std([each.mean for each in parts], ddof=1) < 2


def errors_by_replications(run, kind, *options):
    """The root mean square of the standard errors of 32 and of 64 replications, over that of all 256."""
    found = fetched(run, 256)

    def error(count):
        parts = [kind(run, found.between(first, first + count), *options) for first in range(0, 256, count)]
        return math.sqrt(np.mean([each.reward.se**2 for each in parts]))

    return error(32) / error(256), error(64) / error(256)


@pytest.mark.long
def test_with_many_budgets_the_error_falls_as_the_root_of_the_replications():
    run = run_of(seasons(), "lp_update", 10**8, "counts", steps=13)
    assert errors_by_replications(run, TimedSamples, True) == pytest.approx((math.sqrt(8), 2), rel=0.3)


@pytest.mark.long
def test_so_it_does_in_the_long_run():
    problem = rbjax.instances.typed(1, 12, 4, 10, budget=0.1)
    assert np.count_nonzero(rbjax.relax(problem).prices) > 2
    run = run_of(problem, "random_tiebreak", 10**4, "counts", burn_in=10, steps=20)
    assert errors_by_replications(run, Samples, True, True) == pytest.approx((math.sqrt(8), 2), rel=0.3)


@pytest.mark.long
def test_a_difference_between_policies_with_many_budgets_is_as_sure_as_they_are():
    study = rbjax.study(seasons(), {"far": "lp_update", "near": LPUpdate(lookahead=3)}, 10**8, replications=64)
    [difference] = study.differences.se
    assert difference < 1.5 * math.hypot(*study.table.gap_se)


@pytest.mark.parametrize("policy", ["whittle", long("lp_index")])
def test_a_timed_interval_covers_losses_that_few_replications_see(policy):
    problem, truth = rare_needs(0.3, 0.35).replace(horizon=9, start=0), 8 * rare_needs_gap(0.3, 0.35, 700)
    options = [Settings(seed=seed, replications=64) for seed in range(200)]
    results = measured_together(problem, policy, 700, options, Runner(Hardware.local()))
    assert sum(not each.samples.rewards.any() for each in results) > 30
    assert sum(each.gap.ci[0] <= truth <= each.gap.ci[1] for each in results) >= 180
    assert np.median([each.gap.se for each in results]) < 10 * truth


@pytest.mark.parametrize(
    ("problem", "policy", "arms"), [(two_attractors(53), Priority(order=[2, 1, 0]), 12), (repair(0.1), LPIndex(), 1000)]
)
@pytest.mark.long
def test_the_surveys_stand_in_has_the_law_of_the_engines(problem, policy, arms):
    job = Job(run_of(problem, policy, arms, "counts", burn_in=2, steps=8, start="uniform"), range(4096))
    [ours], [theirs] = (each.fetch([job]) for each in (ChainRunner(problem, policy, arms), Runner(Hardware.local())))
    totals = (np.hstack([each[name].reshape(4096, -1) for name in theirs]).round(6).T for each in (ours, theirs))
    assert min(stats.ks_2samp(*pair).pvalue for pair in zip(*totals, strict=True)) > LEVEL


@pytest.mark.long
def test_intervals_cover_with_two_attractors():
    """These arms only just pass with the default burn-in. 88% is four standard errors below 94%."""
    problem, policy = two_attractors(53), Priority(order=[2, 1, 0])
    truth, options = rbjax.exact_reward(problem, policy, 40), [Settings(seed=seed) for seed in range(250)]
    results = measured_together(problem, policy, 40, options, ChainRunner(problem, policy, 40))
    assert np.mean([each.samples.reward.ci[0] <= truth <= each.samples.reward.ci[1] for each in results]) > 0.88
