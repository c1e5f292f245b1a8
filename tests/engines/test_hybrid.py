import numpy as np
import pytest
from scipy import stats

import rbjax
from rbjax.engines.counts import engine as counts
from rbjax.engines.hybrid import sizes
from rbjax.engines.hybrid.tail import Tails
from rbjax.engines.id_kernel.engine import Tiles
from rbjax.estimation.estimates import estimate
from rbjax.policies import ID
from tests import slow
from tests.support import (
    LEVEL,
    NO_LOSS_SEEN,
    assert_near,
    bandit,
    fetched,
    long,
    mixed_bandit,
    records,
    run_of,
    tolerating,
)

PROBLEMS = {name: rbjax.load(name) for name in ("flappy-bird", "three-state", "no-sync-8", "conveyor-belt")}
PROBLEMS |= {"dense": bandit(1), "slack": bandit(1, alpha=0.9)}
KINDS = {
    "coupled": rbjax.instances.typed(2, 3, 3, 2, budget=0.25),
    "bandit": mixed_bandit("types", fractions=[0.5, 0.3, 0.2], constraint="exactly"),
}


def assert_same_law(first, second):
    assert_near(estimate(first), estimate(second))
    assert stats.ks_2samp(first.round(6), second.round(6), method="asymp").pvalue > LEVEL


@pytest.fixture
def widenings(monkeypatch):
    """Counts the arms that tails take in."""
    taken = []

    def counting(prepend):
        return lambda *given: (taken.append(len(given[1])), prepend(*given))

    for kind in (Tiles, Tails):
        monkeypatch.setattr(kind, "prepend", counting(kind.prepend))
    return taken


@pytest.fixture
def narrow_tails(monkeypatch):
    """So narrow that they must widen."""
    monkeypatch.setattr(sizes, "MARGIN", -100)


@pytest.mark.parametrize("name", [name if name == "three-state" else long(name) for name in PROBLEMS])
def test_agrees_with_per_arm(name):
    runs = [
        records(PROBLEMS[name], "id", 3000, each, count=640, steps=60, burn_in=60) for each in ("hybrid", "per_arm")
    ]
    for totals in (lambda run: run[..., 0], lambda run: run[..., 0] + run[..., 2], lambda run: run[..., 1]):
        assert_same_law(*(totals(run).sum(axis=1) for run in runs))


@pytest.mark.long
def test_a_hundred_thousand_runs_that_widen_again_and_again(narrow_tails, widenings, monkeypatch):
    monkeypatch.setattr(counts, "lane_count", lambda *given: 4096)
    problem, count = rbjax.load("three-state"), 10**5
    runs = [records(problem, "id", 40, engine, count=count, steps=8) for engine in ("hybrid", "per_arm")]
    assert sum(widenings) > 5 * count
    for window in (0, 1):
        assert_same_law(*(run[:, window, 0] for run in runs))
        assert_same_law(*(run[:, window, 0] + run[:, window, 2] for run in runs))


@pytest.mark.long
@pytest.mark.parametrize("constraint", ["at_most", "exactly"])
def test_widening_matches_the_exact_chain(narrow_tails, widenings, constraint):
    problem = bandit(4, constraint=constraint)
    result = rbjax.simulate(problem, "id", 5, engine="hybrid", steps=300, replications=1024)
    assert widenings
    assert_near(result.reward, slow.id_reward(problem, rbjax.relax(problem).single_arm_policy, 5))


@pytest.mark.long
def test_a_policy_that_is_not_stationary_from_the_start():
    policy = ID(single_arm_policy=[0.9, 0.3, 0.2])
    runs = [records(bandit(1), policy, 3000, engine, count=320, steps=30) for engine in ("hybrid", "per_arm")]
    assert_same_law(*(run[:, 0, 0] for run in runs))


@pytest.mark.long
def test_a_billion_arms_keep_the_constant():
    result = rbjax.simulate(rbjax.load("three-state"), "id", 10**9, steps=60, burn_in=20, replications=64)
    assert result.engine == "hybrid"
    assert result.budget_use[0].mean == pytest.approx(0.4, abs=1e-15)
    assert_near(result.gap, 0.048 / np.sqrt(1e9), 0.001 / np.sqrt(1e9))


@pytest.mark.long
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


def assert_controls_have_mean_zero(found, number):
    controls = found["engine_controls"].sum(axis=1).T
    assert len(controls) == number and controls[0].std() > 0
    for control in controls:
        assert_near(estimate(control), 0)


@pytest.mark.long
@pytest.mark.parametrize("arms", [2, 40])
def test_the_hinges_keep_their_known_means_when_the_bulk_widens(narrow_tails, widenings, arms):
    assert_controls_have_mean_zero(fetched(run_of(bandit(4), "id", arms, "hybrid", steps=30), 2000), 6)
    assert widenings


@pytest.mark.parametrize("widening", [False, True])
@pytest.mark.parametrize("kinds", ["coupled", long("bandit")])
def test_kinds_actions_and_budgets_agree_with_per_arm_and_their_controls_have_mean_zero(
    kinds, widening, widenings, request
):
    if widening:
        request.getfixturevalue("narrow_tails")
    runs = [run_of(KINDS[kinds], "id", 60 if widening else 1000, each, steps=24) for each in ("hybrid", "per_arm")]
    found = [fetched(run, 512) for run in runs]
    assert any(widenings) == widening
    for totals in (
        lambda each: each["payoffs"][..., 0],
        lambda each: each["payoffs"][..., 0] + each["martingales"][..., 0],
        lambda each: each["payoffs"][..., 1],
    ):
        assert_same_law(*(totals(each).sum(axis=1) for each in found))
    assert_controls_have_mean_zero(found[0], 2 * len(KINDS[kinds].c))


@pytest.mark.parametrize("objective", [{"horizon": 4}, {"discount": 0.9}])
@pytest.mark.parametrize("share", [0, 1])
def test_a_budget_that_leaves_no_choice_needs_no_tail(share, objective):
    """The LP's rounding must not ask for a sliver of what there is no room for."""
    for seed in range(8):
        problem = bandit(seed, 5, constraint="exactly").replace(budget_fraction=share, start=4, **objective)
        assert sizes.tail_width(run_of(problem, "id", 10**9, "hybrid").setup, 10**9) == 1
