"""lim √N·gap of the ID policy, against closed forms, independent values and simulations at large N."""

import json
import math

import pytest

import rbjax
from rbjax import cli
from tests.faults.problems import bandit_of, rare_needs
from tests.support import assert_near, bandit, long

# From an independent NumPy simulation of the same limit, with one standard error.
KNOWN = {
    "three-state": (0.04742, 0.00002),
    "no-sync-8": (1.2211, 0.0008),
    "machine-maintenance": (0.1524, 0.0003),
    "flappy-bird": (0.05771, 0.00008),
}


def scaled_gap(problem, arms, **options):
    gap = rbjax.simulate(problem, "id", arms, **options).gap
    return rbjax.Estimate(gap.mean * math.sqrt(arms), gap.se * math.sqrt(arms), gap.dof)


@pytest.mark.parametrize("name", [long(name) if name == "flappy-bird" else name for name in KNOWN])
def test_known_constants(name):
    found = rbjax.limit(rbjax.load(name), rel_error=0.01)
    assert_near(found.constant, *KNOWN[name])
    assert found.constant.half_width <= 0.01 * found.constant.mean


@pytest.mark.parametrize(("constraint", "sides"), [("at_most", 1), ("exactly", 2)])
def test_arms_with_no_memory_lose_the_mean_excess_of_a_normal(constraint, sides):
    problem = rare_needs(0.3, 0.3).replace(constraint=constraint)
    constant = rbjax.limit(problem, rel_error=0.001).constant
    assert_near(constant, sides * math.sqrt(0.21 / (2 * math.pi)))


@pytest.mark.parametrize(("alpha", "passive", "gain"), [(0.01, 0, 1), (0.3, 0, 1), (0.7, 0, 1), (0.37, 1000, 3.3)])
def test_the_error_bar_covers_rounding_where_chance_leaves_no_error(alpha, passive, gain):
    constant = rbjax.limit(rbjax.RestlessBandit([[[1], [1]]], [[passive, passive + gain]], alpha)).constant
    assert abs(constant.mean - gain * math.sqrt(alpha * (1 - alpha) / (2 * math.pi))) < 2 * constant.se
    assert constant.se < 1e-5 * constant.mean


def test_a_constant_of_zero_is_pursued_no_further_than_rounding_allows():
    found = rbjax.limit(rbjax.RestlessBandit([[[1], [1]]], [[0, 1]], 0.3, "exactly"))
    assert_near(found.constant, 0)
    assert (found.precision, found.cells) == ("capped", 32)


@pytest.mark.long
@pytest.mark.parametrize(("seed", "constraint"), [(0, "exactly"), (1, "at_most")])
def test_it_is_what_the_hybrid_engine_tends_to(seed, constraint):
    problem = bandit(seed, 4, alpha=0.25, constraint=constraint)
    assert_near(rbjax.limit(problem).constant, scaled_gap(problem, 10**7, steps=200, replications=64))


@pytest.mark.long
def test_kinds_of_arm_and_several_budgets():
    problem = rbjax.instances.typed(2, 3, 3, 2, budget=0.1)
    assert (rbjax.relax(problem).prices > 0).all()
    assert_near(rbjax.limit(problem).constant, scaled_gap(problem, 20_000, steps=100, burn_in=20, replications=64))


def test_a_penalty_that_is_never_paid_changes_nothing():
    plain = rare_needs(0.3, 0.3)
    problem = bandit_of(plain.transitions, [[0, -1e60], [-1, 0]], 0.3)
    assert_near(rbjax.limit(problem).constant, rbjax.limit(plain).constant)


def test_it_is_zero_with_a_slack_budget_and_an_error_without_the_guarantee():
    assert rbjax.limit(rare_needs(0.3, 0.35)).constant.ci == (0, 0)
    with pytest.raises(rbjax.InputError, match="periodic"):
        rbjax.limit(rbjax.load("flappy-bird", k=2, m=4))
    with pytest.raises(rbjax.InputError, match="Raise max_work"):
        rbjax.limit(rbjax.load("three-state"), max_work=10)


def test_the_command(capsys, monkeypatch):
    monkeypatch.setattr("rbjax.cli.cache.keep_compilations", lambda: None)
    assert cli.run(["limit", "three-state", "--rel-error", "0.01", "--json"]) == 0
    printed, direct = json.loads(capsys.readouterr().out), rbjax.limit(rbjax.load("three-state"), rel_error=0.01)
    assert (printed["constant"], printed["constant_se"]) == (direct.constant.mean, direct.constant.se)


@pytest.mark.long
def test_a_study_shows_the_limit_and_keeps_it(tmp_path):
    study = rbjax.study(rbjax.load("three-state"), ["id", "myopic"], [100, 300, 1000], replications=64, out=tmp_path)
    for each in (study, rbjax.load_study(tmp_path)):
        fits = each.fit()
        assert abs(fits.limit[0] - KNOWN["three-state"][0]) < 4.5 * fits.limit_se[0]
        assert math.isnan(fits.limit[1])
        assert "limit" in repr(each)
    assert any("limit 0.04" in text.get_text() for text in study.plot("scaled").axes[0].get_legend().get_texts())
    assert (tmp_path / "scaled.png").exists()
