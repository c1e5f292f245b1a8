import numpy as np
import pytest
from scipy import stats

import rbjax
from rbjax.engines.counts import engine as counts
from rbjax.engines.hybrid import bulk, general
from rbjax.engines.id_kernel.engine import Tiles
from rbjax.engines.jobs import Job
from rbjax.estimation.estimates import estimate
from rbjax.policies import ID
from rbjax.runtime.devices import Hardware
from rbjax.runtime.runner import Runner
from tests import slow
from tests.support import LEVEL, NO_LOSS_SEEN, assert_near, bandit, long, records, run_of, tolerating

PROBLEMS = {name: rbjax.load(name) for name in ("flappy-bird", "three-state", "no-sync-8", "conveyor-belt")}
PROBLEMS |= {"dense": bandit(1), "slack": bandit(1, alpha=0.9)}


def assert_same_law(first, second):
    assert_near(estimate(first), estimate(second))
    assert stats.ks_2samp(first.round(6), second.round(6), method="asymp").pvalue > LEVEL


@pytest.fixture
def widenings(monkeypatch):
    """Forces a tail so narrow that it must widen, and counts the arms that it takes in."""
    taken, prepend = [], Tiles.prepend
    monkeypatch.setattr(bulk, "MARGIN", -100)
    monkeypatch.setattr(Tiles, "prepend", lambda *given: (taken.append(len(given[1])), prepend(*given)))
    return taken


@pytest.mark.parametrize("name", PROBLEMS)
def test_agrees_with_per_arm(name):
    runs = [
        records(PROBLEMS[name], "id", 3000, each, count=640, steps=60, burn_in=60) for each in ("hybrid", "per_arm")
    ]
    for totals in (lambda run: run[..., 0], lambda run: run[..., 0] + run[..., 2], lambda run: run[..., 1]):
        assert_same_law(*(totals(run).sum(axis=1) for run in runs))


@pytest.mark.long
def test_a_hundred_thousand_runs_that_widen_again_and_again(widenings, monkeypatch):
    monkeypatch.setattr(counts, "lane_count", lambda *given: 4096)
    problem, count = rbjax.load("three-state"), 10**5
    runs = [records(problem, "id", 40, engine, count=count, steps=8) for engine in ("hybrid", "per_arm")]
    assert sum(widenings) > 5 * count
    for window in (0, 1):
        assert_same_law(*(run[:, window, 0] for run in runs))
        assert_same_law(*(run[:, window, 0] + run[:, window, 2] for run in runs))


@pytest.mark.parametrize("constraint", ["at_most", "exactly"])
def test_widening_matches_the_exact_chain(widenings, constraint):
    problem = bandit(4, constraint=constraint)
    result = rbjax.simulate(problem, "id", 5, engine="hybrid", steps=300, replications=1024)
    assert widenings
    assert_near(result.reward, slow.id_reward(problem, rbjax.relax(problem).single_arm_policy, 5))


def test_a_policy_that_is_not_stationary_from_the_start():
    policy = ID(single_arm_policy=[0.9, 0.3, 0.2])
    runs = [records(bandit(1), policy, 3000, engine, count=320, steps=30) for engine in ("hybrid", "per_arm")]
    assert_same_law(*(run[:, 0, 0] for run in runs))


def test_a_billion_arms_keep_the_constant():
    result = rbjax.simulate(rbjax.load("three-state"), "id", 10**9, steps=60, burn_in=20, replications=64)
    assert result.engine == "hybrid"
    assert result.budget_use[0].mean == pytest.approx(0.4, abs=1e-15)
    assert_near(result.gap, 0.048 / np.sqrt(1e9), 0.001 / np.sqrt(1e9))


@tolerating(NO_LOSS_SEEN)
@pytest.mark.parametrize("alpha", [0, 1])
def test_no_budget_and_a_full_one(alpha):
    result = rbjax.simulate(bandit(1, alpha=alpha, constraint="exactly"), "id", 10**6, steps=50, replications=64)
    assert_near(result.gap, 0)


def test_refuses_other_starts_and_policies():
    with pytest.raises(rbjax.InputError, match="needs the stationary start"):
        rbjax.simulate(bandit(), "id", 100, engine="hybrid", start="uniform")
    with pytest.raises(rbjax.InputError, match="only the ID policy"):
        rbjax.simulate(bandit(), "lp_index", 100, engine="hybrid")


@pytest.mark.parametrize("arms", [2, 40])
def test_the_hinges_keep_their_known_means_when_the_bulk_widens(widenings, arms):
    [found] = Runner(Hardware.local()).fetch([Job(run_of(bandit(4), "id", arms, "hybrid", steps=30), range(2000))])
    assert widenings
    for hinge in found.extras[:, 2:].T:
        assert_near(estimate(hinge), 0)
    assert found.extras.shape[1] == 8


@pytest.mark.parametrize("widening", [False, True])
@pytest.mark.parametrize("kinds", ["coupled", long("bandit")])
def test_kinds_actions_and_budgets_agree_with_per_arm(monkeypatch, kinds, widening):
    problem = rbjax.instances.typed(types=3, states=3, actions=3, budgets=2)
    if kinds == "bandit":
        parts = [bandit(seed) for seed in (1, 2)]
        P, r = (np.concatenate([getattr(part, name) for part in parts]) for name in "Pr")
        problem = rbjax.RestlessBandit(P, r, 0.4, constraint="exactly", population="types", fractions=[0.3, 0.7])
    revealed, reveal = [], general.GeneralHybrid._reveal
    monkeypatch.setattr(general.GeneralHybrid, "_reveal", lambda *given: (revealed.append(given[3]), reveal(*given)))
    if widening:
        monkeypatch.setattr(bulk, "MARGIN", -100)
    arms = 60 if widening else 2000
    runs = [records(problem, "id", arms, each, count=512, steps=24) for each in ("hybrid", "per_arm")]
    assert any(revealed) == widening
    for feature in (lambda run: run[..., 0], lambda run: run[..., 0] + run[..., -1], lambda run: run[..., 1]):
        assert_same_law(*(feature(run).sum(axis=1) for run in runs))


@pytest.mark.parametrize("objective", [{"horizon": 4}, {"discount": 0.9}])
@pytest.mark.parametrize("share", [0, 1])
def test_a_budget_that_leaves_no_choice_needs_no_tail(share, objective):
    """The LP's rounding must not ask for a sliver of what there is no room for."""
    for seed in range(8):
        problem = bandit(seed, 5, constraint="exactly").replace(budget_fraction=share, start=4, **objective)
        assert bulk.tail_width(run_of(problem, "id", 10**9, "hybrid").setup, 10**9) == 1
