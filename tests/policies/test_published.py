"""Reward over bound at N = 100, with two standard errors, from the figures of Hong et al. (arXiv 2402.05689)."""

import pytest

import rbjax
from tests.support import SIGMAS, assert_near, long

MATCHED = [
    ("three-state", "id", 0.96201, 0.00046),
    long("conveyor-belt", "id", 0.90895, 0.00782),
    long("no-sync-8", "id", 0.84273, 0.00183),
    long("three-state", "lp_index", 0.9324, 0.00112),
    long("three-state", "ftva", 0.95553, 0.00057),
    long("conveyor-belt", "ftva", 0.87693, 0.00777),
]
# The choice of set is open, so the paper's value is only a lower limit. The last number is the manual's.
SET_EXPANSION = [
    ("three-state", 0.96166, 0.962),
    ("conveyor-belt", 0.80587, 0.841),
    ("no-sync-8", 0.81817, 0.822),
    ("no-sync-12", 0.61144, 0.740),
]


def as_in_the_paper(name, policy):
    options = {"start": "uniform", "burn_in": 0, "steps": 20_000, "unvisited": "uniform", "engine": "per_arm"}
    return rbjax.simulate(rbjax.load(name), policy, 100, replications=8, **options)


@pytest.mark.parametrize(("name", "policy", "ratio", "error"), MATCHED)
def test_matches_the_paper(name, policy, ratio, error):
    result = as_in_the_paper(name, policy)
    assert_near(result.reward, ratio * result.upper_bound, error / 2 * result.upper_bound)


@pytest.mark.parametrize(("name", "in_the_paper", "in_the_manual"), SET_EXPANSION)
@pytest.mark.long
def test_set_expansion_earns_what_the_manual_says_and_no_less_than_in_the_paper(name, in_the_paper, in_the_manual):
    result = as_in_the_paper(name, "set_expansion")
    error = result.reward.se / result.upper_bound
    # The manual's figure is rounded, and comes from a run of this size.
    assert abs(result.ratio - in_the_manual) <= 0.0005 + SIGMAS * 2**0.5 * error
    assert result.ratio >= in_the_paper - SIGMAS * 2**0.5 * error
    assert error < 0.01
